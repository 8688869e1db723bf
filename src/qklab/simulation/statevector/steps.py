"""The compiled code that runs a `Program` on tiles of eight rows.

In a state buffer, entry 2i is the real part of amplitude i and entry 2i + 1 its imaginary part, so
qubit q is index bit q + 1. With `lane_bits=3` a tile is one row, and its three lowest qubits index
the lanes.
"""

from typing import Any

import numpy as np

from qklab.simulation.program.expressions import evaluate_tile
from qklab.simulation.program.fusion import LAYER, MATRIX, PERMUTE, START
from qklab.simulation.program.lanes import (
    LANES,
    allocate_buffer,
    compute_cos_sin,
    count_trailing_zeros,
    exchange_lanes,
    load,
    splat,
    store,
)
from qklab.utils.compilation import njit

# Gates on the low bits are applied chunk by chunk, while the chunk is in cache.
CHUNK_SIZE = 1 << 12
SQRT_HALF = 0.5**0.5
# Row m holds (−1)^parity(m & lane) for each lane.
LANE_SIGNS = (-1.0) ** np.bitwise_count(np.arange(LANES)[:, None] & np.arange(LANES))
_TRANSPOSE_SIZE = 128
compile_cached = njit(cache=True, nogil=True, error_model="numpy")
compile_inline = njit(inline="always")


@compile_inline
def load_pair(buffer: np.ndarray, i: int, bit: int) -> tuple[Any, Any, Any, Any]:
    """Return the real and imaginary parts of two amplitudes; `bit=2` gives a quaternion."""
    return load(buffer, i), load(buffer, i + 1), load(buffer, i + bit), load(buffer, i + bit + 1)


@compile_inline
def store_pair(buffer: np.ndarray, i: int, bit: int, pair: Any) -> None:
    store(buffer, i, pair[0])
    store(buffer, i + 1, pair[1])
    store(buffer, i + bit, pair[2])
    store(buffer, i + bit + 1, pair[3])


@compile_inline
def rotate_pair(quaternion: Any, pair: Any) -> tuple[Any, Any, Any, Any]:
    """Apply w − i(xX + yY + zZ) to two amplitudes."""
    w, x, y, z = quaternion
    ar, ai, br, bi = pair
    return (
        w * ar + z * ai - y * br + x * bi,
        w * ai - z * ar - y * bi - x * br,
        y * ar + x * ai + w * br - z * bi,
        y * ai - x * ar + w * bi + z * br,
    )


@compile_inline
def rotate_qubit(state: np.ndarray, bit: int, quaternion: Any) -> None:
    """Apply `rotate_pair` to all amplitudes that differ only in the index bit `bit`."""
    i = 0
    while i < len(state):
        store_pair(state, i, bit, rotate_pair(quaternion, load_pair(state, i, bit)))
        i = ((i | bit) + 2) & ~bit


@compile_inline
def build_quaternion(slot: int, numbers: np.ndarray, slots: np.ndarray) -> tuple:
    """Return the quaternion of one rotation item."""
    w, sine = splat(numbers[0]), splat(1)
    if slot >= 0:
        w, sine = compute_cos_sin(load(slots, slot) * splat(0.5))
    return w, sine * splat(numbers[1]), sine * splat(numbers[2]), sine * splat(numbers[3])


@compile_cached
def fuse_rotations(
    integers: np.ndarray, numbers: np.ndarray, slots: np.ndarray, gates: np.ndarray
) -> int:
    """Multiply each qubit's rotations into one quaternion in `gates`; return the qubits' mask."""
    mask = 0
    for item in range(len(integers)):
        qubit = integers[item, 0]
        if qubit < 0:
            continue
        w, x, y, z = build_quaternion(integers[item, 1], numbers[item], slots)
        if mask >> qubit & 1:
            a, b, c, d = load_pair(gates, 4 * qubit, 2)
            w, x, y, z = (
                w * a - x * b - y * c - z * d,
                w * b + x * a + y * d - z * c,
                w * c - x * d + y * a + z * b,
                w * d + x * c - y * b + z * a,
            )
        mask |= 1 << qubit
        store_pair(gates, 4 * qubit, 2, (w, x, y, z))
    return mask


@compile_cached
def apply_butterflies(buffer: np.ndarray, bits: int, scale: float) -> None:
    """Apply a Walsh–Hadamard transform over the index bits in `bits`, two bits a pass."""
    while bits:
        low = bits & -bits
        bits ^= low
        high = bits & -bits
        bits ^= high
        factor, i = splat(scale * scale if high else scale), 0
        while i < len(buffer):
            a, b = load(buffer, i), load(buffer, i + low)
            a, b = a + b, a - b
            if high:
                c, d = load(buffer, i + high), load(buffer, i + high + low)
                c, d = c + d, c - d
                store(buffer, i + high, (a - c) * factor)
                store(buffer, i + high + low, (b - d) * factor)
                a, b = a + c, b + d
            store(buffer, i, a * factor)
            store(buffer, i + low, b * factor)
            i = ((i | low | high) + 1) & ~(low | high)


@compile_cached
def _apply_rotations(state: np.ndarray, bits: int, gates: np.ndarray) -> None:
    while bits:
        bit = bits & -bits
        bits ^= bit
        rotate_qubit(state, bit, load_pair(gates, 4 * count_trailing_zeros(bit) - 4, 2))


@compile_cached
def apply_layer(
    state: np.ndarray, hadamard_bits: int, scale: float, rotation_bits: int, gates: np.ndarray
) -> None:
    chunk = min(CHUNK_SIZE, len(state))
    for start in range(0, len(state), chunk):
        apply_butterflies(state[start : start + chunk], hadamard_bits & (chunk - 1), scale)
        _apply_rotations(state[start : start + chunk], rotation_bits & (chunk - 1), gates)
    apply_butterflies(state, hadamard_bits & -chunk, scale)
    _apply_rotations(state, rotation_bits & -chunk, gates)


@compile_cached
def apply_lane_layer(
    state: np.ndarray,
    hadamard_mask: int,
    rotation_mask: int,
    gates: np.ndarray,
    lane_bits: int,
    direction: float,
) -> None:
    """Apply a layer's gates on the qubits that index the lanes; `direction=-1` inverts them."""
    for qubit in range(lane_bits):
        bit, signs = 1 << qubit, load(LANE_SIGNS, 1 << qubit)
        if hadamard_mask & bit:
            for i in range(len(state)):
                value = load(state, i)
                store(state, i, (exchange_lanes(value, bit) + signs * value) * splat(SQRT_HALF))
        elif rotation_mask & bit:
            w, x, y, z = load_pair(gates, 4 * qubit, 2)
            signs = signs * splat(direction)
            quaternion = w, x * splat(direction), y * signs, z * signs
            for i in range(0, len(state), 2):
                real, imag = load(state, i), load(state, i + 1)
                pair = real, imag, exchange_lanes(real, bit), exchange_lanes(imag, bit)
                real, imag, _, _ = rotate_pair(quaternion, pair)
                store(state, i, real)
                store(state, i + 1, imag)


@compile_cached
def _expand_product_state(
    state: np.ndarray, hadamard_bits: int, rotation_bits: int, gates: np.ndarray
) -> None:
    """Apply the first layer to |0…0⟩, doubling the state from amplitude 0 for each qubit."""
    zero, bit = splat(0), 2
    while bit < len(state):
        w, x, y, z = splat(1), zero, zero, zero
        if rotation_bits & bit:
            w, x, y, z = load_pair(gates, 4 * count_trailing_zeros(bit) - 4, 2)
        elif hadamard_bits & bit:
            w = y = splat(SQRT_HALF)
        for i in range(0, bit, 2):
            ar, ai = load(state, i), load(state, i + 1)
            pair = w * ar + z * ai, w * ai - z * ar, y * ar + x * ai, y * ai - x * ar
            store_pair(state, i, bit, pair)
        bit *= 2


@compile_cached
def clear_buffer(buffer: np.ndarray) -> None:
    for i in range(len(buffer)):
        store(buffer, i, splat(0))


@compile_cached
def build_phases(
    phases: np.ndarray, integers: np.ndarray, numbers: np.ndarray, slots: np.ndarray, lane_bits: int
) -> None:
    """Fill `phases` with exp(i · angles), the Walsh–Hadamard transform of the terms' angles."""
    size = len(phases) // 2
    angles = phases[size:]  # each is read before the result overwrites it
    clear_buffer(angles)
    for item in range(len(integers)):
        index = integers[item, 0] >> lane_bits
        weight = load(LANE_SIGNS, integers[item, 0] - (index << lane_bits)) * splat(
            numbers[item, 0]
        )
        store(angles, index, load(angles, index) + load(slots, integers[item, 1]) * weight)
    apply_layer(angles, size - 1, 1.0, np.intp(0), phases)
    for i in range(size):
        cosine, sine = compute_cos_sin(load(angles, i))
        store(phases, 2 * i, cosine)
        store(phases, 2 * i + 1, sine)


@compile_cached
def _multiply_phases(state: np.ndarray, phases: np.ndarray) -> None:
    for i in range(0, len(state), 2):
        real, imag = load(state, i), load(state, i + 1)
        cosine, sine = load(phases, i), load(phases, i + 1)
        store(state, i, real * cosine - imag * sine)
        store(state, i + 1, real * sine + imag * cosine)


@compile_inline
def _get_offset(amplitude: int) -> int:
    """Return the flat index of a real part with `lane_bits=3`. This map commutes with XOR."""
    return amplitude >> 3 << 4 | amplitude & 7


@compile_cached
def _permute_lanes(
    state: np.ndarray, result: np.ndarray, integers: np.ndarray, direction: float
) -> None:
    a, b, c = _get_offset(integers[0, 0]), _get_offset(integers[1, 0]), _get_offset(integers[2, 0])
    carries, image = (a, b, a, c, a, b, a, 0), 0
    for start in range(0, len(state), 2 * LANES):
        if start:
            image ^= _get_offset(integers[count_trailing_zeros(start) - 1, 0])
        for lane in range(LANES):
            source, target = (start + lane, image) if direction > 0 else (image, start + lane)
            result[np.uintp(target)] = state[np.uintp(source)]
            result[np.uintp(target + LANES)] = state[np.uintp(source + LANES)]
            image ^= carries[lane]


@compile_cached
def permute_amplitudes(
    state: np.ndarray, result: np.ndarray, integers: np.ndarray, lane_bits: int, direction: float
) -> None:
    """Write the permuted state to `result`; `direction=-1` inverts the permutation."""
    if lane_bits:
        _permute_lanes(state.reshape(-1), result.reshape(-1), integers, direction)
        return
    image = 0
    for i in range(len(state) // 2):
        if i:
            image ^= integers[count_trailing_zeros(i), 0]
        source, target = (i, image) if direction > 0 else (image, i)
        store(result, 2 * target, load(state, 2 * source))
        store(result, 2 * target + 1, load(state, 2 * source + 1))


@compile_cached
def apply_matrix(
    state: np.ndarray,
    result: np.ndarray,
    mask: int,
    integers: np.ndarray,
    numbers: np.ndarray,
    direction: float,
) -> None:
    """Write the matrix times `state` to `result`; `direction=-1` applies its adjoint."""
    clear_buffer(result)
    base, side = 0, int(direction < 0)
    while base < len(state) // 2:
        for item in range(len(integers)):
            row, column = 2 * (base + integers[item, side]), 2 * (base + integers[item, 1 - side])
            real, imag = load(state, column), load(state, column + 1)
            a, b = splat(numbers[item, 0]), splat(direction * numbers[item, 1])
            store(result, row, load(result, row) + a * real - b * imag)
            store(result, row + 1, load(result, row + 1) + a * imag + b * real)
        base = ((base | mask) + 1) & ~mask


@compile_cached
def read_tile(states: np.ndarray, first_row: int, buffer: np.ndarray, lane_bits: int) -> None:
    """Copy rows of `states`, a real view, into `buffer`; the last row pads a short tile."""
    if lane_bits:
        for i in range(states.shape[1]):
            buffer[i >> 4 << 1 | i & 1, i >> 1 & 7] = states[first_row, i]
        return
    length = min(len(buffer), _TRANSPOSE_SIZE)
    for start in range(0, len(buffer), length):
        for lane in range(LANES):
            source, target = states[min(first_row + lane, len(states) - 1), start:], buffer[start:]
            for i in range(length):
                target[i, lane] = source[i]


@compile_cached
def write_tile(buffer: np.ndarray, states: np.ndarray, first_row: int, lane_bits: int) -> None:
    """The inverse of `read_tile`."""
    if lane_bits:
        for i in range(states.shape[1]):
            states[first_row, i] = buffer[i >> 4 << 1 | i & 1, i >> 1 & 7]
        return
    length = min(len(buffer), _TRANSPOSE_SIZE)
    for start in range(0, len(buffer), length):
        for lane in range(min(LANES, len(states) - first_row)):
            source, target = buffer[start:], states[first_row + lane, start:]
            for i in range(length):
                target[i] = source[i, lane]


@compile_cached
def run_program(
    expressions: np.ndarray,
    steps: np.ndarray,
    all_integers: np.ndarray,
    all_numbers: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    lane_bits: int,
    first_tile: int,
    tile_step: int,
) -> None:
    """Write the states of every `tile_step`-th tile of rows into `out`, a real view."""
    size = out.shape[1] >> lane_bits
    # Pages that a program never touches take no memory.
    state, spare, phases = allocate_buffer(size), allocate_buffer(size), allocate_buffer(size)
    slots = allocate_buffer(len(expressions))
    gates = allocate_buffer(4 * count_trailing_zeros(out.shape[1]))
    for first_row in range(first_tile * LANES, len(rows), tile_step * LANES):
        evaluate_tile(expressions, rows, first_row, slots)
        for step in range(len(steps)):
            kind, argument = steps[step, 0], steps[step, 1]
            integers = all_integers[steps[step, 2] : steps[step, 3]]
            numbers = all_numbers[steps[step, 2] : steps[step, 3]]
            if kind in (START, LAYER):
                mask = fuse_rotations(integers, numbers, slots, gates)
                hadamard_bits, rotation_bits = 2 * (argument >> lane_bits), 2 * (mask >> lane_bits)
                index_gates = gates[4 * lane_bits :]
                if kind == LAYER:
                    apply_lane_layer(state, argument, mask, gates, lane_bits, 1.0)
                    apply_layer(state, hadamard_bits, SQRT_HALF, rotation_bits, index_gates)
                    continue
                angle = splat(0)
                for item in range(len(integers)):
                    if integers[item, 0] < 0:
                        angle = angle + load(slots, integers[item, 1]) * splat(numbers[item, 0])
                cosine, sine = compute_cos_sin(angle)
                store(state, 0, cosine)
                store(state, 1, sine)
                for lane in range(1, 1 << lane_bits):
                    state[0, lane] = state[1, lane] = 0
                apply_lane_layer(state[:2], argument, mask, gates, lane_bits, 1.0)
                _expand_product_state(state, hadamard_bits, rotation_bits, index_gates)
            elif kind == PERMUTE:
                permute_amplitudes(state, spare, integers, lane_bits, 1.0)
                state, spare = spare, state
            elif kind == MATRIX:
                apply_matrix(state, spare, argument, integers, numbers, 1.0)
                state, spare = spare, state
            else:
                if not argument:
                    build_phases(phases, integers, numbers, slots, lane_bits)
                _multiply_phases(state, phases)
        write_tile(state, out, first_row, lane_bits)
