"""The map from a table's rows to the values of a feature map's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit

from qklab.circuits.normalization import check_parameter_order
from qklab.utils.extremes import replace_extremes
from qklab.utils.validation import check_positive

# Six IQP layers rotate a qubit by about three times its input. A typical row is then one radian
# from the centre, and no input is so large that it could wrap round and look normal.
_TYPICAL_NORM = 1 / 3
_MAX_INPUT = 0.6


def get_standard_scale(column_count: int) -> float:
    """Return the scale at which standardised columns suit the default feature map."""
    # Below four columns, angles of the typical norm would flatten the score inside the data.
    return _TYPICAL_NORM / max(column_count, 8 - column_count) ** 0.5


@dataclass(frozen=True, eq=False)
class InputScale:
    """x·factors, or with a `center`, b·tanh((x − center)·factors / b) for b = 0.6.

    An instance is itself a valid `scale` argument, and converts to its `factors` as an array.
    """

    factors: Any = 1.0
    center: np.ndarray | None = None

    @classmethod
    def fit(cls, X: np.ndarray) -> Self:
        """Standardise each column, without its extremes, to a typical row norm of at most ⅓."""
        X = replace_extremes(X)
        # Dividing by a power of two is exact, and keeps the squares from overflowing.
        units = np.ldexp(1.0, np.frexp(np.abs(X).max(axis=0))[1])
        scaled = X / units
        center, deviations = units * scaled.mean(axis=0), units * scaled.std(axis=0)
        magnitudes = np.abs(center)
        varies = deviations > 1e-14 * magnitudes
        # A constant column has no unit of its own, so a relative change of 0.1% is one deviation.
        deviations = np.where(varies, deviations, 1e-3 * np.where(magnitudes > 0, magnitudes, 1))
        # Rounded to 30 bits, because the last digits of a sum depend on the order of the rows, and
        # shots and stored counts are keyed by the scaled values.
        quanta = np.ldexp(1.0, np.frexp(deviations)[1] - 30)
        center, deviations = (np.round(values / quanta) * quanta for values in (center, deviations))
        return cls(get_standard_scale(int(varies.sum())) / deviations, center)

    def transform(self, X: np.ndarray) -> np.ndarray:
        if self.center is None:
            return np.multiply(X, self.factors, dtype=np.result_type(X, float), order="C")
        with np.errstate(over="ignore"):
            scaled = np.multiply(X - self.center, self.factors / _MAX_INPUT, order="C")
        return _MAX_INPUT * np.tanh(scaled)

    def compute_derivatives(self, X: np.ndarray) -> np.ndarray:
        """Return the derivative of each entry of `transform(X)` by its column's factor."""
        if self.center is None:
            return X
        return (X - self.center) * (1 - (self.transform(X) / _MAX_INPUT) ** 2)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.factors, dtype)


type Scale = float | ArrayLike | str | InputScale | None
type Weights = Mapping[Any, ArrayLike] | None


def resolve_scale(scale: Any, n_features: int, training_rows: np.ndarray | None) -> InputScale:
    """Return the transformation that a `scale` argument denotes."""
    if isinstance(scale, InputScale):
        return scale
    if isinstance(scale, str) and scale == "auto":
        if training_rows is None or np.iscomplexobj(training_rows):
            raise ValueError('scale="auto" needs a matrix of real training rows. Give a number.')
        return InputScale.fit(training_rows)
    if np.ndim(scale) == 0:
        return InputScale(1.0 if scale is None else check_positive("scale", scale))
    factors = _convert_numbers("scale", scale)
    if factors.shape != (n_features,):
        raise ValueError(f"scale has shape {factors.shape}, but X has {n_features} columns.")
    return InputScale(factors)


@dataclass(frozen=True, eq=False)
class Encoding:
    """Scales the columns, and puts the weights among them in the order of the parameters.

    `weights` holds, by name, the indices of the parameters and their values. With `is_complex`
    each column takes two parameters, for its real and imaginary parts.
    """

    scale: InputScale = InputScale()
    weights: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    column_indices: np.ndarray | None = None
    is_complex: bool = False

    @classmethod
    def create(
        cls, circuit: QuantumCircuit, n_features: int, scale: InputScale, weights: Weights
    ) -> Self:
        """Assign `weights` to their parameters, and the columns to all others."""
        parameters = list(circuit.parameters)
        if not isinstance(weights, Mapping | None):
            raise ValueError(f"weights must map parameter names to values, not {weights!r}.")
        named = {str(getattr(key, "name", key)): values for key, values in (weights or {}).items()}
        resolved = {name: _resolve_weight(parameters, name, named[name]) for name in named}
        weight_indices = {i for indices, _ in resolved.values() for i in indices.tolist()}
        column_indices = [i for i in range(len(parameters)) if i not in weight_indices]
        if len(column_indices) != n_features:
            raise ValueError(
                f"feature_map has {len(column_indices)} parameters"
                f"{' besides its weights' if resolved else ''}, but the rows have {n_features} "
                "features."
            )
        if n_features > 1:
            check_parameter_order(parameters[i] for i in column_indices)
        return cls(scale, resolved, np.array(column_indices, int) if resolved else None)

    def encode(self, X: np.ndarray) -> np.ndarray:
        """Return parameter values of shape (row, parameter)."""
        columns = self.scale.transform(X)
        if self.is_complex:
            return columns.astype(complex).view(float)
        if columns.dtype.kind == "c":
            raise ValueError("The rows are complex, but the kernel was fitted on real rows.")
        if self.column_indices is None:
            return columns
        weight_count = sum(len(indices) for indices, _ in self.weights.values())
        rows = np.empty((len(X), columns.shape[1] + weight_count))
        rows[:, self.column_indices] = columns
        for indices, values in self.weights.values():
            rows[:, indices] = values
        return rows


def _resolve_weight(parameters: list, name: str, values: Any) -> tuple[np.ndarray, np.ndarray]:
    groups = [getattr(parameter, "vector", parameter).name for parameter in parameters]
    indices = [i for i, group in enumerate(groups) if name in (group, parameters[i].name)]
    if not indices:
        raise ValueError(f"weights names {name!r}, but feature_map has only {sorted(set(groups))}.")
    numbers = _convert_numbers(f"weights[{name!r}]", values).ravel()
    if len(numbers) != len(indices):
        raise ValueError(f"weights[{name!r}] must have {len(indices)} values, not {len(numbers)}.")
    return np.array(indices), numbers


def _convert_numbers(name: str, values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite real numbers, not {values!r}.")
    return array.astype(float)
