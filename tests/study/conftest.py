import os
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from qklab.study.config.params import open_study
from qklab.study.experiments.anomaly.evaluate import evaluate_runs
from qklab.study.experiments.anomaly.measure import measure_kernels
from qklab.study.experiments.anomaly.splits import prepare_splits
from qklab.study.experiments.anomaly.train import train_models
from qklab.study.pipeline.template import create_study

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
        stages = {"prepare": prepare_splits, "kernels": measure_kernels, "train": train_models}
        for name, stage in (stages | {"evaluate": evaluate_runs}).items():
            stage(self.study)
            if name == last:
                break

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


@pytest.fixture
def study_directory(tmp_path):
    return StudyDirectory(tmp_path / "my study")


@pytest.fixture
def other_directory(tmp_path):
    return StudyDirectory(tmp_path / "other")
