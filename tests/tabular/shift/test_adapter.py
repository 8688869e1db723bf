import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from sklearn.datasets import (
    load_diabetes,
    load_digits,
    load_iris,
    load_wine,
    make_classification,
    make_moons,
)
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from qklab import DomainAdapter
from qklab.tabular.shift.gap import GapMeter

TABLES = {"wine": load_wine(return_X_y=True), "digits": load_digits(return_X_y=True)}
CLASS_MIXES = [*product(["wine"], [None, 0, 1, 2]), *product(["digits"], [None, 1, 2])]


def split_table(name, seed=0, major_class=None):
    """Return a source and a target, which is 90% `major_class` if that is given."""
    X, y = TABLES[name]
    source, target = np.array_split(np.random.default_rng(seed).permutation(len(y))[:1000], 2)
    if major_class is not None:
        is_major = y[target] == major_class
        target = np.append(target[is_major], target[~is_major][: is_major.sum() // 9])
    return X[source], y[source], X[target], y[target]


def fit_adapter(source, labels, target, **settings):
    sample_domain = np.repeat([1, -1], [len(source), len(target)])
    rows, y = np.vstack([source, target]), np.resize(labels, len(sample_domain))
    return DomainAdapter(**settings).fit(rows, y, sample_domain)


def fit_baseline(source, labels):
    neighbors = KNeighborsClassifier(5, weights="distance")
    return make_pipeline(StandardScaler(), neighbors).fit(source, labels)


def shift_columns(target, source, shift, seed=0):
    noise = np.random.default_rng(seed).normal(size=target.shape[1])
    return target + noise * source.std(axis=0) if shift == "offset" else target * np.exp(noise / 2)


@pytest.mark.parametrize(("name", "major_class"), CLASS_MIXES)
def test_unshifted_target_is_unchanged(name, major_class):
    source, labels, target, expected = split_table(name, major_class=major_class)
    model, baseline = fit_adapter(source, labels, target), fit_baseline(source, labels)
    assert model.method_ == "none"
    assert (
        model.score(target, expected) >= baseline.score(target, expected) - 1 / len(target) - 1e-9
    )
    unadapted = model if major_class is None else fit_adapter(source, labels, target, method="none")
    assert np.array_equal(unadapted.predict(target), baseline.predict(target))


@pytest.mark.parametrize("shift", ["offset", "units"])
@pytest.mark.parametrize(("name", "major_class"), CLASS_MIXES)
def test_column_shift_is_corrected_under_any_class_mix(name, major_class, shift):
    source, labels, target, expected = split_table(name, major_class=major_class)
    baseline, shifted = fit_baseline(source, labels), shift_columns(target, source, shift)
    model = fit_adapter(source, labels, shifted)
    assert model.method_ == "columns"
    assert model.gap_after_ < model.gap_before_ / 2
    assert model.score(shifted, expected) > baseline.score(target, expected) - 0.05
    mix = np.bincount(expected, minlength=len(model.classes_)) / len(expected)
    assert model.class_mix_ == pytest.approx(mix, abs=0.2)


def test_indistinguishable_classes_give_no_correction():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    source = rng.normal(size=(400, 2)) + 8 * labels[:, None] + 100
    target = rng.normal(size=(100, 2)) + 105.5
    model = fit_adapter(source, labels, target)
    assert model.is_ambiguous_
    assert "cannot decide" in model.reason_
    assert np.array_equal(model.predict(target), fit_baseline(source, labels).predict(target))


@pytest.mark.parametrize("sparse_count", [0, 2])
@pytest.mark.parametrize("target_class", [0, 1])
@pytest.mark.parametrize("offsets", [[0.5], [-0.5], [0.5, -0.5]], ids=str)
def test_shifted_class_of_overlapping_classes_keeps_accuracy(offsets, target_class, sparse_count):
    X, values = load_diabetes(return_X_y=True)
    y = (values > np.median(values)).astype(int)
    X = np.hstack([X, np.zeros((len(X), sparse_count))])
    X[np.flatnonzero(y == target_class)[:8], 10:] = 1
    target = X[1::2][y[1::2] == target_class] + np.resize(offsets, X.shape[1]) * X.std(axis=0)
    model, unadapted = fit_adapter(X[::2], y[::2], target), fit_baseline(X[::2], y[::2])
    before, after = (np.mean(m.predict(target) == target_class) for m in (unadapted, model))
    assert after >= before - 0.15
    if model.is_ambiguous_:
        assert (model.method_, after) == ("none", before) and "class mix" in model.reason_


@pytest.mark.parametrize("seed", range(3))
def test_shifted_class_with_skewed_column_keeps_accuracy(seed):
    rng = np.random.default_rng(seed)
    labels = np.append(np.arange(300) % 3 == 0, np.ones(120, bool))
    X = rng.normal(size=(420, 3))
    X[:, 0] = np.exp(np.where(labels, 1.5 + 1.2 * X[:, 0], 0.7 * X[:, 0]))
    source, target = X[:300], X[300:] + X[:300].std(axis=0) * [1, 0.5, -0.5]
    before = fit_baseline(source, labels[:300]).score(target, labels[300:])
    assert fit_adapter(source, labels[:300], target).score(target, labels[300:]) >= before - 0.15


def test_mixed_columns_select_coral():
    rng = np.random.default_rng(0)
    labels = np.arange(1600) % 4
    rows = np.column_stack([labels % 2, labels // 2]) * 6 - 3 + rng.normal(size=(1600, 2))
    target = rows[800:] @ expm([[0, 1.0], [1, 0]]) / 2
    model = fit_adapter(rows[:800], labels[:800], target)
    assert model.method_ == "coral"
    baseline = fit_baseline(rows[:800], labels[:800]).score(target, labels[800:])
    assert model.score(target, labels[800:]) > 0.98 > 0.9 > baseline


@pytest.mark.parametrize(("angle", "minor_fraction"), [(0.7, 1), (-0.6, 1), (0.5, 0.3)])
def test_rotation_is_undone_under_any_class_mix(angle, minor_fraction):
    rows, labels = make_moons(800, noise=0.08, random_state=1)
    rows = StandardScaler().fit(rows[:400]).transform(rows)
    is_kept = (labels[400:] == 0) | (np.arange(400) < 400 * minor_fraction)
    target, expected = rows[400:][is_kept] @ expm([[0, angle], [-angle, 0]]), labels[400:][is_kept]
    model = fit_adapter(rows[:400], labels[:400], target)
    assert model.method_ == "rotation"
    baseline = fit_baseline(rows[:400], labels[:400]).score(target, expected)
    assert model.score(target, expected) > 0.99 > 0.98 > baseline


def test_ambiguous_change_of_units_keeps_unadapted_labels():
    X, y = load_iris(return_X_y=True)
    target = X[1::2][y[1::2] == 2] * 2.54
    baseline = fit_baseline(X[::2], y[::2]).predict(target)
    assert np.mean(fit_adapter(X[::2], y[::2], target).predict(target) == baseline) > 0.9


def test_noisy_columns_select_tca():
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 6
    rows = 0.2 * rng.normal(size=(6, 300))[labels] + rng.normal(size=(600, 300))
    model = fit_adapter(rows[:300], labels[:300], rows[300:])
    assert model.method_ == "tca"
    baseline = fit_baseline(rows[:300], labels[:300]).score(rows[300:], labels[300:])
    assert model.score(rows[300:], labels[300:]) > baseline + 0.1


@pytest.mark.parametrize("method", ["auto", "columns", "rotation", "coral", "tca"])
def test_fit_ignores_row_order_target_labels_and_pickling(method):
    source, labels, target, expected = split_table("wine")
    target = shift_columns(target, source, "units")
    votes = fit_adapter(source, labels, target, method=method).predict_proba(target)
    assert np.mean(votes.argmax(axis=1) == expected) > (0.5 if method == "rotation" else 0.9)
    order = np.random.default_rng(1).permutation(len(source) + len(target))
    masked = np.append(labels, np.full(len(target), -1))
    model = DomainAdapter(method=method).fit(np.vstack([source, target])[order], masked[order])
    model = pickle.loads(pickle.dumps(model))
    assert model.predict_proba(target[::-1])[::-1] == pytest.approx(votes, abs=1e-9)
    assert model.predict_proba(target[:1]) == pytest.approx(votes[:1], abs=1e-9)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("method", ["auto", "none", "columns", "rotation", "coral", "tca"])
@pytest.mark.parametrize(("source_count", "target_count"), [(2, 1), (3, 2), (7, 40), (40, 1)])
def test_fit_handles_few_rows_and_constant_columns(source_count, target_count, method):
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(source_count, 3)), rng.normal(size=(target_count, 3)) + 9
    source[:, 0], target[:, :2] = 1, 5
    labels = np.where(np.arange(source_count) == 0, "rare", "common")
    model = fit_adapter(source, labels, target, method=method)
    assert model.predict_proba(target).sum(axis=1) == pytest.approx(np.ones(target_count))


def test_large_source_keeps_rare_class():
    rows, labels = make_classification(30_000, 4, random_state=0)
    rows[0], labels[0] = 50, 2
    model = fit_adapter(rows, labels, rows[1:500])
    assert model.predict(rows[:1] + 0.1).tolist() == [2]


def test_data_frame_with_text_labels():
    source, labels, target, expected = split_table("wine")
    frame = pd.DataFrame(np.vstack([source, target])).add_prefix("x")
    names = np.array(["a", "b", "c"])
    y = pd.Series([*names[labels], *[None] * len(target)])
    model = DomainAdapter().fit(frame, y, np.where(y.isna(), -1, 1))
    assert model.score(frame[len(source) :], names[expected]) > 0.9
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("settings", "y", "sample_domain", "message"),
    [
        ({"method": "best"}, [0, 1, 0, 1], [1, 1, -1, -1], "method"),
        ({}, [0, 0, 1, 1], [1, 1, -1, -1], "one class"),
        ({}, [0, 1, 0, 1], None, "sample_domain"),
        ({}, [0, 1], [1, 1, -1, -1], "y must hold"),
        ({}, [0.5, 1.2, 0, 1], [1, 1, -1, -1], "Unknown label type"),
    ],
)
def test_failed_refit_keeps_previous_model(settings, y, sample_domain, message):
    source, labels, target, _ = split_table("wine")
    model = fit_adapter(source, labels, target)
    expected = model.predict(target)
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(np.eye(4), y, sample_domain)
    assert np.array_equal(model.predict(target), expected)


def test_gap_is_calibrated_without_shift():
    rng = np.random.default_rng(0)
    labels, gaps = np.arange(200) % 2, []
    for _ in range(100):
        source = rng.normal(size=(200, 5)) + 3 * labels[:, None]
        target = rng.normal(size=(100, 5)) + 3 * (rng.random((100, 1)) < 0.8)
        gaps.append(GapMeter(source, labels).measure_gap(target))
    significances = np.array([gap.significance for gap in gaps])
    assert np.mean(significances > 3) < 0.03
    assert 0.5 < np.std(significances) < 1.2
    assert np.mean([gap.mix for gap in gaps], axis=0) == pytest.approx([0.2, 0.8], abs=0.02)


def test_gap_of_one_class_is_unbiased_mmd():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(30, 2)), rng.normal(size=(20, 2)) + 1
    meter = GapMeter(source, np.zeros(30, int))
    within = sum(
        rbf_kernel(rows, gamma=meter.gamma)[~np.eye(len(rows), dtype=bool)].mean()
        for rows in (source, target)
    )
    expected = within - 2 * rbf_kernel(source, target, gamma=meter.gamma).mean()
    assert meter.measure_gap(target).squared == pytest.approx(expected, rel=1e-4)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_units_that_differ_by_twelve_orders_are_corrected():
    source, labels, target, expected = split_table("wine")
    target[:, 0] *= 1e12
    model = fit_adapter(source, labels, target)
    assert model.method_ == "columns"
    assert model.score(target, expected) > 0.9


@pytest.mark.parametrize("extreme", [9999, -1e12, 1e100])
@pytest.mark.parametrize("domain", ["source", "target"])
@pytest.mark.parametrize("factor", [1, 5])
def test_extreme_value_hides_no_column(extreme, domain, factor):
    source, target = np.random.default_rng(0).normal(size=(2, 400, 3))
    labels = np.arange(400) % 2
    source[:, 0] += 5 * labels
    target[:, 0] += 5 * labels
    target *= factor
    {"source": source, "target": target}[domain][0, 0] = extreme
    assert fit_adapter(source, labels, target).score(target, labels) > 0.96
