"""The exclusion of suspect training rows, and the dense clusters among them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from qklab.kernels.registers import compute_distances
from qklab.tabular.detection.ensemble import Ensemble
from qklab.utils.memory import partition_rows
from qklab.utils.threads import map_threads

_SUSPECT_SHARE = 0.15
# A row's radius holds more rows than a cluster of anomalies can: this multiple of `contamination`,
# but at least this share and this count of the rows.
_RADIUS_MULTIPLE, _MIN_RADIUS_SHARE, _MIN_RADIUS_COUNT = 1.2, 0.06, 12
_CACHE_BYTES = 2**21
_NEIGHBOR_COUNT = 5
# Two suspects are linked if they are this much closer to each other than to the normal rows.
_DISTANCE_RATIO = 0.4
# The tail ends this many times the distance between two quantiles beyond the higher one.
_TAIL_LEVELS, _TAIL_LENGTH = (0.9, 0.97), 2


@dataclass(frozen=True)
class ClusterLimit:
    """Ranks rows near a small cluster above the normal rows, but below isolated anomalies.

    Such a cluster may be a repeated anomaly or a rare kind of normal row. `ensemble` scores the
    distance from the clusters, and `score` is where the tail of all other rows ends. The
    methods take `scores` as the inverse hyperbolic sine of that unit.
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
        low, high = np.quantile(np.sinh(np.delete(scores, indices)), _TAIL_LEVELS)
        return cls(
            replace(clusters, median=clusters.median + radius), high + _TAIL_LENGTH * (high - low)
        )

    def limit_scores(self, features: np.ndarray, scores: np.ndarray) -> np.ndarray:
        limits = self.score + self.ensemble.compute_scores(features).clip(0)
        return np.minimum(scores, np.arcsinh(limits + 0.01 * scores))  # the last term breaks ties


def split_suspects(
    scores: np.ndarray, share: float = _SUSPECT_SHARE
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted indices of the normal rows, and those of the highest `scores`."""
    order, count = scores.argsort(kind="stable"), len(scores) - int(share * len(scores))
    return np.sort(order[:count]), order[count:]


def compute_radii(features: np.ndarray, metric: str, contamination: float) -> np.ndarray:
    """Return each row's distance to its k-th nearest neighbor, an inverse of its density."""
    row_count = len(features)
    share = max(_RADIUS_MULTIPLE * contamination, _MIN_RADIUS_SHARE)
    rank = max(int(share * row_count), min(_MIN_RADIUS_COUNT, row_count // 4)) + 1

    def compute_block(block: slice) -> np.ndarray:
        distances = compute_distances(features[block], features, metric)
        distances.partition(rank)
        return distances[:, rank].copy()

    blocks = partition_rows(row_count, 8 * row_count, _CACHE_BYTES)
    return np.concatenate(map_threads(compute_block, blocks))


def screen_rows(
    features: np.ndarray, metric: str, contamination: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the normal rows, and of the suspects that form small clusters.

    The suspects have the lowest density. A cluster of them larger than `contamination` is normal.
    """
    normal, suspects = split_suspects(compute_radii(features, metric, contamination))
    distances = compute_distances(features[suspects], features, metric)
    is_normal, is_small = np.zeros((2, len(suspects)), bool)
    for cluster in _find_clusters(distances[:, suspects], distances[:, normal]):
        (is_normal if len(cluster) > contamination * len(features) else is_small)[cluster] = True
    return np.union1d(normal, suspects[is_normal]), suspects[is_small & ~is_normal]


def _find_clusters(suspect_distances: np.ndarray, normal_distances: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each cluster of suspects that lies apart from the normal rows.

    The arguments have shapes (suspect, suspect) and (suspect, normal row). This is DBSCAN with a
    radius for each row, so it finds tight and diffuse clusters alike.
    """
    if len(suspect_distances) <= _NEIGHBOR_COUNT:
        return []
    radii = _DISTANCE_RATIO * np.partition(normal_distances, _NEIGHBOR_COUNT)[:, _NEIGHBOR_COUNT]
    is_linked = suspect_distances < np.minimum.outer(radii, radii)
    core = np.flatnonzero(is_linked.sum(axis=1) > _NEIGHBOR_COUNT)
    count, labels = connected_components(is_linked[np.ix_(core, core)], directed=False)
    return [np.flatnonzero(is_linked[core[labels == k]].any(axis=0)) for k in range(count)]
