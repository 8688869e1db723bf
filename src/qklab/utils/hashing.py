"""Digests of values and rows. Stored counts are keyed by them, so their output must not change."""

import hashlib
import json

import numpy as np

from qklab.utils.compilation import njit

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def compute_digest(*parts: object) -> str:
    """Return 32 hexadecimal digits of the SHA-256 of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


@njit(cache=True, inline="always")
def mix_bits(word: np.uint64) -> np.uint64:
    """Apply SplitMix64's output function, a bijection with full avalanche."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@njit(cache=True, nogil=True)
def compute_row_ids(rows: np.ndarray) -> np.ndarray:
    """Return a 64-bit digest of each row.

    The last 12 bits of each value are rounded away: BLAS rounds a row's preprocessing differently
    from batch to batch, and that must not redraw its shots.
    """
    ids = np.empty(len(rows), np.uint64)
    for i in range(len(rows)):
        word = GOLDEN_GAMMA
        for value in rows[i]:
            bits = np.float64(value + 0.0).view(np.uint64)  # adding zero turns −0 into 0
            word = mix_bits(word + GOLDEN_GAMMA) ^ ((bits + np.uint64(1 << 11)) >> np.uint64(12))
        ids[i] = mix_bits(word)
    return ids


def match_ids(query_ids: np.ndarray, known_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the `query_ids` that occur in `known_ids`, and their indices there."""
    order = np.argsort(known_ids)
    nearest = order[known_ids.searchsorted(query_ids, sorter=order).clip(max=len(known_ids) - 1)]
    found = np.flatnonzero(known_ids[nearest] == query_ids)
    return found, nearest[found]
