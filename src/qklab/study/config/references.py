"""References to users' code: `methods/file.py:name`, `module:name` or `methods/file.qpy`."""

import importlib
import io
import sys
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from qklab.study.config.section import check_tracked_path

METHODS_DIRECTORY = "methods"

type SourceFiles = tuple[tuple[str, bytes], ...]


@dataclass(frozen=True)
class Reference:
    """A reference, with a copy of `methods/` if it points there.

    The copy reaches workers that share no disk, and is part of the key of cached runs.
    """

    location: str
    attribute: str
    files: SourceFiles = ()

    @classmethod
    def parse(cls, text: str, files: SourceFiles) -> Self:
        location, _, attribute = (text, "", "") if text.endswith(".qpy") else text.rpartition(":")
        if not location or not (attribute or location.endswith(".qpy")):
            raise ValueError(f"{text} is not methods/file.py:name, module:name or methods/file.qpy")
        if location.endswith((".py", ".qpy")) or "/" in location:
            location = check_tracked_path(location, METHODS_DIRECTORY)
            if location not in dict(files):
                raise ValueError(f"{location} does not exist")
        elif location.partition(".")[0] != METHODS_DIRECTORY:
            if f"{METHODS_DIRECTORY}/{location}.py" in dict(files):
                raise ValueError(f"write it as {METHODS_DIRECTORY}/{location}.py:{attribute}")
            return cls(location, attribute)
        return cls(location, attribute, files)

    def load(self) -> Any:
        """Return the object that the reference names."""
        if self.location.endswith(".qpy"):
            from qiskit import qpy

            circuits = qpy.load(io.BytesIO(dict(self.files)[self.location]))
            if len(circuits) != 1:
                raise ValueError(f"{self.location} holds {len(circuits)} circuits, not one")
            return circuits[0]
        if self.files:
            _activate_files(self.files)
        module = importlib.import_module(self.location.removesuffix(".py").replace("/", "."))
        return reduce(getattr, self.attribute.split("."), module)


def read_source_files(root: Path) -> SourceFiles:
    """Return the relative path and the content of each file in the study's `methods/`."""
    paths = sorted((root / METHODS_DIRECTORY).rglob("*"))
    return tuple(
        (path.relative_to(root).as_posix(), path.read_bytes())
        for path in paths
        if path.is_file() and path.parent.name not in ("__pycache__", ".ipynb_checkpoints")
    )


@cache
def _create_import_root() -> TemporaryDirectory:
    return TemporaryDirectory(prefix="qklab-methods-")


def _activate_files(files: SourceFiles) -> None:
    """Make this version of `methods/` importable, in place of any earlier version."""
    root = Path(_create_import_root().name)
    directory = root / f"{hash(files):x}"
    entries = [str(directory), str(directory / METHODS_DIRECTORY)]
    if entries[0] in sys.path:
        return
    for name, content in ((f"{METHODS_DIRECTORY}/__init__.py", b""), *files):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    for name, module in list(sys.modules.items()):
        is_stale = str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(root))
        if is_stale or name.partition(".")[0] == METHODS_DIRECTORY:
            del sys.modules[name]
    # The directory itself comes last, so that a file in it shadows no installed package.
    sys.path[:] = [entries[0], *(e for e in sys.path if not e.startswith(str(root))), entries[1]]
    importlib.invalidate_caches()
