"""DVC and papermill, run as a user runs them."""

import compileall
import json
import shutil
import time
from contextlib import suppress

import nbformat
import psutil
import pytest
from support import ROOT

RUNS = "results/quick/anomaly/runs.csv"
STAGES = "prepare", "kernels", "train", "evaluate"
METHODS = {"inversion": {"model": "inversion", "shots": 100}, "rbf": {"model": "rbf"}}


def kill_when(process, condition):
    """Send SIGKILL to the process and its descendants as soon as `condition()` holds."""
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.005)
    for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.communicate()


def list_stale_stages(directory, *stages):
    return set(json.loads(directory.run("dvc", "status", "--json", *stages)))


def commit_all(directory):
    (directory.root / ".dvc/config.local").unlink(missing_ok=True)
    directory.environment |= {
        f"GIT_{role}_{field}": "test"
        for role in ("AUTHOR", "COMMITTER")
        for field in ("NAME", "EMAIL")
    }
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Run"]):
        directory.run("git", *arguments)


def append_text(path, text):
    with path.open("a") as file:
        file.write(text)


def test_repro_reports_unknown_key_in_one_line(study_directory):
    output = study_directory.set({"train.mu": 0.2}).run("dvc", "repro", "prepare", succeeds=False)
    assert "qklab: params.yaml: train.mu: unknown key\n" in output
    assert "Traceback" not in output
    assert not (study_directory.root / "data/prepared").exists()


@pytest.mark.slow
def test_repro_after_kills_gives_uninterrupted_results(study_directory, other_directory):
    methods = METHODS | {"ensemble": {"model": "randomized", "shots": 100, "ensemble": "rotated"}}
    for directory in (study_directory, other_directory):
        directory.set({"kernels.methods": methods})
    other_directory.run_anomaly_stages()
    root, command, finished_blocks = study_directory.root, ("dvc", "repro", "evaluate"), {}
    for name in ("matrices", "train"):
        pattern = f"data/checkpoints/quick/{name}/[0-9a-f]*"
        kill_when(study_directory.start(*command), lambda p=pattern: any(root.glob(p)))
        assert not (root / RUNS).exists()
        # The first observation of a block counts, so that a recomputed one is noticed.
        finished_blocks = study_directory.list_blocks() | finished_blocks
    first, second = study_directory.start(*command), study_directory.start(*command)
    outputs = first.communicate()[0] + second.communicate()[0]
    assert 0 in (first.returncode, second.returncode), outputs
    assert "Traceback" not in outputs
    assert (root / RUNS).read_bytes() == (other_directory.root / RUNS).read_bytes()
    inodes = {path: value for path, value in finished_blocks.items() if ".qklab-" not in str(path)}
    assert study_directory.list_blocks() == inodes
    assert len(inodes) == len(other_directory.list_blocks())
    assert list_stale_stages(study_directory, *STAGES) == set()


@pytest.mark.slow
def test_repro_after_upgrade_equals_fresh_study(study_directory, other_directory, tmp_path):
    # Numba's cache is copied too, which saves compiling it again.
    library = shutil.copytree(ROOT / "src/qklab", tmp_path / "site/qklab")
    for directory in (study_directory, other_directory):
        directory.set({"kernels.methods": METHODS}).use_one_split(row_count=40)
        directory.environment["PYTHONPATH"] = str(library.parent)
    root = study_directory.root
    study_directory.run("dvc", "repro", "figures")
    compileall.compile_dir(library, quiet=1, force=True)
    assert list_stale_stages(study_directory, "library", *STAGES, "figures") == set()
    assert "inversion" in study_directory.run("dvc", "metrics", "show")

    append_text(library / "reporting/labels.py", "# another colour\n")
    assert list_stale_stages(study_directory, *STAGES, "figures") == {"figures"}
    study_directory.set({"train.nu": 0.2})
    assert list_stale_stages(study_directory, *STAGES) == {"train", "evaluate"}
    study_directory.set({"train.nu": 0.1})

    # This changes simulated values under the same store key.
    before = (root / RUNS).read_bytes()
    append_text(
        library / "execution/simulator.py",
        "_compute_tile = SimulatorExecutor._compute_tile\n"
        "SimulatorExecutor._compute_tile = lambda *a: _compute_tile(*a) // 30 * 30\n",
    )
    for directory in (study_directory, other_directory):
        directory.run("dvc", "repro", "evaluate")
    assert before != (root / RUNS).read_bytes() == (other_directory.root / RUNS).read_bytes()
    assert len(study_directory.list_blocks()) == len(other_directory.list_blocks())

    append_text(root / "data/raw/creditcard.parquet", " ")
    assert "prepare" in list_stale_stages(study_directory, *STAGES)


@pytest.mark.slow
def test_only_edits_to_code_rerun_experiments(study_directory):
    root = study_directory.set({"kernels.methods": METHODS}).use_one_split(row_count=40).root
    study_directory.run("dvc", "repro", "train")
    decisions = root / "data/trained/quick/decisions.parquet"
    before = decisions.read_bytes()

    # As JupyterLab saves it, with outputs; and with a new label and a file of the Finder.
    path = shutil.copy(root / "runs/quick/12_train.ipynb", root / "notebooks")
    notebook = nbformat.read(path, 4)
    notebook.cells = [c for c in notebook.cells if "injected-parameters" not in c.metadata["tags"]]
    nbformat.write(notebook, path)
    (root / "methods/.DS_Store").write_text("x")
    study_directory.set({"kernels.methods.rbf.label": "Gaussian"})
    assert "papermill" not in study_directory.run("dvc", "repro", "train")

    for cell in notebook.cells:
        cell.source = cell.source.replace("matrix is None or not split.central", "True")
    nbformat.write(notebook, path)
    assert study_directory.run("dvc", "repro", "train").count("papermill") == 1
    assert decisions.read_bytes() != before


@pytest.mark.slow
def test_clone_computes_nothing_after_pull(study_directory, other_directory, tmp_path):
    study_directory.set({"kernels.methods": METHODS}).use_one_split(row_count=40)
    study_directory.run("dvc", "remote", "add", "--default", "shared", str(tmp_path / "remote"))
    commit_all(study_directory)
    study_directory.run("dvc", "repro", "evaluate")
    study_directory.run("dvc", "push")
    commit_all(study_directory)
    shutil.rmtree(other_directory.root)
    study_directory.run("git", "clone", ".", str(other_directory.root))
    other_directory.run("dvc", "pull", "--with-deps", "evaluate")
    assert len(other_directory.list_blocks()) == len(study_directory.list_blocks()) > 0
    assert "papermill" not in other_directory.run("dvc", "repro", "evaluate")
    assert other_directory.run("git", "status", "--porcelain") == ""


@pytest.mark.slow
def test_dvc_commands_keep_counts_and_budget(study_directory):
    root, methods = study_directory.root, {"a": {"model": "inversion", "shots": 10}}
    study_directory.set({"kernels.methods": methods, "kernels.backend": "aer"})
    study_directory.set({"table.test_normal": 2, "table.test_anomalies": 1})
    # 10 training rows and 3 test rows make 45 + 30 circuits.
    study_directory.set({"shot_budget": 750 + 825}).use_one_split(row_count=10)
    commit_all(study_directory)
    study_directory.run("dvc", "repro", "kernels")
    commit_all(study_directory)
    counts = study_directory.list_counts()

    # Release 0.1.0 kept the ledger among the kernels, where a forced checkout now applies.
    shutil.move(root / "data/counts/device", root / "data/kernels/quick/device")
    study_directory.run("dvc", "checkout", "--force", "kernels")
    experiment = "dvc", "exp", "run", "--temp", "kernels", "-S"
    study_directory.run(*experiment, "kernels.methods.a.shots=11")
    assert study_directory.list_counts().items() > counts.items()
    counts = study_directory.list_counts()
    assert (
        "spent 1,575"
        in study_directory.start(*experiment, "kernels.methods.a.shots=2").stdout.read()
    )

    study_directory.run("dvc", "checkout", "--force", "kernels")
    study_directory.run("dvc", "gc", "--workspace", "--force")
    study_directory.run("dvc", "repro", "--force", "kernels")
    assert study_directory.list_counts() == counts
