"""The figure style, plots of intervals for `seaborn.FacetGrid.map_dataframe`, and saving."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from IPython.display import Image, display
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, NullLocator

from qklab.reporting.labels import get_title
from qklab.reporting.results import BOUNDS, StudyResults, remove_files, summarize_seeds
from qklab.reporting.text import escape_matplotlib
from qklab.study import Study
from qklab.study.results import open_output

STYLE = {
    "axes.titley": 1,
    "axes.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
}
_UNTITLED_COLUMNS = "method", "kernel", "value"
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

type Size = tuple[float, float]


def _format_log_tick(value: float, _: float) -> str:
    """Plain text is many times faster to lay out than mathtext."""
    digit, exponent = f"{value:.0e}".split("e")
    power = f"{digit}×".removeprefix("1×") + "10" + str(int(exponent)).translate(_SUPERSCRIPTS)
    return f"{value:,g}" if 1e-3 <= value < 1e4 else power


def _set_log_ticks(axis: Axis) -> None:
    decade_count = np.ptp(np.log10(axis.get_view_interval()))
    digits = [1] if decade_count > 2 else [1, 2, 5] if decade_count > 0.7 else [1, 2, 3, 4, 6, 8]
    axis.set_major_locator(LogLocator(subs=digits, numticks=7))
    axis.set_major_formatter(_format_log_tick)
    axis.set_minor_locator(NullLocator())


def _format_label(label: str, width: int) -> str:
    """A legend would skip a label that starts with an underscore."""
    label = label if "$" in label else textwrap.fill(label, width, max_lines=3, placeholder="…")
    return "\N{ZERO WIDTH SPACE}" * label.startswith("_") + escape_matplotlib(label)


class Figures(StudyResults):
    """Reads the results of the study `name`, and saves its figures in `<name>/figures/`."""

    def __init__(self, study: Study, name: str) -> None:
        super().__init__(study, name)
        self._saved_names: set[str] = set()

    def read(self, table: str, *, with_derived: bool = False) -> pd.DataFrame:
        rows = super().read(table, with_derived=with_derived)
        for column in rows.filter(["dataset", "setting", "candidate"]):  # drawn as titles and ticks
            names = rows[column].dropna().unique()
            rows[column] = rows[column].map({name: escape_matplotlib(name) for name in names})
        return rows

    def get_label(self, method: str) -> str:
        return _format_label(self.get_style(method).label, 40)

    def plot_curves(self, data: pd.DataFrame, x: str, y: str, **_: Any) -> None:
        """Draw a curve for each method, with the stored `<y>_low` and `<y>_high` as a band."""
        axes, methods = plt.gca(), data.groupby("method", sort=False)
        opacity = min(0.15, 0.5 / max(len(methods), 1))
        for method, rows in methods:
            _label, color, marker, linestyle = self.get_style(str(method))
            rows = rows.sort_values(x, kind="stable")
            ys, low, high = rows.reindex(columns=[y + b for b in BOUNDS]).to_numpy(float).T
            (line,) = axes.plot(rows[x], ys, color=color, label=self.get_label(str(method)))
            line.set(marker=marker, linestyle=linestyle, markevery=len(rows) // 12 or 1)
            limits = axes.dataLim.frozen()
            axes.fill_between(rows[x], low, high, color=color, alpha=opacity, linewidth=0)
            if axes.get_yscale() == "log":  # With few seeds, a band can span many decades.
                axes.dataLim.set(limits)
                ends = [np.fmax(low, ys / 3).min(), np.fmin(high, ys * 3).max()]
                axes.update_datalim([(1, end) for end in ends], updatex=False)

    def plot_seed_means(self, data: pd.DataFrame, x: str, y: str, **_: Any) -> None:
        """Draw `summarize_seeds` of a measurement. On a logarithmic axis the mean is geometric."""
        is_geometric = plt.gca().get_yscale() == "log"
        self.plot_curves(summarize_seeds(data, ["method", x], y, is_geometric=is_geometric), x, y)

    def plot_intervals(self, data: pd.DataFrame, x: str, y: str = "method", **_: Any) -> None:
        """Draw a row for each method in `y`, with the stored `<x>_low` and `<x>_high`.

        A comparison's row also names its control, and is hollow unless it is better or worse.
        A column `category` replaces the rows' labels.
        """
        axes = plt.gca()
        for row in data.to_dict("records"):
            label, color, marker, _linestyle = self.get_style(row[y])
            if control := row.get("control_runs"):
                label += f" vs {self.get_style(control).label}"
            category = row.get("category") or _format_label(label, 60)
            face = color if row.get("verdict", "better") in ("better", "worse") else "white"
            axes.plot([row[f"{x}_low"], row[f"{x}_high"]], [category] * 2, color=color)
            axes.plot([row[x]], [category], marker, color=color, mfc=face, markersize=4.5)
        axes.set(ymargin=0.6 / len(data), yinverted=True)
        axes.locator_params(axis="x", nbins=4)
        axes.grid(axis="y", color="0.93")

    def save(
        self, grid: sns.FacetGrid, name: str, size: Size, show: bool = True, **font: Any
    ) -> None:
        """Write and show `<name>.pdf` and `.png`, at `size` in inches, with reproducible bytes.

        Empty panels are removed, and one legend is added. `font` has properties of Matplotlib's
        `Text`, such as `fontsize=9` or `fontfamily="serif"`.
        """
        figure, handles, font = grid.figure, dict[str, Any](), {"fontsize": 7} | font
        for (row, column, _), rows in grid.facet_data():
            if rows.empty and not grid.hue_names:
                grid.facet_axis(row, column).remove()
        for axes in figure.axes:
            handles |= dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
            for axis in (axes.xaxis, axes.yaxis):
                if (label := axis.get_label_text()) in grid.data:
                    axis.set_label_text("" if label in _UNTITLED_COLUMNS else get_title(label))
                if axis.get_scale() == "log":
                    _set_log_ticks(axis)
        if handles:
            entry_width = font["fontsize"] * (5 + 0.55 * min(max(map(len, handles)), 40)) / 72
            options = {"ncols": max(1, int(size[0] / entry_width)), "fontsize": font["fontsize"]}
            figure.legends.clear()  # of `sns.relplot` and the like
            figure.legend(handles.values(), handles, loc="outside lower center", **options)
        plt.setp(figure.findobj(Text), **font)
        plt.close(figure)
        figure.set(size_inches=size, layout_engine="constrained")
        figure.get_layout_engine().execute(figure)
        figure.set_layout_engine(None)  # one layout serves both formats
        self._write_files(figure, name)
        if show:
            display(Image(self.directory / f"figures/{name}.png", width=round(120 * size[0])))

    def save_controls(self, rows: pd.DataFrame, column: str = "method", **options: Any) -> None:
        """Save `controls`, a figure of `read_controls` with a row for each method and data set.

        `options` are arguments of `save`.
        """
        if rows.empty:
            return
        labels = rows[column].map(self.get_label) + ": " + rows["dataset"]
        rows = rows.assign(category=labels, against=rows["against"].map(get_title))
        grid = sns.FacetGrid(rows, col="against")
        grid.map_dataframe(self.plot_intervals, x="difference", y=column)
        grid.refline(x=0, linewidth=0.6).set_titles("{col_name}")
        grid.set_xlabels("Method minus control")
        options.setdefault("size", (7, 0.7 + 0.13 * labels.nunique()))
        self.save(grid, "controls", **options)

    def _write_files(self, figure: Figure, name: str) -> None:
        with open_output(self.directory / f"figures/{name}.png") as path:
            figure.savefig(path, dpi=200)
        with open_output(self.directory / f"figures/{name}.pdf") as path:
            figure.savefig(path, metadata={"CreationDate": None})
        self._saved_names.add(name)

    def remove_stale(self) -> None:
        """Delete the study's figures that this instance has not saved."""
        (self.directory / "figures").mkdir(parents=True, exist_ok=True)
        remove_files(self.directory.glob("figures/*.p[dn][fg]"), self._saved_names)
