"""The limit that keeps a few extreme values from inflating a column's scale."""

import numpy as np

MAX_VALUE = 1e300
_MAX_DEVIATION_RATIO = 10


def compute_deviation_limit(deviations: np.ndarray, center: float) -> float:
    """Return ten times the 90th percentile of the nonzero |deviations|, or 0 if there is none."""
    magnitudes = np.abs(deviations)
    magnitudes = magnitudes[magnitudes > 1e-14 * abs(center)]
    if not len(magnitudes):
        return 0.0
    rank = int(0.9 * (len(magnitudes) - 1))  # `np.quantile` takes ten times as long
    return _MAX_DEVIATION_RATIO * np.partition(magnitudes, rank)[rank]


def replace_extremes(X: np.ndarray) -> np.ndarray:
    """Return X with its column's median in place of each value beyond the deviation limit."""
    X = X.astype(float).clip(-MAX_VALUE, MAX_VALUE)
    medians = np.sort(X, axis=0)[len(X) // 2]
    deviations = X - medians
    limits = np.array(list(map(compute_deviation_limit, deviations.T, medians)))
    return np.where(np.abs(deviations) > limits, medians, X)
