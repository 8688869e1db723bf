"""Content digests of circuits. Stored counts are keyed by them, so they must not change."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from numbers import Number

import numpy as np
from qiskit.circuit import Gate, Instruction, ParameterExpression, QuantumCircuit
from qiskit.exceptions import QiskitError

from qklab.circuits.evolution import ExactEvolutionGate

# Qiskit numbers unnamed circuits, and so the gates made from them, in order of construction.
_SERIAL_NUMBER = re.compile(r"(?<=circuit)-[\d-]+")
_PROBE_VALUES = 0.37, -1.9, 7.3


def compute_circuit_key(circuit: QuantumCircuit, probe_gates: bool = False) -> str:
    """Return a digest that is equal for equal circuits in any process, unlike QPY bytes.

    A user-defined gate that has no definition until it is bound counts by its class's name. With
    `probe_gates`, its attributes and its action at fixed parameter values count too.
    """
    index = {bit: k for k, bit in enumerate(circuit.qubits + circuit.clbits)}
    parts = [circuit.num_qubits, [p.name for p in circuit.parameters], str(circuit.global_phase)]
    for gate in circuit.data:
        parts += gate.name, [index[bit] for bit in gate.qubits + gate.clbits]
        if gate.is_standard_gate():
            parts += map(str, gate.params)
        else:
            parts += _describe_custom_gate(gate.operation, probe_gates)
    return hashlib.sha256(_SERIAL_NUMBER.sub("", repr(parts)).encode()).hexdigest()[:32]


def _describe_custom_gate(gate: Instruction, probe_gates: bool) -> list:
    if hasattr(gate, "base_op"):  # annotated with an inverse, a power or controls
        base = _describe_custom_gate(gate.base_op, probe_gates)
        return [repr(gate.modifiers), gate.base_op.name, *base]
    parameters = getattr(gate, "params", [])
    parts = [p.tolist() if isinstance(p, np.ndarray) else str(p) for p in parameters]
    module = getattr(gate, "base_class", type(gate)).__module__
    is_probed = probe_gates and not module.startswith(("qiskit", "qklab"))
    if gate.name == "unitary" and not is_probed:
        return parts
    if isinstance(gate, ExactEvolutionGate):  # its eigenvectors depend on the LAPACK build
        return [*parts, gate.hamiltonian.tolist()]
    try:
        definition = getattr(gate, "definition", None)
    except (QiskitError, TypeError):  # some gates exist only once they are bound
        definition = None
    if definition is not None:
        return [*parts, compute_circuit_key(definition, probe_gates)]
    if not isinstance(gate, Instruction):
        return [*parts, repr(gate)]
    if hasattr(gate, "__array__") and not gate.is_parameterized():
        return [*parts, gate.to_matrix().tolist()]
    return [*parts, gate.base_class.__qualname__, *(_probe_gate(gate) if is_probed else ())]


def _probe_gate(gate: Instruction) -> Iterator[object]:
    """Yield the gate's plain attributes, then its matrix or definition at each probe value."""
    for name, value in sorted(vars(gate).items()):
        if name not in vars(Gate("", 1, [])) and isinstance(value, Number | str | np.ndarray):
            yield name, np.asarray(value).tolist()
    for value in _PROBE_VALUES:
        bound = gate.copy()
        bound.params = [
            value / (1 + index) if isinstance(parameter, ParameterExpression) else parameter
            for index, parameter in enumerate(gate.params)
        ]
        with suppress(ValueError, ArithmeticError, QiskitError):  # the value is outside its domain
            if bound.definition is None:
                # Rounded, since processors differ in the last digits of a sine.
                yield (np.round(bound.to_matrix(), 9) + 0.0).tolist()
            else:
                yield compute_circuit_key(bound.definition, True)


class KeyedCircuit:
    """A circuit that is no longer modified, with its digest.

    `format_1_circuit` is what release 0.1 ran for the same feature map, if that may differ.
    """

    format_1_circuit: QuantumCircuit | None = None

    def __init__(self, circuit: QuantumCircuit) -> None:
        self.circuit, self.key = circuit, compute_circuit_key(circuit, probe_gates=True)
        self.n_qubits = circuit.num_qubits
