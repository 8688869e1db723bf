"""Our kernels in scikit-learn's Gaussian processes."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.gaussian_process import kernels
from sklearn.utils import gen_batches

from qklab.kernels.base import Kernel
from qklab.kernels.fidelity import BoundFidelity
from qklab.kernels.projected import BoundProjected
from qklab.utils.hashing import compute_digest, compute_row_ids

_DIAGONAL_BLOCK_ROWS = 256


class GaussianProcessKernel(kernels.Kernel):
    """The covariance k(x, y) = `kernel(x, y)`, for `sklearn.gaussian_process`.

    It has no hyperparameters: multiply it by `ConstantKernel` and add `WhiteKernel` to have the
    amplitude and the noise fitted. A kernel with shots needs that noise term, or a larger `alpha`.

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

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the matrix of shape (len(X), len(Y)), with an empty gradient on request."""
        self._check_kernel()
        if not eval_gradient:
            return self.kernel(X, Y)
        if Y is not None:
            raise ValueError("eval_gradient=True requires Y=None.")
        # Optimising the other terms requests the same matrix in every iteration, from a new clone.
        bound, rows, _ = self.kernel._bind_call(X, None)
        row_ids = compute_row_ids(bound.encoding.encode(rows)).tolist()
        settings = self.kernel.get_params(deep=False) | {
            "feature_map": bound.request.feature_map.key
        }
        key, cache = compute_digest(row_ids, repr(settings)), self._get_cache()
        if (matrix := cache.get(key)) is None:
            cache.clear()
            matrix = cache[key] = self.kernel(X)
        return matrix.copy(), np.empty((*matrix.shape, 0))

    def diag(self, X: ArrayLike) -> np.ndarray:
        """Return k(x, x) for each row, without a circuit for any pair of rows."""
        self._check_kernel()
        bound, rows, _ = self.kernel._bind_call(X, None)
        bound.psd = False
        if isinstance(bound, BoundProjected):
            return np.ones(len(rows))
        if isinstance(bound, BoundFidelity):
            if bound.mitigate or not bound.executor.is_noisy:
                return np.ones(len(rows))
            return bound._measure_self_overlaps(bound.embed(rows))
        embedding, blocks = bound.embed(rows), gen_batches(len(rows), _DIAGONAL_BLOCK_ROWS)
        return np.concatenate([bound.compare(embedding[block]).diagonal() for block in blocks])

    def is_stationary(self) -> bool:
        return False

    def __sklearn_clone__(self) -> Self:
        cloned = type(self)(clone(self.kernel))
        cloned.__dict__["_cache"] = self._get_cache()
        return cloned

    def __getstate__(self) -> dict:
        return {"kernel": self.kernel}

    def __repr__(self) -> str:
        return f"GaussianProcessKernel({self.kernel!r})"

    def _get_cache(self) -> dict[str, np.ndarray]:
        return self.__dict__.setdefault("_cache", {})

    def _check_kernel(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise ValueError(f"kernel must be a qklab kernel, not {self.kernel!r}.")
        if isinstance(self.kernel.scale, str):
            raise ValueError(
                'scale="auto" would be fitted again on the test rows, because a Gaussian process '
                "does not tell its kernel which rows are the training rows. Give a number, and "
                "put a StandardScaler before the model."
            )
