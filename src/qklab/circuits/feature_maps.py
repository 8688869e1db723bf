"""Circuits that turn a row into a quantum state."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import combinations

import numpy as np
from qiskit.circuit import Gate, ParameterVector, QuantumCircuit
from qiskit.circuit.library import StatePreparation

from qklab.circuits.keys import KeyedCircuit
from qklab.circuits.normalization import (
    STANDARD_GATE_NAMES,
    normalize_circuit,
    remove_barriers,
    remove_unused_qubits,
)
from qklab.utils.errors import RowError

type FeatureMap = QuantumCircuit | Callable[[int], QuantumCircuit] | None

# The default map couples all pairs of columns, so its gate count is quadratic in them.
MAX_DEFAULT_FEATURES = 128


def iqp_map(n_qubits: int, reps: int = 6) -> QuantumCircuit:
    """The anomaly paper's map: `reps` layers of H, RZ(xⱼ) and RZZ(xⱼxₖ) on all pairs.

    The circuit has `n_qubits` qubits and as many parameters.

    Examples
    --------
    >>> dict(sorted(iqp_map(3, reps=2).count_ops().items()))
    {'h': 6, 'rz': 6, 'rzz': 6}
    """
    if n_qubits < 1 or reps < 1:
        raise ValueError(f"n_qubits and reps must be at least 1, not {n_qubits} and {reps}.")
    x = list(ParameterVector("x", n_qubits))
    couplings = [(x[j] * x[k], j, k) for j, k in combinations(range(n_qubits), 2)]
    circuit = QuantumCircuit(n_qubits, name="iqp")
    for _ in range(reps):
        circuit.h(range(n_qubits))
        for qubit, angle in enumerate(x):
            circuit.rz(angle, qubit)
        for coupling in couplings:
            circuit.rzz(*coupling)
    return circuit


def normalize_amplitudes(rows: np.ndarray, n_qubits: int) -> np.ndarray:
    """Return each row at unit length, padded with zeros to 2**n_qubits entries."""
    maxima = np.abs(rows).max(axis=1, keepdims=True)
    if not maxima.all():
        template = "{row} is all zeros, so it has no amplitude encoding."
        raise RowError(np.zeros(1), int(maxima.argmin()), template)
    rows = rows / maxima  # the squares of very large or small values would leave the float range
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return np.pad(rows, ((0, 0), (0, 2**n_qubits - rows.shape[1])))


class AmplitudeEncoding(Gate):
    """Prepares the state whose amplitudes are its parameters. It has gates only once bound.

    With `is_complex`, the parameters are real and imaginary parts in alternation.
    """

    def __init__(self, values: list, inverted: bool = False, is_complex: bool = False) -> None:
        self.inverted, self.is_complex = inverted, is_complex
        n_qubits = max(1, (len(values) // (1 + is_complex) - 1).bit_length())
        name = "complex_" * is_complex + "amplitudes" + "_dg" * inverted
        super().__init__(name, n_qubits, values)

    def compute_states(self, rows: np.ndarray) -> np.ndarray:
        """Return the state for each row of parameter values."""
        amplitudes = np.ascontiguousarray(rows).view(complex) if self.is_complex else rows
        return normalize_amplitudes(amplitudes, self.num_qubits)

    def _define(self) -> None:
        if self.is_parameterized():
            return
        row = np.array([[float(value) for value in self.params]])
        preparation = StatePreparation(self.compute_states(row)[0]).definition
        self.definition = preparation.inverse() if self.inverted else preparation

    def inverse(self, annotated: bool = False) -> "AmplitudeEncoding":
        return AmplitudeEncoding(self.params, not self.inverted, self.is_complex)


def amplitude_map(n_features: int) -> QuantumCircuit:
    """Amplitude encoding: the state x / ‖x‖ on ⌈log₂ n_features⌉ qubits.

    The fidelity kernel is then |x†y|² / (‖x‖²‖y‖²). Rows may be complex.

    Examples
    --------
    >>> amplitude_map(5).num_qubits
    3
    """
    return build_amplitude_map(n_features, is_complex=False)


def build_amplitude_map(n_features: int, is_complex: bool) -> QuantumCircuit:
    parameters = ParameterVector("x", n_features * (1 + is_complex))
    gate = AmplitudeEncoding(list(parameters), is_complex=is_complex)
    circuit = QuantumCircuit(gate.num_qubits, name="amplitudes")
    circuit.append(gate, circuit.qubits)
    return circuit


def get_amplitude_gate(circuit: QuantumCircuit) -> AmplitudeEncoding | None:
    """Return the circuit's gate if the circuit is exactly an `amplitude_map`."""
    if len(circuit.data) != 1 or not isinstance(circuit.data[0].operation, AmplitudeEncoding):
        return None
    gate = circuit.data[0]
    is_plain = list(gate.qubits) == circuit.qubits and gate.params == list(circuit.parameters)
    return gate.operation if is_plain and not gate.operation.inverted else None


@lru_cache(maxsize=64)
def _build_keyed_iqp_map(n_qubits: int, reps: int) -> KeyedCircuit:
    if n_qubits > MAX_DEFAULT_FEATURES:
        raise ValueError(
            f"The default feature map couples all pairs of columns and takes at most "
            f"{MAX_DEFAULT_FEATURES}, not {n_qubits:,}. Reduce the columns (PCA), or use "
            "AnomalyDetector, amplitude_map or a feature map with fewer couplings."
        )
    return KeyedCircuit(iqp_map(n_qubits, reps))


def get_iqp_factory(reps: int) -> Callable[[int], KeyedCircuit]:
    """Return `iqp_map` at this depth as a `feature_map` argument that caches each width."""
    return partial(_build_keyed_iqp_map, reps=reps)


def resolve_feature_map(feature_map: FeatureMap, n_features: int) -> KeyedCircuit:
    """Return the normalized circuit that a `feature_map` argument denotes for `n_features`."""
    if feature_map is None:
        feature_map = get_iqp_factory(6)
    circuit = feature_map(n_features) if callable(feature_map) else feature_map
    if isinstance(circuit, KeyedCircuit):
        return circuit
    if not isinstance(circuit, QuantumCircuit):
        raise ValueError(
            "feature_map must be a QuantumCircuit or a function from the number of features "
            f"to one, not {feature_map!r}."
        )
    keyed = KeyedCircuit(normalize_circuit(remove_unused_qubits(circuit)))
    if circuit.layout is not None or not STANDARD_GATE_NAMES.issuperset(circuit.count_ops()):
        keyed.format_1_circuit = remove_barriers(circuit)
    return keyed
