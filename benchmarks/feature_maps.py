"""Three feature maps as lists of gates, from which each peer builds its own circuit."""

from itertools import combinations

import numpy as np
from scipy.linalg.blas import zherk

LAYER_COUNTS = {"IQP": 6, "ZZ": 2, "RY-RZ-CX": 3}


def iterate_gates(name, x):
    """Yield (gate, qubits, angle) for columns or parameters `x`, in the fewest gates."""
    qubits = range(len(x))
    for _ in range(LAYER_COUNTS[name]):
        if name == "RY-RZ-CX":
            yield from (("ry", (q,), x[q]) for q in qubits)
            yield from (("rz", (q,), x[q - 1]) for q in qubits)
            yield from (("cx", (q, q + 1), None) for q in qubits[:-1])
            continue
        yield from (("h", (q,), None) for q in qubits)
        yield from (("rz", (q,), x[q] if name == "IQP" else 2 * x[q]) for q in qubits)
        for j, k in combinations(qubits, 2):
            angle = x[j] * x[k] if name == "IQP" else 2 * (np.pi - x[j]) * (np.pi - x[k])
            yield "rzz", (j, k), angle


def build_plain_circuit(name, n_qubits):
    from qiskit.circuit import ParameterVector, QuantumCircuit

    circuit = QuantumCircuit(n_qubits)
    for gate, qubits, angle in iterate_gates(name, ParameterVector("x", n_qubits)):
        getattr(circuit, gate)(*([] if angle is None else [angle]), *qubits)
    return circuit


def build_user_circuit(name, n_qubits):
    """Return the circuit as a user would pass it: Qiskit's ZZ map writes RZZ as CX, P, CX."""
    from qiskit.circuit.library import zz_feature_map

    return zz_feature_map(n_qubits) if name == "ZZ" else build_plain_circuit(name, n_qubits)


def compute_gram_matrix(states):
    upper = zherk(1.0, states.T, trans=2)
    upper = upper.real**2 + upper.imag**2
    return upper + np.triu(upper, 1).T
