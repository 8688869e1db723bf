"""Each qubit's Bloch vector (⟨X⟩, ⟨Y⟩, ⟨Z⟩), from statevectors."""

import numpy as np

from qklab.simulation.program.lanes import LANES, allocate_buffer, splat
from qklab.simulation.statevector.steps import (
    clear_buffer,
    compile_cached,
    load_pair,
    read_tile,
    store_pair,
    write_tile,
)
from qklab.utils.threads import run_strided


def compute_bloch_vectors(states: np.ndarray) -> np.ndarray:
    """Return shape (row, 3, qubit)."""
    vectors = np.empty((len(states), 3, states.shape[1].bit_length() - 1))
    real_view = np.ascontiguousarray(states).view(float)
    run_strided(_measure_tiles, states.size * vectors.shape[2], real_view, vectors)
    return vectors


def apply_pauli_sums(states: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return Σ cₚ Pψ over X, Y and Z on each qubit, for `coefficients` of shape (row, 3, qubit)."""
    out, work = np.empty_like(states), states.size * coefficients.shape[2]
    by_qubit = np.pad(coefficients.transpose(0, 2, 1), ((0, 0), (0, 0), (1, 0)))
    arguments = states.view(float), by_qubit.reshape(len(states), -1), out.view(float)
    run_strided(_apply_to_tiles, work, *arguments)
    return out


@compile_cached
def _measure_tiles(states: np.ndarray, out: np.ndarray, first_tile: int, tile_step: int) -> None:
    state, sums = allocate_buffer(states.shape[1]), allocate_buffer(4)
    for first_row in range(first_tile * LANES, len(states), tile_step * LANES):
        read_tile(states, first_row, state, np.intp(0))
        for qubit in range(out.shape[2]):
            x = y = z = splat(0)
            bit, i = 2 << qubit, 0
            while i < len(state):
                ar, ai, br, bi = load_pair(state, i, bit)
                x, y = x + (ar * br + ai * bi), y + (ar * bi - ai * br)
                z = z + (ar * ar + ai * ai - br * br - bi * bi)
                i = ((i | bit) + 2) & ~bit
            store_pair(sums, 0, 2, (x + x, y + y, z, z))
            for lane in range(min(LANES, len(states) - first_row)):
                for axis in range(3):
                    out[first_row + lane, axis, qubit] = sums[axis, lane]


@compile_cached
def _apply_to_tiles(
    states: np.ndarray, coefficients: np.ndarray, out: np.ndarray, first_tile: int, tile_step: int
) -> None:
    state, result = allocate_buffer(states.shape[1]), allocate_buffer(states.shape[1])
    factors, lane_bits = allocate_buffer(coefficients.shape[1]), np.intp(0)
    for first_row in range(first_tile * LANES, len(states), tile_step * LANES):
        read_tile(states, first_row, state, lane_bits)
        for lane in range(LANES):
            for i in range(len(factors)):
                factors[i, lane] = coefficients[min(first_row + lane, len(states) - 1), i]
        clear_buffer(result)
        for qubit in range(len(factors) // 4):
            _, x, y, z = load_pair(factors, 4 * qubit, 2)
            bit, i = 2 << qubit, 0
            while i < len(state):
                ar, ai, br, bi = load_pair(state, i, bit)
                cr, ci, dr, di = load_pair(result, i, bit)
                cr, ci = cr + z * ar + x * br + y * bi, ci + z * ai + x * bi - y * br
                dr, di = dr - z * br + x * ar - y * ai, di - z * bi + x * ai + y * ar
                store_pair(result, i, bit, (cr, ci, dr, di))
                i = ((i | bit) + 2) & ~bit
        write_tile(result, out, first_row, lane_bits)
