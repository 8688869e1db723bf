"""Checks of estimators' parameters and rows.

`sklearn.utils.check_scalar` accepts NaN and booleans, so it does not replace the scalar checks.
"""

import warnings
from collections.abc import Collection
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from qklab.utils.estimators import iterate_components


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first frame outside the library."""
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def check_count(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def check_positive(name: str, value: object, maximum: float = np.inf) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else np.nan
    if not (0 < number <= maximum and np.isfinite(number)):
        bound = "" if maximum == np.inf else f" and at most {maximum}"
        raise ValueError(f"{name} must be a number above 0{bound}, not {value!r}.")
    return number


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_matrix(
    X: ArrayLike, estimator: Any, name: str = "X", min_rows: int = 1, **options: Any
) -> np.ndarray:
    """Return X as a finite C-ordered matrix, which is complex only if `estimator` accepts that."""
    options |= {"dtype": float, "order": "C", "ensure_min_samples": min_rows, "input_name": name}
    array = np.asarray(X)
    if array.dtype.kind != "c":
        return check_array(X, estimator=estimator, **options)
    real, imaginary = (check_array(part, **options) for part in (array.real, array.imag))
    if not any(
        hasattr(component, "accepts_complex_rows") and component.accepts_complex_rows(real.shape[1])
        for component in iterate_components(estimator)
    ):
        raise ValueError(
            f"Complex data not supported: {name} is complex, which needs a kernel with "
            "feature_map=amplitude_map."
        )
    return real + 1j * imaginary


def check_rows(model: BaseEstimator, X: ArrayLike, reset: bool, min_rows: int = 1) -> np.ndarray:
    """Apply `check_matrix`. `reset` records the columns in `model`; otherwise they must match."""
    rows = check_matrix(X, model, min_rows=min_rows)
    validate_data(model, X if hasattr(X, "columns") else rows, reset=reset, skip_check_array=True)
    return rows
