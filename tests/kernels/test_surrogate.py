import pickle

import numpy as np
import pytest
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Pauli, Statevector
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC
from support import LineDevice, record_prepared_states, ry_map

from qklab import (
    TCA,
    FidelityKernel,
    GaussianSurrogate,
    ProjectedKernel,
    QuantumOneClassSVM,
    RandomizedKernel,
    VariableSubsampling,
    amplitude_map,
    chebyshev_map,
    dry_run,
    hubregtsen_map,
    iqp_map,
)

X = np.random.default_rng(0).normal(size=(40, 3))


def differentiate_rows(function, row):
    return np.array([function(row + h) - function(row - h) for h in 1e-6 * np.eye(len(row))]) / 2e-6


def compute_fubini_study_metric(circuit, row):
    def prepare_state(values):
        return Statevector(circuit.assign_parameters(values)).data

    derivatives = differentiate_rows(prepare_state, row)
    phases = derivatives.conj() @ prepare_state(row)
    return (derivatives.conj() @ derivatives.T - np.outer(phases, phases.conj())).real


@pytest.mark.parametrize("kernel_class", [FidelityKernel, RandomizedKernel])
@pytest.mark.parametrize("simulator", ["statevector", "mps"])
def test_metric_is_fubini_study_metric(kernel_class, simulator):
    circuit, scale, rows = zz_feature_map(3), np.array([0.1, 2, 0.5]), X[:4]
    surrogate = GaussianSurrogate(kernel_class(circuit, scale=scale, simulator=simulator)).fit(rows)
    expected = np.mean([compute_fubini_study_metric(circuit, row * scale) for row in rows], axis=0)
    tolerance = 1e-5 if simulator == "statevector" else 1e-2
    actual = surrogate.metric_ / np.outer(scale, scale)
    np.testing.assert_allclose(actual, expected, atol=tolerance * expected.max())


def test_projected_metric_is_gamma_times_squared_jacobian():
    circuit, weights = hubregtsen_map(3, seed=None), np.linspace(-2, 2, 12)

    def project_row(row):
        state = Statevector(circuit.assign_parameters([*weights, *row]))
        return np.real([state.expectation_value(Pauli(p), [q]) for p in "XYZ" for q in range(3)])

    jacobians = [differentiate_rows(project_row, row) for row in X[:3]]
    kernel = ProjectedKernel(circuit, gamma=1e-5, weights={"w": weights})
    np.testing.assert_allclose(
        GaussianSurrogate(kernel).fit(X[:3]).metric_ / 1e-5,
        np.mean([jacobian @ jacobian.T for jacobian in jacobians], axis=0),
        atol=1e-6,
    )


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e6)])
def test_ry_map_gives_rbf_in_any_unit(unit, offset):
    circuit = ry_map(3)
    circuit.assign_parameters([x / unit for x in ParameterVector("y", 3)], inplace=True)
    rows = unit * X + offset
    surrogate = GaussianSurrogate(FidelityKernel(circuit)).fit(rows)
    np.testing.assert_allclose(surrogate(rows[:5], rows), rbf_kernel(X[:5], X, 0.25), atol=1e-5)


def test_wide_circuit_and_unused_column():
    rows = np.random.default_rng(0).normal(size=(2, 40))
    scale = np.r_[0, np.ones(39)]
    metric = GaussianSurrogate(FidelityKernel(ry_map, scale=scale)).fit(rows).metric_
    np.testing.assert_allclose(metric, np.diag(scale) / 4, atol=1e-4)


def test_amplitude_metric_matches_closed_form():
    row = np.array([300.0, 400.0])
    metric = GaussianSurrogate(FidelityKernel(amplitude_map)).fit([row]).metric_
    np.testing.assert_allclose(metric * 500**2, np.eye(2) - np.outer(row, row) / 500**2, atol=1e-6)


def test_rows_on_boundary_of_arccos_give_finite_metric():
    rows = X / np.abs(X).max(axis=0)
    assert np.isfinite(GaussianSurrogate(FidelityKernel(chebyshev_map)).fit(rows).metric_).all()


def test_fit_simulates_32_rows_and_never_uses_backend(monkeypatch):
    row_counts, device = record_prepared_states(monkeypatch), LineDevice()
    surrogate = GaussianSurrogate(FidelityKernel(ry_map, shots=10, backend=device, psd=True))
    assert dry_run(QuantumOneClassSVM(surrogate).fit, X).circuits == 0
    assert sum(row_counts) == 32 * 2 * 3
    surrogate.fit(X[::-1]), row_counts.clear()
    surrogate.kernel = None
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(surrogate))(X), rbf_kernel(X, X, 0.25), 1e-5
    )
    assert not row_counts and not device.jobs


def test_surrogate_is_fitted_on_estimator_training_rows():
    surrogate, new = GaussianSurrogate(FidelityKernel(iqp_map(3, 2), scale=0.3)), X[:5] + 1
    fitted = GaussianSurrogate(surrogate.kernel).fit(X)
    np.testing.assert_allclose(
        QuantumOneClassSVM(surrogate).fit(X).score_samples(new),
        QuantumOneClassSVM("precomputed").fit(fitted(X)).score_samples(fitted(new, X)),
    )
    assert SVC(kernel=fitted).fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.9
    with pytest.raises(NotFittedError, match="KernelTransformer"):
        SVC(kernel=surrogate).fit(X, X[:, 0] > 0)


def test_surrogate_in_ensemble_and_tca():
    surrogate, rows = GaussianSurrogate(FidelityKernel(ry_map)), np.vstack([X, X + 0.1, X - 0.1])

    def compute_rbf(left, right):
        return rbf_kernel(left, right, 0.25)

    for rotate in (False, True):
        actual, expected = (
            VariableSubsampling(QuantumOneClassSVM(kernel), rotate=rotate, random_state=0)
            .fit(rows)
            .score_samples(X + 1)
            for kernel in (surrogate, compute_rbf)
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-2, atol=1e-2)
    actual, expected = (TCA(2, kernel=k).fit_transform(X) for k in (surrogate, compute_rbf))
    np.testing.assert_allclose(np.abs(actual), np.abs(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("kernel", "rows", "message"),
    [(rbf_kernel, X, "kernel must be"), (FidelityKernel(amplitude_map), 1j * X, "Complex")],
)
def test_surrogate_rejects_invalid_input(kernel, rows, message):
    with pytest.raises(ValueError, match=message):
        GaussianSurrogate(kernel).fit(rows)
