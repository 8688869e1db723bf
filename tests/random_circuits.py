"""Random circuits whose gates share parameters through nonlinear expressions."""

import numpy as np
from qiskit.circuit import Gate, QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping

GATES = [gate for gate in get_standard_gate_name_mapping().values() if isinstance(gate, Gate)]
FUSIBLE_NAMES = {"h", "cx", "rz", "rzz", "rxx", "p", "cz", "ry", "swap"}
EXPRESSIONS = [
    lambda a, b: a,
    lambda a, b: 0.7,
    lambda a, b: a * b,
    lambda a, b: 2 * (np.pi - a) * (np.pi - b),
    lambda a, b: a / (b**2 + 1) - (-a) ** 3,
    lambda a, b: (a.sin() / 2).arcsin() + (b.cos() / 2).arccos() * (b / 4).tan(),
    lambda a, b: (a.abs() + 1).log() - b.exp().arctan() * a.sign(),
    lambda a, b: 2**a - (b - 1e-3 * a.conjugate()),
]


def build_random_circuit(n_qubits, gate_count, parameters, seed):
    """Draw from all standard gates for an odd seed, and from those that fuse most otherwise."""
    rng = np.random.default_rng(seed)
    circuit = QuantumCircuit(n_qubits, global_phase=sum(parameters))
    gates = [g for g in GATES if g.num_qubits <= n_qubits and (seed % 2 or g.name in FUSIBLE_NAMES)]
    for index in rng.integers(len(gates), size=gate_count):
        gate = gates[index]
        angles = [
            rng.choice(EXPRESSIONS)(*(parameters[k] for k in rng.permutation(len(parameters))[:2]))
            for _ in gate.params
        ]
        qubits = rng.permutation(n_qubits)[: gate.num_qubits].tolist()
        circuit.append(gate.base_class(*angles), qubits)
    return circuit


def compute_central_differences(function, point, step=1e-5):
    """Return the fourth-order estimate of the gradient of a scalar function."""
    point = np.asarray(point, float)
    shifts = step * np.eye(point.size).reshape(-1, *point.shape)
    factors = {1: 8, -1: -8, 2: -1, -2: 1}
    sums = [sum(f * function(point + k * shift) for k, f in factors.items()) for shift in shifts]
    return np.reshape(sums, point.shape) / (12 * step)
