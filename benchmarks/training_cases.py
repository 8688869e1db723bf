"""The gradient against JAX, and training against other libraries."""

from functools import partial

import numpy as np
import training_peers
from feature_maps import build_user_circuit, compute_gram_matrix
from harness import Case, ExternalSetup, format_shape
from kernel_cases import draw_problem, set_up_jax
from qiskit.quantum_info import Statevector
from sklearn.svm import SVC

from qklab import FidelityKernel, KernelTrainer, compute_loss_gradient
from qklab.kernels.training.losses import compute_svc_loss

GRADIENT_CASES = [
    ("RY-RZ-CX", 100, 13),
    ("Heisenberg", 100, 11),
    ("dense", 60, 14),
    ("chain", 30, 16),
]


def set_up_gradient(name, X, y, simulator):
    kernel = FidelityKernel(build_user_circuit(name, X.shape[1]), simulator=simulator)

    def compute_gradient():
        value, gradient = compute_loss_gradient(kernel, X, y)
        return np.append(value, gradient["scale"])

    return compute_gradient


def generate_gradient_cases():
    for name, row_count, n_qubits in GRADIENT_CASES:
        X = draw_problem(name, row_count, n_qubits)[1]
        problem = name, X, 1.0 * (X[:, 0] > 0)
        yield Case(
            f"Loss and gradient, `{name}`",
            format_shape(X),
            partial(set_up_gradient, *problem, "auto"),
            {"JAX": partial(set_up_jax, "set_up_gradient", *problem)},
            ratio=10,
            simulators={"statevector": partial(set_up_gradient, *problem, "statevector")},
            tolerance=1e-8,
        )


def compute_uncentered_alignment_loss(matrix, y):
    """sQUlearn's `TargetAlignment`, for two classes of equal size."""
    target, norm = np.outer(y, y) / len(y), np.linalg.norm(matrix)
    alignment = np.vdot(matrix, target) / norm
    return -alignment, (alignment * matrix / norm - target) / norm


def set_up_training(kernel, X, y, loss, target):
    def compute_stopping_loss(matrix, labels):
        value, gradient = loss(matrix, labels)
        return training_peers.check_target(value, target), gradient

    trainer = KernelTrainer(SVC(kernel=kernel), loss=compute_stopping_loss)
    return partial(training_peers.run_until_target, partial(trainer.fit, X, y))


def draw_cosets(n_qubits, row_count):
    """Return noisy rows that encode each class's rotation times a stabiliser of the line graph."""
    rng, labels = np.random.default_rng(0), np.arange(row_count) % 2
    x_offsets, z_offsets = rng.uniform(-np.pi / 4, np.pi / 4, (2, 2, n_qubits))[:, labels]
    x_bits = rng.integers(2, size=(row_count, n_qubits))
    z_bits = x_bits @ (np.eye(n_qubits, k=1) + np.eye(n_qubits, k=-1)) % 2
    angles = np.pi * x_bits + (1 - 2 * z_bits) * x_offsets, np.pi * z_bits + z_offsets
    rows = np.stack(angles, axis=-1).reshape(row_count, -1)
    return rows + rng.normal(0, 0.1, rows.shape), labels


def generate_trainer_cases():
    """Each trainer starts at θ = 0.1, and stops within 5% of the loss at θ = π/2."""
    X, labels = draw_cosets(7, 60)
    y, initial, circuit = 2 * labels - 1, [0.1] * 7, training_peers.build_circuit(7)
    kernel = FidelityKernel(circuit, weights={"θ": initial})
    rows = np.hstack([X, np.full((len(X), 7), np.pi / 2)])
    ideal = compute_gram_matrix(
        np.array([Statevector(circuit.assign_parameters(r)).data for r in rows])
    )
    for label, loss in (
        ("SVM", compute_svc_loss),
        ("alignment", compute_uncentered_alignment_loss),
    ):
        best = loss(ideal, y)[0]
        target = best + 0.05 * abs(best)
        problem = X, y, initial, target
        peers = {
            f"QuantumKernelTrainer, {name}": partial(training_peers.set_up_qiskit, name, *problem)
            for name in ("COBYLA",)
        }
        if label == "alignment":
            peers = {
                f"sQUlearn, {name}": ExternalSetup("training_peers:set_up_squlearn", name, *problem)
                for name in ("LBFGSB",)
            }
        ours = partial(set_up_training, kernel, X, y, loss, target)
        yield Case(f"Training to one {label} loss", "60 rows, 7 qubits", ours, peers, 100)


def generate_cases():
    yield from (*generate_gradient_cases(), *generate_trainer_cases())
