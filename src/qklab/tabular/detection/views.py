"""Views of a numeric table: maps from its columns to bounded rotation angles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from qklab.tabular.detection.covariance import Covariance
from qklab.utils.extremes import MAX_VALUE, compute_deviation_limit

ScaleFunction = Callable[[np.ndarray, float], float]


class ViewSettings(NamedTuple):
    """A column is divided by `multiple` times its `compute_scale`, then passed through `squash`.

    `estimate_covariance` whitens, so that a row which breaks a correlation is distant. It implies
    `is_rotated`, which spreads each column over all angles, so one extreme value moves them all.
    """

    compute_scale: ScaleFunction
    multiple: float
    estimate_covariance: Callable[[np.ndarray], Covariance] | None = None
    is_rotated: bool = False
    squash: str = "arcsinh"


@dataclass(frozen=True)
class View:
    """angles = (2/π) arctan(squash((x − center) / scales) · whitening · rotation · gain).

    The angles lie within ±1, so a distant row cannot wrap around and look normal. The training
    rows' angles lie within ±½.
    """

    center: np.ndarray
    scales: np.ndarray
    squash: str
    gain: float = 1.0
    rotation: np.ndarray | None = None
    whitening: np.ndarray | None = None

    @classmethod
    def fit(
        cls, settings: ViewSettings, X: np.ndarray, seed: int
    ) -> tuple[Self, np.ndarray | None]:
        """Also return the rows' leave-one-out angles, if the view whitens."""
        X = X.clip(-MAX_VALUE, MAX_VALUE)
        center = np.median(X, axis=0)
        scales = settings.multiple * compute_scales(X - center, center, settings.compute_scale)
        view = cls(center, scales, settings.squash)
        coordinates, held_out = view.compute_coordinates(X), None
        if settings.estimate_covariance:
            covariance = settings.estimate_covariance(coordinates)
            variances, axes = np.linalg.eigh(covariance.matrix)
            # The symmetric root, unlike PCA, keeps each coordinate close to its own column.
            whitening = axes / np.sqrt(variances + 1e-6 * variances[-1] + 1e-12) @ axes.T
            view, coordinates = replace(view, whitening=whitening), coordinates @ whitening
            mean = covariance.mean @ whitening
            leverages = covariance.weights * np.sum((coordinates - mean) ** 2, axis=1)
            held_out = mean + (coordinates - mean) / np.sqrt((1 - leverages[:, None]).clip(0.05))
        if settings.estimate_covariance or settings.is_rotated:
            normal = np.random.default_rng(seed).standard_normal((X.shape[1],) * 2)
            view = replace(view, rotation=np.linalg.qr(normal)[0])
            coordinates = coordinates @ view.rotation
        view = replace(view, gain=1 / (np.abs(coordinates).max() or 1))
        return view, None if held_out is None else view._convert_to_angles(held_out)

    def compute_coordinates(self, X: np.ndarray) -> np.ndarray:
        """Return the scaled rows before the rotation, with one coordinate for each column."""
        squash = {"arcsinh": np.arcsinh, "arctan": np.arctan}[self.squash]
        with np.errstate(over="ignore"):
            scaled = squash(((X - self.center) / self.scales).clip(-MAX_VALUE, MAX_VALUE))
        return scaled if self.whitening is None else scaled @ self.whitening

    def compute_angles(self, X: np.ndarray) -> np.ndarray:
        return self._convert_to_angles(self.compute_coordinates(X))

    def _convert_to_angles(self, coordinates: np.ndarray) -> np.ndarray:
        if self.rotation is None:
            return np.arctan(coordinates * self.gain) * (2 / np.pi)
        return np.arctan(coordinates @ (self.rotation * self.gain)) * (2 / np.pi)


def compute_range(deviations: np.ndarray, limit: float) -> float:
    return np.ptp(deviations)


def compute_deviation(deviations: np.ndarray, limit: float) -> float:
    return limit * np.std(deviations / limit)  # the squares cannot overflow


def compute_scales(
    deviations: np.ndarray, center: np.ndarray, compute: ScaleFunction
) -> np.ndarray:
    """Return `compute` of each column, clipped at a limit that no extreme value can raise."""
    scales = np.where(center == 0, 0.1, 0.1 * np.abs(center))  # for constant columns
    for index, column in enumerate(deviations.T):
        if limit := compute_deviation_limit(column, center[index]):
            scales[index] = compute(column.clip(-limit, limit), limit)
    return scales
