"""Corrections to measured kernel matrices."""

import numpy as np
from numpy.typing import ArrayLike


def normalize_overlaps(
    matrix: np.ndarray, left: np.ndarray, right: np.ndarray, floor: float = 0.0
) -> None:
    """Undo, in place, noise that shrinks each entry towards `floor` by a factor for each row.

    `left` and `right` are the rows' measured self-overlaps, which would be 1 without noise:
    Kᵢⱼ ← f + (1 − f)(Kᵢⱼ − f) / √((sᵢ − f)(sⱼ − f)).
    """
    if floor:
        matrix -= floor
    matrix *= np.outer(*(np.sqrt((1 - floor) / (norms - floor)) for norms in (left, right)))
    if floor:
        matrix += floor


def compute_signal_eigenpairs(matrix: np.ndarray, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenpairs above `cutoff` times the magnitude of the most negative eigenvalue.

    Shot noise spreads the zero eigenvalues evenly about zero, and inverting would magnify it.
    """
    values, vectors = np.linalg.eigh(matrix)
    is_kept = values > max(-cutoff * values[0], 1e-10 * values[-1])
    is_kept[-1] = True
    return values[is_kept], vectors[:, is_kept]


def nearest_psd(matrix: ArrayLike) -> np.ndarray:
    """Return V max(Λ, 0) Vᵀ, the positive semidefinite matrix nearest in the Frobenius norm.

    `matrix` and the result have shape (n, n).

    Examples
    --------
    >>> nearest_psd([[1, 2], [2, 1]]).round(6).tolist()
    [[1.5, 1.5], [1.5, 1.5]]
    """
    square = np.asarray(matrix, float)
    values, vectors = np.linalg.eigh((square + square.T) / 2)
    root = vectors * np.sqrt(values.clip(0))
    return root @ root.T
