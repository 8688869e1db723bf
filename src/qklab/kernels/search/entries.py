"""The embeddings and entries that a search has computed for one circuit, scale and seed."""

from typing import Any

import numpy as np

from qklab.execution.requests import Embedding, PairRequest
from qklab.kernels.bound import MeasuredKernel
from qklab.utils.hashing import compute_row_ids, match_ids
from qklab.utils.memory import get_block_bytes, require_memory

# A request for less than this fraction of a block is computed on its own.
_MIN_BLOCK_FRACTION = 0.05


class EntryCache:
    """Answers a bound kernel's `_embed` and `_compare`, with each row and pair computed once.

    Rows are identified by their parameter values, so folds share entries exactly where neither an
    earlier step nor the scale depends on the training rows. The rows that one call adds form a
    batch, and a block holds the entries between two batches.
    """

    def __init__(self, kernel: MeasuredKernel) -> None:
        self.kernel = kernel
        self.clear()

    def clear(self) -> None:
        self.known: Embedding | None = None  # all batches, without their states
        self.starts, self.byte_count = [0], 0
        self.states: dict[int, Any] = {}
        self.blocks: dict[tuple, np.ndarray] = {}

    def embed(self, rows: np.ndarray) -> Embedding:
        indices = self._locate_rows(rows)
        assert self.known is not None
        return self.known[indices]

    def compare(
        self, kernel: MeasuredKernel, left: Embedding, right: Embedding | None
    ) -> np.ndarray:
        """Return `kernel._compare`. `kernel` may differ from `self.kernel` in its `gamma`."""
        row_parts = self._split_rows(left)
        column_parts = row_parts if right is None else self._split_rows(right)
        matrix = np.empty((len(left), len(right or left)))
        for first, rows, row_offsets in row_parts:
            for second, columns, column_offsets in column_parts:
                if first >= second:
                    values = self._get_entries(kernel, first, row_offsets, second, column_offsets)
                else:
                    values = self._get_entries(kernel, second, column_offsets, first, row_offsets).T
                if values.shape == matrix.shape:
                    return np.ascontiguousarray(values)
                matrix[rows[:, None], columns] = values
        return matrix

    def _locate_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's index in `known`, after embedding the new ones as a batch."""
        ids = compute_row_ids(rows)
        is_new = np.ones(len(rows), bool)
        if self.known is not None:
            found, indices = match_ids(ids, self.known.ids)
            if len(found) == len(rows):
                return indices
            is_new[found] = False
        first_indices = np.sort(np.unique(ids[is_new], return_index=True)[1])
        batch = self.kernel._embed(rows[is_new][first_indices])
        if isinstance(self.kernel.request, PairRequest):
            if (self.starts[-1] + len(batch)) * self.kernel.row_bytes > get_block_bytes():
                self.states = {b: s for b, s in self.states.items() if b == len(self.starts) - 2}
            self.states[len(self.starts) - 1], batch.vectors = batch.vectors, None
        else:
            self._reserve_memory(len(batch) * self.kernel.row_bytes)
        self.starts.append(self.starts[-1] + len(batch))
        for name, values in vars(self.known).items() if self.known else ():
            if values is not None:
                setattr(batch, name, np.concatenate([values, getattr(batch, name)]))
        self.known = batch
        return match_ids(ids, batch.ids)[1]

    def _split_rows(self, rows: Embedding) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Return each batch that holds some of `rows`, with their indices and offsets in it."""
        indices = self._locate_rows(rows.rows)
        batches = np.searchsorted(self.starts, indices, side="right") - 1
        members = {batch: np.flatnonzero(batches == batch) for batch in set(batches.tolist())}
        return [(b, found, indices[found] - self.starts[b]) for b, found in members.items()]

    def _get_entries(
        self, kernel: MeasuredKernel, first: int, rows: np.ndarray, second: int, columns: np.ndarray
    ) -> np.ndarray:
        key: tuple = getattr(kernel, "gamma", None), first, second
        source = kernel if key[0] is not None else self.kernel  # which keeps its calibration
        if key not in self.blocks:
            left, right = self._get_batch(first), self._get_batch(second)
            if len(rows) * len(columns) < _MIN_BLOCK_FRACTION * len(left) * len(right):
                part_key = *key, rows.tobytes(), columns.tobytes()
                if part_key not in self.blocks:
                    is_symmetric = first == second and np.array_equal(rows, columns)
                    other = None if is_symmetric else right[columns]
                    self._add_block(part_key, source, left[rows], other)
                return self.blocks[part_key].copy()
            self._add_block(key, source, left, None if first == second else right)
        return self.blocks[key].take(rows, axis=0).take(columns, axis=1)

    def _get_batch(self, batch: int) -> Embedding:
        assert self.known is not None
        embedding = self.known[self.starts[batch] : self.starts[batch + 1]]
        embedding.vectors = self.states.get(batch, embedding.vectors)
        return embedding

    def _add_block(
        self, key: tuple, kernel: MeasuredKernel, left: Embedding, right: Embedding | None
    ) -> None:
        self._reserve_memory(8 * len(left) * len(right or left))
        self.blocks[key] = type(kernel)._compare(kernel, left, right)

    def _reserve_memory(self, byte_count: int) -> None:
        require_memory(
            self.byte_count + byte_count,
            "Keeping every fold's matrix of one kernel setting",
            "Use fewer rows or folds, or GridSearchCV.",
        )
        self.byte_count += byte_count
