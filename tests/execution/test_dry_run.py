from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.svm import SVC
from support import LineDevice, ry_map

from qklab import Device, FidelityKernel, dry_run, noisy_simulator

X = np.random.default_rng(0).normal(size=(8, 2))


def test_dry_run_restores_third_party_estimator():
    model = SVC(kernel=FidelityKernel(ry_map, shots=10))
    assert dry_run(lambda: model.fit(X, X[:, 0] > 0)).circuits == 28
    assert not hasattr(model, "support_")
    assert not hasattr(model.kernel, "cost_")


def test_dry_run_does_not_advance_generator():
    kernel, reference = (
        FidelityKernel(ry_map, shots=10, random_state=np.random.default_rng(0)) for _ in range(2)
    )
    dry_run(lambda: kernel(X))
    np.testing.assert_array_equal(kernel(X), reference(X))


def test_dry_run_does_not_cache_swap_contrast():
    kernel = FidelityKernel(ry_map, test="swap", backend=noisy_simulator(0.1), random_state=0)
    bound = kernel.bind(2)
    dry_run(lambda: bound.compute_matrix(X, None))
    np.testing.assert_array_equal(bound.compute_matrix(X, None), kernel(X))


def test_kernel_call_is_refused_before_first_request(tmp_path):
    backend = LineDevice()
    kernel = FidelityKernel(ry_map, shots=10, backend=Device(backend, 300, tmp_path))
    with pytest.raises(ValueError, match="360"):
        FidelityKernel(ry_map, shots=10, backend=kernel.backend)(np.vstack([X, [[5, 5]]]))
    assert backend.jobs == []


def test_dry_run_restores_foreign_estimators_in_containers():
    holder = SimpleNamespace(models={"svc": SVC(kernel=FidelityKernel(shots=10))})
    dry_run(lambda: holder.models["svc"].fit([[0.0], [1.0]], [0, 1]))
    assert not hasattr(holder.models["svc"], "support_")
