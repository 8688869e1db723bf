from functools import partial

import numpy as np
import pytest
from mock_providers import RetrievingCloud, create_kernel
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from support import ry_map

from qklab import TCA, Device, FidelityKernel, RandomizedKernel, dry_run, metered, noisy_simulator
from qklab.execution.dry_run import plan_costs
from qklab.storage.ledger import BudgetError

X = np.random.default_rng(0).normal(size=(8, 2))
Y = np.arange(8) % 2


@pytest.fixture
def cloud(monkeypatch):
    return RetrievingCloud(monkeypatch)


def test_dry_run_leaves_third_party_estimator_unchanged():
    model = SVC(kernel=FidelityKernel(ry_map, shots=10))
    assert dry_run(model.fit, X, Y).circuits == dry_run(partial(model.fit, X), Y).circuits == 28
    assert not hasattr(model, "support_")
    assert not hasattr(model.kernel, "cost_")
    assert dry_run(model.fit(X, Y).predict, X[:2] + 1).circuits == 16


def test_dry_run_refuses_closure():
    models = [SVC(kernel=FidelityKernel(ry_map, shots=10)) for _ in range(201)]
    with pytest.raises(ValueError, match=r"dry_run\(model.fit, X, y\)"):
        dry_run(lambda: models[200].fit(X, Y))
    assert not hasattr(models[200], "support_")


def test_dry_run_of_parallel_search_submits_nothing(cloud, tmp_path):
    model = SVC(kernel=create_kernel(Device(cloud.backend, 10**6, tmp_path)))
    cost = dry_run(cross_val_score, model, X, Y, cv=2, n_jobs=2)
    assert (cost.circuits, cloud.submitted) == (8 * 9 // 2, [])


def test_dry_run_leaves_pipeline_cache_empty(tmp_path):
    transformer = TCA(kernel=FidelityKernel(ry_map, shots=10, random_state=0))
    dry_run(make_pipeline(transformer, SVC(), memory=str(tmp_path)).fit, X, Y)
    assert list(tmp_path.rglob("*.pkl")) == []


def test_dry_run_does_not_advance_generator():
    kernel, reference = (
        FidelityKernel(ry_map, shots=10, random_state=np.random.default_rng(0)) for _ in range(2)
    )
    dry_run(kernel, X)
    np.testing.assert_array_equal(kernel(X), reference(X))


def test_dry_run_does_not_cache_swap_contrast():
    kernel = FidelityKernel(ry_map, test="swap", backend=noisy_simulator(0.1), random_state=0)
    bound = kernel.bind(2)
    dry_run(bound.compute_matrix, X, None)
    np.testing.assert_array_equal(bound.compute_matrix(X, None), kernel(X))


@pytest.mark.parametrize("backend", [None, "aer"])
def test_dry_run_of_a_bootstrap_counts_each_circuit_once(backend):
    kernel = RandomizedKernel(ry_map, n_bases=3, shots=10, backend=backend)
    assert dry_run(kernel.compute_standard_error, X).circuits == 3 * len(X)


def test_plan_totals_many_fits_against_one_budget(cloud, tmp_path):
    model = SVC(kernel=create_kernel(Device(cloud.backend, 1999, tmp_path)))
    with plan_costs() as plan, metered() as meter:
        for rows in (slice(4), slice(4, 8), slice(4)):
            clone(model).fit(X[rows], Y[rows])
    assert (meter.cost.circuits, meter.cost.shots, cloud.submitted) == (20, 2000, [])
    with pytest.raises(BudgetError, match="Raise it to 2,000"):
        plan.check_budgets()
