import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from qklab import AnomalyDetector, load_model, save_model
from qklab.cli import main

ANOMALIES = {7: "amount", 40: "speed", 90: "weight"}
FEATURES = ["amount", "speed", "weight"]


def create_table(seed, row_count=120, anomalies=()):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": np.arange(row_count) + 1000, "note": "=1+1"})
    frame[FEATURES] = (rng.normal(size=(row_count, 3)) * [100, 1, 0.01] + [500, 20, 1]).round(4)
    frame["status"] = "ok"
    for row in anomalies:
        frame.loc[row, ANOMALIES[row]] *= 4
        frame.loc[row, "status"] = "fraud"
    return frame


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    create_table(0, anomalies=ANOMALIES).to_csv("rows.csv", index=False)
    create_table(1).to_csv("normal.csv", index=False)

    def run_command(line):
        status = main(line.split())
        return status, *capsys.readouterr()

    return run_command


def test_detect_reports_anomalies_with_library_scores(run):
    status, out, err = run("detect rows.csv --label status --output out.csv")
    assert (status, err) == (0, "")
    for row, column in ANOMALIES.items():
        assert re.search(rf"^{row + 2} +{row + 1000} +\S+ +{column} = ", out, re.MULTILINE)
    assert "id (id), note (text)" in out

    original, written = pd.read_csv("rows.csv", dtype=str), pd.read_csv("out.csv", dtype=str)
    pd.testing.assert_frame_equal(written.iloc[:, :-3], original)
    rows = original[FEATURES].to_numpy(float)
    detector = AnomalyDetector(random_state=0).fit(rows)
    scores = written["anomaly_score"].astype(float)
    np.testing.assert_allclose(scores, -detector.score_samples(rows), atol=1e-6)
    assert (written["is_anomaly"] == "1").tolist() == (detector.predict(rows) == -1).tolist()
    assert written["anomaly_reasons"].notna().equals(written["is_anomaly"] == "1")
    assert [written["anomaly_reasons"][row].split()[0] for row in ANOMALIES] == FEATURES
    precision = average_precision_score(original["status"] == "fraud", scores)
    assert f"Average precision {precision:.3f}" in out


def test_detect_excludes_label_and_earlier_results(run):
    run("detect rows.csv --ignore status --output first.csv")
    pd.read_csv("first.csv").assign(y=lambda f: (f["status"] == "fraud") * 1).to_csv(
        "again.csv", index=False
    )
    run("detect again.csv --label y --ignore status --output second.csv")
    second = pd.read_csv("second.csv")
    assert second["anomaly_score_2"].equals(second["anomaly_score"])


def read_scores(path):
    return pd.read_csv(path)["anomaly_score"].to_numpy()


def create_orders(seed, row_count=600):
    """Orders in office hours, where the country determines the currency."""
    rng = np.random.default_rng(seed)
    is_swiss = rng.random(row_count) < 0.5
    minutes = 1440 * rng.integers(0, 60, row_count) + rng.integers(540, 1020, row_count)
    return pd.DataFrame(
        {
            "amount": rng.normal(100, 10, row_count).round(2),
            "country": np.where(is_swiss, "Switzerland", "France"),
            "currency": np.where(is_swiss, "CHF", "EUR"),
            "member": rng.random(row_count) < 0.5,
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min"),
        }
    )


def test_detect_explains_rare_combination_and_hour(run):
    orders = create_orders(0)
    orders.loc[5, ["amount", "country", "currency"]] = 100, "France", "CHF"
    orders.loc[9, ["amount", "time"]] = 100, pd.Timestamp("2024-01-17 03:12")
    orders.to_csv("orders.csv", index=False, date_format="%d/%m/%Y %H:%M")
    run("detect orders.csv --output out.csv")
    reasons = pd.read_csv("out.csv")["anomaly_reasons"]
    assert "currency = CHF" in reasons[5] and "time = Wed 03:12" in reasons[9]


def test_detect_model_from_python_scores_any_spelling(run):
    detector = AnomalyDetector(random_state=0).fit(create_orders(0))
    save_model(detector, "model")
    orders = create_orders(1, 5)
    respelled = orders.assign(
        country=orders["country"].str.upper(), member=orders["member"].astype(str).str.lower()
    )
    respelled.iloc[:, ::-1].rename(columns=str.upper).to_csv("orders.csv", index=False)
    orders.to_excel("orders.xlsx", index=False)
    orders.to_parquet("orders.parquet")
    for suffix in ("csv", "xlsx", "parquet"):
        assert run(f"detect orders.{suffix} --model model --output out.csv")[0] == 0
        np.testing.assert_allclose(
            read_scores("out.csv"), -detector.score_samples(orders), atol=1e-6
        )


def test_detect_saved_model_keeps_missing_codes_and_date_order(run):
    options = {"index": False, "date_format": "%d/%m/%Y %H:%M"}
    create_orders(0).to_csv("train.csv", **options)
    orders = create_orders(1, 3).assign(time=pd.Timestamp("2024-04-03 10:00"))
    orders.loc[0, "amount"] = np.nan
    orders.fillna(-200).to_csv("orders.csv", **options)
    arguments = "--train train.csv --missing -200 --save model --output fit.csv"
    assert "missing values: 1, in amount (1)" in run(f"detect orders.csv {arguments}")[1]
    assert run("detect orders.csv --model model --output used.csv --save model2")[2] == ""
    expected = -load_model("model").score_samples(orders)
    np.testing.assert_allclose(read_scores("fit.csv"), expected, atol=1e-6)
    np.testing.assert_allclose(read_scores("used.csv"), expected, atol=1e-6)


def test_detect_use_overrides_id_and_train_may_have_extra_categories(run):
    create_table(1).assign(shift=["day", "night"] * 60).to_csv("normal.csv", index=False)
    out = run("detect rows.csv --train normal.csv --use id")[1]
    assert "features (4): amount, id, speed, weight" in out


class CodeExecutingPickle:
    def __reduce__(self):
        return open, ("executed", "w")


def test_detect_model_does_not_unpickle(run, tmp_path):
    (tmp_path / "pickled").write_bytes(pickle.dumps(CodeExecutingPickle()))
    np.savez("archive.npz", names=np.array([CodeExecutingPickle()]))
    for name in ("pickled", "archive.npz"):
        assert "not a model saved by qklab" in run(f"detect rows.csv --model {name}")[2]
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("detect absent.csv", "absent.csv: No such file"),
        ("detect rows.csv --output rows.csv", "would overwrite rows.csv"),
        ("detect rows.csv --output link.csv", "would overwrite rows.csv"),
        ("detect rows.csv --train normal.csv --save normal.csv", "would overwrite normal.csv"),
        ("detect rows.csv --output out.csv --save out.csv", "would overwrite out.csv"),
        ("detect rows.csv --output absent/out.csv", "directory does not exist"),
        ("detect rows.csv --output out.pdf", "must end in"),
        ("detect rows.csv --label kind --output out.csv", "no column is named 'kind'"),
        ("detect rows.csv --ignore kind", "no column is named 'kind'"),
        ("detect rows.csv --contamination 0.9 --output out.csv", "contamination"),
        ("detect rows.csv --save few.csv", "is not a model file"),
        ("detect rows.csv --label status --use status", "is ignored or is the label"),
        ("adapt rows.csv normal.csv --label status --use note", "does not contain numbers"),
        ("detect rows.csv --colour", "--colour"),
        ("detect few.csv", "at least 20"),
        ("detect few.csv --train rows.csv", "no column is named 'speed'"),
        ("adapt rows.csv normal.csv", "--label"),
        ("adapt normal.csv rows.csv --label status", "two or more classes"),
        ("adapt rows.csv normal.csv --label status --output normal.csv", "would overwrite"),
    ],
)
def test_main_failure_prints_one_line_and_changes_no_file(run, tmp_path, line, message):
    (tmp_path / "link.csv").hardlink_to("rows.csv")
    create_table(2, 5).drop(columns="speed").to_csv("few.csv", index=False)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, err = run(line)
    assert status != 0 and out == ""
    assert message in err and err.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_detect_escapes_control_codes(run):
    create_table(0).rename(columns={"speed": "\x1b[2Jspeed"}).to_csv("rows.csv", index=False)
    out = run("detect rows.csv")[1]
    assert "\x1b" not in out and r"\x1b[2Jspeed" in out


def test_help_loads_no_numerical_library():
    code = "import sys, qklab.cli as c; c.main(['--help']); assert 'numpy' not in sys.modules"
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "detect" in process.stdout and "adapt" in process.stdout


def create_classes(seed, counts):
    kind = np.repeat(["Low", "High"], counts)
    rows = np.random.default_rng(seed).normal(size=(len(kind), 2)) + 4 * (kind == "High")[:, None]
    return pd.DataFrame({"a": rows[:, 0], "b": rows[:, 1], "kind": kind})


def test_adapt_corrects_units_without_target_labels(run):
    create_classes(0, [60, 60]).to_csv("source.csv", index=False)
    target = create_classes(1, [60, 60]).eval("a = 3 * a + 20")
    target.to_csv("target.csv", index=False)
    target.drop(columns="kind").to_csv("unlabelled.csv", index=False)
    out = run("adapt source.csv target.csv --label kind --output out.csv")[1]
    run("adapt source.csv unlabelled.csv --label kind --output unlabelled-out.csv")
    predicted = pd.read_csv("out.csv")["predicted_label"]
    assert predicted.equals(pd.read_csv("unlabelled-out.csv")["predicted_label"])
    accuracy = (predicted == target["kind"]).mean()
    assert accuracy > 0.95 and f"50.0% before, {accuracy:.1%} after" in out
    assert re.search("^Correction: (columns|coral|tca). .+", out, re.MULTILINE)
    before, after = map(float, re.search(r"MMD\): (\S+) before, (\S+) after", out).groups())
    assert after < before / 5


def test_adapt_keeps_accuracy_under_class_mix_shift(run):
    create_classes(0, [100, 100]).to_csv("source.csv", index=False)
    create_classes(1, [10, 190]).to_csv("target.csv", index=False)
    out = run("adapt source.csv target.csv --label kind --output out.csv")[1]
    assert "Correction: none." in out
    written = pd.read_csv("out.csv")
    assert (written["predicted_label"] == written["kind"]).mean() > 0.95
