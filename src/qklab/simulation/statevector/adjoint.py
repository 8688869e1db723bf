"""The adjoint pass: 2 Re⟨λ|∂ψ/∂θ⟩ for all parameters, in one backward sweep through a `Program`.

Each step is undone on both ψ and λ. A rotation about the axis n contributes Im⟨λ|n·σ|ψ⟩, so the
three moments Im⟨λ|X, Y, Z|ψ⟩ of a qubit serve all its rotations in a layer. Buffers are laid out
as in `tiles`.
"""

from typing import Any

import numpy as np

from qklab.simulation.program.expressions import backpropagate_tile, evaluate_tile
from qklab.simulation.program.fusion import IS_REPEATED, LAYER, MATRIX, PAIR, PERMUTE, START
from qklab.simulation.program.lanes import (
    LANES,
    add_product,
    allocate_buffer,
    compile_cached,
    compile_inline,
    count_trailing_zeros,
    load,
    load_complex,
    splat,
    store,
    store_complex,
)
from qklab.simulation.statevector import steps as forward
from qklab.simulation.statevector.steps import accumulate, clear_buffer, load_pair, store_pair
from qklab.simulation.statevector.tiles import compute_spins, count_tiles, read_tile, write_tile


@compile_cached
def _undo_gates(
    state: np.ndarray,
    cotangent: np.ndarray,
    hadamard_bits: int,
    rotation_bits: int,
    gates: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Undo one-qubit gates on both vectors, and add to the rotated qubits' `moments`."""
    forward.apply_butterflies(state, hadamard_bits, forward.SQRT_HALF)
    forward.apply_butterflies(cotangent, hadamard_bits, forward.SQRT_HALF)
    zero = splat(0)
    while rotation_bits:
        bit = rotation_bits & -rotation_bits
        rotation_bits ^= bit
        offset, i = 4 * count_trailing_zeros(bit) - 4, 0
        _, x, y, z = load_pair(moments, offset, 2)
        while i < len(state):
            ar, ai, br, bi = load_pair(state, i, bit)
            cr, ci, dr, di = load_pair(cotangent, i, bit)
            x = x + cr * bi - ci * br + dr * ai - di * ar
            y = y + dr * ar + di * ai - cr * br - ci * bi
            z = z + cr * ai - ci * ar - dr * bi + di * br
            i = ((i | bit) + 2) & ~bit
        store_pair(moments, offset, 2, (zero, x, y, z))
        for vector in (state, cotangent):  # a single loop would spill AVX2's registers
            forward.rotate_qubit(vector, bit, gates, -1.0)


@compile_cached
def _undo_layer(
    state: np.ndarray,
    cotangent: np.ndarray,
    hadamards: int,
    rotations: int,
    gates: np.ndarray,
    moments: np.ndarray,
    is_first: bool,
) -> None:
    """Undo a layer on both vectors, and set the `moments` of its rotated qubits."""
    clear_buffer(moments)
    if is_first:  # undoing the highest qubit's gate leaves zeros in the upper half of ψ
        while len(state) > 2:
            bit = len(state) // 2
            _undo_gates(state, cotangent, hadamards & bit, rotations & bit, gates, moments)
            state, cotangent = state[:bit], cotangent[:bit]
        return
    chunk = min(forward.CHUNK_SIZE // 2, len(state))
    _undo_gates(state, cotangent, hadamards & -chunk, rotations & -chunk, gates, moments)
    for i in range(0, len(state), chunk):
        bits = hadamards & (chunk - 1), rotations & (chunk - 1)
        _undo_gates(state[i : i + chunk], cotangent[i : i + chunk], *bits, gates, moments)


@compile_cached
def _undo_pair(
    state: np.ndarray,
    cotangent: np.ndarray,
    block_mask: int,
    integers: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """Undo a pair on both vectors. Its factors then act on I and on Σ λψ†, as on ψ and λ."""
    matrix, moments, zero = (
        forward.build_pair_matrix(integers, numbers, slots),
        forward.build_identity(),
        splat(0),
    )
    for r in range(4):
        for c in range(4):
            real, imag = load_complex(matrix, 2 * c + 8 * r)
            store_complex(moments, 2 * r + 8 * c, (real, zero - imag))
    for vector in (state, cotangent):
        forward.apply_pair(vector, integers[0], block_mask, moments)
    low, high = 2 << integers[0, 0], 2 << integers[0, 1]
    offsets = 0, low, high, low + high
    for entry in range(16):
        r, c = entry & 3, entry >> 2
        d, first, second, i = c ^ (block_mask or 1), (zero, zero), (zero, zero), 0
        if c > d or (block_mask and r != c and r != d):
            continue
        while i < len(state):
            real, imag = load_complex(cotangent, i + offsets[r])
            first = add_product(first, (real, zero - imag), load_complex(state, i + offsets[c]))
            second = add_product(second, (real, zero - imag), load_complex(state, i + offsets[d]))
            i = ((i | low | high) + 2) & ~(low | high)
        store_complex(moments, 2 * r + 8 * c, (first[0], zero - first[1]))
        store_complex(moments, 2 * r + 8 * d, (second[0], zero - second[1]))
    matrix, item = forward.build_identity(), np.intp(1)
    while item < len(integers):
        forward.apply_factor(matrix, item, integers, numbers, slots)
        for i in range(32 if integers[item, 0] >= 0 else 0):
            accumulate(gradients, integers[item, 0], load(moments, i) * load(matrix, 32 + i))
        item = forward.apply_factor(moments, item, integers, numbers, slots)


@compile_cached
def _distribute_moments(
    integers: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    moments: np.ndarray,
    phase_gradient: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """Add each item's term to `gradients`, rotating the moments back through the layer."""
    for item in range(len(integers) - 1, -1, -1):
        qubit, slot = integers[item, 0], integers[item, 1]
        if qubit < 0:
            accumulate(gradients, slot, load(phase_gradient, 0) * splat(numbers[item, 0]))
            continue
        zero, a, b, c = load_pair(moments, 4 * qubit, 2)
        if slot >= 0:
            x, y, z = splat(numbers[item, 1]), splat(numbers[item, 2]), splat(numbers[item, 3])
            accumulate(gradients, slot, x * a + y * b + z * c)
        if item and integers[item - 1, 0] == qubit:  # a qubit's items are consecutive
            w, x, y, z = forward.build_quaternion(slot, numbers[item], slots)
            d, e, f = y * c - z * b, z * a - x * c, x * b - y * a
            d, e, f = d + d, e + e, f + f
            a, b = a - w * d + y * f - z * e, b - w * e + z * d - x * f
            store_pair(moments, 4 * qubit, 2, (zero, a, b, c - w * f + x * e - y * d))


@compile_inline
def _compute_phase_gradient(state: np.ndarray, cotangent: np.ndarray, i: int) -> Any:
    """Return 2 Re(λ̄ᵢ · iψᵢ), the gradient by the phase of one amplitude."""
    product = load(cotangent, i + 1) * load(state, i) - load(cotangent, i) * load(state, i + 1)
    return product + product


@compile_cached
def _undo_phases(
    state: np.ndarray, cotangent: np.ndarray, phases: np.ndarray, phase_gradients: np.ndarray
) -> None:
    for i in range(0, len(state), 2):
        accumulate(phase_gradients, i >> 1, _compute_phase_gradient(state, cotangent, i))
        cosine, sine = load(phases, i), load(phases, i + 1)
        ar, ai = load(state, i), load(state, i + 1)
        cr, ci = load(cotangent, i), load(cotangent, i + 1)
        store(state, i, ar * cosine + ai * sine)
        store(state, i + 1, ai * cosine - ar * sine)
        store(cotangent, i, cr * cosine + ci * sine)
        store(cotangent, i + 1, ci * cosine - cr * sine)


@compile_cached
def _undo_steps(
    steps: np.ndarray,
    all_integers: np.ndarray,
    all_numbers: np.ndarray,
    slots: np.ndarray,
    spins: np.ndarray,
    buffers: tuple,
    gradients: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Undo `steps` on ψ and λ in the first two buffers; return the buffers that then hold them."""
    state, cotangent, spare, phases, phase_gradients, gates, moments = buffers
    has_phases, tile_bits = False, count_trailing_zeros(len(phase_gradients))
    for step in range(len(steps) - 1, -1, -1):
        kind, argument = steps[step, 0], steps[step, 1]
        integers = all_integers[steps[step, 2] : steps[step, 3]]
        numbers = all_numbers[steps[step, 2] : steps[step, 3]]
        if kind in (START, LAYER):
            mask = forward.fuse_rotations(integers, numbers, slots, gates)
            _undo_layer(state, cotangent, 2 * argument, 2 * mask, gates, moments, kind == START)
            if kind == START:
                store(phase_gradients, 0, _compute_phase_gradient(state, cotangent, np.intp(0)))
            _distribute_moments(integers, numbers, slots, moments, phase_gradients, gradients)
        elif kind == PAIR:
            _undo_pair(state, cotangent, argument, integers, numbers, slots, gradients)
        elif kind in (PERMUTE, MATRIX):
            for _ in range(2):  # each vector moves to the free buffer
                if kind == PERMUTE:
                    forward.permute_amplitudes(state, spare, integers, -1.0)
                else:
                    forward.apply_matrix(state, spare, argument, integers, numbers, -1.0)
                state, cotangent, spare = cotangent, spare, state
        else:
            if not has_phases:
                forward.build_phases(phases, argument, integers, numbers, slots, spins)
                clear_buffer(phase_gradients)
            _undo_phases(state, cotangent, phases, phase_gradients)
            # Steps with equal items also share one transform of the gradients.
            has_phases = argument & IS_REPEATED != 0
            if not has_phases:
                forward.apply_layer(
                    phase_gradients, len(phase_gradients) - 1, 1.0, np.intp(0), gates
                )
                for item in range(len(integers)):
                    mask, weight = forward.split_term(
                        integers[item, 0], numbers[item, 0], tile_bits, spins
                    )
                    accumulate(gradients, integers[item, 1], load(phase_gradients, mask) * weight)
    return state, cotangent


@compile_cached
def run_adjoint(
    expressions: np.ndarray,
    passes: np.ndarray,
    steps: np.ndarray,
    integers: np.ndarray,
    numbers: np.ndarray,
    tile_bits: int,
    rows: np.ndarray,
    states: np.ndarray,
    cotangents: np.ndarray,
    out: np.ndarray,
    first_tile: int,
    tile_step: int,
) -> None:
    """Add the gradients of every `tile_step`-th tile of rows to `out`; overwrite `cotangents`."""
    size, length = states.shape[1], 2 << tile_bits
    tiles = allocate_buffer(length), allocate_buffer(length), allocate_buffer(length)
    gate_length, (row_count, block_count) = 4 * tile_bits, count_tiles(size, tile_bits)
    buffers = (*tiles, allocate_buffer(length), allocate_buffer(length // 2))
    all_buffers = (*buffers, allocate_buffer(gate_length), allocate_buffer(gate_length))
    slots, gradients = allocate_buffer(len(expressions)), allocate_buffer(len(expressions))
    scratch = np.empty((1, size), np.complex128)
    for first in range(first_tile * row_count, len(rows), tile_step * row_count):
        stop = first + row_count
        evaluate_tile(expressions, rows[first:stop], np.intp(0), slots)
        clear_buffer(gradients)
        source = states[first:stop]
        for index in range(len(passes) - 1, -1, -1):
            local_mask, pass_steps = passes[index, 0], steps[passes[index, 1] : passes[index, 2]]
            for block in range(block_count):
                read_tile(source, local_mask, block, tiles[0])
                read_tile(cotangents[first:stop], local_mask, block, tiles[1])
                spins = compute_spins(size, tile_bits, block)
                state, cotangent = _undo_steps(
                    pass_steps, integers, numbers, slots, spins, all_buffers, gradients
                )
                if index:
                    write_tile(scratch, local_mask, block, state)
                    write_tile(cotangents[first:stop], local_mask, block, cotangent)
            source = scratch
        for slot in range(len(gradients)):
            for lane in range(row_count, LANES):
                gradients[slot, 0] += gradients[slot, lane]
        backpropagate_tile(expressions, slots, gradients, np.intp(0), out[first:stop])
