"""Numbers that help to choose a kernel. Each takes square kernel matrices."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import entropy
from sklearn.utils import check_array


def _check_square(matrix: ArrayLike) -> np.ndarray:
    square = check_array(matrix, dtype=float, ensure_min_samples=2, input_name="matrix")
    if square.shape[0] != square.shape[1]:
        raise ValueError(f"A kernel matrix must be square, not {square.shape}.")
    return square


def center_matrix(matrix: np.ndarray) -> np.ndarray:
    return matrix - matrix.mean(axis=0) - matrix.mean(axis=1, keepdims=True) + matrix.mean()


def target_alignment(matrix: ArrayLike, labels: ArrayLike) -> float:
    """The cosine between the centred kernel and the centred "same class" matrix; 1 is ideal.

    Centring keeps a constant kernel from scoring well on unequal classes. `matrix` has shape
    (n, n) and `labels` shape (n,).

    Examples
    --------
    >>> round(target_alignment([[1, 1, 0], [1, 1, 0], [0, 0, 1]], ["a", "a", "b"]), 6)
    1.0
    """
    kernel, y = center_matrix(_check_square(matrix)), np.ravel(labels)
    if len(y) != len(kernel) or (y == y[0]).all():
        raise ValueError(f"labels must hold {len(kernel)} values, of at least two classes.")
    ideal = center_matrix(np.equal.outer(y, y).astype(float))
    norms = np.linalg.norm(kernel) * np.linalg.norm(ideal)
    return float(np.vdot(kernel, ideal) / norms) if norms else 0.0


def concentration(matrix: ArrayLike) -> float:
    """The variance of the entries off the diagonal.

    Near zero all pairs look alike, and telling them apart takes about its reciprocal in shots.
    `matrix` has shape (n, n).

    Examples
    --------
    >>> round(concentration([[1, 1, 0], [1, 1, 0], [0, 0, 1]]), 3)
    0.222
    """
    square = _check_square(matrix)
    return float(square[~np.eye(len(square), dtype=bool)].var())


def effective_rank(matrix: ArrayLike) -> float:
    """exp of the entropy of an (n, n) matrix's spectrum: 1 if constant, n for the identity.

    Examples
    --------
    >>> round(effective_rank(np.eye(4)), 6)
    4.0
    """
    return float(np.exp(entropy(np.linalg.eigvalsh(_check_square(matrix)).clip(0))))


def geometric_difference(classical: ArrayLike, quantum: ArrayLike, ridge: float = 1e-6) -> float:
    """g = √‖√Q (C + ridge·I)⁻¹ √Q‖ of Huang et al. (2021), with both scaled to trace n.

    Unless g approaches √n, no labelling is learnt much better by Q than by C. Both matrices
    have shape (n, n).

    Examples
    --------
    >>> round(geometric_difference(np.eye(4), np.ones((4, 4))), 3)
    2.0
    """
    spectra = [np.linalg.eigh(_check_square(matrix)) for matrix in (classical, quantum)]
    (c, c_vectors), (q, q_vectors) = ((v.clip(0) / v.clip(0).mean(), u) for v, u in spectra)
    if len(c) != len(q):
        raise ValueError(f"The matrices have {len(c)} and {len(q)} rows; they must be equal.")
    return float(np.linalg.norm((c_vectors / np.sqrt(c + ridge)).T @ (q_vectors * np.sqrt(q)), 2))
