"""docs/your-paper.md, followed as a reader would."""

import re

import pytest
from sklearn.datasets import load_breast_cancer
from support import ROOT

from qklab.cli import main


def extract_block(language):
    page = (ROOT / "docs/your-paper.md").read_text("utf-8")
    (block,) = re.findall(rf"(?ms)^```{language}\n(.*?)^```", page)
    return block


@pytest.mark.slow
def test_how_to_produces_report(study_directory, tmp_path):
    root = study_directory.root = tmp_path / "my-paper"
    assert main(["init", str(root), "--only", "supervised"]) == 0
    table = load_breast_cancer(as_frame=True).frame[::3]
    table["diagnosis"] = table.pop("target").map({0: "malignant", 1: "benign"})
    table.to_csv(root / "data/own/tumours.csv", index=False)
    (root / "methods/maps.py").write_text(extract_block("python"))
    params = (root / "params.yaml").read_text("utf-8")
    params = re.sub(r"(?m)^supervised:.*\n( .*\n)*", extract_block("yaml"), params)
    (root / "params.yaml").write_text(params, "utf-8")
    study_directory.run("dvc", "repro")

    comparisons = study_directory.read_result("supervised/comparisons.csv")
    assert set(comparisons["method"]) == {"chain", "forest"}
    assert comparisons[["difference", "low", "high", "p_value"]].notna().all(axis=None)
    controls = study_directory.read_result("supervised/controls.csv")
    assert list(controls["control"]) == ["unentangled", "surrogate"]
    report = re.sub(r"base64,[^\"]*", "", (root / "results/quick/report.html").read_text("utf-8"))
    assert "<b>Chain map:</b> entanglement added" in report
    assert "tumours" in report
    assert 'id="supervised-differences"' in report
    assert not re.search(r"(?i)fraud|credit|kölle|tca|the paper|anomal", report)
