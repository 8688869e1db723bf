"""Creating a study from the template, and updating one after an upgrade."""

import hashlib
import io
import itertools
import json
import os
import re
import textwrap
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from qklab.study.config.files import read_yaml
from qklab.study.counts_directory import open_counts_directory
from qklab.utils.files import write_atomically
from qklab.utils.source import PACKAGE_DIRECTORY, compute_source_digest

# The top-level sections of `params.yaml` that each study reads.
_SECTIONS = {
    "anomaly": ["table", "synthetic", "kernels", "train"],
    "adaptation": [],
    "noise": ["table", "kernels"],
    "benchmark": ["table", "kernels"],
    "training": ["table"],
    "supervised": ["supervised"],
    "replay": [],
}
_ANOMALY_STAGES = "prepare", "kernels", "train", "evaluate", "figures"
_IGNORE_FILES = ".dvcignore", ".gitignore"
_PATTERNS = (
    *("dvc.yaml", "params.yaml", *_IGNORE_FILES, ".dvc/config", ".dvc/.gitignore"),
    *("notebooks/*.ipynb", "notebooks/tutorials/*.ipynb"),
    *("data/raw/*", "data/own/README.md", "methods/README.md"),
)
# It holds the `only` of `create_study`, and the digest of each notebook as the template had it.
_MANIFEST = ".qklab.json"
_LIBRARY_LINK = "src/qklab"
_LIBRARY_STAGE = f"""
stages:
  # A link to the installed library, through which the other stages notice an upgrade.
  library:
    cmd: qklab link
    outs:
      - {_LIBRARY_LINK}: {{persist: true, cache: false}}

"""


def create_study(directory: Path, only: str | None = None) -> list[str]:
    """Write every study, or `only` that one, and return the new files' names. None is replaced."""
    files = _read_template(only)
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


def update_study(directory: Path) -> tuple[list[str], list[str], Path | None]:
    """Refresh `dvc.yaml` and unedited notebooks, add missing files, and migrate device counts.

    Return the written files, those of them that are new versions beside an edited notebook, and
    the directory with a copy of each replaced or removed file.
    """
    if not (directory / "params.yaml").is_file():
        raise ValueError(f"{directory} has no params.yaml. `qklab init DIR` creates a study.")
    path = directory / _MANIFEST
    manifest = json.loads(path.read_bytes()) if path.exists() else {"only": None, "notebooks": {}}
    files = _read_template(manifest["only"])
    files["dvc.yaml"] = _add_user_stages(files["dvc.yaml"], directory / "dvc.yaml")
    changes = _list_changes(directory, files, manifest["notebooks"])
    link_library(directory)
    open_counts_directory(directory)
    backups = (directory / "backups" / str(number) for number in itertools.count(1))
    backup_directory = next(path for path in backups if not path.exists())
    for name, content in changes.items():
        if (path := directory / name).exists():
            # DVC would load a second file named dvc.yaml as a pipeline.
            backup_path = backup_directory / name.replace("dvc.yaml", "dvc.yaml.old")
            _write_file(backup_path, path.read_bytes())
        if content is None:
            path.unlink()
        else:
            _write_file(path, content)
    written = [name for name, content in changes.items() if content is not None]
    conflicts = [name for name in written if name not in files]
    return written, conflicts, backup_directory if backup_directory.exists() else None


def _list_changes(
    directory: Path, files: dict[str, bytes], digests: dict[str, str]
) -> dict[str, bytes | None]:
    """Return the content of each file to write, and `None` for each one to remove.

    `digests` are the manifest's. The manifest comes last, so an interrupted update can be repeated.
    """
    released = json.loads(Path(__file__).with_name("released_notebooks.json").read_bytes())
    changes: dict[str, bytes | None] = {}
    for name in dict.fromkeys([*released, *digests, *files]):
        path, content = directory / name, files.get(name)
        current = path.read_bytes() if path.exists() else None
        if current is not None and name.endswith(".ipynb"):
            digest, new_digest = _compute_digest(current), content and _compute_digest(content)
            if digest == new_digest:
                continue
            if digest not in [digests.get(name), *released.get(name, ())]:
                if new_digest in (None, digests.get(name)):
                    continue
                name = name.removesuffix(".ipynb") + ".new.ipynb"
        elif current is not None and name in _IGNORE_FILES:
            lines = [line for line in files[name].splitlines() if line not in current.splitlines()]
            content = b"\n".join([current.rstrip(b"\n"), *lines, b""]) if lines else current
        elif current is not None and name not in ("dvc.yaml", _MANIFEST):
            continue
        if content != current:
            changes[name] = content
    return changes


def _compute_digest(notebook: bytes) -> str:
    """Digest the cells' sources, which running and saving a notebook leave as they are."""
    try:
        sources = ["".join(cell["source"]).strip() for cell in json.loads(notebook)["cells"]]
    except ValueError, KeyError, TypeError:
        return "unreadable"
    return hashlib.sha256(json.dumps([*filter(None, sources)]).encode()).hexdigest()[:16]


def _add_user_stages(template: bytes, path: Path) -> bytes:
    """Append the stages and top-level keys of the `dvc.yaml` at `path` that `template` lacks."""
    current, known = read_yaml(path) if path.exists() else {}, YAML(typ="safe").load(template)
    stages = (current.pop("stages", None) or {}).items()
    user_stages = {name: stage for name, stage in stages if name not in known["stages"]}
    text = "\n" + textwrap.indent(_dump_yaml(user_stages), "  ") if user_stages else ""
    return template + (text + ("\n" + _dump_yaml(current) if current else "")).encode()


def _dump_yaml(content: dict[str, Any]) -> str:
    """A copy through JSON shares no object, so the text has no anchor."""
    yaml, stream = YAML(), io.StringIO()
    yaml.width, yaml.default_flow_style = 100, None
    yaml.dump(json.loads(json.dumps(content)), stream)
    return stream.getvalue()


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


def _read_template(only: str | None) -> dict[str, bytes]:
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
    if only is not None:
        files = _select_study(files, only)
    digests = {name: _compute_digest(files[name]) for name in files if name.endswith(".ipynb")}
    return files | {_MANIFEST: json.dumps({"only": only, "notebooks": digests}, indent=1).encode()}


def _select_study(files: dict[str, bytes], only: str) -> dict[str, bytes]:
    """Remove the other studies' stages, parameters, notebooks, report cells and data."""
    if only not in _SECTIONS:
        raise ValueError(f"{only=} is not one of {', '.join(_SECTIONS)}.")
    others, stages = _SECTIONS.keys() - {only}, {}
    for name, stage in YAML(typ="safe").load(files["dvc.yaml"])["stages"].items():
        if ("anomaly" if name in _ANOMALY_STAGES else name.split("_")[0]) not in others:
            pattern = re.compile(rf"results/[^/]+/({'|'.join(others)})\b")
            lists = {key: stage[key] for key in ("deps", "outs") if key in stage}
            stages[name] = stage | {
                k: [p for p in v if not pattern.search(str(p))] for k, v in lists.items()
            }
    pipeline, params = _dump_yaml({"stages": stages}), files["params.yaml"].decode()
    sections = {key for keys in _SECTIONS.values() for key in keys} - {*_SECTIONS[only]}
    for indent, keys in (("", sections), ("  ", others)):
        # A key, with the comments above it and the lines that are indented below it.
        key = rf"^(?:{indent}#.*\n)*{indent}(?:{'|'.join(keys)}):.*\n(?:{indent} .*\n)*"
        params = re.sub(key, "", params.replace("\r\n", "\n"), flags=re.MULTILINE)
    params = re.sub(r"\n{3,}", "\n\n", re.sub(r"(?m)^(quick|paper):$(?!\n )", r"\1: {}", params))
    report = json.loads(files["notebooks/50_report.ipynb"])
    tags = [
        {t for t in c["metadata"].get("tags", ()) if t.startswith("study:")}
        for c in report["cells"]
    ]
    report["cells"] = [
        c for c, t in zip(report["cells"], tags, strict=True) if not t or f"study:{only}" in t
    ]
    is_data_used = "data/raw" in pipeline + params
    selected = {
        name: content
        for name, content in files.items()
        if (name in pipeline if name.endswith(".ipynb") else is_data_used or "/raw/" not in name)
    }
    texts = {"dvc.yaml": pipeline, "params.yaml": params}
    texts["notebooks/50_report.ipynb"] = json.dumps(report, indent=1, ensure_ascii=False) + "\n"
    return selected | {name: text.encode() for name, text in texts.items()}


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
