import shutil
import tracemalloc

import numpy as np
import pytest
from qiskit_aer import AerSimulator
from sklearn.base import clone
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import ROOT

from qklab import AnomalyDetector, Device, dry_run, metered
from qklab.tabular.detection.migrations import fit_recipe_1
from qklab.tabular.detection.numeric import KernelSettings

both_modes = pytest.mark.parametrize("novelty", [False, True])


def draw_normal(row_count, n_features, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, n_features))


def fit_detector(X, **options):
    return AnomalyDetector(random_state=0, **options).fit(X)


@parametrize_with_checks([AnomalyDetector(random_state=0)])
def test_detector_estimator_checks(estimator, check):
    check(estimator)


@both_modes
@pytest.mark.parametrize("shape", [(20, 1), (20, 50), (300, 3), (300, 30), (100, 1000)])
def test_predict_flags_extreme_value_in_new_or_training_row(novelty, shape):
    X = draw_normal(*shape)
    distant = np.tile(np.median(X, axis=0), (5, 1))
    distant[:, 0] = [1e3, -1e4, 2e6 * np.pi, 1e100, -1.7e308]
    assert (fit_detector(X, novelty=novelty).predict(distant) == -1).all()
    X[7, 0] = 1e9
    detector = fit_detector(X, novelty=novelty)
    assert detector.predict(X)[7] == -1
    assert detector.explain(X[7:8]).argmax() == 0


def test_column_scale_ignores_extreme_training_value():
    X = draw_normal(300, 4)
    X[0, 2] = 1e12
    assert fit_detector(X).predict([[0, 0, 9, 0], [0, 0, 0, 0]]).tolist() == [-1, 1]


@both_modes
def test_fit_accepts_constant_and_repeated_columns_and_rows(novelty):
    base = np.random.default_rng(0).standard_t(2, size=(150, 2))
    X = np.tile(np.column_stack([base, base[:, 0], np.full(150, 7.0)]), (2, 1))
    detector = fit_detector(X, novelty=novelty)
    scores = detector.score_samples(X)
    assert np.isfinite(scores).all() and np.array_equal(scores[:150], scores[150:])
    new_rows = [[0, 0, 0, 7], [0, 0, 0, 700], [500, 0, 500, 7]]
    assert detector.predict(new_rows).tolist() == [1, -1, -1]
    constant = fit_detector(np.ones((30, 2)), novelty=novelty)
    assert constant.predict([[1, 1], [1, 2]]).tolist() == [1, -1]


@both_modes
def test_explain_names_columns_of_broken_correlation(novelty):
    X = draw_normal(400, 5)
    X[:, 3] = X[:, 1] + 0.05 * X[:, 3]
    detector = fit_detector(X, novelty=novelty)
    assert detector.predict([[0, 1, 0, 1, 0], [0, 1, 0, -1, 0]]).tolist() == [1, -1]
    fractions = detector.explain([[0, 1, 0, -1, 0]])[0]
    assert fractions.sum() == pytest.approx(1) and fractions[[1, 3]].sum() > 0.8


@both_modes
@pytest.mark.parametrize("n_features", [3, 20])
def test_broken_sum_is_flagged_and_imputed_sum_is_not(novelty, n_features):
    X = draw_normal(1000, n_features)
    X[:, 0] = X[:, 1] + X[:, 2] + 0.03 * X[:, 0]
    X[:5, 0] += 1
    X[-100:, 0] = np.nan
    is_flagged = fit_detector(X[5:] if novelty else X, novelty=novelty).predict(X) == -1
    assert is_flagged[:5].all() and is_flagged[-100:].mean() < 0.1


def test_imputed_scores_are_independent_of_batch():
    X = draw_normal(200, 12) @ draw_normal(12, 12, 1)
    X[draw_normal(200, 12, 2) > 1] = np.nan
    detector = fit_detector(X)
    separately = [detector.score_samples(row[None]) for row in X[:40]]
    np.testing.assert_array_equal(np.hstack(separately), detector.score_samples(X)[:40])


@both_modes
def test_training_score_excludes_one_copy_of_the_row(novelty):
    X, row = draw_normal(200, 6), np.full((1, 6), 2.5)
    absent, single, repeated = (
        fit_detector(np.vstack([X, row.repeat(count, axis=0)]), novelty=novelty).score_samples(row)
        for count in (0, 1, 60)
    )
    assert single == pytest.approx(absent, abs=0.3)
    assert repeated > single + 1


def test_screening_finds_cluster_of_anomalies():
    X = np.vstack([draw_normal(380, 5), 4 + 0.1 * draw_normal(20, 5, 1)])
    assert roc_auc_score(np.arange(400) < 380, fit_detector(X).score_samples(X)) > 0.99


@pytest.mark.parametrize("deviation", [0, 0.1, 1])
@pytest.mark.parametrize("cluster_size", [30, 55, 80, 150])
def test_minor_cluster_ranks_above_normal_rows(cluster_size, deviation):
    X = draw_normal(1000, 6, cluster_size)
    X[:cluster_size] = 10 / 6**0.5 + deviation * X[:cluster_size]
    scores = -fit_detector(X).score_samples(X)
    assert average_precision_score(np.arange(1000) < cluster_size, scores) >= 0.9


def test_modes_of_equal_size_are_all_normal():
    modes = np.arange(1000) % 10
    X = draw_normal(1000, 6) + 10 * draw_normal(10, 6, 1)[modes]
    assert np.bincount(modes[fit_detector(X).predict(X) == -1]).max() < 20


@both_modes
def test_scores_are_independent_of_contamination(novelty):
    X = draw_normal(300, 6)
    X[:24] = 4 + 0.1 * X[:24]
    low, high = (fit_detector(X, novelty=novelty, contamination=c) for c in (0.01, 0.3))
    np.testing.assert_array_equal(low.score_samples(X), high.score_samples(X))


@pytest.mark.parametrize(
    ("cluster_sizes", "deviation"),
    [([size], 0.1) for size in (20, 45, 50, 60, 100, 140, 160, 400)]
    + [([60], 1), ([100], 2), ([30, 30, 30], 0.1), ([100, 100], 0.5)],
)
def test_cluster_does_not_mask_isolated_anomalies(cluster_sizes, deviation):
    found_count = 0
    for seed in (10, 11, 12):
        X = draw_normal(1000, 4, seed)
        X[:10] *= 6 / np.linalg.norm(X[:10], axis=1, keepdims=True)
        centers = 12 * np.array([[1, 1, 1, 1], [-1, 1, -1, 1], [1, -1, -1, 1]])
        offsets = centers[: len(cluster_sizes)].repeat(cluster_sizes, axis=0)
        X[-len(offsets) :] = offsets + deviation * X[-len(offsets) :]
        found_count += (fit_detector(X).score_samples(X).argsort()[:50] < 10).sum()
    assert found_count >= 27


@pytest.mark.parametrize("row_count", [200, 2600])
def test_contamination_equals_fraction_of_training_rows_flagged(row_count):
    X = draw_normal(row_count, 3)
    flags = AnomalyDetector(contamination=0.03, random_state=0).fit_predict(X)
    assert (flags == -1).sum() == 0.03 * row_count


@pytest.mark.parametrize(("n_features", "fraction"), [(1, 0.2), (4, 0.1), (120, 0.1)])
def test_contamination_with_novelty_equals_fraction_of_new_rows_flagged(n_features, fraction):
    mixing = draw_normal(n_features, n_features, 2) / np.arange(1, n_features + 1)[:, None]
    X, new_rows = draw_normal(700, n_features) @ mixing, draw_normal(3000, n_features, 1) @ mixing
    flags = fit_detector(X, novelty=True, contamination=fraction).predict(new_rows)
    assert (flags == -1).mean() == pytest.approx(fraction, rel=1 / 3)


@pytest.mark.parametrize("row_count", [80, 2100])
def test_scores_ignore_units_and_order_of_training_rows(row_count):
    X, new_rows = draw_normal(row_count, 3), draw_normal(10, 3, 1)
    expected = fit_detector(X).score_samples(new_rows)
    np.testing.assert_array_equal(fit_detector(X[::-1]).score_samples(new_rows), expected)
    scale, shift = np.array([1e-9, 1, 1e9]), np.array([0, 1e6, 0])
    actual = fit_detector(X * scale + shift).score_samples(new_rows * scale + shift)
    np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize(
    "options", [{"shots": 4000}, {"shots": 4000, "backend": AerSimulator()}, {"kernel": "rbf"}]
)
def test_sampled_and_classical_scores_approximate_exact_scores(options):
    X, new_rows = draw_normal(24, 2), 1.5 * draw_normal(12, 2, 1)
    exact = fit_detector(X, novelty=True)
    other = clone(exact).set_params(**options).fit(X)
    with metered() as meter:
        scores = other.score_samples(new_rows)
    assert 0.9 < np.corrcoef(scores, exact.score_samples(new_rows))[0, 1] < 1
    assert meter.cost.shots == 12 * 2 * 2 * options.get("shots", 0)  # rows, views, bases
    assert (meter.cost.jobs > 0) == ("backend" in options)


def test_dry_run_counts_shots_of_fit():
    detector, X = AnomalyDetector(shots=100, random_state=0), draw_normal(40, 4)
    assert dry_run(detector.fit, X).shots == detector.fit(X).cost_.shots > 0


def test_counts_of_release_0_1_are_not_measured_again(tmp_path):
    store = shutil.copytree(ROOT / "tests" / "fixtures" / "detector-store-v1", tmp_path / "store")
    spent_shots = 840  # the budget leaves nothing for a new circuit
    device = Device(AerSimulator(), store=store, shot_budget=spent_shots)
    options, X = {"novelty": True, "shots": 20, "backend": device}, draw_normal(5, 2)
    scores = fit_detector(X, **options).score_samples(X)
    np.testing.assert_allclose(scores, [0.1912, 0.1186, -0.0118, -0.1086, -1.5329], atol=1e-3)
    options["backend"] = Device(AerSimulator(), store=store)
    assert len(fit_detector(draw_normal(6, 2, 1), **options).model_.numeric.scorers) == 2


@both_modes
def test_counts_of_recipe_1_in_store_format_2_are_not_measured_again(tmp_path, novelty):
    device, X = Device(AerSimulator(), store=tmp_path), draw_normal(6, 1)
    _, expected = fit_recipe_1(X, KernelSettings("quantum", 20, device), novelty, seed=0)
    detector = AnomalyDetector(novelty=novelty, shots=20, backend=device, random_state=0)
    assert dry_run(detector.fit, X).shots == 0
    np.testing.assert_array_equal(detector.fit(X).score_samples(X), -expected)


def test_scoring_memory_is_independent_of_row_count():
    # The threads' peaks coincide only by chance, so the test uses one thread.
    detector, peaks = fit_detector(draw_normal(50, 2), novelty=True, n_jobs=1), []
    for row_count in (30_000, 150_000):
        X = draw_normal(row_count, 2, 1)
        tracemalloc.start()
        detector.score_samples(X)
        peaks.append(tracemalloc.get_traced_memory()[1] - 8 * row_count)
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize(
    ("options", "n_features", "message"),
    [
        ({"contamination": 0.7}, 2, "contamination"),
        ({"novelty": "yes"}, 2, "novelty"),
        ({"shots": 0}, 2, "shots"),
        ({"kernel": "rbf", "shots": 10}, 2, "no shots"),
        ({}, 1001, "at most 1,000"),
    ],
)
def test_fit_names_invalid_parameter(options, n_features, message):
    with pytest.raises(ValueError, match=message):
        fit_detector(draw_normal(20, n_features), **options)
