"""Kernel matrices and estimators where a statevector fits, against other simulators."""

import multiprocessing
import os
import signal
from functools import partial
from importlib import import_module

import numpy as np
import peers
from feature_maps import build_user_circuit, describe_circuit
from harness import Case, ExternalSetup, bind_setup, draw_rows, format_shape

from qklab import (
    FidelityKernel,
    MPSSimulator,
    ProjectedKernel,
    QuantumOneClassSVM,
    iqp_map,
    noisy_simulator,
)

# (feature map, rows, qubits)
EXACT_CASES = [
    ("Heisenberg", 300, 6),
    ("Heisenberg", 100, 12),
    ("Heisenberg", 32, 17),
    ("product", 64, 20),
    ("chain", 64, 20),
    ("dense", 16, 20),
    ("IQP", 500, 6),
    ("IQP", 12, 19),
    ("z_feature_map", 400, 9),
    ("zz_feature_map", 150, 11),
    ("zz_feature_map", 2, 24),
    ("pauli_feature_map", 12, 16),
    ("efficient_su2", 60, 13),
    ("real_amplitudes", 8, 21),
    ("excitation_preserving", 8, 18),
    ("pauli_two_design", 30, 15),
    ("qaoa_ansatz", 4, 22),
]
SINGLE_PRECISION = {"tolerance": 1e-3}
PEER_TIMEOUT = 5
# Above these widths a peer is several times slower than qsim, and is left out.
MAX_JAX_QUBITS, MAX_UNFUSED_QUBITS = 12, 17
AER_RATIO, MIN_AER_RATIO_QUBITS = 5, 16


def draw_problem(name, row_count, n_qubits):
    circuit = build_user_circuit(name, n_qubits)
    return circuit, 0.3 * np.random.default_rng(0).normal(size=(row_count, circuit.num_parameters))


def describe_in_fork(circuit, X):
    """The transpiler starts threads, and a later fork would wait for them forever."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(describe_circuit, (circuit, X))


def set_up_jax(function_name, *arguments):
    return getattr(import_module("jax_peer"), function_name)(*arguments)


def build_choices(build_setup):
    """Return the arguments of a `Case` that compare "auto" with both simulators at 1e-10."""
    simulators = {"statevector": "statevector", "MPS": MPSSimulator(tolerance=1e-10)}
    setups = {name: partial(allow_refusal, build_setup(s)) for name, s in simulators.items()}
    return {"ours": build_setup("auto"), "simulators": setups, "timeout": PEER_TIMEOUT}


def allow_refusal(setup):
    """A simulator that refuses a row counts as one that exceeded its timeout."""
    call = setup()

    def run():
        try:
            return call()
        except ValueError:
            signal.raise_signal(signal.SIGALRM)

    return run


def build_exact_case(name, row_count, n_qubits):
    circuit, X = draw_problem(name, row_count, n_qubits)
    description = describe_in_fork(circuit, X)
    others = {
        "qsim": ExternalSetup("external_peers:build_qsim", *description, **SINGLE_PRECISION),
        "Aer": partial(peers.build_aer, *description),
    }
    if n_qubits <= MAX_UNFUSED_QUBITS:
        others["Scaluq"] = ExternalSetup("external_peers:build_scaluq", *description)
        others["Qulacs"] = ExternalSetup("external_peers:build_qulacs", *description)
        others["Lightning"] = partial(peers.build_lightning, *description)
    if n_qubits <= MAX_JAX_QUBITS:
        others["JAX"] = partial(set_up_jax, "set_up_matrix", *description)
    return Case(
        f"Matrix, `{name}`",
        f"{row_count} × {n_qubits}",
        peers=others,
        peer_ratios={"Aer": AER_RATIO} if n_qubits >= MIN_AER_RATIO_QUBITS else {},
        **build_choices(lambda s: bind_setup(partial(FidelityKernel, circuit, simulator=s), X)),
    )


def build_model(circuit, training_count, simulator):
    model = QuantumOneClassSVM(FidelityKernel(circuit, simulator=simulator), nu=0.1)
    return lambda X: model.fit(X[:training_count]).decision_function(X[training_count:])


def compute_decorrelation(answer, reference):
    return 1 - np.corrcoef(answer, reference)[0, 1]


def build_model_case(name, row_count, n_qubits, peer_name):
    circuit, X = draw_problem(name, row_count, n_qubits)
    arguments = peer_name.lower(), row_count // 2, *describe_in_fork(circuit, X)
    return Case(
        f"One-class SVM, fit and score, `{name}`",
        format_shape(X),
        peers={f"{peer_name} + LIBSVM": ExternalSetup("external_peers:set_up_model", *arguments)},
        tolerance=0.01,
        difference=compute_decorrelation,
        **build_choices(lambda s: bind_setup(build_model, X, circuit, row_count // 2, s)),
    )


def build_projected_case(name, row_count, n_qubits):
    circuit, X = draw_problem(name, row_count, n_qubits)
    description = describe_in_fork(circuit, X)
    peer = ExternalSetup("external_peers:set_up_projected", *description, tolerance=0.01)
    return Case(
        f"Projected kernel, `{name}`",
        format_shape(X),
        peers={"qsim + NumPy": peer},
        **build_choices(lambda s: bind_setup(partial(ProjectedKernel, circuit, simulator=s), X)),
    )


def set_up_limited_matrix():
    os.environ["QKLAB_MEMORY_GIB"] = "1"
    circuit, X = draw_problem("dense", 100, 20)
    return partial(FidelityKernel(circuit), X)


def compute_off_diagonal_bias(answer, reference):
    return abs(np.mean((answer - reference)[np.tril_indices(len(answer), -1)]))


def generate_measured_cases():
    X = draw_rows(300, 6)
    ours = bind_setup(partial(FidelityKernel, iqp_map(6), shots=1000, random_state=0), X)
    peer = bind_setup(peers.build_statevector_kernel, X, "IQP", 6, 1000)
    others = {"`FidelityStatevectorKernel`": peer}
    yield Case("Matrix, 1,000 shots, `IQP`", format_shape(X), ours, others, 20, tolerance=0.15)
    circuit, X = iqp_map(4, 2), draw_rows(30, 4)
    create_backend = partial(noisy_simulator, 0.05, 0.01)
    builders = {
        "Aer": peers.build_aer_kernel,
        "`FidelityQuantumKernel`": peers.build_sampler_kernel,
    }
    others = {name: bind_setup(b, X, circuit, create_backend) for name, b in builders.items()}
    ours = bind_setup(
        lambda: FidelityKernel(circuit, shots=1000, backend=create_backend(), mitigate=False), X
    )
    agreement = {"tolerance": 0.01, "difference": compute_off_diagonal_bias}
    yield Case("Matrix, noise model, `IQP`", format_shape(X), ours, others, **agreement)


def generate_cases():
    yield from (build_exact_case(*case) for case in EXACT_CASES)
    yield build_projected_case("Heisenberg", 8, 21)
    yield build_projected_case("IQP", 16, 18)
    yield build_model_case("chain", 120, 18, "qsim")
    yield build_model_case("IQP", 600, 10, "Qulacs")
    yield Case(
        "Matrix with `QKLAB_MEMORY_GIB=1`", "100 × 20", set_up_limited_matrix, mebibytes=1024
    )
    yield from generate_measured_cases()
