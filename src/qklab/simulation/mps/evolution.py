"""Runs a `Program` for one row, and bounds the error of its truncations.

The state is a list of isometries of shape (bit, outer bond, inner bond), with each inner bond
directed at one center matrix. An operator is multiplied in from left to right and compressed on
the way (the zip-up algorithm of Stoudenmire and White, New J. Phys. 12, 055026, 2010). A sweep
back, in canonical form, then truncates to the final bond dimensions.

Within a sweep the discarded parts are orthogonal, so their squared norms add. In the first sweep
each counts as many times as the operator's bond dimension, because the operator's right parts
have norm at most 1 but are not orthogonal. Gates preserve trace distance, so the sweeps' errors
add up to a bound for the state.
"""

import math

import numpy as np

from qklab.simulation.mps.couplings import build_coupling_site, factorize_couplings
from qklab.simulation.mps.factorization import factorize_site
from qklab.simulation.mps.program import COUPLINGS, PAIR, ROTATIONS
from qklab.simulation.program.lowering import FIXED
from qklab.utils.compilation import njit

# Flags for the sweeps that a bond limit, and not the error budget, has truncated.
PRODUCT_LIMITED, STATE_LIMITED = 1, 2
# The parts of a step's error budget for the first sweep and for the dropped Chebyshev degrees.
_PRODUCT_FRACTION, _DEGREE_FRACTION = 0.4, 0.2
# After a bond limit has caused an error, steps neglect detail below this part of it.
_NEGLIGIBLE_FRACTION = 0.1
_ROUNDING_ERROR = 2e-15  # of one site in one step


@njit(cache=True, nogil=True, error_model="numpy")
def run_program(
    steps: np.ndarray,
    error_fractions: np.ndarray,
    integers: np.ndarray,
    numbers: np.ndarray,
    angles: np.ndarray,
    n_qubits: int,
    max_error: float,
    max_bond: int,
    max_product_bond: int,
    abort_error: float,
) -> tuple[np.ndarray, np.ndarray, float, float, int]:
    """Return the attributes of a `MatrixProductState`, and the limit flags.

    Return no data as soon as a bond limit is binding and the error has reached `abort_error`.
    """
    tensors = [np.zeros((2, 1, 1), np.complex128) for _ in range(n_qubits)]
    for tensor in tensors:
        tensor[0, 0, 0] = 1
    # Between steps the center is before qubit `position`, with shape (1, right bond, left bond).
    center, position = np.zeros((1, 1, 1), np.complex128), np.intp(0)
    center[0, 0, 0] = 1
    bonds, factors = np.zeros(n_qubits + 1, np.int64), np.empty((n_qubits, 3))
    error, retained, flags, next_step = 0.0, 1.0, 0, 0
    for step in range(len(steps)):
        if step < next_step:
            continue
        kind, start, stop = steps[step, 0], steps[step, 1], steps[step, 2]
        first_qubit, stop_qubit = steps[step, 3], steps[step, 4]
        if kind == ROTATIONS:
            for item in range(start, stop):
                rotate_qubit(tensors[integers[item, 0]], integers[item, 1], numbers[item], angles)
            continue
        if kind == COUPLINGS:
            couplings = np.zeros((n_qubits, n_qubits))
            for item in range(start, stop):
                phase = numbers[item, 0] * angles[integers[item, 2]]
                couplings[integers[item, 0], integers[item, 1]] += phase
            residual = factorize_couplings(couplings, factors)
            if residual == math.inf:
                continue
            error, next_step = error + residual, step + 1 + steps[step, 5]
        budget = max(max_error - error, _NEGLIGIBLE_FRACTION * error if flags else 0.0)
        budget *= 0.99 * error_fractions[step]
        center, step_error, _ = _sweep_left(tensors, center, position, first_qubit, 0.0, max_bond)
        center, norm = _reverse_center(center)
        retained, weight = retained * norm, 0.0
        for qubit in range(min(position, first_qubit), stop_qubit):
            remaining_count = stop_qubit - qubit
            if qubit < first_qubit:
                matrix = np.zeros((0, 0), np.complex128)
            elif kind == COUPLINGS:
                allowed = max(1e-16, _DEGREE_FRACTION * budget - step_error) / remaining_count
                alpha, beta, rho = factors[qubit, 0], factors[qubit, 1], factors[qubit, 2]
                matrix, dropped = build_coupling_site(alpha, beta, rho, center, allowed)
                step_error += dropped
            else:
                matrix = build_site(steps[step], qubit, integers, numbers, angles)
            multiplicity = max(1, len(matrix) // 2)
            threshold = (_PRODUCT_FRACTION * budget) ** 2 / (stop_qubit - first_qubit)
            threshold = threshold / multiplicity if qubit >= first_qubit else 0.0
            product = _multiply_site(center, tensors[qubit], matrix)
            tensor, center, residual = factorize_site(product, threshold, max_product_bond)
            tensors[qubit], weight = tensor, weight + multiplicity * residual
            if residual > threshold and center.shape[1] == max_product_bond:
                flags |= PRODUCT_LIMITED
                if error >= abort_error:
                    return bonds, np.empty(0, np.complex128), 1.0, 0.0, flags
        step_error += math.sqrt(weight) + _ROUNDING_ERROR * (stop_qubit - first_qubit)
        budget = max(budget - step_error, (1 - _PRODUCT_FRACTION - _DEGREE_FRACTION) * budget)
        center, norm = _reverse_center(center)
        retained *= norm
        center, sweep_error, is_limited = _sweep_left(
            tensors, center, stop_qubit, first_qubit + 1, budget, max_bond
        )
        error, position = min(1.0, error + step_error + sweep_error), first_qubit + 1
        flags |= STATE_LIMITED * is_limited
        if flags and error >= abort_error:
            return bonds, np.empty(0, np.complex128), 1.0, 0.0, flags

    center, sweep_error, _ = _sweep_left(tensors, center, position, np.intp(0), 0.0, max_bond)
    error, retained = error + sweep_error, retained * _reverse_center(center)[1]
    size = 0
    for tensor in tensors:
        size += tensor.size
    data, index, bonds[n_qubits] = np.empty(size, np.complex128), 0, 1
    for qubit in range(n_qubits):
        tensor = tensors[qubit]
        bonds[qubit] = tensor.shape[2]
        for left in range(tensor.shape[2]):
            for bit in range(2):
                for right in range(tensor.shape[1]):
                    data[index] = tensor[bit, right, left]
                    index += 1
    return bonds, data, min(1.0, error), min(1.0, retained), flags


@njit(cache=True, nogil=True, error_model="numpy")
def _sweep_left(
    tensors: list, center: np.ndarray, position: int, target: int, max_error: float, max_bond: int
) -> tuple[np.ndarray, float, bool]:
    """Move the center to `target`. Return it, the error, and whether `max_bond` was binding."""
    weight, is_limited, identity = 0.0, False, np.zeros((0, 0), np.complex128)
    for qubit in range(position - 1, target - 1, -1):
        threshold = max(
            (max_error * max_error - weight) / (qubit - target + 1),
            max_error * max_error / (position - target),
        )
        product = _multiply_site(center, tensors[qubit], identity)
        tensor, center, residual = factorize_site(product, threshold, max_bond)
        tensors[qubit], weight = tensor, weight + residual
        is_limited |= center.shape[1] == max_bond and residual > max(threshold, 1e-27)
    return center, math.sqrt(weight), is_limited


@njit(cache=True, nogil=True, error_model="numpy")
def _reverse_center(center: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the normalized transpose, for a sweep in the other direction, and the squared norm."""
    _, height, width = center.shape
    transposed, norm = np.zeros((1, width, height), np.complex128), 0.0
    for a in range(height):
        for b in range(width):
            value = center[0, a, b]
            norm += value.real * value.real + value.imag * value.imag
    if norm < 1e-200:  # truncation has removed the whole state, so the error bound is 1
        transposed[0, 0, 0] = 1
        return transposed, norm
    scale = 1 / math.sqrt(norm)
    for a in range(height):
        for b in range(width):
            transposed[0, b, a] = scale * center[0, a, b]
    return transposed, norm


@njit(cache=True, nogil=True)
def _multiply_site(center: np.ndarray, tensor: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return Σ matrix[(y, n), (z, m)]·center[m, a, c]·tensor[z, b, c], indexed [y, n, a, b].

    An empty `matrix` is the identity.
    """
    channel_count, height, depth = center.shape
    width, rows = tensor.shape[1], center.reshape(channel_count * height, depth)
    product = np.empty((2, channel_count * height, width), np.complex128)
    for bit in range(2):
        np.dot(rows, tensor[bit].T, product[bit])
    flat = product.reshape(2 * channel_count, height * width)
    if len(matrix):
        channel_count = len(matrix) // 2
        output = np.empty((len(matrix), height * width), np.complex128)
        flat = np.dot(matrix, flat, output)
    return flat.reshape(2, channel_count, height, width)


@njit(cache=True, nogil=True)
def build_site(
    step: np.ndarray, qubit: int, integers: np.ndarray, numbers: np.ndarray, angles: np.ndarray
) -> np.ndarray:
    """Return one qubit's `matrix` of `_multiply_site`, for an OPERATOR or a PAIR step."""
    if step[0] != PAIR:
        return _build_operator_site(integers, numbers, angles, step[1] + qubit - step[3])
    items = integers[step[1] : step[2]], numbers[step[1] : step[2]]
    return _build_pair_site(*items, angles, qubit == step[3], qubit + 1 == step[4])


@njit(cache=True, nogil=True)
def _build_operator_site(
    integers: np.ndarray, numbers: np.ndarray, angles: np.ndarray, site: int
) -> np.ndarray:
    matrix = np.zeros((2 * integers[site, 1], 2 * integers[site, 0]), np.complex128)
    first_entry, first_term, stop = integers[site, 2], integers[site, 3], integers[site, 4]
    for entry in range(first_entry, first_term):
        phase = 0.0
        for term in range(first_term, stop):
            bits, value = (entry - first_entry) & integers[term, 0], numbers[term, 0]
            while bits:
                bits, value = bits & (bits - 1), -value
            phase += value * angles[integers[term, 1]]
        factor = complex(numbers[entry, 0], numbers[entry, 1])
        matrix[integers[entry, 0], integers[entry, 1]] = factor * complex(
            math.cos(phase), math.sin(phase)
        )
    return matrix


@njit(cache=True, nogil=True)
def _build_pair_site(
    integers: np.ndarray, numbers: np.ndarray, angles: np.ndarray, is_first: bool, is_last: bool
) -> np.ndarray:
    """Return a site of Σ |y⟩⟨z| ⊗ Uyz, whose bond index is y + 2z."""
    site = np.zeros((2 if is_last else 8, 2 if is_first else 8), np.complex128)
    if not is_last:
        for index in range(8):
            is_used = not is_first or index >> 2 == index & 1
            site[index, index >> 1 & 1 if is_first else index] = is_used
        return site
    gate, item = np.zeros((2, 4, 4), np.complex128), 0
    for index in range(4):
        gate[0, index, index] = 1
    while item < len(integers):
        cosine, sine, slot, stop = 0.0, 1.0, integers[item, 0], item + 1 + integers[item, 1]
        if slot != FIXED:
            cosine, sine = math.cos(angles[slot] / 2), math.sin(angles[slot] / 2)
        for column in range(4):
            for row in range(4):
                gate[1, row, column] = gate[0, row, column]
                gate[0, row, column] *= cosine
            for entry in range(item + 1, stop):
                value = sine * complex(numbers[entry, 0], numbers[entry, 1])
                gate[0, integers[entry, 0], column] += value * gate[1, integers[entry, 1], column]
        item = stop
    for row in range(4):
        for column in range(4):
            site[row >> 1, 4 * (column >> 1) + (row & 1) + 2 * (column & 1)] = gate[0, row, column]
    return site


@njit(cache=True, nogil=True, error_model="numpy")
def rotate_qubit(tensor: np.ndarray, slot: int, quaternion: np.ndarray, angles: np.ndarray) -> None:
    """Apply w − i(xX + yY + zZ) in place. With a slot, the norm of (x, y, z) scales its angle."""
    w, x, y, z = quaternion[0], quaternion[1], quaternion[2], quaternion[3]
    if slot != FIXED:
        length = math.sqrt(x * x + y * y + z * z)
        w, sine = math.cos(length * angles[slot] / 2), math.sin(length * angles[slot] / 2) / length
        x, y, z = sine * x, sine * y, sine * z
    for a in range(tensor.shape[1]):
        for b in range(tensor.shape[2]):
            zero, one = tensor[0, a, b], tensor[1, a, b]
            tensor[0, a, b] = complex(w, -z) * zero + complex(-y, -x) * one
            tensor[1, a, b] = complex(y, -x) * zero + complex(w, z) * one
