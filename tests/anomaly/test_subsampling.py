import numpy as np
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.svm import OneClassSVM
from support import LineDevice, ry_kernel, ry_map

from qklab import FidelityKernel, QuantumOneClassSVM, VariableSubsampling

TRAIN, TEST = np.split(np.random.default_rng(0).normal(0, 0.3, (2300, 2)), [300])


def create_ensemble(kernel=None, **settings):
    svm = QuantumOneClassSVM(kernel or FidelityKernel(ry_map))
    return VariableSubsampling(svm, **{"n_estimators": 5, "random_state": 0} | settings)


@pytest.mark.parametrize("combine", ["mean", "max"])
def test_threshold_flags_contamination(combine):
    model = create_ensemble(combine=combine).fit(TRAIN)
    assert abs(np.sum(model.predict(TRAIN) == -1) - 30) <= 1
    assert np.mean(model.predict(TEST) == -1) == pytest.approx(0.1, abs=0.04)
    assert model.predict([[2, 2]]) == -1
    np.testing.assert_array_equal(model.predict(TEST), np.sign(model.decision_function(TEST)))


@pytest.mark.parametrize(("combine", "rule"), [("mean", np.mean), ("max", np.max)])
def test_scores_match_libsvm_members(combine, rule):
    model, anomaly_scores = create_ensemble(combine=combine).fit(TRAIN), []
    for rows in model.estimators_samples_:
        assert 50 <= len(set(rows)) == len(rows) <= 100
        svm = OneClassSVM(kernel="precomputed", nu=0.1).fit(ry_kernel(TRAIN[rows], TRAIN[rows]))
        train, test = (-svm.score_samples(ry_kernel(X, TRAIN[rows])) for X in (TRAIN, TEST))
        anomaly_scores.append((test - train.mean()) / train.std())
    np.testing.assert_allclose(-model.score_samples(TEST), rule(anomaly_scores, axis=0), atol=1e-9)


def test_scoring_measures_union_of_support_vectors():
    device = LineDevice()
    kernel = FidelityKernel(ry_map, shots=100, backend=device)
    model = create_ensemble(kernel, n_estimators=3, min_samples=8, max_samples=10).fit(TRAIN[:12])
    members = zip(model.estimators_samples_, model.estimators_, strict=True)
    union = {row for rows, member in members for row in rows[member.support_]}
    before = device.n_circuits
    model.predict(TEST[:5])
    assert device.n_circuits - before == 5 * len(union)


@pytest.mark.parametrize(("n_features", "n_qubits"), [(1, 1), (2, 2), (6, 4), (28, 5)])
def test_rotation_sets_qubit_count(n_features, n_qubits):
    X = np.random.default_rng(0).normal(size=(200, n_features))
    model = VariableSubsampling(rotate=True).fit(X)
    assert [member.n_features_in_ for member in model.estimators_] == [n_qubits] * 2
    for rotation in model.members_.rotations:
        np.testing.assert_allclose(rotation.T @ rotation, np.eye(n_qubits), atol=1e-12)


@pytest.mark.parametrize(("row_count", "member_count"), [(30, 1), (599, 5), (20_000, 100)])
def test_automatic_member_count(row_count, member_count):
    X = np.random.default_rng(0).normal(size=(row_count, 2))
    assert len(VariableSubsampling().fit(X).estimators_) == member_count


def test_other_estimator_is_seeded():
    model = VariableSubsampling(IsolationForest(n_estimators=10), random_state=0)
    np.testing.assert_array_equal(*(model.fit(TRAIN).score_samples(TEST) for _ in range(2)))
    assert model.predict([[0, 0], [2, 2]]).tolist() == [1, -1]


@pytest.mark.parametrize(
    "settings",
    [
        {"n_estimators": "many"},
        {"n_estimators": 0},
        {"max_samples": 10},
        {"combine": "sum"},
        {"contamination": 0.9},
        {"rotate": "yes"},
        {"n_jobs": 0},
        {"estimator": "svm"},
        {"rotate": True, "estimator": QuantumOneClassSVM("precomputed")},
    ],
)
def test_fit_names_invalid_parameter(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        VariableSubsampling(**settings).fit(TRAIN)


def test_members_with_precomputed_kernel_receive_their_own_columns():
    svm = OneClassSVM(kernel="precomputed", nu=0.1)
    model = VariableSubsampling(svm, n_estimators=5, random_state=0).fit(ry_kernel(TRAIN, TRAIN))
    expected = create_ensemble().fit(TRAIN).score_samples(TEST)
    np.testing.assert_allclose(model.score_samples(ry_kernel(TEST, TRAIN)), expected, atol=1e-9)
