"""Wide circuits on matrix product states."""

from functools import partial
from itertools import pairwise

import numpy as np
from harness import Case, bind_setup, draw_rows, format_shape
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.circuit.library import zz_feature_map
from qiskit_aer import AerSimulator

from qklab import FidelityKernel, MPSSimulator
from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.mps.states import MatrixProductState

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


def build_our_states(n_qubits, layer_count):
    circuit = KeyedCircuit(zz_feature_map(n_qubits, layer_count, "linear"))
    return lambda X: [state.list_tensors() for state in MPSSimulator().prepare_states(circuit, X)]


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


def compute_numpy_overlaps(left, right=None):
    """Contract each left state with all right states at once; with no `right`, each pair once."""
    others, batches = left if right is None else right, []
    for tensors in zip(*others, strict=True):
        batches.append(np.zeros((len(others), *np.max([t.shape for t in tensors], 0)), complex))
        for padded, tensor in zip(batches[-1], tensors, strict=True):
            padded[: len(tensor), :, : tensor.shape[2]] = tensor
    matrix = np.zeros((len(left), len(others)))
    for row, state in enumerate(left):
        count = row + 1 if right is None else len(others)
        environment = np.ones((count, 1, 1), complex)
        for tensor, batch in zip(state, batches, strict=True):
            product = environment @ batch[:count].reshape(count, batch.shape[1], -1)
            adjoint = tensor.reshape(-1, tensor.shape[2]).conj().T
            environment = adjoint @ product.reshape(count, -1, batch.shape[3])
        matrix[row, :count] = np.abs(environment[:, 0, 0]) ** 2
    return matrix + np.tril(matrix, -1).T if right is None else matrix


def compute_state_infidelity(ours, theirs):
    return np.abs(1 - compute_numpy_overlaps(ours, theirs).diagonal()).max()


def build_our_kernel(n_qubits, layer_count):
    return FidelityKernel(zz_feature_map(n_qubits, layer_count, "linear"))


def build_aer_kernel(n_qubits, layer_count):
    prepare_states = build_aer_states(n_qubits, layer_count)
    return lambda X: compute_numpy_overlaps(prepare_states(X))


def compute_quimb_overlaps(states):
    matrix = np.zeros((len(states), len(states)))
    for i, j in zip(*np.tril_indices(len(states)), strict=True):
        matrix[i, j] = matrix[j, i] = abs(states[i].H @ states[j]) ** 2
    return matrix


def build_quimb_kernel(n_qubits, layer_count):
    from quimb.tensor import CircuitMPS

    def prepare_state(row):
        circuit = CircuitMPS(n_qubits, cutoff=PEER_CUTOFF)
        for gate, qubits, angles in iterate_chain_gates(row, layer_count):
            circuit.apply_gate(gate, *angles, *qubits)
        return circuit.psi

    return lambda X: compute_quimb_overlaps([prepare_state(row) for row in X])


def build_pennylane_kernel(n_qubits, layer_count):
    """`default.tensor` returns no wide state, so each pair takes one inversion test."""
    import pennylane as qml

    gates = {"h": qml.Hadamard, "rz": qml.RZ, "rzz": qml.IsingZZ}

    def apply_map(row):
        for gate, qubits, angles in iterate_chain_gates(row, layer_count):
            gates[gate](*angles, wires=qubits)

    @qml.qnode(qml.device("default.tensor", wires=n_qubits, method="mps", cutoff=PEER_CUTOFF))
    def run_test(x, y):
        apply_map(x)
        qml.adjoint(apply_map)(y)
        return qml.expval(qml.prod(*(qml.Projector([0], qubit) for qubit in range(n_qubits))))

    def compute_matrix(X):
        matrix = np.eye(len(X))
        for i, j in zip(*np.tril_indices(len(X), -1), strict=True):
            matrix[i, j] = matrix[j, i] = run_test(X[i], X[j])
        return matrix

    return compute_matrix


def draw_states(row_count, n_qubits, bond):
    """Return random right-canonical states near a common one, as lists of tensors."""
    generator = np.random.default_rng(0)
    bonds = [min(bond, 2**qubit, 2 ** (n_qubits - qubit)) for qubit in range(n_qubits + 1)]
    sites = []
    for left, right in pairwise(bonds):
        values = generator.normal(size=(row_count + 1, 2 * right, 2 * left)).view(complex)
        isometries = np.linalg.qr(values[0] + 0.02 * values[1:])[0]
        sites.append(np.ascontiguousarray(isometries.mT).reshape(row_count, left, 2, right))
    return list(zip(*sites, strict=True))


def set_up_our_overlaps(*shape):
    states = [
        MatrixProductState(np.array([*map(len, state), 1]), np.concatenate(state, None), 0, 1)
        for state in draw_states(*shape)
    ]
    return partial(MPSSimulator().compute_overlaps, np.array(states))


def set_up_numpy_overlaps(*shape):
    return partial(compute_numpy_overlaps, draw_states(*shape))


def set_up_quimb_overlaps(*shape):
    from quimb import tensor

    states = [
        tensor.MatrixProductState([first[0], *middle, last[..., 0]], shape="lpr")
        for first, *middle, last in draw_states(*shape)
    ]
    return partial(compute_quimb_overlaps, states)


def set_up_published_matrix():
    kernel = FidelityKernel(build_published_circuit(165))
    X = np.random.default_rng(0).uniform(0, 2, (6400, 165))
    return lambda: kernel(X)[:8, :8].copy()


def generate_cases():
    for layer_count in (2, 3):
        X = draw_nearby_rows(32, 100)
        yield Case(
            f"MPS states, ZZ chain of {layer_count} layers",
            format_shape(X),
            bind_setup(build_our_states, X, 100, layer_count),
            {"Aer": bind_setup(build_aer_states, X, 100, layer_count)},
            ratio=5,
            tolerance=1e-7,
            difference=compute_state_infidelity,
        )
    for row_count, bond, peer, set_up_peer, ratio in (
        (16, 4, "quimb", set_up_quimb_overlaps, 200),
        (100, 8, "batched NumPy", set_up_numpy_overlaps, 3),
        (24, 32, "batched NumPy", set_up_numpy_overlaps, 1),
    ):
        ours, theirs = (
            partial(f, row_count, 100, bond) for f in (set_up_our_overlaps, set_up_peer)
        )
        yield Case(f"MPS overlaps, bond {bond}", f"{row_count} × 100", ours, {peer: theirs}, ratio)
    # At 500 rows, quimb takes about 20 minutes and PennyLane days.
    slow_peers = {"quimb": build_quimb_kernel, "PennyLane": build_pennylane_kernel}
    for row_count, n_qubits, layer_count in ((3, 50, 2), (500, 50, 3), (500, 150, 2)):
        X, settings = draw_nearby_rows(row_count, n_qubits), (n_qubits, layer_count)
        peers = {"Aer + batched NumPy": build_aer_kernel} | (slow_peers if row_count < 10 else {})
        yield Case(
            f"MPS kernel, ZZ chain of {layer_count} layers",
            format_shape(X),
            bind_setup(build_our_kernel, X, *settings),
            {name: bind_setup(build, X, *settings) for name, build in peers.items()},
            ratio=5 if row_count >= 10 else None,
            tolerance=TOLERANCE,
        )
    wide, narrow = (
        bind_setup(build_our_kernel, draw_nearby_rows(100, n), n, 2) for n in (1000, 100)
    )
    yield Case(
        "MPS kernel, ten times the qubits",
        "100 × 1000",
        wide,
        {"qklab on 100 qubits": narrow},
        ratio=1 / 12,
        tolerance=None,
    )
    yield Case("MPS kernel, published RXX map", "6,400 × 165", set_up_published_matrix, seconds=120)
