"""The control that tests whether a quantum kernel is more than a rescaled Gaussian."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from qklab.execution.requests import Embedding
from qklab.kernels.bound import BoundKernel
from qklab.kernels.fidelity import FidelityKernel
from qklab.kernels.projected import ProjectedKernel
from qklab.kernels.randomized import RandomizedKernel
from qklab.utils.context import override_context
from qklab.utils.cost import metered
from qklab.utils.hashing import compute_row_ids
from qklab.utils.validation import check_matrix, check_positive, check_rows

_MAX_METRIC_ROWS = 32
# The initial step in units of a column, and the largest −log k across it. The steps of an
# approximate simulator must be well above its tolerance.
_EXACT_STEP, _APPROXIMATE_STEP = (2e-4, 1e-6), (2e-2, 1e-2)
_MAX_STEP_REDUCTIONS = 12
_BOUNDARY_MARGIN = 0.1


class GaussianSurrogate(BaseEstimator):
    """k(x, y) = exp(−(x − y)ᵀ G (x − y)), the Gaussian with the curvature of a quantum kernel.

    G = −½ ∇ᵧ² k at y = x, averaged over at most 32 training rows: the Fubini–Study metric for a
    fidelity kernel, and γJᵀJ for a projected one. `fit(X)` simulates two states for each of those
    rows and each column, without shots and never on a backend. `surrogate(X, Y)` then gives the
    matrix, and simulates nothing.

    As the `kernel` of a qklab estimator, `KernelTransformer` or `KernelSearchCV`, it is fitted on
    that estimator's training rows.

    Parameters
    ----------
    kernel : FidelityKernel, RandomizedKernel or ProjectedKernel, optional
        By default `FidelityKernel()`.

    Attributes
    ----------
    metric_ : array of shape (column, column)
        G, in the units of X.

    Examples
    --------
    >>> from qklab import separable_map
    >>> surrogate = GaussianSurrogate(ProjectedKernel(separable_map)).fit([[0.1], [0.7]])
    >>> surrogate.metric_.round(3).tolist(), surrogate([[0.0]], [[1.0]]).round(3).tolist()
    ([[0.5]], [[0.607]])
    """

    def __init__(self, kernel: Any = None) -> None:
        self.kernel = kernel

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Compute G of `kernel(X)`, ignoring `y`."""
        self._bound = self._fit_gaussian(check_matrix(X, self), is_direct=True)
        self.metric_ = self._bound.factor @ self._bound.factor.T
        check_rows(self, X, reset=True)
        return self

    def bind(self, n_features: int, seed: int | None, training_rows: np.ndarray) -> BoundKernel:
        """Return the Gaussian for an estimator's `training_rows`."""
        return self._fit_gaussian(training_rows, is_direct=False)

    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> np.ndarray:
        """Return the matrix of shape (len(X), len(Y)). Two single rows give one number."""
        message = "Call %(name)s.fit(X) first, or use it in KernelTransformer or KernelSearchCV."
        check_is_fitted(self, msg=message)
        if Y is not None and np.ndim(X) == np.ndim(Y) == 1:
            return self._bound.compute_matrix(np.asarray(X)[None], np.asarray(Y)[None])[0, 0]
        left = check_rows(self, X, reset=False)
        right = None if Y is None else check_rows(self, Y, reset=False)
        return self._bound.compute_matrix(left, right)

    def _fit_gaussian(self, X: np.ndarray, is_direct: bool) -> "BoundGaussian":
        if np.iscomplexobj(X):
            raise ValueError(f"Complex data not supported: X has dtype {X.dtype}.")
        kernel = FidelityKernel() if self.kernel is None else self.kernel
        if not isinstance(kernel, FidelityKernel | ProjectedKernel | RandomizedKernel):
            raise ValueError(f"kernel must be one of qklab's quantum kernels, not {kernel!r}.")
        # G is linear in γ, so it is computed at γ = 1, where no digits are lost.
        gamma = check_positive("gamma", getattr(kernel, "gamma", 1.0))
        exact = (ProjectedKernel if isinstance(kernel, ProjectedKernel) else FidelityKernel)(
            kernel.feature_map,
            scale=kernel.scale,
            weights=kernel.weights,
            simulator=kernel.simulator,
        )
        with override_context(plan=None), metered(isolated=True):
            bound = exact._bind_call(X, None)[0] if is_direct else exact.bind(X.shape[1], 0, X)
            bound.checks_collapse = False
            return BoundGaussian(gamma * _estimate_metric(bound, X), np.median(X, axis=0))


class BoundGaussian(BoundKernel):
    """Its embedding's `vectors` are (x − `center`) · `factor`, where G = `factor` · `factor`ᵀ."""

    checks_collapse = False  # a control follows its kernel's scale, whatever that gives

    def __init__(self, metric: np.ndarray, center: np.ndarray) -> None:
        units = np.sqrt(metric.diagonal().clip(0))
        units[units == 0] = 1
        values, vectors = np.linalg.eigh(metric / units / units[:, None])
        self.factor, self.center = units[:, None] * vectors * np.sqrt(values.clip(0)), center
        self.row_bytes = 8 * len(metric)

    def _embed(self, rows: np.ndarray) -> Embedding:
        return Embedding(rows, compute_row_ids(rows), (rows - self.center) @ self.factor)

    def _compare(self, left: Embedding, right: Embedding | None) -> np.ndarray:
        return np.exp(-cdist(left.vectors, (right or left).vectors, "sqeuclidean"))


def _estimate_metric(kernel: Any, X: np.ndarray) -> np.ndarray:
    """Return the mean of G over a sample of X that does not depend on the order of the rows."""
    is_exact = kernel.executor.simulator.approximation_key is None
    step, max_distance = _EXACT_STEP if is_exact else _APPROXIMATE_STEP
    rows = X[np.argsort(compute_row_ids(X), kind="stable")[:_MAX_METRIC_ROWS]]
    factors = np.abs(kernel.encoding.scale.factors)
    steps = step / np.where(factors > 0, factors, 1) * np.ones(X.shape[1])
    if kernel.encoding.scale.center is None:  # the circuit may rescale its input itself
        steps = np.maximum(steps, step * np.median(np.abs(rows), axis=0))
    metric = np.zeros((X.shape[1], X.shape[1]))
    for row in rows:
        try:
            metric += _differentiate_kernel(kernel, row, steps, max_distance)
        except ValueError:  # a step left the domain of a function such as arccos
            interior = row + _BOUNDARY_MARGIN * (X.mean(axis=0) - row)
            metric += _differentiate_kernel(kernel, interior, steps, max_distance)
    return metric / len(rows)


def _differentiate_kernel(
    kernel: BoundKernel, row: np.ndarray, steps: np.ndarray, max_distance: float
) -> np.ndarray:
    """Return G = ½ ∂ₓ∂ᵧ log k at `row`, by central differences. Reduces `steps` in place."""
    count = len(row)
    for _ in range(_MAX_STEP_REDUCTIONS):
        points = row + np.vstack([np.diag(steps), -np.diag(steps)])
        logarithms = np.log(kernel.compute_matrix(points, None).clip(1e-300))
        distances = -logarithms[:count, count:].diagonal()
        is_large = distances > max_distance
        if not is_large.any():
            break
        steps[is_large] *= np.sqrt(max_distance / distances[is_large]) / 2
    widths = (points[:count] - points[count:]).diagonal()
    differences = logarithms[:count] - logarithms[count:]
    return (differences[:, :count] - differences[:, count:]) / (2 * widths * widths[:, None])
