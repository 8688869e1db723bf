"""Shrunk covariances of scaled columns, for whitening and imputation."""

from typing import NamedTuple

import numpy as np

_CENTRAL_FRACTION = 0.9
# Trimming removes all the variance of a sparse column, so this fraction of it is restored.
_MIN_VARIANCE_FRACTION = 0.25


class Covariance(NamedTuple):
    """`weights` holds the coefficient of each row's outer product in `matrix`."""

    matrix: np.ndarray
    mean: np.ndarray
    weights: np.ndarray


def estimate_robust_covariance(X: np.ndarray) -> Covariance:
    """Use the central rows, first by the L1 norm and then by the Mahalanobis distance.

    This is one step of the minimum covariance determinant.
    """
    first = _estimate_central_covariance(X, np.abs(X).sum(axis=1))
    centered = X - first.mean
    distances = np.einsum("ij,ij->i", centered @ np.linalg.inv(first.matrix), centered)
    return _estimate_central_covariance(X, distances)


def _estimate_central_covariance(X: np.ndarray, norms: np.ndarray) -> Covariance:
    """Use the rows with the smallest `norms`, and all that tie with them but for rounding."""
    is_central = norms <= (1 + 1e-6) * np.sort(norms)[int(_CENTRAL_FRACTION * len(X))]
    mean, count = X[is_central].mean(axis=0), is_central.sum()
    centered = X[is_central] - mean
    matrix = centered.T @ centered / count
    # The shrinkage of Ledoit and Wolf, from `matrix`. It is large among independent columns, where
    # it would erase the small eigenvalue of one strongly correlated pair, so it has a limit.
    square_sum, mean_variance = np.sum(matrix**2), matrix.diagonal().mean()
    error = (np.mean(np.sum(centered**2, axis=1) ** 2) - square_sum) / count
    dispersion = max(square_sum - len(matrix) * mean_variance**2, error, 1e-300)
    shrinkage = np.clip(error / dispersion, 0, (len(matrix) / count) ** 1.5)
    matrix *= 1 - shrinkage
    variances = matrix.diagonal() + shrinkage * mean_variance
    np.fill_diagonal(matrix, variances.clip(_MIN_VARIANCE_FRACTION * X.var(axis=0)) + 1e-12)
    return Covariance(matrix, mean, is_central * ((1 - shrinkage) / count))
