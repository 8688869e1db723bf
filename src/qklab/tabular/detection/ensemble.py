"""One-class SVMs on one view, with a narrow kernel and scores in the log domain."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.spatial.distance import pdist

from qklab.anomaly.dual import solve_dual
from qklab.anomaly.subsampling import draw_subsamples
from qklab.kernels.registers import compute_distances
from qklab.tabular.detection.recipes import EnsembleSettings
from qklab.utils.memory import partition_rows
from qklab.utils.seeds import derive_seed
from qklab.utils.threads import map_threads

# An SVM scores all but a share ν of its rows alike, and any threshold must fall among those.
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
        settings: EnsembleSettings,
        features: np.ndarray,
        held_out_features: np.ndarray,
        normal_indices: np.ndarray,
        median_distance: float,
        seed: int,
    ) -> tuple[Self, np.ndarray]:
        """Fit on the rows `normal_indices`. Also return every row's leave-one-out score."""
        gamma, normal_count = settings.decay / median_distance, len(normal_indices)
        smallest, largest = (
            max(2, size if isinstance(size, int) else int(size * normal_count))
            for size in settings.sizes
        )
        rng = np.random.default_rng(derive_seed(seed, "subsamples"))
        subsamples = draw_subsamples(rng, normal_count, settings.member_count, smallest, largest)
        coefficients = np.zeros((len(features), len(subsamples)))
        for member, subsample in enumerate(subsamples):
            indices = normal_indices[subsample]
            matrix = compute_distances(features[indices], features[indices], settings.metric)
            matrix *= -gamma
            np.exp(matrix.clip(_MIN_EXPONENT / 10, out=matrix), out=matrix)
            support, alphas, _ = solve_dual(matrix, _NU)
            coefficients[indices[support], member] = alphas / alphas.sum()
        is_support = coefficients.any(axis=1)
        ensemble = cls(
            settings.metric, gamma, settings.decay, features[is_support], coefficients[is_support]
        )
        own_indices = np.where(is_support, is_support.cumsum() - 1, -1)
        distances = ensemble.compute_scores(held_out_features, own_indices)
        # Among few rows the 95th percentile could be an outlier's own score.
        level = np.clip(1 - 3 / normal_count, 0.75, 0.95)
        median, tail = np.quantile(distances[normal_indices], [0.5, level])
        spread = max(tail - median, _MIN_SPREAD)
        return replace(ensemble, median=median, spread=spread), (distances - median) / spread

    def compute_scores(
        self, features: np.ndarray, own_indices: np.ndarray | None = None
    ) -> np.ndarray:
        """Higher is more anomalous. Row i ignores support vector `own_indices[i]`, unless −1."""
        if own_indices is None:
            own_indices = np.full(len(features), -1)
        row_bytes = 8 * len(self.coefficients)
        blocks = partition_rows(len(features), row_bytes, _CACHE_BYTES)
        log_sums = map_threads(partial(self._compute_log_sums, features, own_indices), blocks)
        distances = (-np.vstack(log_sums)).clip(0) / self.decay
        if self.metric == "sqeuclidean":
            distances = np.sqrt(distances)
        return (distances.mean(axis=1) - self.median) / self.spread

    def _compute_log_sums(
        self, features: np.ndarray, own_indices: np.ndarray, block: slice
    ) -> np.ndarray:
        """Return log Σ αᵢ k(xᵢ, x) of shape (row, member), with one exponential for each i."""
        logs = compute_distances(features[block], self.support_vectors, self.metric)
        logs *= -self.gamma
        support_rows = np.flatnonzero(own_indices[block] >= 0)
        own = own_indices[block][support_rows]
        logs[support_rows, own] = -np.inf
        largest = logs.max(axis=1, keepdims=True)
        logs -= largest
        terms = np.maximum(logs, _MIN_EXPONENT)
        sums = np.log(np.exp(terms, out=terms) @ self.coefficients)
        # A member's sum underflows if all its vectors are much farther than the nearest one.
        has_underflow = sums < _MIN_EXPONENT + 40
        for member in np.flatnonzero(has_underflow.any(axis=0)):
            rows, vectors = has_underflow[:, member], self.coefficients[:, member] > 0
            terms = logs[np.ix_(rows, vectors)] + np.log(self.coefficients[vectors, member])
            sums[rows, member] = np.logaddexp.reduce(terms, axis=1)
        sums[support_rows] -= np.log1p(-self.coefficients[own])
        return sums + largest


def compute_median_distance(rows: np.ndarray, metric: str) -> float:
    """Return the median distance between different rows."""
    distances = pdist(rows[:: -(-len(rows) // _MAX_MEDIAN_ROWS)], metric)
    distances = distances[distances > 1e-18]
    return float(np.median(distances)) if len(distances) else 1.0
