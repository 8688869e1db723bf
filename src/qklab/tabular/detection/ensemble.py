"""One-class SVMs on one view, with a narrow kernel and scores in the log domain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.spatial.distance import pdist

from qklab.anomaly.dual import solve_dual
from qklab.kernels.registers import compute_distances
from qklab.utils.memory import partition_rows
from qklab.utils.threads import map_threads

# An SVM scores all but a fraction ν of its rows alike, and any threshold must fall among those.
_NU = 0.9
_MIN_SPREAD = 0.01
_MAX_MEDIAN_ROWS = 400
_CACHE_BYTES = 2**21
_MIN_EXPONENT = -600.0


@dataclass(frozen=True)
class Ensemble:
    """SVMs on the kernel k = exp(−gamma · metric) between feature vectors.

    `coefficients` has shape (support vector, member), and each column sums to 1. A member's
    distance is −log Σ αᵢ k(xᵢ, x) / decay, or its square root under "sqeuclidean". The score is the
    members' mean distance, scaled to 0 at the normal rows' median and 1 at their 95th percentile.
    """

    metric: str
    gamma: float
    decay: float
    support_vectors: np.ndarray
    coefficients: np.ndarray
    median: float = 0.0
    spread: float = 1.0

    @classmethod
    def fit(
        cls,
        metric: str,
        gamma: float,
        decay: float,
        features: np.ndarray,
        held_out_features: np.ndarray,
        normal_indices: np.ndarray,
        subsamples: Sequence[np.ndarray],
    ) -> tuple[Self, np.ndarray]:
        """Fit an SVM on each of `subsamples`. Also return every row's leave-one-out score."""
        coefficients = np.zeros((len(features), len(subsamples)))
        for member, indices in enumerate(subsamples):
            matrix = compute_distances(features[indices], features[indices], metric)
            matrix *= -gamma
            np.exp(matrix.clip(_MIN_EXPONENT / 10, out=matrix), out=matrix)
            support, alphas, _ = solve_dual(matrix, _NU)
            coefficients[indices[support], member] = alphas / alphas.sum()
        is_support = coefficients.any(axis=1)
        ensemble = cls(metric, gamma, decay, features[is_support], coefficients[is_support])
        excluded = np.where(is_support, is_support.cumsum() - 1, -1)
        distances = ensemble.compute_scores(held_out_features, excluded)
        # Among few rows the 95th percentile could be an outlier's own score.
        level = np.clip(1 - 3 / len(normal_indices), 0.75, 0.95)
        median, tail = np.quantile(distances[normal_indices], [0.5, level])
        spread = max(tail - median, _MIN_SPREAD)
        return replace(ensemble, median=median, spread=spread), (distances - median) / spread

    def compute_scores(
        self, features: np.ndarray, excluded: np.ndarray | None = None
    ) -> np.ndarray:
        """Higher is more anomalous. Row i ignores support vector `excluded[i]`, unless −1."""
        if excluded is None:
            excluded = np.full(len(features), -1)
        row_bytes = 8 * len(self.coefficients)
        blocks = partition_rows(len(features), row_bytes, _CACHE_BYTES)
        log_sums = map_threads(partial(self._compute_log_sums, features, excluded), blocks)
        distances = (-np.vstack(log_sums)).clip(0) / self.decay
        if self.metric == "sqeuclidean":
            distances = np.sqrt(distances)
        return (distances.mean(axis=1) - self.median) / self.spread

    def _compute_log_sums(
        self, features: np.ndarray, excluded: np.ndarray, block: slice
    ) -> np.ndarray:
        """Return log Σ αᵢ k(xᵢ, x) of shape (row, member)."""
        logs = compute_distances(features[block], self.support_vectors, self.metric)
        logs *= -self.gamma
        support_rows = np.flatnonzero(excluded[block] >= 0)
        vectors = excluded[block][support_rows]
        logs[support_rows, vectors] = -np.inf
        sums = np.empty((len(logs), self.coefficients.shape[1]))
        for member, alphas in enumerate(self.coefficients.T):
            # A single SVM uses every support vector, so its terms need no copy.
            terms = logs if sums.shape[1] == 1 else logs[:, alphas > 0]
            largest = terms.max(axis=1)
            terms -= largest[:, None]
            np.maximum(terms, _MIN_EXPONENT, out=terms)
            sums[:, member] = largest + np.log(np.exp(terms, out=terms) @ alphas[alphas > 0])
        sums[support_rows] -= np.log1p(-self.coefficients[vectors])
        return sums


def compute_median_distance(rows: np.ndarray, metric: str) -> float:
    """Return the median distance between different rows."""
    distances = pdist(rows[:: -(-len(rows) // _MAX_MEDIAN_ROWS)], metric)
    distances = distances[distances > 1e-18]
    return float(np.median(distances)) if len(distances) else 1.0
