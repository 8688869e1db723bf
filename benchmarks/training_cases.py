"""The exact kernel and its gradient against JAX, and training against other libraries."""

from functools import partial
from importlib import import_module

import numpy as np
import training_peers
from feature_maps import LAYER_COUNTS, build_user_circuit, compute_gram_matrix
from harness import Case, ExternalSetup, bind_setup, draw_rows, format_shape
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import Statevector
from sklearn.svm import SVC

from qklab import FidelityKernel, KernelTrainer, compute_loss_gradient
from qklab.kernels.training.losses import compute_svc_loss
from qklab.study.experiments.training.covariant import draw_cosets

MAX_GRADIENT_COST = 5  # in kernel matrices


def build_trainable_kernel(weights):
    """The RY-RZ-CX map with a weight added to each angle; `weights` is (layer, 2, qubit)."""
    n_qubits = weights.shape[2]
    circuit, x = QuantumCircuit(n_qubits), ParameterVector("x", n_qubits)
    offsets = iter(ParameterVector("w", weights.size))
    for _ in weights:
        for gate, shift in ((circuit.ry, 0), (circuit.rz, 1)):
            for qubit in range(n_qubits):
                gate(x[qubit - shift] + next(offsets), qubit)
        for qubit in range(n_qubits - 1):
            circuit.cx(qubit, qubit + 1)
    return FidelityKernel(circuit, weights={"w": weights})


def draw_problem(row_count, n_qubits, layer_count=LAYER_COUNTS["RY-RZ-CX"]):
    X = draw_rows(row_count, n_qubits)
    return X, 1.0 * (X[:, 0] > 0), np.random.default_rng(0).normal(size=(layer_count, 2, n_qubits))


def set_up_gradient(X, y, weights):
    kernel = build_trainable_kernel(weights)

    def compute_gradient():
        value, gradient = compute_loss_gradient(kernel, X, y)
        return np.concatenate([[value], gradient["weights"]["w"].ravel(), gradient["scale"]])

    return compute_gradient


def set_up_jax(function_name, *arguments):
    return getattr(import_module("jax_peer"), function_name)(*arguments)


def generate_jax_cases():
    for name, X in (
        ("RY-RZ-CX", draw_rows(200, 6)),
        ("IQP", draw_rows(200, 4)),
        ("RY-RZ-CX", draw_rows(200, 10)),
    ):
        ours = bind_setup(FidelityKernel, X, build_user_circuit(name, X.shape[1]))
        peers = {"JAX": partial(set_up_jax, "set_up_matrix", name, X)}
        ratio = 3 if X.shape[1] < 10 else 10
        label = f"Exact kernel, {name}"
        yield Case(label, format_shape(X), ours, peers, ratio, repeats_slow_calls=True)
    for shape, ratio in (((200, 6), 2), ((200, 10), 10), ((100, 13), 10)):
        problem = draw_problem(*shape)
        ours = partial(set_up_gradient, *problem)
        peers = {"JAX": partial(set_up_jax, "set_up_gradient", *problem)}
        size = format_shape(problem[0])
        yield Case("Loss and gradient", size, ours, peers, ratio, repeats_slow_calls=True)


def generate_weight_cases():
    for X, y, weights in (draw_problem(200, 5, 1), draw_problem(200, 10, 15)):
        label, ours = f"Gradient, {weights.size} weights", partial(set_up_gradient, X, y, weights)
        peers = {"our matrix": bind_setup(build_trainable_kernel, X, weights)}
        yield Case(label, format_shape(X), ours, peers, 1 / MAX_GRADIENT_COST, tolerance=None)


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


def generate_trainer_cases():
    """Each trainer starts at θ = 0.1, and stops within 5% of the loss at θ = π/2."""
    X, labels = draw_cosets(7, 60, 0.1, 0)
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
            for name in ("SPSA", "COBYLA")
        }
        if label == "alignment":
            peers = {
                f"sQUlearn, {name}": ExternalSetup("training_peers:set_up_squlearn", name, *problem)
                for name in ("Adam", "LBFGSB")
            }
        ours = partial(set_up_training, kernel, X, y, loss, target)
        yield Case(f"Training to one {label} loss", "60 rows, 7 qubits", ours, peers, 100)


def generate_cases():
    yield from (*generate_jax_cases(), *generate_weight_cases(), *generate_trainer_cases())
