"""Products of statevectors, by SciPy's BLAS, which reads a C-ordered array as its transpose."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
from scipy.linalg.blas import zgemm, zherk

from qklab.utils.compilation import njit
from qklab.utils.threads import get_thread_count, limit_blas_threads

# Idle BLAS threads spin and slow the simulator, which only a larger product makes up for.
_MIN_THREADED_MULTIPLICATIONS = 2e7


def compute_inner_products(left: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
    """Return ⟨rightⱼ|leftᵢ⟩; with no `right`, the lower triangle for `left` twice."""
    with _select_threads(left.size * len(left if right is None else right)):
        if right is None:
            return zherk(1.0, left.T, trans=2).T
        return zgemm(1.0, right.T, left.T, trans_a=2).T


def add_combinations(coefficients: np.ndarray, states: np.ndarray, out: np.ndarray) -> None:
    """Add `coefficients @ states` to the C-ordered `out`."""
    with _select_threads(len(coefficients) * states.size):
        zgemm(1.0, states.T, coefficients.T, 1.0, out.T, overwrite_c=True)


@njit(cache=True, nogil=True)
def compute_squared_moduli(products: np.ndarray) -> np.ndarray:
    squares = np.empty(products.shape)
    for i in range(len(products)):
        for j in range(products.shape[1]):
            squares[i, j] = products[i, j].real ** 2 + products[i, j].imag ** 2
    return squares


def _select_threads(multiplication_count: int) -> AbstractContextManager:
    is_large = multiplication_count >= _MIN_THREADED_MULTIPLICATIONS
    return nullcontext() if is_large and get_thread_count() > 1 else limit_blas_threads()
