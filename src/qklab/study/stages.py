"""The start of a stage's notebook."""

import shutil
import warnings
from pathlib import Path

import pandas as pd

from qklab.study.config.files import read_yaml
from qklab.study.config.params import Study, open_study
from qklab.study.results import is_replaying, write_json, write_table


def open_stage(profile: str | None, name: str, stage: str | None = None) -> Study:
    """Return `open_study(profile)`, or end the notebook if the study `name` is switched off.

    The outputs of `stage`, by default `name`, are then written empty: DVC requires each of them,
    and earlier results must not pass for current ones.
    """
    study = open_study(profile)
    if study.is_enabled(name):
        return study
    definition = read_yaml(study.root / "dvc.yaml")["stages"].get(stage or name, {})
    outputs = [each for key in ("outs", "metrics", "plots") for each in definition.get(key, ())]
    for output in () if is_replaying.get() else outputs:
        pattern = output if isinstance(output, str) else next(iter(output))
        _write_empty_output(study.root / pattern.replace("${profile}", study.profile))
    print(f"The study {name} is off in the profile {study.profile}.")
    warnings.filterwarnings("ignore", "To exit: use")  # IPython's advice on any SystemExit
    raise SystemExit(0)


def _write_empty_output(path: Path) -> None:
    if path.suffix == ".json":
        write_json({"enabled": False} if path.stem == "provenance" else {}, path)
    elif path.suffix:
        write_table(pd.DataFrame(columns=["dataset", "method"]), path)
    else:
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
