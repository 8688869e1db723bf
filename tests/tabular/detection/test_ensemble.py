import numpy as np
import pytest
from qiskit.quantum_info import Pauli, Statevector
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.svm import OneClassSVM

from qklab import iqp_map
from qklab.kernels.registers import RegisterKernel, compute_distances
from qklab.tabular.detection.ensemble import Ensemble

both_metrics = pytest.mark.parametrize("metric", ["sqeuclidean", "cityblock"])


def fit_ensemble(X, metric, subsamples=None):
    indices = np.arange(len(X))
    return Ensemble.fit(metric, 2.0, 4.0, X, X, indices, subsamples or [indices])


@both_metrics
def test_register_kernel_matches_qiskit_expectations(metric):
    X = np.random.default_rng(0).normal(0, 0.5, (4, 5))
    expectations = [
        [
            Statevector(iqp_map(3, 1).assign_parameters(part)).expectation_value(Pauli(p), [q]).real
            for part in (row[:3], [*row[3:], 0])
            for q in range(3)
            for p in "XYZ"
        ]
        for row in X
    ]
    expected = np.exp(-2 * cdist(expectations, expectations, metric))
    np.testing.assert_allclose(RegisterKernel(2.0, metric=metric)(X), expected)


@both_metrics
@pytest.mark.parametrize("n_features", [1, 4, 7])
def test_compute_distances_matches_scipy(metric, n_features):
    left, right = np.split(np.random.default_rng(0).normal(size=(30, n_features)), [11])
    expected = cdist(left, right, metric)
    np.testing.assert_allclose(compute_distances(left, right, metric), expected, atol=1e-12)


@both_metrics
def test_scores_match_logsumexp_where_kernel_underflows(metric):
    X, new_rows = np.split(np.random.default_rng(0).normal(size=(67, 2)), [60])
    X[0], new_rows[:2] = 500, [[501, 499], [-1e4, 0]]
    ensemble, _ = fit_ensemble(X, metric, [np.arange(40), np.arange(15, 60)])
    logs = -2 * cdist(new_rows, ensemble.support_vectors, metric)
    distances = np.array([-logsumexp(logs, b=b, axis=1) / 4 for b in ensemble.coefficients.T])
    assert distances[:, 0].min() < 5 < 200 < distances[:, 0].max()
    mean = (np.sqrt(distances) if metric == "sqeuclidean" else distances).mean(axis=0)
    expected = (mean - ensemble.median) / ensemble.spread
    np.testing.assert_allclose(ensemble.compute_scores(new_rows), expected, rtol=1e-8)


def test_member_matches_libsvm_and_training_scores_omit_excluded_term():
    X = np.random.default_rng(0).normal(size=(60, 2))
    ensemble, scores = fit_ensemble(X, "sqeuclidean")
    svm = OneClassSVM(gamma=2, nu=0.9).fit(X)
    np.testing.assert_allclose(54 * ensemble.coefficients.T, svm.dual_coef_, atol=1e-3)
    excluded = np.zeros(60)
    excluded[svm.support_] = svm.dual_coef_[0]
    expected = np.sqrt(-np.log((svm.score_samples(X) - excluded) / (54 - excluded)) / 4)
    np.testing.assert_allclose(scores * ensemble.spread + ensemble.median, expected, atol=1e-3)
