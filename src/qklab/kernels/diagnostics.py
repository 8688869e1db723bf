"""Numbers that help to choose a kernel. Each takes square kernel matrices."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import entropy
from sklearn.utils import check_array

from qklab.kernels.alignment import compute_alignment, encode_targets
from qklab.utils.validation import check_positive

type Spectrum = tuple[np.ndarray, np.ndarray]


def _check_square(matrix: ArrayLike) -> np.ndarray:
    square = check_array(matrix, dtype=float, ensure_min_samples=2, input_name="matrix")
    if square.shape[0] != square.shape[1]:
        raise ValueError(f"A kernel matrix must be square, not {square.shape}.")
    return square


def target_alignment(matrix: ArrayLike, labels: ArrayLike, task: str = "auto") -> float:
    """The cosine between the centred kernel and the centred ideal kernel; 1 is the maximum.

    The ideal kernel is the "same class" matrix for `task="classification"`, and yyᵀ for
    "regression". "auto" is regression for numbers that are not all integers, that are all
    distinct, or that have more than 10 values and fewer than 3 rows for each. `matrix` has shape
    (n, n) and `labels` shape (n,).

    Examples
    --------
    >>> round(target_alignment([[1, 1, 0], [1, 1, 0], [0, 0, 1]], ["a", "a", "b"]), 6)
    1.0
    """
    square = _check_square(matrix)
    return compute_alignment(square, encode_targets(labels, len(square), task))[0]


def concentration(matrix: ArrayLike) -> float:
    """The variance of the entries off the diagonal.

    Near zero all pairs look alike, and telling them apart takes about its reciprocal in shots.
    `matrix` has shape (n, n).

    Examples
    --------
    >>> round(concentration([[1, 1, 0], [1, 1, 0], [0, 0, 1]]), 3)
    0.222
    """
    return float(_get_off_diagonal(matrix).var())


def effective_rank(matrix: ArrayLike) -> float:
    """exp of the entropy of an (n, n) matrix's spectrum: 1 if constant, n for the identity.

    Examples
    --------
    >>> round(effective_rank(np.eye(4)), 6)
    4.0
    """
    return float(np.exp(entropy(np.linalg.eigvalsh(_check_square(matrix)).clip(0))))


def estimate_required_shots(matrix: ArrayLike, relative_error: float = 0.1) -> float:
    """The shots for each inversion test that resolve the entries of an exact fidelity matrix.

    They are mean(k(1 − k)) / (`relative_error`² · var(k)), over the entries k off the diagonal:
    the shot noise is then `relative_error` times the entries' standard deviation. The result is
    infinite for equal entries. `matrix` has shape (n, n).

    Examples
    --------
    >>> estimate_required_shots([[1, 0.4, 0.5], [0.4, 1, 0.6], [0.5, 0.6, 1]])
    3650.0
    """
    entries = _get_off_diagonal(matrix).clip(0, 1)
    tolerance = check_positive("relative_error", relative_error) ** 2 * entries.var()
    if not tolerance:
        return np.inf
    return float(max(1, np.round(np.mean(entries * (1 - entries)) / tolerance)))


def geometric_difference(
    classical: ArrayLike, quantum: ArrayLike, ridge: float | None = None
) -> float:
    """g = √‖√Q √C (C + λI)⁻² √C √Q‖ of Huang et al. (2021), with both scaled to trace n.

    Unless g approaches √n, no labelling is learnt much better by Q than by C. Both matrices have
    shape (n, n). `ridge` is the λ of the tuned classical model: 1/C for an SVM, or `alpha` for
    `KernelRidge`. Left out, it is their default of 1, and a warning gives g at other values.

    Examples
    --------
    >>> round(geometric_difference(np.eye(4), np.ones((4, 4)), ridge=1), 3)
    1.0
    """
    spectra = _decompose_matrices(classical, quantum)

    def compute_difference(value: float) -> float:
        return float(np.linalg.norm(_compute_difference_factor(*spectra, value), 2))

    if ridge is not None:
        return compute_difference(ridge)
    differences = {value: compute_difference(value) for value in (1.0, 0.01, 1e-4)}
    warnings.warn(
        "geometric_difference uses ridge=1.0, since none was passed: g is "
        f"{', '.join(f'{g:.3g} at ridge={value:g}' for value, g in differences.items())}. "
        "Pass the ridge of the tuned classical model, which is 1/C for an SVM.",
        stacklevel=2,
    )
    return differences[1.0]


def compute_model_complexity(matrix: ArrayLike, y: ArrayLike, ridge: float) -> float:
    """s = yᵀ √K (K + λI)⁻² √K y of Huang et al. (2021), with K scaled to trace n and λ = `ridge`.

    It is the squared norm of the ridge regression's weights, and √(s / n) bounds the gap between
    training and test error. `matrix` has shape (n, n), and `y` holds n numbers, ±1 for two classes.

    Examples
    --------
    >>> compute_model_complexity(np.eye(4), [1, -1, 1, -1], ridge=1)
    1.0
    """
    values, vectors = _decompose_matrix(matrix)
    targets = check_array(y, dtype=float, ensure_2d=False, input_name="y")
    if targets.shape != values.shape:
        raise ValueError(f"y must have shape {values.shape}, not {targets.shape}.")
    return float(np.sum((_compute_gains(values, ridge) * (targets @ vectors)) ** 2))


def make_engineered_labels(classical: ArrayLike, quantum: ArrayLike, ridge: float) -> np.ndarray:
    """Labels ±1 that Q learns best relative to C: √Q v split at its median (Huang et al., 2021).

    v is the leading eigenvector of the matrix in `geometric_difference`. The labels depend on all
    n rows, so they are a positive control, and no evidence about real data.

    Examples
    --------
    >>> y = np.array([1, -1, -1, 1])
    >>> make_engineered_labels(np.eye(4), np.outer(y, y), ridge=1).tolist()
    [1, -1, -1, 1]
    """
    spectra = _decompose_matrices(classical, quantum)
    values, vectors = spectra[1]
    leading = np.linalg.svd(_compute_difference_factor(*spectra, ridge))[2][0]
    scores = vectors @ (np.sqrt(values) * leading)
    # An eigenvector's sign depends on the LAPACK build, so the first large score is made positive.
    scores *= np.sign(scores[np.argmax(np.abs(scores) > np.abs(scores).max() / 2)])
    return np.where(scores > np.median(scores), 1, -1)


def _get_off_diagonal(matrix: ArrayLike) -> np.ndarray:
    square = _check_square(matrix)
    return square[~np.eye(len(square), dtype=bool)]


def _decompose_matrix(matrix: ArrayLike) -> Spectrum:
    """Return the eigenvalues at trace n, without rounding errors or negative ones, and vectors."""
    values, vectors = np.linalg.eigh(_check_square(matrix))
    if values[-1] <= 0:
        raise ValueError(
            f"A kernel matrix needs a positive eigenvalue, not {values[-1]:g} at most."
        )
    values[values < np.finfo(float).eps * len(values) * values[-1]] = 0
    return values / values.mean(), vectors


def _decompose_matrices(classical: ArrayLike, quantum: ArrayLike) -> tuple[Spectrum, Spectrum]:
    first, second = _decompose_matrix(classical), _decompose_matrix(quantum)
    if len(first[0]) != len(second[0]):
        raise ValueError(f"classical has {len(first[0])} rows, but quantum has {len(second[0])}.")
    return first, second


def _compute_gains(values: np.ndarray, ridge: float) -> np.ndarray:
    """Return the eigenvalues of √K (K + λI)⁻¹, which are a pseudo-inverse's at λ = 0."""
    if ridge != 0:
        check_positive("ridge", ridge)
    return np.divide(np.sqrt(values), values + ridge, np.zeros_like(values), where=values > 0)


def _compute_difference_factor(classical: Spectrum, quantum: Spectrum, ridge: float) -> np.ndarray:
    """Return √C (C + λI)⁻¹ √Q, between the eigenbases of C and Q."""
    return (classical[1] * _compute_gains(classical[0], ridge)).T @ (quantum[1] * quantum[0] ** 0.5)
