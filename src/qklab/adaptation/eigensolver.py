"""The classical solver for M's leading eigenpairs."""

from contextlib import suppress

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from qklab.adaptation.problem import Problem
from qklab.utils.threads import limit_blas_threads

_MAX_RESTARTS = 30


def compute_leading_eigenpairs(problem: Problem, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return M's `count` largest eigenvalues, descending, and their eigenvectors as columns."""
    size = problem.design.factor.shape[1]
    if size > 200 + 10 * count:
        operator = LinearOperator((size, size), problem.multiply_vectors, dtype=float)
        start = np.random.default_rng(0).standard_normal(size)
        # On a flat or zero spectrum, Lanczos does not converge. The threads of ARPACK's BLAS would
        # compete with those of NumPy's, which does the products.
        with suppress(ArpackError), limit_blas_threads("scipy.libs"):
            values, vectors = eigsh(operator, count, v0=start, tol=1e-10, maxiter=_MAX_RESTARTS)
            return np.maximum(values[::-1], 0), vectors[:, ::-1]
    with limit_blas_threads("scipy.libs"):
        return _solve_dense(problem.compute_factor(), count)


def _solve_dense(factor: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    size = factor.shape[1]
    values, vectors = eigh(factor.T @ factor, subset_by_index=(size - count, size - 1))
    if len(values) == count and values[0] > 1e-8 * values[-1]:
        return values[::-1], vectors[:, ::-1]
    # Forming the product has lost the small eigenvalues' precision.
    _, singular_values, rows = np.linalg.svd(factor, full_matrices=False)
    return singular_values[:count] ** 2, rows[:count].T
