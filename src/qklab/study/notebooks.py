"""Running notebooks with papermill, and the part of each that decides whether it must run."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qklab.study.config.files import read_yaml

_INPUTS_DIRECTORY = "data/inputs"
_METHOD_SECTIONS = "methods", "kernels"


def read_code_cells(path: Path) -> list[tuple[str, list[str]]]:
    """Return the source and the tags of each code cell."""
    try:
        cells = json.loads(path.read_bytes())["cells"]
    except (ValueError, KeyError) as error:
        raise ValueError(f"{path} is not a notebook: {error}") from None
    code_cells = (cell for cell in cells if cell["cell_type"] == "code")
    return [("".join(cell["source"]), cell["metadata"].get("tags", [])) for cell in code_cells]


def write_inputs(root: Path) -> None:
    """Write each notebook's code, and the sections of `params.yaml` without methods' labels.

    Experiments depend on these files, so that saved outputs, text and labels rerun none.
    """
    params, files = read_yaml(root / "params.yaml"), {}
    for path in root.glob("notebooks/[!.]*.ipynb"):
        sources = [source for source, _ in read_code_cells(path) if source.strip()]
        files[f"{path.stem}.py"] = "\n\n".join(sources)
    profile = params.get(params.get("profile", "")) or {}
    for name in ("kernels", "supervised", "adaptation", "training", "replay"):
        sections = [_remove_labels(each.get(name)) for each in (params, profile)]
        files[f"{name}.json"] = json.dumps(sections, default=str)
    files["benchmark.json"] = json.dumps((profile.get("anomaly") or {}).get("n_features"))
    (root / _INPUTS_DIRECTORY).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (root / _INPUTS_DIRECTORY / name).write_text(text, "utf-8", newline="\n")


def _remove_labels(section: Any) -> Any:
    for key in _METHOD_SECTIONS if isinstance(section, dict) else ():
        for method in section[key].values() if isinstance(section.get(key), dict) else ():
            if isinstance(method, dict):
                method.pop("label", None)
    return section


def run_notebook(path: Path, output_path: Path, parameters: dict[str, Any]) -> None:
    """Execute `path` into `output_path`. A parameter that the notebook would ignore is an error."""
    has_cell = any("parameters" in tags for _, tags in read_code_cells(path))
    with _start_kernel() as manager:
        # jsonschema would spend seconds building this optional grammar, which no notebook needs.
        sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
        import papermill

        known = papermill.inspect_notebook(str(path)) if has_cell else {}
        if unknown := [name for name in parameters if name not in known]:
            reason = f"it has {', '.join(known)}" if known else "it has no cell tagged `parameters`"
            raise ValueError(f"{path} takes no parameter {', '.join(unknown)}: {reason}.")
        output_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            papermill.execute_notebook(
                *(str(path), str(output_path), parameters),
                km=manager,
                kernel_name="python3",
                progress_bar=False,
                request_save_on_cell_execute=False,
                stderr_file=sys.stderr,
            )
        except papermill.PapermillExecutionError as error:
            message = error.evalue or error.ename
            if not message.startswith("params.yaml"):
                message = f"{path.name}: {message} (See {output_path}.)"
            raise ValueError(message) from None


@contextmanager
def _start_kernel() -> Iterator[Any]:
    """Start this interpreter, whatever kernels are registered. It loads while papermill does."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import KernelManager

    manager = KernelManager(
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
        client_class="jupyter_client.asynchronous.AsyncKernelClient",
        transport="ipc" if os.name == "posix" else "tcp",
    )
    # Garbage collection over the imported libraries takes a third of their import time.
    setup = "--IPKernelApp.exec_lines=__import__('gc').set_threshold(100_000)"
    manager.start_kernel(extra_arguments=[setup, "--HistoryManager.enabled=False"])
    try:
        yield manager
    finally:
        manager.shutdown_kernel(now=True)
