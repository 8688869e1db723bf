import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from qiskit import qpy
from qiskit.circuit.library import zz_feature_map
from ruamel.yaml import YAML
from sklearn.metrics import (
    average_precision_score,
    f1_score,
    precision_score,
    recall_score,
    roc_curve,
)
from sklearn.neighbors import KernelDensity, LocalOutlierFactor
from sklearn.svm import OneClassSVM
from support import ROOT, qiskit_kernel, ry_kernel, ry_map

from qklab import study as api
from qklab.study import Detector, LabelledTable, build_kernel, grid, score_detection
from qklab.study.statistics import fit_slopes

RBF = {"model": "rbf"}
EXACT = {"model": "inversion", "derived_controls": False}
INVERSION = EXACT | {"shots": 1000}

RY_MAP = """
from qiskit.circuit import ParameterVector, QuantumCircuit
def build_map(n_features):
    circuit = QuantumCircuit(n_features)
    for qubit, angle in enumerate(ParameterVector("x", n_features)):
        circuit.ry(angle, qubit)
    return circuit
"""


def run_stages(directory, methods=None):
    if methods:
        directory.set({"kernels.methods": methods})
    return directory.run_anomaly_stages().get("tables", {})


def compute_ap(model, rows, labels):
    return average_precision_score(labels, -model.score_samples(rows))


@pytest.fixture
def fitted_runs(monkeypatch):
    """The method and seed of each run that the train stage computes."""
    runs, run_task = [], grid.run_task

    def record_run(function, task):
        if function.__name__ == "run_method":
            runs.append((task["method"], task["split"].seed))
        return run_task(function, task)

    monkeypatch.setattr(grid, "run_task", record_run)
    return runs


def test_format_1_keeps_released_scores(study_directory):
    text = (ROOT / "tests/fixtures/params-v1.yaml").read_text()
    (study_directory.root / "params.yaml").write_text(text)
    tables = run_stages(study_directory.use_one_split(250).set({"quick.anomaly.n_features": 6}))
    scores = tables["runs"].query("dataset == 'creditcard' and n_features == 6").set_index("method")
    # From release 0.1.0's results/quick/anomaly/runs.csv, for seed 0.
    expected = {
        "inversion": 0.383323,
        "swap": 0.372359,
        "randomized": 0.417284,
        "vs_inversion_max": 0.41251,
        "rbf": 0.429027,
        "rotated_rbf_mean": 0.517095,
        "isolation_forest": 0.30971,
    }
    assert scores["ap"][list(expected)].to_dict() == pytest.approx(expected, abs=1e-5)
    assert tables["sweeps"].empty


def test_stages_compute_only_new_runs(study_directory, fitted_runs):
    methods = {
        "inversion": INVERSION,
        "vs_inversion": INVERSION | {"ensemble": "subsampling"},
        "randomized": INVERSION | {"model": "randomized", "shots": 100},
    }
    study_directory.set({"kernels.methods": methods, "quick.anomaly.features": [2]})
    study_directory.set({"supervised": None})
    planned = api.estimate_cost(study_directory.study)
    assert study_directory.list_blocks() == {}
    assert planned["circuits"]["randomized"] == 2 * 9 * (60 + 120 + 2 * 50)
    first, blocks = run_stages(study_directory)["runs"], study_directory.list_blocks()
    timings = api.read_table(study_directory.study.get_results_path("anomaly/timings.csv"))
    for name, exponent in {"inversion": 2, "randomized": 1}.items():
        slopes = fit_slopes(timings[timings["method"] == name], "n_train", "train_circuits")
        assert slopes == pytest.approx([exponent] * 2, abs=0.02)

    second = run_stages(study_directory.set({"train.nu": 0.3, "train.combine": ["max"]}))["runs"]
    assert study_directory.list_blocks() == blocks
    assert second["recall"].mean() > first["recall"].mean()

    fitted_runs.clear()
    run_stages(
        study_directory.set({"kernels.methods.rbf": RBF, "kernels.methods.inversion.label": "A"})
    )
    assert {name for name, _ in fitted_runs} == {"rbf"}
    fitted_runs.clear()
    run_stages(study_directory.set({"quick.anomaly.seeds": 3}))
    assert {seed for _, seed in fitted_runs} == {2}
    assert study_directory.list_blocks().items() > blocks.items()


def test_backend_of_one_method_does_not_rerun_others(study_directory, fitted_runs):
    methods = {"rbf": RBF, "measured": {"model": "projected", "shots": 10, "backend": "aer"}}
    sizes = {"seeds": 1, "sizes": [10], "n_train": 10, "features": [2]}
    changes = {f"quick.anomaly.{key}": value for key, value in sizes.items()}
    changes |= {"kernels.methods": methods, "synthetic": None, "table.test_normal": 5}
    run_stages(study_directory.set(changes))
    fitted_runs.clear()
    study_directory.run_stages("train")
    assert {name for name, _ in fitted_runs} == {"measured"}


@pytest.mark.parametrize("settings", [{}, {"mitigate": False}, {"mitigate": True}])
def test_projected_kernel_is_mitigated_only_on_request(settings):
    method = Detector(model="projected", **settings).replace(reps=1)
    assert build_kernel(method, np.eye(2)).mitigate is settings.get("mitigate", False)


def test_own_methods_equal_direct_computation(study_directory, fitted_runs):
    source = study_directory.root / "methods/maps.py"
    source.write_text(RY_MAP)
    with (study_directory.root / "methods/map.qpy").open("wb") as file:
        qpy.dump(ry_map(2), file)
    inversion = EXACT | {"scale": 0.3}
    methods = {
        "function": inversion | {"feature_map": "methods/maps.py:build_map"},
        "file": inversion | {"feature_map": "methods/map.qpy"},
        "library": inversion | {"feature_map": "qiskit.circuit.library:zz_feature_map", "reps": 1},
        "lof": {"model": "sklearn.neighbors:LocalOutlierFactor", "arguments": {"novelty": True}},
        "density": {"model": "sklearn.neighbors:KernelDensity", "arguments": {"bandwidth": 0.1}},
    }
    study_directory.use_one_split(30).set({"quick.anomaly.features": [2, 3]})
    runs = run_stages(study_directory, methods)["runs"]
    assert runs.query("method == 'file'")["n_features"].tolist() == [2]
    split, study = api.load_splits(study_directory.study)[0], study_directory.study
    rows = 3 * split.train  # the method's scale of 0.3 replaces the table's 0.1
    matrices = dict.fromkeys(["function", "file"], ry_kernel(rows, rows))
    for name, matrix in (matrices | {"library": qiskit_kernel(zz_feature_map(2, 1), rows)}).items():
        np.testing.assert_allclose(api.load_kernel_matrix(study, name), matrix, atol=1e-9)
    scores = runs[runs["central"]].set_index("method")["ap"]
    models = {"lof": LocalOutlierFactor(novelty=True), "density": KernelDensity(bandwidth=0.1)}
    for name, model in models.items():
        expected = compute_ap(model.fit(split.train), split.test, split.labels)
        assert scores[name] == pytest.approx(expected, abs=1e-12)

    fitted_runs.clear()
    source.write_text("from qiskit.circuit.library import zz_feature_map as build_map")
    run_stages(study_directory)
    assert {name for name, _ in fitted_runs} == {"function", "file"}
    expected = qiskit_kernel(zz_feature_map(2), rows)
    np.testing.assert_allclose(
        api.load_kernel_matrix(study_directory.study, "function"), expected, atol=1e-9
    )
    with pytest.raises(ValueError, match=r"kernels\.methods\.file fits no split.*2 features"):
        run_stages(
            study_directory.set({"quick.anomaly.features": [3], "quick.anomaly.n_features": 3})
        )


def test_sweep_selects_on_validation_rows(study_directory):
    swept = EXACT | {"sweep": {"scale": [0.03, 0.3, 3]}}
    tables = run_stages(study_directory.use_one_split(60, seeds=6), {"swept": swept, "rbf": RBF})
    scores = tables["runs"].pivot(index="seed", columns="method", values="ap")
    differs_from_test_choice = False
    for split in api.load_splits(study_directory.study):
        gammas = 1 / (2 * split.train.var() * np.array([0.333, 1, 3]) ** 2)
        models = [OneClassSVM(nu=0.1, gamma=gamma).fit(split.train) for gamma in gammas]
        validation = [compute_ap(m, split.validation, split.validation_labels) for m in models]
        test = [compute_ap(model, split.test, split.labels) for model in models]
        assert scores["rbf_tuned3"][split.seed] == pytest.approx(test[np.argmax(validation)])
        differs_from_test_choice |= test[np.argmax(validation)] < max(test)
    assert differs_from_test_choice
    sweeps = tables["sweeps"].query("method == 'swept'").groupby("seed")["validation_ap"]
    assert tables["sweeps"].loc[sweeps.idxmax(), "ap"].tolist() == scores["swept"].tolist()

    (row,) = tables["comparisons"].itertuples()
    predictions = api.load_predictions(study_directory.study)
    (expected,) = api.compare_predictions(predictions, {"swept": "rbf_tuned3"}, "ap").itertuples()
    assert (row.method, row.control, row.candidates) == ("swept", "rbf", 3)
    assert row.difference == pytest.approx((scores["swept"] - scores["rbf_tuned3"]).mean())
    assert (row.low, row.high, row.p_value) == (expected.low, expected.high, expected.p_value)
    metrics = json.loads(study_directory.study.get_results_path("anomaly/metrics.json").read_text())
    assert metrics["vs_control"]["swept"]["difference"] == pytest.approx(row.difference, abs=1e-4)


def test_curves_cover_bandwidth_and_shots(study_directory):
    study_directory.set({"quick.anomaly.curves": {"bandwidths": 3, "shots": [2, 10_000]}})
    tables = run_stages(study_directory, {"inversion": INVERSION, "rbf": RBF})
    sweeps = tables["sweeps"]
    assert set(zip(sweeps["n_train"], sweeps["n_features"], strict=True)) == {(60, 2)}
    means = sweeps.groupby(["method", "value"])[["kernel_mean", "concentration"]].mean()
    for name in ("inversion_tuned3", "rbf_tuned3"):
        assert means.loc[name].index.tolist() == [0.333, 1, 3]
        assert means.loc[name, "kernel_mean"].is_monotonic_increasing
    assert means["concentration"]["inversion", 2] > means["concentration"]["inversion", 10_000]
    assert tables["comparisons"]["control_runs"].tolist() == ["rbf", "rbf_tuned3"]
    assert len(tables["runs"].query("method == 'inversion'")) == 2 * 3


def test_wide_runs_equal_statevector_at_full_bond(study_directory):
    study_directory.use_one_split(30, seeds=2).set({"quick.anomaly.features": [2, 4]})
    methods = {"columns": EXACT | {"scale": [1, 2]}, "iqp": EXACT}
    exact = run_stages(study_directory, methods)["runs"]
    wide = {"features": [4], "seeds": 1, "max_bond_dimension": 2}
    tables = run_stages(study_directory.set({"kernels.max_qubits": 3, "quick.anomaly.wide": wide}))
    (row,) = tables["wide"].itertuples()
    assert row.ap_doubled == exact.query("n_features == 4 and seed == 0")["ap"].item()
    assert row.truncation_error > 1e-4 > row.truncation_error_doubled
    assert tables["runs"].query("n_features == 4")["ap"].tolist() == [row.ap]


def write_table(path, row_count=70, anomaly_count=5):
    rows = np.random.default_rng(0).normal(size=(row_count, 2))
    table = pd.DataFrame(rows, columns=["a", "b"]).assign(fraud="no", note="x")
    table.loc[: anomaly_count - 1, "a"] += 9
    table.loc[: anomaly_count - 1, "fraud"] = "yes"
    table.loc[20, "b"] = np.nan
    table.to_csv(path, sep=";", decimal=",", index=False)


def test_own_tables_are_separate_datasets(study_directory):
    write_table(study_directory.root / "=$x_1$ <b>.csv")
    write_table(study_directory.root / "data/own/b.csv", row_count=90)
    others = {"../b": {"path": "data/own/b.csv", "label": "fraud", "test_normal": 20}}
    study_directory.set(
        {"table.path": "=$x_1$ <b>.csv", "table.label": "fraud", "table.others": others}
    )
    tables = run_stages(study_directory, {"inversion": INVERSION, "rbf": RBF})
    shapes = set(zip(tables["runs"]["dataset"], tables["runs"]["n_train"], strict=True))
    assert shapes == {("=$x_1$ <b>", 33), ("../b", 60), ("../b", 65)}
    assert tables["runs"]["auroc"].min() > 0.9
    assert sorted(tables["comparisons"]["dataset"]) == ["../b", "=$x_1$ <b>"]
    text = study_directory.study.get_results_path("anomaly/runs.csv").read_text()
    assert ",=" not in text and "\n=" not in text


def test_trained_method_never_reads_test_rows(study_directory):
    methods = {"learned": {"model": "inversion", "trained": True}, "rbf": RBF}
    tables = run_stages(study_directory.use_one_split(40), methods)
    assert tables["comparisons"]["control_runs"].tolist() == ["rbf_trained"]
    split = api.load_splits(study_directory.study)[0]
    validation = np.tile([0, 1], (10, 1))  # the anomalies differ in the second column alone
    split = replace(
        split, test=None, labels=None, validation=validation, validation_labels=np.ones(10)
    )
    for model in ("inversion", "rbf"):
        detector = api.build_detector(Detector(model=model, trained=True), split, None)
        scale = getattr(detector, "kernel", detector).scale
        assert scale[1] > scale[0]


@pytest.mark.parametrize(("row_count", "anomaly_count"), [(25, 2), (70, 5), (400, 40)])
def test_split_parts_are_disjoint(study_directory, row_count, anomaly_count):
    write_table(study_directory.root / "t.csv", row_count=row_count, anomaly_count=anomaly_count)
    settings = study_directory.set(
        {"table.path": "t.csv", "table.label": "fraud"}
    ).study.params.table
    table = LabelledTable(settings, study_directory.root, reserve_validation=True)
    first, second = (table.draw_split(1000, 2, seed) for seed in (0, 1))
    rows = np.vstack([first.train, first.test, first.validation])
    assert len(np.unique(rows, axis=0)) == len(rows)
    assert set(first.labels) == set(first.validation_labels) == {0, 1}
    np.testing.assert_allclose(first.train.mean(axis=0), 0, atol=1e-8)
    assert not np.array_equal(first.test, second.test)


def test_detection_scores_take_anomaly_as_positive_class():
    labels, decisions = np.array([0, 0, 0, 1, 1]), np.array([2, -0.5, -0.1, -3, 1])
    scores = score_detection(labels, decisions)
    assert (scores["auroc"], scores["ap"]) == pytest.approx((4 / 6, 0.75))
    functions = {"f1": f1_score, "precision": precision_score, "recall": recall_score}
    for name, function in functions.items():
        assert scores[name] == pytest.approx(function(labels, decisions < 0))


def test_budget_check_counts_spent_shots(study_directory):
    method = {"model": "projected", "shots": 10, "reps": 1, "backend": "aer"}
    method["derived_controls"] = False
    study_directory.use_one_split(10).set({"kernels.methods": {"projected": method}})
    with pytest.raises(ValueError, match="needs 1,800 more shots on aer"):
        run_stages(study_directory.set({"shot_budget": 1799}))
    assert study_directory.list_counts() == {}
    assert len(run_stages(study_directory.set({"shot_budget": 1800}))["runs"]) == 1
    assert api.estimate_cost(study_directory.study)["shots"].sum() == 0
    counts = study_directory.list_counts()
    with pytest.raises(ValueError, match=r"needs 3,600 more shots.*5,400"):
        run_stages(study_directory.set({"quick.anomaly.seeds": 3, "shot_budget": 5399}))
    assert study_directory.list_counts() == counts


def test_randomized_kernel_keeps_format_1_shots_on_backend():
    kernel = build_kernel(Detector(model="randomized", reps=1, backend="aer"), np.eye(4))
    bound = kernel.bind(4)
    assert (len(bound.request.bases), bound.settings.shots) == (81, 1024)


def test_disabled_studies_write_every_declared_output(study_directory):
    run_stages(study_directory.use_one_split(20), {"rbf": RBF})
    names = "anomaly", "adaptation", "noise", "benchmark", "training", "supervised", "replay"
    study_directory.set({f"quick.{name}.enabled": False for name in names})
    stages = YAML(typ="safe").load(study_directory.root / "dvc.yaml")["stages"]
    for name in [name for name in stages if name not in ("library", "inputs", "report")]:
        study_directory.run_stages(name)
        for output in (
            o for key in ("outs", "metrics", "plots") for o in stages[name].get(key, ())
        ):
            relative_path = output if isinstance(output, str) else next(iter(output))
            path = study_directory.root / relative_path.replace("${profile}", "quick")
            assert api.read_table(path).empty if path.suffix == ".csv" else path.exists()


def test_predictions_name_rows_of_users_table(study_directory):
    write_table(study_directory.root / "t.csv", row_count=90, anomaly_count=12)
    study_directory.set({"table.path": "t.csv", "table.label": "fraud"}).use_one_split(30, seeds=2)
    run_stages(study_directory, {"rbf": RBF})
    predictions = api.load_predictions(study_directory.study)
    assert predictions["y_true"].tolist() == (predictions["row"] < 12).tolist()
    assert predictions.groupby("y_true")["y_score"].mean().is_monotonic_increasing


def test_fitted_models_repeat_their_runs(study_directory):
    methods = {
        "swept": EXACT | {"sweep": {"scale": [0.03, 3]}},
        "ensemble": INVERSION | {"ensemble": "rotated"},
        "plain": INVERSION,
    }
    run_stages(study_directory, methods)
    study, keys = study_directory.study, {"seed": 1, "n_train": 120}
    (split,) = (each for each in api.load_splits(study) if keys.items() <= each.keys.items())
    predictions = api.load_predictions(study).query("seed == 1 and n_train == 120")
    for name in ("swept", "ensemble_max", "plain"):
        model = api.load_fitted_model(study, name, **keys)
        expected = predictions.loc[predictions["method"] == name, "y_score"]
        np.testing.assert_allclose(-model.decision_function(split.test), expected, atol=1e-12)
    assert api.load_kernel_matrix(study, "plain", **keys).shape == (120, 120)
    stored = api.load_kernel_matrix(study, "plain", seed=1)
    model = api.load_fitted_model(study, "plain", seed=1)
    np.testing.assert_array_equal(stored, model.kernel_matrix_)
    with pytest.raises(ValueError, match=r"No run .*'seed': 7.*ensemble_max"):
        api.load_fitted_model(study, "plain", seed=7)


def test_derived_controls_equal_closed_forms_and_reach_no_backend(study_directory):
    (study_directory.root / "methods/maps.py").write_text(RY_MAP)
    method = {"model": "inversion", "feature_map": "methods/maps.py:build_map", "shots": 2}
    methods = {
        "ry": method | {"backend": "aer"},
        "amplitudes": {"model": "inversion", "feature_map": "qklab:amplitude_map"},
    }
    study_directory.use_one_split(10).set({"table.test_normal": 4, "table.test_anomalies": 2})
    # 45 training pairs and 60 test pairs, at 2 shots each, leave no shot for a control.
    tables = run_stages(study_directory.set({"shot_budget": 210}), methods)
    study = study_directory.study
    rows = api.load_splits(study)[0].train
    gaussian = np.exp(-((rows[:, None] - rows) ** 2).sum(axis=2) / 4)
    for kind, expected in {"unentangled": ry_kernel(rows, rows), "surrogate": gaussian}.items():
        np.testing.assert_allclose(api.load_kernel_matrix(study, f"ry_{kind}"), expected, atol=1e-6)
    assert tables["controls"].query("method == 'ry'")["control"].tolist() == [
        "unentangled",
        "surrogate",
    ]
    notes = study_directory.read_result("anomaly/methods.csv").set_index("method")["note"]
    assert "amplitude" in notes["amplitudes_unentangled"].lower()


def write_grouped_table(path, group_count, first_group=0):
    rng = np.random.default_rng(first_group)
    groups = first_group + np.repeat(np.arange(group_count), 5)
    labels = (np.arange(len(groups)) % 10 == 0).astype(int)
    table = pd.DataFrame({"z": groups, "a": rng.normal(size=len(groups)) + 40 * labels})
    table.assign(patient=groups, y=labels).to_csv(path, index=False)


@pytest.mark.parametrize("has_test_file", [False, True])
def test_own_protocol_keeps_columns_groups_and_test_file(study_directory, has_test_file):
    write_grouped_table(study_directory.root / "data/own/train.csv", 40)
    write_grouped_table(study_directory.root / "data/own/test.csv", 10, first_group=100)
    table = {"path": "data/own/train.csv", "label": "y", "group": "patient", "scale": 1.0}
    table |= {"preprocess": "none", "metric": "rejection@0.8"}
    table |= {"test_path": "data/own/test.csv"} if has_test_file else {}
    study_directory.use_one_split(500, seeds=3).set({"table": table})
    tables = run_stages(
        study_directory, {"q": EXACT | {"sweep": {"scale": [0.01, 0.1]}}, "rbf": RBF}
    )
    for split in api.load_splits(study_directory.study):
        # The first column is the group, which shows too that no column was scaled or moved.
        parts = [set(rows[:, 0]) for rows in (split.train, split.validation, split.test)]
        assert sum(map(len, parts)) == len(set.union(*parts))
        assert parts[2] == set(split.groups.astype(float))
        assert not has_test_file or split.indices.tolist() == list(range(50))
    assert tables["comparisons"]["metric"].tolist() == ["rejection@0.8"]
    means = tables["runs"].groupby("method")["rejection@0.8"].mean()
    assert tables["comparisons"]["difference"].item() == pytest.approx(
        means["q"] - means["rbf_tuned2"]
    )
    curve = tables["curves"].query("method == 'q' and efficiency == 0.8")
    assert curve["rejection"].item() == pytest.approx(means["q"])


def test_curves_equal_scikit_learn():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], [50, 20])
    scores = rng.normal(size=70) + labels
    predictions = pd.DataFrame(
        {"dataset": "a", "method": "m", "seed": 0, "y_true": labels, "y_score": scores}
    )
    curve = api.compute_curves(predictions)
    false_alarms, recalls, _ = roc_curve(labels, scores, drop_intermediate=False)
    expected = [1 - false_alarms[recalls >= level - 1e-9].min() for level in curve["efficiency"]]
    assert curve["rejection"].tolist() == pytest.approx(expected)
    assert curve["precision"].mean() == pytest.approx(average_precision_score(labels, scores))


def test_training_file_needs_no_anomaly(study_directory):
    write_table(study_directory.root / "data/own/train.csv", anomaly_count=0)
    write_table(study_directory.root / "data/own/test.csv", row_count=30, anomaly_count=20)
    table = {"path": "data/own/train.csv", "test_path": "data/own/test.csv", "label": "fraud"}
    study_directory.use_one_split(500).set({"table": table | {"anomaly": "yes"}}).run_stages(
        "prepare"
    )
    (split,) = api.load_splits(study_directory.study)
    assert (len(split.train), split.labels.tolist()) == (70, [1] * 20 + [0] * 10)
