"""Losses of a kernel matrix K. Each returns its value and the symmetric gradient G = ∂L/∂K."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

# `SVC.fit` spends longer on validation than the rest of an iteration takes.
from sklearn.svm import _libsvm

from qklab.utils.validation import check_choice

type Loss = Callable[[np.ndarray, Any], tuple[float, np.ndarray]]

LOSS_NAMES = ("alignment", "svc", "mmd")
# Entries that vary by less than this are constant up to rounding, and have no usable gradient.
_MIN_DEVIATION = 1e-13


def resolve_loss(loss: str | Loss, C: float = 1.0) -> Loss:
    """Return the function that a `loss` argument denotes. `C` is the penalty of "svc"."""
    if callable(loss):
        return partial(_call_custom_loss, loss)
    check_choice("loss", loss, LOSS_NAMES)
    if loss == "svc":
        return partial(compute_svc_loss, C=C)
    return compute_alignment_loss if loss == "alignment" else compute_mmd_loss


def compute_alignment_loss(matrix: np.ndarray, y: Any) -> tuple[float, np.ndarray]:
    """L = −⟨HKH, HTH⟩ / (‖HKH‖ ‖HTH‖), where Tᵢⱼ = [yᵢ = yⱼ] and H centres."""
    indicators = _encode_classes(y, len(matrix))
    indicators -= indicators.mean(axis=0)
    means = matrix.mean(axis=0)
    means -= means.mean() / 2
    centered = matrix - means
    centered -= means[:, None]
    norm, target_norm = np.linalg.norm(centered), np.linalg.norm(indicators.T @ indicators)
    if norm < _MIN_DEVIATION * len(matrix):
        return 0.0, np.zeros_like(matrix)
    scaled = indicators / (norm * target_norm)
    alignment = float(np.vdot(centered @ indicators, scaled))
    centered *= alignment / norm**2
    centered -= indicators @ scaled.T
    return -alignment, centered


def compute_svc_loss(matrix: np.ndarray, y: Any, C: float = 1.0) -> tuple[float, np.ndarray]:
    """L = max Σαᵢ − ½ Σ αᵢαⱼyᵢyⱼKᵢⱼ over 0 ≤ α ≤ C, summed over each class against the rest."""
    indicators = _encode_classes(y, len(matrix))
    problems = indicators.T[:1] if indicators.shape[1] == 2 else indicators.T
    coefficients = np.zeros(problems.shape)
    _libsvm.set_verbosity_wrap(0)
    for row, is_positive in zip(coefficients, problems.copy(), strict=True):
        support, _, _, signed_alphas, *_ = _libsvm.fit(
            np.ascontiguousarray(matrix), is_positive, kernel="precomputed", C=C, tol=1e-7
        )
        row[support] = signed_alphas[0]
    gradient = -0.5 * coefficients.T @ coefficients
    return float(np.abs(coefficients).sum() + np.vdot(gradient, matrix)), gradient


def compute_mmd_loss(matrix: np.ndarray, domains: Any) -> tuple[float, np.ndarray]:
    """L = ‖μ₁ − μ₂‖² / ‖C‖, for the domains' means μ and the covariance C in feature space.

    The norm is Frobenius's, ‖HKH‖ / n, which makes L a multiple of the alignment with the domains.
    With the trace in its place, the identity matrix would be a minimum whatever the data.
    """
    domains = np.asarray(domains)
    if domains.dtype.kind in "if" and domains.min() < 0 < domains.max():
        domains = domains > 0
    indicators = _encode_classes(domains, len(matrix))
    if indicators.shape[1] != 2:
        raise ValueError(f'loss="mmd" needs 2 domains, not {indicators.shape[1]}.')
    if np.ptp(matrix) < _MIN_DEVIATION:
        raise ValueError('loss="mmd" is undefined for a constant kernel matrix. Raise its scale.')
    factor = -float(np.sum(1 / indicators.mean(axis=0)))
    value, gradient = compute_alignment_loss(matrix, domains)
    return factor * value, factor * gradient


def _call_custom_loss(loss: Loss, matrix: np.ndarray, y: Any) -> tuple[float, np.ndarray]:
    result = loss(matrix.copy(), y)
    if not isinstance(result, tuple | list) or np.shape(result[-1]) != matrix.shape:
        raise ValueError(f"loss(K, y) must return the value and ∂L/∂K, of shape {matrix.shape}.")
    value, gradient = result[0], np.asarray(result[1], float)
    return float(value), (gradient + gradient.T) / 2


def _encode_classes(y: Any, row_count: int) -> np.ndarray:
    """Return the one-hot matrix of shape (row, class)."""
    if np.shape(y) not in ((row_count,), (row_count, 1)):
        raise ValueError(
            f"The loss requires y with one label for each of the {row_count} rows, but y "
            f"{'is None' if y is None else f'has shape {np.shape(y)}'}."
        )
    classes, codes = np.unique(np.ravel(y), return_inverse=True)
    if classes.dtype.kind == "f" and (classes != classes.round()).any():
        raise ValueError("y must hold class labels, not continuous values or NaN.")
    if len(classes) < 2:
        raise ValueError("The loss requires at least 2 classes, but y holds only one class.")
    return np.equal.outer(codes, np.arange(len(classes))).astype(float)
