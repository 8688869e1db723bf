"""Feature maps whose structure decides which simulator is fastest."""

from qiskit.circuit import ParameterVector, QuantumCircuit


def build_chain_map(n_qubits, layer_count=2, is_entangled=True):
    x, circuit = ParameterVector("x", n_qubits), QuantumCircuit(n_qubits)
    for _ in range(layer_count):
        for j in range(n_qubits):
            circuit.ry(x[j] + 0.3 * j, j)
        for j in range(n_qubits - 1 if is_entangled else 0):
            circuit.rzz(x[j] * x[j + 1], j, j + 1)
    return circuit


def build_heisenberg_map(n_qubits, step_count):
    circuit = build_chain_map(n_qubits, 1, is_entangled=False)
    x = list(circuit.parameters)
    for _ in range(step_count):
        for j in range(n_qubits - 1):
            for add_gate in (circuit.rxx, circuit.ryy, circuit.rzz):
                add_gate(x[j], j, j + 1)
    return circuit
