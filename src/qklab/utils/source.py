"""Digests of the library's source, which tie a stored result to the code that computed it."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1]
_IMPORT_STATEMENT = re.compile(r"^from qklab\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_CLASS_NAME = re.compile(r"[A-Z][a-z]")


def compute_files_digest(paths: Iterable[Path], root: Path) -> str:
    """Return 16 hexadecimal digits that depend on each file's bytes and its path under `root`."""
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in paths):
        content = (root / name).read_bytes()
        digest.update(f"{name}:{len(content)}:".encode() + content)
    return digest.hexdigest()[:16]


def compute_source_digest(*packages: str, root: Path = PACKAGE_DIRECTORY) -> str:
    """Return the digest of the Python files of these subpackages."""
    paths = (path for package in packages for path in (root / package).rglob("[!.]*.py"))
    return compute_files_digest((p for p in paths if p.parent.name[0] != "."), root)


@cache
def compute_import_digest(module_path: Path) -> str:
    """Return the digest of a module and of the library modules that it imports, transitively.

    An import of classes alone is ignored, since compiled code contains no class.
    """
    found, pending = set(), [module_path]
    while pending:
        if (path := pending.pop()) not in found and path.is_file():
            found.add(path)
            for module, names in _IMPORT_STATEMENT.findall(path.read_text("utf-8")):
                if all(_CLASS_NAME.match(name) for name in re.findall(r"\w+", names)):
                    continue
                base = PACKAGE_DIRECTORY / module.replace(".", "/")
                pending += [base.with_suffix(".py"), base / "__init__.py"]
                pending += [base / f"{name}.py" for name in re.findall(r"\w+", names)]
    return compute_files_digest(found, PACKAGE_DIRECTORY)
