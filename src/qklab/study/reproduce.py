"""Running a profile with DVC."""

import os
import re
import subprocess
import sys
from pathlib import Path

from qklab.study.config.params import open_study
from qklab.study.results import write_text
from qklab.study.template import refresh_library_link

_PROFILE_LINE = re.compile(r"^(profile:\s*)\S+", re.MULTILINE)


def reproduce_profile(profile: str | None) -> int:
    """Return the exit status of `dvc repro`, during which `params.yaml` names `profile`."""
    original_profile, study = open_study().profile, open_study(profile)
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])

    def run_dvc(*arguments: str) -> int:
        command = [sys.executable, "-m", "dvc", *arguments]
        return subprocess.call(command, cwd=study.root, env=os.environ | {"PATH": search_path})

    def set_profile(name: str) -> None:
        path = study.root / "params.yaml"
        if study.profile != original_profile:
            write_text(_PROFILE_LINE.sub(rf"\g<1>{name}", path.read_text("utf-8"), 1), path)

    if not any((directory / ".git").exists() for directory in (study.root, *study.root.parents)):
        run_dvc("config", "--local", "core.no_scm", "true")
    refresh_library_link(study.root)
    set_profile(study.profile)
    try:
        return run_dvc("repro")
    finally:
        set_profile(original_profile)
