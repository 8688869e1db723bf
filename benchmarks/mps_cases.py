"""Wide circuits on matrix product states."""

from functools import partial

import numpy as np
from harness import Case, bind_setup, draw_rows
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.circuit.library import zz_feature_map
from qiskit_aer import AerSimulator

from qklab import FidelityKernel

TOLERANCE = 1e-4
# The weight that a peer may discard at each bond, which keeps its entries within TOLERANCE.
PEER_CUTOFF = 1e-11


def draw_nearby_rows(row_count, n_qubits):
    """Return rows whose ZZ kernel is far from zero, so that comparing answers is informative."""
    return 1 + 0.05 * draw_rows(row_count, n_qubits)


def iterate_chain_gates(x, layer_count):
    """Yield (gate, qubits, angles) of Qiskit's linear ZZ map, in the fewest gates."""
    for _ in range(layer_count):
        for qubit, value in enumerate(x):
            yield "h", (qubit,), ()
            yield "rz", (qubit,), (2 * value,)
        for qubit in range(len(x) - 1):
            yield "rzz", (qubit, qubit + 1), (2 * (np.pi - x[qubit]) * (np.pi - x[qubit + 1]),)


def build_published_circuit(n_qubits, gamma=0.1):
    """Return the map of Metcalf et al. (qml-cutensornet), with two layers at distance 1."""
    x, circuit = ParameterVector("x", n_qubits), QuantumCircuit(n_qubits)
    circuit.h(range(n_qubits))
    for _ in range(2):
        for qubit in range(n_qubits):
            circuit.rz(2 * gamma * x[qubit], qubit)
        for qubit in range(n_qubits - 1):
            circuit.rxx(np.pi * gamma**2 * (1 - x[qubit]) * (1 - x[qubit + 1]), qubit, qubit + 1)
    return circuit


def build_aer_states(n_qubits, layer_count):
    x, circuit = ParameterVector("x", n_qubits), QuantumCircuit(n_qubits)
    for gate, qubits, angles in iterate_chain_gates(x, layer_count):
        getattr(circuit, gate)(*angles, *qubits)
    circuit.save_matrix_product_state("state")
    simulator = AerSimulator(
        method="matrix_product_state",
        matrix_product_state_truncation_threshold=PEER_CUTOFF,
        max_parallel_experiments=0,
    )

    def prepare_states(X):
        bindings = [dict(zip(x, X.T.tolist(), strict=True))]
        result = simulator.run(circuit, parameter_binds=bindings, shots=1).result()
        states = (result.data(index)["state"] for index in range(len(X)))
        return [
            [np.stack(pair, 1) * values for pair, values in zip(gammas, [*lambdas, 1], strict=True)]
            for gammas, lambdas in states
        ]

    return prepare_states


def compute_numpy_overlaps(states):
    """Contract each state with all earlier states at once."""
    batches = []
    for tensors in zip(*states, strict=True):
        batches.append(np.zeros((len(states), *np.max([t.shape for t in tensors], 0)), complex))
        for padded, tensor in zip(batches[-1], tensors, strict=True):
            padded[: len(tensor), :, : tensor.shape[2]] = tensor
    matrix = np.zeros((len(states), len(states)))
    for row, state in enumerate(states):
        count = row + 1
        environment = np.ones((count, 1, 1), complex)
        for tensor, batch in zip(state, batches, strict=True):
            product = environment @ batch[:count].reshape(count, batch.shape[1], -1)
            adjoint = tensor.reshape(-1, tensor.shape[2]).conj().T
            environment = adjoint @ product.reshape(count, -1, batch.shape[3])
        matrix[row, :count] = np.abs(environment[:, 0, 0]) ** 2
    return matrix + np.tril(matrix, -1).T


def build_our_kernel(n_qubits, layer_count):
    return FidelityKernel(zz_feature_map(n_qubits, layer_count, "linear"))


def build_aer_kernel(n_qubits, layer_count):
    prepare_states = build_aer_states(n_qubits, layer_count)
    return lambda X: compute_numpy_overlaps(prepare_states(X))


def set_up_published_matrix():
    X = np.random.default_rng(0).uniform(0, 2, (2000, 165))
    return partial(FidelityKernel(build_published_circuit(165)), X)


def generate_cases():
    X = draw_nearby_rows(200, 150)
    ours, peer = (bind_setup(build, X, 150, 2) for build in (build_our_kernel, build_aer_kernel))
    others = {"Aer's MPS + NumPy": peer}
    yield Case("Matrix, linear `zz_feature_map`", "200 × 150", ours, others, 5, tolerance=TOLERANCE)
    yield Case("Matrix, RXX map of Metcalf et al.", "2,000 × 165", set_up_published_matrix)
