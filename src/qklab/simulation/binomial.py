"""Binomial draws from a counter-based random stream, singly or in batches with equal results.

A small mean is drawn by inversion, and any other by Hörmann's transformed rejection (BTRS, 1993).
"""

import math

import numpy as np

from qklab.utils.compilation import njit
from qklab.utils.hashing import GOLDEN_GAMMA, mix_bits

_LOG_FACTORIALS = np.array([math.lgamma(k + 1) for k in range(2**14)])
_MIN_REJECTION_MEAN = 10
_MIN_BATCH_SIZE = 16
_compile = njit(cache=True, nogil=True, error_model="numpy")


@njit(inline="always")
def _draw_uniform(stream: np.uint64) -> tuple[float, np.uint64]:
    stream += GOLDEN_GAMMA
    return (np.int64(mix_bits(stream) >> np.uint64(12)) + 0.5) * 2.0**-52, stream


@njit(inline="always")
def _get_log_factorial(k: float) -> float:
    if k < len(_LOG_FACTORIALS):
        return _LOG_FACTORIALS[int(k)]
    return (k + 0.5) * math.log(k) - k + 0.5 * math.log(2 * math.pi) + 1 / (12 * k)


@njit(inline="always")
def _propose_count(n: float, p: float, stream: np.uint64) -> tuple[float, float, bool, np.uint64]:
    """Return a count, its height under the hat, whether it needs `_is_rejected`, and the stream."""
    deviation = math.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p
    u, stream = _draw_uniform(stream)
    v, stream = _draw_uniform(stream)
    edge = 0.5 - abs(u - 0.5)
    k = np.floor((2 * a / edge + b) * (u - 0.5) + n * p + 0.5)
    height = v * (2.83 + 5.1 / b) * deviation / (a / (edge * edge) + b)
    return k, height, (edge < 0.07) | (v * b > 0.92 * b - 4.2), stream


@njit(inline="always")
def _is_rejected(n: float, p: float, count: float, height: float) -> bool:
    k, mode = min(max(count, 0), n), np.floor((n + 1) * p)
    bound = _get_log_factorial(mode) + _get_log_factorial(n - mode)
    bound += (k - mode) * math.log(p / (1 - p))
    bound -= _get_log_factorial(k) + _get_log_factorial(n - k)
    return (k != count) | (math.log(height) > bound)


@_compile
def draw_binomial(n: float, probability: float, stream: np.uint64) -> int:
    """Return the successes in n trials."""
    k, p = 0.0, min(probability, 1 - probability)
    if n * p >= _MIN_REJECTION_MEAN:
        while True:
            k, height, is_undecided, stream = _propose_count(n, p, stream)
            if not (is_undecided and _is_rejected(n, p, k, height)):
                break
    elif p > 0:
        u = _draw_uniform(stream)[0]
        if u > 1 - n * p:  # otherwise it is below (1 − p)ⁿ too
            mass, odds = math.exp(n * math.log1p(-p)), p / (1 - p)
            while u > mass > 0 and k < n:
                u -= mass
                mass *= odds * (n - k) / (k + 1)
                k += 1
    return int(n - k if probability > 0.5 else k)


@njit(inline="always")
def draw_binomials(
    shots: np.ndarray, probabilities: np.ndarray, streams: np.ndarray, out: np.ndarray
) -> None:
    """Write `draw_binomial` of each entry of `shots` to `out`, and consume `streams`."""
    if len(shots) >= _MIN_BATCH_SIZE:
        _draw_batch(shots, probabilities, streams, out)
    else:
        for i in range(len(shots)):
            out[i] = draw_binomial(shots[i], probabilities[i], streams[i])


@_compile
def _draw_batch(
    n: np.ndarray, probabilities: np.ndarray, streams: np.ndarray, k: np.ndarray
) -> None:
    """Each pass compacts the indices that need another, so no branch depends on a random value."""
    p, levels, masses, odds = np.empty((4, len(n)))
    large, small = np.empty((2, len(n)), np.uint32)
    large_count = small_count = 0
    for i in range(len(n)):
        k[i], p[i] = 0, min(probabilities[i], 1 - probabilities[i])
        levels[i], mean = _draw_uniform(streams[i])[0], n[i] * p[i]
        large[large_count] = small[small_count] = i
        large_count += mean >= _MIN_REJECTION_MEAN
        small_count += (mean < _MIN_REJECTION_MEAN) & (levels[i] > 1 - mean)
    while large_count:
        undecided_count = 0
        for i in large[:large_count]:
            k[i], levels[i], is_undecided, streams[i] = _propose_count(n[i], p[i], streams[i])
            large[undecided_count] = i
            undecided_count += is_undecided
        large_count = 0
        for i in large[:undecided_count]:
            large[large_count] = i
            large_count += _is_rejected(n[i], p[i], k[i], levels[i])
    for i in small[:small_count]:
        masses[i], odds[i] = math.exp(n[i] * math.log1p(-p[i])), p[i] / (1 - p[i])
    count = 0.0
    while small_count:
        pending, small_count = small[:small_count], 0
        for i in pending:
            k[i], small[small_count] = count, i
            small_count += (levels[i] > masses[i]) & (masses[i] > 0) & (count < n[i])
            levels[i] -= masses[i]
            masses[i] *= odds[i] * (n[i] - count) / (count + 1)
        count += 1
    for i in range(len(n)):
        k[i] = n[i] - k[i] if probabilities[i] > 0.5 else k[i]
