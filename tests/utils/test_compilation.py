import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT

CALLEE = """
from qklab.utils.compilation import njit
from qklab.utils.constants import FACTOR

@njit()
def scale(x):
    return FACTOR * x
"""
CALLER = """
from qklab.utils.callee import scale
from qklab.utils.compilation import njit

@njit(cache=True)
def call(x):
    return scale(x) + 1
"""


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "qklab/utils"
    package.mkdir(parents=True)
    (package.parent / "__init__.py").touch()
    for name in ("compilation.py", "source.py"):
        shutil.copy(ROOT / "src/qklab/utils" / name, package)
    (package / "callee.py").write_text(CALLEE)
    (package / "caller.py").write_text(CALLER)
    return package


def run_caller(package, factor, **variables):
    """Return the compiled function's result and its cache hits, from a new process."""
    (package / "constants.py").write_text(f"FACTOR = {factor}")
    program = "from qklab.utils.caller import call; print(call(1), call.stats.cache_hits.total())"
    variables |= {"PYTHONPATH": str(package.parents[1]), "PYTHONDONTWRITEBYTECODE": "1"}
    output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | variables)
    return [int(word) for word in output.split()]


def test_cache_is_invalidated_by_edit_to_imported_module(package):
    assert [run_caller(package, factor) for factor in (2, 2, 5)] == [[3, 0], [3, 1], [6, 0]]


def test_function_runs_without_writable_cache_directory(package):
    # No user, not even root, can create a directory below a regular file.
    regular_file = package / "__pycache__"
    regular_file.touch()
    variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(regular_file))
    assert run_caller(package, 2, **variables) == [3, 0]
    assert not list(package.parents[1].rglob("*.nbi"))
