"""Our kernels in scikit-learn's Gaussian processes."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.gaussian_process import kernels

from qklab.execution.estimators import check_budget_first
from qklab.kernels.base import Kernel
from qklab.kernels.bound import MeasuredKernel
from qklab.kernels.mitigation import compute_signal_eigenpairs, nearest_psd
from qklab.utils.hashing import compute_digest, compute_row_ids

# As a fraction of the shot noise's largest eigenvalue. At 0 the noise of new rows' entries doubles
# the prediction error, and at 1 the discarded signal adds a quarter to it.
_NOISE_CUTOFF = 0.5


class _Rows(NamedTuple):
    """Rows under one setting of the kernel, and their covariance with the training rows.

    The other fields are set only with shots, and the last two only for the training rows.
    """

    key: tuple[str, str]
    covariance: np.ndarray
    embedding: Any = None
    features: Any = None
    kernel: Any = None
    projection: Any = None


class GaussianProcessKernel(kernels.Kernel):
    """The covariance k(x, y) = `kernel(x, y)`, for `sklearn.gaussian_process`.

    It has no hyperparameters: multiply it by `ConstantKernel` and add `WhiteKernel` to have the
    amplitude and the noise fitted. The training matrix, which is the first that is requested, is
    measured once. With shots, k(x, y) = φ(x)·φ(y) for φ(x) = k(x, X) V Λ^-½, from its eigenpairs
    above the shot noise, so the joint covariance of training and new rows is positive semidefinite.

    Parameters
    ----------
    kernel : FidelityKernel, ProjectedKernel or RandomizedKernel
        With a fixed `scale`, such as a `KernelTrainer`'s `kernel_` has.

    Examples
    --------
    >>> from sklearn.gaussian_process import GaussianProcessRegressor
    >>> from qklab import FidelityKernel, amplitude_map
    >>> kernel = GaussianProcessKernel(FidelityKernel(amplitude_map))
    >>> model = GaussianProcessRegressor(kernel).fit([[1, 0], [0, 1]], [1, 2])
    >>> model.predict([[0.6, 0.8]]).round(2).tolist()
    [1.64]
    """

    _training: _Rows | None = None
    _latest: _Rows | None = None  # a prediction requests its rows' covariance, then their variance

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._cache: dict[tuple[str, str], _Rows] = {}

    @check_budget_first
    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the matrix of shape (len(X), len(Y)), with an empty gradient on request."""
        if eval_gradient and Y is not None:
            raise ValueError("eval_gradient=True requires Y=None.")
        bound, left, right = self._bind_call(X, Y)
        if right is None:
            matrix = self._compute_covariance(bound, left)
            return (matrix, np.empty((*matrix.shape, 0))) if eval_gradient else matrix
        if bound.settings.shots and self._is_training(bound, right):
            return self._measure_rows(bound, left)[1].covariance.copy()
        if bound.settings.shots and self._is_training(bound, left):
            return self._measure_rows(bound, right)[1].covariance.T.copy()
        return bound.compute_matrix(left, right)

    @check_budget_first
    def diag(self, X: ArrayLike) -> np.ndarray:
        """Return k(x, x) for each row, without a circuit for any pair of new rows."""
        bound, rows, _ = self._bind_call(X, None)
        if not bound.settings.shots:
            return bound.compute_diagonal(bound.embed(rows))
        training, measured = self._measure_rows(bound, rows)
        if measured is training:
            return measured.covariance.diagonal().copy()
        variances = training.kernel.compute_diagonal(measured.embedding)
        return np.maximum(variances, np.sum(measured.features**2, axis=1))

    def is_stationary(self) -> bool:
        return False

    def __sklearn_clone__(self) -> Self:
        """Share the last training matrix: the optimiser requests it from a clone in each step."""
        cloned = type(self)(clone(self.kernel))
        cloned._cache = self._cache
        return cloned

    def __repr__(self) -> str:
        return f"GaussianProcessKernel({self.kernel!r})"

    def _compute_covariance(self, bound: MeasuredKernel, X: np.ndarray) -> np.ndarray:
        if not bound.settings.shots and self._training and not self._is_training(bound, X):
            return bound.compute_matrix(X, None)
        training, measured = self._measure_rows(bound, X)
        if measured is training:
            return measured.covariance.copy()
        explained = measured.features @ measured.features.T
        residual = training.kernel.compare(measured.embedding) - explained
        projected = nearest_psd(residual)
        gains = np.sqrt(residual.diagonal().clip(0) / projected.diagonal().clip(1e-300))
        return explained + projected * np.outer(gains, gains)  # whose diagonal is that of `diag`

    def _measure_rows(self, bound: MeasuredKernel, X: np.ndarray) -> tuple[_Rows, _Rows]:
        """Return the training rows, which are the first under a setting, and the rows X."""
        key, training = self._compute_key(bound, X), self._training
        if training is None or training.key[0] != key[0]:
            training = self._cache.get(key) or _measure_training_rows(bound, X, key)
            self._cache.clear()
            self._cache[key], self._training, self._latest = training, training, None
        if key == training.key:
            return training, training
        if self._latest is None or key != self._latest.key:
            embedding = training.kernel.embed(X)
            features = training.kernel.compare(embedding, training.embedding) @ training.projection
            self._latest = _Rows(key, features @ training.features.T, embedding, features)
        return training, self._latest

    def _is_training(self, bound: MeasuredKernel, X: np.ndarray) -> bool:
        return self._training is not None and self._training.key == self._compute_key(bound, X)

    def _compute_key(self, bound: MeasuredKernel, X: np.ndarray) -> tuple[str, str]:
        """Return the digests of the kernel's settings and of the encoded rows."""
        device, seed = bound.settings.device, self.kernel.random_state
        settings = self.kernel.get_params(deep=False) | {  # without the addresses of objects
            "feature_map": bound.request.feature_map.key,
            "backend": device and device.provider.get_reference().key,
            "random_state": isinstance(seed, int | np.integer) and seed,
        }
        row_ids = compute_row_ids(bound.encoding.encode(X))
        return compute_digest(repr(settings)), compute_digest(row_ids.tolist())

    def _bind_call(
        self, X: ArrayLike, Y: ArrayLike | None
    ) -> tuple[MeasuredKernel, np.ndarray, np.ndarray | None]:
        if not isinstance(self.kernel, Kernel):
            raise ValueError(f"kernel must be a qklab kernel, not {self.kernel!r}.")
        if isinstance(self.kernel.scale, str):
            raise ValueError(
                'scale="auto" would be fitted again on the test rows, because a Gaussian process '
                "does not tell its kernel which rows are the training rows. Give a number, and "
                "put a StandardScaler before the model."
            )
        bound, left, right = self.kernel._bind_call(X, Y)
        bound.psd = False  # the negative eigenvalues measure the shot noise
        return bound, left, right


def _measure_training_rows(kernel: MeasuredKernel, X: np.ndarray, key: tuple[str, str]) -> _Rows:
    embedding = kernel.embed(X)
    matrix = kernel.compare(embedding)
    if not kernel.settings.shots:
        return _Rows(key, matrix)
    values, vectors = compute_signal_eigenpairs(matrix, _NOISE_CUTOFF)
    features = vectors * np.sqrt(values)
    return _Rows(key, features @ features.T, embedding, features, kernel, features / values)
