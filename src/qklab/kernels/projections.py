"""A feature map's Pauli expectations as features for any estimator."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from qiskit.quantum_info import Pauli
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from qklab.circuits.feature_maps import FeatureMap
from qklab.circuits.keys import KeyedCircuit
from qklab.devices.device import Backend, BackendEstimator
from qklab.execution.base import ExecutionSettings
from qklab.execution.estimators import check_budget_first, fit_atomically
from qklab.execution.requests import BasisRequest, Embedding
from qklab.kernels.bases import build_pauli_bases
from qklab.kernels.bound import MeasuredKernel
from qklab.kernels.encoding import Scale, Weights
from qklab.kernels.projected import BoundProjected, ProjectedKernel
from qklab.simulation.base import Simulator
from qklab.utils.files import PathLike
from qklab.utils.seeds import RandomState
from qklab.utils.validation import check_rows

# Up to this width a string's value is read from the distribution of whole outcomes.
_MAX_JOINT_QUBITS = 16
_AXES = "XYZ"

type Observables = Sequence[str | Pauli] | None
type _String = dict[int, int]  # the index in `_AXES` for each qubit that is measured


class ProjectedFeatures(TransformerMixin, BackendEstimator):
    """Maps each row to ⟨X⟩ on every qubit, then ⟨Y⟩, then ⟨Z⟩, with qubit 0 first.

    These are the vectors that `ProjectedKernel` compares, from the same three circuits a row.

    Parameters
    ----------
    observables : list of str or Pauli, optional
        Other Pauli strings, in Qiskit's order: in "IZX", X is on qubit 0. Strings that agree on
        their shared qubits share a circuit. Above 16 qubits, CX gates collect a string's parity.
    mitigate : bool
        As in `ProjectedKernel`; only without `observables`.
    feature_map, scale, weights, shots, simulator, backend, store, random_state
        As in `FidelityKernel`.

    Examples
    --------
    >>> from qklab import amplitude_map
    >>> features = ProjectedFeatures(amplitude_map).fit([[0.8, 0.6]])
    >>> features.transform([[0.8, 0.6]]).round(2).tolist()
    [[0.96, 0.0, 0.28]]
    """

    _shared_kernel: Any = None  # set by `KernelSearchCV`

    def __init__(
        self,
        feature_map: FeatureMap = None,
        *,
        observables: Observables = None,
        scale: Scale = None,
        weights: Weights = None,
        shots: int | None = None,
        simulator: str | Simulator = "auto",
        backend: Backend | None = None,
        mitigate: bool = False,
        store: PathLike | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.feature_map = feature_map
        self.observables = observables
        self.scale = scale
        self.weights = weights
        self.shots = shots
        self.simulator = simulator
        self.backend = backend
        self.mitigate = mitigate
        self.store = store
        self.random_state = random_state

    def __sklearn_clone__(self) -> Self:
        cloned = super().__sklearn_clone__()
        if self._shared_kernel is not None:
            cloned._shared_kernel = self._shared_kernel
        return cloned

    def create_kernel(self) -> ProjectedKernel:
        """Return the kernel whose embedding holds the features."""
        parameters = self.get_params(deep=False)
        if (observables := parameters.pop("observables")) is None:
            return ProjectedKernel(**parameters)
        if self.mitigate:
            raise ValueError(f"mitigate=True needs observables=None, not {observables!r}.")
        kernel = _StringKernel(**parameters)
        kernel.observables = observables
        return kernel

    @fit_atomically
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Fix the circuit, its scale and the seed, ignoring `y`. No circuit runs."""
        rows = check_rows(self, X, reset=True)
        kernel: Any = self._shared_kernel or self.create_kernel()
        self.kernel_ = kernel.bind(rows.shape[1], None, rows)
        return self

    @check_budget_first
    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the expectations, of shape (row, observable)."""
        check_is_fitted(self)
        return self.kernel_.embed(check_rows(self, X, reset=False)).vectors

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as "X0" and "Z0Z1"."""
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # checks the argument
        n_qubits = self.kernel_.request.feature_map.n_qubits
        if self.observables is None:
            return np.array([f"{axis}{q}" for axis in _AXES for q in range(n_qubits)], object)
        strings = _parse_observables(self.observables, n_qubits)
        return np.array(["".join(f"{_AXES[a]}{q}" for q, a in s.items()) for s in strings], object)


class _StringKernel(ProjectedKernel):
    observables: Sequence[str | Pauli]

    def _bind(self, feature_map: KeyedCircuit, settings: ExecutionSettings) -> MeasuredKernel:
        return _BoundStrings(feature_map, settings, self.observables)


class _BoundStrings(BoundProjected):
    """Its embedding's `vectors` are the expectations of `strings`."""

    def __init__(
        self, feature_map: KeyedCircuit, settings: ExecutionSettings, observables: Any
    ) -> None:
        n_qubits = feature_map.n_qubits
        self.strings = _parse_observables(observables, n_qubits)
        self.is_joint = n_qubits <= _MAX_JOINT_QUBITS
        self.groups = _group_strings(self.strings, allows_overlap=self.is_joint)
        axes = np.full((len(self.groups), n_qubits), _AXES.index("Z"))
        for row, group in zip(axes, self.groups, strict=True):
            for index in group:
                row[list(self.strings[index])] = list(self.strings[index].values())
        bases = build_pauli_bases(3, 1)[axes, 0]
        super().__init__(BasisRequest(feature_map, bases), settings, 1.0, False)
        self.parts = []
        for group in () if self.is_joint else self.groups:
            circuit = _append_parities(feature_map.circuit, [self.strings[i] for i in group])
            request = BasisRequest(KeyedCircuit(circuit), build_pauli_bases(3, n_qubits)[2:])
            self.parts.append(BoundProjected(request, settings, 1.0, False))

    def _embed(self, rows: np.ndarray) -> Embedding:
        embedding = self.executor.embed_rows(self.request, rows)
        vectors = embedding.vectors = np.empty((len(rows), len(self.strings)))
        for part, group in zip(self.parts, self.groups, strict=False):
            vectors[:, group] = part._embed(rows).vectors[:, [max(self.strings[i]) for i in group]]
        if not self.is_joint:
            return embedding
        outcomes = np.arange(2**self.request.feature_map.n_qubits)
        masks = np.array([sum(1 << qubit for qubit in string) for string in self.strings])
        for block, records in self.executor.run_bases(self.request, embedding):
            for basis, group in enumerate(self.groups):
                signs = 1.0 - 2 * (np.bitwise_count(outcomes[:, None] & masks[group]) % 2)
                vectors[block, group] = records[:, basis] @ signs / (self.settings.shots or 1)
        return embedding


def _parse_observables(observables: Any, n_qubits: int) -> list[_String]:
    values = [] if isinstance(observables, str | Pauli) else observables
    labels = [value.to_label() if isinstance(value, Pauli) else value for value in values]
    invalid = [
        label
        for label in labels
        if not isinstance(label, str)
        or len(label) != n_qubits
        or not {*label} <= {*"IXYZ"}
        or not label.strip("I")
    ]
    if invalid or not labels:
        raise ValueError(
            f"observables must be a list of strings of {n_qubits} letters I, X, Y or Z, other than "
            f"the identity, not {(invalid or [observables])[0]!r}."
        )
    return [
        {qubit: _AXES.index(axis) for qubit, axis in enumerate(label[::-1]) if axis != "I"}
        for label in labels
    ]


def _group_strings(strings: list[_String], allows_overlap: bool) -> list[list[int]]:
    """Return the indices of the strings that each circuit measures."""
    groups: list[tuple[_String, list[int]]] = []
    for index, string in enumerate(strings):
        for axes, members in groups:
            if all(allows_overlap and axes[q] == string[q] for q in string.keys() & axes.keys()):
                axes.update(string)
                members.append(index)
                break
        else:
            groups.append((dict(string), [index]))
    return [members for _, members in groups]


def _append_parities(feature_map: QuantumCircuit, strings: list[_String]) -> QuantumCircuit:
    """Return a circuit in which Z on each string's last qubit is that string. They are disjoint."""
    circuit = feature_map.copy()
    for string in strings:
        for qubit, axis in string.items():
            if _AXES[axis] == "Y":
                circuit.sdg(qubit)
            if _AXES[axis] != "Z":
                circuit.h(qubit)
        for control, target in pairwise(string):
            circuit.cx(control, target)
    return circuit
