"""The estimator that trains another estimator's kernel inside `fit`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_outlier_detector, is_regressor
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.semi_supervised import LabelPropagation, LabelSpreading, SelfTrainingClassifier
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from qklab.execution.estimators import fit_atomically
from qklab.kernels.binding import bind_kernel
from qklab.kernels.fidelity import FidelityKernel
from qklab.kernels.training.descent import minimize_objective
from qklab.kernels.training.losses import Loss, resolve_loss
from qklab.kernels.training.objective import Objective
from qklab.utils.seeds import RandomState, derive_seed, resolve_seed
from qklab.utils.validation import check_choice, check_count, check_positive, check_rows

_EXACT_BATCH_SIZE, _SPSA_BATCH_SIZE = 256, 32


def _has_method(name: str) -> Callable[[Any], bool]:
    return lambda trainer: hasattr(trainer.estimator, name)


def _delegate_method(name: str) -> Any:
    def call_estimator(self: Any, X: ArrayLike) -> Any:
        rows = self._check_new_rows(X)
        return getattr(self.estimator_, name)(rows)

    call_estimator.__name__, call_estimator.__doc__ = name, f"Return `estimator_.{name}(X)`."
    return available_if(_has_method(name))(call_estimator)


class KernelTrainer(MetaEstimatorMixin, BaseEstimator):
    """Minimises L(kernel(X), y) over the kernel's weights and scales, then fits the estimator.

    It trains the `weights`, and one scale for each column unless the kernel has weights and leaves
    `scale` out. Adam takes the exact gradient where `compute_loss_gradient` applies, and otherwise
    SPSA, which costs two matrices of a batch in each iteration.

    Parameters
    ----------
    estimator
        Has one of our kernels as its `kernel`: `SVC`, `QuantumOneClassSVM`, `TCA` and others.
        Or an ensemble of one, or a `Pipeline` with one such step.
    loss : {"alignment", "svc", "mmd"} or callable
        As in `compute_loss_gradient`; "svc" takes the estimator's `C`, `class_weight` and
        `epsilon`. Around a regressor, `y` is a number and not a class.
    max_iter : int
    batch_size : int, "auto" or None
        Rows in each iteration, stratified by class. "auto" is 256, or 32 for SPSA; `None` is all.
    learning_rate : float
        The first step, in the weights' unit and as a relative change of a scale. It decays to 0.
    early_stopping, validation_fraction, n_iter_no_change
        Hold out this fraction of the rows, but at most one batch. Stop after this many iterations
        without a lower loss on them, and keep the best iterate.
    verbose : bool
        Show a progress bar.
    random_state : int, optional
        Draws the batches, and seeds a kernel that has no seed of its own.

    Attributes
    ----------
    kernel_, estimator_
        A copy of the kernel with the trained values, and a copy of `estimator` fitted with it.
    loss_curve_, validation_curve_ : list of float
        The loss of each iteration's batch; of the held-out rows at the start and after each one.
    n_iter_ : int
    cost_ : Cost

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> X = np.random.default_rng(0).normal(size=(60, 3))
    >>> trainer = KernelTrainer(SVC(kernel=FidelityKernel())).fit(X, X[:, 1] > 0)
    >>> int(np.argmax(trainer.kernel_.scale))
    1
    """

    __metadata_request__fit = {"sample_domain": True}  # noqa: RUF012

    def __init__(
        self,
        estimator: Any,
        *,
        loss: str | Loss = "alignment",
        max_iter: int = 100,
        batch_size: int | str | None = "auto",
        learning_rate: float = 0.1,
        early_stopping: bool = False,
        validation_fraction: float = 0.2,
        n_iter_no_change: int = 10,
        verbose: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.verbose = verbose
        self.random_state = random_state

    @fit_atomically
    def fit(self, X: ArrayLike, y: Any = None, sample_domain: ArrayLike | None = None) -> Self:
        """Train the kernel on X, of shape (row, column), and fit the estimator.

        Around an outlier detector, `y` marks a few anomalies, and the detector is fitted on the
        rows with the most frequent label. `sample_domain` is positive on source rows and
        negative on target rows, whose `y` is never read.
        """
        self._fit("fit", X, y, sample_domain)
        return self

    @available_if(_has_method("fit_transform"))
    @fit_atomically
    def fit_transform(
        self, X: ArrayLike, y: Any = None, sample_domain: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit, and return the embedding of X without computing its kernel matrix again."""
        return self._fit("fit_transform", X, y, sample_domain)

    predict = _delegate_method("predict")
    predict_proba = _delegate_method("predict_proba")
    decision_function = _delegate_method("decision_function")
    score_samples = _delegate_method("score_samples")
    transform = _delegate_method("transform")

    @available_if(_has_method("score"))
    def score(self, X: ArrayLike, y: Any = None, sample_weight: Any = None) -> float:
        """Return `estimator_.score(X, y, sample_weight)`."""
        rows = self._check_new_rows(X)
        keywords = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.estimator_.score(rows, y, **keywords)

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator_.classes_

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.target_tags.required = self.loss in ("alignment", "svc")
        return replace(
            tags,
            # scikit-learn expects an outlier detector to fit without labels.
            estimator_type=None if is_outlier_detector(self.estimator) else inner.estimator_type,
            classifier_tags=inner.classifier_tags,
            regressor_tags=inner.regressor_tags,
            transformer_tags=inner.transformer_tags,
        )

    def _check_new_rows(self, X: ArrayLike) -> Any:
        check_is_fitted(self)
        return X if isinstance(self.estimator_, Pipeline) else check_rows(self, X, reset=False)

    def _fit_pipeline(self, method: str, X: Any, y: Any, sample_domain: ArrayLike | None) -> Any:
        """Wrap the kernel's step, so that it trains on the output of the steps before it."""
        pipeline = clone(self.estimator)
        name = _find_kernel_parameter(pipeline).partition("__")[0]
        trainer = clone(self).set_params(estimator=pipeline[name])
        pipeline.set_params(**{name: trainer})
        prefix = "" if get_config()["enable_metadata_routing"] else f"{name}__"
        keywords = {} if sample_domain is None else {f"{prefix}sample_domain": sample_domain}
        result = getattr(pipeline, method)(X, y, **keywords)
        trainer = pipeline[name]  # a pipeline with `memory` fits a clone
        self.estimator_, self.kernel_, self.n_iter_ = pipeline, trainer.kernel_, trainer.n_iter_
        self.loss_curve_, self.validation_curve_ = trainer.loss_curve_, trainer.validation_curve_
        validate_data(self, X, skip_check_array=True)
        return result

    def _fit(self, method: str, X: ArrayLike, y: Any, sample_domain: ArrayLike | None) -> Any:
        if isinstance(self.estimator, Pipeline):
            return self._fit_pipeline(method, X, y, sample_domain)
        rows, seed = check_rows(self, X, reset=True, min_rows=2), resolve_seed(self)
        if y is not None:
            y = np.asarray(y) if callable(self.loss) else column_or_1d(y, warn=True)
        domains = None if sample_domain is None else column_or_1d(sample_domain, dtype=float)
        check_consistent_length(rows, y, domains)
        loss_rows, labels = self._select_loss_rows(rows, y, domains)
        if is_outlier_detector(self.estimator):
            rows, y = rows if y is None else rows[_find_normal_rows(y)], None
        estimator = clone(self.estimator)
        parameter = _find_kernel_parameter(estimator)
        *path, name = parameter.split("__")
        owner = estimator.get_params()["__".join(path)] if path else estimator
        kernel = getattr(owner, name) or FidelityKernel()
        if self.random_state is not None and getattr(kernel, "random_state", 0) is None:
            kernel.set_params(random_state=derive_seed(seed, "kernel"))
        task = "regression" if is_regressor(estimator) else "classification"
        loss = resolve_loss(self.loss, task, owner, labels)
        trains_scale = kernel.scale is not None or not getattr(kernel, "weights", None)
        objective = Objective(bind_kernel(kernel, rows), loss_rows, labels, loss, trains_scale)
        strata = _group_rows(labels, len(loss_rows), task)
        vector, self.loss_curve_, self.validation_curve_ = minimize_objective(
            objective, strata, seed=seed, **self._check_settings(objective)
        )
        encoding = objective.build_encoding(vector)
        if trains_scale:
            scale = encoding.scale
            kernel.set_params(scale=scale.factors if scale.center is None else scale)
        if encoding.weights:
            kernel.set_params(weights={name: v for name, (_, v) in encoding.weights.items()})
        self.kernel_, self.estimator_ = kernel, estimator.set_params(**{parameter: kernel})
        _bag_without_weights(estimator)
        self.n_iter_ = len(self.loss_curve_)
        keywords = {} if sample_domain is None else {"sample_domain": sample_domain}
        return getattr(estimator, method)(rows, y, **keywords)

    def _select_loss_rows(
        self, X: np.ndarray, y: np.ndarray | None, domains: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the rows and labels that the loss may see."""
        if domains is None and self.loss == "mmd":
            raise ValueError('loss="mmd" requires fit(X, sample_domain=...).')
        if domains is not None and (self.loss == "mmd" or (callable(self.loss) and y is None)):
            return X, np.sign(domains)
        if y is None:
            if not callable(self.loss):
                raise ValueError(
                    f"loss={self.loss!r} requires y to be passed, but the target y is None."
                )
            return X, None
        if domains is not None:
            X, y = X[domains > 0], np.array(y[domains > 0].tolist())
        if isinstance(self.estimator, LabelPropagation | LabelSpreading | SelfTrainingClassifier):
            X, y = X[y != -1], y[y != -1]  # −1 marks a row with no label
        check_array(y, dtype=None, ensure_2d=False, input_name="y")
        if is_regressor(self.estimator):
            return X, check_array(y, dtype=float, ensure_2d=False, input_name="y")
        if not callable(self.loss):
            check_classification_targets(y)
        return X, y

    def _check_settings(self, objective: Objective) -> dict[str, Any]:
        batch_size = len(objective.X) if self.batch_size is None else self.batch_size
        if batch_size == "auto":
            batch_size = _EXACT_BATCH_SIZE if objective.differentiate else _SPSA_BATCH_SIZE
        check_choice("early_stopping", self.early_stopping, (False, True))
        fraction = check_positive("validation_fraction", self.validation_fraction, 0.9)
        return {
            "max_iter": check_count("max_iter", self.max_iter),
            "batch_size": check_count("batch_size", batch_size, 2),
            "learning_rate": check_positive("learning_rate", self.learning_rate),
            "validation_fraction": fraction if self.early_stopping else None,
            "n_iter_no_change": check_count("n_iter_no_change", self.n_iter_no_change),
            "verbose": self.verbose,
        }


def _find_kernel_parameter(estimator: Any) -> str:
    """Return the name, as `set_params` takes it, of the one kernel that `estimator` holds."""
    parameters = estimator.get_params()
    owners = {"": estimator} | {f"{name}__": value for name, value in parameters.items()}
    names = [
        prefix + name
        for prefix, owner in owners.items()
        for name in ("quantum_kernel", "kernel")
        if hasattr(kernel := parameters.get(prefix + name, ""), "bind")
        or (kernel is None and is_outlier_detector(owner))
    ]
    if len(names) != 1:
        raise ValueError(
            f"{type(estimator).__name__} must have a qklab kernel as exactly one 'kernel' "
            f"parameter, but has {len(names)}. Pass kernel=FidelityKernel(), or wrap each "
            "estimator in its own KernelTrainer."
        )
    for prefix, owner in owners.items():
        if not names[0].startswith(prefix) or isinstance(estimator, Pipeline):
            continue
        fraction = getattr(owner, "max_features", 1.0)  # an integer is a count of columns
        selects_columns = not (isinstance(fraction, float) and fraction == 1) or any(
            getattr(owner, name, False) for name in ("rotate", "bootstrap_features")
        )
        if selects_columns or isinstance(owner, Pipeline):
            raise ValueError(
                f"The {type(owner).__name__} changes the columns that each member's kernel "
                "receives. Put the KernelTrainer inside it, around the estimator with the kernel."
            )
    return names[0]


def _bag_without_weights(estimator: Any) -> None:
    """Put each bagged estimator in a pipeline, so that it gets its rows and no `sample_weight`.

    scikit-learn's SVMs misplace the support vectors of a callable kernel if a weight is 0.
    """
    for owner in (estimator, *estimator.get_params().values()):
        if isinstance(owner, BaggingClassifier | BaggingRegressor) and owner.estimator is not None:
            owner.estimator = make_pipeline(owner.estimator)
            # With routing, which importing skada enables, a pipeline passes weights to its steps.
            is_routed = get_config()["enable_metadata_routing"]
            for step in owner.estimator.get_params().values() if is_routed else ():
                if hasattr(step, "fit") and has_fit_parameter(step, "sample_weight"):
                    step.set_fit_request(sample_weight=False)


def _group_rows(y: np.ndarray | None, row_count: int, task: str) -> list[np.ndarray]:
    """Return the row indices of each stratum: a class, or a side of a numeric target's mean."""
    if y is None or y.ndim != 1:
        return [np.arange(row_count)]
    if task == "regression" or type_of_target(y) == "continuous":
        y = y > y.mean()
    return [np.flatnonzero(y == label) for label in np.unique(y)]


def _find_normal_rows(y: np.ndarray) -> np.ndarray:
    """Return the mask of the most frequent label; in a tie, of 0 among 0 and 1, or 1 among ±1."""
    labels, counts = np.unique(y, return_counts=True)
    order = -1 if labels.tolist() == [-1, 1] else 1
    return y == labels[::order][counts[::order].argmax()]
