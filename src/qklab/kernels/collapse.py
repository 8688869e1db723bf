"""The detection of a kernel that no longer tells near rows from distant ones."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

_MIN_ROWS, _PROBE_ROWS, _MAX_RANKED_ROWS = 20, 40, 200


class CollapsedKernelWarning(UserWarning):
    """The kernel's values are unrelated to the distances between rows, so a model learns noise."""


def diagnose_collapse(matrix: np.ndarray, angles: np.ndarray | None = None) -> str | None:
    """Return a description if `matrix` is close to the identity, or its rows' `angles` wrap."""
    row_count = len(matrix)
    if row_count < _MIN_ROWS:
        return None
    trace, probes = matrix.trace(), np.arange(0, row_count, -(-row_count // _PROBE_ROWS))
    if 0 <= matrix.sum() - trace < 0.05 * (row_count - 1) * trace:
        similarities = matrix[probes]
        similarities[np.arange(len(probes)), probes] = -np.inf
        if np.median(similarities.max(axis=1)) < 0.2 * trace / row_count:
            return "is close to the identity"
    if angles is None or np.abs(angles - angles[0]).max() <= 1.5:
        return None
    ranked = slice(None, None, -(-row_count // _MAX_RANKED_ROWS))
    correlation = _compute_rank_correlation(
        cdist(angles[probes], angles[ranked]), matrix[probes, ranked]
    )
    return "is unrelated to the distances between rows" if correlation < 0.2 else None


def _compute_rank_correlation(distances: np.ndarray, similarities: np.ndarray) -> float:
    """Return the median over probes of Spearman's correlation between closeness and similarity.

    It uses near and distant rows, so shot noise among the most similar ones does not lower it.
    """
    first, second = (rankdata(values, axis=1) for values in (-distances, similarities))
    for ranks in (first, second):
        ranks -= ranks.mean(axis=1, keepdims=True)
        ranks /= np.linalg.norm(ranks, axis=1, keepdims=True).clip(1e-9)
    return float(np.median((first * second).sum(axis=1)))
