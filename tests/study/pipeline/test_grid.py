import numpy as np
import pytest

from qklab.study import grid, read_table, run_grid

NOTEBOOK = """
import functools
from dataclasses import dataclass
import numpy as np
import qklab

OFFSET = 1

@dataclass
class Shift:
    amount: int = 0

    @property
    def value(self):
        return self.amount + OFFSET

def build_map(n):
    return qklab.iqp_map(n, reps=1)

@functools.cache
def count_down(n):
    return count_down(n - 1) + 1 if n in {1, 2, 3} else 0

kernel = qklab.FidelityKernel(build_map)

def run(n):
    entries = [kernel(np.array([[0.0], [0.5]]))[0, 1] for _ in range(1)]
    return {"value": Shift().value + count_down(2) / n + entries[0]}
"""


@pytest.fixture(autouse=True)
def run_in_process(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.fixture
def calls(monkeypatch):
    recorded, run_task = [], grid.run_task
    monkeypatch.setattr(
        grid, "run_task", lambda f, task: recorded.append(task["n"]) or run_task(f, task)
    )
    return recorded


def run_source(directory, source, *numbers):
    variables = {"__name__": "__main__"}
    exec(source, variables)
    return run_grid(variables["run"], [{"n": n} for n in numbers], directory.study, "grid")


def test_grid_resumes_and_computes_equal_runs_once(study_directory, calls):
    with pytest.raises(ZeroDivisionError):
        run_source(study_directory, NOTEBOOK, 1, 2, 0)
    calls.clear()
    table = run_source(study_directory, "# A comment\n\nunused = 3\n" + NOTEBOOK, 4, 1, 2, 4)
    assert (calls, table["n"].tolist()) == ([4], [4, 1, 2, 4])
    assert np.diff(table["value"]) == pytest.approx([1.5, -1, -0.5])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("OFFSET = 1", "OFFSET = 2"),
        ("amount: int = 0", "amount: int = 1"),
        ("self.amount + OFFSET", "self.amount - OFFSET"),
        ("reps=1", "reps=3"),
        ("(n - 1) + 1", "(n - 1) + 2"),
        ("{1, 2, 3}", "{2, 3, 4}"),
        ("[0.5]]", "[0.6]]"),
        ("FidelityKernel", "ProjectedKernel"),
    ],
)
def test_grid_notices_edit_to_anything_that_run_uses(study_directory, old, new):
    before = run_source(study_directory, NOTEBOOK, 1)
    assert not run_source(study_directory, NOTEBOOK.replace(old, new), 1).equals(before)


def test_grid_notices_edit_to_methods_but_no_hidden_file(study_directory, calls):
    source = "def run(n):\n    if not n:\n        import methods.maps\n    return {}"
    for name in (".DS_Store", "maps.py", "maps.py~"):
        (study_directory.root / "methods" / name).write_text("REPS = 3")
        run_source(study_directory, source, 1)
    assert calls == [1, 1]


def test_grid_repeats_damaged_run_and_forgets_other_library(study_directory, calls, monkeypatch):
    expected = run_source(study_directory, NOTEBOOK, 1, 2)
    directory = study_directory.root / "data/checkpoints/quick/grid"
    next(directory.iterdir()).write_bytes(b"")
    assert run_source(study_directory, NOTEBOOK, 1, 2).equals(expected) and len(calls) == 3
    monkeypatch.setattr(grid, "compute_environment_digest", lambda: "upgraded")
    run_source(study_directory, NOTEBOOK, 1)
    assert (len(calls), len(list(directory.iterdir()))) == (4, 1)


def test_grid_prunes_and_restores_matrices(study_directory, calls):
    def run_sizes(*sizes):
        tasks, options = [{"n": n} for n in sizes], {"matrix_directory": directory}
        table = run_grid(
            lambda n: {"matrix": np.eye(n)}, tasks, study_directory.study, "m", **options
        )
        assert sorted(table["matrix"]) == sorted(path.name for path in directory.iterdir())

    directory = study_directory.root / "data/kernels/quick/simulated"
    for sizes in ([2, 3], [2], [2, 3]):
        run_sizes(*sizes)
    assert calls == [2, 3, 3]


def test_missing_result_names_its_command(study_directory):
    for profile, command in {"quick": "dvc repro", "paper": "make paper"}.items():
        with pytest.raises(ValueError, match=command):
            read_table(study_directory.root / "results" / profile / "anomaly/runs.csv")
