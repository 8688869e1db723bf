import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.covariance import MinCovDet
from sklearn.metrics import average_precision_score
from support import ROOT

from qklab.data.adbench import SETS
from qklab.study import derive_seed, open_study


@pytest.fixture(scope="module")
def notebook(load_definitions):
    return load_definitions("40_benchmark.ipynb")


def build_numbered_rows(n_normal, n_anomalies):
    """Return rows whose second column is their index."""
    y = np.repeat([0, 1], [n_normal, n_anomalies])
    return np.column_stack([np.random.default_rng(0).normal(size=len(y)), np.arange(len(y))]), y


@pytest.mark.parametrize(
    ("contamination", "n_anomalies", "expected"), [(0, 150, 0), (0.05, 150, 10), (0.05, 8, 4)]
)
def test_draw_split_is_disjoint_and_contaminated(notebook, contamination, n_anomalies, expected):
    X, y = build_numbered_rows(380, n_anomalies)
    split = notebook["draw_split"](
        "set", np.vstack([X, X]), np.tile(y, 2), 0, contamination, 1000, 100
    )
    train, test = split.train[:, 1], split.test[:, 1]
    assert len({*train, *test}) == len(train) + len(test)
    assert ((train < 380).sum(), (train >= 380).sum()) == (190, expected)
    assert split.labels.tolist() == (test >= 380).tolist()
    assert (len(test) - split.labels.sum(), split.labels.sum()) == (
        100,
        min(100, n_anomalies) - expected,
    )


def test_shifted_split_is_disjoint_and_trains_on_source(notebook):
    X, y = build_numbered_rows(600, 40)
    X[:, 0] = is_target = np.arange(640) % 2 == 1
    split = notebook["draw_shifted_split"]("days", X, y, is_target, 0, 100)
    assert np.ptp(split.train[:, 0]) == 0 and (split.test[:, 0] > 0).all()
    assert (split.validation[:, 0] > 0).all()
    assert len({*split.train[:, 1], *split.validation[:, 1], *split.test[:, 1]}) == 200 + len(
        split.test
    )


def test_shifted_split_target_keeps_anomaly_rate(notebook):
    X, y = build_numbered_rows(5000, 250)
    X[:, 0] = y * 100 + X[:, 0]
    target = notebook["draw_shifted_split"](
        "days", X, y, np.arange(5250) >= 1000, 0, 500
    ).validation
    assert (target[:, 0] > 50).mean() == pytest.approx(200 / 3250, abs=0.03)


def test_shift_standardization_removes_false_alarms(notebook):
    X, y = np.random.default_rng(0).normal(size=(630, 12)), np.arange(630) >= 600
    split = notebook["draw_shifted_split"]("rescaled_sensor", X + 6 * y[:, None], y, None, 0, 128)
    runs = {
        name: notebook["run_correction"](split, name, 2, 1.0) for name in ("none", "standardised")
    }
    alarms = {name: run["false_alarms"] for name, run in runs.items()}
    assert alarms["none"] > 0.5 > alarms["standardised"]


def test_summary_pairs_by_dataset_within_group(notebook):
    scores = {"detector": [0.9, 0.5, 0.3], "rbf": [0.8, 0.45, 0.35]}
    runs = (
        pd.DataFrame(scores)
        .rename_axis("dataset")
        .melt(var_name="method", value_name="ap", ignore_index=False)
    )
    runs = runs.reset_index().assign(condition="clean", group="held_out")
    tuning_runs = runs.assign(group="tuning", dataset=runs["dataset"] + 3, ap=1.0)
    row = notebook["summarize_sets"](pd.concat([runs, tuning_runs])).iloc[1]
    expected = stats.ttest_rel(*scores.values()).confidence_interval()
    assert (row["lead_low"], row["lead_high"]) == pytest.approx(expected)
    assert (row["rank"], row["sets_won"]) == (pytest.approx(5 / 3), 2)


def test_paper_profile_holds_out_eight_sets(notebook):
    names = open_study("paper", ROOT).settings.benchmark.datasets
    assert sorted(names) == sorted(SETS)
    assert pd.Series(map(notebook["get_group"], names)).value_counts().to_dict() == {
        "tuning": 12,
        "held_out": 8,
    }


def test_stage_runs_own_table_and_methods(study_directory):
    rows = np.random.default_rng(0).normal(size=(96, 3)) + 2 * (np.arange(96) >= 90)[:, None]
    rows[3, 1] = np.nan
    table = pd.DataFrame(rows, columns=list("abc")).assign(Class=["ok"] * 90 + ["fraud"] * 6)
    table.to_csv(study_directory.root / "data/own/mine.csv", index=False)
    own_map = {"model": "swap", "feature_map": "qiskit.circuit.library:z_feature_map"}
    changes = {
        "table.others": {"mine": {"path": "data/own/mine.csv", "label": "Class"}},
        "kernels.methods.z": own_map | {"sweep": {"scale": [0.1, 1]}},
        "kernels.methods.envelope": {"model": "sklearn.covariance:EllipticEnvelope"},
        "quick.benchmark.datasets": ["mine"],
        "quick.benchmark.seeds": 1,
        "quick.benchmark.shift": {"seeds": 1, "rows": 32, "components": 2, "mu": 1.0},
    }
    variables = study_directory.set(changes).run_stages("benchmark")
    tables = variables["tables"]

    pairs = tables["comparisons"].query("condition == 'clean'")[["method", "control_runs"]]
    assert pairs.to_numpy().tolist() == [["z", "rbf_pca2"], ["envelope", "rbf"]]
    split = variables["draw_split"]("mine", *variables["load_rows"]("mine"), 0, 0, 300, 500)
    model = MinCovDet(random_state=derive_seed(0, "model")).fit(split.train)
    expected = average_precision_score(split.labels, model.mahalanobis(split.test))
    scores = tables["summary"].set_index(["condition", "method"])["ap"]
    assert scores["clean", "min_cov_det"] == pytest.approx(expected)
    assert scores["clean", "detector"] > 3 * split.labels.mean()
    assert set(tables["controls"]["control_runs"]) == {"z_unentangled", "z_surrogate"}
    assert set(tables["shift"]["scenario"]) == {"second_day", "rescaled_sensor"}


def test_own_methods_do_not_collide_with_built_in_names(study_directory):
    methods = {
        "rbf": {"model": "rbf", "gamma": 5.0},
        "detector": {"model": "sklearn.svm:OneClassSVM"},
    }
    sizes = {
        "datasets": ["wine"],
        "seeds": 1,
        "shift": {"seeds": 1, "rows": 32, "components": 2, "mu": 1.0},
    }
    changes = {f"quick.benchmark.{key}": value for key, value in sizes.items()}
    variables = study_directory.set(changes | {"kernels.methods": methods}).run_stages("benchmark")
    specs = {name: arguments["spec"] for name, arguments in variables["methods"].items()}
    assert specs[variables["entries"]["detector_own"].control_runs].gamma == 5
    assert (specs["rbf"].gamma, specs["detector"]) == (None, {})
