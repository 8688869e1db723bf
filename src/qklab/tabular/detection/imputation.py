"""Missing numbers, filled from the nearest training rows.

A column's median would break the row's correlations, and so make it an anomaly.
`sklearn.impute.KNNImputer` breaks ties by rounding errors, which depend on the batch.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from qklab.tabular.detection.covariance import estimate_robust_covariance
from qklab.tabular.detection.views import View, compute_deviation, compute_scales
from qklab.utils.extremes import MAX_VALUE
from qklab.utils.memory import partition_rows

_DONOR_COUNT = 5
_BLOCK_BYTES = 2**23
_SCALE_MULTIPLE = 5
# The inverse variance of the donors' estimate, whose error is taken as ¼ standard deviation.
_DONOR_PRECISION = (4 * _SCALE_MULTIPLE) ** 2


@dataclass(frozen=True)
class Imputer:
    """`donors` are training rows, with NaN where missing. `view` holds the columns' medians.

    `mean` and `precision` model the view's coordinates as Gaussian, if there are several donors and
    several columns.
    """

    donors: np.ndarray
    view: View
    mean: np.ndarray | None = None
    precision: np.ndarray | None = None

    @classmethod
    def fit(cls, X: np.ndarray) -> Self:
        is_missing = np.isnan(X)
        values = np.where(is_missing.all(axis=0), 0, X.clip(-MAX_VALUE, MAX_VALUE))
        medians = np.nanmedian(values, axis=0)
        deviations = np.where(is_missing, 0, values - medians)
        scales = _SCALE_MULTIPLE * compute_scales(deviations, medians, compute_deviation)
        imputer = cls(X, View(medians, scales, "arcsinh"))
        if min(X.shape) < 2:
            return imputer
        coordinates = imputer.view.compute_coordinates(imputer.fill_rows(X))
        matrix, mean, _ = estimate_robust_covariance(coordinates)
        return replace(imputer, mean=mean, precision=np.linalg.inv(matrix))

    def fill_rows(self, X: np.ndarray) -> np.ndarray:
        """Return X with each NaN replaced by the median of five donors that have that column."""
        is_missing, has_value = np.isnan(X), ~np.isnan(self.donors)
        is_empty = ~has_value.any(axis=0)  # nothing is known of such a column, so it is constant
        if not (is_missing.any() or is_empty.any()):
            return X
        filled = np.where(is_empty, 0.0, X)
        is_missing &= ~is_empty
        incomplete = np.flatnonzero(is_missing.any(axis=1))
        donors = self._quantize_rows(self.donors)
        donor_terms = np.hstack([has_value, -2 * donors, donors**2]).T
        for block in partition_rows(len(incomplete), 8 * len(donors), _BLOCK_BYTES):
            indices = incomplete[block]
            rows, is_known = self._quantize_rows(X[indices]), 1.0 - np.isnan(X[indices])
            shared_counts = is_known @ has_value.T
            distances = np.hstack([rows**2, rows, is_known]) @ donor_terms
            # The prior distance keeps a donor with few shared columns from matching by chance.
            distances = (distances + 64 * (is_known.sum(axis=1)[:, None] - shared_counts) ** 2) / (
                shared_counts.clip(1)
            )
            for column in np.flatnonzero(is_missing[indices].any(axis=0)):
                receivers, values = is_missing[indices, column], self.donors[:, column]
                count = min(_DONOR_COUNT, has_value[:, column].sum())
                candidates = np.where(has_value[:, column], distances[receivers], np.inf)
                nearest = np.argpartition(candidates, count - 1)[:, :count]
                filled[indices[receivers], column] = np.median(values[nearest], axis=1)
        if self.precision is not None:
            self._restore_correlations(filled, is_missing, self.precision)
        return filled

    def _restore_correlations(
        self, filled: np.ndarray, is_missing: np.ndarray, precision: np.ndarray
    ) -> None:
        """Move the donors' estimates to their posterior mean under a Gaussian model of the rows.

        Donors match a row only roughly, which would break a strong correlation.
        """
        view, counts = self.view, is_missing.sum(axis=1)
        for count in np.unique(counts[counts > 0]):
            indices = np.flatnonzero(counts == count)
            for block in partition_rows(len(indices), 8 * count * len(precision), _BLOCK_BYTES):
                rows = indices[block]
                columns = is_missing[rows].nonzero()[1].reshape(-1, count)
                coordinates = view.compute_coordinates(filled[rows])
                # Not BLAS, whose rounding depends on the batch: rows are recognised by content.
                terms = precision[columns] * (coordinates - self.mean)[:, None]
                gradients = terms.sum(axis=2, keepdims=True)
                hessians = precision[columns[:, :, None], columns[:, None]]
                steps = np.linalg.solve(hessians + _DONOR_PRECISION * np.eye(count), gradients)
                moved = np.take_along_axis(coordinates, columns, 1) - steps[..., 0]
                with np.errstate(over="ignore"):
                    values = view.center[columns] + view.scales[columns] * np.sinh(moved)
                filled[rows[:, None], columns] = values.clip(-MAX_VALUE, MAX_VALUE)

    def _quantize_rows(self, X: np.ndarray) -> np.ndarray:
        """Return integer coordinates, on which matrix products are exact."""
        return np.nan_to_num(np.rint(256 * self.view.compute_coordinates(X)))
