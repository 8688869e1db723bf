import re
import shutil

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from support import ROOT


def parse_page(page):
    return BeautifulSoup(page, "html.parser")


def test_summary_counts_verdicts_and_links_each_win(study):
    def set_verdicts(rows):
        verdicts = rows["method"].map({"swap": "better", "inversion": "worse"})
        return rows.assign(verdict=verdicts.fillna("not shown"))

    study.change("anomaly/comparisons", set_verdicts)
    study.change(
        "anomaly/methods", lambda rows: rows.assign(is_quantum=rows["method"] != "randomized")
    )
    page = parse_page(study.render_report("anomaly"))
    cells = [cell.text for cell in page.table.find_all("td")]
    remaining_count = len(study.read("anomaly/comparisons")) - 6
    assert cells == ["Anomaly detection", "2", "2", str(remaining_count), "4"]
    targets = [page.find(id=link["href"][1:]).find_parent("tr") for link in page.select(".wins a")]
    assert len(set(targets)) == 2
    assert all("better" in row.text and "Swap test" in row.text for row in targets)
    assert re.search("quick.*not the study's finding", page.p.text)


def test_detector_wins_where_its_rbf_form_is_worse(study):
    bounds = {"difference": -0.2, "low": -0.3, "high": -0.1, "verdict": "worse"}
    study.change("benchmark/detector_comparisons", lambda rows: rows.assign(**bounds))
    study.render_report("benchmark")
    rows = study.read("tables/detector_kernel").iloc[:, 3:].drop(columns=["Seeds", "p (Holm)"])
    expected = ["Detector", "Detector, RBF kernel", 0.2, 0.1, 0.3, "better"]
    assert rows.drop_duplicates().to_numpy().tolist() == [expected]


def test_page_is_linked_numbered_and_self_contained(study):
    text = study.render_report("adaptation")
    page = parse_page(text)
    assert all(page.find(id=link["href"].removeprefix("#")) for link in page.find_all("a"))
    assert [link.text for link in page.nav.find_all("a")] == [h.text for h in page.find_all("h2")]
    captions = [caption.text for caption in page.select("details[id] > summary > b")]
    assert captions == [f"Table {number}." for number in range(1, len(captions) + 1)]
    assert page.select("a[href='#claim_0']")
    assert page.select("math msub")
    assert "$" not in page.body.text
    assert not re.search(r"(src|href)=.?http|<script|<link|url\(", text)


def test_report_omits_disabled_studies(study):
    study.render_report("noise")
    study.disable(*(name for name in study.params["quick"] if name != "anomaly"))
    page = study.render_report()
    assert "Anomaly detection" in page
    for text in ("qTCA", "Domain adaptation", "Shots and device noise", "Trained kernels"):
        assert text not in page
    assert not (study.directory / "tables/kernel_error.tex").exists()


def test_untagged_cells_name_no_published_study(study):
    page = parse_page(study.render_report("none"))
    assert not re.search(r"(?i)paper|fraud|claim|kölle|tca|anomal|credit", page.body.text)


def test_user_label_stays_text_in_every_format(study):
    study.methods["swap"]["label"] = "=1+<i>_"
    study.change("anomaly/comparisons", lambda rows: rows.assign(verdict="better"))
    page = study.render_report("anomaly")
    assert ">=1+&lt;i&gt;_</td>" in page
    assert "<i>" not in page
    stem = study.directory / "tables/anomaly_comparisons"
    assert "'=1+<i>_" in set(pd.read_csv(stem.with_suffix(".csv"))["Method"])
    assert r"& =1+\ensuremath{<}i\ensuremath{>}\_ &" in stem.with_suffix(".tex").read_text("utf-8")


@pytest.mark.slow
def test_committed_tables_follow_from_committed_runs(study):
    source, generated = ROOT / "results/paper", shutil.ignore_patterns("figures", "tables")
    directory = shutil.copytree(source, study.root / "results/paper", ignore=generated)
    study.params["profile"] = "paper"
    study.run("50_report")
    actual, expected = (
        {path.name: path.read_text("utf-8") for path in (parent / "tables").iterdir()}
        for parent in (directory, source)
    )
    assert actual == expected


def test_tour_cell_changes_only_with_its_setting(study):
    markers = ("import qklab", "train =", "large_scale")
    notebook, variables = study.run("00_tour", lambda text, _: any(m in text for m in markers))
    before = variables["panels"]
    exec(notebook["cells"][-1]["source"].replace("1.0, 0.15", "0.5, 0.15"), variables)
    assert variables["panels"][0].get_title() == "Quantum SVM, scale 0.5"
    for old, new in zip(before[1:], variables["panels"][1:], strict=True):
        assert old.get_title() == new.get_title()
        assert (
            old.collections[0].get_paths()[0].vertices == new.collections[0].get_paths()[0].vertices
        ).all()
        assert (old.collections[-1].get_offsets() == new.collections[-1].get_offsets()).all()


def test_tour_shows_user_kernel_in_study_without_inversion(study, monkeypatch):
    study.params["kernels"]["methods"] = {"rbf": {"model": "rbf"}, "mine": {"model": "swap"}}
    (study.root / "data/trained/quick").mkdir(parents=True)
    monkeypatch.setattr("qklab.study.load_kernel_matrix", lambda *_, **__: np.eye(3))
    study.run("00_tour", lambda text, tags: "import qklab" in text or bool(tags))
    assert plt.gcf().axes[0].get_title() == "Stored kernel of mine"


def test_sentence_states_each_control_or_why_it_is_missing(study):
    def set_differences(rows):
        is_unentangled = rows["control"] == "unentangled"
        rows = rows.assign(difference=np.where(is_unentangled, 0.25, -0.5))
        rows = rows.assign(verdict=np.where(is_unentangled, "better", "worse"))
        return rows[~(is_unentangled & (rows["method"] == "swap"))]

    def add_note(rows):
        return rows.assign(note=np.where(rows["method"] == "swap_unentangled", "<Amplitudes>.", ""))

    study.change("anomaly/controls", set_differences)
    study.change("anomaly/methods", add_note)
    study.change("anomaly/diagnostics", lambda rows: rows.assign(surrogate_correlation=0.9))
    items = [
        item.text for item in parse_page(study.render_report("anomaly")).select(".controls li")
    ]
    assert items[0].startswith(
        "Inversion test: entanglement added +0.250 (better in 2 of 2); against its surrogate, "
        "which left 19.0% unexplained, the difference was −0.500 (worse in 2 of 2); against RBF, "
    )
    assert items[1].startswith("Swap test: against its surrogate")
    assert items[-1] == "Swap test, no entanglement: it could not be derived. <Amplitudes>."
