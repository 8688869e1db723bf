import numpy as np
import pytest
from matplotlib.text import Text
from scipy import stats

from qklab.reporting import plot_figures
from qklab.reporting.figures import anomaly
from qklab.reporting.tables import build_tables


def test_main_figure_shows_paired_interval(results):
    stored = results.open()
    runs = stored.read("anomaly/runs").query("central and source == 'table'")
    scores = runs.pivot(index="seed", columns="method", values="ap")
    expected = stats.ttest_rel(scores["swap"], scores["rbf"]).confidence_interval()
    axes = dict(anomaly.list_plots(stored))["main"]().axes[0]
    index = [label.get_text() for label in axes.get_yticklabels()].index("Swap test")
    (line,) = (line for line in axes.lines if list(line.get_ydata()) == [index, index])
    np.testing.assert_allclose(line.get_xdata(), expected, atol=1e-5)


@pytest.mark.parametrize("label", [r"_$\frac{$ <b>", r"=$x^2$ \$"])
def test_user_label_is_not_parsed(results, label):
    results.set_label("inversion", label)
    plots = dict(anomaly.list_plots(results.open()))
    for name in ("main", "shots"):
        figure = plots[name]()
        figure.draw_without_rendering()
        # Matplotlib shows each \$ as $.
        texts = [text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)]
        assert label in [text.lstrip("\N{ZERO WIDTH SPACE}") for text in texts]


def test_feature_curve_includes_wide_runs(results):
    def add_wide_runs(runs):
        is_wide = (runs["method"] == "rbf") & (runs["n_features"] > 10)
        runs = runs[(runs["method"] != "inversion") | (runs["n_features"] <= 10)]
        wide = runs.loc[is_wide].assign(method="inversion", max_bond_dimension=16)
        return runs.merge(wide, "outer")

    results.change("anomaly/runs", add_wide_runs)
    axes = dict(anomaly.list_plots(results.open()))["ap_by_features"]().axes[0]
    widths = {line.get_label(): list(line.get_xdata()) for line in axes.lines}
    assert widths["Inversion test"] == widths["RBF"]
    assert max(widths["RBF"]) > 10


def test_results_without_sweeps_have_no_sweep_figures(results):
    assert {"bandwidth", "shots"} <= dict(anomaly.list_plots(results.open())).keys()
    results.change("anomaly/sweeps", lambda sweeps: sweeps[:0])
    assert not {"bandwidth", "shots"} & dict(anomaly.list_plots(results.open())).keys()


def test_figures_are_reproducible_and_removed_with_study(results):
    (path,) = plot_figures(results.directory, "training")
    content = path.with_suffix(".pdf").read_bytes()
    plot_figures(results.directory, "training")
    assert path.with_suffix(".pdf").read_bytes() == content
    results.disable("training")
    assert plot_figures(results.directory, "training") == []
    assert list(path.parent.iterdir()) == []


def test_plot_figures_rejects_unknown_study(results):
    with pytest.raises(ValueError, match="study='anomalies' is not one of anomaly"):
        plot_figures(results.directory, "anomalies")


@pytest.mark.parametrize(
    "query",
    [
        "seed == 0 and method in ['inversion', 'rbf']",
        "method == 'isolation_forest'",
        "central and method in ['vs_inversion_max', 'vs_rbf_max']",
    ],
)
def test_small_study_has_figures_and_tables(results, query):
    results.disable("noise", "adaptation", "benchmark", "training")
    names = set(results.open().read("anomaly/runs").query(query)["method"])
    for table in ("runs", "timings", "sweeps"):
        results.change(f"anomaly/{table}", lambda rows: rows.query(query))
    for table in ("methods", "comparisons", "differences", "wide"):
        results.change(f"anomaly/{table}", lambda rows: rows[rows["method"].isin(names)])
    figures = {name: plot() for name, plot in anomaly.list_plots(results.open())}
    assert ("main" in figures) == (len(names) > 1)
    assert len(set(map(str, build_tables(results.open())["anomaly_ap"]["Method"]))) == len(names)
