import doctest

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from qklab.study import metrics, statistics
from qklab.study.statistics import compare_methods, correct_p_values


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
    assert compare_methods(build_runs(scores), {"q": "c"})["verdict"].tolist() == ["not shown"]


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
