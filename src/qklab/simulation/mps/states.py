"""A matrix product state, and its conversion from and to a statevector."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True, eq=False)
class MatrixProductState:
    """A normalized state in right-canonical form, defined up to a global phase.

    Qubit q's tensor has shape (bonds[q], 2, bonds[q + 1]), and `data` holds the tensors one after
    another in C order. `error` bounds the trace distance from the exact state, and
    `retained_weight` is the squared norm that the state would have without renormalization.
    """

    bonds: np.ndarray
    data: np.ndarray
    error: float
    retained_weight: float

    def list_tensors(self) -> list[np.ndarray]:
        bonds, start, tensors = self.bonds.tolist(), 0, []
        for left, right in pairwise(bonds):
            tensors.append(self.data[start : start + 2 * left * right].reshape(left, 2, right))
            start += 2 * left * right
        return tensors

    def compute_statevector(self) -> np.ndarray:
        """Return the amplitudes in Qiskit's order."""
        amplitudes = np.ones((1, 1), complex)
        for tensor in self.list_tensors():
            amplitudes = (amplitudes @ tensor.transpose(1, 0, 2)).reshape(-1, tensor.shape[2])
        return amplitudes.ravel()


def decompose_array(
    array: np.ndarray, threshold: float, max_bond: int
) -> tuple[list[np.ndarray], float]:
    """Return a right-canonical tensor for each axis of `array`, and the discarded weight.

    Each bond discards a weight of at most `threshold`, or what `max_bond` requires.
    """
    tensors, rest, discarded = [], array[..., None], 0.0
    for size in array.shape[:0:-1]:
        left, values, right = np.linalg.svd(rest.reshape(-1, size * rest.shape[-1]), False)
        rank = min(max_bond, max(1, int((np.cumsum(values[::-1] ** 2) > threshold).sum())))
        discarded += float(np.sum(values[rank:] ** 2))
        tensors.append(right[:rank].reshape(rank, size, -1))
        rest = left[:, :rank] * values[:rank]
    return [rest.reshape(1, array.shape[0], -1), *tensors[::-1]], discarded


def compress_statevector(vector: np.ndarray, max_error: float, max_bond: int) -> MatrixProductState:
    """Return `vector` to a trace distance of `max_error`, or what `max_bond` allows."""
    n_qubits = len(vector).bit_length() - 1
    array = vector.reshape((2,) * n_qubits).T
    tensors, discarded = decompose_array(array, max_error**2 / n_qubits, max_bond)
    tensors[0] = tensors[0] / np.linalg.norm(tensors[0])
    bonds = np.array([*map(len, tensors), 1])
    data = np.concatenate(tensors, axis=None)
    return MatrixProductState(bonds, data, discarded**0.5, 1 - discarded)
