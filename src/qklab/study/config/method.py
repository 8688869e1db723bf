"""One method in `params.yaml`: a built-in model or a reference, with its sweep and control."""

import inspect
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, ValidationError, ValidationInfo, model_validator

from qklab.study.config.references import Reference, SourceFiles
from qklab.study.config.section import Count, Positive, Section, Shots

MAX_CANDIDATES = 100
_DESCRIPTIVE_KEYS = {"model", "ensemble", "label", "control", "sweep"}
_WIDTH_KEYS = {"scale", "bandwidth", "trained", "nu"}
_KERNEL_KEYS = _WIDTH_KEYS | {
    *("feature_map", "reps", "weights", "shots"),
    *("simulator", "max_bond_dimension", "backend"),
}
_QUANTUM_KEYS = {
    "inversion": _KERNEL_KEYS | {"mitigate", "psd"},
    "swap": _KERNEL_KEYS | {"mitigate", "psd"},
    "randomized": _KERNEL_KEYS | {"mitigate", "psd", "bases", "n_bases"},
    "projected": _KERNEL_KEYS | {"gamma", "mitigate"},
}
_CLASSICAL_KEYS = {"rbf": _WIDTH_KEYS | {"gamma"}, "isolation_forest": set(), "neighbours": set()}
_BUILT_IN_ARGUMENTS = {
    "isolation_forest": {"n_estimators", "max_samples", "max_features", "bootstrap"},
    "neighbours": {"n_neighbors"},
}


class SettingError(ValueError):
    """An error in the setting `key` of the section that is being validated."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@contextmanager
def attribute_errors(key: str) -> Iterator[None]:
    """Report any exception of the block, which may run users' code, as an error in `key`."""
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        parts = *problem["loc"], problem["msg"].removeprefix("Value error, ")
        raise SettingError(key, ": ".join(map(str, parts))) from error
    except Exception as error:
        kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
        raise SettingError(key, f"{kind}{error}") from error


class SweptSection(Section):
    """An entry with a reference, a control and candidate settings.

    A key of `sweep` is a field of the entry, or else an argument of its reference.
    """

    model: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    label: str | None = None
    control: str | None = None
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    _files: SourceFiles = PrivateAttr(())
    _reference: Reference | None = PrivateAttr(None)

    @property
    def reference(self) -> Reference | None:
        return self._reference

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
        fields = {k: v for k, v in changes.items() if k in type(self).model_fields}
        content = self.model_dump(exclude_unset=True) | fields
        if arguments := {k: v for k, v in changes.items() if k not in fields}:
            content["arguments"] = self.arguments | arguments
        return self.model_validate(content, context={"files": self._files})

    def drop_description(self) -> Self:
        """Return a copy without `label` and `control`, on which no run depends."""
        default = type(self).model_fields["control"].default
        return self.model_copy(update={"label": None, "control": default})

    def _get_reference_key(self) -> str | None:
        return "model"

    def _check_settings(self) -> None:
        """Check the fields against each other."""

    def _check_target(self, target: Any) -> None:
        """Check the object that the reference names."""

    def _create_estimator(self, target: Any) -> Any:
        """Also apply scikit-learn's parameter constraints, which otherwise only `fit` checks."""
        estimator = target(**self.arguments)
        if hasattr(estimator, "_parameter_constraints"):
            estimator._validate_params()
        return estimator

    @model_validator(mode="after")
    def _check_entry(self, info: ValidationInfo) -> Self:
        files = info.context["files"] if info.context else self._files
        self._check_settings()
        if self._reference is None and (key := self._get_reference_key()):
            with attribute_errors(key):
                self._reference = Reference.parse(getattr(self, key), files)
                target = self._reference.load()
                if not self.sweep:
                    self._check_target(target)
        # The candidates are listed again on workers, which may have no `methods/`.
        if "feature_map" in self.sweep or (self._reference and self._reference.files):
            self._files = files
        with attribute_errors("sweep"):
            if fixed := self.sweep.keys() & _DESCRIPTIVE_KEYS:
                raise ValueError(f"{min(fixed)} cannot be swept; add a method for each value")
            if self.candidate_count > MAX_CANDIDATES:
                raise ValueError(f"{self.candidate_count} candidates exceed {MAX_CANDIDATES}")
            self.list_candidates()
        return self


class Method(SweptSection):
    """A method of the anomaly and benchmark studies, or a kernel of the adaptation study."""

    ensemble: Literal["subsampling", "rotated"] | None = None
    feature_map: str | None = None
    reps: Annotated[int, Field(ge=1, le=1000)] = 6
    scale: Positive | list[Positive] | Literal["auto"] | None = None
    bandwidth: Positive = 1.0
    weights: dict[str, float | list[float]] | None = None
    trained: bool = False
    shots: Shots | None = None
    simulator: Literal["auto", "statevector", "mps", "gpu"] = "auto"
    max_bond_dimension: Count | None = None
    backend: str | None = None
    mitigate: bool = True  # for `projected`, only where it is set
    psd: bool = False
    bases: Literal["design", "haar"] = "design"
    n_bases: Count | None = None
    gamma: Positive | None = None
    nu: Annotated[float, Field(gt=0, le=0.5)] | None = None

    @property
    def is_quantum(self) -> bool:
        return self.model in _QUANTUM_KEYS

    @property
    def has_bandwidth(self) -> bool:
        return (self.is_quantum or self.model == "rbf") and self.scale != "auto"

    @property
    def uses_mps(self) -> bool:
        return self.simulator == "mps" or self.max_bond_dimension is not None

    @property
    def is_trained(self) -> bool:
        return self.trained or any(self.sweep.get("trained", ()))

    @property
    def fixed_column_count(self) -> int | None:
        """The only number of columns that a fixed circuit or a list of scales accepts, if any."""
        if self.is_quantum and self.reference and not callable(circuit := self.reference.load()):
            return circuit.num_parameters - sum(map(np.size, (self.weights or {}).values()))
        return len(self.scale) if isinstance(self.scale, list) else None

    @property
    def map_arguments(self) -> dict[str, Any]:
        """The keyword arguments of the function that `feature_map` names."""
        return self.arguments | self.model_dump(include={"reps"}, exclude_unset=True)

    def replace(self, **changes: Any) -> Self:
        # An estimator's own parameter, such as `nu` or `gamma`, takes precedence over the field.
        if self._get_reference_key() == "model":
            names = changes.keys() - _DESCRIPTIVE_KEYS - {"arguments"}
            arguments = changes.get("arguments", self.arguments) | {n: changes[n] for n in names}
            changes = {k: v for k, v in changes.items() if k not in names}
            changes["arguments"] = arguments
        return super().replace(**changes)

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

    def _get_reference_key(self) -> str | None:
        if self.model not in _QUANTUM_KEYS | _CLASSICAL_KEYS:
            return "model"
        return "feature_map" if self.feature_map else None

    def _check_settings(self) -> None:
        known = _QUANTUM_KEYS | _CLASSICAL_KEYS
        if self.model not in known and ":" not in self.model:
            choices = f"{', '.join(known)}, methods/file.py:name or module:name"
            raise SettingError("model", f"choose from {choices}, not {self.model!r}")
        allowed = _DESCRIPTIVE_KEYS | {"arguments"} | known.get(self.model, set())
        if unused := self.model_fields_set - allowed:
            raise ValueError(f"model {self.model} takes no {', '.join(sorted(unused))}")
        unused = self.arguments.keys() - _BUILT_IN_ARGUMENTS.get(self.model, set())
        if unused and not self._get_reference_key() and "feature_map" not in self.sweep:
            raise ValueError(f"model {self.model} takes no {', '.join(sorted(unused))}")
        if self.weights and not self.feature_map and "feature_map" not in self.sweep:
            raise SettingError("weights", "the default feature map has none; set feature_map")
        if self.scale == "auto" and (self.bandwidth != 1 or not self.is_quantum):
            raise ValueError("scale: auto needs a quantum model, and takes no bandwidth")
        if self.max_bond_dimension and self.simulator not in ("auto", "mps"):
            raise ValueError(f"simulator {self.simulator} takes no max_bond_dimension")
        if self.trained and self.ensemble == "rotated":
            raise ValueError("trained needs the same columns in all members; use subsampling")

    def _check_target(self, target: Any) -> None:
        if self.is_quantum:
            return _check_feature_map(target, self.map_arguments)
        estimator = self._create_estimator(target)
        if (
            hasattr(estimator, "__sklearn_tags__")
            and estimator.__sklearn_tags__().target_tags.required
        ):
            raise ValueError(f"{self.model} needs labels, but a detector is fitted without any")
        if not (hasattr(estimator, "decision_function") or hasattr(estimator, "score_samples")):
            raise ValueError(
                f"{self.model} has neither decision_function nor score_samples with "
                f"arguments={self.arguments}, so it cannot score new rows"
            )


def _check_feature_map(target: Any, arguments: dict[str, Any]) -> None:
    from qiskit.circuit import QuantumCircuit

    if isinstance(target, QuantumCircuit):
        if arguments:
            raise ValueError(f"a fixed circuit takes no {', '.join(arguments)}")
    elif callable(target):
        inspect.signature(target).bind(2, **arguments)
    else:
        raise ValueError(
            f"it is a {type(target).__name__}, not a circuit or a function that returns one"
        )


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
