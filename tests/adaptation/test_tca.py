import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from adaptation.reference import compute_angle, draw_domains, solve_dense_tca
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import eigh
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from qklab import TCA, FidelityKernel, LinearAlgebraQTCA, QuantumLSSVC, VariationalQTCA, metered
from qklab.data.domains import embedded_domains

ESTIMATORS = [TCA, LinearAlgebraQTCA, VariationalQTCA]
FIVE = np.array([[0, 0], [1, 0], [0, 2], [3, 1], [4, 3]])
FIVE_DOMAINS = np.array([1, 1, 1, -1, -1])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        *(model_class() for model_class in ESTIMATORS),
        TCA(kernel="rbf"),
        TCA(kernel="primal"),
        QuantumLSSVC(),
        TCA(kernel="precomputed"),
    ],
    ids=repr,
)
def test_estimators_pass_sklearn_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


@pytest.mark.parametrize("model_class", ESTIMATORS)
@pytest.mark.parametrize(("mu", "gap"), [(0.1, 0.00208), (10, 0.45445)])
def test_mu_multiplies_identity(model_class, mu, gap):
    exact = {"shots": None, "clock_bits": 8} if model_class is LinearAlgebraQTCA else {}
    model = model_class(mu=mu, whiten=True, random_state=0, **exact)
    embedding = model.fit_transform(FIVE, sample_domain=FIVE_DOMAINS)
    assert abs(embedding[:3, 0].mean() - embedding[3:, 0].mean()) == pytest.approx(gap, abs=1e-5)


def test_transform_matches_published_values():
    model = TCA(mu=0.1, whiten=True)
    embedding = model.fit_transform(FIVE, sample_domain=FIVE_DOMAINS)
    assert model.eigenvalues_ == pytest.approx([155.3806, 1.3146], abs=1e-4)
    alone, in_batch = model.transform([[2, 2]])[0], model.transform([[9, 1], [2, 2]])[1]
    assert np.abs(alone) == pytest.approx([0.5416, 0.5603], abs=1e-4)
    assert in_batch == pytest.approx(alone)
    assert model.transform(FIVE) == pytest.approx(embedding)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    rows=st.integers(8, 60),
    features=st.sampled_from([3, 7, 80]),
    kernel=st.sampled_from(["linear", "rbf", "primal", "callable"]),
    mu=st.sampled_from([0.01, 1, 30]),
    whiten=st.booleans(),
)
def test_tca_matches_dense_solution(rows, features, kernel, mu, whiten):
    X, domains = draw_domains(rows, features, seed=rows)
    matrix = {"linear": X @ X.T, "primal": X}.get(kernel, rbf_kernel(X, gamma=0.05))
    values, W = solve_dense_tca(matrix, domains, 3, mu)
    W /= np.sqrt(values) if whiten else np.linalg.norm(W, axis=0)
    kernel = partial(rbf_kernel, gamma=0.05) if kernel == "callable" else kernel
    model = TCA(3, kernel=kernel, gamma=0.05, mu=mu, whiten=whiten).fit(X, sample_domain=domains)
    assert model.eigenvalues_ == pytest.approx(values, rel=1e-6)
    assert np.abs(model.transform(X)) == pytest.approx(np.abs(matrix @ W), rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("gamma", [0.01, 0.3, 3])
def test_eigensolver_matches_dense_solution(gamma):
    X, domains = draw_domains(600, 6)
    values, W = solve_dense_tca(rbf_kernel(X, gamma=gamma), domains, 20)
    model = TCA(20, kernel="rbf", gamma=gamma).fit(X, sample_domain=domains)
    assert model.eigenvalues_ == pytest.approx(values, rel=1e-6)
    assert compute_angle(model.weights_, W) < 1e-3


def test_eigensolver_finds_repeated_eigenvalues():
    X = np.repeat(np.arange(25.0), 24)[:, None]
    model = TCA(24, kernel="rbf", gamma=100).fit(X)
    assert model.eigenvalues_ == pytest.approx(np.full(24, 24**2))


def test_tca_resolves_badly_scaled_columns():
    X = np.random.default_rng(0).normal(size=(200, 3)) * [1e5, 1, 1e-4]
    embedding = TCA(3, kernel="primal", whiten=True).fit_transform(X)
    assert np.cov(embedding.T) * 199 == pytest.approx(np.eye(3), abs=1e-6)


def test_tca_without_domains_equals_pca():
    X, _ = draw_domains(50, 5)
    assert compute_angle(TCA(kernel="primal").fit(X).weights_, PCA(2).fit(X).components_.T) < 1e-8


def test_tca_with_quantum_kernel_matches_dense_solution():
    X, domains = draw_domains(30, 3)
    kernel = FidelityKernel(scale=0.1)
    model = pickle.loads(pickle.dumps(TCA(3, kernel=kernel).fit(X, sample_domain=domains)))
    assert (
        compute_angle(model.transform(X), kernel(X) @ solve_dense_tca(kernel(X), domains, 3)[1])
        < 1e-6
    )


def test_median_gamma_ignores_row_order():
    X, domains = draw_domains(1100, 4)
    order = np.random.default_rng(1).permutation(len(X))
    embedding = TCA(kernel="rbf").fit_transform(X, sample_domain=domains)
    shuffled = TCA(kernel="rbf").fit_transform(X[order], sample_domain=domains[order])
    assert shuffled == pytest.approx(embedding[order])


@config_context(enable_metadata_routing=False)  # importing skada enables it for the process
def test_pipeline_routes_sample_domain():
    data = embedded_domains("digits-background", 200, 0)
    frame = pd.DataFrame(data.X).add_prefix("pixel")
    expected = TCA(5).fit_transform(data.X, sample_domain=data.sample_domain)
    pipeline = make_pipeline(TCA(5), KNeighborsClassifier())
    pipeline.fit(frame, data.y, tca__sample_domain=data.sample_domain)
    assert pipeline[0].transform(frame) == pytest.approx(expected)
    with config_context(enable_metadata_routing=True):
        pipeline.fit(frame, data.y, sample_domain=data.sample_domain)
    assert pipeline[0].transform(frame) == pytest.approx(expected)


@pytest.mark.parametrize("model_class", ESTIMATORS)
def test_align_classes_matches_dense_jda(model_class):
    data = embedded_domains("digits-background", 60, 0)
    source, K = data.source, rbf_kernel(data.X, gamma=0.05)
    labels = np.where(source, data.y % 3, -1)
    e = source / source.sum() - ~source / (~source).sum()
    L, H = np.outer(e, e), np.eye(60) - 1 / 60
    for _ in range(10):
        W = eigh(K @ H @ K, K @ L @ K + np.eye(60))[1][:, :-5:-1]
        Z = K @ (W / np.linalg.norm(W, axis=0))
        Z /= np.linalg.norm(Z, axis=1, keepdims=True)
        labels[~source] = KNeighborsClassifier(1).fit(Z[source], labels[source]).predict(Z[~source])
        L = 3 * np.outer(e, e)
        for label in range(3):
            s, t = source & (labels == label), ~source & (labels == label)
            L += np.outer(*[s / s.sum() - t / t.sum()] * 2) if t.any() else 0
        L *= e @ e / np.linalg.norm(L)
    names = np.where(source, np.array(["a", "b", "c"], object)[data.y % 3], None)
    exact = {"shots": None, "clock_bits": 8} if model_class is LinearAlgebraQTCA else {}
    model = model_class(4, kernel="rbf", gamma=0.05, align_classes=True, random_state=0, **exact)
    assert compute_angle(model.fit_transform(data.X, names, data.sample_domain), Z) < 0.5


@pytest.mark.parametrize("model_class", ESTIMATORS)
@pytest.mark.parametrize(
    ("settings", "domains", "message"),
    [
        ({}, [1] * 5, "sample_domain"),
        ({}, [-1] * 5, "sample_domain"),
        ({}, [1, 0, 1, -1, -1], "sample_domain"),
        ({}, [1, np.nan, 1, -1, -1], "sample_domain"),
        ({}, [1, -1], "sample_domain"),
        ({"n_components": 5}, FIVE_DOMAINS, "at most 4 components"),
        ({"n_components": 3, "kernel": "linear"}, FIVE_DOMAINS, "at most 2 components"),
        ({"mu": 0}, FIVE_DOMAINS, "mu"),
        ({"kernel": "poly"}, FIVE_DOMAINS, "kernel"),
        ({"align_classes": True}, FIVE_DOMAINS, "align_classes"),
    ],
)
def test_fit_rejects_invalid_input(model_class, settings, domains, message):
    model = model_class(**{"kernel": lambda X, Y: pytest.fail("The kernel ran."), **settings})
    with pytest.raises(ValueError, match=message):
        model.fit(FIVE, sample_domain=domains)


def test_transform_rejects_wrong_column_count():
    model = TCA().fit(FIVE)
    with pytest.raises(ValueError, match="3 features"):
        model.transform([[1, 2, 3]])


def test_failed_refit_keeps_previous_model():
    model = TCA(whiten=True)
    expected = model.fit_transform(FIVE)
    with pytest.raises(ValueError, match=r"n_components=2 exceeds the rank .* \(1\)"):
        model.fit([[0, 0, 0], [1, 1, 1], [2, 2, 2]])
    assert model.transform(FIVE) == pytest.approx(expected)


def test_align_classes_ignores_masked_labels():
    data = embedded_domains("digits-background", 80, 0)
    model = TCA(4, kernel="rbf", align_classes=True)
    expected = model.fit_transform(data.X, data.y, data.sample_domain)
    masked = np.where(data.source, data.y, -1)
    assert np.array_equal(model.fit_transform(data.X, masked, data.sample_domain), expected)
    assert np.array_equal(model.fit_transform(data.X, masked), expected)
    # An unlabeled source row is not aligned as a class, as one with a new label would be.
    as_masked, as_class = (
        model.fit_transform(data.X, np.where(data.y == 0, label, data.y), data.sample_domain)
        for label in (-1, -2)
    )
    assert as_class == pytest.approx(expected)
    assert np.abs(as_masked - expected).max() > 1e-3


def test_align_classes_keeps_binary_negative_label():
    data = embedded_domains("moons", 60, 0)
    model = TCA(3, kernel="rbf", align_classes=True)
    expected = model.fit_transform(data.X, data.y, data.sample_domain)
    assert np.array_equal(model.fit_transform(data.X, 2 * data.y - 1, data.sample_domain), expected)


def test_landmarks_reject_excess_components():
    with pytest.raises(ValueError, match=r"n_components=3 exceeds the rank .* \(2\)"):
        TCA(3, kernel="rbf", n_landmarks=10, random_state=0).fit(np.resize([0.0, 1], (10, 1)))


def test_eigensolver_handles_zero_matrix():
    assert TCA(kernel="rbf").fit(np.ones((200, 2))).eigenvalues_ == pytest.approx([0, 0])


@pytest.mark.parametrize("model_class", ESTIMATORS)
def test_fit_rejects_oversized_matrix(model_class):
    X, domains = draw_domains(200_000, 4)
    with metered() as meter, pytest.raises(MemoryError, match=r"0\.0 GB.*subsample"):
        model_class(kernel=FidelityKernel(shots=10)).fit(X, sample_domain=domains)
    assert meter.cost.circuits == 0


@pytest.mark.parametrize(
    ("model", "fitted_rows"),
    [(TCA(), 200_000), (TCA(kernel="rbf"), 500), (TCA(kernel="rbf", n_landmarks=40), 200_000)],
)
def test_tca_memory_is_bounded_at_200_000_rows(model, fitted_rows):
    X, domains = draw_domains(200_000, 4)
    tracemalloc.start()
    embedding = model.fit(X[:fitted_rows], sample_domain=domains[:fitted_rows]).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert embedding.shape == (200_000, 2)
    assert peak < 1e9


@pytest.mark.parametrize("kernel", ["rbf", FidelityKernel(scale=0.1)])
def test_landmarks_approximate_exact_embedding(kernel):
    X, domains = draw_domains(600, 3)
    exact = TCA(4, kernel=kernel).fit_transform(X, sample_domain=domains)
    model = TCA(4, kernel=kernel, n_landmarks=150, random_state=0).fit(X, sample_domain=domains)
    assert model.transform(X) == pytest.approx(exact, abs=0.01 * np.abs(exact).max())
