"""States and kernels on the statevector simulator and on Aer."""

from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import peers
from feature_maps import build_user_circuit, compute_gram_matrix
from harness import Case, ExternalSetup, bind_setup, draw_rows, format_shape
from qiskit_aer import AerSimulator
from scipy.linalg.blas import zherk

from qklab import (
    FidelityKernel,
    ProjectedKernel,
    RandomizedKernel,
    iqp_map,
    noisy_simulator,
    statevectors,
)

SHARED_CALL_RATIO = 1 / 1.3  # the target where both sides spend their time in one library call
HAAR_SHOTS = 9000


def set_up_kernel(kernel_class, X, name, **settings):
    circuit = build_user_circuit(name, X.shape[1])
    return bind_setup(lambda: kernel_class(circuit, random_state=0, **settings), X)


def set_up_squlearn(*arguments):
    return ExternalSetup("qulacs_peers:set_up_squlearn", *arguments)


def build_gram_kernel(build_simulation, *settings):
    compute_states = build_simulation(*settings)
    return lambda X: compute_gram_matrix(compute_states(X))


def generate_exact_cases():
    for name, X, ratio in (
        ("ZZ", draw_rows(20, 4), 2),
        ("IQP", draw_rows(500, 6), 5),
        ("RY-RZ-CX", draw_rows(500, 10), 2),
        ("ZZ", draw_rows(48, 16), 5),
    ):
        bind_peer = partial(bind_setup, build_gram_kernel, X)
        settings = name, X.shape[1]
        others = {
            "Qulacs": ExternalSetup("qulacs_peers:set_up_fidelity", name, X),
            "Aer": bind_peer(peers.build_aer_simulation, *settings),
            "Lightning": bind_peer(peers.build_pennylane_simulation, *settings, "lightning.qubit"),
        }
        if X.shape[1] < 16:
            others["PennyLane"] = bind_peer(
                peers.build_pennylane_simulation, *settings, "default.qubit"
            )
        if X.shape[1] < 10:
            others["sQUlearn"] = set_up_squlearn("FidelityKernel", name, X, "qulacs")
        ours = set_up_kernel(FidelityKernel, X, name)
        yield Case(f"Exact kernel, {name}", format_shape(X), ours, others, ratio)
    for name in ("IQP", "ZZ"):
        for X in (draw_rows(300, 6), draw_rows(100, 14)):
            peer = bind_setup(peers.build_statevector_kernel, X, name, X.shape[1])
            ours, label = set_up_kernel(FidelityKernel, X, name), f"Exact kernel, {name}"
            yield Case(label, format_shape(X), ours, {"FidelityStatevectorKernel": peer}, 200)
    X = draw_rows(3000, 10)
    ours, peer = set_up_kernel(FidelityKernel, X, "IQP"), {"zherk alone": partial(set_up_zherk, X)}
    yield Case("Exact kernel, IQP", format_shape(X), ours, peer, SHARED_CALL_RATIO, tolerance=None)


def set_up_zherk(X):
    return partial(zherk, 1.0, statevectors(iqp_map(X.shape[1]), X).T, trans=2)


def compute_pair_formula(X):
    """The paper's randomized kernel, pair by pair from our simulator's records."""
    kernel = RandomizedKernel(bases="haar", shots=HAAR_SHOTS, random_state=0).bind(X.shape[1])
    blocks = kernel.executor.run_bases(
        kernel.request, kernel.executor.embed_rows(kernel.request, X)
    )
    frequencies = np.concatenate([records for _, records in blocks]) / HAAR_SHOTS
    outcomes = np.arange(frequencies.shape[2])
    weights = len(outcomes) * (-0.5) ** np.bitwise_count(outcomes[:, None] ^ outcomes)
    matrix = np.empty((len(X), len(X)))
    for i, j in combinations_with_replacement(range(len(X)), 2):
        matrix[i, j] = matrix[j, i] = np.vdot(frequencies[i] @ weights, frequencies[j]) / 30
    purities = (HAAR_SHOTS * matrix.diagonal() - len(outcomes)) / (HAAR_SHOTS - 1)
    np.fill_diagonal(matrix, purities)
    return matrix / np.sqrt(np.outer(purities, purities))


def generate_measured_cases():
    X = draw_rows(300, 6)
    others = {
        "FidelityStatevectorKernel": bind_setup(peers.build_statevector_kernel, X, "IQP", 6, 1000),
        "sQUlearn": set_up_squlearn("FidelityKernel", "IQP", X, "pennylane", 1000),
    }
    ours = set_up_kernel(FidelityKernel, X, "IQP", shots=1000)
    yield Case("Inversion test, 1,000 shots", format_shape(X), ours, others, 20, tolerance=0.15)
    X = draw_rows(500, 6)
    ours = set_up_kernel(RandomizedKernel, X, "IQP", bases="haar", shots=HAAR_SHOTS)
    peer = {"the pair formula": bind_setup(lambda: compute_pair_formula, X)}
    yield Case("Randomized, 30 × 9,000 shots", format_shape(X), ours, peer)
    for X in (draw_rows(20, 4), draw_rows(500, 6)):
        others = {"Qulacs": ExternalSetup("qulacs_peers:set_up_projected", "IQP", X)}
        if len(X) <= 20:
            others["sQUlearn"] = set_up_squlearn("ProjectedQuantumKernel", "IQP", X, "qulacs")
        ours = set_up_kernel(ProjectedKernel, X, "IQP")
        yield Case("Projected kernel", format_shape(X), ours, others)


def compute_off_diagonal_bias(answer, reference):
    return abs(np.mean((answer - reference)[np.tril_indices(len(answer), -1)]))


def generate_backend_cases():
    circuit, X = iqp_map(4, 2), draw_rows(30, 4)
    builders = {"Aer": peers.build_aer_kernel, "FidelityQuantumKernel": peers.build_sampler_kernel}

    def build_kernel(create_backend):
        return FidelityKernel(circuit, shots=1000, backend=create_backend(), mitigate=False)

    for label, create_backend, ratio in (
        ("Inversion test on Aer", AerSimulator, SHARED_CALL_RATIO),
        ("Inversion test, noise model", partial(noisy_simulator, 0.05, 0.01), 2),
    ):
        others = {name: bind_setup(b, X, circuit, create_backend) for name, b in builders.items()}
        ours = bind_setup(build_kernel, X, create_backend)
        agreement = {"tolerance": 0.01, "difference": compute_off_diagonal_bias}
        yield Case(label, format_shape(X), ours, others, ratio, **agreement)


def generate_cases():
    yield from (*generate_exact_cases(), *generate_measured_cases(), *generate_backend_cases())
