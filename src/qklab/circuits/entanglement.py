"""The control that tests whether a feature map's entanglement matters."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from qiskit.circuit import (
    AnnotatedOperation,
    CircuitInstruction,
    ControlledGate,
    ControlModifier,
    Gate,
    Instruction,
    Parameter,
    QuantumCircuit,
)
from qiskit.circuit.library import PauliEvolutionGate, PauliGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparsePauliOp, Statevector

from qklab.circuits.evolution import get_hamiltonian
from qklab.circuits.feature_maps import AmplitudeEncoding, FeatureMap, iqp_map
from qklab.circuits.keys import KeyedCircuit
from qklab.circuits.normalization import normalize_circuit, remove_unused_qubits

_Z_ROTATIONS = ("rz", "p", "u1")
_AMPLITUDE_GATES = ("ParameterizedInitialize", "state_preparation")
_MIN_EFFECT = 1e-12

type _Placement = tuple[Any, Sequence[int]]


class UnusedParameterWarning(UserWarning):
    """A column or weight changes the state only through entangling gates."""


def remove_entanglement(feature_map: FeatureMap) -> FeatureMap:
    """Return the circuit without its multi-qubit gates; for a function, a function of its own.

    CX·RZ·CX and CX·P·CX count as one such gate, also inside a ladder of CX, so `zz_feature_map`
    and its RZZ form give one control. A Pauli evolution keeps its one-qubit terms, and composite
    gates are opened. The result has the same parameters, so `scale` and `weights` carry over.
    `None` is the default feature map.

    It warns of parameters that lose their effect, and raises `ValueError` if all do, or for
    amplitude encoding.

    Examples
    --------
    >>> from qiskit.circuit.library import zz_feature_map
    >>> dict(sorted(remove_entanglement(zz_feature_map(3, reps=1)).count_ops().items()))
    {'h': 3, 'p': 3}
    """
    if feature_map is None or callable(feature_map):
        return partial(_build_product_map, iqp_map if feature_map is None else feature_map)
    return _remove_entangling_gates(feature_map)


def _build_product_map(build_map: Any, n_features: int) -> QuantumCircuit:
    return _remove_entangling_gates(build_map(n_features))


def _remove_entangling_gates(circuit: Any) -> QuantumCircuit:
    if isinstance(circuit, KeyedCircuit):
        circuit = circuit.circuit
    if not isinstance(circuit, QuantumCircuit):
        raise ValueError(
            "feature_map must be a QuantumCircuit or a function from the number of features "
            f"to one, not {circuit!r}."
        )
    circuit = remove_unused_qubits(circuit)
    normalize_circuit(circuit)  # refuses what is not unitary
    wires: list[list[_Placement]] = [[] for _ in circuit.qubits]
    for placement in _expand_circuit(circuit, range(circuit.num_qubits)):
        if not _cancel_rotation(wires, placement):
            for qubit in placement[1]:
                wires[qubit].append(placement)
    result, effective = QuantumCircuit(circuit.num_qubits, name=f"{circuit.name}_product"), set()
    for qubit, wire in enumerate(wires):
        factor = QuantumCircuit(1)
        for operation, qubits in wire:
            if len(qubits) == 1:
                factor.append(operation, [0])
        result.compose(factor, [qubit], inplace=True)
        effective |= _find_effective_parameters(normalize_circuit(factor))
    if names := [p.name for p in circuit.parameters if p not in effective]:
        listing = ", ".join(names[:6]) + (f" and {len(names) - 6} more" if names[6:] else "")
        message = f"Without its multi-qubit gates, feature_map does not depend on {listing}"
        if not effective:
            raise ValueError(f"{message}: no parameter has any effect, so the kernel is constant.")
        warnings.warn(f"{message}: they have no effect.", UnusedParameterWarning, stacklevel=3)
    # The global phase keeps the removed parameters, and so the order of the columns.
    result.global_phase = sum(p for p in circuit.parameters if not result.has_parameter(p))
    return result


def _expand_circuit(circuit: QuantumCircuit, indices: Sequence[int]) -> Iterator[_Placement]:
    """Yield each elementary operation, with the indices of its qubits."""
    index_by_qubit = dict(zip(circuit.qubits, indices, strict=True))
    for gate in circuit.data:
        qubits = [index_by_qubit[qubit] for qubit in gate.qubits]
        if gate.name in ("barrier", "delay"):
            continue
        definition = None if gate.is_standard_gate() else _get_definition(gate)
        if definition is None:
            yield gate.operation, qubits
        else:
            yield from _expand_circuit(definition, qubits)


def _get_definition(gate: CircuitInstruction) -> QuantumCircuit | None:
    """Return the circuit of a composite gate, or `None` for one that is kept or removed whole."""
    operation, circuit = gate.operation, QuantumCircuit(len(gate.qubits))
    if isinstance(operation, AmplitudeEncoding) or (
        gate.name in _AMPLITUDE_GATES and gate.is_parameterized()
    ):
        raise ValueError(
            f"feature_map holds the amplitude encoding {gate.name!r}, whose columns belong to no "
            "single qubit, so it has no version without entanglement."
        )
    if len(gate.qubits) == 1 or isinstance(operation, ControlledGate):
        return None
    if isinstance(operation, PauliEvolutionGate):
        terms = get_hamiltonian(operation).to_sparse_list()
        for qubit in range(len(gate.qubits)):
            if local := [(axis, value) for axis, support, value in terms if support == [qubit]]:
                hamiltonian = SparsePauliOp.from_list(local)
                circuit.append(PauliEvolutionGate(hamiltonian, operation.params[0]), [qubit])
        return circuit
    if isinstance(operation, AnnotatedOperation):
        if any(isinstance(modifier, ControlModifier) for modifier in operation.modifiers):
            return None
        circuit.append(operation, circuit.qubits)
        return normalize_circuit(circuit)
    base_class = getattr(operation, "base_class", type(operation))
    if base_class in (Gate, Instruction, PauliGate) or not base_class.__module__.startswith(
        "qiskit"
    ):
        try:
            return operation.definition
        except (QiskitError, TypeError):  # it exists only once it is bound
            return None
    return None


def _cancel_rotation(wires: list[list[_Placement]], placement: _Placement) -> bool:
    """If this CX closes CX·RZ·CX, remove the rest of that gate from `wires` and return `True`."""
    operation, qubits = placement
    if operation.name != "cx" or not wires[qubits[0]]:
        return False
    control, target = (wires[qubit] for qubit in qubits)
    opening = control[-1]
    if opening[0].name != "cx" or opening[1] != qubits:
        return False
    index = len(target) - 1
    while target[index][0].name in _Z_ROTATIONS:
        index -= 1
    if target[index] is not opening:
        return False
    del control[-1], target[index:]
    return True


def _find_effective_parameters(circuit: QuantumCircuit) -> set[Parameter]:
    """Return the parameters that change a one-qubit circuit's state, at an arbitrary point."""
    count = circuit.num_parameters
    values = np.random.default_rng(0).uniform(0.2, 0.6, count)  # within the domain of arccos
    points = values + np.vstack([np.zeros(count), 0.31 * np.eye(count)])
    states = np.array([Statevector(circuit.assign_parameters(point)).data for point in points])
    # The determinant of two states is zero if they differ only in a global phase.
    effects = np.abs(states[0, 0] * states[1:, 1] - states[0, 1] * states[1:, 0])
    return {
        p for p, effect in zip(circuit.parameters, effects, strict=True) if effect > _MIN_EFFECT
    }
