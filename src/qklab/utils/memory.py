"""The memory budget, and the refusal of requests that cannot fit."""

import math
import os
from functools import cache
from pathlib import Path

import psutil
from sklearn.utils import gen_batches

from qklab.utils.context import get_context

GIB = 2**30
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class TooLargeError(MemoryError, ValueError):
    """A request that would not fit in memory, refused before it allocated."""


@cache
def _get_installed_bytes() -> int:
    total = psutil.virtual_memory().total
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(total, int(limit)) if limit.isdigit() else total


def get_memory_limit() -> int:
    """Return the maximum bytes of one request: `QKLAB_MEMORY_GIB`, or half of the machine's."""
    setting = os.environ.get("QKLAB_MEMORY_GIB")
    return int(float(setting) * GIB) if setting else _get_installed_bytes() // 2


def get_block_bytes() -> int:
    """Return the size of one block of work that can be split."""
    return min(GIB // 2, get_memory_limit() // 4)


def get_working_bytes() -> int:
    """Return the memory for the states of one call. Parallel tasks divide it among themselves."""
    task_count = (os.cpu_count() or 1) if get_context().is_worker else 1
    return max(get_block_bytes(), get_memory_limit() * 2 // 3 // task_count)


def _format_gigabytes(byte_count: float) -> str:
    if byte_count < 1e15:
        return f"{byte_count / 1e9:,.1f}"
    return f"about 1e{math.log10(byte_count) - 9:.0f}"


def require_memory(byte_count: float, description: str, suggestion: str) -> None:
    """Raise `TooLargeError`, with the size and `suggestion`, if `byte_count` is over the limit."""
    if byte_count > get_memory_limit():
        raise TooLargeError(
            f"{description} would take {_format_gigabytes(byte_count)} GB, and the limit is "
            f"{get_memory_limit() / 1e9:,.1f} GB (QKLAB_MEMORY_GIB sets it). {suggestion}"
        )


def partition_rows(row_count: int, bytes_per_row: float, budget: int | None = None) -> list[slice]:
    """Split rows into slices of at most `budget` bytes, by default `get_block_bytes()`."""
    size = max(1, int((budget or get_block_bytes()) // max(1, bytes_per_row)))
    return list(gen_batches(row_count, size)) if row_count > size else [slice(0, row_count)]
