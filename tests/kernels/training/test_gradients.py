import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from random_circuits import build_random_circuit, compute_central_differences
from scipy.optimize import minimize
from sklearn.base import clone
from support import ry_kernel, ry_map

from qklab import (
    FidelityKernel,
    ProjectedKernel,
    RandomizedKernel,
    amplitude_map,
    compute_loss_gradient,
    dry_run,
    target_alignment,
)
from qklab.kernels.encoding import InputScale
from qklab.kernels.training.losses import resolve_loss

X = np.random.default_rng(0).uniform(-1, 1, (11, 2))
y = np.arange(11) % 2


def compute_asymmetric_loss(matrix, y):
    coefficients = np.arange(matrix.size).reshape(matrix.shape) % 5 / 10
    return np.sum(coefficients * matrix**2), 2 * coefficients * matrix


def assert_gradient_matches_differences(kernel, X, y, loss):
    """The reference differentiates the kernel's ordinary call, which has no adjoint pass."""
    value, gradient = compute_loss_gradient(kernel, X, y, loss=loss)

    def compute_loss(**changes):
        return resolve_loss(loss)(clone(kernel).set_params(**changes)(X), y)[0]

    assert value == pytest.approx(compute_loss(), abs=1e-9)
    tolerance = 1e-3 if loss == "svc" else 1e-6  # LIBSVM solves in single precision
    expected = compute_central_differences(lambda scale: compute_loss(scale=scale), kernel.scale)
    np.testing.assert_allclose(gradient["scale"], expected, tolerance, tolerance)
    for name, values in (kernel.weights or {}).items():
        expected = compute_central_differences(
            lambda point, name=name: compute_loss(weights=kernel.weights | {name: point}), values
        )
        np.testing.assert_allclose(gradient["weights"][name], expected, tolerance, tolerance)


@pytest.mark.parametrize("kernel_class", [FidelityKernel, ProjectedKernel])
@pytest.mark.parametrize("loss", ["alignment", "svc", "mmd", compute_asymmetric_loss])
@settings(max_examples=4, deadline=None, derandomize=True)
@given(n_qubits=st.integers(2, 4), seed=st.integers(0, 2**32))
def test_loss_gradient_random_circuit_matches_differences(kernel_class, loss, n_qubits, seed):
    columns, weights, bias = ParameterVector("m", 2), ParameterVector("z", 2), Parameter("a")
    circuit = build_random_circuit(n_qubits, 15, [*columns, *weights, bias], seed)
    circuit.compose(ry_map(2).assign_parameters(columns), [0, 1], inplace=True)
    kernel = kernel_class(circuit, scale=[0.7, -1.2], weights={"z": [0.3, -0.8], "a": [0.5]})
    assert_gradient_matches_differences(kernel, X, y, loss)


@pytest.mark.parametrize("kernel_class", [FidelityKernel, ProjectedKernel])
@pytest.mark.parametrize("imaginary_unit", [0, 1j])
def test_loss_gradient_amplitude_map_matches_differences(kernel_class, imaginary_unit):
    rows = np.random.default_rng(0).normal(size=(11, 3, 2)) @ [1, imaginary_unit]
    kernel = kernel_class(amplitude_map, scale=[0.5, 1, 2])
    assert_gradient_matches_differences(kernel, rows, np.arange(11) % 3, "alignment")


def test_loss_gradient_automatic_scale_matches_differences():
    scale = InputScale.fit(X)

    def compute_loss(factors):
        return -target_alignment(FidelityKernel(scale=InputScale(factors, scale.center))(X), y)

    value, gradient = compute_loss_gradient(FidelityKernel(scale="auto"), X, y)
    assert value == pytest.approx(compute_loss(scale.factors))
    expected = compute_central_differences(compute_loss, scale.factors)
    np.testing.assert_allclose(gradient["scale"], expected, atol=1e-8)


def test_loss_gradient_ignores_singularity_at_zero_input():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x") ** 0.5, 0)
    kernel = FidelityKernel(circuit, scale=[2.0])
    assert_gradient_matches_differences(kernel, [[0], [1], [2], [4]], [0, 0, 1, 1], "alignment")


def test_svc_loss_equals_dual_optimum():
    signs = 2 * y - 1
    hessian = ry_kernel(X, X) * np.outer(signs, signs)
    expected = -minimize(
        lambda alphas: alphas @ hessian @ alphas / 2 - alphas.sum(),
        np.zeros(len(X)),
        bounds=[(0, 1)] * len(X),
        constraints={"type": "eq", "fun": lambda alphas: alphas @ signs},
        tol=1e-12,
    ).fun
    value, _ = compute_loss_gradient(FidelityKernel(ry_map), X, y, loss="svc")
    assert value == pytest.approx(expected, abs=1e-6)


def test_mmd_loss_equals_gap_over_variance_of_features():
    features = np.hstack([np.cos(X[:, :1]), np.sin(X[:, :1])])  # those of RY, up to a constant
    gap = features[y == 0].mean(axis=0) - features[y == 1].mean(axis=0)
    value, _ = compute_loss_gradient(FidelityKernel(ry_map), X[:, :1], 1 - 2 * y, loss="mmd")
    assert value == pytest.approx(gap @ gap / np.linalg.norm(np.cov(features.T, bias=True)))


def test_mmd_loss_prefers_informative_kernel_to_identity():
    rows, domains = np.random.default_rng(0).normal(size=(200, 1)), np.repeat([1, -1], 100)
    rows[100:] += 0.2
    informative, identity = np.exp(-((rows - rows.T) ** 2)), np.eye(200)
    assert resolve_loss("mmd")(informative, domains)[0] < resolve_loss("mmd")(identity, domains)[0]


def test_loss_gradient_dry_run_counts_one_matrix():
    assert dry_run(compute_loss_gradient, FidelityKernel(), X, y).circuits == 11 * 10 // 2


@pytest.mark.parametrize(
    ("kernel", "labels", "loss", "message"),
    [
        (FidelityKernel(shots=10), y, "alignment", "KernelTrainer"),
        (RandomizedKernel(), y, "alignment", "KernelTrainer"),
        (ry_kernel, y, "alignment", "kernel must be"),
        (FidelityKernel(), y, "hinge", "loss must be one of"),
        (FidelityKernel(), None, "alignment", "is None"),
        (FidelityKernel(), y[1:], "svc", "11 rows"),
        (FidelityKernel(), 0 * y, "svc", "one class"),
        (FidelityKernel(), X[:, 0], "svc", "continuous"),
        (FidelityKernel(), np.arange(11) % 3, "mmd", "2 domains"),
        (FidelityKernel(), y, lambda K, y: K.sum(), "must return"),
    ],
)
def test_loss_gradient_rejects_invalid_input(kernel, labels, loss, message):
    with pytest.raises(ValueError, match=message):
        compute_loss_gradient(kernel, X, labels, loss=loss)
