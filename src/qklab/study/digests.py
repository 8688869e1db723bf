"""The digest of a notebook's function, with all the code and values that it uses."""

import dis
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from joblib.hashing import NumpyHasher

from qklab.study.config.references import METHODS_DIRECTORY, SourceFiles, is_installed
from qklab.utils.hashing import compute_digest
from qklab.utils.source import PACKAGE_DIRECTORY, compute_source_digest

_PACKAGES = {path.parent.name for path in PACKAGE_DIRECTORY.glob("*/__init__.py")}
# Computed at import, so that it describes the running code even if the files are edited later.
SOURCE_DIGEST = compute_source_digest(*_PACKAGES - {"cli", "reporting"})


def compute_environment_digest() -> str:
    """Return a digest of the library's source and of every installed package's version."""
    packages = {path.name for entry in sys.path for path in Path(entry).glob("*.dist-info")}
    return compute_digest(SOURCE_DIGEST, sorted(packages))[:8]


def compute_run_digest(value: Any, files: SourceFiles) -> str:
    """Return a digest of `value`, which follows each function that no installed package defines.

    Such a function counts by its bytecode and by the variables that it reads, so a comment or
    another cell's position changes nothing. `files` count if the code can import `methods/`.
    """
    return _Hasher(files).hash(value)


class _Hasher(NumpyHasher):
    def __init__(self, files: SourceFiles) -> None:
        super().__init__()
        self.files = files

    def reducer_override(self, value: Any) -> Any:
        # As pickled state, a description is written after its object is memoized, so cycles end.
        description = self._describe(value)
        return NotImplemented if description is None else (list, (), description)

    def _describe(self, value: Any) -> tuple | None:
        if isinstance(value, ModuleType):
            path = None if is_installed(value.__name__) else getattr(value, "__file__", None)
            return value.__name__, path and (Path(path).read_bytes(), self.files)
        if isinstance(value, CodeType):
            files = any(name.partition(".")[0] == METHODS_DIRECTORY for name in value.co_names)
            code = value.co_code, value.co_exceptiontable, value.co_consts
            return *code, value.co_names, value.co_varnames, files and self.files
        if isinstance(value, frozenset):
            return (set(value),)  # which joblib sorts
        if isinstance(value, property | cached_property | classmethod | staticmethod):
            return tuple(getattr(value, name, None) for name in ("fget", "func", "__func__"))
        if isinstance(value, FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            if not is_installed(value.__module__ or "__main__"):
                names = sorted(set(_list_names(value.__code__)) & value.__globals__.keys())
                cells += [value.__globals__[name] for name in names]
            elif "<" not in value.__qualname__:  # pickled by name, unlike a closure or a lambda
                return None
            return value.__code__, value.__defaults__, value.__kwdefaults__, cells
        if isinstance(value, type) and not is_installed(value.__module__):
            members = {
                name: member
                for name, member in vars(value).items()
                if not name.startswith(("__annotat", "_abc_"))
                and (callable(member) or not name.startswith("__"))
            }
            return value.__name__, value.__bases__, members
        if hasattr(type(value), "get_run_key"):
            return value.get_run_key()
        if hasattr(type(value), "cache_info"):  # a function under `functools.cache`
            return (value.__wrapped__,)
        return None


def _list_names(code: CodeType) -> Iterator[str]:
    """Yield the global names that `code` reads, without those of attributes."""
    instructions = dis.get_instructions(code)
    yield from (each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)
