"""Creating a study from the template, and updating one after an upgrade."""

import itertools
import os
from pathlib import Path

from qklab.study.counts_directory import open_counts_directory
from qklab.utils.files import write_atomically
from qklab.utils.source import PACKAGE_DIRECTORY, compute_source_digest

_IGNORE_FILES = ".dvcignore", ".gitignore"
_PATTERNS = (
    *("dvc.yaml", "params.yaml", *_IGNORE_FILES, ".dvc/config", ".dvc/.gitignore"),
    *("notebooks/*.ipynb", "data/raw/*", "data/own/README.md", "methods/README.md"),
)
_LIBRARY_LINK = "src/qklab"
_LIBRARY_STAGE = f"""
stages:
  # A link to the installed library, through which the other stages notice an upgrade.
  library:
    cmd: qklab link
    outs:
      - {_LIBRARY_LINK}: {{persist: true, cache: false}}

"""


def create_study(directory: Path) -> list[str]:
    """Write a complete study and return the new files' names. No file is ever replaced."""
    files = _read_template()
    if not (directory / ".git").exists():
        files[".dvc/config.local"] = b"[core]\n    no_scm = true\n"
    missing = [name for name in files if not os.path.lexists(directory / name)]
    existing = (name for name in files if name not in missing)
    if changed := [name for name in existing if (directory / name).read_bytes() != files[name]]:
        raise ValueError(
            f"{directory} already has its own {', '.join(changed)}. Nothing was written. "
            "To refresh a study after an upgrade, run `qklab init --update`."
        )
    link_library(directory)
    for name in missing:
        _write_file(directory / name, files[name])
    return missing


def update_study(directory: Path) -> tuple[list[str], Path | None]:
    """Refresh the notebooks and `dvc.yaml`, add missing files, and migrate device counts.

    Return the names of the written files, and the directory with a copy of each replaced one.
    """
    if not (directory / "params.yaml").is_file():
        raise ValueError(f"{directory} has no params.yaml. `qklab init DIR` creates a study.")
    link_library(directory)
    open_counts_directory(directory)
    backups = (directory / "backups" / str(number) for number in itertools.count(1))
    backup_directory = next(path for path in backups if not path.exists())
    written = []
    for name, content in _read_template().items():
        if (path := directory / name).exists():
            current = path.read_bytes()
            if name in _IGNORE_FILES:
                lines = [x for x in content.splitlines() if x not in current.splitlines()]
                content = b"\n".join([current.rstrip(b"\n"), *lines, b""]) if lines else current
            elif name != "dvc.yaml" and not name.startswith("notebooks/"):
                continue
            if content == current:
                continue
            # DVC would load a second file named dvc.yaml as a pipeline.
            _write_file(backup_directory / name.replace("dvc.yaml", "dvc.yaml.old"), current)
        _write_file(path, content)
        written.append(name)
    return written, backup_directory if backup_directory.exists() else None


def link_library(directory: Path) -> None:
    """Point the study's `src/qklab` at the running library."""
    link = directory / _LIBRARY_LINK
    if link.is_symlink() or link.is_junction():
        link.unlink()
    elif link.is_dir() and not any(link.iterdir()):
        link.rmdir()
    elif link.exists():
        raise ValueError(
            f"{link} is not a link to the installed library. In a clone of qklab, update with git; "
            "in a copied study, delete it and run this command again."
        )
    link.parent.mkdir(parents=True, exist_ok=True)
    if os.name == "nt":  # a symbolic link needs privileges there
        import _winapi

        _winapi.CreateJunction(str(PACKAGE_DIRECTORY), str(link))  # type: ignore[attr-defined]
    else:
        link.symlink_to(PACKAGE_DIRECTORY)


def refresh_library_link(directory: Path) -> bool:
    """Relink a study to this environment's library, and return whether the source differs."""
    link = directory / _LIBRARY_LINK
    if not (link.is_symlink() or link.is_junction()):
        return False
    if link.resolve() == PACKAGE_DIRECTORY.resolve():
        return False
    has_changed = compute_source_digest(".", root=link) != compute_source_digest(".")
    link_library(directory)
    return has_changed


def _read_template() -> dict[str, bytes]:
    """A wheel carries the repository's own study files; a checkout has them at its top.

    They are beside the package, because DVC refuses a dependency that holds a `.dvcignore`.
    """
    source = PACKAGE_DIRECTORY.with_name("qklab_template")
    source = source if source.is_dir() else PACKAGE_DIRECTORY.parents[1]
    paths = (path for pattern in _PATTERNS for path in sorted(source.glob(pattern)))
    files = {p.relative_to(source).as_posix(): p.read_bytes() for p in paths if p.is_file()}
    stages = files["dvc.yaml"].replace(b"\r\n", b"\n")
    files["dvc.yaml"] = stages.replace(b"\nstages:\n", _LIBRARY_STAGE.encode(), 1)
    files[".gitignore"] += f"/{_LIBRARY_LINK}\n".encode()
    return files


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
