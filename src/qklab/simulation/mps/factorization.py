"""Truncated QR factorization with column pivoting, vectorised over eight columns.

It stops at the first rank whose residual is small enough, and knows that residual exactly. That
takes a small part of the time of an SVD, for slightly larger ranks.
"""

import math

import numpy as np

from qklab.simulation.program.lanes import LANES, allocate_buffer, load, splat, store
from qklab.utils.compilation import njit

# A residual below this fraction of the squared norm is rounding error.
_NOISE_FLOOR = 1e-28


@njit(cache=True, nogil=True, error_model="numpy")
def factorize_site(
    product: np.ndarray, threshold: float, max_rank: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return Q, R and the squared residual of product[y, m, a, b] ≈ Σᵣ Q[y, a, r]·R[m, r, b].

    Q is an isometry from r to (y, a). The residual is at most `threshold`, or else the rank is
    `max_rank`.
    """
    _, channel_count, height, width = product.shape
    row_count, column_count = 2 * height, channel_count * width
    max_rank = min(max_rank, min(row_count, column_count))
    # Eight columns form a panel, which holds each row's real part and then its imaginary part.
    panel_count, stride = -(-column_count // LANES), 2 * row_count
    buffer = allocate_buffer(panel_count * (stride + 1))
    norms = panel_count * stride  # the index of the columns' squared residual norms
    zero = splat(0.0)
    for index in range(norms - stride, len(buffer)):
        store(buffer, index, zero)
    for m in range(channel_count):
        for b in range(width):
            panel, lane = divmod(m * width + b, LANES)
            index, norm = panel * stride, 0.0
            for y in range(2):
                for a in range(height):
                    value = product[y, m, a, b]
                    buffer[index, lane], buffer[index + 1, lane] = value.real, value.imag
                    norm += value.real * value.real + value.imag * value.imag
                    index += 2
            buffer[norms + panel, lane] = norm

    reflectors, rank = np.empty((max_rank, stride)), 0
    while True:
        residual, largest, start, pivot_lane = 0.0, 0.0, 0, 0
        for panel in range(panel_count):
            for lane in range(LANES):
                norm = buffer[norms + panel, lane]
                residual += norm
                if norm > largest:
                    largest, start, pivot_lane = norm, panel * stride, lane
        if rank == 0:
            threshold = max(threshold, _NOISE_FLOOR * residual)
        elif residual <= threshold or rank == max_rank:
            break
        # The reflector is (x + ‖x‖·sign(x₀)·e₀) for the pivot column x, at a squared norm of 2.
        real = buffer[start + 2 * rank, pivot_lane]
        imaginary = buffer[start + 2 * rank + 1, pivot_lane]
        length, head = math.sqrt(largest), math.sqrt(real * real + imaginary * imaginary)
        scale = 1 / math.sqrt(length * (length + head)) if length > 1e-140 else 0.0
        for index in range(2 * rank, stride):
            reflectors[rank, index] = scale * buffer[start + index, pivot_lane]
        if head > 1e-140:
            reflectors[rank, 2 * rank] *= 1 + length / head
            reflectors[rank, 2 * rank + 1] *= 1 + length / head
        else:
            reflectors[rank, 2 * rank] = scale * length
        _reflect_panels(buffer, np.intp(0), panel_count, reflectors, rank)
        rank += 1

    right = np.empty((channel_count, rank, width), np.complex128)
    for m in range(channel_count):
        for b in range(width):
            panel, lane = divmod(m * width + b, LANES)
            for r in range(rank):
                index = panel * stride + 2 * r
                right[m, r, b] = complex(buffer[index, lane], buffer[index + 1, lane])

    panel_count = -(-rank // LANES)
    for index in range(panel_count * stride):
        store(buffer, index, zero)
    for r in range(rank - 1, -1, -1):
        buffer[r // LANES * stride + 2 * r, r % LANES] = 1.0
        _reflect_panels(buffer, r // LANES, panel_count, reflectors, r)
    left = np.empty((2, height, rank), np.complex128)
    for r in range(rank):
        index, lane = r // LANES * stride, r % LANES
        for y in range(2):
            for a in range(height):
                left[y, a, r] = complex(buffer[index, lane], buffer[index + 1, lane])
                index += 2
    return left, right, residual


@njit(cache=True, nogil=True)
def _reflect_panels(
    buffer: np.ndarray, first_panel: int, panel_count: int, reflectors: np.ndarray, row: int
) -> None:
    """Apply reflector `row`, and store the columns' squared norms below `row` after the panels."""
    stride = reflectors.shape[1]
    for panel in range(first_panel, panel_count):
        start, zero = panel * stride, splat(0.0)
        real_real = real_imag = imag_real = imag_imag = real_norm = imag_norm = zero
        for k in range(2 * row, stride, 2):
            v_real, v_imag = splat(reflectors[row, k]), splat(reflectors[row, k + 1])
            x_real, x_imag = load(buffer, start + k), load(buffer, start + k + 1)
            real_real, imag_imag = real_real + v_real * x_real, imag_imag + v_imag * x_imag
            real_imag, imag_real = real_imag + v_real * x_imag, imag_real + v_imag * x_real
        dot_real, dot_imag = real_real + imag_imag, real_imag - imag_real
        for k in range(2 * row, stride, 2):
            v_real, v_imag = splat(reflectors[row, k]), splat(reflectors[row, k + 1])
            x_real = load(buffer, start + k) - v_real * dot_real + v_imag * dot_imag
            x_imag = load(buffer, start + k + 1) - v_real * dot_imag - v_imag * dot_real
            store(buffer, start + k, x_real)
            store(buffer, start + k + 1, x_imag)
            if k > 2 * row:
                real_norm, imag_norm = real_norm + x_real * x_real, imag_norm + x_imag * x_imag
        store(buffer, panel_count * stride + panel, real_norm + imag_norm)
