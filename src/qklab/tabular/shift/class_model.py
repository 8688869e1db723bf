"""A density for each class of the source domain, used to estimate a target's class mix."""

import numpy as np

_MAX_RANK = 24
_DEGREES_OF_FREEDOM = 8
_VARIANCE_FLOOR = 1e-2
_MAX_MODE_FRACTION = 0.9


class ClassModel:
    """A Student t density for each class, with a low-rank plus diagonal covariance.

    `rows` have shape (row, column) and are standardized; `labels` are class indices.
    """

    def __init__(self, rows: np.ndarray, labels: np.ndarray) -> None:
        self.rows, self.labels = rows, labels
        self.counts = np.bincount(labels)
        self.prior = self.counts / len(labels)
        groups = [rows[labels == label] for label in range(len(self.counts))]
        self.means = np.array([group.mean(axis=0) for group in groups])
        self.variances = np.array([group.var(axis=0) for group in groups])
        self._fourth_moments = np.array([np.mean((g - g.mean(0)) ** 4, axis=0) for g in groups])
        # A few rare values would set a nearly constant column's width, and so every row's density.
        self.is_dense = np.mean(rows == np.median(rows, axis=0), axis=0) < _MAX_MODE_FRACTION
        self.is_dense |= not self.is_dense.any()
        densities = [_fit_density(group[:, self.is_dense]) for group in groups]
        parts = zip(*densities, strict=True)
        self._precisions, self._factors, self._log_determinants = map(np.array, parts)

    def compute_moments(self, mix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each column's mean, variance and approximate kurtosis under the class `mix`."""
        mean = mix @ self.means
        squares = (self.means - mean) ** 2
        variance = mix @ (self.variances + squares)
        fourth = mix @ (self._fourth_moments + 6 * self.variances * squares + squares**2)
        return mean, variance, fourth / np.maximum(variance, 1e-12) ** 2

    def count_effective_rows(self, mix: np.ndarray) -> float:
        """Return the effective sample size of the source when it is reweighted to `mix`."""
        return float(1 / np.sum(mix**2 / self.counts))

    def estimate_mix(
        self, rows: np.ndarray, mix: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Refine `mix` by EM; also return each row's log-likelihood from before its `scale`."""
        log_densities = self._compute_log_densities(rows[:, self.is_dense])
        peaks = log_densities.max(axis=1)
        densities = np.exp(log_densities - peaks[:, None]) + 1e-200
        mix = 0.99 * mix + 0.01 * self.prior
        for _ in range(5):
            mix = mix * (1 / (densities @ mix) @ densities) / len(rows)
        return mix, peaks + np.log(densities @ mix) + np.log(scale[self.is_dense]).sum()

    def _compute_log_densities(self, rows: np.ndarray) -> np.ndarray:
        """Return shape (row, class), up to a constant."""
        precisions, means = self._precisions, self.means[:, self.is_dense]
        distances = rows**2 @ precisions.T - rows @ (2 * precisions * means).T
        distances += np.sum(precisions * means**2, axis=1)
        class_count, rank, column_count = self._factors.shape
        scores = (rows @ self._factors.reshape(-1, column_count).T).reshape(-1, class_count, rank)
        scores -= np.einsum("crd,cd->cr", self._factors, means)
        distances -= np.einsum("ncr,ncr->nc", scores, scores)
        tails = np.log1p(np.maximum(distances, 0) / (_DEGREES_OF_FREEDOM - 2))
        return -(self._log_determinants + (_DEGREES_OF_FREEDOM + column_count) * tails) / 2


def _fit_density(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return p, F and log det Σ, where Σ⁻¹ = diag(p) − FᵀF."""
    row_count, column_count = rows.shape
    variance = rows.var(axis=0) + _VARIANCE_FLOOR + 1 / row_count**2
    scaled = (rows - rows.mean(axis=0)) / np.sqrt(variance * row_count)
    _, singular_values, axes = np.linalg.svd(scaled, full_matrices=False)
    rank = min(_MAX_RANK, column_count)
    shrinkage = min(0.7, 0.02 + 0.5 * column_count / (column_count + row_count))
    spectrum = (1 - shrinkage) * singular_values[:rank] ** 2
    residual = 1 - spectrum.sum() / column_count
    factor = np.zeros((rank, column_count))
    factor[: len(spectrum)] = axes[:rank] * np.sqrt(spectrum / (spectrum + residual))[:, None]
    log_determinant = np.log(variance * residual).sum() + np.log1p(spectrum / residual).sum()
    return 1 / (variance * residual), factor / np.sqrt(variance * residual), log_determinant
