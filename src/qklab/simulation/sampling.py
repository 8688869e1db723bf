"""Shots drawn from exact distributions.

Each circuit has its own random stream, keyed by the seed and by the content of its rows. So a
result is the same in any batch, block, thread or process, which NumPy's samplers cannot offer.
"""

import numpy as np

from qklab.simulation.binomial import draw_binomials
from qklab.utils.compilation import njit
from qklab.utils.hashing import GOLDEN_GAMMA, mix_bits

_BATCH_SIZE = 128


@njit(cache=True, nogil=True, error_model="numpy")
def draw_pairs(
    probabilities: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    symmetric: bool,
    shots: int,
    seed: np.uint64,
    first: int,
    step: int,
) -> None:
    """Replace each probability by a count; if `symmetric`, in the lower triangle only."""
    (shot_counts, row), streams = np.empty((2, len(right))), np.empty(len(right), np.uint64)
    shot_counts.fill(shots)
    for i in range(first, len(left), step):
        size = i + 1 if symmetric else len(right)
        for j in range(size):
            streams[j] = mix_bits(mix_bits(seed + min(left[i], right[j])) + max(left[i], right[j]))
            row[j] = probabilities[i, j]
        draw_binomials(shot_counts[:size], row, streams, probabilities[i])


@njit(cache=True, nogil=True, error_model="numpy")
def draw_outcomes(
    probabilities: np.ndarray, ids: np.ndarray, shots: int, seed: np.uint64, first: int, step: int
) -> None:
    """Replace each distribution, on the last of the axes (row, basis, outcome), by counts."""
    row_count, basis_count, outcome_count = probabilities.shape
    distributions = probabilities.reshape(row_count * basis_count, outcome_count)
    batch_size = min(_BATCH_SIZE, len(distributions) // step + 1)
    for start in range(first * batch_size, len(distributions), step * batch_size):
        batch = distributions[start : start + batch_size]
        remaining_shots, remaining_mass, conditionals, counts = np.empty((4, len(batch)))
        states, streams = np.empty((2, len(batch)), np.uint64)
        for i in range(len(batch)):
            row, basis = divmod(start + i, basis_count)
            skipped_draws = np.uint64(basis * (outcome_count - 1))
            states[i] = mix_bits(seed + ids[row]) + GOLDEN_GAMMA * skipped_draws
            remaining_shots[i], remaining_mass[i] = shots, 1
        for outcome in range(outcome_count - 1):
            for i in range(len(batch)):
                states[i] += GOLDEN_GAMMA
                streams[i], mass = mix_bits(states[i]), batch[i, outcome]
                conditionals[i] = mass / remaining_mass[i] if mass < remaining_mass[i] else 1.0
                remaining_mass[i] -= mass
            draw_binomials(remaining_shots, conditionals, streams, counts)
            for i in range(len(batch)):
                batch[i, outcome] = counts[i]
                remaining_shots[i] -= counts[i]
        for i in range(len(batch)):
            batch[i, -1] = remaining_shots[i]
