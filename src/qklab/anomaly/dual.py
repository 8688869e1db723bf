"""The one-class SVM on a kernel matrix: minimise ½ αᵀKα with 0 ≤ αᵢ ≤ 1 and Σ αᵢ = νn."""

from typing import NamedTuple

import numpy as np
from sklearn.svm import OneClassSVM

from qklab.utils.threads import multiply_arrays

# A bound on the relative difference of one score between batches.
ROUNDING = 1e-12


class DualSolution(NamedTuple):
    """The indices of the support vectors, their α, and the score below which a row is flagged."""

    support: np.ndarray
    coefficients: np.ndarray
    offset: float


def solve_dual(matrix: np.ndarray, nu: float) -> DualSolution:
    """Solve with LIBSVM. Only rows with αᵢ = 1, at most νn of them, score below the offset."""
    row_count = len(matrix)
    low, high = matrix.min(), matrix.max()
    # LIBSVM has an absolute tolerance and single precision, but α is invariant under K → aK + b
    # for a > 0. Where νn < 1 no bound is active, so α is proportional to ν.
    shift, scale = (0.0, 1.0) if high - low > 0.1 and max(high, -low) < 10 else (low, high - low)
    normalized = matrix if (shift, scale) == (0, 1) else (matrix - shift) / (scale or 1)
    factor = min(1.0, nu * row_count)
    # At ν = 1 no α is free, and the intercept is infinite.
    svm = OneClassSVM(kernel="precomputed", nu=min(nu / factor, 1 - 1e-9)).fit(normalized)
    support = svm.support_
    alphas = np.zeros(row_count)
    alphas[support] = factor * svm.dual_coef_[0]
    total = nu * row_count
    boundary = shift * total - factor * scale * svm.intercept_[0]
    offset = multiply_arrays(matrix, alphas).min(where=alphas < 1, initial=boundary)
    return DualSolution(support, alphas[support], offset - ROUNDING * total * max(high, -low))
