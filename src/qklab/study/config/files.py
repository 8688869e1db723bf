"""The study's directory and the raw content of its `params.yaml`. It imports quickly."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError


def find_root() -> Path:
    """Return the nearest directory with a `params.yaml`; JupyterLab starts in `notebooks/`."""
    for directory in (Path.cwd(), *Path.cwd().parents):
        if (directory / "params.yaml").is_file():
            return directory
    raise ValueError(f"No params.yaml in {Path.cwd()} or above. `qklab init DIR` creates a study.")


def read_yaml(path: Path) -> dict[str, Any]:
    """Parse with DVC's parser, so that `1e-3` and `no` mean the same to both."""
    try:
        content = YAML(typ="safe").load(path)
    except YAMLError as error:
        raise ValueError(f"{path.name} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path.name} must hold keys and values, not {content!r:.60}.")
    return content
