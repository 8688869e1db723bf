"""Rewriting of a user's circuit into one that has the same meaning on every execution path.

An operation is rewritten only where some path would misread it, because the circuit's digest is
part of the key of stored counts.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from qiskit.circuit import (
    AnnotatedOperation,
    ControlledGate,
    ControlModifier,
    Gate,
    Instruction,
    InverseModifier,
    Parameter,
    QuantumCircuit,
)
from qiskit.circuit.library import (
    CPhaseGate,
    CRXGate,
    CRYGate,
    CRZGate,
    MCPhaseGate,
    PauliEvolutionGate,
    get_standard_gate_name_mapping,
)
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator

from qklab.circuits.evolution import (
    MAX_EXACT_EVOLUTION_QUBITS,
    ExactEvolutionGate,
    get_hamiltonian,
    is_approximate_evolution,
)

_DIRECTIVES = ("barrier", "delay")
STANDARD_GATE_NAMES = {*get_standard_gate_name_mapping()} - {"measure", "reset"}
_INVERTIBLE_CLASSES = {MCPhaseGate, CPhaseGate, CRXGate, CRYGate, CRZGate}
_AMPLITUDE_NAME = re.compile("(complex_)?amplitudes(_dg)?")


def normalize_circuit(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return a copy of `circuit` that all paths read alike, or raise if it is not unitary."""
    return _rewrite_circuit(circuit) or circuit.copy()


def _rewrite_circuit(circuit: QuantumCircuit) -> QuantumCircuit | None:
    """Return the rewritten circuit, or `None` if no operation needs it."""
    replacements = [
        None if gate.is_standard_gate() else _rewrite_operation(gate.operation)
        for gate in circuit.data
    ]
    if all(replacement is None for replacement in replacements):
        return None
    result = circuit.copy_empty_like()
    for gate, replacement in zip(circuit.data, replacements, strict=True):
        # It resets its qubits, which is unitary only on the initial state.
        if gate.name == "ParameterizedInitialize" and any(
            earlier.name not in _DIRECTIVES and set(earlier.qubits) & set(gate.qubits)
            for earlier in result.data
        ):
            raise _build_nonunitary_error(gate)
        if replacement is None:
            result.append(gate)
        else:
            result.compose(replacement, gate.qubits, inplace=True)
    return result


def _rewrite_operation(operation: Any) -> QuantumCircuit | None:
    if operation.name in _DIRECTIVES:
        return None
    if isinstance(operation, AnnotatedOperation):
        return _expand_annotations(operation)
    if not isinstance(operation, Instruction):
        if hasattr(operation, "to_circuit"):  # a Clifford
            return normalize_circuit(operation.to_circuit())
        raise _build_nonunitary_error(operation)
    if (amplitudes := _rebuild_amplitude_gate(operation)) is not None:
        return _wrap_operation(amplitudes)
    if isinstance(operation, PauliEvolutionGate):
        if operation.num_qubits > MAX_EXACT_EVOLUTION_QUBITS:
            return None
        if not is_approximate_evolution(operation):
            return None
        hamiltonian = get_hamiltonian(operation).to_matrix()
        return _wrap_operation(ExactEvolutionGate(hamiltonian, operation.params[0]))
    has_matrix = isinstance(operation, Gate) and hasattr(operation, "__array__")
    if has_matrix and not isinstance(operation, ControlledGate):
        return None
    if operation.name == "initialize":
        raise _build_nonunitary_error(operation)
    try:
        definition = operation.definition
    except (QiskitError, TypeError):  # it exists only once it is bound
        return None
    if definition is None:
        if isinstance(operation, Gate):
            return None
        raise _build_nonunitary_error(operation)
    rewritten = _rewrite_circuit(definition)
    # Binding does not reach a controlled gate's base gate, from which its inverse is built.
    overrides_inverse = operation.base_class in _INVERTIBLE_CLASSES
    is_controlled = (
        isinstance(operation, ControlledGate)
        and definition.num_parameters
        and not overrides_inverse
    )
    if is_controlled or (rewritten is None and not _is_invertible(operation)):
        return definition if rewritten is None else rewritten
    return rewritten


def _rebuild_amplitude_gate(operation: Instruction) -> Gate | None:
    """Return our gate for `raw_feature_vector`'s, or for our own once QPY has lost its class."""
    from qklab.circuits.feature_maps import AmplitudeEncoding  # which imports this module

    name = operation.name
    is_opaque = type(operation) in (Gate, Instruction) and operation.definition is None
    if name == "ParameterizedInitialize" or (is_opaque and _AMPLITUDE_NAME.fullmatch(name)):
        return AmplitudeEncoding(operation.params, name.endswith("_dg"), name.startswith("complex"))
    return None


def _is_invertible(operation: Instruction) -> bool:
    """Qiskit cannot invert some unitary gates, such as `StatePreparation(normalize=True)`."""
    if type(operation) in (Gate, Instruction):  # inverted through its definition
        return True
    try:
        operation.inverse()
    except QiskitError:
        return False
    return True


def _expand_annotations(operation: AnnotatedOperation) -> QuantumCircuit:
    circuit = normalize_circuit(_wrap_operation(operation.base_op))
    for modifier in operation.modifiers:
        if isinstance(modifier, InverseModifier):
            circuit = circuit.inverse()
        elif isinstance(modifier, ControlModifier):
            gate = circuit.to_gate().control(
                modifier.num_ctrl_qubits, ctrl_state=modifier.ctrl_state, annotated=False
            )
            circuit = normalize_circuit(_wrap_operation(gate))
        elif modifier.power == int(modifier.power):
            factor = circuit.inverse() if modifier.power < 0 else circuit
            circuit = QuantumCircuit(factor.num_qubits)
            for _ in range(abs(int(modifier.power))):
                circuit.compose(factor, inplace=True)
        elif circuit.num_parameters:
            raise ValueError(
                f"feature_map holds {operation.base_op.name!r} to the power {modifier.power}, "
                "which has no circuit until it is bound. Multiply the gate's angle instead."
            )
        else:
            circuit = _wrap_operation(Operator(circuit).power(modifier.power).to_instruction())
    return circuit


def _wrap_operation(operation: Any) -> QuantumCircuit:
    circuit = QuantumCircuit(operation.num_qubits)
    circuit.append(operation, circuit.qubits)
    return circuit


def _build_nonunitary_error(operation: Any) -> ValueError:
    return ValueError(f"feature_map must hold unitary gates only; remove {operation.name!r}.")


def iterate_operations(circuit: QuantumCircuit) -> Iterator[Any]:
    """Yield the non-standard operations of `circuit`, including those inside custom gates."""
    for gate in circuit.data:
        if not gate.is_standard_gate():
            yield gate.operation
            if type(gate.operation) in (Gate, Instruction) and gate.operation.definition:
                yield from iterate_operations(gate.operation.definition)


def remove_unused_qubits(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return a transpiled circuit without the ancillas that its layout added; others unchanged."""
    if circuit.layout is None:
        return circuit
    used = {circuit.qubits[i] for i in circuit.layout.initial_index_layout(filter_ancillas=True)}
    used.update(q for gate in circuit.data if gate.name not in _DIRECTIVES for q in gate.qubits)
    indices = {qubit: i for i, qubit in enumerate(q for q in circuit.qubits if q in used)}
    result = QuantumCircuit(len(indices), circuit.num_clbits, global_phase=circuit.global_phase)
    for gate in circuit.data:
        qubits = [indices[qubit] for qubit in gate.qubits if qubit in indices]
        if gate.name == "barrier" and qubits:
            result.barrier(qubits)
        elif len(qubits) == len(gate.qubits):
            result.append(gate.operation, qubits, [circuit.find_bit(c).index for c in gate.clbits])
    return result


def remove_barriers(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return `circuit` itself if it has no barrier, and otherwise a copy without them."""
    if "barrier" not in circuit.count_ops():
        return circuit
    result = circuit.copy()
    result.data = [gate for gate in result.data if gate.name != "barrier"]
    return result


def check_parameter_order(parameters: Iterable[Parameter]) -> None:
    """Raise if Qiskit's order of these parameters, which is textual, is not their numeric order."""
    previous: defaultdict[str, tuple[list[int], str]] = defaultdict(lambda: ([], ""))
    for name in (parameter.name for parameter in parameters):
        pattern, numbers = re.sub(r"\d+", "#", name), list(map(int, re.findall(r"\d+", name)))
        if numbers < previous[pattern][0]:
            raise ValueError(
                f"Qiskit's order puts parameter {previous[pattern][1]!r} before {name!r}, so the "
                "order of the columns is ambiguous. Use one ParameterVector: "
                "circuit.assign_parameters(dict(zip(parameters_in_column_order, "
                "ParameterVector('x', n))))."
            )
        previous[pattern] = numbers, name
