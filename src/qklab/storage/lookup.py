"""Simulated values, read from a store where it has them and computed where it has not.

Blocks are matched by the ids of their rows, so any part of an earlier result is found again. A
block serves only the code that computed it. A block of format 1 does not name that code, and is
used only if a recomputed sample of it agrees.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from threading import Lock

import numpy as np
import qiskit
from cachetools import LRUCache, cached

from qklab.storage.encoding import decode_values, encode_values
from qklab.storage.store import Store, StoreError, read_block
from qklab.utils.cost import Cost, record_cost
from qklab.utils.hashing import compute_digest, match_ids
from qklab.utils.source import compute_source_digest

_PACKAGES = "utils", "circuits", "storage", "devices", "simulation", "execution", "kernels"
# Computed at import, so that it describes the running code even if the files are edited later.
_CODE_VERSION = compute_digest(compute_source_digest(*_PACKAGES), qiskit.__version__)[:12]
_RECORD_BLOCK_ROWS = 1024
_SAMPLE_ROWS = 16
_DECODED_CACHE_BYTES = 2**27


def load_cached_records(
    store: Store, collection: str, ids: np.ndarray, out: np.ndarray, compute: Callable
) -> None:
    """Fill `out` with a record for each row; `compute(indices)` returns those that are missing."""
    started, saved_seconds = time.perf_counter(), 0.0
    is_missing = np.ones(len(ids), bool)
    for path, (block_ids,) in _find_blocks(store, collection, ("ids",), ids):
        rows, block_rows = match_ids(ids, block_ids)
        new_count = is_missing[rows].sum()
        if new_count and (block := _load_block(path, compute, (rows,), (block_rows,))):
            out[rows], block_seconds = block
            saved_seconds += block_seconds * new_count / len(block_ids)
            is_missing[rows] = False
    record_cost(Cost(stored_seconds=float(saved_seconds - (time.perf_counter() - started))))
    missing_rows = np.flatnonzero(is_missing)
    for start in range(0, len(missing_rows), _RECORD_BLOCK_ROWS):
        rows = missing_rows[start : start + _RECORD_BLOCK_ROWS]
        out[rows] = _compute_block(store, collection, compute, (rows,), ids=ids[rows])


def load_cached_pairs(
    store: Store, collection: str, left: np.ndarray, right: np.ndarray, compute: Callable
) -> np.ndarray:
    """Return a symmetric function of row ids as a matrix; `compute(rows, columns)` fills gaps."""
    started, saved_seconds = time.perf_counter(), 0.0
    out = np.full((len(left), len(right)), np.nan)
    is_symmetric, missing_count = np.array_equal(left, right), out.size
    orientations = (out, left, right, compute), (out.T, right, left, lambda i, j: compute(j, i).T)
    for path, (block_left, block_right) in _find_blocks(store, collection, ("left", "right"), left):
        for target, row_ids, column_ids, compute_oriented in orientations:
            if not missing_count:
                break
            indices, block_indices = zip(
                match_ids(row_ids, block_left), match_ids(column_ids, block_right), strict=True
            )
            new_count = np.isnan(target[np.ix_(*indices)]).sum()
            if new_count and (block := _load_block(path, compute_oriented, indices, block_indices)):
                target[np.ix_(*indices)], block_seconds = block
                # A symmetric matrix computes only half of its entries.
                weight = 2 ** (int(np.array_equal(block_left, block_right)) - is_symmetric)
                fraction = weight * new_count / (len(block_left) * len(block_right))
                saved_seconds += block_seconds * fraction
                missing_count -= new_count
    record_cost(Cost(stored_seconds=float(saved_seconds - (time.perf_counter() - started))))
    if missing_count:
        is_missing = np.isnan(out)
        rows, columns = (np.flatnonzero(is_missing.any(axis)) for axis in (1, 0))
        ids = {"left": left[rows], "right": right[columns]}
        out[np.ix_(rows, columns)] = _compute_block(
            store, collection, compute, (rows, columns), **ids
        )
    return out


def _find_blocks(
    store: Store, collection: str, axes: tuple[str, ...], ids: np.ndarray
) -> Iterator[tuple[Path, list[np.ndarray]]]:
    """Yield the blocks that hold any of `ids`, with those on their `axes`. Delete stale blocks."""
    requested, directory = set(ids.tolist()), str(store.directory / collection)
    for name in sorted(os.listdir(directory)) if os.path.isdir(directory) else ():
        with suppress(OSError):  # a corrupt block, or a read-only store
            if "-" in name and name.endswith(".npz") and not name.startswith(_CODE_VERSION):
                os.unlink(f"{directory}/{name}")
            elif not requested.isdisjoint((found := _read_ids(directory, name, axes))[0]):
                yield Path(directory, name), found[1]


@lru_cache(maxsize=2**13)
def _read_ids(directory: str, name: str, axes: tuple[str, ...]) -> tuple[set, list[np.ndarray]]:
    """Return a block's ids as a set and by axis. Its name is their digest, so they never change."""
    if (block := read_block(Path(directory, name), axes)) is None:
        raise StoreError(f"{name} is not an intact block.")
    return set(np.concatenate(list(block.values())).tolist()), list(block.values())


def _compute_block(
    store: Store, collection: str, compute: Callable, indices: tuple, **ids: np.ndarray
) -> np.ndarray:
    started = time.perf_counter()
    values = compute(*indices)
    seconds = time.perf_counter() - started
    arrays = encode_values(values, "left" in ids and np.array_equal(ids["left"], ids["right"]))
    digest = hashlib.sha256(b"|".join(axis.tobytes() for axis in ids.values())).hexdigest()[:32]
    store.write(collection, f"{_CODE_VERSION}-{digest}", ids | arrays | {"seconds": seconds})
    return values


def _load_block(
    path: Path, compute: Callable, indices: tuple, block_indices: tuple
) -> tuple[np.ndarray, float] | None:
    """Return a block's values at `block_indices` and its compute time, if they can be used."""
    try:
        stat = path.stat()
        values, seconds = _read_values(path, stat.st_ino, stat.st_ctime_ns, stat.st_size)
    except (FileNotFoundError, KeyError):
        return None
    for axis, selected in enumerate(block_indices):
        values = values.take(selected, axis)
    if "-" not in path.stem:  # format 1
        sample = [np.arange(0, len(axis), -(-len(axis) // _SAMPLE_ROWS)) for axis in indices]
        expected = compute(*(axis[chosen] for axis, chosen in zip(indices, sample, strict=True)))
        if not np.allclose(values[np.ix_(*sample)], expected, rtol=0, atol=1e-12):
            with suppress(OSError):
                path.unlink()
            return None
    return values, seconds


@cached(LRUCache(_DECODED_CACHE_BYTES, lambda block: block[0].nbytes + 1024), lock=Lock())
def _read_values(path: Path, *file_version: int) -> tuple[np.ndarray, float]:
    """Cached, since each member of an ensemble reads its own part of one block."""
    arrays = read_block(path) or {}
    return decode_values(arrays), float(arrays["seconds"])
