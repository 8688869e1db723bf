"""Estimators that would call a kernel once for each pair, run on its matrix instead."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from qklab.kernels.transformer import KernelTransformer


def is_kernel_object(kernel: Any) -> bool:
    """Return whether `kernel` takes matrices. A plain function may take only a pair of rows."""
    return callable(kernel) and (hasattr(kernel, "bind") or hasattr(kernel, "get_params"))


def accepts_matrix(estimator: Any) -> bool:
    """Return whether `estimator` takes `kernel="precomputed"`."""
    probe = copy.copy(estimator)
    probe.kernel = "precomputed"
    return hasattr(probe, "__sklearn_tags__") and get_tags(probe).input_tags.pairwise


def _delegate_method(name: str) -> Any:
    def call_method(self: Any, X: ArrayLike, *arguments: Any, **keywords: Any) -> Any:
        matrix = self.transformer_.transform(X)
        return getattr(self.estimator_, name)(matrix, *arguments, **keywords)

    call_method.__name__ = name  # by which scorers tell a probability from a prediction
    return available_if(lambda self: hasattr(self.estimator, name))(call_method)


class PrecomputedModel(BaseEstimator):
    """`estimator` with `kernel="precomputed"`, after a `KernelTransformer` of its kernel.

    It has the parameters of `estimator` and the fitted attributes of `estimator_`.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def __getattr__(self, name: str) -> Any:
        is_column_attribute = name in ("n_features_in_", "feature_names_in_")
        source = "estimator_" if name.endswith("_") else "estimator"
        source = "transformer_" if is_column_attribute else source
        if name.startswith("_") or source not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")
        if callable(value := getattr(vars(self)[source], name)) and name != "kernel":
            raise AttributeError(f"{type(self).__name__} has no method {name!r}.")
        return value

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def get_metadata_routing(self) -> Any:
        return self.estimator.get_metadata_routing()

    def fit(self, X: ArrayLike, y: Any = None, **parameters: Any) -> Self:
        matrix = self._fit_transformer(X)
        self.estimator_.fit(matrix, y, **parameters)
        return self

    @available_if(lambda self: hasattr(self.estimator, "fit_transform"))
    def fit_transform(self, X: ArrayLike, y: Any = None, **parameters: Any) -> np.ndarray:
        matrix = self._fit_transformer(X)
        return self.estimator_.fit_transform(matrix, y, **parameters)

    def _fit_transformer(self, X: ArrayLike) -> Any:
        self.estimator_, self.transformer_ = clone(self.estimator), FunctionTransformer()
        if is_kernel_object(self.estimator.kernel):  # other candidates may name a classical one
            self.estimator_.kernel = "precomputed"
            self.transformer_ = KernelTransformer(self.estimator.kernel)
        return self.transformer_.fit_transform(X)

    @available_if(lambda self: hasattr(self.estimator, "score"))
    def score(self, X: ArrayLike, y: Any, sample_weight: Any = None) -> float:
        return self.estimator_.score(self.transformer_.transform(X), y, sample_weight=sample_weight)

    predict, transform = map(_delegate_method, ("predict", "transform"))
    predict_proba, decision_function = map(_delegate_method, ("predict_proba", "decision_function"))
    score_samples = _delegate_method("score_samples")
