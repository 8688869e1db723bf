"""Closed forms of the phase-estimation circuits, tested against Qiskit's simulation."""

import numpy as np
from numpy.typing import ArrayLike

from qklab.circuits.partial_swap import compute_swap_schedule
from qklab.circuits.phase_estimation import Amplitude, compute_bin_amplitudes
from qklab.utils.memory import partition_rows

# The sine window reads a bin further than this from the phase with probability below 1e-12.
_MAX_BIN_DISTANCE = 4096


def compute_bin_amplitude(phases: np.ndarray, bins: ArrayLike, clock_bits: int) -> np.ndarray:
    """Return the amplitude of `bins` on a sine-window clock, for eigenvectors of `phases`."""
    offsets, envelope = _compute_envelope(phases, bins, clock_bits)
    return envelope * np.exp(1j * np.pi * offsets * (1 - 2.0**-clock_bits))


def compute_bin_probability(phases: np.ndarray, bins: ArrayLike, clock_bits: int) -> np.ndarray:
    return _compute_envelope(phases, bins, clock_bits)[1] ** 2


def _compute_envelope(
    phases: np.ndarray, bins: ArrayLike, bits: int
) -> tuple[np.ndarray, np.ndarray]:
    size = 2**bits
    offsets = phases * size - np.asarray(bins)
    offsets -= size * np.rint(offsets / size)
    below, above = (np.sinc(x) / np.sinc(x / size) for x in (offsets - 0.5, offsets + 0.5))
    return offsets, (below + above) / np.sqrt(2)


def list_nearby_bins(phases: np.ndarray, clock_bits: int, radius: int) -> np.ndarray:
    """Return for each phase a row of the bins within `radius` of it, or of all bins."""
    radius = min(radius, 2 ** (clock_bits - 1))
    nearest = np.rint(phases * 2**clock_bits).astype(np.int64)
    return (nearest[:, None] + np.arange(-radius, radius)) % 2**clock_bits


def compute_filter_response(
    phases: np.ndarray, amplitude: Amplitude, clock_bits: int
) -> np.ndarray:
    """Return the gain of a post-selected `build_spectral_filter` on each eigenvector."""
    response = np.empty(len(phases))
    for block in partition_rows(len(phases), 16 * min(2**clock_bits, 2 * _MAX_BIN_DISTANCE), 2**22):
        bins = list_nearby_bins(phases[block], clock_bits, _MAX_BIN_DISTANCE)
        probabilities = compute_bin_probability(phases[block, None], bins, clock_bits)
        response[block] = np.sum(
            probabilities * compute_bin_amplitudes(amplitude, bins, clock_bits), axis=1
        )
    return response


def compute_swap_weights(
    spectrum: np.ndarray, time: float, bins: np.ndarray, clock_bits: int, copies: int
) -> np.ndarray:
    """Return the probability of each bin and eigenvector of ρ after `swap_phase_estimation`.

    The sine window is a sum of two product states, and the swaps and the Fourier transform act
    bit by bit. So a bin costs O(clock_bits × len(spectrum)), whatever the number of copies.
    """
    size = 2**clock_bits
    modes = np.array([0.5, -0.5])
    starts = np.sign(modes) * np.exp(1j * np.pi * modes / size) / (1j * np.sqrt(2))
    # The axes are the ket's mode, the bra's mode, the bin and the eigenvector.
    weights = np.outer(starts, starts.conj())[:, :, None, None] * spectrum
    for bit, (count, angle) in enumerate(compute_swap_schedule(time, clock_bits, copies)):
        turns = (modes[:, None] - bins) * 2**bit / size % 1
        ket = np.exp(2j * np.pi * turns)[:, None, :, None]
        bra = ket.conj().swapaxes(0, 1)
        # Logarithms keep the powers accurate when the angle is tiny and the count is huge.
        with np.errstate(divide="ignore"):
            damping = np.log1p(-(1 - spectrum**2) * np.sin(angle) ** 2) / 2
            retention = np.exp(count * np.log1p(-(np.sin(angle) ** 2)))
        rotation = np.arctan2(spectrum * np.sin(angle), np.cos(angle))
        one_side = np.exp(count * damping + 1j * count * rotation)
        both = (
            retention * weights + (1 - retention) * weights.sum(axis=-1, keepdims=True) * spectrum
        )
        weights = (weights * (1 + ket * one_side + bra * one_side.conj()) + ket * bra * both) / 4
    return np.maximum(weights.sum(axis=(0, 1)).real, 0)
