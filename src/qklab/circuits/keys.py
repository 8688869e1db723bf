"""Content digests of circuits. Stored counts are keyed by them, so they must not change."""

import hashlib
import re

import numpy as np
from qiskit.circuit import Instruction, QuantumCircuit
from qiskit.exceptions import QiskitError

from qklab.circuits.evolution import ExactEvolutionGate

# Qiskit numbers unnamed circuits, and so the gates made from them, in order of construction.
_SERIAL_NUMBER = re.compile(r"(?<=circuit)-[\d-]+")


def compute_circuit_key(circuit: QuantumCircuit) -> str:
    """Return a digest that is equal for equal circuits in any process, unlike QPY bytes."""
    index = {bit: k for k, bit in enumerate(circuit.qubits + circuit.clbits)}
    parts = [circuit.num_qubits, [p.name for p in circuit.parameters], str(circuit.global_phase)]
    for gate in circuit.data:
        parts += gate.name, [index[bit] for bit in gate.qubits + gate.clbits]
        if gate.is_standard_gate():
            parts += map(str, gate.params)
        else:
            parts += _describe_custom_gate(gate.operation)
    return hashlib.sha256(_SERIAL_NUMBER.sub("", repr(parts)).encode()).hexdigest()[:32]


def _describe_custom_gate(gate: Instruction) -> list:
    if hasattr(gate, "base_op"):  # annotated with an inverse, a power or controls
        return [repr(gate.modifiers), gate.base_op.name, *_describe_custom_gate(gate.base_op)]
    parameters = getattr(gate, "params", [])
    parts = [p.tolist() if isinstance(p, np.ndarray) else str(p) for p in parameters]
    if gate.name == "unitary":
        return parts
    if isinstance(gate, ExactEvolutionGate):  # its eigenvectors depend on the LAPACK build
        return [*parts, gate.hamiltonian.tolist()]
    try:
        definition = getattr(gate, "definition", None)
    except (QiskitError, TypeError):  # some gates exist only once they are bound
        definition = None
    if definition is not None:
        return [*parts, compute_circuit_key(definition)]
    if hasattr(gate, "__array__") and not gate.is_parameterized():
        return [*parts, gate.to_matrix().tolist()]
    return [*parts, gate.base_class.__qualname__ if isinstance(gate, Instruction) else repr(gate)]


class KeyedCircuit:
    """A circuit that is no longer modified, with its digest.

    `format_1_circuit` is what release 0.1 ran for the same feature map, if that may differ.
    """

    format_1_circuit: QuantumCircuit | None = None

    def __init__(self, circuit: QuantumCircuit) -> None:
        self.circuit, self.key = circuit, compute_circuit_key(circuit)
        self.n_qubits = circuit.num_qubits
