import json
import sys

import nbformat
import pytest

from qklab.study.notebooks import run_notebook


def write_notebook(path, *sources, tagged=True):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    cells[0].metadata["tags"] = ["parameters"] * tagged
    kernel = {"name": "missing-env", "display_name": "Mine", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path


def test_notebook_runs_under_own_interpreter_and_records_outputs(study_directory):
    root = study_directory.root
    kernel_path = root / "kernels/python3/kernel.json"
    kernel_path.parent.mkdir(parents=True)
    kernel_path.write_text(json.dumps({"argv": ["false"], "display_name": "x"}))
    study_directory.environment["JUPYTER_PATH"] = str(root)
    write_notebook(
        root / "a.ipynb",
        "profile = None",
        "import sys; print(profile); print(sys.prefix)",
        "from IPython.display import HTML; display(HTML('<b>a</b>')); 1 + 1",
        "import matplotlib.pyplot as plt; plt.plot([1]);",
        "raise KeyError('column')",
        "open('unreached', 'w')",
    )
    output = study_directory.run("qklab", "papermill", "a.ipynb", succeeds=False)
    assert output.startswith("qklab: a.ipynb: 'column' (See ")
    notebook = nbformat.read(root / "runs/quick/a.ipynb", 4)
    nbformat.validate(notebook)
    printed, shown, drawn, failed = (cell.outputs for cell in notebook.cells if cell.get("outputs"))
    assert [each.text for each in printed] == [f"quick\n{sys.prefix}\n"]
    assert (shown[0].data["text/html"], shown[1].data["text/plain"]) == ("<b>a</b>", "2")
    assert [each.data["image/png"][:4] for each in drawn] == ["iVBO"]
    assert failed[0].ename == "KeyError"
    assert not (root / "unreached").exists()


@pytest.mark.parametrize(("tagged", "name"), [(False, "shots"), (True, "shot")])
def test_notebook_rejects_ignored_parameter(tmp_path, tagged, name):
    source = write_notebook(tmp_path / "a.ipynb", "shots = 100", tagged=tagged)
    with pytest.raises(ValueError, match=rf"a\.ipynb takes no parameter {name}:"):
        run_notebook(source, tmp_path / "out.ipynb", {name: 7})
    assert not (tmp_path / "out.ipynb").exists()
