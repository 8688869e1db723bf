"""The compiled code that runs a `Program` on tiles, as `tiles` lays them out."""

from typing import Any

import numpy as np

from qklab.simulation.program.expressions import evaluate_tile
from qklab.simulation.program.fusion import (
    IS_QUADRATIC,
    IS_REPEATED,
    LAYER,
    MATRIX,
    PAIR,
    PERMUTE,
    START,
)
from qklab.simulation.program.lanes import (
    LANES,
    add_product,
    allocate_buffer,
    compile_cached,
    compile_inline,
    compute_cos_sin,
    count_trailing_zeros,
    load,
    load_complex,
    multiply_complex,
    splat,
    store,
    store_complex,
)
from qklab.simulation.statevector.tiles import compute_spins, count_tiles, read_tile, write_tile

# Gates on the low bits are applied chunk by chunk, while the chunk is in the first-level cache.
CHUNK_SIZE = 1 << 8
SQRT_HALF = 0.5**0.5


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


@compile_cached
def rotate_qubit(state: np.ndarray, bit: int, gates: np.ndarray, direction: float) -> None:
    """Apply the gate w − i(xX + yY + zZ) of the index bit `bit`; `direction=-1` inverts it."""
    offset, sign, i, is_real = 4 * count_trailing_zeros(bit) - 4, splat(direction), 0, True
    w, x, y, z = load_pair(gates, offset, 2)
    x, y, z = sign * x, sign * y, sign * z
    for lane in range(LANES):
        is_real &= gates[offset + 1, lane] == gates[offset + 3, lane] == 0
    while i < len(state):
        ar, ai, br, bi = load_pair(state, i, bit)
        cr, ci, dr, di = w * ar - y * br, w * ai - y * bi, y * ar + w * br, y * ai + w * bi
        if not is_real:
            cr, ci = cr + z * ai + x * bi, ci - z * ar - x * br
            dr, di = dr + x * ai - z * bi, di - x * ar + z * br
        store_pair(state, i, bit, (cr, ci, dr, di))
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
        rotate_qubit(state, bit, gates, 1.0)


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
def _build_product_state(
    state: np.ndarray, hadamard_mask: int, rotation_mask: int, gates: np.ndarray, spins: np.ndarray
) -> None:
    """Apply the first layer to |0…0⟩, whose amplitude `state` holds, by doubling the state."""
    zero, half, tile_bits = splat(0), splat(0.5), count_trailing_zeros(len(state)) - 1
    for index in range(-len(spins), tile_bits):
        qubit = index % (tile_bits + len(spins))
        w, x, y, z = splat(1), zero, zero, zero
        if rotation_mask >> qubit & 1:
            w, x, y, z = load_pair(gates, 4 * qubit, 2)
        elif hadamard_mask >> qubit & 1:
            w = y = splat(SQRT_HALF)
        if qubit >= tile_bits:
            is_one = half - half * load(spins, qubit - tile_bits)
            factor = w - is_one * w + is_one * y, is_one * z - z - is_one * x
            store_complex(state, 0, multiply_complex(load_complex(state, 0), factor))
            continue
        for i in range(0, 2 << qubit, 2):
            ar, ai = load_complex(state, i)
            pair = w * ar + z * ai, w * ai - z * ar, y * ar + x * ai, y * ai - x * ar
            store_pair(state, i, 2 << qubit, pair)


@compile_cached
def clear_buffer(buffer: np.ndarray) -> None:
    for i in range(len(buffer)):
        store(buffer, i, splat(0))


@compile_cached
def split_term(mask: int, weight: float, tile_bits: int, spins: np.ndarray) -> tuple[int, Any]:
    """Return the local qubits of a phase term, and its weight times the other qubits' spins."""
    high_mask, weights = mask >> tile_bits, splat(weight)
    while high_mask:
        weights = weights * load(spins, count_trailing_zeros(high_mask))
        high_mask &= high_mask - 1
    return mask & ((1 << tile_bits) - 1), weights


@compile_inline
def accumulate(buffer: np.ndarray, index: int, value: Any) -> None:
    store(buffer, index, load(buffer, index) + value)


@compile_cached
def build_phases(
    phases: np.ndarray,
    flags: int,
    integers: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    spins: np.ndarray,
) -> None:
    """Fill `phases` with exp(i · angles), the Walsh–Hadamard transform of the terms' angles.

    With terms of at most two qubits the angle is c + Σⱼ≤ₖ Jⱼₖbⱼbₖ in the bits b. The phases then
    double with each qubit, by products alone.
    """
    size, is_quadratic = len(phases) // 2, flags & IS_QUADRATIC
    width, total = count_trailing_zeros(size), splat(0)
    # An angle in `phases` is read before the result overwrites it.
    angles = allocate_buffer(width * width) if is_quadratic else phases[size:]
    clear_buffer(angles)
    for item in range(len(integers)):
        mask, weights = split_term(integers[item, 0], numbers[item, 0], width, spins)
        angle = load(slots, integers[item, 1]) * weights
        total = total + angle
        if not is_quadratic:
            accumulate(angles, mask, angle)
        elif mask:
            j, high_mask = count_trailing_zeros(mask), mask & (mask - 1)
            accumulate(angles, j * width + j, splat(-2) * angle)
            if high_mask:
                k = count_trailing_zeros(high_mask)
                accumulate(angles, k * width + k, splat(-2) * angle)
                accumulate(angles, k * width + j, splat(4) * angle)
    if not is_quadratic:
        apply_layer(angles, size - 1, 1.0, np.intp(0), phases)
        for i in range(size):
            store_complex(phases, 2 * i, compute_cos_sin(load(angles, i)))
        return
    store_complex(phases, 0, compute_cos_sin(total))
    for k in range(width):
        upper = phases[2 << k :]
        store_complex(upper, 0, compute_cos_sin(load(angles, k * width + k)))
        for j in range(k):
            factor = compute_cos_sin(load(angles, k * width + j))
            for i in range(0, 2 << j, 2):
                store_complex(upper, (2 << j) + i, multiply_complex(load_complex(upper, i), factor))
        _multiply_phases(upper[: 2 << k], phases)


@compile_cached
def _multiply_phases(state: np.ndarray, phases: np.ndarray) -> None:
    for i in range(0, len(state), 2):
        store_complex(state, i, multiply_complex(load_complex(state, i), load_complex(phases, i)))


@compile_cached
def permute_amplitudes(
    state: np.ndarray, result: np.ndarray, integers: np.ndarray, direction: float
) -> None:
    """Write the permuted state to `result`; `direction=-1` inverts the permutation."""
    image = 0
    for i in range(len(state) // 2):
        if i:
            image ^= integers[count_trailing_zeros(i), 0]
        source, target = (i, image) if direction > 0 else (image, i)
        store_complex(result, 2 * target, load_complex(state, 2 * source))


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
def apply_factor(
    matrix: np.ndarray, item: int, integers: np.ndarray, numbers: np.ndarray, slots: np.ndarray
) -> int:
    """Multiply `matrix[:32]` by the factor at `item`, and return the next factor's item.

    Entry (r, c) is amplitude r + 4c. `matrix[32:]` receives the product with the factor's entries.
    """
    slot, stop = integers[item, 0], item + 1 + integers[item, 1]
    entries = integers[item + 1 : stop], numbers[item + 1 : stop]
    apply_matrix(matrix[:32], matrix[32:], np.intp(3), *entries, 1.0)
    cosine, sine = splat(0), splat(1)
    if slot >= 0:
        cosine, sine = compute_cos_sin(load(slots, slot) * splat(0.5))
    for i in range(32):
        store(matrix, i, cosine * load(matrix, i) + sine * load(matrix, 32 + i))
    return stop


@compile_cached
def build_identity() -> np.ndarray:
    matrix = allocate_buffer(np.intp(64))
    for i in range(32):
        store(matrix, i, splat(i % 10 == 0))
    return matrix


@compile_cached
def build_pair_matrix(integers: np.ndarray, numbers: np.ndarray, slots: np.ndarray) -> np.ndarray:
    matrix, item = build_identity(), np.intp(1)
    while item < len(integers):
        item = apply_factor(matrix, item, integers, numbers, slots)
    return matrix


@compile_cached
def apply_pair(state: np.ndarray, qubits: np.ndarray, block_mask: int, matrix: np.ndarray) -> None:
    """Apply a 4 × 4 `matrix`; with a `block_mask`, as two 2 × 2 blocks."""
    low, high = 2 << qubits[0], 2 << qubits[1]
    offsets, i = (0, low, high, low + high), 0
    while i < len(state) and not block_mask:
        a, b = load_complex(state, i), load_complex(state, i + low)
        c, d = load_complex(state, i + high), load_complex(state, i + low + high)
        for row in range(4):
            total = multiply_complex(load_complex(matrix, 2 * row), a)
            total = add_product(total, load_complex(matrix, 2 * row + 8), b)
            total = add_product(total, load_complex(matrix, 2 * row + 16), c)
            total = add_product(total, load_complex(matrix, 2 * row + 24), d)
            store_complex(state, i + offsets[row], total)
        i = ((i | low | high) + 2) & ~(low | high)
    for r in range(4):
        s, i = r ^ block_mask, 0
        first, second = offsets[r], offsets[s]
        while i < len(state) and r < s:
            a, b = load_complex(state, i + first), load_complex(state, i + second)
            upper = multiply_complex(load_complex(matrix, 10 * r), a)
            lower = multiply_complex(load_complex(matrix, 10 * s), b)
            upper = add_product(upper, load_complex(matrix, 2 * r + 8 * s), b)
            lower = add_product(lower, load_complex(matrix, 2 * s + 8 * r), a)
            store_complex(state, i + first, upper)
            store_complex(state, i + second, lower)
            i = ((i | low | high) + 2) & ~(low | high)


@compile_cached
def _run_steps(
    steps: np.ndarray,
    all_integers: np.ndarray,
    all_numbers: np.ndarray,
    slots: np.ndarray,
    spins: np.ndarray,
    buffers: tuple,
) -> np.ndarray:
    """Apply `steps` to the tile in the first buffer, and return the buffer that then holds it."""
    state, spare, phases, gates = buffers
    for step in range(len(steps)):
        kind, argument = steps[step, 0], steps[step, 1]
        integers = all_integers[steps[step, 2] : steps[step, 3]]
        numbers = all_numbers[steps[step, 2] : steps[step, 3]]
        if kind == START:
            angle = splat(0)
            for item in range(len(integers)):
                if integers[item, 0] < 0:
                    angle = angle + load(slots, integers[item, 1]) * splat(numbers[item, 0])
            store_complex(state, 0, compute_cos_sin(angle))
            mask = fuse_rotations(integers, numbers, slots, gates)
            _build_product_state(state, argument, mask, gates, spins)
        elif kind == LAYER:
            mask = fuse_rotations(integers, numbers, slots, gates)
            apply_layer(state, 2 * argument, SQRT_HALF, 2 * mask, gates)
        elif kind == PAIR:
            apply_pair(state, integers[0], argument, build_pair_matrix(integers, numbers, slots))
        elif kind == PERMUTE:
            permute_amplitudes(state, spare, integers, 1.0)
            state, spare = spare, state
        elif kind == MATRIX:
            apply_matrix(state, spare, argument, integers, numbers, 1.0)
            state, spare = spare, state
        else:
            if not argument & IS_REPEATED:
                build_phases(phases, argument, integers, numbers, slots, spins)
            _multiply_phases(state, phases)
    return state


@compile_cached
def run_program(
    expressions: np.ndarray,
    passes: np.ndarray,
    steps: np.ndarray,
    integers: np.ndarray,
    numbers: np.ndarray,
    tile_bits: int,
    rows: np.ndarray,
    out: np.ndarray,
    first_tile: int,
    tile_step: int,
) -> None:
    """Write the states of every `tile_step`-th tile of rows into `out`."""
    size, length = out.shape[1], 2 << tile_bits
    state, spare, phases = allocate_buffer(length), allocate_buffer(length), allocate_buffer(length)
    buffers = state, spare, phases, allocate_buffer(4 * count_trailing_zeros(size))
    slots, (row_count, block_count) = (
        allocate_buffer(len(expressions)),
        count_tiles(size, tile_bits),
    )
    for first in range(first_tile * row_count, len(rows), tile_step * row_count):
        evaluate_tile(expressions, rows[first : first + row_count], np.intp(0), slots)
        states = out[first : first + row_count]
        for index in range(len(passes)):
            local_mask, pass_steps = passes[index, 0], steps[passes[index, 1] : passes[index, 2]]
            for block in range(block_count):
                if index:
                    read_tile(states, local_mask, block, state)
                spins = compute_spins(size, tile_bits, block)
                result = _run_steps(pass_steps, integers, numbers, slots, spins, buffers)
                write_tile(states, local_mask, block, result)
