"""The exclusion of outlier candidates from the training rows, and the clusters among them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from qklab.kernels.registers import compute_distances
from qklab.tabular.detection.ensemble import Ensemble

_CANDIDATE_FRACTION = 0.15
# A row's radius holds this fraction of the rows, and at least this count.
_RADIUS_FRACTION, _MIN_RADIUS_COUNT = 0.06, 12
# A mode is minor if the median row's mode is at least this many times as large.
_MIN_SIZE_RATIO = 4
_NEIGHBOR_COUNT = 5
# Two candidates are linked if they are this much closer to each other than to the normal rows.
_DISTANCE_RATIO = 0.4
_TAIL_FRACTIONS = np.array([0.5, 0.05])  # the two points that fit an exponential tail
_FALSE_ROWS_PER_CLUSTER_ROW = 0.01


@dataclass(frozen=True)
class ClusterLimit:
    """Ranks rows near a minor cluster above the normal rows, but below isolated anomalies.

    Such a cluster may be a repeated anomaly or a rare kind of normal row. `ensemble` scores the
    distance from the clusters. One normal row is expected above `score` for every 100 cluster rows.
    The methods take `scores` as the inverse hyperbolic sine of that unit.
    """

    ensemble: Ensemble
    score: float

    @classmethod
    def fit(
        cls, ensemble: Ensemble, features: np.ndarray, scores: np.ndarray, indices: np.ndarray
    ) -> Self:
        uniform = np.full((len(indices), 1), 1 / len(indices))
        clusters = replace(ensemble, support_vectors=features[indices], coefficients=uniform)
        radius = clusters.compute_scores(features[indices]).max() * clusters.spread
        quantiles = np.quantile(np.sinh(np.delete(scores, indices)), 1 - _TAIL_FRACTIONS)
        tail = np.polynomial.Polynomial.fit(np.log(_TAIL_FRACTIONS), quantiles, 1)
        score = tail(np.log(_FALSE_ROWS_PER_CLUSTER_ROW * len(indices) / len(scores)))
        return cls(replace(clusters, median=clusters.median + radius), score)

    def limit_scores(self, features: np.ndarray, scores: np.ndarray) -> np.ndarray:
        limits = self.score + self.ensemble.compute_scores(features).clip(0)
        return np.minimum(scores, np.arcsinh(limits + 0.01 * scores))  # the last term breaks ties


def find_highest(scores: np.ndarray, fraction: float = _CANDIDATE_FRACTION) -> np.ndarray:
    """Return a mask of the `fraction` of `scores` that are highest."""
    return scores.argsort(kind="stable").argsort() >= len(scores) - int(fraction * len(scores))


def compute_radii(distances: np.ndarray, fraction: float = _RADIUS_FRACTION) -> np.ndarray:
    """Return each row's distance to its k-th nearest neighbor, an inverse of its density."""
    count = distances.shape[1]
    rank = max(int(fraction * count), min(_MIN_RADIUS_COUNT, count // 4)) + 1
    return np.array([np.partition(row, rank)[rank] for row in distances])


def screen_rows(features: np.ndarray, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the normal rows, and of the outlier candidates in minor clusters.

    The candidates have the lowest density. A minor mode adds nothing to the density of its own
    rows, so that anomalies cannot mask each other. The modes are the components of the graph that
    links two rows if each is among the other's nearest 3%.
    """
    distances = compute_distances(features, features, metric)
    radii = compute_radii(distances)
    is_candidate = find_highest(radii)
    is_neighbor = distances <= compute_radii(distances, _RADIUS_FRACTION / 2)
    modes = connected_components(csr_array(is_neighbor & is_neighbor.T), directed=False)[1]
    sizes = np.bincount(modes)
    max_size = max(np.median(sizes[modes]) / _MIN_SIZE_RATIO, _RADIUS_FRACTION * len(radii))
    max_radius, neighbor_counts = radii[~is_candidate].max(), is_neighbor.sum(axis=0)
    for mode in np.flatnonzero((sizes > _NEIGHBOR_COUNT) & (sizes <= max_size)):
        # A row at the mode's edge is nobody's neighbor, but most of its own are in the mode.
        is_member = 2 * is_neighbor[modes == mode].sum(axis=0) > neighbor_counts
        outer_distances = np.where(is_member, np.inf, distances[is_member])
        is_candidate[is_member] |= compute_radii(outer_distances) > max_radius
    candidates, is_clustered = np.flatnonzero(is_candidate), np.zeros(len(radii), bool)
    distances = distances[candidates]
    for cluster in _find_clusters(distances[:, is_candidate], distances[:, ~is_candidate]):
        rows = candidates[cluster]
        is_candidate[rows] = is_clustered[rows] = len(rows) <= max_size
    return np.flatnonzero(~is_candidate), np.flatnonzero(is_clustered)


def _find_clusters(distances: np.ndarray, normal_distances: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each cluster of candidates that lies apart from the normal rows.

    The arguments have shapes (candidate, candidate) and (candidate, normal row). This is DBSCAN
    with a radius for each row, so it finds tight and diffuse clusters alike.
    """
    if min(normal_distances.shape) <= _NEIGHBOR_COUNT:
        return []
    radii = _DISTANCE_RATIO * np.partition(normal_distances, _NEIGHBOR_COUNT)[:, _NEIGHBOR_COUNT]
    is_linked = distances < np.minimum.outer(radii, radii)
    core = np.flatnonzero(is_linked.sum(axis=1) > _NEIGHBOR_COUNT)
    count, labels = connected_components(is_linked[np.ix_(core, core)], directed=False)
    return [np.flatnonzero(is_linked[core[labels == k]].any(axis=0)) for k in range(count)]
