"""The study's directory of device counts, and the migration of release 0.1.0's counts into it."""

import shutil
from pathlib import Path

from filelock import FileLock

from qklab.utils.files import write_atomically

_SIMULATED_NAME = "simulated"
_SIMULATED_COLLECTIONS = "pairs", "records"


def find_workspace_root(root: Path) -> Path:
    """Return `root`, or the study that it is a temporary copy of, as in `dvc exp run --temp`."""
    for parent in root.absolute().parents:
        if parent.parts[-3:] == (".dvc", "tmp", "exps"):
            return parent.parents[2]
    return root.absolute()


def open_counts_directory(root: Path) -> Path:
    """Return the study's `data/counts`, after moving into it the counts of an earlier release."""
    data_directory = find_workspace_root(root) / "data"
    directory = data_directory / "counts"
    if not (directory / ".gitignore").exists():
        # `dvc exp apply` stashes the untracked files that git does not ignore.
        directory.mkdir(parents=True, exist_ok=True)
        (directory / ".gitignore").write_text("*\n")
    if _list_legacy_stores(data_directory):
        with FileLock(directory / "lock"):
            for store in _list_legacy_stores(data_directory):
                _migrate_store(store, directory / store.name)
    return directory


def _list_legacy_stores(data_directory: Path) -> list[Path]:
    """Release 0.1.0 had a store for each split, and `device`, in `kernels/<profile>`."""
    markers = data_directory.glob("kernels/*/*/qklab-store-v*")
    return sorted({marker.parent for marker in markers if marker.parent.name != _SIMULATED_NAME})


def _migrate_store(source: Path, target: Path) -> None:
    """Copy all but the simulated values, then delete `source`. An interrupted call is repeatable.

    The profiles' stores merge. Files with one name hold the same job, so the first copy stays.
    """
    for path in sorted(source.rglob("*")):
        relative_path = path.relative_to(source)
        if path.is_file() and relative_path.parts[0] not in _SIMULATED_COLLECTIONS:
            if (copy_path := target / relative_path).exists():
                continue
            copy_path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(copy_path, durable=True) as temporary_path:
                shutil.copyfile(path, temporary_path)
    if source.is_symlink():
        source.unlink()
    else:
        shutil.rmtree(source)
