"""Each qubit's Bloch vector (⟨X⟩, ⟨Y⟩, ⟨Z⟩), from statevectors."""

from collections.abc import Callable

import numpy as np

from qklab.simulation.program.lanes import LANES, allocate_buffer, compile_cached, splat
from qklab.simulation.statevector.steps import load_pair, store_pair
from qklab.simulation.statevector.tiles import count_tiles, read_tile, select_tile_bits, write_tile
from qklab.utils.threads import run_strided


def compute_bloch_vectors(states: np.ndarray) -> np.ndarray:
    """Return shape (row, 3, qubit)."""
    vectors = np.zeros((len(states), 3, states.shape[1].bit_length() - 1))
    _run_passes(_measure_tiles, states, vectors)
    return vectors


def apply_pauli_sums(states: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return Σ cₚ Pψ over X, Y and Z on each qubit, for `coefficients` of shape (row, 3, qubit)."""
    out = np.zeros_like(states)
    _run_passes(_apply_to_tiles, states, np.ascontiguousarray(coefficients), out)
    return out


def _run_passes(routine: Callable, states: np.ndarray, *arguments: np.ndarray) -> None:
    """Call `routine` with the first local qubit, and the range of local qubits that it handles."""
    n_qubits, states = states.shape[1].bit_length() - 1, np.ascontiguousarray(states)
    tile_bits = select_tile_bits(n_qubits)
    for first_qubit in range(0, n_qubits, tile_bits):
        # The lowest qubits fill the last tile, which keeps its memory accesses contiguous.
        count = min(tile_bits, n_qubits - first_qubit)
        local_mask = ((1 << count) - 1) << first_qubit | ((1 << (tile_bits - count)) - 1)
        layout = tile_bits, local_mask, first_qubit, count
        run_strided(routine, states.size * count, states, *arguments, layout)


@compile_cached
def _measure_tiles(
    states: np.ndarray, out: np.ndarray, layout: tuple, first_tile: int, tile_step: int
) -> None:
    tile_bits, local_mask, first_qubit, count = layout
    state, sums = allocate_buffer(2 << tile_bits), allocate_buffer(np.intp(4))
    row_count, block_count = count_tiles(states.shape[1], tile_bits)
    for first in range(first_tile * row_count, len(states), tile_step * row_count):
        for block in range(block_count):
            read_tile(states[first : first + row_count], local_mask, block, state)
            for k in range(count):
                x = y = z = splat(0)
                bit, i = 2 << (tile_bits - count + k), 0
                while i < len(state):
                    ar, ai, br, bi = load_pair(state, i, bit)
                    x, y = x + (ar * br + ai * bi), y + (ar * bi - ai * br)
                    z = z + (ar * ar + ai * ai - br * br - bi * bi)
                    i = ((i | bit) + 2) & ~bit
                store_pair(sums, 0, 2, (x + x, y + y, z, z))
                for lane in range(LANES):
                    for axis in range(3 if first + lane % row_count < len(states) else 0):
                        out[first + lane % row_count, axis, first_qubit + k] += sums[axis, lane]


@compile_cached
def _apply_to_tiles(
    states: np.ndarray,
    coefficients: np.ndarray,
    out: np.ndarray,
    layout: tuple,
    first_tile: int,
    tile_step: int,
) -> None:
    tile_bits, local_mask, first_qubit, count = layout
    state, result = allocate_buffer(2 << tile_bits), allocate_buffer(2 << tile_bits)
    factors = allocate_buffer(np.intp(4))
    row_count, block_count = count_tiles(states.shape[1], tile_bits)
    for first in range(first_tile * row_count, len(states), tile_step * row_count):
        for block in range(block_count):
            read_tile(states[first : first + row_count], local_mask, block, state)
            read_tile(out[first : first + row_count], local_mask, block, result)
            for k in range(count):
                for lane in range(LANES):
                    row = min(first + lane % row_count, len(states) - 1)
                    for axis in range(3):
                        factors[axis, lane] = coefficients[row, axis, first_qubit + k]
                x, y, z, _ = load_pair(factors, 0, 2)
                bit, i = 2 << (tile_bits - count + k), 0
                while i < len(state):
                    ar, ai, br, bi = load_pair(state, i, bit)
                    cr, ci, dr, di = load_pair(result, i, bit)
                    cr, ci = cr + z * ar + x * br + y * bi, ci + z * ai + x * bi - y * br
                    dr, di = dr - z * br + x * ar - y * ai, di - z * bi + x * ai + y * ar
                    store_pair(result, i, bit, (cr, ci, dr, di))
                    i = ((i | bit) + 2) & ~bit
            write_tile(out[first : first + row_count], local_mask, block, result)
