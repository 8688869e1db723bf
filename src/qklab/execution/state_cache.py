"""The most recently prepared states, so that a grid search prepares each state once."""

from threading import Lock
from typing import NamedTuple

import numpy as np

from qklab.execution.requests import Embedding, Request
from qklab.simulation.base import Simulator, States
from qklab.utils.hashing import match_ids
from qklab.utils.memory import GIB, get_memory_limit

_MAX_BATCHES = 8
# Matching a batch takes time for each of its rows, in every later call on the same circuit.
_MAX_BATCH_ROWS = 10_000


class _Batch(NamedTuple):
    key: tuple
    embedding: Embedding
    byte_count: int


_batches: list[_Batch] = []
_lock = Lock()


def clear_state_cache() -> None:
    with _lock:
        _batches.clear()


def get_states(simulator: Simulator, request: Request, rows: Embedding) -> States:
    """Return the rows' states, preparing only those that no cached batch holds."""
    circuit, row_bytes = request.feature_map, simulator.get_state_bytes(request.feature_map)
    if len(rows) > _MAX_BATCH_ROWS or len(rows) * row_bytes > _get_limit() or simulator.is_lazy:
        return simulator.prepare_states(circuit, rows.rows, request.sensitivity)
    approximation = simulator.approximation_key
    key = circuit.key, type(simulator), approximation, approximation and request.sensitivity
    missing, indices, parts = np.arange(len(rows)), [], []
    for batch in _batches[::-1]:
        if batch.key != key or not len(missing):
            continue
        found, cached = match_ids(rows.ids[missing], batch.embedding.ids)
        # An id ignores a value's last bits, on which the state does depend.
        is_equal = (rows.rows[missing[found]] == batch.embedding.rows[cached]).all(axis=1)
        if is_equal.any():
            indices.append(missing[found[is_equal]])
            parts.append(batch.embedding.vectors[cached[is_equal]])
            missing = np.delete(missing, found[is_equal])
    if len(missing):
        new_rows = rows.rows[missing] if parts else rows.rows
        states = simulator.prepare_states(circuit, new_rows, request.sensitivity)
        embedding = Embedding(new_rows, rows.ids[missing], states)
        _add_batch(_Batch(key, embedding, len(missing) * row_bytes))
        indices.append(missing)
        parts.append(states)
    if len(parts) == 1:
        return parts[0]
    return simulator.concatenate_states(parts)[np.argsort(np.concatenate(indices))]


def _get_limit() -> int:
    return min(GIB // 8, get_memory_limit() // 16)


def _add_batch(batch: _Batch) -> None:
    with _lock:
        _batches.append(batch)
        while len(_batches) > _MAX_BATCHES or sum(b.byte_count for b in _batches) > _get_limit():
            del _batches[0]
