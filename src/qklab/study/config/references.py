"""References to users' code: `methods/file.py:name`, `module:name` or a circuit's file."""

import ast
import importlib
import importlib.util
import io
import pkgutil
import site
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from qklab.study.config.section import check_tracked_path

METHODS_DIRECTORY = "methods"
_CIRCUIT_SUFFIXES = ".qpy", ".qasm"
_IGNORED_NAMES = "__pycache__", "Thumbs.db", "desktop.ini"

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
        is_circuit = text.endswith(_CIRCUIT_SUFFIXES)
        location, _, attribute = (text, "", "") if is_circuit else text.rpartition(":")
        if not (is_circuit or (location and attribute)):
            raise ValueError(
                f"{text} is not methods/file.py:name, module:name, or a .qpy or .qasm file"
            )
        if is_circuit or location.endswith(".py") or "/" in location:
            location = check_tracked_path(location, METHODS_DIRECTORY)
            if location not in dict(files):
                raise ValueError(f"{location} does not exist")
        elif location.partition(".")[0] != METHODS_DIRECTORY:
            if f"{METHODS_DIRECTORY}/{location}.py" in dict(files):
                raise ValueError(f"write it as {METHODS_DIRECTORY}/{location}.py:{attribute}")
            _require_installed(location)
            return cls(location, attribute)
        if not is_circuit:
            _check_imports(files)
        return cls(location, attribute, files)

    def load(self) -> Any:
        """Return the object that the reference names."""
        if self.location.endswith(_CIRCUIT_SUFFIXES):
            return _load_circuit(self.location, dict(self.files)[self.location])
        if self.files:
            _activate_files(self.files)
        module = self.location.removesuffix(".py").replace("/", ".")
        return pkgutil.resolve_name(f"{module}:{self.attribute}")


def read_source_files(root: Path) -> SourceFiles:
    """Return the path and content of each file in `methods/` that `.dvcignore` does not list."""
    paths = (path.relative_to(root) for path in sorted((root / METHODS_DIRECTORY).rglob("*")))
    return tuple(
        (path.as_posix(), (root / path).read_bytes())
        for path in paths
        if (root / path).is_file()
        and not any(
            part[0] == "." or part[-1] == "~" or part in _IGNORED_NAMES for part in path.parts
        )
    )


@cache
def is_installed(module_name: str) -> bool:
    """Return whether a module belongs to Python, to qklab or to a package in `site-packages`.

    Only a new version changes such a module. An editable installation does not count.
    """
    name = module_name.partition(".")[0]
    if name == "qklab" or name in sys.stdlib_module_names:
        return True
    spec = None if name == "__main__" else importlib.util.find_spec(name)
    if spec is None:
        return False
    path = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    return any(map(path.is_relative_to, [*site.getsitepackages(), site.getusersitepackages()]))


def _require_installed(module_name: str) -> None:
    name = module_name.partition(".")[0]
    if (Path(f"{name}.py").exists() or importlib.util.find_spec(name)) and not is_installed(name):
        raise ValueError(
            f"DVC would not notice an edit to the module {name}. Move it into "
            f"{METHODS_DIRECTORY}/, or install it as a package, without --editable"
        )


@cache
def _check_imports(files: SourceFiles) -> None:
    """Refuse a file of `methods/` that imports code which is neither there nor installed."""
    local_names = {METHODS_DIRECTORY, *(Path(path.split("/")[1]).stem for path, _ in files)}
    for path, content in files:
        with suppress(SyntaxError):  # reported if the file is imported
            for node in ast.walk(ast.parse(content if path.endswith(".py") else "")):
                names = [alias.name for alias in node.names] if type(node) is ast.Import else []
                if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    names = [node.module]
                for name in {name.partition(".")[0] for name in names} - local_names:
                    _require_installed(name)


def _load_circuit(path: str, content: bytes) -> Any:
    from qiskit import qasm3, qpy

    if path.endswith(".qasm"):
        return qasm3.loads(content.decode("utf-8-sig"))
    circuits = qpy.load(io.BytesIO(content))
    if len(circuits) != 1:
        raise ValueError(f"{path} holds {len(circuits)} circuits, not one")
    return circuits[0]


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
