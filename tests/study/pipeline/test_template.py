import functools
import json
import re
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support import ROOT

from qklab.cli import main
from qklab.study import open_study, template
from qklab.study.config.files import read_yaml
from qklab.study.notebooks import write_inputs
from qklab.study.template import create_study, refresh_library_link, update_study

STAGES = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
PLOTTING_STAGES = {name for name in STAGES if name.endswith(("figures", "report"))}
EXPERIMENT_STAGES = set(STAGES) - PLOTTING_STAGES - {"inputs"}
STUDIES = ["anomaly", "adaptation", "noise", "benchmark", "training", "supervised", "replay"]


def read_files(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_every_source_file_is_dependency_of_every_stage_that_can_run_it():
    assert set(STAGES) > PLOTTING_STAGES > set()
    for path in (ROOT / "src/qklab").rglob("*.py"):
        relative_path = path.relative_to(ROOT)
        dependents = {
            name
            for name, stage in STAGES.items()
            if any(map(relative_path.is_relative_to, stage["deps"]))
        }
        if relative_path.parts[2] != "cli":
            is_plot = relative_path.parts[2] == "reporting"
            assert dependents == PLOTTING_STAGES | (set() if is_plot else EXPERIMENT_STAGES), (
                relative_path
            )


def test_every_experiment_depends_on_methods():
    assert all("methods" in STAGES[name]["deps"] for name in EXPERIMENT_STAGES)


def test_commands_contain_no_parameter():
    assert not any("$" in stage["cmd"] for stage in STAGES.values())


def test_params_of_release_0_1_open_whole(study_directory):
    path = shutil.copy(ROOT / "tests/fixtures/params-v1.yaml", study_directory.root / "params.yaml")
    assert study_directory.study.params.model_dump(exclude_unset=True) == YAML(typ="safe").load(
        path
    )


def test_init_replaces_no_file(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    with pytest.raises(ValueError, match=r"its own params\.yaml"):
        create_study(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert "dvc.yaml" in create_study(tmp_path / "new")
    assert create_study(tmp_path / "new") == []


@pytest.mark.parametrize("only", [None, *STUDIES])
def test_init_provides_every_dependency(tmp_path, only):
    create_study(tmp_path, only)
    study, stages = open_study(root=tmp_path), read_yaml(tmp_path / "dvc.yaml")["stages"]
    write_inputs(tmp_path)
    params = read_yaml(tmp_path / "params.yaml")
    outputs = [
        output if isinstance(output, str) else next(iter(output))
        for stage in stages.values()
        for key in ("outs", "metrics", "plots")
        for output in stage.get(key, ())
    ]
    for stage in stages.values():
        for name in stage.get("deps", ()):
            path = name.replace("${table.path}", params.get("table", {}).get("path", "missing"))
            is_output = "${profile}" in path and any(output.startswith(path) for output in outputs)
            assert is_output or (tmp_path / path).exists(), name
        for key in (key for key in stage.get("params", ()) if isinstance(key, str)):
            functools.reduce(
                dict.__getitem__, key.replace("${profile}", "quick").split("."), params
            )
    assert [name for name in STUDIES if study.is_enabled(name)] == ([only] if only else STUDIES)


def test_supervised_study_has_no_other_study(tmp_path):
    names = create_study(tmp_path, "supervised")
    stages = set(read_yaml(tmp_path / "dvc.yaml")["stages"])
    assert {name for name in stages if "supervised" not in name} == {"library", "inputs", "report"}
    assert not [name for name in names if "raw" in name or "tutorials" in name]
    for name in ("dvc.yaml", "params.yaml", "notebooks/50_report.ipynb"):
        text = (tmp_path / name).read_text("utf-8")
        assert not re.search(r"(?i)fraud|credit|kölle|tca|the paper|bowles|[^/]adaptation", text), (
            name
        )
    assert update_study(tmp_path) == ([], [], None)


def test_init_rejects_unknown_study(tmp_path):
    with pytest.raises(ValueError, match="only='anomalies' is not one of anomaly"):
        create_study(tmp_path, "anomalies")
    assert list(tmp_path.iterdir()) == []


def test_update_refreshes_stages_and_loses_nothing(tmp_path, monkeypatch, capsys):
    create_study(fresh := tmp_path / "fresh")
    kept = {"params.yaml": "mine", "data/raw/mnist_8x8.csv": "1", "notebooks/mine.ipynb": "{}"}
    kept["notebooks/11_kernels.ipynb"] = "edited"
    pipeline = (
        "vars: [{a: 1}]\nstages:\n  train: {cmd: old, deps: [&x a]}\n  mine: {cmd: b, deps: [*x]}"
    )
    root = tmp_path / "old"
    shutil.copytree(ROOT / "tests/fixtures/device-store-v1", root / "data/kernels/quick/device")
    counts = read_files(root / "data/kernels/quick/device")
    for name, text in (kept | {"dvc.yaml": pipeline, ".gitignore": "/secret"}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    monkeypatch.chdir(root)
    assert main(["init", "--update"]) == 0
    output = capsys.readouterr().out
    assert str(Path("backups/1")) in output
    assert "11_kernels.new.ipynb" in output
    assert {name: (root / name).read_text() for name in kept} == kept
    new_version = (root / "notebooks/11_kernels.new.ipynb").read_bytes()
    assert new_version == (fresh / "notebooks/11_kernels.ipynb").read_bytes()
    stages = read_yaml(fresh / "dvc.yaml")["stages"] | {"mine": {"cmd": "b", "deps": ["a"]}}
    assert read_yaml(root / "dvc.yaml") == {"stages": stages, "vars": [{"a": 1}]}
    assert (root / "backups/1/dvc.yaml.old").read_text() == pipeline
    assert {"/secret", "/src/qklab"} < set((root / ".gitignore").read_text().splitlines())
    assert read_files(root / "data/counts/device") == counts
    assert update_study(root) == ([], [], None)


def format_notebook(*sources, **fields):
    return json.dumps({"cells": [{"source": [source], **fields} for source in sources]}).encode()


def test_update_replaces_only_unedited_notebooks(tmp_path, monkeypatch):
    def install_template(versions):
        source = tmp_path / "qklab_template"
        shutil.rmtree(source, ignore_errors=True)
        (source / "notebooks").mkdir(parents=True)
        for name in ("dvc.yaml", "params.yaml", ".gitignore"):
            shutil.copy(ROOT / name, source)
        for name, version in versions.items():
            (source / f"notebooks/{name}.ipynb").write_bytes(format_notebook(version))

    monkeypatch.setattr(template, "PACKAGE_DIRECTORY", tmp_path / "qklab")
    names = ["saved", "edited", "edited_current", "removed", "edited_removed"]
    install_template(dict.fromkeys(names, "old"))
    create_study(root := tmp_path / "study")
    (root / "notebooks/saved.ipynb").write_bytes(format_notebook("old", "", outputs=[1], id="a"))
    for name in ("edited", "edited_current", "edited_removed"):
        (root / f"notebooks/{name}.ipynb").write_bytes(format_notebook("mine"))
    install_template({"saved": "new", "edited": "new", "edited_current": "old", "added": "new"})
    assert update_study(root)[1] == ["notebooks/edited.new.ipynb"]
    expected = dict.fromkeys(["saved", "edited.new", "added"], format_notebook("new"))
    expected |= dict.fromkeys(
        ["edited", "edited_current", "edited_removed"], format_notebook("mine")
    )
    assert {path.stem: path.read_bytes() for path in root.glob("notebooks/*")} == expected


@pytest.mark.parametrize("version", [1, 2])
def test_update_replaces_every_notebook_of_a_release(tmp_path, version):
    shutil.unpack_archive(ROOT / f"tests/fixtures/notebooks-v{version}.zip", tmp_path)
    shutil.copy(ROOT / f"tests/fixtures/params-v{version}.yaml", tmp_path / "params.yaml")
    assert update_study(tmp_path)[1] == []
    assert read_files(tmp_path / "notebooks").items() <= read_files(ROOT / "notebooks").items()
    assert read_yaml(tmp_path / "dvc.yaml")["stages"].keys() == {*STAGES, "library"}


def test_update_rejects_other_directories(tmp_path):
    with pytest.raises(ValueError, match=r"no params\.yaml"):
        update_study(tmp_path)
    (tmp_path / "src/qklab").mkdir(parents=True)
    for name in ("params.yaml", "src/qklab/__init__.py"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match="not a link"):
        update_study(tmp_path)
    assert list(read_files(tmp_path).values()) == [b"mine", b"mine"]


def test_link_to_other_library_is_refreshed(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "src").mkdir()
    (tmp_path / "src/qklab").symlink_to(tmp_path / "other")
    assert [refresh_library_link(tmp_path), refresh_library_link(tmp_path)] == [True, False]
    assert (tmp_path / "src/qklab/__init__.py").is_file()
