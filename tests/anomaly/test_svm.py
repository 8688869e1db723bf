import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from qiskit.circuit.library import zz_feature_map
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.svm import OneClassSVM
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import LineDevice, ry_kernel, ry_map

from qklab import (
    FidelityKernel,
    ProjectedKernel,
    QuantumOneClassSVM,
    RandomizedKernel,
    VariableSubsampling,
    amplitude_map,
    metered,
)
from qklab.kernels.collapse import CollapsedKernelWarning

GRID_ROWS = np.linspace(0, 3, 20)[:, None]
NEW_ROWS = np.array([[-0.7], [0.4], [1.1], [2.2], [4.0]])


@parametrize_with_checks(
    [
        QuantumOneClassSVM(),
        QuantumOneClassSVM(solver="primal"),
        QuantumOneClassSVM(FidelityKernel(scale=0.05, shots=1000)),
        VariableSubsampling(),
        VariableSubsampling(rotate=True, n_estimators=2, combine="max"),
    ]
)
@pytest.mark.filterwarnings("ignore::qklab.kernels.collapse.CollapsedKernelWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_scores_match_libsvm_on_closed_form_kernel():
    model = QuantumOneClassSVM(FidelityKernel(ry_map)).fit(GRID_ROWS)
    full = OneClassSVM(kernel="precomputed", nu=0.1).fit(model.kernel_matrix_)
    np.testing.assert_allclose(model.kernel_matrix_, ry_kernel(GRID_ROWS, GRID_ROWS), atol=1e-12)
    expected = full.score_samples(ry_kernel(NEW_ROWS, GRID_ROWS))
    np.testing.assert_allclose(model.score_samples(NEW_ROWS), expected, rtol=0, atol=1e-12)
    assert full.offset_[0] - 1e-3 < model.offset_ < full.offset_[0]


def test_refit_reuses_matrix_and_scoring_measures_only_support():
    device = LineDevice()
    model = QuantumOneClassSVM(FidelityKernel(ry_map, shots=200, backend=device)).fit(GRID_ROWS)
    matrix = model.kernel_matrix_.copy()
    assert device.n_circuits == model.cost_.circuits == 190
    np.testing.assert_array_equal(model.support_vectors_, GRID_ROWS[model.support_])
    model.set_params(nu=0.3).fit(GRID_ROWS)
    assert device.n_circuits == 190
    assert model.dual_coef_.sum() == pytest.approx(6)
    np.testing.assert_array_equal(model.kernel_matrix_, matrix)
    model.predict(NEW_ROWS)
    assert device.n_circuits == 190 + 5 * len(model.support_) < 290
    assert model.set_params(kernel__shots=100).fit(GRID_ROWS).cost_.shots == 190 * 100


@pytest.mark.parametrize("seed", range(3))
def test_fit_warns_only_for_collapsed_kernel(seed):
    train, test = np.split(np.random.default_rng(seed).normal(size=(140, 8)), [60])
    test[40:] -= 3
    with pytest.warns(CollapsedKernelWarning, match="scale 1 "):
        QuantumOneClassSVM(FidelityKernel(zz_feature_map)).fit(train)
    with warnings.catch_warnings(action="error"):
        model = QuantumOneClassSVM(FidelityKernel(zz_feature_map, scale=0.01)).fit(train)
    assert roc_auc_score(np.arange(80) < 40, model.score_samples(test)) > 0.99


@pytest.mark.parametrize("n_features", [1, 2, 6])
def test_default_kernel_ignores_units_and_flags_distant_rows(n_features):
    rng = np.random.default_rng(0)
    train, new_rows = rng.normal(size=(2, 300, n_features))
    directions = rng.normal(size=(200, n_features))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    distant = directions * np.geomspace(7, 1e9, 200)[:, None]
    model = QuantumOneClassSVM().fit(5e4 + 300 * train)
    assert (model.predict(5e4 + 300 * distant) == -1).all()
    assert 0.05 < np.mean(model.predict(5e4 + 300 * new_rows) == -1) < 0.2
    unit = QuantumOneClassSVM().fit(train)
    np.testing.assert_allclose(
        model.score_samples(5e4 + 300 * new_rows), unit.score_samples(new_rows), 1e-3
    )


@pytest.mark.parametrize(
    "kernel",
    [
        RandomizedKernel(scale=0.2, n_bases=27, shots=1000, random_state=0),
        FidelityKernel(scale=0.2),
        None,
    ],
)
def test_primal_ranking_matches_dual(kernel):
    train, test = np.random.default_rng(0).normal(size=(2, 2000, 4))
    dual, primal = (
        QuantumOneClassSVM(kernel, solver=solver, random_state=0).fit(train)
        for solver in ("dual", "primal")
    )
    assert spearmanr(dual.score_samples(test), primal.score_samples(test))[0] > 0.98
    assert np.mean(primal.predict(train) == -1) == pytest.approx(0.1, abs=0.01)


def test_pickle_loads_in_new_process():
    X, randomized = np.array([[0], [0.2], [2.8], [3]]), RandomizedKernel(bases="haar", shots=100)
    models = [
        QuantumOneClassSVM(FidelityKernel(shots=100)).fit(X),
        QuantumOneClassSVM(randomized).fit(X),
        QuantumOneClassSVM(RandomizedKernel(shots=100, backend="aer")).fit(X),
        VariableSubsampling(QuantumOneClassSVM(randomized), n_estimators=3).fit(X),
    ]
    program = (
        "import pickle, sys, qklab; models, X = pickle.load(sys.stdin.buffer)\n"
        "with qklab.metered() as meter: scores = [m.decision_function(X) for m in models[1:2]]\n"
        "pickle.dump(([m.decision_function(X) for m in models], meter.cost), sys.stdout.buffer)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], input=pickle.dumps((models, NEW_ROWS))
    )
    scores, cost = pickle.loads(output)
    np.testing.assert_array_equal(scores, [model.decision_function(NEW_ROWS) for model in models])
    assert cost.circuits == 30 * len(NEW_ROWS)


def test_grid_search_sets_kernel_parameters():
    def measure_model(model, X, y=None):
        value = model.kernel_.compute_matrix(np.array([[0], [np.pi]]), None)[0, 1]
        return {"value": value, "shots": model.cost_.shots}

    grid = {"kernel__scale": [0.5, 1], "kernel__shots": [1000, 10_000]}
    model = QuantumOneClassSVM(FidelityKernel(ry_map(1), random_state=0))
    split = [(np.arange(5), np.arange(5))]
    search = GridSearchCV(model, grid, scoring=measure_model, refit=False, cv=split, n_jobs=2)
    results = search.fit(GRID_ROWS).cv_results_
    assert results["mean_test_shots"].tolist() == [10 * 1000, 10 * 10_000] * 2
    errors = np.abs(results["mean_test_value"] - [0.5, 0.5, 0, 0])
    assert (errors <= 5 * np.sqrt([0.25 / 1000, 0.25 / 10_000, 0, 0])).all()


@pytest.mark.parametrize(
    "settings", [{"nu": 0}, {"nu": 1.5}, {"nu": "a"}, {"solver": "x"}, {"kernel": "rbf"}]
)
def test_fit_names_invalid_parameter(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        QuantumOneClassSVM(**settings).fit(GRID_ROWS)


@pytest.mark.parametrize("solver", ["dual", "primal"])
@pytest.mark.parametrize("nu", [0.1, 0.6])
@pytest.mark.parametrize("kernel_class", [FidelityKernel, ProjectedKernel])
def test_collapsed_default_feature_map_warns(kernel_class, nu, solver):
    X = np.random.default_rng(0).normal(size=(300, 6))
    with pytest.warns(CollapsedKernelWarning, match="scale 1 "):
        QuantumOneClassSVM(kernel_class(scale=1), nu=nu, solver=solver).fit(X)


def test_partly_wrapped_kernel_warns():
    X = np.random.default_rng(0).normal(size=(300, 3))
    with pytest.warns(CollapsedKernelWarning, match="unrelated"):
        QuantumOneClassSVM(ProjectedKernel(scale=0.6)).fit(X)


@pytest.mark.filterwarnings("error")
def test_shot_noise_with_distant_row_does_not_warn():
    X = np.random.default_rng(0).normal(size=(300, 3)) / 10
    X[1] = 2
    QuantumOneClassSVM(RandomizedKernel(bases="haar", scale=1, shots=100, random_state=0)).fit(X)


@pytest.mark.parametrize("kernel_class", [FidelityKernel, ProjectedKernel, RandomizedKernel])
@pytest.mark.parametrize("is_ensemble", [False, True])
@pytest.mark.filterwarnings("error")
def test_default_scale_fits_data_for_every_kernel(kernel_class, is_ensemble):
    train, test = np.split(np.random.default_rng(0).normal(size=(400, 6)), [300])
    test[50:] += 3
    model = QuantumOneClassSVM(kernel_class(), random_state=0)
    model = VariableSubsampling(model, random_state=0) if is_ensemble else model
    assert roc_auc_score(np.arange(100) < 50, model.fit(train).score_samples(test)) > 0.99


@pytest.mark.parametrize(
    "model",
    [
        QuantumOneClassSVM(),
        QuantumOneClassSVM(solver="primal"),
        VariableSubsampling(random_state=0),
    ],
)
def test_default_scale_is_separate_for_each_column(model):
    X = np.random.default_rng(0).normal([5e4, 0.5], [1e4, 0.01], (300, 2))
    assert model.fit(X).predict([[5e4, 10.4], [5e4, 0.5]]).tolist() == [-1, 1]


@pytest.mark.parametrize("n_features", [1, 2, 3])
def test_default_scale_keeps_central_rows(n_features):
    for seed in range(8):
        X = np.random.default_rng(seed).normal(size=(300, n_features))
        assert (QuantumOneClassSVM().fit(X).predict(0.1 * X) == 1).all()


@pytest.mark.parametrize(("factor", "shift"), [(1e-8, 1), (1e-3, 0), (1e6, -5), (1, 1e4)])
def test_solution_is_invariant_under_affine_change_of_kernel(factor, shift):
    X = np.random.default_rng(0).normal(0, 0.5, (200, 3))
    matrix = ry_kernel(X, X)
    expected = OneClassSVM(kernel="precomputed", nu=0.1, tol=1e-8).fit(matrix)
    model = QuantumOneClassSVM("precomputed").fit(factor * matrix + shift)
    actual = model.decision_function(factor * matrix + shift) / factor
    np.testing.assert_allclose(actual, expected.decision_function(matrix), atol=5e-3)


@pytest.mark.parametrize("solver", ["dual", "primal"])
@pytest.mark.parametrize("nu", [1e-6, 0.01, 0.5, 1])
def test_boundary_rows_are_inliers_and_distant_rows_are_not(nu, solver):
    X = np.linspace(0, 1, 50)[:, None]
    model = QuantumOneClassSVM(FidelityKernel(ry_map(1)), nu=nu, solver=solver).fit(X)
    assert np.sum(model.predict(X) == -1) <= nu * 50
    assert model.predict([[-0.1], [1.1]]).tolist() == [-1, -1]


@pytest.mark.parametrize("solver", ["dual", "primal"])
@pytest.mark.parametrize("is_ensemble", [False, True])
def test_precomputed_matrix_matches_kernel_under_cross_validation(solver, is_ensemble):
    X, scores = np.random.default_rng(0).normal(0, 0.5, (160, 2)), []
    for kernel, rows in ((FidelityKernel(ry_map), X), ("precomputed", ry_kernel(X, X))):
        model = QuantumOneClassSVM(kernel, solver=solver, random_state=0)
        if is_ensemble:
            model = VariableSubsampling(model, n_estimators=2, max_samples=60, random_state=0)
        scores.append(cross_val_predict(model, rows, cv=2, method="decision_function"))
    np.testing.assert_allclose(*scores, atol=0.01)


@pytest.mark.parametrize("solver", ["dual", "primal"])
@pytest.mark.parametrize("is_ensemble", [False, True])
def test_complex_rows_match_closed_form_fidelities(solver, is_ensemble):
    states = np.random.default_rng(0).normal(1, 1, (90, 8)).view(complex)
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    matrix, scores = np.abs(states.conj() @ states[:70].T) ** 2, []
    for kernel, rows in ((FidelityKernel(amplitude_map), states), ("precomputed", matrix)):
        model = QuantumOneClassSVM(kernel, solver=solver, random_state=0)
        model = VariableSubsampling(model, random_state=0) if is_ensemble else model
        scores.append(model.fit(rows[:70], np.arange(70)).decision_function(rows[70:]))
    np.testing.assert_allclose(*scores, atol=0.01)


@pytest.mark.parametrize("extreme", [1e3, -1e9, 1e300, 1.7e308])
@pytest.mark.parametrize("model", [QuantumOneClassSVM(), VariableSubsampling(random_state=0)])
def test_extreme_training_value_hides_no_anomaly(model, extreme):
    X = np.random.default_rng(0).normal(size=(300, 3))
    X[0, 0] = extreme
    assert model.fit(X).predict([[8, 0, 0], X[0], [0, 0, 0]]).tolist() == [-1, -1, 1]


@pytest.mark.parametrize(
    ("model", "deviation", "is_contaminated"),
    [
        (QuantumOneClassSVM(), 5, False),
        (QuantumOneClassSVM(FidelityKernel(shots=1000), nu=0.2, random_state=0), 12, True),
        (VariableSubsampling(QuantumOneClassSVM(FidelityKernel(scale=0.06))), 5, False),
    ],
)
def test_row_too_entangled_to_simulate_is_flagged(model, deviation, is_contaminated):
    X, distant = (
        np.random.default_rng(0).normal(size=(40, 28)),
        deviation * np.linspace([0.8], [1.2], 28).T,
    )
    with metered() as meter:
        model.fit(np.vstack([X, distant]) if is_contaminated else X)
        assert model.predict(np.vstack([distant, 0 * distant])).tolist() == [-1, 1]
    assert meter.cost.truncation_error > 1e-4
