"""scikit-learn's conventions for a detector that scores new rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted

from qklab.execution.estimators import check_budget_first
from qklab.utils.hashing import compute_row_ids
from qklab.utils.validation import check_rows


class OneClassModel(OutlierMixin, BaseEstimator, ABC):
    offset_: float
    _training_scores: TrainingScores | None = None  # set if a second measurement would differ

    @abstractmethod
    def _score(self, X: Any) -> np.ndarray:
        """Return `score_samples` for the result of `_check_rows`."""

    def _check_rows(self, X: ArrayLike, reset: bool) -> Any:
        return check_rows(self, X, reset=reset)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "offset_")

    @check_budget_first
    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return a score for each row; higher is more normal."""
        check_is_fitted(self)
        rows = self._check_rows(X, reset=False)
        if self._training_scores is None:
            return self._score(rows)
        return self._training_scores.get_scores(rows, lambda is_new: self._score(rows[is_new]))

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the score minus `offset_`, which is negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return +1 for an inlier and −1 for an outlier."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    @check_budget_first
    def fit_predict(self, X: ArrayLike, y: Any = None) -> np.ndarray:
        """Fit, and return `predict` of the training rows. `y` is ignored."""
        return self.fit(X).predict(X)


@dataclass(frozen=True)
class TrainingScores:
    """The sorted digests of the distinct training rows, and the score that the fit gave each."""

    ids: np.ndarray
    scores: np.ndarray

    @classmethod
    def create(cls, X: np.ndarray, scores: np.ndarray) -> Self:
        ids, indices = np.unique(compute_content_ids(X), return_index=True)
        return cls(ids, scores[indices])

    def get_scores(
        self, X: np.ndarray, compute_scores: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Look up each row, and call `compute_scores` with a mask of those that are new."""
        ids = compute_content_ids(X)
        indices = self.ids.searchsorted(ids).clip(max=len(self.ids) - 1)
        scores, is_new = self.scores[indices], self.ids[indices] != ids
        if is_new.any():
            scores[is_new] = compute_scores(is_new)
        return scores


def compute_content_ids(X: np.ndarray) -> np.ndarray:
    """Return `compute_row_ids` of the values' 32-bit halves, whose rounding merges no two rows."""
    return compute_row_ids(np.add(X, 0.0, order="C").view(np.uint32).astype(float))
