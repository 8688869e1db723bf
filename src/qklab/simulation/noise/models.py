"""Outcome probabilities of a `NoisyCircuit`, at one simulation a row instead of one a circuit."""

from typing import Any

import numpy as np
from qiskit.circuit import QuantumCircuit

from qklab.simulation.base import UnsupportedError
from qklab.simulation.noise.circuit import NoisyCircuit
from qklab.utils.memory import partition_rows


class PairModel:
    """The probability of the all-zero outcome of an overlap test, for every pair of rows."""

    def __init__(self, circuit: NoisyCircuit) -> None:
        effect = circuit.build_effect(circuit.measurement, circuit.qubits)
        self.coupling: np.ndarray | None = None
        if len(effect.columns):  # the inversion test: the second row is uncomputed
            self.left = circuit.build_state(circuit.preparation, circuit.qubits, 0)
            self.right = effect
        else:  # the swap test: two independent registers and one fixed operator
            self._split_registers(circuit)
        self.row_bytes = self.left.vector_bytes + self.right.vector_bytes

    def _split_registers(self, circuit: NoisyCircuit) -> None:
        steps = circuit.preparation
        left_qubits = {
            wire
            for operation, wires in steps
            for value in operation.params
            for parameter in getattr(value, "parameters", ())
            if circuit.parameter_indices[parameter.name] < circuit.row_width
            for wire in wires
        }
        for _ in circuit.qubits:
            left_qubits.update(*(wires for _, wires in steps if left_qubits.intersection(wires)))
        registers = sorted(left_qubits), sorted(set(circuit.qubits) - left_qubits)
        if not all(registers):
            raise UnsupportedError("a transpiled circuit that mixes the two rows")
        self.left, self.right = (
            circuit.build_state([step for step in steps if step[1][0] in qubits], qubits, side)
            for side, qubits in enumerate(registers)
        )
        effect = circuit.build_effect(circuit.measurement, registers[1] + registers[0])
        self.coupling = effect(np.empty((1, 0))).reshape(4 ** len(registers[0]), -1)

    def compute_factors(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return real vectors a and b for each row; aᵢ·bⱼ is the probability for pair (i, j)."""
        right = self.right(rows)
        if self.coupling is not None:
            right = right.conj() @ self.coupling.T
        return self.left(rows).view(float), right.view(float)


class BasisModel:
    """The outcome probabilities of each row in each basis."""

    def __init__(self, circuit: NoisyCircuit) -> None:
        measured = [circuit.measured_qubits[clbit] for clbit in sorted(circuit.measured_qubits)]
        if any(len(wires) > 1 for _, wires in circuit.measurement):
            raise UnsupportedError("qubits that move between the barrier and the measurement")
        unmeasured = [qubit for qubit in circuit.qubits if qubit not in measured]
        self.state = circuit.build_state(circuit.preparation, measured + unmeasured, 0)
        self.row_bytes = self.state.vector_bytes
        self.partial_trace: np.ndarray = np.ones(1)
        for _ in unmeasured:
            self.partial_trace = np.kron(self.partial_trace, [1, 0, 0, 1])
        self.effects = []
        for qubit in measured:
            steps = [step for step in circuit.measurement if step[1] == (qubit,)]
            self.effects.append([circuit.build_effect(steps, [qubit], bit) for bit in (0, 1)])

    def compute_probabilities(self, rows: np.ndarray, bases: np.ndarray) -> np.ndarray:
        angles = bases.reshape(len(bases), -1)
        # For each qubit, of shape (basis, outcome, entry).
        effects = [np.stack([f(angles) for f in pair], axis=1).conj() for pair in self.effects]
        probabilities = np.empty((len(rows), len(bases), 2 ** len(effects)))
        basis_blocks = partition_rows(len(bases), 2 * self.row_bytes)
        for block in partition_rows(len(rows), self.row_bytes):
            for row, state in enumerate(self.state(rows[block]), block.start):
                reduced = self.partial_trace @ state.reshape(len(self.partial_trace), -1)
                for indices in basis_blocks:
                    tensor = reduced.reshape(1, 1, -1)
                    for effect in reversed(effects):
                        tensor = effect[indices, None] @ tensor.reshape(*tensor.shape[:2], 4, -1)
                        tensor = tensor.reshape(len(tensor), -1, tensor.shape[-1])
                    probabilities[row, indices] = tensor[..., 0].real.clip(0)
        return probabilities


class OutcomeModel(BasisModel):
    """The probabilities of all outcomes of any measured circuit, at one simulation a run."""

    def __init__(self, template: QuantumCircuit, noise: Any) -> None:
        parameters = template.parameters
        super().__init__(NoisyCircuit(template, noise, parameters, len(parameters), midpoint=""))

    def compute_distributions(self, values: np.ndarray) -> np.ndarray:
        return self.compute_probabilities(values, np.empty((1, 0)))[:, 0]
