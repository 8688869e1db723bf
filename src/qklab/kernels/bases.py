"""Measurement bases for the randomized kernel, as an axis of the Bloch sphere for each qubit."""

from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from qklab.execution.base import DEFAULT_BACKEND_SHOTS

_MAX_COMPLETE_QUBITS = 7
_LARGE_DESIGN_SIZE, _SMALL_DESIGN_SIZE = 3**5, 3**3
_MAX_SHOT_NOISE = 0.03


def compute_angles(axes: np.ndarray) -> np.ndarray:
    """Return the polar and azimuthal angles of vectors that lie along the last axis."""
    x, y, z = np.moveaxis(axes, -1, 0)
    return np.stack([np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)], axis=-1)


def build_pauli_bases(axis_count: int, n_qubits: int) -> np.ndarray:
    """Return the first `axis_count` of the bases that measure X, Y and Z on every qubit."""
    return compute_angles(np.eye(3)[:axis_count])[:, None].repeat(n_qubits, axis=1)


def draw_haar_axes(n_bases: int, n_qubits: int, rng: np.random.Generator) -> np.ndarray:
    """Measuring after a Haar-random unitary is measuring along a uniformly random axis."""
    return rng.standard_normal((n_bases, n_qubits, 3))


def draw_design_axes(paulis: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the X, Y or Z axis that `paulis` names, in one random frame for each qubit."""
    n_qubits = paulis.shape[1]
    frames = Rotation.from_quat(rng.standard_normal((n_qubits, 4))).as_matrix()
    return frames[np.arange(n_qubits), paulis]


def get_full_design_size(n_qubits: int) -> int:
    """Return all 3ᴺ bases, which leave only shot noise, while a row's record stays small."""
    return 3**n_qubits if n_qubits <= _MAX_COMPLETE_QUBITS else _LARGE_DESIGN_SIZE


def choose_backend_design(n_qubits: int) -> tuple[int, int]:
    """Return the default bases and shots for each on a backend: at most 27 × 1,024 shots a row.

    With r bases of m shots, an entry's shot noise is about √(2.5ᴺ / r) / m. The design is the
    largest in which that stays below half the error of the paper's 30 Haar bases.
    """
    total_shots = DEFAULT_BACKEND_SHOTS * min(3**n_qubits, _SMALL_DESIGN_SIZE)
    n_bases = min(3**n_qubits, _LARGE_DESIGN_SIZE)
    while n_bases > _SMALL_DESIGN_SIZE and (
        (2.5**n_qubits * n_bases) ** 0.5 / total_shots > _MAX_SHOT_NOISE
    ):
        n_bases //= 3
    return n_bases, total_shots // n_bases


def build_orthogonal_array(n_bases: int, n_qubits: int) -> np.ndarray:
    """Return a Pauli (0, 1 or 2) for each basis and qubit: a linear code's words over GF(3).

    Every Pauli string on a set of qubits is covered if the set's generator columns are
    independent, so each new column is the one with the fewest short dependencies on the others.
    """
    rank = 0
    while 3**rank < n_bases and rank < n_qubits:
        rank += 1
    words = np.array(list(product(range(3), repeat=rank)), int).reshape(3**rank, rank)
    powers = 3 ** np.arange(rank)[::-1]
    # Entry [w, v] counts the sums of w columns that give word v.
    sum_counts = np.zeros((n_qubits + 1, len(words)))
    sum_counts[0, 0], columns = 1, []
    for _ in range(n_qubits):
        column = words[np.lexsort(sum_counts[::-1])[0]]
        columns.append(column)
        sum_counts[1:] += sum(
            sum_counts[:-1, (words + sign * column) % 3 @ powers] for sign in (1, 2)
        )
    return (words @ np.transpose(columns) % 3)[np.arange(n_bases) % len(words)]
