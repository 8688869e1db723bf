"""The adjoint pass: 2 Re⟨λ|∂ψ/∂θ⟩ for all parameters, in one backward sweep through a `Program`.

Each step is undone on both ψ and λ. A rotation about the axis n contributes Im⟨λ|n·σ|ψ⟩, so the
three moments Im⟨λ|X, Y, Z|ψ⟩ of a qubit serve all its rotations in a layer. Buffers are laid out
as in `steps`.
"""

from typing import Any

import numpy as np

from qklab.simulation.program.expressions import backpropagate_tile, evaluate_tile
from qklab.simulation.program.fusion import LAYER, MATRIX, PERMUTE, START
from qklab.simulation.program.lanes import (
    LANES,
    allocate_buffer,
    count_trailing_zeros,
    exchange_lanes,
    load,
    splat,
    store,
)
from qklab.simulation.statevector.steps import (
    CHUNK_SIZE,
    LANE_SIGNS,
    SQRT_HALF,
    apply_butterflies,
    apply_lane_layer,
    apply_layer,
    apply_matrix,
    build_phases,
    build_quaternion,
    clear_buffer,
    compile_cached,
    compile_inline,
    fuse_rotations,
    load_pair,
    permute_amplitudes,
    read_tile,
    rotate_qubit,
    store_pair,
)


@compile_inline
def _accumulate(buffer: np.ndarray, index: int, value: Any) -> None:
    store(buffer, index, load(buffer, index) + value)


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
    apply_butterflies(state, hadamard_bits, SQRT_HALF)
    apply_butterflies(cotangent, hadamard_bits, SQRT_HALF)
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
        w, x, y, z = load_pair(gates, offset, 2)
        inverse = w, zero - x, zero - y, zero - z
        for vector in (state, cotangent):  # a single loop would spill AVX2's registers
            rotate_qubit(vector, bit, inverse)


@compile_cached
def _undo_layer(
    state: np.ndarray,
    cotangent: np.ndarray,
    hadamard_mask: int,
    rotation_mask: int,
    gates: np.ndarray,
    moments: np.ndarray,
    lane_bits: int,
    is_first: bool,
) -> None:
    """Undo a layer on both vectors, and set the `moments` of its rotated qubits."""
    clear_buffer(moments)
    hadamards, rotations = 2 * (hadamard_mask >> lane_bits), 2 * (rotation_mask >> lane_bits)
    arrays = gates[4 * lane_bits :], moments[4 * lane_bits :]
    if is_first:  # undoing the highest qubit's gate leaves zeros in the upper half of ψ
        while len(state) > 2:
            bit = len(state) // 2
            _undo_gates(state, cotangent, hadamards & bit, rotations & bit, *arrays)
            state, cotangent = state[:bit], cotangent[:bit]
    else:
        chunk = min(CHUNK_SIZE, len(state))
        _undo_gates(state, cotangent, hadamards & -chunk, rotations & -chunk, *arrays)
        for i in range(0, len(state), chunk):
            bits = hadamards & (chunk - 1), rotations & (chunk - 1)
            _undo_gates(state[i : i + chunk], cotangent[i : i + chunk], *bits, *arrays)
    for qubit in range(lane_bits):
        x = y = z = splat(0)
        for i in range(0, len(state), 2):
            ar, ai = load(state, i), load(state, i + 1)
            br, bi = exchange_lanes(ar, 1 << qubit), exchange_lanes(ai, 1 << qubit)
            cr, ci = load(cotangent, i), load(cotangent, i + 1)
            x, y, z = x + cr * bi - ci * br, y - cr * br - ci * bi, z + cr * ai - ci * ar
        signs = load(LANE_SIGNS, 1 << qubit)
        store_pair(moments, 4 * qubit, 2, (splat(0), x, y * signs, z * signs))
    apply_lane_layer(state, hadamard_mask, rotation_mask, gates, lane_bits, -1.0)
    apply_lane_layer(cotangent, hadamard_mask, rotation_mask, gates, lane_bits, -1.0)


@compile_cached
def _distribute_moments(
    integers: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    moments: np.ndarray,
    phase_gradient: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """Add each item's share to `gradients`, rotating the moments back through the layer."""
    for item in range(len(integers) - 1, -1, -1):
        qubit, slot = integers[item, 0], integers[item, 1]
        if qubit < 0:
            _accumulate(gradients, slot, load(phase_gradient, 0) * splat(numbers[item, 0]))
            continue
        zero, a, b, c = load_pair(moments, 4 * qubit, 2)
        if slot >= 0:
            x, y, z = splat(numbers[item, 1]), splat(numbers[item, 2]), splat(numbers[item, 3])
            _accumulate(gradients, slot, x * a + y * b + z * c)
        if item and integers[item - 1, 0] == qubit:  # a qubit's items are consecutive
            w, x, y, z = build_quaternion(slot, numbers[item], slots)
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
        _accumulate(phase_gradients, i >> 1, _compute_phase_gradient(state, cotangent, i))
        cosine, sine = load(phases, i), load(phases, i + 1)
        ar, ai = load(state, i), load(state, i + 1)
        cr, ci = load(cotangent, i), load(cotangent, i + 1)
        store(state, i, ar * cosine + ai * sine)
        store(state, i + 1, ai * cosine - ar * sine)
        store(cotangent, i, cr * cosine + ci * sine)
        store(cotangent, i + 1, ci * cosine - cr * sine)


@compile_cached
def run_adjoint(
    expressions: np.ndarray,
    steps: np.ndarray,
    all_integers: np.ndarray,
    all_numbers: np.ndarray,
    rows: np.ndarray,
    states: np.ndarray,
    cotangents: np.ndarray,
    out: np.ndarray,
    lane_bits: int,
    first_tile: int,
    tile_step: int,
) -> None:
    """Add the gradients of every `tile_step`-th tile of rows to `out`. Vectors are real views."""
    size, gate_size = states.shape[1] >> lane_bits, 4 * count_trailing_zeros(states.shape[1])
    state, cotangent, spare = allocate_buffer(size), allocate_buffer(size), allocate_buffer(size)
    phases, phase_gradients = allocate_buffer(size), allocate_buffer(size // 2)
    slots, gradients = allocate_buffer(len(expressions)), allocate_buffer(len(expressions))
    gates, moments = allocate_buffer(gate_size), allocate_buffer(gate_size)
    for first_row in range(first_tile * LANES, len(rows), tile_step * LANES):
        evaluate_tile(expressions, rows, first_row, slots)
        read_tile(states, first_row, state, lane_bits)
        read_tile(cotangents, first_row, cotangent, lane_bits)
        clear_buffer(gradients)
        has_phases = False
        for step in range(len(steps) - 1, -1, -1):
            kind, argument = steps[step, 0], steps[step, 1]
            integers = all_integers[steps[step, 2] : steps[step, 3]]
            numbers = all_numbers[steps[step, 2] : steps[step, 3]]
            if kind in (START, LAYER):
                mask, is_first = fuse_rotations(integers, numbers, slots, gates), kind == START
                _undo_layer(state, cotangent, argument, mask, gates, moments, lane_bits, is_first)
                if is_first:
                    store(phase_gradients, 0, _compute_phase_gradient(state, cotangent, 0))
                _distribute_moments(integers, numbers, slots, moments, phase_gradients, gradients)
            elif kind in (PERMUTE, MATRIX):
                for _ in range(2):  # each vector moves to the free buffer
                    if kind == PERMUTE:
                        permute_amplitudes(state, spare, integers, lane_bits, -1.0)
                    else:
                        apply_matrix(state, spare, argument, integers, numbers, -1.0)
                    state, cotangent, spare = cotangent, spare, state
            else:
                if not has_phases:
                    build_phases(phases, integers, numbers, slots, lane_bits)
                    clear_buffer(phase_gradients)
                _undo_phases(state, cotangent, phases, phase_gradients)
                # Steps that share their items also share one transform of the gradients.
                has_phases = argument != 0
                if not has_phases:
                    apply_layer(phase_gradients, size // 2 - 1, 1.0, np.intp(0), gates)
                    for item in range(len(integers)):
                        index = integers[item, 0] >> lane_bits
                        signs = load(LANE_SIGNS, integers[item, 0] - (index << lane_bits))
                        share = load(phase_gradients, index) * signs * splat(numbers[item, 0])
                        _accumulate(gradients, integers[item, 1], share)
        for slot in range(len(gradients) if lane_bits else 0):
            for lane in range(1, LANES):
                gradients[slot, 0] += gradients[slot, lane]
        backpropagate_tile(expressions, slots, gradients, first_row, out)
