"""Outcome probabilities of statevectors, and the completion of a symmetric matrix."""

import numpy as np

from qklab.utils.compilation import njit
from qklab.utils.threads import run_strided

_BLOCK_SIZE = 32


@njit(cache=True, nogil=True)
def mirror_lower_triangle(matrix: np.ndarray) -> None:
    """Copy the conjugate of the lower triangle to the upper, in blocks that stay in cache."""
    for first_row in range(0, len(matrix), _BLOCK_SIZE):
        for first_column in range(first_row, len(matrix), _BLOCK_SIZE):
            for i in range(first_row, min(first_row + _BLOCK_SIZE, len(matrix))):
                for j in range(
                    max(first_column, i + 1), min(first_column + _BLOCK_SIZE, len(matrix))
                ):
                    matrix[i, j] = matrix[j, i].conjugate()


def compute_basis_probabilities(states: np.ndarray, bases: np.ndarray) -> np.ndarray:
    """Return shape (row, basis, outcome). `bases[u, q]` is qubit q's polar and azimuthal angle."""
    out = np.empty((len(states), len(bases), states.shape[1]))
    half, azimuth = bases[..., 0] / 2, bases[..., 1]
    factors = np.stack([np.cos(half), np.sin(half), np.cos(azimuth), -np.sin(azimuth)], axis=-1)
    # Bases run along the last axis, where the compiler vectorises over them.
    by_qubit = np.ascontiguousarray(factors.transpose(1, 2, 0))
    run_strided(_measure_rows, 4 * out.size * bases.shape[1], states, by_qubit, out)
    return out


@njit(cache=True, nogil=True, fastmath={"contract"})
def _measure_rows(
    states: np.ndarray, factors: np.ndarray, out: np.ndarray, first: int, step: int
) -> None:
    _, n_bases, size = out.shape
    real, imag = np.empty((size, n_bases)), np.empty((size, n_bases))
    for row in range(first, len(states), step):
        for s in range(size):
            real[s], imag[s] = states[row, s].real, states[row, s].imag
        for qubit in range(len(factors)):
            bit, f = 1 << qubit, factors[qubit]
            for s in range(size):
                if not s & bit:
                    ar, ai, br, bi = real[s], imag[s], real[s + bit], imag[s + bit]
                    for u in range(n_bases):
                        cr, ci = (
                            br[u] * f[2, u] - bi[u] * f[3, u],
                            br[u] * f[3, u] + bi[u] * f[2, u],
                        )
                        ar[u], br[u] = (
                            f[0, u] * ar[u] + f[1, u] * cr,
                            f[0, u] * cr - f[1, u] * ar[u],
                        )
                        ai[u], bi[u] = (
                            f[0, u] * ai[u] + f[1, u] * ci,
                            f[0, u] * ci - f[1, u] * ai[u],
                        )
        for u in range(n_bases):
            for s in range(size):
                out[row, u, s] = real[s, u] ** 2 + imag[s, u] ** 2
