"""Variable subsampling and rotated feature bagging (Aggarwal and Sathe; Kölle et al.)."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from qklab.anomaly.base import OneClassModel, TrainingScores
from qklab.anomaly.dual import ROUNDING
from qklab.anomaly.members import SeparateMembers, SharedMembers, copy_with_seed, is_pairwise
from qklab.anomaly.svm import QuantumOneClassSVM
from qklab.execution.estimators import fit_atomically
from qklab.utils.memory import get_block_bytes, partition_rows
from qklab.utils.seeds import RandomState, derive_seed, resolve_seed
from qklab.utils.validation import check_choice, check_count, check_positive


def get_rotated_width(n_features: int) -> int:
    """Return the features, and so the qubits, of a rotated member: 5 for 28."""
    return min(n_features, 2 + math.ceil(math.sqrt(n_features) / 2))


class VariableSubsampling(OneClassModel):
    """One-class models on small subsamples of different sizes, at a cost linear in the rows.

    score(x) is the mean or minimum over the members of (sₘ(x) − μₘ) / σₘ, where μₘ and σₘ are the
    mean and standard deviation of member m's scores on training rows. These also set the threshold.

    Parameters
    ----------
    estimator : one-class estimator, optional
        The default is `QuantumOneClassSVM()`.
    n_estimators : int or "auto"
        "auto" is ⌊n/100⌋, kept between 1 and 100. The original recipe is `n_estimators=100,
        max_samples=1000`.
    min_samples, max_samples : int
        The range of the subsamples' sizes, cut to the number of rows.
    rotate : bool
        Give each member its own random projection to min(d, 2 + ⌈√d/2⌉) features.
    combine : {"mean", "max"}
        Of the members' anomaly scores: "max" takes the most anomalous score.
    contamination : float
        The fraction of training rows that are flagged.
    calibration_samples : int
        At most this many training rows are scored for the normalisation and the threshold.
    n_jobs : int, optional
        Workers for the members. The result does not depend on it.
    random_state : int, optional

    Attributes
    ----------
    estimators_, estimators_samples_ : list
        The members, and the indices of each one's rows.
    cost_ : Cost
        The circuits and shots of the fit.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> VariableSubsampling(random_state=0).fit(X).predict([[0, 0], [0, 9]]).tolist()
    [1, -1]
    """

    members_: SharedMembers | SeparateMembers

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int | str = "auto",
        min_samples: int = 50,
        max_samples: int = 100,
        rotate: bool = False,
        combine: str = "mean",
        contamination: float = 0.1,
        calibration_samples: int = 2000,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.min_samples = min_samples
        self.max_samples = max_samples
        self.rotate = rotate
        self.combine = combine
        self.contamination = contamination
        self.calibration_samples = calibration_samples
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_pairwise(self.estimator)
        return tags

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Fit to X, ignoring `y`."""
        # The budget check must plan the subsamples that the fit draws, so the seed comes first.
        return self._fit_with_seed(X, resolve_seed(self))

    @fit_atomically
    def _fit_with_seed(self, X: ArrayLike, seed: int) -> Self:
        rows = self._check_rows(X, reset=True)
        self._check_parameters()
        rng = np.random.default_rng(derive_seed(seed, "subsamples"))
        member_count = self._count_members(len(rows))
        samples = draw_subsamples(rng, len(rows), member_count, self.min_samples, self.max_samples)
        calibration = rows[_draw_indices(rng, len(rows), self.calibration_samples)]
        self.members_ = self._fit_members(rows, samples, rng, seed)
        scores = self.members_.compute_scores(calibration, self.n_jobs)
        self.estimators_, self.estimators_samples_ = self.members_.estimators, samples
        self.score_means_ = scores.mean(axis=1, keepdims=True)
        deviations, rounding = (
            scores.std(axis=1, keepdims=True),
            ROUNDING * np.abs(self.score_means_),
        )
        self.score_deviations_ = np.where(deviations > rounding, deviations, 1)
        combined, self._training_scores = self._combine_scores(scores), None
        if self.members_.uses_backend:
            # A second measurement would cost shots, and move repeated rows across the threshold.
            self._training_scores = TrainingScores.create(calibration, combined)
            combined = self._training_scores.get_scores(calibration, np.zeros_like)
        margin = 0.1 * (rounding / self.score_deviations_).max()
        self.offset_ = float(np.quantile(combined, self.contamination) - margin)
        return self

    def _check_parameters(self) -> None:
        check_count("max_samples", self.max_samples, check_count("min_samples", self.min_samples))
        check_count("calibration_samples", self.calibration_samples, 2)
        check_choice("rotate", self.rotate, (False, True))
        check_choice("combine", self.combine, ("mean", "max"))
        check_positive("contamination", self.contamination, 0.5)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, int) or self.n_jobs == 0):
            raise ValueError(f"n_jobs must be None or a non-zero integer, not {self.n_jobs!r}.")
        if self.estimator is not None and not hasattr(self.estimator, "decision_function"):
            raise ValueError(f"estimator must be a one-class estimator, not {self.estimator!r}.")
        if self.rotate and is_pairwise(self.estimator):
            raise ValueError('rotate=True needs the features, which kernel="precomputed" lacks.')

    def _count_members(self, row_count: int) -> int:
        if self.n_estimators == "auto":
            return min(max(row_count // 100, 1), 100)
        return check_count("n_estimators", self.n_estimators)

    def _fit_members(
        self, X: np.ndarray, samples: list[np.ndarray], rng: np.random.Generator, seed: int
    ) -> SharedMembers | SeparateMembers:
        estimator = QuantumOneClassSVM() if self.estimator is None else self.estimator
        if self.rotate:
            shape = X.shape[1], get_rotated_width(X.shape[1])
            rotations = [np.linalg.qr(rng.uniform(-1, 1, shape))[0] for _ in samples]
            return SeparateMembers(estimator, X, samples, rotations, seed, self.n_jobs)
        if type(estimator) is QuantumOneClassSVM and estimator.uses_dual(max(map(len, samples))):
            # An unseeded kernel with a store has the seed 0, under which its counts are stored.
            if self.random_state is not None:
                estimator = copy_with_seed(estimator, derive_seed(seed, "kernel"))
            return SharedMembers(estimator, X, samples, self.n_jobs)
        return SeparateMembers(estimator, X, samples, None, seed, self.n_jobs)

    def _combine_scores(self, scores: np.ndarray) -> np.ndarray:
        normality = (scores - self.score_means_) / self.score_deviations_
        return normality.mean(axis=0) if self.combine == "mean" else normality.min(axis=0)

    def _score(self, X: np.ndarray) -> np.ndarray:
        row_bytes = 8 * (len(self.estimators_) + X.shape[1])
        blocks = partition_rows(len(X), row_bytes, get_block_bytes() // 16)
        scores = (self.members_.compute_scores(X[block], self.n_jobs) for block in blocks)
        return np.concatenate([self._combine_scores(part) for part in scores])


def draw_subsamples(
    rng: np.random.Generator, row_count: int, count: int, min_size: int, max_size: int
) -> list[np.ndarray]:
    """Return `count` sorted sets of row indices, with sizes uniform between the two limits."""
    sizes = rng.integers(min_size, max_size + 1, count)
    return [_draw_indices(rng, row_count, size) for size in sizes]


def _draw_indices(rng: np.random.Generator, row_count: int, size: int) -> np.ndarray:
    return np.sort(rng.choice(row_count, min(size, row_count), replace=False))
