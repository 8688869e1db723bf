"""The `params.yaml` that commit 13c7a80 wrote. The fixture is never generated again."""

import shutil

from ruamel.yaml import YAML
from support import ROOT


def test_params_of_format_2_open_whole(study_directory):
    path = shutil.copy(ROOT / "tests/fixtures/params-v2.yaml", study_directory.root / "params.yaml")
    assert study_directory.study.params.model_dump(exclude_unset=True) == YAML(typ="safe").load(
        path
    )
