import numpy as np
import pytest
from adaptation.reference import draw_domains
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.linear_model import RidgeClassifier

from qklab import TCA, QuantumLSSVC, dry_run
from qklab.data.domains import embedded_domains


def compute_ridge_scores(X, y, queries, xi):
    """A linear LS-SVM is ridge regression on the labels ±1."""
    scale = np.sqrt(X.var(axis=0).sum())
    return RidgeClassifier(alpha=1 / xi).fit(X / scale, y).decision_function(queries / scale)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(5, 40), st.integers(1, 50), st.integers(2, 4), st.sampled_from([0.01, 1, 100]))
def test_lssvc_matches_ridge_regression(rows, features, classes, xi):
    X, _ = draw_domains(rows + 9, features, seed=rows)
    y = np.arange(rows) % classes
    expected = compute_ridge_scores(X[:rows], y, X[rows:], xi)
    for bits, tolerance in ((None, 1e-8), ("auto", 0.02)):
        scores = QuantumLSSVC(xi=xi, clock_bits=bits).fit(X[:rows], y).decision_function(X[rows:])
        assert scores == pytest.approx(expected, abs=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(("name", "count"), [("moons", 4), ("digits-background", 10)])
@pytest.mark.parametrize(("shots", "min_agreement"), [(None, 0.99), (10**6, 0.95)])
def test_lssvc_labels_match_exact_solver(name, count, shots, min_agreement):
    data = embedded_domains(name, 510, 0)
    rows = TCA(count, kernel="rbf").fit_transform(data.X, sample_domain=data.sample_domain)
    exact, quantum = (
        model.fit(rows[:255], data.y[:255]).predict(rows[255:])
        for model in (QuantumLSSVC(clock_bits=None), QuantumLSSVC(shots=shots, random_state=0))
    )
    assert np.mean(exact == quantum) >= min_agreement


def test_lssvc_statevector_matches_emulator():
    iris = load_iris()
    X, y = iris.data[::2][:63], iris.target_names[iris.target][::2][:63]
    emulated, simulated = QuantumLSSVC().fit(X, y), QuantumLSSVC(backend="statevector").fit(X, y)
    queries = iris.data[1::50]
    expected = emulated.decision_function(queries)
    assert simulated.decision_function(queries) == pytest.approx(expected, abs=1e-10)
    assert simulated.success_ == pytest.approx(emulated.success_, abs=1e-10)
    assert set(simulated.predict(queries)) <= set(iris.target_names)


def test_lssvc_on_aer_keeps_signs():
    X, _ = draw_domains(7, 2)
    y = X[:, 0] > np.median(X[:, 0])
    model = QuantumLSSVC(backend="aer", shots=50_000, random_state=0)
    planned = dry_run(model.fit, X, y)
    expected = compute_ridge_scores(X, y, X, 2 / 7)
    assert expected.min() < -0.1 < 0.1 < expected.max()
    assert model.fit(X, y).decision_function(X) == pytest.approx(expected, abs=0.1)
    assert planned == model.cost_


@pytest.mark.parametrize(
    "invalid",
    [
        {"xi": 0},
        {"shots": 0},
        {"clock_bits": 1},
        {"clock_bits": 99},
        {"clock_bits": None, "backend": "aer"},
        {"backend": 3},
    ],
)
def test_lssvc_rejects_invalid_settings(invalid):
    with pytest.raises(ValueError, match=next(iter(invalid))):
        QuantumLSSVC(**invalid).fit(*draw_domains(7, 2))
