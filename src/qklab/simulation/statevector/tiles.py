"""Tiles: the part of a batch of statevectors that compiled code holds in the cache.

In a tile, entry 2i is the real part of amplitude i and entry 2i + 1 its imaginary part, so local
qubit q is index bit q + 1. If every qubit is local, the lanes are eight rows. Otherwise a row is
split into blocks: the three lowest other qubits index the lanes, and the rest index the blocks.
"""

import numpy as np

from qklab.simulation.program.lanes import (
    LANE_BITS,
    LANES,
    allocate_buffer,
    compile_cached,
    compile_inline,
    count_trailing_zeros,
    gather,
    load,
    scatter,
    store,
)

# A tile of 11 qubits takes 256 KiB. One more qubit costs less than a second pass.
_TILE_BITS, _MAX_UNSPLIT_QUBITS = 11, 12


def select_tile_bits(n_qubits: int, max_unsplit_qubits: int = _MAX_UNSPLIT_QUBITS) -> int:
    return n_qubits if n_qubits <= max_unsplit_qubits else min(n_qubits - LANE_BITS, _TILE_BITS)


@compile_inline
def count_tiles(size: int, tile_bits: int) -> tuple[int, int]:
    """Return the rows in a tile and the blocks in a row, for states of `size` amplitudes."""
    block_count = size >> (tile_bits + LANE_BITS)
    return (1, block_count) if block_count else (LANES, 1)


@compile_cached
def compute_spins(size: int, tile_bits: int, block: int) -> np.ndarray:
    """Return each lane's eigenvalue of Z, for every qubit that is not local."""
    spins = allocate_buffer(count_trailing_zeros(size) - tile_bits)
    for k in range(len(spins)):
        for lane in range(LANES):
            spins[k, lane] = 1 - 2 * ((block * LANES + lane) >> k & 1)
    return spins


@compile_cached
def _locate_lanes(states: np.ndarray, local_mask: int, block: int) -> tuple:
    """Return the flat index of each lane's first amplitude; the last row pads a short tile."""
    starts = np.empty(LANES, np.intp)
    for lane in range(LANES):
        starts[lane] = min(lane, len(states) - 1) * states.shape[1]
        index, mask = block * LANES + lane, (states.shape[1] - 1) & ~local_mask
        while mask:
            starts[lane] += (index & 1) * (mask & -mask)
            index, mask = index >> 1, mask & (mask - 1)
    return starts[0], starts[1], starts[2], starts[3], starts[4], starts[5], starts[6], starts[7]


@compile_cached
def read_tile(states: np.ndarray, local_mask: int, block: int, tile: np.ndarray) -> None:
    """Copy a block of `states`, which is C-ordered and has only the tile's rows, into `tile`."""
    starts, offset = _locate_lanes(states, local_mask, block), 0
    for i in range(0, len(tile), 2):
        real, imaginary = gather(states, starts, offset)
        store(tile, i, real)
        store(tile, i + 1, imaginary)
        offset = (offset - local_mask) & local_mask


@compile_cached
def write_tile(states: np.ndarray, local_mask: int, block: int, tile: np.ndarray) -> None:
    """The inverse of `read_tile`."""
    starts, offset = _locate_lanes(states, local_mask, block), 0
    for i in range(0, len(tile), 2):
        scatter(states, starts, offset, load(tile, i), load(tile, i + 1))
        offset = (offset - local_mask) & local_mask
