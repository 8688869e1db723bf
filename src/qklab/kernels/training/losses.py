"""Losses of a kernel matrix K. Each returns its value and the symmetric gradient G = ∂L/∂K."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.svm import SVC, SVR, NuSVC, NuSVR
from sklearn.utils.class_weight import compute_class_weight

from qklab.kernels.alignment import MIN_DEVIATION, compute_alignment, encode_targets
from qklab.utils.validation import check_choice, check_positive

type Loss = Callable[[np.ndarray, Any], tuple[float, np.ndarray]]

LOSS_NAMES = ("alignment", "svc", "mmd")
_SOLVER_TOLERANCE = 1e-7


def resolve_loss(loss: str | Loss, task: str = "auto", svm: Any = None, y: Any = None) -> Loss:
    """Return the function that a `loss` argument denotes, for a `task` of `encode_targets`.

    "svc" takes the `C`, `epsilon` and `class_weight` of `svm`, which is fitted on the labels `y`.
    """
    if callable(loss):
        return partial(_call_custom_loss, loss)
    check_choice("loss", loss, LOSS_NAMES)
    if loss != "svc":
        return partial(compute_alignment_loss, task=task) if loss != "mmd" else compute_mmd_loss
    if isinstance(svm, NuSVC | NuSVR):
        raise ValueError(
            f'loss="svc" is not the objective of {type(svm).__name__}. Use SVC or SVR, or '
            'loss="alignment".'
        )
    C = check_positive("C", getattr(svm, "C", 1.0))
    if task == "regression":
        return partial(compute_svr_loss, C=C, epsilon=getattr(svm, "epsilon", 0.1))
    if (class_weight := getattr(svm, "class_weight", None)) is not None:
        classes = np.unique(y)  # "balanced" refers to all rows, and not to a batch
        weights = compute_class_weight(class_weight, classes=classes, y=y)
        class_weight = dict(zip(classes.tolist(), weights, strict=True))
    return partial(compute_svc_loss, C=C, class_weight=class_weight)


def compute_alignment_loss(matrix: np.ndarray, y: Any, task: str) -> tuple[float, np.ndarray]:
    """L = −⟨HKH, HTH⟩ / (‖HKH‖ ‖HTH‖), where H centres and Tᵢⱼ is [yᵢ = yⱼ], or yᵢyⱼ."""
    alignment, gradient = compute_alignment(matrix, encode_targets(y, len(matrix), task))
    return -alignment, -gradient


def compute_svc_loss(
    matrix: np.ndarray, y: Any, C: float = 1.0, class_weight: dict | None = None
) -> tuple[float, np.ndarray]:
    """L = max Σαᵢ − ½ Σ αᵢαⱼyᵢyⱼKᵢⱼ over 0 ≤ αᵢ ≤ Cwᵢ, summed over each class against the rest."""
    indicators = _encode_classes(y, len(matrix))
    problems = indicators.T[:1] if indicators.shape[1] == 2 else indicators.T
    # `SVC` misplaces its support vectors if a weight is 0.
    weights = class_weight and np.maximum([class_weight[label] for label in y.tolist()], 1e-12)
    coefficients = np.zeros(problems.shape)
    for row, is_positive in zip(coefficients, problems, strict=True):
        svm = SVC(kernel="precomputed", C=C, tol=_SOLVER_TOLERANCE).fit(
            matrix, is_positive, weights
        )
        row[svm.support_] = svm.dual_coef_[0]
    gradient = -0.5 * coefficients.T @ coefficients
    return float(np.abs(coefficients).sum() + np.vdot(gradient, matrix)), gradient


def compute_svr_loss(
    matrix: np.ndarray, y: Any, C: float, epsilon: float
) -> tuple[float, np.ndarray]:
    """L = max Σ yᵢβᵢ − ε Σ |βᵢ| − ½ Σ βᵢβⱼKᵢⱼ over |βᵢ| ≤ C and Σ βᵢ = 0."""
    svm = SVR(kernel="precomputed", C=C, epsilon=epsilon, tol=_SOLVER_TOLERANCE).fit(matrix, y)
    coefficients = np.zeros(len(matrix))
    coefficients[svm.support_] = svm.dual_coef_[0]
    gradient = -0.5 * np.outer(coefficients, coefficients)
    linear_term = coefficients @ y - epsilon * np.abs(coefficients).sum()
    return float(linear_term + np.vdot(gradient, matrix)), gradient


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
    if np.ptp(matrix) < MIN_DEVIATION:
        raise ValueError('loss="mmd" is undefined for a constant kernel matrix. Raise its scale.')
    factor = float(np.sum(1 / indicators.mean(axis=0)))
    value, gradient = compute_alignment(matrix, indicators)
    return factor * value, factor * gradient


def _call_custom_loss(loss: Loss, matrix: np.ndarray, y: Any) -> tuple[float, np.ndarray]:
    result = loss(matrix.copy(), y)
    if not isinstance(result, tuple | list) or np.shape(result[-1]) != matrix.shape:
        raise ValueError(f"loss(K, y) must return the value and ∂L/∂K, of shape {matrix.shape}.")
    value, gradient = result[0], np.asarray(result[1], float)
    return float(value), (gradient + gradient.T) / 2


def _encode_classes(y: Any, row_count: int) -> np.ndarray:
    """Return the one-hot matrix of shape (row, class)."""
    indicators = encode_targets(y, row_count, "classification")
    if (labels := np.asarray(y)).dtype.kind == "f" and (labels != labels.round()).any():
        raise ValueError('y must hold class labels, not continuous values. Use loss="alignment".')
    return indicators
