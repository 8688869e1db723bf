import json
import re
import shutil
from contextlib import suppress

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import seaborn as sns
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from ruamel.yaml import YAML
from support import ROOT

from qklab.reporting import Figures, export_report
from qklab.study import read_table, write_table


class StudyCopy:
    """A study with the committed `quick` tables, whose notebooks run in this process."""

    def __init__(self, root):
        self.root, self.directory = root, root / "results/quick"
        generated = shutil.ignore_patterns("figures", "tables", "*.html", "*.parquet")
        shutil.copytree(ROOT / "results/quick", self.directory, ignore=generated)
        shutil.copy(ROOT / "dvc.yaml", root)
        self.params = YAML(typ="safe").load(ROOT / "params.yaml") | {"profile": "quick"}
        self.methods = self.params["kernels"]["methods"]

    def read(self, name):
        return read_table(self.directory / f"{name}.csv")

    def change(self, name, function):
        """An empty table loses its columns, as one that a stage built from no runs does."""
        rows = function(self.read(name))
        write_table(rows if len(rows) else pd.DataFrame(), self.directory / f"{name}.csv")

    def keep_methods(self, name, methods):
        for path in (self.directory / name).glob("*.csv"):
            if "method" in self.read(f"{name}/{path.stem}"):
                self.change(f"{name}/{path.stem}", lambda r: r[r["method"].isin(methods)])

    def disable(self, *studies):
        for study in studies:
            self.params["quick"][study]["enabled"] = False

    def write_params(self):
        YAML().dump(self.params, self.root / "params.yaml")

    def run(self, name, select_cell=lambda source, tags: True):
        """Run the selected cells of a notebook. Return it with its outputs, and its variables."""
        self.write_params()
        notebook = json.loads((ROOT / f"notebooks/{name}.ipynb").read_bytes())
        variables, cells = {}, notebook["cells"]
        for cell in cells:
            cell["source"] = "".join(cell["source"])
        cells[:] = [c for c in cells if select_cell(c["source"], c["metadata"].get("tags", []))]
        with plt.rc_context(), suppress(SystemExit):
            for cell in (cell for cell in cells if cell["cell_type"] == "code"):
                with capture_output(stdout=False, stderr=False) as captured:
                    exec(cell["source"], variables)
                cell["outputs"] = [{"data": output.data} for output in captured.outputs]
        return notebook, variables

    def render_report(self, only=None):
        """Return the page. With `only`, delete the other studies' cells as `qklab init` does."""

        def select_cell(_, tags):
            studies = [tag for tag in tags if tag.startswith("study:")]
            return only is None or not studies or f"study:{only}" in studies

        notebook, _ = self.run("50_report", select_cell)
        (self.root / "report.ipynb").write_text(json.dumps(notebook))
        export_report(self.root / "report.ipynb", self.directory / "report.html")
        return (self.directory / "report.html").read_text("utf-8")


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A figure notebook replaces this method.
    monkeypatch.setattr(sns.FacetGrid, "tight_layout", sns.FacetGrid.tight_layout)
    plt.switch_backend("agg")
    InteractiveShell.instance()
    yield StudyCopy(tmp_path)
    InteractiveShell.clear_instance()
    plt.close("all")


@pytest.fixture
def draw(study, monkeypatch):
    """Return a function that gives a notebook's named figures, or all, without writing a file."""

    def draw_figures(notebook, *names):
        figures = {}

        def record_figure(self, figure, name):
            figures[name] = figure

        def select_cell(source, _):
            is_figure = bool(re.search(r"figures\.save\w*\(", source))
            return not (names and is_figure) or any(f'"{name}"' in source for name in names)

        monkeypatch.setattr(Figures, "_write_files", record_figure)
        monkeypatch.setattr("qklab.reporting.figures.Image", lambda *_, **__: None)
        study.run(notebook, select_cell)
        return figures

    return draw_figures
