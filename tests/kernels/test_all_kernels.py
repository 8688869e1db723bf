"""Properties of every kernel on every execution path."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from qiskit.circuit import Gate, ParameterVector, QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping, zz_feature_map
from qiskit.quantum_info import Pauli, Statevector
from qiskit_aer import AerSimulator
from qiskit_machine_learning.algorithms import QSVC, PegasosQSVC
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.kernels import FidelityStatevectorKernel
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from support import LineDevice, qiskit_kernel, record_prepared_states, ry_kernel, ry_map

from qklab import (
    Device,
    FidelityKernel,
    ProjectedKernel,
    QuantumOneClassSVM,
    RandomizedKernel,
    amplitude_map,
    concentration,
    effective_rank,
    iqp_map,
    noisy_simulator,
    target_alignment,
)

ESTIMATORS = {
    "inversion": FidelityKernel,
    "swap": partial(FidelityKernel, test="swap"),
    "randomized": RandomizedKernel,
}
KERNELS = ESTIMATORS | {
    "haar": partial(RandomizedKernel, bases="haar", n_bases=6),
    "projected": ProjectedKernel,
}
every_estimator = pytest.mark.parametrize("create_kernel", ESTIMATORS.values(), ids=ESTIMATORS)
every_kernel = pytest.mark.parametrize("create_kernel", KERNELS.values(), ids=KERNELS)
X = np.random.default_rng(0).normal(size=(12, 2)) / 2
FRAME = pd.DataFrame(X, columns=["a", "b"])
SHOTS = 2500
FIVE_ERRORS = 5 / np.sqrt(SHOTS)  # no estimate's standard error is above 1/√shots


@every_kernel
@pytest.mark.parametrize("backend", [None, AerSimulator()], ids=["shots", "aer"])
def test_sampled_matrix_matches_exact(create_kernel, backend):
    exact = create_kernel(random_state=0)(X[:5])
    kernel = create_kernel(shots=SHOTS, backend=backend, random_state=0)
    sampled = kernel(X[:5])
    assert (sampled == sampled.T).all()
    assert 0 < np.abs(sampled - exact).max() < FIVE_ERRORS
    assert kernel.cost_.shots == SHOTS * kernel.cost_.circuits > 0
    np.testing.assert_allclose(kernel(X[:1], X[1:5]), exact[:1, 1:], atol=FIVE_ERRORS)


@every_kernel
def test_shot_noise_is_independent_of_batch(create_kernel):
    kernel = create_kernel(shots=100, random_state=0)
    expected_matrix = kernel(X)
    np.testing.assert_allclose(
        kernel(X[[7, 2]], X[::-1]), expected_matrix[[7, 2], ::-1], atol=1e-13
    )
    assert np.abs(create_kernel(shots=100, random_state=1)(X) - expected_matrix).max() > 0.01


@pytest.mark.parametrize(
    "gate",
    [g for g in get_standard_gate_name_mapping().values() if isinstance(g, Gate) and g.params],
    ids=lambda gate: gate.name,
)
def test_aer_binds_every_standard_gate(gate):
    circuit, x = QuantumCircuit(2), ParameterVector("x", 1)
    circuit.x(0)
    circuit.u(1.0, 0.7, 0, 1)
    circuit.append(gate.base_class(*[x[0]] * len(gate.params)), range(gate.num_qubits))
    rows = np.array([[np.pi / 3], [np.pi / 2], [np.pi]])
    for create_kernel in ESTIMATORS.values():
        sampled = create_kernel(circuit, shots=900, backend="aer", random_state=0)(rows)
        np.testing.assert_allclose(sampled, qiskit_kernel(circuit, rows), atol=5 / 30)


@every_estimator
@pytest.mark.parametrize("backend", [None, "aer"])
def test_amplitude_encoding(create_kernel, backend):
    kernel = create_kernel(amplitude_map, shots=SHOTS, backend=backend, random_state=0)
    assert kernel([[1, 0], [0.6, 0.8]])[0, 1] == pytest.approx(0.36, abs=FIVE_ERRORS)
    with pytest.raises(ValueError, match="Row 2 is all zeros"):
        kernel([[1, 0], [0.6, 0.8], [0, 0]])


def test_raw_feature_vector_is_simulated():
    assert FidelityKernel(raw_feature_vector)([1, 0], [0.6, 0.8]) == pytest.approx(0.36)


@every_estimator
def test_device_receives_native_gates(create_kernel):
    device, rows = LineDevice(), [[0, 0], [np.pi / 2, 0]]
    matrix = create_kernel(ry_map, shots=SHOTS, backend=device, random_state=0)(rows)
    assert matrix[0, 1] == pytest.approx(0.5, abs=FIVE_ERRORS)
    assert device.n_circuits > 0


def test_projected_kernel_matches_qiskit():
    states = [Statevector(iqp_map(2).assign_parameters(row)) for row in X]
    bloch = np.array(
        [[s.expectation_value(Pauli(p), [q]).real for p in "XYZ" for q in (0, 1)] for s in states]
    )
    kernel = ProjectedKernel(gamma=0.7, scale=1)
    expected = np.exp(-0.7 * ((bloch[:, None] - bloch) ** 2).sum(axis=-1))
    np.testing.assert_allclose(kernel(X), expected, atol=1e-12)
    assert kernel.cost_.circuits == 3 * len(X)


@every_kernel
def test_matrix_survives_clone_and_pickle(create_kernel):
    kernel = create_kernel(iqp_map(2, 2), scale=0.5, shots=100, random_state=3)
    for cloned in (clone(kernel), pickle.loads(pickle.dumps(kernel))):
        np.testing.assert_array_equal(cloned(pd.DataFrame(X)), kernel(X))


@every_kernel
@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, ([[np.nan, 1]],), "NaN"),
        ({}, (X, [[np.inf, 1]]), "infinity"),
        ({}, (np.empty((0, 2)),), "0 sample"),
        ({}, (X, [[1, 2, 3]]), "Y has 3"),
        ({"feature_map": ry_map(3)}, (X,), "3 parameters"),
        ({"feature_map": "zz"}, (X,), "feature_map"),
        ({"shots": 0}, (X,), "shots"),
        ({"shots": 10.5}, (X,), "shots"),
        ({"scale": -1}, (X,), "scale"),
        ({"backend": "manila"}, (X,), "Unknown backend"),
        ({"random_state": "a"}, (X,), "random_state"),
        ({"scale": [1, 2, 3]}, (X,), "scale has shape"),
        ({"scale": "wide"}, (X,), "scale"),
        ({"weights": {"w": [1]}}, (X,), "weights names 'w'"),
        ({"simulator": "tensor"}, (X,), "simulator"),
        ({}, (X * 1j,), "Complex data"),
        ({}, (FRAME, FRAME[["b", "a"]]), r"\['a', 'b'\].*\['b', 'a'\]"),
        ({}, (np.zeros((2, 784)),), "at most 128"),
    ],
)
def test_kernel_rejects_invalid_input(create_kernel, settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        create_kernel(**settings)(*arguments)


@every_estimator
def test_kernel_in_third_party_estimators(create_kernel):
    kernel, labels, new = create_kernel(ry_map), X[:, 0] > 0, X[:4] + 0.1
    expected = SVC(kernel=ry_kernel).fit(X, labels).decision_function(new)
    for model in (SVC(kernel=kernel), QSVC(quantum_kernel=kernel)):
        np.testing.assert_allclose(model.fit(X, labels).decision_function(new), expected, atol=1e-6)
    np.testing.assert_allclose(
        KernelPCA(2, kernel=kernel).fit(X).transform(new),
        KernelPCA(2, kernel="precomputed").fit(ry_kernel(X, X)).transform(ry_kernel(new, X)),
        atol=1e-9,
    )


def test_svm_accepts_third_party_kernel():
    reference = QuantumOneClassSVM(FidelityStatevectorKernel(feature_map=ry_map(2))).fit(X)
    model = QuantumOneClassSVM(FidelityKernel(ry_map)).fit(X)
    np.testing.assert_allclose(
        reference.score_samples(X + 1), model.score_samples(X + 1), atol=1e-6
    )


def test_diagnostics_match_closed_forms():
    labels = np.array(["a", "a", "a", "b"])
    ideal = np.equal.outer(labels, labels).astype(float)
    assert target_alignment(ideal, labels) == pytest.approx(1)
    assert target_alignment(np.eye(4), labels) == pytest.approx(1 / np.sqrt(3))
    assert target_alignment(np.ones((4, 4)), labels) == 0
    assert concentration(ideal) == pytest.approx(0.25)
    assert [effective_rank(np.eye(4)), effective_rank(np.ones((4, 4)))] == pytest.approx([4, 1])


@every_kernel
def test_unseeded_kernel_draws_new_shots(create_kernel):
    kernel = create_kernel(ry_map, shots=100)
    assert not np.array_equal(kernel(X), kernel(X))


@every_estimator
@pytest.mark.parametrize("backend", [None, "aer"])
def test_amplitude_encoding_of_complex_rows(create_kernel, backend):
    states = np.array([[1, 1j, 0], [1, -1j, 0], [1, 1, 2j]])
    unit = states / np.linalg.norm(states, axis=1, keepdims=True)
    kernel = create_kernel(amplitude_map, shots=backend and SHOTS, backend=backend, random_state=0)
    tolerance = FIVE_ERRORS if backend else 1e-12
    np.testing.assert_allclose(kernel(states), np.abs(unit.conj() @ unit.T) ** 2, atol=tolerance)
    np.testing.assert_allclose(
        kernel([[1, 0, 0]], states)[0], [1 / 2, 1 / 2, 1 / 6], atol=tolerance
    )


@every_estimator
@pytest.mark.parametrize("backend", [None, "aer"])
def test_weights_and_column_scales_match_bound_circuit(create_kernel, backend):
    circuit, weights = ry_map(2), ParameterVector("w", 2)
    circuit.crx(weights[0] * circuit.parameters[0], 0, 1)
    circuit.rzz(weights[1], 0, 1)
    settings = {"weights": {"w": [0.7, -1.2]}, "scale": [0.5, 2.0], "random_state": 0}
    kernel = create_kernel(circuit, shots=backend and SHOTS, backend=backend, **settings)
    expected = qiskit_kernel(circuit.assign_parameters({weights: [0.7, -1.2]}), X[:4] * [0.5, 2])
    np.testing.assert_allclose(kernel(X[:4]), expected, atol=FIVE_ERRORS if backend else 1e-12)


def test_auto_scale_is_fitted_on_training_rows():
    kernel, rescaled = FidelityKernel(scale="auto"), X * [1e4, 1e-3] + [7, -2]
    np.testing.assert_allclose(kernel(rescaled), kernel(X), atol=1e-7)
    np.testing.assert_allclose(kernel(X[:2], X), kernel(X)[:2], atol=1e-12)


@every_kernel
@pytest.mark.parametrize("backend", [None, noisy_simulator(0.05, 0.02)], ids=["ideal", "noisy"])
def test_standard_error_coverage(create_kernel, backend):
    kernel = create_kernel(iqp_map(2, 2), shots=1000, backend=backend)
    # Only the shots change between calls: an unseeded kernel keeps its bases.
    errors = kernel.compute_standard_error(X)
    matrices = np.array([kernel(X) for _ in range(40)])
    i, j = np.tril_indices(len(X), -1)
    deviations = np.abs(matrices - matrices.mean(axis=0))[:, i, j] / errors[i, j]
    assert 0.88 < np.mean(deviations < 1.96) < 0.995
    assert not create_kernel(iqp_map(2, 2)).compute_standard_error(X).any()


def test_auto_scale_is_independent_of_row_order():
    rows = np.random.default_rng(0).normal(3, 1, size=(400, 5))
    kernel = FidelityKernel(scale="auto", shots=50, random_state=0)
    np.testing.assert_array_equal(kernel(rows[::-1])[::-1, ::-1], kernel(rows))


def test_pairwise_calls_on_remote_backend_are_refused(tmp_path):
    backend = LineDevice()
    backend.is_remote = True
    kernel = FidelityKernel(ry_map, backend=Device(backend, 10**6, tmp_path))
    with pytest.raises(ValueError, match="KernelTransformer"):
        KernelPCA(2, kernel=kernel).fit(X)
    assert backend.jobs == []


def test_grid_search_over_feature_maps():
    # scikit-learn converts the candidates to an array, which fails for circuits themselves.
    circuit = zz_feature_map(2)
    candidates = [ry_map, lambda n_features: circuit]
    search = GridSearchCV(SVC(kernel=FidelityKernel()), {"kernel__feature_map": candidates}, cv=2)
    assert search.fit(X, X[:, 0] > 0).best_params_["kernel__feature_map"] is ry_map


def test_grid_search_prepares_each_state_once(monkeypatch):
    prepared = record_prepared_states(monkeypatch)
    GridSearchCV(SVC(kernel=FidelityKernel(ry_map)), {"C": [1, 2, 4]}, cv=3).fit(X, X[:, 0] > 0)
    assert sum(prepared) == len(X)


def test_pegasos_matches_qiskit_kernel():
    def compute_decisions(kernel):
        model = PegasosQSVC(quantum_kernel=kernel, C=10, num_steps=20, seed=0)
        return model.fit(X, X[:, 0] > 0).decision_function(X[:4] + 0.1)

    expected = compute_decisions(FidelityStatevectorKernel(feature_map=ry_map(2)))
    np.testing.assert_allclose(compute_decisions(FidelityKernel(ry_map)), expected, atol=1e-10)
