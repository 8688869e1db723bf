import numpy as np
import pytest

from qklab import FidelityKernel
from qklab.study.pipeline.grid import run_grid

CALLS, FAILING_CELLS = [], set()
X = np.random.default_rng(0).normal(size=(4, 2))


@pytest.fixture(autouse=True)
def reset_calls():
    CALLS.clear()
    FAILING_CELLS.clear()


def compute_reciprocal(cell):
    CALLS.append(cell)
    return [{"value": 1 / cell}]


def measure_cell(cell, stores):
    """A cell is a store's name and the shots of each kernel to compute in it."""
    CALLS.append(cell)
    if cell[0] in FAILING_CELLS:
        raise KeyboardInterrupt
    return [{"sum": FidelityKernel(shots=n, store=stores.kernels)(X).sum()} for n in cell[1:]]


def run_cells(directory, *cells, writes_store=True):
    options = {"get_store_name": lambda cell: cell[0], "writes_store": writes_store}
    return run_grid(measure_cell, cells, "grid", directory.study, serial=True, **options)


@pytest.mark.parametrize(("is_edited", "expected"), [(False, [4]), (True, [1, 2, 4])])
def test_grid_resumes_unless_methods_are_edited(study_directory, is_edited, expected):
    with pytest.raises(ZeroDivisionError):
        run_grid(compute_reciprocal, [1, 2, 0], "grid", study_directory.study, serial=True)
    CALLS.clear()
    if is_edited:
        (study_directory.root / "methods/maps.py").write_text("REPS = 3")
    table = run_grid(compute_reciprocal, [1, 2, 4], "grid", study_directory.study, serial=True)
    assert (CALLS, table["value"].tolist()) == (expected, [1, 0.5, 0.25])


def test_grid_prunes_unused_blocks_across_interrupt(study_directory):
    run_cells(study_directory, ("a", 10, 20), ("b", 10, 20), ("c", 10))
    before = study_directory.list_blocks()
    FAILING_CELLS.add("b")
    with pytest.raises(KeyboardInterrupt):
        run_cells(study_directory, ("a", 10), ("b", 20))
    FAILING_CELLS.clear()
    CALLS.clear()
    run_cells(study_directory, ("a", 10), ("b", 20))
    after = study_directory.list_blocks()
    assert CALLS == [("b", 20)]
    assert after.items() < before.items()
    assert sorted(path.parts[-4] for path in after) == ["a", "b"]
    run_cells(study_directory, ("a", 10), ("b", 20))
    assert study_directory.list_blocks() == after


def test_reading_grid_leaves_store_unchanged(study_directory):
    written = run_cells(study_directory, ("a", 10, 20))
    run_cells(study_directory, ("a", 10), ("b", 10))
    before = study_directory.list_blocks()
    assert run_cells(study_directory, ("a", 10, 20), writes_store=False).equals(written)
    assert study_directory.list_blocks() == before
