"""Recipe 1, the detector of release 0.1, which format 1 model files and its stored counts need."""

import numpy as np
from sklearn.covariance import ledoit_wolf

from qklab.anomaly.subsampling import draw_subsamples
from qklab.execution.dry_run import plan_costs
from qklab.tabular.detection.covariance import Covariance
from qklab.tabular.detection.imputation import Imputer
from qklab.tabular.detection.numeric import (
    KernelSettings,
    MeasuredView,
    NumericModel,
    Scorer,
    ScorerSettings,
    list_scorer_settings,
)
from qklab.tabular.detection.screening import find_highest
from qklab.tabular.detection.views import ViewSettings, compute_range
from qklab.utils.cost import metered


def _compute_mean_deviation(deviations: np.ndarray, limit: float) -> float:
    return np.abs(deviations / len(deviations)).sum()


def _estimate_covariance(X: np.ndarray) -> Covariance:
    matrix, shrinkage = ledoit_wolf(X)
    return Covariance(matrix, X.mean(axis=0), np.full(len(X), (1 - shrinkage) / len(X)))


_VIEWS = {
    "range": ViewSettings(compute_range, 4, is_rotated=True),
    "bounded": ViewSettings(_compute_mean_deviation, 2, is_rotated=True, squash="arctan"),
    "whitened": ViewSettings(_compute_mean_deviation, 2, _estimate_covariance),
}
_SCORERS = [ScorerSettings(name, view, "sqeuclidean", 16, 4) for name, view in _VIEWS.items()]
_SCREENS = [settings._replace(member_count=32) for settings in _SCORERS[:2]]


def has_recipe_1_counts(X: np.ndarray, kernels: KernelSettings, novelty: bool, seed: int) -> bool:
    """Return whether the device's store has counts of the rows X under recipe 1 alone."""
    if kernels.backend is None or not X.size:
        return False
    X = Imputer.fit(X).fill_rows(X)

    def is_stored(settings: ScorerSettings) -> bool:
        angles, counts = settings.fit_view(X, seed)[0].compute_angles(X), []
        for purpose in ("kernel", "never stored"):
            with plan_costs(), metered() as meter:
                kernel = kernels.bind_kernel(X.shape[1], settings.derive_seed(seed, purpose))
                assert kernel is not None
                kernel.embed(angles)
            counts.append(meter.cost.circuits)
        return counts[0] < counts[1]

    current = list_scorer_settings(novelty, X.shape[1])[0]
    return any(map(is_stored, (_SCORERS[0], _SCREENS[0]))) and not is_stored(current)


def fit_recipe_1(
    X: np.ndarray, kernels: KernelSettings, novelty: bool, seed: int
) -> tuple[NumericModel, np.ndarray]:
    """Return what `NumericModel.fit` does."""

    def fit_scorer(settings: ScorerSettings, *sizes: int) -> tuple[Scorer, np.ndarray]:
        rng = np.random.default_rng(settings.derive_seed(seed, "subsamples"))
        subsamples = draw_subsamples(rng, len(normal), settings.member_count, *sizes)
        view = MeasuredView(settings, X, kernels, seed)
        return view.fit_scorer(normal, [normal[subsample] for subsample in subsamples])

    normal = np.arange(len(X))
    if not novelty:
        scores = np.arcsinh([fit_scorer(settings, 3, 12)[1] for settings in _SCREENS]).sum(axis=0)
        normal = normal[~find_highest(scores)]
    sizes = [max(2, int(fraction * len(normal))) for fraction in (0.75, 0.95)]
    scorers, view_scores = zip(*(fit_scorer(s, *sizes) for s in _SCORERS), strict=True)
    weights, margin = ([2, 1, 0], 1) if novelty else ([1, 2, 0], 2)
    model = NumericModel(list(scorers), np.divide(weights, 3), margin, X[normal])
    return model, model.combine_scores(view_scores)
