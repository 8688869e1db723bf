"""Properties that hold for every one-class model."""

import pickle
import re

import numpy as np
import pytest
from sklearn.base import clone
from support import LineDevice, ry_map

from qklab import (
    AnomalyDetector,
    Device,
    FidelityKernel,
    ProjectedKernel,
    QuantumOneClassSVM,
    RandomizedKernel,
    VariableSubsampling,
    dry_run,
    metered,
)

MODEL_NAMES = ["dual", "primal", "shared", "rotated", "detector"]
KERNELS = {"fidelity": FidelityKernel, "projected": ProjectedKernel, "randomized": RandomizedKernel}
all_models = pytest.mark.parametrize("name", MODEL_NAMES)


def create_model(name, kernel_class=FidelityKernel, random_state=0, **kernel_options):
    """Return a model that flags a share 0.1."""
    if name == "detector":
        return AnomalyDetector(contamination=0.1, random_state=random_state, **kernel_options)
    kernel = kernel_class(**kernel_options)
    if name in ("dual", "primal"):
        return QuantumOneClassSVM(kernel, solver=name, n_landmarks=8, random_state=random_state)
    sizes = {"n_estimators": 2, "min_samples": 5, "max_samples": 10}
    svm = QuantumOneClassSVM(kernel)
    return VariableSubsampling(svm, rotate=name == "rotated", random_state=random_state, **sizes)


def draw_rows(row_count, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, 2))


def generate_degenerate_tables(seed):
    rng = np.random.default_rng(seed)
    yield rng.integers(2, size=(120, 3)).astype(float)
    yield rng.poisson(0.3, (90, 1)).astype(float)
    yield np.full((10, 2), rng.normal())
    yield rng.normal(size=(4, 2)).repeat([40, 25, 10, 1], axis=0)
    yield np.column_stack([rng.normal(size=60), np.full(60, 5e4)])


@all_models
@pytest.mark.parametrize("shots", [None, 100])
@pytest.mark.parametrize("kernel_name", KERNELS)
def test_flagged_share_is_bounded_on_degenerate_data(name, kernel_name, shots):
    seed = list(KERNELS).index(kernel_name)
    for X in generate_degenerate_tables(seed):
        model = create_model(name, KERNELS[kernel_name], seed, shots=shots).fit(X)
        flags = model.predict(X)
        assert np.sum(flags == -1) <= 0.1 * len(X) + 2
        _, indices = np.unique(X[:, 0], return_index=True)
        assert [model.predict(X[[i]])[0] for i in indices[:4]] == flags[indices[:4]].tolist()


@all_models
def test_training_rows_on_backend_are_not_measured_again(name):
    X = draw_rows(3).repeat([6, 4, 2], axis=0)
    model = create_model(name, shots=50, backend=LineDevice()).fit(X)
    with metered() as meter:
        assert np.sum(model.predict(X) == -1) <= 0.1 * len(X) + 2
    assert meter.cost.shots == 0


@all_models
@pytest.mark.parametrize("shots", [None, 100])
@pytest.mark.parametrize("kernel_name", KERNELS)
def test_scores_ignore_order_batching_pickling_and_dry_run(name, kernel_name, shots):
    X = draw_rows(40, list(KERNELS).index(kernel_name))
    model = create_model(name, KERNELS[kernel_name], shots=shots)
    expected = clone(model).fit(X[:30]).decision_function(X)
    dry_run(model.fit, X[:30])
    assert not hasattr(model, "offset_")
    model.fit(X[:30])
    dry_run(model.fit_predict, X[10:])
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(restored.decision_function(X[::-1])[::-1], expected, atol=1e-9)
    single = [model.decision_function([row])[0] for row in X[27:33]]
    np.testing.assert_allclose(single, expected[27:33], atol=1e-9)


@pytest.mark.parametrize("name", ["shared", "rotated", "detector"])
def test_scores_and_cost_ignore_n_jobs(name):
    X, new_rows = draw_rows(40), draw_rows(10, 1)
    serial, parallel = (create_model(name, shots=100).set_params(n_jobs=n).fit(X) for n in (1, 2))
    np.testing.assert_array_equal(parallel.score_samples(new_rows), serial.score_samples(new_rows))
    assert parallel.cost_ == serial.cost_ and serial.cost_.shots > 0


@all_models
def test_dry_run_on_backend_bounds_cost_and_leaves_no_placeholders(name):
    X, model = draw_rows(10), create_model(name, shots=200, backend="aer")
    expected = clone(model).fit(X)
    cost = dry_run(model.fit, X)
    np.testing.assert_array_equal(model.fit(X).score_samples(X), expected.score_samples(X))
    assert cost.shots >= model.cost_.shots == expected.cost_.shots > 0


@all_models
def test_failed_refit_keeps_first_model(name):
    device = LineDevice()
    model = create_model(name, shots=50, backend=device).fit(draw_rows(8))
    attributes = dict(vars(model))
    device.fail_on_job = device.attempts + 1
    with pytest.raises(Exception, match="the job failed"):
        model.fit(draw_rows(9, 1)[:, :1])
    assert vars(model).keys() == attributes.keys()
    assert all(getattr(model, key) is value for key, value in attributes.items())


@all_models
def test_unseeded_refit_with_store_submits_nothing(name, tmp_path):
    backend, X = LineDevice(), draw_rows(12)
    device = Device(backend, store=tmp_path, shot_budget=10**6)
    circuit_counts = []
    for _ in range(2):
        create_model(name, random_state=None, shots=20, backend=device).fit(X)
        circuit_counts.append(backend.n_circuits)
    assert circuit_counts[1] == circuit_counts[0] > 0


@all_models
def test_fit_over_budget_is_refused_before_first_shot(name, tmp_path):
    backend, X = LineDevice(), draw_rows(12)

    def fit_with_budget(shot_budget):
        device = Device(backend, store=tmp_path, shot_budget=shot_budget)
        return create_model(name, random_state=None, shots=20, backend=device).fit(X)

    with pytest.raises(Exception, match="shot_budget") as error:
        fit_with_budget(600)
    assert backend.n_circuits == 0
    sufficient = max(int(n.replace(",", "")) for n in re.findall(r"\d[\d,]*", str(error.value)))
    fit_with_budget(sufficient)
    assert 600 < 20 * backend.n_circuits <= sufficient


@pytest.mark.parametrize("name", ["dual", "primal", "shared"])
@pytest.mark.parametrize("n_features", [129, 784, 10_000])
def test_column_limit_is_checked_before_building_circuit(name, n_features, monkeypatch):
    monkeypatch.delattr("qiskit.circuit.QuantumCircuit.rzz")
    with pytest.raises(ValueError, match="128"):
        create_model(name).fit(np.random.default_rng(0).normal(size=(20, n_features)))


@pytest.mark.parametrize("name", ["dual", "primal", "shared", "rotated"])
@pytest.mark.parametrize("scale", [3e-3, 1e-4, 1e-6, 1e-9])
def test_flagged_share_is_bounded_at_any_scale(name, scale):
    X = np.random.default_rng(0).normal(size=(200, 3))
    is_flagged = create_model(name, feature_map=ry_map, scale=scale).fit_predict(X) == -1
    assert is_flagged.sum() <= 22
    if scale >= 1e-4:
        radii = np.linalg.norm(X, axis=1)
        assert is_flagged.sum() >= 15 and radii[is_flagged].mean() > 1.3 * radii.mean()
