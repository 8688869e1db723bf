"""Invariants of every adaptation estimator across kernels, batches, dry runs and budgets."""

import pickle
import re
from functools import partial

import numpy as np
import pytest
from adaptation.reference import draw_domains
from joblib import parallel_config
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from support import LineDevice, ry_kernel, ry_map

from qklab import (
    TCA,
    Device,
    FidelityKernel,
    LinearAlgebraQTCA,
    ProjectedKernel,
    QuantumLSSVC,
    VariationalQTCA,
    amplitude_map,
    dry_run,
    metered,
)
from qklab.storage.ledger import BudgetError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, DOMAINS = draw_domains(24, 2)
Y = np.arange(24) % 3
QUERIES = draw_domains(20, 2, seed=1)[0]
MODEL_CLASSES = [TCA, LinearAlgebraQTCA, VariationalQTCA, QuantumLSSVC]
SAMPLED_KERNEL = FidelityKernel(ry_map(2), shots=2000)
SAMPLED_MODELS = [
    TCA(kernel=SAMPLED_KERNEL),
    TCA(kernel=ProjectedKernel(ry_map(2), shots=500), n_landmarks=8, whiten=True),
    LinearAlgebraQTCA(kernel=SAMPLED_KERNEL),
    VariationalQTCA(kernel="rbf", shots=500, max_iter=10),
    QuantumLSSVC(shots=200),
    QuantumLSSVC(kernel=SAMPLED_KERNEL, shots=200),
]


def fit_model(model, rows=X):
    if isinstance(model, QuantumLSSVC):
        return model.fit(rows, Y[: len(rows)])
    return model.fit(rows, sample_domain=DOMAINS[: len(rows)])


def get_output_method(model):
    return model.decision_function if isinstance(model, QuantumLSSVC) else model.transform


def apply_model(model, rows=QUERIES):
    return get_output_method(model)(rows)


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize("model", SAMPLED_MODELS)
def test_output_ignores_order_batching_and_pickling(model, seed):
    model = fit_model(clone(model).set_params(random_state=seed))
    expected = apply_model(model)
    assert apply_model(model, QUERIES[::-1])[::-1] == pytest.approx(expected, abs=1e-9)
    batches = [apply_model(model, batch) for batch in np.split(QUERIES, [1, 8])]
    assert np.vstack(batches) == pytest.approx(expected, abs=1e-9)
    assert np.array_equal(apply_model(pickle.loads(pickle.dumps(model))), expected)


@pytest.mark.parametrize("model", SAMPLED_MODELS)
def test_dry_run_leaves_model_unchanged(model):
    model = clone(model).set_params(random_state=0)
    expected = apply_model(fit_model(clone(model)))
    cost = dry_run(model.fit, X, Y)
    assert not hasattr(model, "n_features_in_")
    assert np.array_equal(apply_model(fit_model(model)), expected)
    dry_run(model.fit, X[:12], Y[:12])
    assert (cost + dry_run(get_output_method(model), QUERIES)).shots > 0
    assert np.array_equal(apply_model(model), expected)


@pytest.mark.parametrize("model", SAMPLED_MODELS[:1] + SAMPLED_MODELS[3:5])
def test_cross_validation_ignores_n_jobs(model):
    model = clone(model).set_params(random_state=0)
    if isinstance(model, TCA):
        model = make_pipeline(model, LinearDiscriminantAnalysis())
    predict = partial(cross_val_predict, model, X, Y, cv=2, method="decision_function")
    with parallel_config("threading"):
        assert predict(n_jobs=2) == pytest.approx(predict(), abs=1e-9)


@pytest.mark.parametrize("model_class", MODEL_CLASSES[:3])
def test_dry_run_with_whitening_returns_kernel_cost(model_class):
    model = model_class(2, kernel=ProjectedKernel(shots=100, backend="aer"), whiten=True)
    assert dry_run(model.fit, np.repeat(X[:2], 4, axis=0)).shots >= 2 * 3 * 100


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
def test_failed_refit_keeps_previous_model(model_class):
    model = fit_model(model_class(kernel=ry_kernel, random_state=0))
    expected = apply_model(model)
    model.set_params(kernel=lambda X, Y: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit_model(model, np.hstack([X, X])[:12])
    assert np.array_equal(apply_model(model), expected)


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
def test_precomputed_kernel_matches_callable(model_class):
    expected = apply_model(fit_model(model_class(kernel=ry_kernel, random_state=0)))
    model = fit_model(model_class(kernel="precomputed", random_state=0), ry_kernel(X, X))
    assert apply_model(model, ry_kernel(QUERIES, X)) == pytest.approx(expected, abs=1e-6)
    assert model.__sklearn_tags__().input_tags.pairwise


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
def test_complex_rows_match_state_fidelities(model_class):
    states = np.random.default_rng(0).normal(size=(30, 8)).view(complex)
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    fidelities = np.abs(states.conj() @ states[:24].T) ** 2
    exact = {"shots": None} if model_class is LinearAlgebraQTCA else {}
    create_model = partial(model_class, random_state=0, **exact)
    reference = fit_model(create_model(kernel="precomputed"), fidelities[:24])
    model = fit_model(create_model(kernel=FidelityKernel(amplitude_map(4))), states[:24])
    expected = apply_model(reference, fidelities[24:])
    assert apply_model(model, states[24:]) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(ValueError, match="Complex data"):
        fit_model(create_model(), states[:24])


def test_lssvc_with_kernel_solves_the_dual_system():
    K, targets = rbf_kernel(X), np.where(Y == 0, 1.0, -1)
    scale = np.trace(K) / 24 - K.mean()
    system = np.block([[0, np.ones(24)], [np.ones((24, 1)), K / scale + np.eye(24) / 2]])
    solution = np.linalg.solve(system, np.append(0, targets))
    expected = solution[0] + rbf_kernel(QUERIES, X) / scale @ solution[1:]
    model = QuantumLSSVC(kernel=rbf_kernel, xi=2).fit(X, targets)
    assert model.decision_function(QUERIES) == pytest.approx(expected, abs=0.02)


def test_unseeded_landmarks_reuse_stored_counts(tmp_path):
    backend = LineDevice()
    kernel = FidelityKernel(ry_map(2), shots=50, backend=Device(backend, 10**6, tmp_path))
    fit_model(TCA(kernel=kernel, n_landmarks=4), X[:10])
    circuit_count = sum(map(len, backend.jobs))
    fit_model(TCA(kernel=kernel, n_landmarks=4), X[:10])
    assert sum(map(len, backend.jobs)) == circuit_count > 0


@pytest.mark.parametrize(
    "create_model",
    [
        lambda device: TCA(
            kernel=FidelityKernel(ry_map(2), shots=50, backend=device), n_landmarks=3
        ),
        lambda device: LinearAlgebraQTCA(1, kernel=FidelityKernel(ry_map(2), backend=device)),
        lambda device: LinearAlgebraQTCA(
            1, kernel="rbf", clock_bits=3, shots=10**5, backend=device
        ),
        lambda device: VariationalQTCA(1, max_iter=2, shots=50, backend=device),
        lambda device: QuantumLSSVC(shots=5000, clock_bits=3, backend=device),
    ],
)
def test_fit_checks_whole_budget_first(create_model, tmp_path):
    rows, labels, domains = X[:4], [0, 1, 1, 0], [1, 1, -1, -1]

    def fit_with_budget(budget):
        model = create_model(Device("aer", budget, tmp_path)).set_params(random_state=0)
        arguments = (labels,) if isinstance(model, QuantumLSSVC) else (None, domains)
        return model.fit(rows, *arguments)

    with metered() as meter, pytest.raises(BudgetError) as error:
        fit_with_budget(1)
    assert meter.cost.shots == 0
    required = int(re.search(r"Raise it to ([0-9,]+)", str(error.value))[1].replace(",", ""))
    with metered() as meter, pytest.raises(BudgetError):
        fit_with_budget(required - 1)
    assert meter.cost.shots == 0
    fit_with_budget(required)
    fit_with_budget(required)  # The exhausted budget covers a refit from the store.


def test_lssvc_predicts_in_one_job_under_budget(tmp_path):
    device = Device("aer", 60_000, tmp_path)
    model = QuantumLSSVC(shots=2000, clock_bits=3, backend=device).fit(X[:3], [0, 1, 1])
    with metered() as meter:
        scores = model.decision_function(QUERIES)
    assert (meter.cost.jobs, meter.cost.circuits) == (1, 20)
    assert np.array_equal(model.decision_function(QUERIES[::-1])[::-1], scores)
    with metered() as meter, pytest.raises(BudgetError):
        model.predict(QUERIES + 1)
    assert meter.cost.shots == 0


def test_qpca_clock_follows_format_1_counts(tmp_path):
    rows, domains = np.random.default_rng(0).normal(size=(4, 2)), [1, 1, -1, -1]
    device = Device("aer", 10**6, tmp_path)
    model = LinearAlgebraQTCA(1, shots=20_000, backend=device, random_state=0)
    emulated = clone(model).set_params(backend=None).fit(rows, sample_domain=domains)
    stored_bits = emulated.resources_.qpca_bits + 1
    expected = clone(model).set_params(qpca_bits=stored_bits).fit(rows, sample_domain=domains)
    for path in tmp_path.glob("counts/*/*.npz"):
        with np.load(path) as block:
            arrays = {name: block[name] for name in block if name != "format"}
        np.savez(path, **arrays)
    device.shot_budget = 0
    model.fit(rows, sample_domain=domains)
    assert model.resources_.qpca_bits == stored_bits
    np.testing.assert_array_equal(model.eigenvalues_, expected.eigenvalues_)
