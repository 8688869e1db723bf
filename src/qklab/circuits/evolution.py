"""Hamiltonian evolution without Trotter error.

Qiskit simulates a `PauliEvolutionGate` by its exact matrix, but transpiles it by a product formula.
The two differ unless the terms commute.
"""

from typing import Any

import numpy as np
from qiskit.circuit import Gate, QuantumCircuit
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.quantum_info import SparseObservable, SparsePauliOp
from qiskit.synthesis import SuzukiTrotter
from scipy.linalg import hadamard

MAX_EXACT_EVOLUTION_QUBITS = 6


def get_hamiltonian(gate: PauliEvolutionGate) -> SparsePauliOp:
    terms = gate.operator if isinstance(gate.operator, list) else [gate.operator]
    return SparsePauliOp.sum(
        [
            SparsePauliOp.from_sparse_observable(term)
            if isinstance(term, SparseObservable)
            else term
            for term in terms
        ]
    )


def is_approximate_evolution(operation: Any) -> bool:
    """Return whether `operation` is an evolution gate whose definition differs from its matrix."""
    if not isinstance(operation, PauliEvolutionGate):
        return False
    paulis = get_hamiltonian(operation).paulis
    anticommutes = (paulis.x.astype(int) @ paulis.z.T + paulis.z.astype(int) @ paulis.x.T) % 2
    return bool(anticommutes.any()) or not isinstance(operation.synthesis, SuzukiTrotter)


class ExactEvolutionGate(Gate):
    """exp(−iHt) = V exp(−iΛt) V†, with the diagonal factor as one RZ for each parity of qubits."""

    def __init__(self, hamiltonian: np.ndarray, time: Any) -> None:
        self.hamiltonian = hamiltonian
        super().__init__("exact_evolution", len(hamiltonian).bit_length() - 1, [time])

    def _define(self) -> None:
        eigenvalues, eigenvectors = np.linalg.eigh(self.hamiltonian)
        coefficients = (hadamard(len(eigenvalues)) @ eigenvalues / len(eigenvalues)).tolist()
        time = self.params[0]
        circuit = QuantumCircuit(self.num_qubits, global_phase=-coefficients[0] * time)
        circuit.unitary(eigenvectors.conj().T, circuit.qubits)
        for mask in range(1, len(coefficients)):
            *controls, target = (qubit for qubit in range(self.num_qubits) if mask >> qubit & 1)
            parity = QuantumCircuit(self.num_qubits)
            for control in controls:
                parity.cx(control, target)
            circuit.compose(parity, inplace=True)
            circuit.rz(2 * coefficients[mask] * time, target)
            circuit.compose(parity, inplace=True)
        circuit.unitary(eigenvectors, circuit.qubits)
        self.definition = circuit

    def inverse(self, annotated: bool = False) -> "ExactEvolutionGate":
        return ExactEvolutionGate(self.hamiltonian, -self.params[0])
