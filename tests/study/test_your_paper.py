"""docs/your-paper.md, followed as a reader would, on small sizes."""

import re

import pandas as pd
import pytest
from ruamel.yaml import YAML
from sklearn.datasets import load_breast_cancer
from support import ROOT


def extract_block(language):
    page = (ROOT / "docs/your-paper.md").read_text("utf-8")
    (block,) = re.findall(rf"(?ms)^```{language}\n(.*?)^```", page)
    return block


@pytest.mark.slow
def test_how_to_produces_report(study_directory):
    root, text = study_directory.root, extract_block("yaml")
    assert len(text.splitlines()) < 15
    table = load_breast_cancer(as_frame=True).frame
    table.assign(malignant=1 - table.pop("target")).to_csv(
        root / "data/own/tumours.csv", index=False
    )
    (root / "methods/maps.py").write_text(extract_block("python"))
    additions = YAML(typ="safe").load(text)
    changes = {
        "table.others": additions["table"]["others"],
        "kernels.methods": {"rbf": {"model": "rbf"}} | additions["kernels"]["methods"],
        "quick.benchmark.datasets": ["wine"],
        "quick.benchmark.shift": {"seeds": 2, "rows": 32, "components": 2, "mu": 1.0},
    }
    changes |= {f"quick.{name}.enabled": False for name in ("adaptation", "noise", "training")}
    study_directory.set(changes).run("dvc", "repro")

    results = root / "results/quick"
    comparisons = pd.read_csv(results / "anomaly/comparisons.csv").set_index(["dataset", "method"])
    assert comparisons["candidates"]["tumours"].to_dict() == {"chain": 3, "lof": 1}
    assert comparisons[["difference", "low", "high", "p_value"]].notna().all(axis=None)
    assert set(pd.read_csv(results / "benchmark/comparisons.csv")["method"]) == {"chain", "lof"}
    report = (results / "report.html").read_text("utf-8")
    assert "Chain map" in report and "tumours" in report
    assert "vs_control.chain.p_value" in study_directory.run("dvc", "metrics", "show")
