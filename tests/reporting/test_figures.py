import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import seaborn as sns
from matplotlib.text import Text
from scipy import stats
from sklearn.svm import OneClassSVM
from support import ROOT

from qklab import reporting
from qklab.study import open_study

NOTEBOOKS = {
    "anomaly": "14_figures",
    "adaptation": "21_adaptation_figures",
    "noise": "31_noise_figures",
    "benchmark": "41_benchmark_figures",
    "supervised": "64_supervised_figures",
    "replay": "66_replay_figures",
}


def get_curves(axes):
    return {line.get_label(): line.get_xydata() for line in axes.lines}


def test_main_figure_shows_stored_interval(study, draw):
    row = study.read("anomaly/comparisons").query("method == 'swap'").iloc[0]
    axes = next(a for a in draw("14_figures", "main")["main"].axes if a.get_title() == row.dataset)
    lines = [line for line in axes.lines if line.get_ydata()[0] == "Swap test vs RBF"]
    assert [list(line.get_xdata()) for line in lines] == [[row.low, row.high], [row.difference]]


def test_score_band_is_stored_interval(study, draw):
    study.change("anomaly/summary", lambda rows: rows.assign(ap_low=0.125, ap_high=0.875))
    axes = draw("14_figures", "scores_by_size")["scores_by_size"].axes[0]
    assert {y for band in axes.collections for _, y in band.get_paths()[0].vertices} == {
        0.125,
        0.875,
    }


def test_seed_interval_is_geometric_on_request():
    runs = pd.DataFrame({"method": "a", "error": [1.0, 3.0, 20.0]})
    summary = reporting.summarize_seeds(runs, ["method"], "error", is_geometric=True)
    expected = np.exp(stats.ttest_1samp(np.log(runs["error"]), 0).confidence_interval())
    np.testing.assert_allclose(summary[["error_low", "error_high"]].iloc[0], expected)


def test_qubit_axis_counts_qubits(study, draw):
    study.change("anomaly/summary", lambda rows: rows.assign(n_qubits=3 * rows["n_qubits"]))
    axes = draw("14_figures", "scores_by_qubits")["scores_by_qubits"].axes[0]
    assert axes.get_xlabel() == "Qubits"
    assert list(get_curves(axes)["Inversion test"][:, 0]) == [6, 12, 18, 24]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (r"_$\frac{$ <b>", "\N{ZERO WIDTH SPACE}" + r"_\$\frac{\$ <b>"),
        (r"$\chi^2$ map", r"$\chi^2$ map"),
    ],
)
def test_label_comes_from_params_and_may_hold_mathematics(study, draw, label, expected):
    study.methods["inversion"]["label"] = label
    figure = draw("14_figures", "scores_by_qubits")["scores_by_qubits"]
    assert figure.legends[0].texts[0].get_text() == expected


def test_results_without_sweeps_have_no_sweep_figures(study, draw):
    assert {"bandwidth", "shots"} <= draw("14_figures", "shots").keys()
    for name in ("anomaly/sweeps", "anomaly/sweep_summary"):
        study.change(name, lambda rows: rows[:0])
    assert draw("14_figures", "shots", "concentration").keys() == {"device_needs"}


def test_sweep_of_text_values_has_a_figure(study, draw):
    def set_candidates(rows):
        rows = rows.query("setting == 'shots'")
        return rows.assign(setting=r"map $\a$", candidate="$^$" + rows["candidate"], value=np.nan)

    study.change("anomaly/sweep_summary", set_candidates)
    assert len(draw("14_figures", "shots")["sweep_0"].axes[0].get_xticks()) == 3


@pytest.mark.parametrize(
    "names", [["inversion", "rbf"], ["isolation_forest"], ["vs_inversion_max", "vs_rbf_max"]]
)
def test_few_methods_and_one_seed_leave_no_panel_empty(study, draw, names):
    study.keep_methods("anomaly", names)
    study.change("anomaly/timings", lambda rows: rows.query("seed == 0"))
    figures = draw("14_figures")
    assert ("main" in figures) == (len(names) > 1)
    assert "scores_by_size" in figures
    assert all(axes.lines for figure in figures.values() for axes in figure.axes)
    study.render_report("anomaly")
    assert study.read("tables/anomaly_ap")["Method"].nunique() == len(names)


def test_supervised_study_without_quantum_method_has_a_report(study, draw):
    study.keep_methods("supervised", ["rbf"])
    assert draw("64_supervised_figures").keys() == {"ranks", "bandwidth", "learning", "curves"}
    assert "Of 0 comparisons" in study.render_report("supervised")
    assert set(study.read("tables/supervised_scores")["Method"]) == {"RBF"}


@pytest.mark.parametrize(("metric", "expected"), [("r2", "RBF"), ("rmse", "mine")])
def test_rank_follows_direction_of_metric(study, draw, metric, expected):
    rows = {"dataset": [*"aabb"], "method": ["rbf", "mine"] * 2, "score": [0.9, 0.1] * 2}
    study.change("supervised/scores", lambda _: pd.DataFrame(rows).assign(metric=metric))
    best = draw("64_supervised_figures", "ranks")["ranks"].axes[0].lines[1]
    assert (best.get_xdata()[0], best.get_ydata()[0]) == (1, expected)


def test_save_applies_size_and_font_and_removes_empty_panels(study):
    study.write_params()
    figures = reporting.Figures(open_study(), "noise")
    rows = figures.read("error").query("method == 'swap' or n_qubits == 3")
    grid = sns.FacetGrid(rows.query("method in ['swap', 'design']"), row="method", col="n_qubits")
    grid.map_dataframe(figures.plot_seed_means, x="total_shots", y="error")
    figures.save(grid, "v1.2", size=(3.4, 3), fontsize=5, fontfamily="serif")
    assert len(grid.figure.axes) == 3
    fonts = {(text.get_size(), *text.get_family()) for text in grid.figure.findobj(Text)}
    assert fonts == {(5, "serif")}
    assert b"/MediaBox [ 0 0 244.8 216 ]" in (figures.directory / "figures/v1.2.pdf").read_bytes()


def test_relplot_of_user_defined_study_has_one_legend(study):
    study.write_params()
    figures = reporting.Figures(open_study(), "mine")
    rows = pd.DataFrame({"x": [1, 2], "y": [3, 4], "kind": ["a", "b"]})
    figures.save(grid := sns.relplot(rows, x="x", y="y", hue="kind"), "points", size=(3, 2))
    assert figures
    assert [[text.get_text() for text in each.texts] for each in grid.figure.legends] == [
        ["a", "b"]
    ]


def test_figures_are_reproducible_and_removed_with_study(study):
    def select_cell(source, _):
        return any(marker in source for marker in ("profile", '"cost"', "remove_stale"))

    def run_notebook():
        study.run("31_noise_figures", select_cell)
        return {path.name: path.read_bytes() for path in study.directory.glob("noise/figures/*")}

    first = run_notebook()
    assert first.keys() == {"cost.pdf", "cost.png"}
    assert run_notebook() == first
    study.disable("noise")
    assert run_notebook() == {}


def test_missing_results_name_the_command(study):
    study.params["profile"] = "paper"
    with pytest.raises(ValueError, match=r"`(make|dvc|qklab) \w+"):
        study.run("41_benchmark_figures")


def test_import_changes_no_matplotlib_setting():
    script = (
        "import matplotlib.pyplot as plt; plt.switch_backend('agg'); before = dict(plt.rcParams)\n"
        "from qklab.reporting import *\n"
        "assert dict(plt.rcParams) == before"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_exploration_plots_have_a_panel_for_each_entry():
    rows = np.random.default_rng(0).normal(size=(20, 2))
    figures = [
        reporting.plot_matrices({"a": np.eye(2), "b": np.eye(3)}),
        reporting.plot_boundaries({"a": OneClassSVM(), "b": OneClassSVM()}, rows, rows + 3),
        reporting.plot_domains({"a": rows, "b": -rows}, rows[:, 0] > 0),
    ]
    assert all([axes.get_title() for axes in figure.axes[:2]] == ["a", "b"] for figure in figures)
    assert list(reporting.plot_loss_curve([3, 1]).axes[0].lines[0].get_ydata()) == [3, 1]


def test_plot_figures_takes_a_path_as_text(study):
    study.write_params()
    (study.root / "notebooks").symlink_to(ROOT / "notebooks")
    paths = reporting.plot_figures("results/quick", "benchmark")
    assert [path.name for path in paths] == ["ranks.png", "shift.png"]
    with pytest.raises(ValueError, match="study='anomalies' is not one of adaptation, anomaly"):
        reporting.plot_figures("results/quick", "anomalies")


@pytest.mark.slow
def test_report_embeds_every_figure_and_table(study):
    for notebook in NOTEBOOKS.values():
        study.run(notebook)
    page = study.render_report()
    figures = list(study.directory.glob("*/figures/*.png"))
    assert {path.parents[1].name for path in figures} == {*NOTEBOOKS, "training"}
    assert all(f'<figure id="{path.parents[1].name}-{path.stem}"' in page for path in figures)
    tables = {path.name for path in study.directory.glob("tables/*.csv")}
    assert {name for name in tables if f"tables/{name}" not in page} == {"claims.csv"}
