"""Eigenvalues from qPCA's histogram, and the test of whether the clock has resolved them.

An eigenvalue of ρ is both a peak's position and its weight. A peak whose weight exceeds its
position holds several eigenvectors, and a readout of it would be a mixture of them.
"""

from dataclasses import dataclass

import numpy as np

_PEAK_RADIUS = 2  # A peak keeps 99.6% of its weight within this many bins.
_MIN_BIN = 6
_MAX_LEAKAGE = 1e-3
# Eigenvalues that share a peak this high agree to six digits, and count as equal.
_DEGENERATE_BIN = 2**20


class UnresolvedSpectrumError(ValueError):
    """The clock cannot separate the requested eigenvalues."""


@dataclass(frozen=True)
class Peaks:
    """One bin for each component, repeated where an eigenvalue is.

    `gap` is the relative distance to the next eigenvalue. `splits_eigenspace` is whether the
    last one's multiplicity exceeds its entries in `bins`.
    """

    bins: list[int]
    repeated: set[int]
    gap: float
    splits_eigenspace: bool


def find_peaks(
    bins: np.ndarray, counts: np.ndarray, counts_per_bin: float, count: int
) -> Peaks | None:
    """Return the `count` largest eigenvalues, or `None` if any of them is unresolved.

    `bins` ascend, and a simple eigenvalue at bin k is expected `counts_per_bin` × k times.
    """
    starts = np.searchsorted(bins, bins - _PEAK_RADIUS)
    ends = np.searchsorted(bins, bins + _PEAK_RADIUS, side="right")
    totals = np.append(np.cumsum(counts[::-1], dtype=np.longdouble)[::-1], 0)
    is_candidate = totals[starts] - totals[ends] > 0.5 * counts_per_bin * bins
    peak_bins: list[int] = []
    repeated: set[int] = set()
    for index in np.flatnonzero(is_candidate)[::-1]:
        window = slice(starts[index], ends[index])
        if index != starts[index] + counts[window].argmax():
            continue
        peak, weight = int(bins[index]), float(counts[window].sum())
        if len(peak_bins) >= count:
            return Peaks(
                peak_bins[:count], repeated, 1 - peak / peak_bins[-1], len(peak_bins) > count
            )
        if peak < _MIN_BIN:
            return None
        multiplicity = weight / (counts_per_bin * (bins[window] @ (counts[window] / weight)))
        repeat_count = max(1, round(multiplicity)) if peak >= _DEGENERATE_BIN else 1
        distances = np.abs(bins - peak).astype(float)
        is_distant = distances > _PEAK_RADIUS
        leakage = (
            counts[is_distant]
            @ (8 / np.pi**2 / (4 * distances[is_distant] ** 2 - 1) ** 2)
            / counts[index]
        )
        if (
            abs(multiplicity / repeat_count - 1) > 0.05 + 4 / np.sqrt(weight)
            or leakage > _MAX_LEAKAGE
        ):
            return None
        peak_bins += [peak] * repeat_count
        if repeat_count > 1:
            repeated.add(peak)
    return (
        Peaks(peak_bins[:count], repeated, 1.0, len(peak_bins) > count)
        if len(peak_bins) >= count
        else None
    )
