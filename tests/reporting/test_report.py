import shutil
import subprocess
import sys

import pandas as pd
import pytest
from support import ROOT

from qklab.reporting import Report
from qklab.reporting.results import STUDIES, Results
from qklab.reporting.tables import write_tables


def run_command(results, *arguments):
    root = results.directory.parents[1]
    shutil.copy(ROOT / "params.yaml", root)
    shutil.copytree(ROOT / "data/raw", root / "data/raw", dirs_exist_ok=True)
    script = "import sys; from qklab.cli import main; sys.exit(main(sys.argv[1:]))"
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=root, check=True)


def render_report(results):
    run_command(results, "papermill", str(ROOT / "notebooks/50_report.ipynb"), "--report")
    return (results.directory / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_report_embeds_every_figure_and_table(results):
    run_command(results, "figures")
    page = render_report(results)
    figures = list(results.directory.glob("*/figures/*.png"))
    assert {path.parents[1].name for path in figures} == set(STUDIES)
    assert all(f'alt="{path.parents[1].name}: {path.stem}"' in page for path in figures)
    tables = {path.name for path in results.directory.glob("tables/*.csv")}
    assert {name for name in tables if f"tables/{name}" not in page} == {"claims.csv"}


def test_report_omits_disabled_studies(results):
    write_tables(results.open())
    results.disable("adaptation", "noise", "benchmark", "training")
    page = render_report(results)
    assert "Anomaly detection" in page
    for text in ("qTCA", "Domain adaptation", "Shots and device noise", "Trained kernels"):
        assert text not in page
    assert not (results.directory / "tables/kernel_error.tex").exists()


def test_user_label_stays_text_in_every_format(results):
    results.set_label("swap", "=1+<i>_")
    html = Report(results.directory).render("anomaly_comparisons").data
    assert "</span> =1+&lt;i&gt;_</td>" in html
    stem = results.directory / "tables/anomaly_comparisons"
    assert "'=1+<i>_" in set(pd.read_csv(stem.with_suffix(".csv"))["Method"])
    assert r"& =1+\ensuremath{<}i\ensuremath{>}\_ &" in stem.with_suffix(".tex").read_text("utf-8")


def test_committed_tables_follow_from_committed_runs(tmp_path):
    source, generated = ROOT / "results/paper", shutil.ignore_patterns("figures", "tables")
    write_tables(Results(shutil.copytree(source, tmp_path / "paper", ignore=generated)))
    actual, expected = (
        {path.name: path.read_text("utf-8") for path in (directory / "tables").iterdir()}
        for directory in (tmp_path / "paper", source)
    )
    assert actual == expected
