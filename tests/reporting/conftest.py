import json
import shutil

import pytest
from support import ROOT

from qklab.reporting.results import Results
from qklab.study.pipeline.results import read_table, write_table


class ResultsCopy:
    """A writable copy of the committed `quick` results."""

    def __init__(self, directory):
        generated = shutil.ignore_patterns("figures", "tables", "*.html")
        self.directory = shutil.copytree(ROOT / "results/quick", directory, ignore=generated)

    def open(self):
        return Results(self.directory)

    def change(self, name, function):
        path = self.directory / f"{name}.csv"
        write_table(function(read_table(path)), path)

    def disable(self, *studies):
        for study in studies:
            (self.directory / study / "provenance.json").write_text(json.dumps({"enabled": False}))
            for path in (self.directory / study).glob("*.csv"):
                path.write_text("dataset,method\n")

    def set_label(self, method, label):
        self.change(
            "anomaly/methods",
            lambda rows: rows.assign(label=[label if b == method else None for b in rows["base"]]),
        )


@pytest.fixture
def results(tmp_path):
    return ResultsCopy(tmp_path / "results/quick")
