"""Classical detectors and the RBF kernel, in the interfaces of their quantum counterparts."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import OneClassSVM
from sklearn.utils.validation import validate_data

from qklab.anomaly.base import OneClassModel
from qklab.kernels.bound import CallableKernel
from qklab.kernels.encoding import Encoding, Scale, resolve_scale
from qklab.kernels.training.gradients import (
    Differentiator,
    differentiate_gaussian,
    get_differentiator,
)


class NeighbourDistance(OneClassModel):
    """Scores a row by minus its mean distance to the nearest training rows."""

    def __init__(self, n_neighbors: int = 5, contamination: float = 0.1) -> None:
        self.n_neighbors = n_neighbors
        self.contamination = contamination

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        self.index_ = NearestNeighbors(n_neighbors=self.n_neighbors).fit(validate_data(self, X))
        distances, _ = self.index_.kneighbors()  # excludes each row itself
        self.offset_ = float(np.quantile(-distances.mean(axis=1), self.contamination))
        return self

    def _score(self, X: np.ndarray) -> np.ndarray:
        return -self.index_.kneighbors(X)[0].mean(axis=1)


class ScaledRBF(OneClassModel):
    """A one-class SVM on exp(−γ‖scale·(x − y)‖²).

    The default γ is scikit-learn's for the unscaled rows, so that `scale` changes the bandwidth.
    """

    def __init__(self, nu: float = 0.1, scale: Any = 1.0, gamma: float | None = None) -> None:
        self.nu = nu
        self.scale = scale
        self.gamma = gamma

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        rows = validate_data(self, X)
        self.svm_ = OneClassSVM(nu=self.nu, gamma=self.gamma or compute_default_gamma(rows))
        self.offset_ = float(self.svm_.fit(rows * self.scale).offset_[0])
        return self

    def compute_matrix(self, X: np.ndarray) -> np.ndarray:
        return rbf_kernel(X * self.scale, gamma=self.svm_.gamma)

    def _score(self, X: np.ndarray) -> np.ndarray:
        return self.svm_.score_samples(X * self.scale)


class ScoreThreshold(OneClassModel):
    """Gives a threshold to an estimator that has only `score_samples`, such as a density."""

    def __init__(self, estimator: Any, contamination: float = 0.1) -> None:
        self.estimator = estimator
        self.contamination = contamination

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        rows = validate_data(self, X)
        self.estimator_ = clone(self.estimator).fit(rows)
        self.offset_ = float(np.quantile(self._score(rows), self.contamination))
        return self

    def _score(self, X: np.ndarray) -> np.ndarray:
        # A density of bounded support has a logarithm of −∞ outside it.
        return self.estimator_.score_samples(X).clip(min=-1e300)


class BoundRBF(CallableKernel):
    def __init__(self, gamma: float, encoding: Encoding) -> None:
        super().__init__(partial(rbf_kernel, gamma=gamma))
        self.gamma, self.encoding = gamma, encoding


class RBFKernel(BaseEstimator):
    """k(x, y) = exp(−γ Σⱼ sⱼ²(xⱼ − yⱼ)²), with a `scale` sⱼ that `KernelTrainer` can train."""

    weights = None

    def __init__(self, gamma: float = 1.0, scale: Scale = 1.0) -> None:
        self.gamma = gamma
        self.scale = scale

    def bind(self, n_features: int, seed: Any = None, training_rows: Any = None) -> BoundRBF:
        return BoundRBF(self.gamma, Encoding(resolve_scale(self.scale, n_features, training_rows)))

    def __call__(self, X: np.ndarray, Y: np.ndarray | None = None) -> np.ndarray:
        return self.bind(X.shape[1]).compute_matrix(X, Y)


@get_differentiator.register
def _get_rbf_differentiator(kernel: BoundRBF) -> Differentiator:
    return partial(differentiate_gaussian, gamma=kernel.gamma)


def compute_default_gamma(X: np.ndarray) -> float:
    """Return scikit-learn's `gamma="scale"`: 1 / (columns × variance of all entries)."""
    return 1 / (X.shape[1] * X.var()) if X.var() else 1.0
