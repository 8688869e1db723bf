"""The feature maps, and their description as plain gates, from which each peer builds its own."""

from itertools import combinations, pairwise

import numpy as np
from scipy.linalg import get_blas_funcs

LAYER_COUNTS = {"IQP": 6, "RY-RZ-CX": 3, "product": 2, "chain": 2, "dense": 2, "Heisenberg": 3}
PLAIN_GATES = ["h", "cx", "cz", "rx", "ry", "rz", "rxx", "ryy", "rzz"]
LIBRARY_OPTIONS = {
    "pauli_feature_map": {"paulis": ["Y", "XZ"]},
    "real_amplitudes": {"reps": 8},
    "excitation_preserving": {"reps": 2},
    "pauli_two_design": {"reps": 8, "seed": 0},
}


def iterate_gates(name, x):
    """Yield (gate, qubits, angle) for columns or parameters `x`, in the fewest gates."""
    qubits = range(len(x))
    pairs = list(combinations(qubits, 2) if name in ("IQP", "dense") else pairwise(qubits))
    for layer in range(LAYER_COUNTS[name]):
        if name == "RY-RZ-CX":
            yield from (("ry", (q,), x[q]) for q in qubits)
            yield from (("rz", (q,), x[q - 1]) for q in qubits)
            yield from (("cx", pair, None) for pair in pairs)
            continue
        if name == "IQP":
            yield from (("h", (q,), None) for q in qubits)
            yield from (("rz", (q,), x[q]) for q in qubits)
        elif name != "Heisenberg" or layer == 0:
            yield from (("ry", (q,), x[q] + 0.3 * q) for q in qubits)
        if name == "Heisenberg":
            yield from ((gate, p, x[p[0]]) for p in pairs for gate in ("rxx", "ryy", "rzz"))
        elif name != "product":
            yield from (("rzz", (j, k), x[j] * x[k]) for j, k in pairs)


def build_plain_circuit(name, n_qubits):
    from qiskit.circuit import ParameterVector, QuantumCircuit

    circuit = QuantumCircuit(n_qubits)
    for gate, qubits, angle in iterate_gates(name, ParameterVector("x", n_qubits)):
        getattr(circuit, gate)(*([] if angle is None else [angle]), *qubits)
    return circuit


def build_user_circuit(name, n_qubits):
    """Return one of `LAYER_COUNTS`, or the circuit of a function in Qiskit's library."""
    from qiskit import QuantumCircuit
    from qiskit.circuit import library
    from qiskit.quantum_info import SparsePauliOp

    if name in LAYER_COUNTS:
        return build_plain_circuit(name, n_qubits)
    if name == "qaoa_ansatz":
        terms = [("ZZ", [q, (q + step) % n_qubits], 1) for q in range(n_qubits) for step in (1, 5)]
        return library.qaoa_ansatz(SparsePauliOp.from_sparse_list(terms, n_qubits), reps=3)
    circuit = QuantumCircuit(n_qubits)
    if name == "excitation_preserving":  # it leaves |0…0⟩ unchanged
        circuit.h(range(n_qubits))
    return circuit.compose(getattr(library, name)(n_qubits, **LIBRARY_OPTIONS.get(name, {})))


def describe_circuit(circuit, X):
    """Return the qubit count, a list of (gate, qubits), and the angles of shape (row, gate)."""
    from qiskit import QuantumCircuit, transpile
    from qiskit.circuit import ParameterExpression

    unrolled = QuantumCircuit(circuit.num_qubits)
    for gate in circuit.data:  # Qiskit would write XX + YY in 14 gates
        if gate.name == "xx_plus_yy" and gate.params[1] == 0:
            unrolled.rxx(gate.params[0] / 2, *gate.qubits)
            unrolled.ryy(gate.params[0] / 2, *gate.qubits)
        else:
            unrolled.append(gate)
    gates = []
    for gate in transpile(unrolled, basis_gates=PLAIN_GATES, optimization_level=1).data:
        qubits = tuple(unrolled.find_bit(qubit).index for qubit in gate.qubits)
        gates.append((gate.name, qubits, gate.params[0] if gate.params else 0.0))
        if gate.name == "cx":  # CX, RZ, CX is one RZZ
            earlier = [i for i, other in enumerate(gates[:-1]) if {*other[1]} & {*qubits}][-2:]
            if [gates[i][:2] for i in earlier] == [("cx", qubits), ("rz", qubits[1:])]:
                gates[-1] = "rzz", qubits, gates[earlier[1]][2]
                del gates[earlier[1]], gates[earlier[0]]
    angles = np.empty((len(X), len(gates)))
    for row, values in zip(angles, X.tolist(), strict=True):
        binding = dict(zip(circuit.parameters, values, strict=True))
        row[:] = [
            a.bind_all(binding) if isinstance(a, ParameterExpression) else a for *_, a in gates
        ]
    return circuit.num_qubits, [gate[:2] for gate in gates], angles


def compute_gram_matrix(states):
    upper = get_blas_funcs("herk", [states])(1.0, states.T, trans=2)
    upper = upper.real**2 + upper.imag**2
    return upper + np.triu(upper, 1).T


def score_rows(matrix, training_count):
    """Fit a one-class SVM on the first rows of a kernel matrix, and score the others."""
    from sklearn.svm import OneClassSVM

    training, test = np.split(matrix[:, :training_count], [training_count])
    return OneClassSVM(kernel="precomputed", nu=0.1).fit(training).decision_function(test)
