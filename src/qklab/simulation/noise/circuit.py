"""A transpiled circuit with its noise, as linear maps on vectorised density matrices.

The circuit is cut at its midpoint barrier. The first part, run forwards with its noise, gives a
density matrix ρ. The second, run backwards from the noisy readout, gives an operator E. The
probability is tr(Eρ). Both run in the statevector simulator as vectors on twice the qubits, where
qubit k is bits 2k and 2k + 1.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from qiskit.circuit import Gate, Instruction, Parameter, QuantumCircuit
from qiskit.quantum_info import SuperOp

from qklab.circuits.keys import KeyedCircuit
from qklab.circuits.overlap import MIDPOINT_LABEL
from qklab.simulation.base import UnsupportedError
from qklab.simulation.statevector.simulator import StatevectorSimulator

_MAX_QUBITS = 10
_REAL_GATES = {"ry", "cry", "h", "x", "z", "id"}
_SYMMETRIC_GATES = {"rx", "rz", "p", "u1", "rxx", "ryy", "rzz", "rzx", "crx", "crz", "cp", "cu1"}
_SYMMETRIC_GATES |= {"sx", "sxdg", "s", "sdg", "t", "tdg"}
_ERROR_GATES = {"id", "x", "y", "z", "pauli", "reset", "kraus", "unitary"}
type Step = tuple[Instruction, tuple[int, ...]]


class _LinearMap(Gate):
    """Any matrix as a gate. Its `inverse` is its adjoint, which is what running backwards needs."""

    def __init__(self, matrix: np.ndarray) -> None:
        super().__init__("linear_map", len(matrix).bit_length() - 1, [])
        self.entries = matrix.astype(complex)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.entries

    def inverse(self, annotated: bool = False) -> "_LinearMap":
        return _LinearMap(self.entries.conj().T)


def _conjugate_gate(gate: Instruction) -> Gate | None:
    if gate.name in _REAL_GATES:
        return gate
    if gate.name in _SYMMETRIC_GATES:
        return gate.inverse()
    if gate.name in ("u", "u3"):
        return gate.base_class(gate.params[0], -gate.params[1], -gate.params[2])
    if gate.is_parameterized():
        raise UnsupportedError(gate.name)
    return None


def _compute_superoperator(operation: Instruction) -> np.ndarray:
    """Return `SuperOp(operation)`. A device's error mixes hundreds of circuits of a few gates."""
    error = getattr(operation, "_quantum_error", None)
    if error is None or not hasattr(error, "circuits"):
        return SuperOp(operation).data
    identity = SuperOp(np.eye(4**operation.num_qubits))
    total, factors = np.zeros_like(identity.data), {}
    for circuit, probability in zip(error.circuits, error.probabilities, strict=True):
        if not _ERROR_GATES.issuperset(circuit.count_ops()):
            return SuperOp(operation).data
        product = probability * identity.data
        for gate in circuit.data:
            wires = [circuit.find_bit(qubit).index for qubit in gate.qubits]
            key = gate.name, np.array(gate.params).tobytes(), *wires
            if key not in factors:
                factors[key] = identity.compose(SuperOp(gate.operation), wires).data
            product = factors[key] @ product
        total += product
    return total


def _build_superoperator_circuit(steps: list[Step], qubits: list[int]) -> QuantumCircuit:
    circuit, maps = QuantumCircuit(2 * len(qubits)), {}
    for operation, wires in steps:
        rows = [2 * qubits.index(wire) for wire in wires]
        columns = [row + 1 for row in rows]
        if conjugate := _conjugate_gate(operation):
            circuit.append(operation, rows)
            circuit.append(conjugate, columns)
        else:
            # Aer wraps an error anew for each gate, and expanding one takes milliseconds.
            identity = id(getattr(operation, "_quantum_error", operation))
            if identity not in maps:
                maps[identity] = _LinearMap(_compute_superoperator(operation))
            circuit.append(maps[identity], rows + columns)
    return circuit


class VectorFunction:
    """A circuit's output vector as a function of some `columns` of the rows."""

    def __init__(self, circuit: QuantumCircuit, columns: np.ndarray) -> None:
        self.circuit, self.columns = KeyedCircuit(circuit), columns
        self.vector_bytes = 16 * 2**circuit.num_qubits

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        values = np.ascontiguousarray(rows[:, self.columns])
        return StatevectorSimulator().prepare_states(self.circuit, values)


class NoisyCircuit:
    """A transpiled circuit with noise inserted, cut at the barrier whose label is `midpoint`.

    A row of values has the `parameters` in their order, and the first `row_width` belong to ρ.
    """

    def __init__(
        self,
        template: QuantumCircuit,
        noise: Any,
        parameters: Iterable[Parameter],
        row_width: int,
        midpoint: str = MIDPOINT_LABEL,
    ) -> None:
        from qiskit_aer.utils import insert_noise

        self.row_width, self.midpoint = row_width, midpoint
        self.parameter_indices = {p.name: k for k, p in enumerate(parameters)}
        self.preparation: list[Step] = []
        self.measurement: list[Step] = []
        self.measured_qubits: dict[int, int] = {}  # by clbit
        self._split_at_midpoint(insert_noise(template, noise))
        wires = {wire for _, wires in self.preparation + self.measurement for wire in wires}
        self.qubits = sorted(wires.union(self.measured_qubits.values()))
        if len(self.qubits) > _MAX_QUBITS:
            raise UnsupportedError(f"more than {_MAX_QUBITS} qubits")
        self.confusion_matrices = {
            tuple(error.get("gate_qubits", [()])[0]): np.array(error["probabilities"])
            for error in noise.to_dict()["errors"]
            if error["type"] == "roerror"
        }
        if any(len(matrix) > 2 for matrix in self.confusion_matrices.values()):
            raise UnsupportedError("correlated readout errors")

    def _split_at_midpoint(self, circuit: QuantumCircuit) -> None:
        past_midpoint: set[int] = set()
        for gate in circuit.data:
            wires = tuple(circuit.find_bit(qubit).index for qubit in gate.qubits)
            is_noise = not isinstance(gate.operation, Gate)
            if gate.name == "barrier":
                past_midpoint.update(wires if gate.label == self.midpoint else ())
            elif gate.name == "measure":
                self.measured_qubits[circuit.find_bit(gate.clbits[0]).index] = wires[0]
            elif gate.name == "delay" or (gate.label and not is_noise):
                # Aer selects a labelled gate's noise by the label, which `insert_noise` ignores.
                raise UnsupportedError(gate.name)
            elif not is_noise and {*wires} & {*self.measured_qubits.values()}:
                raise UnsupportedError("a gate after a measurement")
            elif past_midpoint.intersection(wires):
                # Aer applies a measurement's own error before it, which is where this puts it.
                past_midpoint.update(wires)
                self.measurement.append((gate.operation, wires))
            else:
                self.preparation.append((gate.operation, wires))

    def build_state(self, steps: list[Step], qubits: list[int], side: int) -> VectorFunction:
        """Return ρ after `steps`, as a function of the left (0) or the right (1) row."""
        return self._build_function(_build_superoperator_circuit(steps, qubits), side)

    def build_effect(
        self, steps: list[Step], qubits: list[int], outcome: int = 0
    ) -> VectorFunction:
        """Return E for the event that every measured one of `qubits` reads `outcome`."""
        circuit, matrices = QuantumCircuit(2 * len(qubits)), self.confusion_matrices
        for k, qubit in enumerate(qubits):
            confusion = matrices.get((qubit,), matrices.get((), np.eye(2)))
            readout = np.zeros((4, 4))
            is_measured = qubit in self.measured_qubits.values()
            readout[[0, 3], 0] = confusion[:, outcome] if is_measured else 1
            circuit.append(_LinearMap(readout), [2 * k, 2 * k + 1])
        circuit.compose(_build_superoperator_circuit(steps, qubits).inverse(), inplace=True)
        return self._build_function(circuit, 1)

    def _build_function(self, circuit: QuantumCircuit, side: int) -> VectorFunction:
        columns = np.array([self.parameter_indices[p.name] for p in circuit.parameters], int)
        if ((columns >= self.row_width) != side).any():
            raise UnsupportedError("a transpiled circuit that mixes the two rows")
        return VectorFunction(circuit, columns - side * self.row_width)
