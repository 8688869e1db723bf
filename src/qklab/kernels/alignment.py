"""The centred alignment of a kernel matrix with targets (Cortes, Mohri and Rostamizadeh, 2012)."""

from typing import Any

import numpy as np

from qklab.utils.validation import check_choice

# Entries that vary by less than this are constant up to rounding, and have no usable gradient.
MIN_DEVIATION = 1e-13
_MIN_CLASS_COUNT_LIMIT, _MIN_MEAN_CLASS_SIZE = 10, 3


def encode_targets(y: Any, row_count: int, task: str = "auto") -> np.ndarray:
    """Return T of shape (row, target), whose TTᵀ is the ideal kernel: one-hot classes, or y itself.

    "auto" is "regression" for numbers that are not all integers, that are all distinct, or that
    have more than 10 values and fewer than 3 rows for each.
    """
    check_choice("task", task, ("auto", "classification", "regression"))
    values = np.asarray(y)
    if values.ndim not in (1, 2) or len(values) != row_count:
        raise ValueError(
            f"The alignment requires y with one label for each of the {row_count} rows, but y "
            f"{'is None' if y is None else f'has shape {values.shape}'}."
        )
    if values.dtype == object:
        values = np.array(values.tolist())
    values = values.reshape(row_count, -1)
    is_numeric = values.dtype.kind in "biuf"
    if is_numeric and not np.isfinite(values).all():
        raise ValueError(
            f"y must be finite, but row {np.argwhere(~np.isfinite(values))[0, 0]} is not."
        )
    classes, codes = np.unique(values, axis=0, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"y must hold at least 2 classes or values, but holds only one class, {classes[0, 0]}."
        )
    is_fractional = values.dtype.kind == "f" and bool((values != values.round()).any())
    if task == "auto" and is_numeric:
        class_limit = max(_MIN_CLASS_COUNT_LIMIT, row_count / _MIN_MEAN_CLASS_SIZE)
        if is_fractional or len(classes) == row_count or len(classes) > class_limit:
            task = "regression"
    if task != "regression":
        return np.equal.outer(codes.ravel(), np.arange(len(classes))).astype(float)
    if not is_numeric:
        raise ValueError(f'task="regression" needs numbers in y, not {values[0, 0]!r}.')
    return values.astype(float)


def compute_alignment(matrix: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
    """Return A = ⟨HKH, HTTᵀH⟩ / (‖HKH‖ ‖HTTᵀH‖), where H centres, and the symmetric ∂A/∂K."""
    targets = targets - targets.mean(axis=0)
    targets /= np.abs(targets).max()
    centered = matrix - matrix.mean(axis=0)
    centered -= centered.mean(axis=1, keepdims=True)
    norm, target_norm = np.linalg.norm(centered), np.linalg.norm(targets.T @ targets)
    if norm <= MIN_DEVIATION * len(matrix) * abs(matrix[0, 0]):
        return 0.0, np.zeros_like(matrix)
    scaled = targets / (norm * target_norm)
    alignment = float(np.vdot(centered @ targets, scaled))
    centered *= -alignment / norm**2
    centered += targets @ scaled.T
    return alignment, centered
