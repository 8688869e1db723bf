"""Measured counts of a batch of circuits, with outcomes of any width."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from qklab.utils.hashing import compute_row_ids

# A circuit's count of each outcome. Clbit 0 is an outcome's lowest bit.
type Histogram = Mapping[int, int]


@dataclass(frozen=True)
class Counts:
    """One entry for each circuit and observed outcome.

    Circuit i has the entries `starts[i]:starts[i + 1]` of `counts` and of `outcomes`, whose rows
    are little-endian bytes.
    """

    counts: np.ndarray
    outcomes: np.ndarray
    starts: np.ndarray
    clbit_count: int

    @classmethod
    def from_histograms(cls, histograms: Sequence[Histogram], clbit_count: int) -> Self:
        byte_count = -(-clbit_count // 8)
        entries = [entry for histogram in histograms for entry in sorted(histogram.items())]
        content = b"".join(outcome.to_bytes(byte_count, "little") for outcome, _ in entries)
        return cls(
            np.array([count for _, count in entries], np.int64),
            np.frombuffer(content, np.uint8).reshape(len(entries), byte_count),
            np.cumsum([0, *map(len, histograms)]),
            clbit_count,
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Counts"]) -> Self:
        return cls(
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.outcomes for part in parts]),
            np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum(),
            parts[0].clbit_count,
        )

    def select(self, indices: np.ndarray) -> Self:
        """Return the counts of the circuits at `indices`."""
        sizes = np.diff(self.starts)[indices]
        starts = np.concatenate([[0], sizes]).cumsum()
        entries = np.arange(starts[-1]) + np.repeat(self.starts[indices] - starts[:-1], sizes)
        return type(self)(self.counts[entries], self.outcomes[entries], starts, self.clbit_count)

    def resample(self, shots: int, ids: np.ndarray) -> Self:
        """Return counts whose total is `shots` for each circuit, which no frequency's mean changes.

        Packing and twirling round the shots up, and IonQ rounds each count. Random shots are
        removed or repeated, chosen by the circuit's id alone.
        """
        counts, step = self.counts.copy(), 0
        while len(ids):
            cumulative = np.concatenate([[0], counts]).cumsum()
            totals = np.diff(cumulative[self.starts])
            if not len(uneven := np.flatnonzero(totals != shots)):
                break
            words = np.column_stack([*divmod(ids[uneven], 2**32), np.full(len(uneven), step)])
            offsets = compute_row_ids(words.astype(float)) % totals[uneven].astype(np.uint64)
            chosen = cumulative[self.starts[uneven]] + offsets.astype(np.int64)
            counts[cumulative.searchsorted(chosen, "right") - 1] += np.sign(shots - totals[uneven])
            step += 1
        return type(self)(counts, self.outcomes, self.starts, self.clbit_count)

    def count_shots(self) -> np.ndarray:
        return np.diff(np.concatenate([[0], self.counts]).cumsum()[self.starts])

    def count_zeros(self) -> np.ndarray:
        """Return each circuit's count of the all-zero outcome."""
        return np.add.reduceat(self.counts * ~self.outcomes.any(axis=1), self.starts[:-1])

    def sum_signs(self) -> np.ndarray:
        """Return the count of 0 less the count of 1, of shape (circuit, clbit)."""
        sums = np.empty((len(self.starts) - 1, self.clbit_count))
        for row, (start, stop) in enumerate(pairwise(self.starts)):
            sums[row] = self.counts[start:stop] @ (1 - 2.0 * self.unpack_bits(slice(start, stop)))
        return sums

    def unpack_bits(self, entries: slice = slice(None)) -> np.ndarray:
        """Return the outcomes' bits, of shape (entry, clbit)."""
        return np.unpackbits(self.outcomes[entries], 1, self.clbit_count, "little")

    def to_histograms(self) -> list[Histogram]:
        outcomes = [int.from_bytes(outcome, "little") for outcome in self.outcomes]
        entries = list(zip(outcomes, self.counts.tolist(), strict=True))
        return [dict(entries[start:stop]) for start, stop in pairwise(self.starts)]

    def to_sparse(self) -> csr_array:
        """Return a matrix of shape (circuit, 2**clbits), for at most 62 clbits."""
        columns = self.outcomes @ 256 ** np.arange(self.outcomes.shape[1])
        shape = len(self.starts) - 1, 2**self.clbit_count
        return csr_array((self.counts, columns, self.starts), shape=shape)
