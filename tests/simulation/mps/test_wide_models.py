"""Kernels and estimators on 100 qubits, against the transfer matrices of a one-layer ZZ chain."""

import pickle

import numpy as np
import pytest
from qiskit.circuit.library import zz_feature_map
from sklearn.base import clone

from qklab import (
    TCA,
    FidelityKernel,
    MPSSimulator,
    ProjectedKernel,
    QuantumOneClassSVM,
    RandomizedKernel,
    VariableSubsampling,
    cluster,
    iqp_map,
)
from qklab.execution.state_cache import clear_state_cache

CHAIN = zz_feature_map(100, 1, "linear")
X = 1 + 0.01 * np.random.default_rng(0).normal(size=(24, 100))
SPINS = np.array([1, -1])


def compute_couplings(rows):
    return (np.pi - rows[:, :-1]) * (np.pi - rows[:, 1:])


def compute_chain_kernel(left, right=None):
    """The overlap is the mean of exp(i Σ Δhⱼsⱼ + i Σ ΔJⱼsⱼsⱼ₊₁) over all spins."""
    right = left if right is None else right
    fields = np.exp(1j * (left[:, None] - right)[..., None] * SPINS) / 2
    couplings = compute_couplings(left)[:, None] - compute_couplings(right)
    vectors = fields[:, :, 0]
    for qubit in range(1, left.shape[1]):
        transfer = np.exp(1j * couplings[:, :, qubit - 1, None, None] * np.outer(SPINS, SPINS))
        vectors = np.einsum("ijs,ijst->ijt", vectors, transfer) * fields[:, :, qubit]
    return np.abs(vectors.sum(-1)) ** 2


def test_fidelity_kernel_matches_closed_form():
    kernel, expected = FidelityKernel(CHAIN), compute_chain_kernel(X)
    assert 0.3 < expected.min() < 0.8
    np.testing.assert_allclose(kernel(X), expected, rtol=0, atol=1e-4)
    assert 0 < kernel.truncation_error_ <= 1e-4
    np.testing.assert_allclose(kernel(X[:5], X[3:]), expected[:5, 3:], rtol=0, atol=1e-4)


@pytest.mark.parametrize("test", ["inversion", "swap"])
def test_fidelity_kernel_with_shots_is_unbiased(test):
    matrix = FidelityKernel(CHAIN, test=test, shots=2000, random_state=0)(X)
    errors = (matrix - compute_chain_kernel(X))[np.tril_indices(len(X), -1)]
    assert abs(errors.mean()) < 0.004
    assert 0.005 < errors.std() < 0.02


def test_projected_kernel_matches_closed_form():
    cosines = np.pad(np.cos(2 * compute_couplings(X)), ((0, 0), (1, 1)), constant_values=1)
    bloch_vectors = np.exp(2j * X) * cosines[:, :-1] * cosines[:, 1:]
    expected = np.exp(-np.sum(np.abs(bloch_vectors[:, None] - bloch_vectors) ** 2, axis=-1))
    kernel = ProjectedKernel(CHAIN)
    np.testing.assert_allclose(kernel(X), expected, rtol=0, atol=1e-4)
    assert kernel.truncation_error_ <= 1e-4
    sampled = ProjectedKernel(CHAIN, shots=4000, random_state=0)(X[:3])
    assert np.log(expected[1, 0] / sampled[1, 0]) == pytest.approx(0, abs=0.08)


def test_randomized_kernel_refuses_wide_circuit():
    with pytest.raises(ValueError, match="qubits, not 100"):
        RandomizedKernel(CHAIN)(X)


def test_svm_matches_closed_form_after_pickling():
    model = clone(QuantumOneClassSVM(FidelityKernel(CHAIN, simulator=MPSSimulator()))).fit(X[:16])
    expected = QuantumOneClassSVM(compute_chain_kernel).fit(X[:16]).decision_function(X[16:])
    scores = pickle.loads(pickle.dumps(model)).decision_function(X[16:])
    np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-3)


def test_tca_matches_closed_form():
    domains = np.repeat([1, -1], 12)
    ours, expected = (
        TCA(kernel=kernel).fit(X, sample_domain=domains).transform(X)
        for kernel in (FidelityKernel(CHAIN), compute_chain_kernel)
    )
    np.testing.assert_allclose(np.abs(ours), np.abs(expected), rtol=0, atol=1e-3)


def test_ensemble_on_dask_matches_closed_form():
    distributed = pytest.importorskip("distributed")
    ours, reference = (
        VariableSubsampling(QuantumOneClassSVM(kernel), n_estimators=3, random_state=0)
        for kernel in (FidelityKernel(CHAIN), compute_chain_kernel)
    )
    rows = 1 + 0.01 * np.random.default_rng(1).normal(size=(60, 100))
    options = {
        "processes": False,
        "protocol": "tcp",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as local,
        cluster(local.scheduler_address),
    ):
        scores = ours.fit(rows).score_samples(X)
        matrix = FidelityKernel(CHAIN)(X)
    np.testing.assert_allclose(scores, reference.fit(rows).score_samples(X), rtol=0, atol=1e-2)
    np.testing.assert_allclose(matrix, compute_chain_kernel(X), rtol=0, atol=1e-4)


def test_store_separates_settings_and_keeps_error_bound(tmp_path, monkeypatch):
    def compute_matrix(**settings):
        clear_state_cache()
        kernel = FidelityKernel(CHAIN, simulator=MPSSimulator(**settings), store=tmp_path)
        return kernel(X), kernel.truncation_error_

    truncated, bound = compute_matrix(max_bond_dimension=1)
    accurate, _ = compute_matrix()
    np.testing.assert_allclose(accurate, compute_chain_kernel(X), rtol=0, atol=1e-4)
    assert 1e-2 < np.abs(truncated - accurate).max() <= bound
    monkeypatch.setattr(MPSSimulator, "prepare_states", None)
    loaded, loaded_bound = compute_matrix(max_bond_dimension=1)
    np.testing.assert_array_equal(loaded, truncated)
    assert loaded_bound == bound


def test_auto_does_not_truncate_narrow_circuit():
    kernel = FidelityKernel(iqp_map(12))
    kernel(X[:3, :12])
    assert kernel.truncation_error_ == 0
