import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support import ROOT

from qklab.study import open_study, read_table, run_stage
from qklab.study.notebooks import read_code_cells
from qklab.study.template import create_study

_DEFINITIONS = ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef
_SMALL_PARAMS = {
    "synthetic": None,
    "quick.anomaly": {
        "seeds": 2,
        "sizes": [60, 120],
        "n_features": 2,
        "features": [2, 3],
        "n_train": 60,
    },
    "table.test_normal": 40,
    "table.test_anomalies": 10,
}


class StudyDirectory:
    """A small study on disk, and the commands that a user would run in it."""

    def __init__(self, root):
        self.root, self.environment = root, {}
        create_study(root)
        self.set(_SMALL_PARAMS)

    def set(self, changes):
        yaml, path = YAML(), self.root / "params.yaml"
        params = yaml.load(path)
        for dotted_key, value in changes.items():
            *parents, key = dotted_key.split(".")
            section = params
            for parent in parents:
                section = section[parent]
            section[key] = value
        yaml.dump(params, path)
        return self

    def use_one_split(self, row_count, seeds=1):
        sizes = {"sizes": [row_count], "n_train": row_count, "features": [2], "n_features": 2}
        return self.set({"quick.anomaly": sizes | {"seeds": seeds}})

    def run_anomaly_stages(self, last="evaluate"):
        """Run the stages up to `last` in this process, without DVC."""
        stages = ["prepare", "kernels", "train", "evaluate"]
        return self.run_stages(*stages[: stages.index(last) + 1])

    def run_stages(self, *stages):
        """Execute the stages' notebooks in this process, and return the last one's variables."""
        return [run_stage(self.study, stage) for stage in stages][-1]

    def read_result(self, name):
        return read_table(self.study.get_results_path(name))

    @property
    def study(self):
        return open_study(root=self.root)

    def start(self, *command):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        environment = os.environ | {"PATH": path} | self.environment
        return subprocess.Popen(
            command, cwd=self.root, env=environment, start_new_session=True, **output
        )

    def run(self, *command, succeeds=True):
        process = self.start(*command)
        output = process.communicate()[0]
        assert (process.returncode == 0) == succeeds, output
        return output

    def list_blocks(self):
        return {path: path.stat().st_mtime_ns for path in self.root.glob("data/kernels/**/*.npz")}

    def list_counts(self):
        return {path: path.read_bytes() for path in self.root.glob("data/counts/**/*.npz")}


def load_definitions(name):
    """Return the imports, constants and functions of a notebook, without running its grids."""
    variables = {"__name__": "__main__"}
    for source, _ in read_code_cells(ROOT / "notebooks" / name):
        for node in ast.parse(source).body:
            is_constant = isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).isupper()
            if is_constant or isinstance(node, _DEFINITIONS):
                exec(compile(ast.Module([node], []), name, "exec"), variables)
    return variables


@pytest.fixture(name="load_definitions", scope="session")
def provide_load_definitions():
    return load_definitions


@pytest.fixture
def study_directory(tmp_path):
    return StudyDirectory(tmp_path / "my study")


@pytest.fixture
def other_directory(tmp_path):
    return StudyDirectory(tmp_path / "other")
