"""`GridSearchCV` with each kernel entry computed once."""

import copy
from collections.abc import Callable
from contextlib import closing
from functools import partial, wraps
from typing import Any, Self

import numpy as np
from joblib import parallel_config
from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from qklab.execution.estimators import fit_atomically
from qklab.kernels.base import Kernel
from qklab.kernels.projections import ProjectedFeatures
from qklab.kernels.search.precomputed import PrecomputedModel, accepts_matrix, is_kernel_object
from qklab.kernels.search.shared import KernelPool, SharedKernel
from qklab.kernels.surrogate import GaussianSurrogate
from qklab.kernels.transformer import KernelTransformer
from qklab.utils.estimators import iterate_components
from qklab.utils.validation import check_positive, check_rows


def _check_columns(name: str) -> Any:
    """Return the search's method `name`, with the check that LIBSVM skips for a callable kernel."""

    def call_method(self: Any, X: ArrayLike, *arguments: Any, **keywords: Any) -> Any:
        check_is_fitted(self)
        X = indexable(X)[0]
        if _holds_kernel(getattr(self, "best_estimator_", None)):
            check_rows(self, X, reset=False)
        return getattr(super(KernelSearchCV, self), name)(X, *arguments, **keywords)

    call_method = wraps(getattr(GridSearchCV, name))(call_method)
    return available_if(lambda self: hasattr(super(KernelSearchCV, self), name))(call_method)


class KernelSearchCV(GridSearchCV):
    """`GridSearchCV`, with its arguments, attributes and results, that computes a matrix once.

    A matrix is computed once for each kernel setting and fold, or once in all where neither an
    earlier step nor the kernel's scale depends on the training rows. On a backend each distinct
    circuit runs once, the whole search is checked against the budget first, and any error ends it.

    `estimator` is one that takes `kernel="precomputed"`, or a pipeline or meta-estimator that holds
    one, a `KernelTransformer` or `ProjectedFeatures`. The grid may list circuits and kernels. An
    estimator such as `KernelRidge`, which calls a kernel for each pair, gets the matrix instead,
    and `best_estimator_` wraps it. `n_jobs` counts threads, which share the matrices.

    Attributes
    ----------
    cost_ : Cost
        The circuits and shots of the search and the refit.

    Examples
    --------
    >>> from qklab import FidelityKernel, separable_map
    >>> X = np.linspace(-1, 1, 20)[:, None]
    >>> grid = {"C": [1, 100], "kernel__scale": [0.1, 2.0]}
    >>> search = KernelSearchCV(SVC(kernel=FidelityKernel(separable_map)), grid, cv=2)
    >>> search.fit(X, np.abs(X[:, 0]) > 0.5).cost_.circuits  # 190 pairs at two scales
    380
    """

    predict, predict_proba = map(_check_columns, ("predict", "predict_proba"))
    decision_function, score = map(_check_columns, ("decision_function", "score"))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        tags.input_tags.sparse &= not _holds_kernel(self.estimator)
        return tags

    @fit_atomically
    def fit(self, X: ArrayLike, y: Any = None, **params: Any) -> Self:
        """Search and refit. `params` are those of `GridSearchCV.fit`, such as `groups`."""
        metrics = self.scoring if isinstance(self.scoring, list | tuple | set | dict) else ()
        if metrics and self.refit and not (callable(self.refit) or self.refit in metrics):
            raise ValueError(f"refit must be in {list(metrics)} or False, not {self.refit!r}.")
        candidates = list(ParameterGrid(self.param_grid))
        if not candidates:
            raise ValueError(f"param_grid={self.param_grid!r} has no candidate.")
        models = [
            _copy_structure(self.estimator).set_params(**_copy_structure(candidate))
            for candidate in candidates
        ]
        has_backend = any(getattr(c, "backend", None) for c in iterate_components(models))
        with closing(KernelPool()) as pool:
            models = [_share_kernels(model, pool, is_root=True) for model in models]
            if any(isinstance(model, PrecomputedModel) for model in models):
                models = [m if type(m) is PrecomputedModel else PrecomputedModel(m) for m in models]
            # Candidates with one kernel setting are adjacent, so that its matrices can be released.
            order = sorted(range(len(models)), key=lambda index: _rank_kernels(models[index]))
            restore_results = partial(_restore_results, candidates, np.argsort(order))

            def select_candidate(results: dict) -> int:
                pool.start_refit()
                return order.index(self._select_candidate(restore_results(results)))

            settings = self.get_params(deep=False) | {
                "estimator": models[0],
                "param_grid": _list_differences([models[index] for index in order], models[0]),
                "refit": bool(self.refit) and select_candidate,
            }
            if has_backend:  # a failed job must not become a score of NaN
                settings |= {"n_jobs": 1, "error_score": "raise"}
            with parallel_config(**({"backend": "threading"} if pool.kernels else {})):
                search = GridSearchCV(**settings).fit(X, y, **params)
        self.__dict__.update({name: v for name, v in vars(search).items() if name.endswith("_")})
        self.cv_results_ = restore_results(search.cv_results_)
        if self.refit:
            self.best_index_ = order[search.best_index_]
            self._restore_kernels(indexable(X)[0])
        elif self.multimetric_:
            return self
        else:
            self.best_index_ = self._select_candidate(self.cv_results_)
        self.best_params_ = candidates[self.best_index_]
        if not callable(self.refit):
            self.best_score_ = self._get_scores(self.cv_results_, "mean")[self.best_index_]
        return self

    def _get_scores(self, results: dict, statistic: str) -> np.ndarray:
        name = f"{statistic}_test_{self.refit}"
        return results[name if name in results else f"{statistic}_test_score"]

    def _select_candidate(self, results: dict) -> int:
        if callable(self.refit):
            return self.refit(results)
        return int(self._get_scores(results, "rank").argmin())

    def _restore_kernels(self, X: ArrayLike) -> None:
        """Give `best_estimator_` its own kernels, and the columns that LIBSVM does not record."""
        model = self.best_estimator_
        for component in list(iterate_components(model)):
            if isinstance(component, ProjectedFeatures):
                component.__dict__.pop("_shared_kernel", None)
            name, kernel = _get_kernel(component)
            if isinstance(kernel, SharedKernel) and not isinstance(component, PrecomputedModel):
                setattr(component, name, kernel.restore_kernel())
        if _holds_kernel(model) and not hasattr(model, "n_features_in_"):
            check_rows(model, X, reset=True)
            if hasattr(model, "feature_names_in_"):
                self.feature_names_in_ = model.feature_names_in_


def _get_kernel(estimator: Any) -> tuple[str, Any]:
    """qiskit-machine-learning's `QSVC` has its own name for the parameter."""
    name = "quantum_kernel" if hasattr(estimator, "quantum_kernel") else "kernel"
    return name, getattr(estimator, name, None) if hasattr(estimator, "get_params") else None


def _holds_kernel(estimator: Any) -> bool:
    return isinstance(_get_kernel(estimator)[1], Kernel | GaussianSurrogate | SharedKernel)


def _map_parameters(value: Any, function: Callable[[Any], Any]) -> Any:
    """Return a shallow copy of a container or estimator, with `function` applied to its values."""
    if type(value) in (list, tuple):
        return type(value)(map(function, value))
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    if not hasattr(value, "get_params") or isinstance(value, type | FrozenEstimator):
        return value
    result = copy.copy(value)
    for name, parameter in value.get_params(deep=False).items():
        if name not in ("backend", "weights") and (item := function(parameter)) is not parameter:
            setattr(result, name, item)
    return result


def _copy_structure(value: Any) -> Any:
    """Unlike `clone`, share the circuits, whose copies take longer than a small fit."""
    return _map_parameters(value, _copy_structure)


def _share_kernels(value: Any, pool: KernelPool, is_root: bool = False) -> Any:
    """Replace each kernel whose estimator needs only its matrix by a `SharedKernel`."""
    if isinstance(value, ProjectedFeatures) and not is_root:
        value._shared_kernel = pool.share_kernel(value.create_kernel(), is_direct=False)
        return value
    is_library_estimator = type(value).__module__.startswith("qklab.")
    name, kernel = _get_kernel(value)
    if not is_kernel_object(kernel):
        # A trainer or an ensemble of ours needs the kernel itself.
        if is_library_estimator:
            return value
        return _map_parameters(value, partial(_share_kernels, pool=pool))
    is_libsvm = isinstance(value, SVC | NuSVC | SVR | NuSVR | OneClassSVM)
    if not (is_libsvm or isinstance(value, KernelTransformer) or accepts_matrix(value)):
        return value
    if isinstance(kernel, Kernel | GaussianSurrogate):
        setattr(value, name, pool.share_kernel(kernel, is_direct=not is_library_estimator))
    return value if is_libsvm or is_library_estimator else PrecomputedModel(value)


def _rank_kernels(model: Any) -> list[tuple[int, float]]:
    """The largest `gamma` comes first, since it asks the most of an approximate simulator."""
    components = [getattr(c, "_shared_kernel", c) for c in iterate_components(model)]
    kernels = [component for component in components if isinstance(component, SharedKernel)]
    return [(s.index, -check_positive("gamma", getattr(s.kernel, "gamma", 1))) for s in kernels]


def _list_differences(models: list, base: Any) -> list[dict]:
    """Return the grid whose candidates turn `base` into each of `models`."""
    defaults = base.get_params(deep=False)
    return [
        {name: [v] for name, v in model.get_params(deep=False).items() if v is not defaults[name]}
        for model in models
    ]


def _restore_results(candidates: list[dict], positions: np.ndarray, results: dict) -> dict:
    """Return `results` in the order of `candidates`, and with their parameters."""
    restored = {name: v[positions] for name, v in results.items() if not name.startswith("param")}
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        is_set = np.array([name in candidate for candidate in candidates])
        values = [candidate[name] for candidate in candidates if name in candidate]
        is_numeric = all(isinstance(value, int | float | np.number) for value in values)
        column = np.zeros(len(candidates), np.array(values).dtype if is_numeric else object)
        column[is_set] = np.fromiter(values, column.dtype)
        restored[f"param_{name}"] = np.ma.MaskedArray(column, ~is_set)
    return restored | {"params": candidates}
