"""The detector's model of the numeric columns: views, screening and one-class SVMs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from sklearn.neighbors import NearestNeighbors

from qklab.devices.device import Backend
from qklab.kernels.bound import BoundKernel
from qklab.kernels.registers import RegisterKernel, compute_distances
from qklab.tabular.detection.covariance import estimate_robust_covariance
from qklab.tabular.detection.ensemble import Ensemble, compute_median_distance
from qklab.tabular.detection.screening import ClusterLimit, compute_radii, find_highest, screen_rows
from qklab.tabular.detection.views import View, ViewSettings, compute_deviation, compute_range
from qklab.utils.seeds import derive_seed

_NEIGHBOR_COUNT = 5
_TRIMMED_FRACTION = 0.025


class KernelSettings(NamedTuple):
    """The detector's parameters that select its kernels."""

    kernel: str
    shots: int | None = None
    backend: Backend | None = None

    def bind_kernel(self, n_features: int, seed: int) -> BoundKernel | None:
        kernel = RegisterKernel(shots=self.shots, backend=self.backend)
        return kernel.bind(n_features, seed) if self.kernel == "quantum" else None


class ScorerSettings(NamedTuple):
    """The kernel is exp(−`decay`) at the median distance between training rows.

    `name` and `member_count` select the seeds, and so are part of the keys of stored counts.
    """

    name: str
    view: ViewSettings
    metric: str
    decay: float
    member_count: int = 1

    def derive_seed(self, seed: int, purpose: str) -> int:
        return derive_seed(derive_seed(seed, "ensemble", self.name, self.member_count), purpose)

    def fit_view(self, X: np.ndarray, seed: int) -> tuple[View, np.ndarray | None]:
        return View.fit(self.view, X, derive_seed(seed, "view", self.name))


@dataclass(frozen=True)
class Scorer:
    """A view, the kernel that measures its angles, and the SVMs on the measured features."""

    view: View
    kernel: BoundKernel | None
    kernel_seed: int
    ensemble: Ensemble


class MeasuredView:
    """The training rows' features in a view, with and without their own effect on the view."""

    def __init__(self, settings: ScorerSettings, X: np.ndarray, kernels: KernelSettings, seed: int):
        self.settings, self.kernel_seed = settings, settings.derive_seed(seed, "kernel")
        self.view, held_out_angles = settings.fit_view(X, seed)
        self.kernel = kernels.bind_kernel(X.shape[1], self.kernel_seed)
        angles = self.view.compute_angles(X)
        self.features = self.held_out_features = _measure_features(self.kernel, angles)
        if held_out_angles is not None:
            self.held_out_features = _measure_features(self.kernel, held_out_angles)
        self.gamma = settings.decay / compute_median_distance(angles, settings.metric)

    def fit_scorer(
        self, normal: np.ndarray, subsamples: Sequence[np.ndarray] = ()
    ) -> tuple[Scorer, np.ndarray]:
        """Fit one SVM on the rows `normal`, or one on each subsample. Also return all scores."""
        metric, decay = self.settings.metric, self.settings.decay
        subsamples = subsamples or [normal]
        ensemble, scores = Ensemble.fit(
            metric, self.gamma, decay, self.features, self.held_out_features, normal, subsamples
        )
        return Scorer(self.view, self.kernel, self.kernel_seed, ensemble), scores


def list_scorer_settings(novelty: bool, n_features: int) -> list[ScorerSettings]:
    """L1 distances in the first view sum small deviations in many columns.

    The whitened view overrules them for one extreme value or a broken correlation, and is linear up
    to the norm of a typical row. Anomalies among the training rows would stretch a range, and mask
    each other's broken correlations under a narrow kernel.
    """
    whitening = ViewSettings(compute_deviation, max(5, n_features**0.5), estimate_robust_covariance)
    if novelty:
        first = ScorerSettings("range", ViewSettings(compute_range, 4), "cityblock", 13)
    else:
        first = ScorerSettings("standard", ViewSettings(compute_deviation, 2.5), "cityblock", 13)
    return [first, ScorerSettings("whitened", whitening, "sqeuclidean", 6 if novelty else 2)]


@dataclass(frozen=True)
class NumericModel:
    """With aᵢ = asinh of scorer i's score, a row's is max(Σ weightsᵢ aᵢ, max aᵢ − margin).

    `normal_rows` are the training rows that screening kept.
    """

    scorers: list[Scorer]
    weights: np.ndarray
    margin: float
    normal_rows: np.ndarray
    cluster_limit: ClusterLimit | None = None

    @classmethod
    def fit(
        cls, X: np.ndarray, kernels: KernelSettings, novelty: bool, seed: int
    ) -> tuple[Self, np.ndarray]:
        """Also return each row's leave-one-out anomaly score."""
        first, whitened = (
            MeasuredView(settings, X, kernels, seed)
            for settings in list_scorer_settings(novelty, X.shape[1])
        )
        normal = trimmed = np.arange(len(X))
        clustered = np.arange(0)
        if not novelty:
            normal, clustered = screen_rows(first.features, first.settings.metric)
            # Screening misses broken correlations, so the whitened view omits its sparsest rows.
            features = whitened.features
            radii = compute_radii(compute_distances(features, features, whitened.settings.metric))
            trimmed = normal[~find_highest(radii, _TRIMMED_FRACTION)[normal]]
        fits = [first.fit_scorer(normal), whitened.fit_scorer(trimmed)]
        scorers, view_scores = zip(*fits, strict=True)
        model = cls(list(scorers), np.array([1.0, 0.0]), 0.45 if novelty else 0.65, X[normal])
        scores = model.combine_scores(view_scores)
        if not len(clustered):
            return model, scores
        limit = ClusterLimit.fit(scorers[0].ensemble, first.features, scores, clustered)
        return replace(model, cluster_limit=limit), limit.limit_scores(first.features, scores)

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        """Return the anomaly score of each new row."""
        features = [_measure_features(s.kernel, s.view.compute_angles(X)) for s in self.scorers]
        scores = self.combine_scores(
            [s.ensemble.compute_scores(f) for s, f in zip(self.scorers, features, strict=True)]
        )
        limit = self.cluster_limit
        return limit.limit_scores(features[0], scores) if limit else scores

    def compute_fractions(self, X: np.ndarray) -> np.ndarray:
        """Return each column's fraction of a row's squared deviation from its normal neighbors."""
        deviations = np.full(X.shape, 1e-300)
        count = min(_NEIGHBOR_COUNT, len(self.normal_rows) - 1)
        for scorer in self.scorers:
            normal, query = map(scorer.view.compute_coordinates, (self.normal_rows, X))
            nearest = NearestNeighbors(n_neighbors=count + 1).fit(normal).kneighbors(query)[1]
            is_training_row = (self.normal_rows[nearest[:, 0]] == X).all(axis=1, keepdims=True)
            neighbors = np.where(is_training_row, nearest[:, 1:], nearest[:, :-1])
            expected = sum(normal[indices] for indices in neighbors.T) / count
            deviations += (query - expected) ** 2 / compute_median_distance(normal, "sqeuclidean")
        return deviations / deviations.sum(axis=1, keepdims=True)

    def combine_scores(self, view_scores: Sequence[np.ndarray]) -> np.ndarray:
        scores = np.arcsinh(view_scores)
        return np.maximum(np.einsum("i,ij", self.weights, scores), scores.max(axis=0) - self.margin)


def _measure_features(kernel: BoundKernel | None, angles: np.ndarray) -> np.ndarray:
    return angles if kernel is None else kernel.embed(angles).vectors
