"""Circuits that prepare real states, and that read their signs."""

import numpy as np
from qiskit import QuantumCircuit, QuantumRegister
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import StatePreparation

from qklab.circuits.phase_estimation import add_measurements, get_qubit_count, pad_rows


def build_state_preparation(vector: np.ndarray) -> QuantumCircuit:
    """Prepare the state proportional to `vector`, padded with zeros."""
    circuit = QuantumCircuit(QuantumRegister(get_qubit_count(len(vector)), "system"))
    circuit.append(StatePreparation(pad_rows(vector), normalize=True), circuit.qubits)
    return circuit


def build_maximally_mixed_state(n_qubits: int) -> QuantumCircuit:
    """Prepare ρ₀ = I/2ⁿ on the system, as half of n Bell pairs."""
    system, reference = QuantumRegister(n_qubits, "system"), QuantumRegister(n_qubits, "reference")
    circuit = QuantumCircuit(system, reference)
    circuit.h(system)
    circuit.cx(system, reference)
    return circuit


def build_ansatz(n_qubits: int, layers: int) -> QuantumCircuit:
    """Return `layers` of RY gates with a chain of CX between them, which reach every real state.

    With CZ in place of CX they would reach 21 of the 63 dimensions on six qubits.
    """
    angles = iter(ParameterVector("θ", layers * n_qubits))
    circuit = QuantumCircuit(QuantumRegister(n_qubits, "system"), name="P")
    for layer in range(layers):
        for qubit in range(n_qubits - 1 if layer else 0):
            circuit.cx(qubit, qubit + 1)
        for qubit in range(n_qubits):
            circuit.ry(next(angles), qubit)
    return circuit


def build_pair_basis(n_qubits: int, mask: int) -> QuantumCircuit:
    """Interfere each amplitude a with a XOR `mask`; a mask of 0 keeps the Z basis.

    Where a has the mask's lowest bit clear, outcome a has amplitude (ψₐ + ψ_b)/√2, and the
    outcome with that bit set has (ψₐ − ψ_b)/√2.
    """
    circuit = QuantumCircuit(n_qubits)
    qubits = [qubit for qubit in range(n_qubits) if mask >> qubit & 1]
    for other in qubits[1:]:
        circuit.cx(qubits[0], other)
    if qubits:
        circuit.h(qubits[0])
    return circuit


def build_signed_overlap_test(left: np.ndarray, right: np.ndarray) -> QuantumCircuit:
    """Return a circuit whose P(0) − P(1) is the signed overlap of two real unit vectors."""
    circuit = build_state_preparation(np.concatenate([pad_rows(left), pad_rows(right)]))
    circuit.h(-1)
    return add_measurements(circuit, circuit.qubits[-1:])
