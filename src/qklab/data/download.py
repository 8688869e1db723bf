"""Cached downloads of public data, verified by SHA-256."""

import os
import warnings
from pathlib import Path

with warnings.catch_warnings(action="ignore"):  # in a notebook, tqdm asks for ipywidgets
    import pooch


def get_data_directory() -> Path:
    """Return `$QKLAB_DATA`, or the user's cache directory."""
    return Path(os.environ.get("QKLAB_DATA") or pooch.os_cache("qklab")).expanduser()


def fetch(name: str, url: str, sha256: str) -> Path:
    """Return the path of `name` in the data directory; download it unless it matches `sha256`."""
    path = get_data_directory() / name
    advice = f"Try again, or put a copy at {path}."
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", path.name, path.parent))
    except ValueError as error:
        raise ValueError(f"The SHA-256 of the file from {url} is not {sha256}. {advice}") from error
    except OSError as error:
        reason = error.strerror or type(error).__name__
        raise OSError(f"Cannot download {url} ({reason}). {advice}") from error
