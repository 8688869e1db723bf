"""Circuits that measure the overlap of two states."""

from qiskit.circuit import ParameterVector, QuantumCircuit

# The label of the barrier that ends the state preparation.
MIDPOINT_LABEL = "midpoint"


def rename_parameters(feature_map: QuantumCircuit, name: str) -> QuantumCircuit:
    """Return a copy whose parameters are one vector called `name`, and which has no clbit."""
    renamed, count = feature_map, feature_map.num_parameters
    if any(parameter.name.startswith(f"{name}[") for parameter in renamed.parameters):
        renamed = renamed.assign_parameters(ParameterVector("_temporary", count))
    renamed = renamed.assign_parameters(ParameterVector(name, count))
    circuit = QuantumCircuit(feature_map.num_qubits, global_phase=renamed.global_phase)
    for gate in renamed.data:
        circuit.append(gate.operation, [renamed.find_bit(q).index for q in gate.qubits])
    return circuit


def build_inversion_test(left: QuantumCircuit, right: QuantumCircuit) -> QuantumCircuit:
    """Prepare `left` and undo `right`: the all-zero outcome has probability |⟨right|left⟩|²."""
    circuit = QuantumCircuit(left.num_qubits, left.num_qubits)
    circuit.compose(left, inplace=True)
    circuit.barrier(label=MIDPOINT_LABEL)  # or the transpiler cancels the two halves
    circuit.compose(right.inverse(), inplace=True)
    circuit.measure(circuit.qubits, circuit.clbits)
    return circuit


def build_swap_test(left: QuantumCircuit, right: QuantumCircuit) -> QuantumCircuit:
    """Qubit 0, the ancilla, reads 0 with probability (1 + |⟨right|left⟩|²) / 2."""
    width = left.num_qubits
    circuit = QuantumCircuit(2 * width + 1, 1)
    circuit.compose(left, range(1, width + 1), inplace=True)
    circuit.compose(right, range(width + 1, 2 * width + 1), inplace=True)
    circuit.barrier(label=MIDPOINT_LABEL)
    circuit.h(0)
    for qubit in range(1, width + 1):
        circuit.cswap(0, qubit, qubit + width)
    circuit.h(0)
    circuit.measure(0, 0)
    return circuit


def build_basis_measurement(state: QuantumCircuit) -> QuantumCircuit:
    """Measure each qubit along its own axis of the Bloch sphere.

    The parameters are the state's, then a polar and an azimuthal angle for each qubit.
    """
    angles = ParameterVector("b", 2 * state.num_qubits)
    circuit = QuantumCircuit(state.num_qubits, state.num_qubits)
    circuit.compose(rename_parameters(state, "a"), inplace=True)
    circuit.barrier(label=MIDPOINT_LABEL)
    for qubit in range(state.num_qubits):
        circuit.rz(-angles[2 * qubit + 1], qubit)
        circuit.ry(-angles[2 * qubit], qubit)
    circuit.measure(circuit.qubits, circuit.clbits)
    return circuit


OVERLAP_TESTS = {"inversion": build_inversion_test, "swap": build_swap_test}


def build_overlap_test(feature_map: QuantumCircuit, test: str) -> QuantumCircuit:
    """Return a test of `OVERLAP_TESTS` whose parameters are two rows of `feature_map`'s."""
    return OVERLAP_TESTS[test](*(rename_parameters(feature_map, name) for name in "ab"))
