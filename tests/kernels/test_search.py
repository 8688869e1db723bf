import pickle

import numpy as np
import pandas as pd
import pytest
from qiskit_machine_learning.algorithms import QSVC
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils.estimator_checks import check_estimator
from support import LineDevice, record_prepared_states, ry_kernel, ry_map

from qklab import (
    Device,
    FidelityKernel,
    GaussianSurrogate,
    KernelSearchCV,
    KernelTransformer,
    ProjectedFeatures,
    ProjectedKernel,
    QuantumOneClassSVM,
    RandomizedKernel,
    dry_run,
    iqp_map,
)
from qklab.storage.ledger import BudgetError

X, NEW = np.split(np.random.default_rng(0).normal(size=(23, 2)), [18])
TARGETS = np.sin(X[:, 0]) + X[:, 1] / 2
LABELS = np.sign(TARGETS - np.median(TARGETS)).astype(int)
PAIR_COUNT = len(X) * (len(X) - 1) // 2
KERNEL = FidelityKernel(ry_map(2))
SCALES = [0.3, 1.0]
GRID = {"C": [0.5, 20], "kernel__scale": SCALES}


def add_prefix(prefix, grid):
    return {f"{prefix}__{name}": values for name, values in grid.items()}


def assert_equal_searches(estimator, grid, y=LABELS, fit_parameters=None, **settings):
    """Return our search, after comparing it with scikit-learn's."""
    settings = {"cv": 3, "scoring": "roc_auc" if y is LABELS else None} | settings
    actual, expected = (
        search_class(estimator, grid, error_score="raise", **settings).fit(
            X, y, **(fit_parameters or {})
        )
        for search_class in (KernelSearchCV, GridSearchCV)
    )
    assert actual.cv_results_.keys() == expected.cv_results_.keys()
    for name, values in expected.cv_results_.items():
        if "_test_" in name or "_train_" in name:
            np.testing.assert_allclose(actual.cv_results_[name], values, atol=1e-7)
        elif name.startswith("param_"):
            assert actual.cv_results_[name].dtype == values.dtype
            assert actual.cv_results_[name].tolist() == values.tolist()
    assert (actual.best_index_, actual.best_params_) == (
        expected.best_index_,
        expected.best_params_,
    )
    assert getattr(actual, "best_score_", 0) == pytest.approx(getattr(expected, "best_score_", 0))
    if actual.refit:
        method = "decision_function" if y is LABELS else "predict"
        for search in (actual, pickle.loads(pickle.dumps(actual))):
            np.testing.assert_allclose(
                getattr(search, method)(NEW), getattr(expected, method)(NEW), atol=1e-6
            )
    return actual


CASES = {
    "svc": (SVC(kernel=KERNEL), GRID),
    "default": (SVC(kernel=FidelityKernel()), {"C": [1, 10]}),
    "automatic": (SVC(kernel=KERNEL), {"C": [1, 10], "kernel__scale": ["auto"]}),
    "sampled": (
        SVC(kernel=FidelityKernel(ry_map, shots=30, random_state=1)),
        GRID | {"kernel__psd": [False, True]},
    ),
    "randomized": (SVC(kernel=RandomizedKernel(ry_map, shots=50, random_state=1)), GRID),
    "projected": (
        SVC(kernel=ProjectedKernel(ry_map, shots=50, random_state=1)),
        {"kernel__gamma": [0.1, 1], "kernel__scale": SCALES},
    ),
    "kernels": (SVC(), [{"kernel": ["rbf"], "gamma": [0.1, 1]}, GRID | {"kernel": [KERNEL]}]),
    "pipeline": (make_pipeline(MinMaxScaler(), SVC(kernel=KERNEL)), add_prefix("svc", GRID)),
    "meta": (OneVsRestClassifier(SVC(kernel=KERNEL)), add_prefix("estimator", GRID)),
    "qsvc": (QSVC(quantum_kernel=KERNEL), {"quantum_kernel__scale": SCALES}),
    "one_class": (QuantumOneClassSVM(KERNEL), {"nu": [0.2, 0.5], "kernel__scale": SCALES}),
    "transformer": (
        make_pipeline(KernelTransformer(FidelityKernel()), SVC(kernel="precomputed")),
        {"svc__C": [1, 10]},
    ),
    "surrogate": (
        make_pipeline(KernelTransformer(GaussianSurrogate(KERNEL)), SVC(kernel="precomputed")),
        {"svc__C": [1, 10], "kerneltransformer__kernel__kernel__scale": SCALES},
    ),
    "features": (
        make_pipeline(ProjectedFeatures(ry_map), SVC()),
        {"projectedfeatures__scale": SCALES, "projectedfeatures__observables": [None, ["ZX"]]},
    ),
}


@pytest.mark.parametrize(("estimator", "grid"), CASES.values(), ids=CASES)
def test_search_equals_grid_search(estimator, grid):
    before = repr(estimator), repr(grid)
    assert type(assert_equal_searches(estimator, grid).best_estimator_) is type(estimator)
    assert (repr(estimator), repr(grid)) == before


def select_largest_penalty(results):
    return int(np.argmax(results["param_C"]))


def score_support(model, rows, labels):
    return model.score(rows, labels) - len(model.support_) * rows.shape[1]


@pytest.mark.parametrize(
    "settings",
    [
        {"cv": GroupKFold(3), "fit_parameters": {"groups": np.arange(18) // 3}},
        {"cv": ShuffleSplit(3, train_size=0.5, test_size=0.3, random_state=0), "refit": False},
        {"scoring": ["accuracy", "roc_auc"], "refit": "roc_auc", "return_train_score": True},
        {"scoring": score_support},
        {"refit": select_largest_penalty},
        {"fit_parameters": {"sample_weight": np.linspace(0.2, 2, 18)}},
    ],
    ids=range(6),
)
def test_search_takes_grid_search_arguments(settings):
    assert_equal_searches(SVC(kernel=KERNEL), GRID, **settings)


def test_pairwise_estimators_get_whole_matrices():
    grid = {"alpha": [0.01, 1], "kernel__scale": SCALES}
    search = KernelSearchCV(KernelRidge(kernel=KERNEL), grid, cv=3).fit(X, TARGETS)
    assert search.cost_.circuits == 2 * PAIR_COUNT
    for parameters, score in zip(
        *map(search.cv_results_.get, ("params", "mean_test_score")), strict=True
    ):
        rows = parameters["kernel__scale"] * X
        model = KernelRidge(parameters["alpha"], kernel="precomputed")
        expected = cross_val_score(model, ry_kernel(rows, rows), TARGETS, cv=3).mean()
        assert score == pytest.approx(expected)
    best = search.best_estimator_
    expected = ry_kernel(NEW * best.kernel.scale, X * best.kernel.scale) @ best.dual_coef_
    np.testing.assert_allclose(pickle.loads(pickle.dumps(search)).predict(NEW), expected)
    np.testing.assert_allclose(clone(best).fit(X, TARGETS).predict(NEW), expected)


def test_pairwise_estimators_equal_grid_search():
    weights = {"sample_weight": np.linspace(0.2, 2, 18)}
    assert_equal_searches(KernelRidge(), {"kernel": ["rbf", KERNEL]}, TARGETS, weights, cv=2)
    model = make_pipeline(KernelPCA(2, kernel=KERNEL), LogisticRegression())
    assert_equal_searches(model, {"logisticregression__C": [1, 10]}, cv=2)


def test_search_takes_circuits_and_data_frames():
    circuits, frame = [iqp_map(2, 1), ry_map(2)], pd.DataFrame(X, columns=["a", "b"])
    search = KernelSearchCV(SVR(kernel=KERNEL), {"kernel__feature_map": circuits}, cv=3)
    table = pd.DataFrame(search.fit(frame, TARGETS).cv_results_)
    assert table["param_kernel__feature_map"].tolist() == circuits
    assert search.best_estimator_.kernel.feature_map == circuits[search.best_index_]
    assert table["mean_test_score"][1] == pytest.approx(
        cross_val_score(SVR(kernel=ry_kernel), X, TARGETS, cv=3).mean()
    )


def test_equal_kernels_share_their_matrix():
    kernel = FidelityKernel(iqp_map(2, 1), scale=np.array([0.5, 1]))
    grid = [{"svc": [SVC(C=penalty, kernel=clone(kernel))]} for penalty in (1, 2, 3)]
    search = KernelSearchCV(make_pipeline(SVC()), grid, cv=3).fit(X, LABELS)
    assert search.cost_.circuits == PAIR_COUNT


def test_surrogate_is_fitted_on_each_fold():
    kernel = FidelityKernel(iqp_map(2, 2), scale=0.5)
    search = KernelSearchCV(SVR(kernel=GaussianSurrogate(kernel)), {"C": [3]}, cv=3).fit(X, TARGETS)
    model = make_pipeline(
        KernelTransformer(GaussianSurrogate(kernel)), SVR(kernel="precomputed", C=3)
    )
    assert search.best_score_ == pytest.approx(cross_val_score(model, X, TARGETS, cv=3).mean())
    np.testing.assert_allclose(search.predict(NEW), model.fit(X, TARGETS).predict(NEW))


@pytest.mark.parametrize(
    ("step", "state_count", "pair_count"),
    [
        ("passthrough", 18, PAIR_COUNT),
        (Normalizer(), 18, PAIR_COUNT),
        (StandardScaler(), 4 * 18, 3 * (66 + 72) + PAIR_COUNT),
    ],
)
@pytest.mark.parametrize("n_jobs", [None, 2])
def test_matrix_is_computed_once(step, state_count, pair_count, n_jobs, monkeypatch):
    row_counts, model = record_prepared_states(monkeypatch), make_pipeline(step, SVC(kernel=KERNEL))
    search = KernelSearchCV(model, {"svc__C": [1, 2, 3]}, cv=3, n_jobs=n_jobs).fit(X, LABELS)
    assert (sum(row_counts), search.cost_.circuits) == (state_count, pair_count)


@pytest.mark.parametrize(
    ("kernel_class", "grid", "circuit_count"),
    [(FidelityKernel, {"C": [1, 2]}, 45), (ProjectedKernel, {"kernel__gamma": [0.1, 1]}, 30)],
)
@pytest.mark.parametrize("has_store", [False, True])
def test_device_runs_each_circuit_once(kernel_class, grid, circuit_count, has_store, tmp_path):
    backend = LineDevice()
    device = Device(backend, 20 * circuit_count, tmp_path) if has_store else backend
    model = SVC(kernel=kernel_class(ry_map, shots=20, backend=device))
    search = KernelSearchCV(model, grid, cv=2, n_jobs=2)
    assert dry_run(search.fit, X[:10], np.arange(10) % 2).circuits == circuit_count
    assert not backend.jobs and not hasattr(search, "best_params_")
    search.fit(X[:10], np.arange(10) % 2)
    assert backend.n_circuits == search.cost_.circuits == circuit_count


def test_search_over_budget_spends_nothing(tmp_path):
    backend = LineDevice()
    kernel = FidelityKernel(ry_map, shots=10, backend=Device(backend, 15 * PAIR_COUNT, tmp_path))
    with pytest.raises(BudgetError):
        KernelSearchCV(SVC(), GRID | {"kernel": [kernel]}, cv=3).fit(X, LABELS)
    assert not backend.jobs


def test_search_rejects_unknown_refit_metric():
    with pytest.raises(ValueError, match="refit must be in"):
        KernelSearchCV(SVC(kernel=KERNEL), GRID, scoring=["f1"], refit="recall").fit(X, LABELS)


def test_failed_job_ends_search():
    kernel = FidelityKernel(ry_map, shots=10, backend=LineDevice(fail_on_job=1))
    with pytest.raises(ConnectionError):
        KernelSearchCV(SVC(kernel=kernel), GRID, cv=3).fit(X, LABELS)


def test_transformer_gives_matrix_against_training_rows():
    transformer = KernelTransformer(KERNEL)
    np.testing.assert_allclose(transformer.fit_transform(X), ry_kernel(X, X), atol=1e-12)
    assert transformer.cost_.circuits == PAIR_COUNT
    np.testing.assert_allclose(transformer.transform(NEW), ry_kernel(NEW, X), atol=1e-12)
    assert len(transformer.get_feature_names_out()) == len(X)


@pytest.mark.parametrize(
    "estimator",
    [
        KernelTransformer(FidelityKernel(ry_map)),
        KernelSearchCV(SVC(kernel=FidelityKernel(ry_map)), {"C": [10]}, cv=2),
        KernelSearchCV(
            KernelRidge(kernel=FidelityKernel(ry_map, scale=0.3)), {"alpha": [0.01]}, cv=2
        ),
    ],
    ids=["transformer", "svc", "ridge"],
)
def test_estimator_checks(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert not [
        (r["check_name"], str(r["exception"])[:150]) for r in results if r["status"] == "failed"
    ]
