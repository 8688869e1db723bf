"""The recommended detector, which takes a raw table and needs no tuning."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from qklab.anomaly.base import OneClassModel, TrainingScores, compute_content_ids
from qklab.devices.device import Backend, BackendEstimator
from qklab.execution.estimators import check_budget_first, fit_atomically
from qklab.tabular.detection.contingency import ContingencyModel
from qklab.tabular.detection.encoding import HOURS, ColumnEncoder, convert_numbers
from qklab.tabular.detection.imputation import Imputer
from qklab.tabular.detection.migrations import fit_recipe_1, has_recipe_1_counts
from qklab.tabular.detection.numeric import KernelSettings, NumericModel
from qklab.utils.context import get_context, override_context
from qklab.utils.memory import partition_rows
from qklab.utils.seeds import RandomState, derive_seed, resolve_seed
from qklab.utils.threads import limit_blas_threads
from qklab.utils.validation import check_choice, check_positive

MAX_FEATURES = 1000
MAX_SAMPLE_ROWS = 2000
_MIN_ROWS = 3
_BLOCK_BYTES = 2**21
_THRESHOLD_MARGIN = 1e-9
_MAX_REASONS, _MIN_REASON_FRACTION = 3, 0.1


class EncodedRows(NamedTuple):
    """The numeric columns, with NaN where missing, and the codes of all other columns."""

    numbers: np.ndarray
    codes: np.ndarray

    def select_rows(self, index: slice | np.ndarray) -> EncodedRows:
        return EncodedRows(self.numbers[index], self.codes[index])


@dataclass(frozen=True)
class TableModel:
    """A detector's fitted arrays. A part is `None` if the table has no column for it."""

    imputer: Imputer
    numeric: NumericModel | None
    contingency: ContingencyModel | None
    contingency_weight: float

    def compute_scores(self, rows: EncodedRows, filled: np.ndarray) -> np.ndarray:
        """Return `score_samples` of new rows, whose imputed numbers are `filled`."""
        scores = self.numeric.compute_scores(filled) if self.numeric else np.zeros(len(filled))
        return self.combine_scores(rows, scores)

    def combine_scores(self, rows: EncodedRows, numeric_scores: np.ndarray) -> np.ndarray:
        if self.contingency is None:
            return -numeric_scores
        rarity = self.contingency.compute_scores(rows.codes, rows.numbers).max(axis=1)
        return -np.arcsinh(np.sinh(numeric_scores) + self.contingency_weight * rarity)


class AnomalyDetector(OneClassModel, BackendEstimator):
    """Quantum-kernel one-class SVMs for a raw table, with the scaling and scoring that they need.

    X is an array of shape (row, feature), or a data frame of numbers, categories, booleans and
    datetimes. Any value may be missing. The score is −asinh(d + r): d is a row's distance from the
    normal rows under a narrow `RegisterKernel` on the numbers, and r the rarity of its categories,
    hours and weekdays. A training row is recognised by its content and scored without itself.

    Parameters
    ----------
    novelty : bool
        True states that all training rows are normal. Otherwise the 15% with the lowest density,
        and minor clusters that lie apart, are first excluded.
    contamination : float
        The fraction of training rows flagged; with `novelty`, also of new normal rows. It sets the
        threshold, and no score.
    kernel : {"quantum", "rbf"}
        "rbf" is the classical control: the same model with the angles as features.
    shots, backend
        As in `ProjectedKernel`.
    n_jobs : int, optional
        1 restricts the detector to one thread. The result does not depend on it.
    random_state : int, optional

    Attributes
    ----------
    column_kinds_ : list of str
        "number", "category" or "datetime" for each column.
    cost_ : Cost
        The circuits and shots of the fit.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([5, 900], [1, 50], size=(200, 2))
    >>> detector = AnomalyDetector(random_state=0).fit(X)
    >>> detector.predict([[5, 900], [5, 2000]]).tolist()
    [1, -1]
    >>> detector.describe_reasons([[5, 2000]])
    ['x1 = 2000 (median 898.4) 100%']
    """

    columns_: list[ColumnEncoder]
    model_: TableModel
    training_scores_: TrainingScores
    metadata_: dict[str, Any]  # JSON values that a caller may set, and a model file keeps

    def __init__(
        self,
        *,
        novelty: bool = False,
        contamination: float = 0.05,
        kernel: str = "quantum",
        shots: int | None = None,
        backend: Backend | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.novelty = novelty
        self.contamination = contamination
        self.kernel = kernel
        self.shots = shots
        self.backend = backend
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def column_kinds_(self) -> list[str]:
        return [column.kind for column in self.columns_]

    @fit_atomically
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Fit on at most 2,000 random rows. All rows set the threshold. `y` is ignored."""
        self._check_parameters()
        rows, seed = self._check_rows(X, reset=True), resolve_seed(self)
        with self._limit_threads():
            self._fit_rows(rows, seed)
        return self

    @check_budget_first
    def explain(self, X: ArrayLike) -> np.ndarray:
        """Return each column's fraction of a row's anomaly score, with shape (row, column).

        The numbers divide their part by their squared deviations from the five nearest normal
        rows. The columns of a rare combination divide theirs equally. Rows sum to 1.
        """
        check_is_fitted(self)
        rows, model = self._check_rows(X, reset=False), self.model_
        number_indices = np.flatnonzero(np.array(self.column_kinds_) == "number")
        fractions = np.full((len(rows.numbers), len(self.columns_)), 1e-300)
        if model.numeric is not None:
            numeric = model.numeric.compute_fractions(model.imputer.fill_rows(rows.numbers))
            fractions[:, number_indices] += np.where(np.isnan(rows.numbers), 0, numeric)
        if model.contingency is not None:
            scores = model.contingency.compute_scores(rows.codes, rows.numbers)
            rarity = model.contingency_weight * scores.max(axis=1, keepdims=True)
            # The numeric part of the score is what the rarity leaves.
            fractions *= (np.sinh(-self._score(rows))[:, None] - rarity).clip(1e-3) ** 2
            code_indices = [i for i, c in enumerate(self.columns_) for _ in c.code_counts]
            parts = rarity**2 * scores**2 / (scores**2).sum(axis=1, keepdims=True).clip(1e-300)
            np.add.at(fractions.T, [*code_indices, *number_indices], parts.T)
        return fractions / fractions.sum(axis=1, keepdims=True)

    def describe_reasons(self, X: ArrayLike) -> list[str]:
        """Return, for each row, up to three columns with their values and `explain`'s fractions."""
        fractions, frame = self.explain(X), pd.DataFrame(X)
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(frame.shape[1])])
        medians = iter(self.model_.imputer.view.center)
        ranks = (-fractions).argsort(axis=1, kind="stable").argsort(axis=1)
        is_reason = (ranks == 0) | ((ranks < _MAX_REASONS) & (fractions >= _MIN_REASON_FRACTION))
        reasons = np.full((len(frame), _MAX_REASONS), "", object)
        for index, column in enumerate(self.columns_):
            median = f" (median {next(medians):.4g})" if column.kind == "number" else ""
            rows = np.flatnonzero(is_reason[:, index])
            for row, value in zip(rows, column.format_values(frame.iloc[rows, index]), strict=True):
                text = f"{names[index]} = {value}{median} {fractions[row, index]:.0%}"
                reasons[row, ranks[row, index]] = text
        return ["; ".join(filter(None, texts)) for texts in reasons]

    def _check_parameters(self) -> None:
        check_choice("novelty", self.novelty, (False, True))
        check_choice("kernel", self.kernel, ("quantum", "rbf"))
        check_positive("contamination", self.contamination, 0.5)
        if self.kernel == "rbf" and not (self.shots is None and self.backend is None):
            raise ValueError(
                f'kernel="rbf" takes no shots or backend, but got {self.shots=}, {self.backend=}.'
            )

    def _check_rows(self, X: Any, reset: bool) -> EncodedRows:
        min_rows = _MIN_ROWS if reset else 1
        is_array = not isinstance(X, pd.DataFrame)
        is_array &= reset or set(self.column_kinds_) == {"number"}
        options = {"dtype": float, "ensure_all_finite": "allow-nan", "ensure_min_samples": min_rows}
        table = check_array(X, estimator=self, **options) if is_array else pd.DataFrame(X)
        if len(table) < min_rows or not 1 <= table.shape[1] <= MAX_FEATURES:
            limits = f"at least {min_rows} rows, and 1 to at most {MAX_FEATURES:,} columns"
            raise ValueError(f"X has shape {table.shape}, but needs {limits}.")
        validate_data(self, table, reset=reset, skip_check_array=True)
        if is_array:
            if reset:
                self.columns_ = [ColumnEncoder("number")] * table.shape[1]
            return EncodedRows(table, np.empty((len(table), 0), np.int8))
        if reset:
            self.columns_ = [ColumnEncoder.fit(values) for _, values in table.items()]
        numeric, coded = [], []
        for column, (_, values) in zip(self.columns_, table.items(), strict=True):
            if column.kind == "number":
                numeric.append(convert_numbers(values))
            else:
                coded += column.encode(values)
        return EncodedRows(
            np.array(numeric, float).reshape(len(numeric), len(table)).T,
            np.array(coded, np.int8).reshape(len(coded), len(table)).T,
        )

    def _fit_rows(self, rows: EncodedRows, seed: int) -> None:
        row_count, rng = len(rows.numbers), np.random.default_rng(derive_seed(seed, "rows"))
        sample_indices = np.sort(rng.permutation(row_count)[:MAX_SAMPLE_ROWS])
        settings = KernelSettings(self.kernel, self.shots, self.backend), self.novelty, seed
        is_recipe_1 = has_recipe_1_counts(rows.numbers[sample_indices], *settings)
        if not is_recipe_1:
            sample_indices = _sort_by_content(rows, rng)[sample_indices]
        sample = rows.select_rows(sample_indices)
        imputer = Imputer.fit(sample.numbers)
        numeric, contingency, sample_scores = None, None, np.zeros(len(sample_indices))
        if rows.numbers.size:
            fit_numeric = fit_recipe_1 if is_recipe_1 else NumericModel.fit
            numeric, sample_scores = fit_numeric(imputer.fill_rows(sample.numbers), *settings)
        if rows.codes.size:
            code_counts = [count for column in self.columns_ for count in column.code_counts]
            is_hour = [
                c.kind == "datetime" and n == HOURS for c in self.columns_ for n in c.code_counts
            ]
            contingency = ContingencyModel.fit(rows.codes, rows.numbers, code_counts, is_hour)
        # Screening narrows the rows that set the unit of the numeric score to about half.
        model = TableModel(imputer, numeric, contingency, 1.0 if self.novelty else 2.0)

        filled, blocks = imputer.fill_rows(rows.numbers), _partition_table(rows)
        row_ids = [compute_content_ids(np.hstack([filled[b], rows.codes[b]])) for b in blocks]
        ids, first, inverse = np.unique(np.hstack(row_ids), return_index=True, return_inverse=True)
        scores = np.full(len(ids), np.nan)
        # Of several copies of a row, one is left out of its score and the others count.
        sampled, first_copy = np.unique(inverse[sample_indices], return_index=True)
        scores[sampled] = model.combine_scores(sample, sample_scores)[first_copy]
        unscored = np.flatnonzero(np.isnan(scores))
        for block in blocks:
            if len(indices := first[unscored[block]]):
                new = rows.select_rows(indices)
                scores[unscored[block]] = model.compute_scores(new, filled[indices])
        self.model_, self.training_scores_ = model, TrainingScores(ids, scores)
        self.offset_ = float(np.quantile(scores[inverse], self.contamination)) - _THRESHOLD_MARGIN

    def _score(self, X: EncodedRows) -> np.ndarray:
        def score_block(rows: EncodedRows) -> np.ndarray:
            filled = self.model_.imputer.fill_rows(rows.numbers)
            return self.training_scores_.get_scores(
                np.hstack([filled, rows.codes]),
                lambda is_new: self.model_.compute_scores(rows.select_rows(is_new), filled[is_new]),
            )

        scores = np.empty(len(X.numbers))
        with self._limit_threads():
            for block in _partition_table(X):
                scores[block] = score_block(X.select_rows(block))
        return scores

    @contextmanager
    def _limit_threads(self) -> Iterator[None]:
        """BLAS gets one thread, since ours take blocks of rows; `n_jobs=1` stops those too."""
        is_serial = self.n_jobs == 1 or get_context().is_worker
        with limit_blas_threads(), override_context(is_worker=is_serial):
            yield


def _sort_by_content(rows: EncodedRows, rng: np.random.Generator) -> np.ndarray:
    """Return an order of the rows that depends on neither their input order nor their units."""
    keys = np.zeros(len(rows.numbers))
    for column in (*rows.numbers.T, *rows.codes.T):
        halves = column / 2  # so that the range cannot overflow
        low, high = np.fmin.reduce(halves), np.fmax.reduce(halves)
        keys += rng.uniform(1, 2) * np.nan_to_num((halves - low) / (high - low or 1), nan=-1)
    return keys.argsort(kind="stable")


def _partition_table(rows: EncodedRows) -> list[slice]:
    width = rows.numbers.shape[1] + rows.codes.shape[1]
    return partition_rows(len(rows.numbers), 8 * (width + 16), _BLOCK_BYTES)
