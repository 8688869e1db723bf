"""One method in `params.yaml`: a built-in model or a reference, with its sweep and control."""

import inspect
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, ValidationInfo, model_validator

from qklab.study.config.references import Reference
from qklab.study.config.section import (
    Count,
    Positive,
    Section,
    SettingError,
    Shots,
    attribute_errors,
)

MAX_CANDIDATES = 100
_DESCRIPTIVE_KEYS = {"label", "control", "derived_controls"}
_UNSWEPT_KEYS = _DESCRIPTIVE_KEYS | {"model", "ensemble", "sweep", "derived"}
_SAMPLING_KEYS = {"shots", "backend", "mitigate", "psd", "bases", "n_bases"}
_WIDTH_KEYS = {"scale", "bandwidth", "trained"}
_CIRCUIT_KEYS = _WIDTH_KEYS | {
    *("feature_map", "reps", "weights", "simulator", "max_bond_dimension"),
    *("shots", "backend", "mitigate"),
}
_QUANTUM_KEYS = {
    "inversion": _CIRCUIT_KEYS | {"psd"},
    "swap": _CIRCUIT_KEYS | {"psd"},
    "randomized": _CIRCUIT_KEYS | {"psd", "bases", "n_bases"},
    "projected": _CIRCUIT_KEYS | {"gamma"},
}
KERNEL_KEYS = _QUANTUM_KEYS | {"rbf": _WIDTH_KEYS | {"gamma"}}
_BUILT_IN_ARGUMENTS = {
    "isolation_forest": {"n_estimators", "max_samples", "max_features", "bootstrap"},
    "neighbours": {"n_neighbors"},
}


class SweptSection(Section):
    """An entry with a reference, a control and candidate settings.

    A key of `sweep` is a field of the entry, or else an argument of its reference.
    """

    model: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    label: str | None = None
    control: str | None = None
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    # The study's `root`, `shot_budget`, and the `files` of `methods/`.
    _context: dict[str, Any] = PrivateAttr({})
    _reference: Reference | None = PrivateAttr(None)

    @property
    def reference(self) -> Reference | None:
        return self._reference

    @property
    def context(self) -> dict[str, Any]:
        return self._context

    @property
    def candidate_count(self) -> int:
        return math.prod(map(len, self.sweep.values()))

    def list_candidates(self) -> list[tuple[dict[str, Any], Self]]:
        """Return each combination of the swept values, with the entry that it denotes."""
        if not self.sweep:
            return [({}, self)]
        grid = [dict(zip(self.sweep, row, strict=True)) for row in product(*self.sweep.values())]
        return [(values, self.replace(sweep={}, **values)) for values in grid]

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy. A name that is no field is an argument of the reference."""
        content = self.model_dump(exclude_unset=True)
        for name, value in changes.items():
            key = self._get_argument_key(name)
            content |= {key: content.get(key, {}) | {name: value}} if key else {name: value}
        return self.model_validate(content, context=self._context)

    def get_run_key(self) -> tuple:
        """Return all that a run of this entry depends on."""
        settings = self.model_dump(exclude=_DESCRIPTIVE_KEYS)
        return settings, self._context.get("files") if "methods" in str(settings) else ()

    def create_estimator(self, seed: int | None = None) -> Any:
        """Return the estimator that `model` names, with `seed` in each unset `random_state`."""
        assert self.reference is not None
        return create_estimator(self.reference, self.arguments, seed)

    def _get_argument_key(self, name: str) -> str | None:
        return None if name in type(self).model_fields else "arguments"

    def _get_reference_key(self) -> str | None:
        return "model"

    def _check_settings(self) -> None:
        """Check the fields against each other."""

    def _check_references(self) -> None:
        """Check the object that the reference names."""

    @model_validator(mode="after")
    def _check_entry(self, info: ValidationInfo) -> Self:
        self._context = info.context or self._context
        self._check_settings()
        if self._reference is None and (key := self._get_reference_key()):
            with attribute_errors(key):
                self._reference = Reference.parse(
                    getattr(self, key), self._context.get("files", ())
                )
                self._reference.load()
                if not self.sweep:
                    self._check_references()
        with attribute_errors("sweep"):
            if fixed := self.sweep.keys() & _UNSWEPT_KEYS:
                raise ValueError(f"{min(fixed)} cannot be swept; add a method for each value")
            if self.candidate_count > MAX_CANDIDATES:
                raise ValueError(f"{self.candidate_count} candidates exceed {MAX_CANDIDATES}")
            self.list_candidates()
        return self


class Method(SweptSection):
    """A quantum kernel, the RBF kernel, or an estimator by reference.

    `derived` makes a quantum kernel one of its own classical controls.
    """

    model_keys: ClassVar[dict[str, set[str]]] = KERNEL_KEYS
    feature_map: str | None = None
    reps: Annotated[int, Field(ge=1, le=1000)] | None = None
    scale: Positive | list[Positive] | Literal["auto"] | None = None
    bandwidth: Positive = 1.0
    weights: dict[str, float | list[float]] | None = None
    trained: bool = False
    shots: Shots | None = None
    simulator: str = "auto"
    max_bond_dimension: Count | None = None
    backend: str | None = None
    mitigate: bool | None = None  # by default on, except for `projected`
    psd: bool = False
    bases: Literal["design", "haar"] = "design"
    n_bases: Count | None = None
    gamma: Positive | None = None
    ensemble: Literal["subsampling", "rotated"] | None = None
    derived_controls: bool = True
    derived: Literal["unentangled", "surrogate"] | None = None

    @property
    def is_quantum(self) -> bool:
        return self.model in _QUANTUM_KEYS

    @property
    def has_bandwidth(self) -> bool:
        return self.model in KERNEL_KEYS and self.scale != "auto"

    @property
    def has_explicit_sweep(self) -> bool:
        return bool(self.sweep) and "sweep" in self.model_fields_set

    @property
    def uses_mps(self) -> bool:
        return self.simulator == "mps" or self.max_bond_dimension is not None

    @property
    def is_trained(self) -> bool:
        return self.trained or any(self.sweep.get("trained", ()))

    @property
    def backends(self) -> set[str]:
        """The backends of all candidates."""
        return set(filter(None, self.sweep.get("backend", [self.backend])))

    @property
    def fixed_column_count(self) -> int | None:
        """The only number of columns that a fixed circuit or a list of scales accepts, if any."""
        if self.is_quantum and self.reference and not callable(circuit := self.reference.load()):
            return circuit.num_parameters - sum(map(np.size, (self.weights or {}).values()))
        return len(self.scale) if isinstance(self.scale, list) else None

    @property
    def map_arguments(self) -> dict[str, Any]:
        """The keyword arguments of the function that `feature_map` names."""
        return self.arguments | self.model_dump(include={"reps"}, exclude_none=True)

    def make_exact(self, derived: str | None = None) -> Self:
        """Return this method without shots and backend, or that method's `derived` control."""
        if not self.is_quantum:
            return self
        content = self.model_dump(exclude=_SAMPLING_KEYS, exclude_unset=True) | {
            "model": "projected" if self.model == "projected" else "inversion",
            "sweep": {k: values for k, values in self.sweep.items() if k not in _SAMPLING_KEYS},
            "derived": derived,
        }
        return self.model_validate(content, context=self._context)

    def check_circuits(self, feature_counts: Sequence[int]) -> None:
        """Raise the first count's error if a candidate's `feature_map` works at none of them."""
        for _, method in self.list_candidates():
            if not (method.is_quantum and method.reference):
                continue
            target, errors = method.reference.load(), []
            fixed_count = method.fixed_column_count
            for count in feature_counts if fixed_count is None else [fixed_count]:
                try:
                    _check_circuit(method, target, count)
                    break
                except Exception as error:
                    errors.append(error)
            else:
                raise errors[0]

    def _get_argument_key(self, name: str) -> str | None:
        # An estimator's own parameter, such as `nu` or `gamma`, takes precedence over the field.
        if self.model not in self.model_keys and name not in _UNSWEPT_KEYS | {"arguments"}:
            return "arguments"
        return super()._get_argument_key(name)

    def _get_reference_key(self) -> str | None:
        if self.model not in self.model_keys:
            return "model"
        return "feature_map" if self.feature_map else None

    def _check_settings(self) -> None:
        if self.model not in self.model_keys and ":" not in self.model:
            choices = f"{', '.join(self.model_keys)}, methods/file.py:name or module:name"
            raise SettingError("model", f"choose from {choices}, not {self.model!r}")
        allowed = _UNSWEPT_KEYS | {"arguments"} | self.model_keys.get(self.model, set())
        unused = self.model_fields_set - allowed
        if not self._get_reference_key() and "feature_map" not in self.sweep:
            unused |= self.arguments.keys() - _BUILT_IN_ARGUMENTS.get(self.model, set())
        if unused:
            raise ValueError(f"model {self.model} takes no {', '.join(sorted(unused))}")
        if self.weights and not self.feature_map and "feature_map" not in self.sweep:
            raise SettingError("weights", "the default feature map has none; set feature_map")
        if self.scale == "auto" and (self.bandwidth != 1 or not self.is_quantum):
            raise ValueError("scale: auto needs a quantum model, and takes no bandwidth")
        if self.max_bond_dimension and self.simulator not in ("auto", "mps"):
            raise ValueError(f"simulator {self.simulator} takes no max_bond_dimension")
        if self.trained and self.ensemble == "rotated":
            raise ValueError("trained needs the same columns in all members; use subsampling")
        if self.simulator != "auto":
            from qklab.simulation.registry import SIMULATOR_NAMES

            if self.simulator not in SIMULATOR_NAMES:
                choices = ", ".join(SIMULATOR_NAMES)
                raise SettingError("simulator", f"choose from {choices}, not {self.simulator!r}")

    def _check_references(self) -> None:
        if not self.is_quantum:
            return self._check_estimator(self.create_estimator())
        from qiskit.circuit import QuantumCircuit

        target = self.reference and self.reference.load()
        if isinstance(target, QuantumCircuit):
            if self.map_arguments:
                raise ValueError(f"a fixed circuit takes no {', '.join(self.map_arguments)}")
        elif callable(target):
            inspect.signature(target).bind(2, **self.map_arguments)
        else:
            kind = type(target).__name__
            raise ValueError(f"it is a {kind}, not a circuit or a function that returns one")

    def _check_estimator(self, estimator: Any) -> None:
        """Check the estimator that `model` names."""


class Detector(Method):
    """A method of the anomaly and benchmark studies."""

    model_keys = {model: keys | {"nu"} for model, keys in KERNEL_KEYS.items()} | {
        model: set() for model in _BUILT_IN_ARGUMENTS
    }
    nu: Annotated[float, Field(gt=0, le=0.5)] | None = None

    def _check_estimator(self, estimator: Any) -> None:
        has_tags = hasattr(estimator, "__sklearn_tags__")
        if has_tags and estimator.__sklearn_tags__().target_tags.required:
            raise ValueError(f"{self.model} needs labels, but a detector is fitted without any")
        if not (hasattr(estimator, "decision_function") or hasattr(estimator, "score_samples")):
            raise ValueError(
                f"{self.model} has neither decision_function nor score_samples with "
                f"arguments={self.arguments}, so it cannot score new rows"
            )


@contextmanager
def name_errors(name: object, *methods: SweptSection) -> Iterator[None]:
    """Name the method in any exception of the block, if it runs a user's code."""
    try:
        yield
    except Exception as error:
        if not any(method.reference for method in methods):
            raise
        raise ValueError(f"Method {name} failed: {type(error).__name__}: {error}") from error


def create_estimator(reference: Reference, arguments: dict[str, Any], seed: int | None) -> Any:
    """Also apply scikit-learn's parameter constraints, which otherwise only `fit` checks."""
    estimator = reference.load()(**arguments)
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    names = [n for n, value in parameters.items() if n.endswith("random_state") and value is None]
    return estimator.set_params(**dict.fromkeys(names, seed)) if names else estimator


def _check_circuit(method: Method, target: Any, n_features: int) -> None:
    from qiskit.circuit import QuantumCircuit

    from qklab.circuits.feature_maps import resolve_feature_map
    from qklab.kernels.encoding import Encoding, InputScale

    circuit = target(n_features, **method.map_arguments) if callable(target) else target
    if not isinstance(circuit, QuantumCircuit):
        raise ValueError(f"it returns a {type(circuit).__name__}, not a QuantumCircuit")
    Encoding.create(circuit, n_features, InputScale(), method.weights)
    resolve_feature_map(circuit, n_features)
    if isinstance(method.scale, list) and len(method.scale) != n_features:
        raise ValueError(f"it takes {n_features} features, but scale has {len(method.scale)}")
