"""Every tutorial runs, with its checks against Qiskit, and is committed with clean outputs."""

import re

import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT, downloaded

DIRECTORY = ROOT / "notebooks/tutorials"
every_tutorial = pytest.mark.parametrize(
    "path", sorted(DIRECTORY.glob("*.ipynb")), ids=lambda path: path.stem
)


def check_outputs(notebook):
    """A tutorial draws a circuit and a plot, and prints no warning or error."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
    for output in outputs:
        assert output.output_type != "error"
        assert "Warning:" not in output.get("text", "")


@pytest.mark.slow
@every_tutorial
def test_tutorial_runs(path, monkeypatch):
    if "projections" in path.stem:
        downloaded("car-t")
        monkeypatch.setenv("QKLAB_TUTORIAL_ROWS", "8")
    notebook = nbformat.read(path, 4)
    check_outputs(NotebookClient(notebook, timeout=600).execute(cwd=DIRECTORY))


@every_tutorial
def test_tutorial_is_readable_without_running(path):
    notebook = nbformat.read(path, 4)
    check_outputs(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (DIRECTORY / target).exists(), target
