import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support import ROOT

from qklab.cli import main
from qklab.study.pipeline.template import create_study, refresh_library_link, update_study

STAGES = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
PLOTTING_STAGES = {name for name in STAGES if name.endswith(("figures", "report"))}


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
            assert dependents == (PLOTTING_STAGES if is_plot else set(STAGES)), relative_path


def test_every_experiment_depends_on_methods():
    assert all("methods" in STAGES[name]["deps"] for name in set(STAGES) - PLOTTING_STAGES)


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


def test_init_provides_every_source_dependency(tmp_path):
    create_study(tmp_path)
    names = {name for stage in STAGES.values() for name in stage["deps"] if "$" not in name}
    assert [name for name in names if not (tmp_path / name).exists()] == []


def test_update_refreshes_stages_and_loses_nothing(tmp_path, monkeypatch, capsys):
    create_study(fresh := tmp_path / "fresh")
    kept = {"params.yaml": "mine", "data/raw/mnist_8x8.csv": "1", "notebooks/mine.ipynb": "{}"}
    replaced = {"dvc.yaml": "stages: {}", "notebooks/11_kernels.ipynb": "edited"}
    root = tmp_path / "old"
    shutil.copytree(ROOT / "tests/fixtures/device-store-v1", root / "data/kernels/quick/device")
    counts = read_files(root / "data/kernels/quick/device")
    for name, text in (kept | replaced | {".gitignore": "/secret"}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    monkeypatch.chdir(root)
    assert main(["init", "--update"]) == 0
    assert str(Path("backups/1")) in capsys.readouterr().out
    assert {name: (root / name).read_text() for name in kept} == kept
    assert all((root / name).read_bytes() == (fresh / name).read_bytes() for name in replaced)
    assert (root / "backups/1/notebooks/11_kernels.ipynb").read_text() == "edited"
    assert (root / "backups/1/dvc.yaml.old").read_text() == "stages: {}"
    assert {"/secret", "/src/qklab"} < set((root / ".gitignore").read_text().splitlines())
    assert read_files(root / "data/counts/device") == counts
    assert update_study(root) == ([], None)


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
