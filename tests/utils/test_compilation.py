import os
import shutil
import subprocess
import sys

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


def test_cache_is_invalidated_by_edit_to_imported_module(tmp_path):
    package = tmp_path / "qklab/utils"
    package.mkdir(parents=True)
    (package.parent / "__init__.py").touch()
    for name in ("compilation.py", "source.py"):
        shutil.copy(ROOT / "src/qklab/utils" / name, package)
    (package / "callee.py").write_text(CALLEE)
    (package / "caller.py").write_text(CALLER)
    program = "from qklab.utils.caller import call; print(call(1), call.stats.cache_hits.total())"
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}

    def run_with_factor(factor):
        (package / "constants.py").write_text(f"FACTOR = {factor}")
        output = subprocess.check_output([sys.executable, "-c", program], env=environment)
        return [int(word) for word in output.split()]

    assert [run_with_factor(factor) for factor in (2, 2, 5)] == [[3, 0], [3, 1], [6, 0]]
