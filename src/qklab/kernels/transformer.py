"""A kernel as a step of a pipeline."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from qklab.execution.estimators import check_budget_first, fit_atomically
from qklab.kernels.binding import bind_kernel
from qklab.kernels.bound import require_matrix
from qklab.utils.validation import check_rows


class KernelTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Maps rows to their kernel matrix against the training rows.

    Put it before any estimator with `kernel="precomputed"`. The training rows are embedded once,
    and fix what the kernel takes from them, such as `scale="auto"`.

    Parameters
    ----------
    kernel : kernel or callable, optional
        One of ours, a `GaussianSurrogate`, one of qiskit-machine-learning's or a function k(X, Y);
        by default `FidelityKernel()`.

    Attributes
    ----------
    X_fit_ : array of shape (training row, column)
    cost_ : Cost
        The circuits and shots of `fit` or `fit_transform`.

    Examples
    --------
    >>> from qklab import FidelityKernel, amplitude_map
    >>> transformer = KernelTransformer(FidelityKernel(amplitude_map)).fit([[1, 0], [0, 1]])
    >>> transformer.transform([[0.6, 0.8]]).round(2).tolist()
    [[0.36, 0.64]]
    """

    def __init__(self, kernel: Any = None) -> None:
        self.kernel = kernel

    @fit_atomically
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Keep and embed the training rows, ignoring `y`."""
        self.X_fit_ = check_rows(self, X, reset=True).copy()
        self.kernel_ = bind_kernel(self.kernel, self.X_fit_)
        self._embedding, self._n_features_out = self.kernel_.embed(self.X_fit_), len(self.X_fit_)
        return self

    @fit_atomically
    def fit_transform(self, X: ArrayLike, y: Any = None) -> np.ndarray:
        """Fit, and return the symmetric matrix of the training rows."""
        return self.fit(X).kernel_.compare(self._embedding)

    @check_budget_first
    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the matrix of shape (row, training row)."""
        check_is_fitted(self)
        rows = check_rows(self, X, reset=False)
        if np.array_equal(rows, self.X_fit_):
            return self.kernel_.compare(self._embedding)
        require_matrix(len(rows), len(self.X_fit_))
        return self.kernel_.compare(self.kernel_.embed(rows), self._embedding)
