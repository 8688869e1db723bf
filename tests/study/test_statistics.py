import doctest
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from qklab.study import metrics, statistics
from qklab.study.statistics import (
    compare_methods,
    compare_predictions,
    correct_p_values,
    summarize_predictions,
    summarize_scores,
)

BENCHMARK = runpy.run_path(Path(__file__).parents[2] / "benchmarks/verdicts.py")


def build_runs(scores, dataset="a"):
    table = pd.DataFrame(scores).rename_axis("seed").reset_index()
    return table.melt("seed", var_name="method", value_name="ap").dropna().assign(dataset=dataset)


@pytest.mark.parametrize("module", [statistics, metrics])
def test_docstring_examples_pass(module):
    assert doctest.testmod(module).failed == 0


def test_compare_methods_equals_paired_t_test_on_common_seeds():
    scores = np.random.default_rng(0).uniform(size=(3, 8))
    scores[1, 5:] = np.nan
    runs = build_runs(dict(zip("pqc", scores, strict=True))).sample(frac=1, random_state=0)
    table = compare_methods(runs, {"p": "c", "q": "c", "absent": "c"}, independent=True)
    assert table["seeds"].tolist() == [8, 5]
    for row, values in zip(table.itertuples(), scores, strict=False):
        expected = stats.ttest_rel(values[: row.seeds], scores[2, : row.seeds])
        assert (row.low, row.high) == pytest.approx(expected.confidence_interval())
        assert row.p_uncorrected == pytest.approx(expected.pvalue)


def test_compare_methods_never_pools_datasets():
    control, noise = np.full(4, 0.5), np.array([0.01, -0.01, 0.02, 0])
    runs = pd.concat(
        build_runs({"q": control + noise + shift, "c": control}, name)
        for name, shift in {"a": 0.2, "b": -0.2, "c": 0}.items()
    )
    table = compare_methods(runs, {"q": "c"}, independent=True)
    assert table["verdict"].tolist() == ["better", "worse", "not shown"]
    assert table["p_value"].tolist() == table["p_uncorrected"].tolist()


@pytest.mark.parametrize("scores", [{"q": [0.9], "c": [0.1]}, {"q": [1, 1], "c": [0.5, 0.5]}])
def test_compare_methods_shows_nothing_without_variance(scores):
    assert compare_methods(build_runs(scores), {"q": "c"}, independent=True)[
        "verdict"
    ].tolist() == ["not shown"]


def test_compare_methods_controls_family_wise_error():
    rng, names = np.random.default_rng(0), list("pqrst")
    runs = pd.concat(
        build_runs({name: rng.normal(size=5) for name in [*names, "c"]}, i) for i in range(200)
    )
    table = compare_methods(runs, dict.fromkeys(names, "c"), independent=True)
    assert (table["verdict"] != "not shown").groupby(table["dataset"]).any().mean() < 0.08
    assert ((table["low"] < 0) & (table["high"] > 0)).mean() == pytest.approx(0.95, abs=0.025)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.floats(0.001, 0.999))
def test_correct_p_values_equals_step_down_procedure(p_values, level):
    expected, remaining = 0, sorted(p_values)
    while remaining and remaining[0] * len(remaining) < level:
        expected, remaining = expected + 1, remaining[1:]
    corrected = correct_p_values([np.nan, *p_values])
    assert np.isnan(corrected[0])
    assert (corrected < level).sum() == expected


def test_compare_methods_gives_no_verdict_by_default():
    table = compare_methods(build_runs({"q": [0.9, 0.91, 0.92], "c": [0.1] * 3}), {"q": "c"})
    assert table["verdict"].tolist() == ["not shown"]
    assert table["p_value"].isna().all()


def test_summarize_scores_respects_bounds():
    summary = summarize_scores(build_runs({"q": [0.9, 1, 1]}), ["method"], ["ap"], bounds=(0, 1))
    assert summary["ap_high"].item() == 1


def build_predictions(y, **scores):
    """Return one fixed split, whose test rows follow 100 training rows."""
    rows = pd.DataFrame({"dataset": "a", "seed": 0, "row": 100 + np.arange(len(y)), "y_true": y})
    return pd.concat(rows.assign(method=name, y_score=values) for name, values in scores.items())


def build_errors(size=400, **deviations):
    rng = np.random.default_rng(0)
    errors = {name: rng.normal(0, deviation, size) for name, deviation in deviations.items()}
    return build_predictions(np.zeros(size), **errors)


@pytest.mark.parametrize(
    ("design", "low", "high"),
    [
        ("main: 30 anomalies", 0, 0.08),
        ("main: nearest neighbour, 50 seeds", 0, 0.1),
        ("main: detection, real difference", 0.55, 1),
        ("main: classification, real difference", 0.45, 1),
        ("other: 5-fold, neighbour", 0, 0.1),
    ],
)
def test_rate_of_verdicts_in_simulated_designs(design, low, high):
    assert low <= BENCHMARK["measure_rates"](design, 80)["verdicts"] <= high


def test_rejection_shows_a_real_difference():
    simulate = partial(BENCHMARK["simulate_detection"], seeds=5, deviation=1.5, gain=2)
    predictions = BENCHMARK["build_predictions"](simulate, np.random.default_rng(0), 40)
    table = compare_predictions(predictions, {"a": "b"}, "rejection@0.7")
    assert (table["verdict"] == "better").mean() > 0.5


def test_variation_of_whole_runs_gives_the_t_interval_over_seeds():
    errors = [1.0, 2.0, 4.0, 7.0]
    predictions = pd.concat(
        build_predictions(np.zeros(50), q=error, c=0).assign(seed=seed)
        for seed, error in enumerate(errors)
    )
    row = compare_predictions(predictions, {"q": "c"}, "mae").iloc[0]
    assert (row.low, row.high) == pytest.approx(
        [*stats.ttest_1samp(errors, 0).confidence_interval()]
    )


def test_fixed_split_gives_the_paired_t_interval_over_rows():
    predictions = build_errors(q=1, c=1.3)
    row = compare_predictions(predictions, {"q": "c"}, "mae").iloc[0]
    expected = stats.ttest_rel(*abs(predictions["y_score"].to_numpy()).reshape(2, -1))
    assert (row.low, row.high) == pytest.approx(expected.confidence_interval(), rel=0.01)
    assert row.verdict == "better"
    assert row.difference < 0


def test_repeated_seeds_duplicated_groups_and_row_order_add_no_evidence():
    predictions = build_errors(q=1, c=1.1).assign(group=lambda table: table["row"])
    expected = compare_predictions(predictions, {"q": "c"}, "mae")
    for copies in (
        [predictions.assign(seed=seed) for seed in range(10)],
        [predictions.assign(row=predictions["row"] + 1000 * index) for index in range(10)],
    ):
        table = compare_predictions(pd.concat(copies).sample(frac=1), {"q": "c"}, "mae")
        np.testing.assert_allclose(table[["low", "high"]], expected[["low", "high"]], atol=1e-3)


def test_cross_validation_doubles_the_variance_of_a_fixed_split():
    fixed = build_errors(q=1)
    radii = [
        summarize_predictions(table, "mae").eval("high - score").item()
        for table in (
            fixed,
            fixed.assign(row=fixed["row"] - 100, fold=0),
            fixed.assign(row=fixed["row"] - 100),
            fixed.assign(fold=fixed["row"] % 5),
        )
    ]
    np.testing.assert_allclose(np.square(radii) / radii[0] ** 2, [1, 1, 2, 2])


def test_holm_family_is_a_group_of_by_with_every_control():
    predictions = build_errors(q=1, c=1.1, d=1.2).assign(size=np.nan)
    predictions = pd.concat([predictions, predictions.query("method != 'd'").assign(size=2)])
    table = compare_predictions(predictions, {"q": ["c", "d"]}, "rmse", by=["size"])
    assert table["control"].tolist() == ["c", "d", "c"]
    p_values = table["p_uncorrected"]
    assert table["p_value"].tolist() == [*correct_p_values(p_values[:2]), p_values[2]]
    pairs = [("q", "c"), ("q", "d")]
    pd.testing.assert_frame_equal(compare_predictions(predictions, pairs, "rmse", ["size"]), table)
    table = compare_predictions(predictions, pairs, "rmse", within=["size"])
    assert table["p_value"].tolist() == correct_p_values(p_values).tolist()


@pytest.mark.parametrize(("size", "expected"), [(20, "not shown"), (400, "equivalent")])
def test_identical_predictions_are_equivalent_only_on_enough_rows(size, expected):
    y = np.arange(size) % 2
    table = compare_predictions(build_predictions(y, q=y, c=y), {"q": "c"}, "accuracy", margin=0.02)
    assert table["verdict"].item() == expected


def test_equivalence_is_rarely_claimed_at_the_margin():
    rng, y = np.random.default_rng(0), np.zeros(300)
    predictions = pd.concat(
        build_predictions(y, q=rng.random(300) < 0.1, c=rng.random(300) < 0.18).assign(dataset=i)
        for i in range(100)
    )
    for margin, low, high in [(0.08, 0, 0.05), (0.2, 0.9, 1)]:
        table = compare_predictions(predictions, {"q": "c"}, "accuracy", margin=margin)
        assert low <= (table["verdict"] == "equivalent").mean() <= high


def test_three_anomalies_give_no_verdict():
    y = np.arange(200) < 3
    predictions = build_predictions(y, q=1.0 * y, c=-1.0 * y)
    row = compare_predictions(predictions, {"q": "c"}, "auroc").iloc[0]
    assert (row.difference, row.high, row.verdict) == (1, 1, "not shown")


@pytest.mark.parametrize("error_count", [0, 1, 20, 60])
def test_accuracy_interval_is_near_clopper_pearson(error_count):
    predictions = build_predictions(np.zeros(60), q=np.arange(60) < error_count)
    row = summarize_predictions(predictions, "accuracy").iloc[0]
    expected = stats.binomtest(60 - error_count, 60).proportion_ci()
    assert 0 <= row.low <= row.score <= row.high <= 1
    assert (row.low, row.high) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="row"), r"lacks the columns \['row'\]"),
        (lambda table: table.assign(row=0), "occurs twice"),
        (lambda table: table.assign(seed=np.nan), "missing value"),
        (lambda table: table.iloc[1:], "cannot be paired"),
        (lambda table: table.assign(y_true=np.arange(len(table))), "cannot be paired"),
        (lambda table: table.assign(y_score=np.inf), "'method': 'q'.*y_score must be finite"),
        (lambda table: table.replace("c", "d"), "No pair"),
    ],
)
def test_compare_predictions_refuses_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        compare_predictions(change(build_errors(10, q=1, c=1)), {"q": "c"}, "mae")


def test_empty_predictions_give_empty_tables():
    predictions = build_errors(10, q=1, c=1)
    assert compare_predictions(predictions, {}, "mae").empty
    assert compare_predictions(predictions[:0], {"q": "c"}, "mae").empty
    assert summarize_predictions(predictions[:0], "mae").empty
