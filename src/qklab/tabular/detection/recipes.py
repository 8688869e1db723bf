"""The detector's fixed settings. Format 1 model files and their stored counts need recipe 1."""

from typing import NamedTuple

from qklab.tabular.detection.views import ViewSettings


class EnsembleSettings(NamedTuple):
    """`member_count` SVMs on subsamples whose sizes lie in `sizes`: shares if floats, else counts.

    The kernel is exp(−`decay`) at the median distance between training rows. With `is_trimmed`,
    the SVMs also omit the rows of lowest density in this view: half of the `contamination`.
    """

    view_name: str
    view: ViewSettings
    metric: str
    decay: float
    member_count: int = 1
    sizes: tuple[float, float] = (1.0, 1.0)
    is_trimmed: bool = False


class Recipe(NamedTuple):
    """The ensembles that score, and those that screen the training rows in recipe 1.

    With aᵢ the inverse hyperbolic sine of ensemble i's score, a row's anomaly score is
    max(Σ weightsᵢ aᵢ, max aᵢ − margin).
    """

    screens: tuple[EnsembleSettings, ...]
    ensembles: tuple[EnsembleSettings, ...]
    weights: tuple[float, ...]
    margin: float


def get_recipe(version: int, novelty: bool, n_features: int) -> Recipe:
    if version == 1:
        views = {
            "range": ViewSettings("range", 4, "arcsinh", "rotate"),
            "bounded": ViewSettings("mean_deviation", 2, "arctan", "rotate"),
            "whitened": ViewSettings("mean_deviation", 2, "arcsinh", "whiten"),
        }
        ensembles = tuple(
            EnsembleSettings(name, view, "sqeuclidean", 16, 4, (0.75, 0.95))
            for name, view in views.items()
        )
        if novelty:
            return Recipe((), ensembles, (2 / 3, 1 / 3, 0), 1)
        screens = tuple(e._replace(member_count=32, sizes=(3, 12)) for e in ensembles[:2])
        return Recipe(screens, ensembles, (1 / 3, 2 / 3, 0), 2)

    # L1 distances sum small deviations in many columns. The whitened view overrules them for one
    # extreme value or a broken correlation, and is linear up to the norm of a typical row.
    whitening = ViewSettings(
        "standard_deviation", max(5, n_features**0.5), mixing="whiten_robustly"
    )
    whitened = EnsembleSettings("whitened", whitening, "sqeuclidean", 6)
    if novelty:
        by_range = EnsembleSettings("range", ViewSettings("range", 4), "cityblock", 13)
        return Recipe((), (by_range, whitened), (1, 0), 0.45)
    # Screening uses the first view, and so misses broken correlations. A wide kernel and trimming
    # keep them from masking each other.
    whitened = whitened._replace(decay=2, is_trimmed=True)
    # Anomalies among the training rows stretch a range more than a standard deviation.
    standard = EnsembleSettings(
        "standard", ViewSettings("standard_deviation", 2.5), "cityblock", 13
    )
    return Recipe((), (standard, whitened), (1, 0), 0.65)
