"""The classical solver for M's leading eigenpairs."""

from contextlib import suppress

import numpy as np
from scipy.linalg import lapack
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
    return _solve_dense(problem.compute_factor(), count)


def _solve_dense(factor: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = _solve_symmetric(factor.T @ factor, count)
    if len(values) == count and values[0] > 1e-8 * values[-1]:
        return values[::-1], vectors[:, ::-1]
    # Forming the product has lost the small eigenvalues' precision.
    _, singular_values, rows = np.linalg.svd(factor, full_matrices=False)
    return singular_values[:count] ** 2, rows[:count].T


def _solve_symmetric(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` largest eigenpairs, ascending, or none if LAPACK fails.

    `scipy.linalg.eigh` transforms either all eigenvectors back, or finds a subset by inverse
    iteration. These calls take up to half of its time on 20 to 150 rows. `matrix` is overwritten.
    """
    size = len(matrix)
    if size == 1:
        return matrix[0], np.ones((1, 1))
    reflectors, diagonal, offdiagonal, scales, _ = lapack.dsytrd(
        matrix.T, lower=1, lwork=size if size < 200 else 32 * size, overwrite_a=1
    )
    if 8 * count > size:
        values, vectors, error = lapack.dstevd(diagonal, offdiagonal)
        selected = slice(size - count, size)
    else:
        by_index, padded = 2, np.append(offdiagonal, 0)
        _, values, vectors, error = lapack.dstemr(
            diagonal, padded, by_index, 0, 0, size - count + 1, size
        )
        selected = slice(count)
    values, vectors = values[selected], vectors[:, selected]
    if error:
        return values[:0], vectors
    vectors[1:] = lapack.dormqr("L", "N", reflectors[1:, :-1], scales, vectors[1:], 64 * count)[0]
    return values, vectors
