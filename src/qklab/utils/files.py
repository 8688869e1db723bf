"""Atomic file writes."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def write_atomically(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path with `path`'s suffix, which replaces `path` if the block succeeds.

    The temporary file is in a hidden directory beside `path`. With `durable`, it is flushed to
    disk before the rename.
    """
    directory = path.parent / f".qklab-{uuid.uuid4().hex}"
    directory.mkdir()
    temporary_path = directory / path.name
    try:
        yield temporary_path
        if durable:
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
        directory.rmdir()
