import shutil

import pytest
from support import ROOT

from qklab.study.counts_directory import open_counts_directory

FIXTURES = ROOT / "tests/fixtures"


def read_files(directory, *patterns):
    paths = (path for pattern in patterns for path in directory.glob(pattern))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def create_legacy_stores(root):
    stores = {"quick/device": "device-store-v1", "paper/device": "store-v1", "quick/a": "store-v1"}
    for name, fixture in stores.items():
        shutil.copytree(FIXTURES / fixture, root / "data/kernels" / name)


@pytest.mark.parametrize("failing_copy", [None, 1, 30])
def test_migration_moves_all_counts_and_jobs(tmp_path, monkeypatch, failing_copy):
    create_legacy_stores(tmp_path)
    if failing_copy:
        copies, copy_file = [], shutil.copyfile

        def copy_until_killed(source, target):
            copies.append(copy_file(source, target))
            if len(copies) == failing_copy:
                target.write_bytes(b"half")
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(shutil, "copyfile", copy_until_killed)
            open_counts_directory(tmp_path)
    directory = open_counts_directory(tmp_path)
    patterns = "counts/*/*.npz", "jobs/*/*.npz"
    device, mixed = (read_files(FIXTURES / n, *patterns) for n in ("device-store-v1", "store-v1"))
    assert read_files(directory / "device", "**/*.npz") == device | mixed
    assert read_files(directory / "a", "**/*.npz") == mixed
    assert not list(tmp_path.glob("data/kernels/*/*"))


def test_temporary_workspace_uses_counts_of_its_study(tmp_path):
    create_legacy_stores(tmp_path)
    directory = open_counts_directory(tmp_path / ".dvc/tmp/exps/standalone/tmp1/sub")
    assert directory == tmp_path / "data/counts"
    assert list(directory.glob("device/jobs/*/*.npz"))
