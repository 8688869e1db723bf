"""The detector's model of the numeric columns: views, screening and one-class SVMs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from sklearn.neighbors import NearestNeighbors

from qklab.devices.device import Backend
from qklab.kernels.bound import BoundKernel, MeasuredKernel
from qklab.kernels.registers import RegisterKernel, compute_distances
from qklab.kernels.stored_counts import check_stored_counts
from qklab.tabular.detection.ensemble import Ensemble, compute_median_distance
from qklab.tabular.detection.recipes import EnsembleSettings, get_recipe
from qklab.tabular.detection.screening import (
    ClusterLimit,
    compute_radii,
    find_highest,
    screen_rows,
)
from qklab.tabular.detection.views import View
from qklab.utils.seeds import derive_seed

_NEIGHBOR_COUNT = 5


@dataclass(frozen=True)
class Scorer:
    """A view, the kernel that measures its angles, and the SVMs on the measured features.

    With no `kernel` the features are the angles.
    """

    view: View
    kernel: BoundKernel | None
    kernel_seed: int
    ensemble: Ensemble


class _MeasuredView(NamedTuple):
    """The training rows' features in a view, with and without their own effect on the view."""

    settings: EnsembleSettings
    view: View
    kernel: BoundKernel | None
    features: np.ndarray
    held_out_features: np.ndarray
    median_distance: float


@dataclass(frozen=True)
class KernelSettings:
    """The detector's parameters that select its kernels."""

    is_quantum: bool
    shots: int | None
    backend: Backend | None = None

    def bind_kernel(self, metric: str, n_features: int, seed: int) -> BoundKernel | None:
        if not self.is_quantum:
            return None
        kernel = RegisterKernel(metric=metric, shots=self.shots, backend=self.backend)
        return kernel.bind(n_features, seed)


@dataclass(frozen=True)
class NumericModel:
    """`Recipe` gives the formula. `normal_rows` are the training rows that screening kept."""

    scorers: list[Scorer]
    weights: np.ndarray
    margin: float
    normal_rows: np.ndarray
    cluster_limit: ClusterLimit | None = None

    @classmethod
    def fit(
        cls,
        X: np.ndarray,
        kernels: KernelSettings,
        version: int,
        novelty: bool,
        contamination: float,
        seed: int,
    ) -> tuple[Self, np.ndarray]:
        """Also return each row's leave-one-out anomaly score."""
        recipe = get_recipe(version, novelty, X.shape[1])
        if version != 1 and kernels.backend is not None:
            _check_recipe_1_counts(kernels, X.shape[1], seed)

        def measure_view(settings: EnsembleSettings) -> _MeasuredView:
            view_seed = derive_seed(seed, "view", settings.view_name)
            view, held_out_angles = View.fit(settings.view, X, view_seed)
            kernel_seed = _derive_seeds(seed, settings)[1]
            kernel = kernels.bind_kernel(settings.metric, X.shape[1], kernel_seed)
            angles = view.compute_angles(X)
            features = held_out = _measure_features(kernel, angles)
            if held_out_angles is not None:
                held_out = _measure_features(kernel, held_out_angles)
            distance = compute_median_distance(angles, settings.metric)
            return _MeasuredView(settings, view, kernel, features, held_out, distance)

        def fit_scorer(measured: _MeasuredView) -> tuple[Scorer, np.ndarray]:
            settings, view, kernel, features, held_out, distance = measured
            ensemble_seed, kernel_seed = _derive_seeds(seed, settings)
            indices = normal_indices
            if settings.is_trimmed:
                radii = compute_radii(compute_distances(features, features, settings.metric))
                indices = indices[~find_highest(radii, 0.025)[indices]]
            ensemble, scores = Ensemble.fit(
                settings, features, held_out, indices, distance, ensemble_seed
            )
            return Scorer(view, kernel, kernel_seed, ensemble), scores

        views = list(map(measure_view, recipe.ensembles))
        features, metric = views[0].features, views[0].settings.metric
        normal_indices, cluster_indices = np.arange(len(X)), np.arange(0)
        if recipe.screens:
            screen_scores = [fit_scorer(measure_view(screen))[1] for screen in recipe.screens]
            normal_indices = np.flatnonzero(~find_highest(np.arcsinh(screen_scores).sum(axis=0)))
        elif not novelty:
            normal_indices, cluster_indices = screen_rows(features, metric)
        scorers, view_scores = zip(*map(fit_scorer, views), strict=True)
        weights = np.array(recipe.weights, float)
        model = cls(list(scorers), weights, recipe.margin, X[normal_indices])
        scores = model._combine_scores(view_scores)
        if not len(cluster_indices):
            return model, scores
        limit = ClusterLimit.fit(scorers[0].ensemble, features, scores, cluster_indices)
        return replace(model, cluster_limit=limit), limit.limit_scores(features, scores)

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        """Return the anomaly score of each new row."""
        features = [_measure_features(s.kernel, s.view.compute_angles(X)) for s in self.scorers]
        scores = self._combine_scores(
            [s.ensemble.compute_scores(f) for s, f in zip(self.scorers, features, strict=True)]
        )
        limit = self.cluster_limit
        return limit.limit_scores(features[0], scores) if limit else scores

    def compute_shares(self, X: np.ndarray) -> np.ndarray:
        """Return each column's share of a row's squared deviation from its nearest normal rows."""
        deviations = np.full(X.shape, 1e-300)
        count = min(_NEIGHBOR_COUNT, len(self.normal_rows) - 1)
        for scorer in self.scorers:
            reference, query = map(scorer.view.compute_coordinates, (self.normal_rows, X))
            nearest = NearestNeighbors(n_neighbors=count + 1).fit(reference).kneighbors(query)[1]
            is_own = (self.normal_rows[nearest[:, 0]] == X).all(axis=1, keepdims=True)
            neighbors = np.where(is_own, nearest[:, 1:], nearest[:, :-1])
            expected = sum(reference[indices] for indices in neighbors.T) / count
            deviations += (query - expected) ** 2 / compute_median_distance(
                reference, "sqeuclidean"
            )
        return deviations / deviations.sum(axis=1, keepdims=True)

    def _combine_scores(self, view_scores: Sequence[np.ndarray]) -> np.ndarray:
        scores = np.arcsinh(view_scores)
        return np.maximum(np.einsum("i,ij", self.weights, scores), scores.max(axis=0) - self.margin)


def _measure_features(kernel: BoundKernel | None, angles: np.ndarray) -> np.ndarray:
    return angles if kernel is None else kernel.embed(angles).vectors


def _derive_seeds(seed: int, settings: EnsembleSettings) -> tuple[int, int]:
    """Return the seeds of the subsamples and of the kernel, which is part of the store key."""
    ensemble_seed = derive_seed(seed, "ensemble", settings.view_name, settings.member_count)
    return ensemble_seed, derive_seed(ensemble_seed, "kernel")


def _check_recipe_1_counts(kernels: KernelSettings, n_features: int, seed: int) -> None:
    recipe = get_recipe(1, False, n_features)
    for settings in (recipe.screens[0], recipe.ensembles[0]):
        kernel = kernels.bind_kernel(settings.metric, n_features, _derive_seeds(seed, settings)[1])
        assert isinstance(kernel, MeasuredKernel)
        check_stored_counts(kernel.request, kernel.settings, "recipe=1", "another random_state")
