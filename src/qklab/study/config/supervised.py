"""The supervised study's sections of `params.yaml`."""

import inspect
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, field_validator, model_validator

from qklab.study.config.data import DataSection
from qklab.study.config.method import KERNEL_KEYS, Method, create_estimator
from qklab.study.config.references import Reference
from qklab.study.config.section import (
    Count,
    OwnFile,
    Positive,
    Section,
    Seeds,
    SettingError,
    StudySection,
    attribute_errors,
)
from qklab.study.entries import list_bandwidths, list_entries

MAX_TRAINING_ROWS = 10_000
_DEFAULT_C = [1.0, 10.0, 100.0]
_ESTIMATOR_KEYS = {"C", "estimator", "estimator_arguments"}
_FoldCount = Annotated[int, Field(ge=2, le=20)]


class Dataset(DataSection):
    """A labelled table at `path`, or one that is `bundled` with scikit-learn."""

    path: OwnFile | None = None
    bundled: Literal["breast_cancer", "diabetes", "digits", "iris", "wine"] | None = None
    label: str = "target"
    task: Literal["classification", "regression"] | None = None
    positive: str | int | bool | None = None
    n_features: Count | None = None
    max_rows: Annotated[int, Field(ge=20, le=MAX_TRAINING_ROWS)] | None = None
    margin: Positive | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.path is None) == (self.bundled is None):
            raise ValueError("set exactly one of path and bundled")
        if self.bundled and (self.test_path or self.group):
            raise ValueError(f"bundled={self.bundled!r} takes neither test_path nor group")
        if self.n_features and self.preprocess not in (None, "pca"):
            raise SettingError("n_features", f"it needs preprocess: pca, not {self.preprocess!r}")
        self.check_metric("classification", "regression", "binary", "detection")
        return self


class Predictor(Method):
    """A kernel in an SVM or in kernel ridge regression, or any estimator by reference."""

    model_keys: ClassVar = {
        model: keys | _ESTIMATOR_KEYS
        for model, keys in (KERNEL_KEYS | {"precomputed": {"matrix"}}).items()
    }
    ensemble: None = None
    C: Positive | None = None
    estimator: str | None = None
    estimator_arguments: dict[str, Any] = Field(default_factory=dict)
    matrix: OwnFile | None = None
    _matrix: np.ndarray | None = PrivateAttr(None)

    @property
    def gram_matrix(self) -> np.ndarray:
        """The content of the file `matrix`."""
        assert self._matrix is not None
        return self._matrix

    def get_run_key(self) -> tuple:
        return *super().get_run_key(), self._matrix

    def add_default_sweep(self) -> Self:
        """Give a kernel method that has no sweep the default one, over what it leaves open."""
        if self.model not in self.model_keys or "sweep" in self.model_fields_set:
            return self
        sweep: dict[str, list] = {"bandwidth": list_bandwidths(3)} if self.has_bandwidth else {}
        if "bandwidth" in sweep:
            sweep["bandwidth"] = [factor * self.bandwidth for factor in sweep["bandwidth"]]
        if self.C is None and self._get_penalty_name():
            sweep["C"] = _DEFAULT_C
        swept = self.model_copy(update={"sweep": sweep})
        swept.model_fields_set.discard("sweep")  # so that, as a control, it can get another
        return swept

    def create_kernel_estimator(self, task: str, seed: int | None = None) -> Any:
        """Return the estimator that takes the kernel. A ridge `alpha` is 1 / `C`."""
        arguments, name = dict(self.estimator_arguments), self._get_penalty_name(task)
        if self.C is not None:
            if name is None:
                raise ValueError(f"{self.estimator} takes neither C nor alpha")
            arguments[name] = self.C if name == "C" else 1 / self.C
        return create_estimator(self._get_estimator_reference(task), arguments, seed)

    def _get_estimator_reference(self, task: str = "classification") -> Reference:
        is_regression = task == "regression"
        default = "sklearn.kernel_ridge:KernelRidge" if is_regression else "sklearn.svm:SVC"
        return Reference.parse(self.estimator or default, self.context.get("files", ()))

    def _get_penalty_name(self, task: str = "classification") -> str | None:
        if self.estimator is None:  # known without importing scikit-learn, which takes a second
            return "alpha" if task == "regression" else "C"
        parameters = inspect.signature(self._get_estimator_reference(task).load()).parameters
        return next((name for name in ("C", "alpha") if name in parameters), None)

    def _get_argument_key(self, name: str) -> str | None:
        key = super()._get_argument_key(name)
        if key is None or self.model not in self.model_keys:
            return key
        parameters = inspect.signature(self._get_estimator_reference().load()).parameters
        return "estimator_arguments" if name in parameters else key

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.model == "precomputed":
            with attribute_errors("matrix"):
                if self.matrix is None:
                    raise ValueError("missing; name a .npy or .csv file in data/own/")
                self._matrix = _read_matrix(self.context["root"] / self.matrix)
        if self.estimator:
            with attribute_errors("estimator"):
                if "kernel" not in self.create_kernel_estimator("classification").get_params():
                    raise ValueError(f"{self.estimator} has no parameter kernel")

    def _check_estimator(self, estimator: Any) -> None:
        if not all(hasattr(estimator, name) for name in ("predict", "__sklearn_tags__")):
            raise ValueError(f"{self.model} is not a scikit-learn estimator with predict")


def _read_matrix(path: Path) -> np.ndarray:
    if path.suffix == ".npy":
        matrix = np.load(path).astype(float)
    else:
        matrix = np.loadtxt(path, delimiter=",", encoding="utf-8-sig")
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or not np.isfinite(matrix).all():
        raise ValueError(
            f"{path.name} has the shape {matrix.shape}, not a square of finite numbers"
        )
    return (matrix + matrix.T) / 2


class SupervisedSection(Section):
    datasets: Annotated[dict[str, Dataset], Field(min_length=1)]
    methods: Annotated[dict[str, Predictor], Field(min_length=1)]

    @field_validator("methods")
    @classmethod
    def _check_controls(cls, methods: dict[str, Predictor]) -> dict[str, Predictor]:
        list_entries({name: method.add_default_sweep() for name, method in methods.items()})
        return methods

    def resolve_methods(self) -> dict[str, Predictor]:
        """Return the methods, each kernel with the default sweep unless it has one."""
        return {name: method.add_default_sweep() for name, method in self.methods.items()}


class SupervisedSettings(StudySection):
    """Each seed is one nested cross-validation. The curves and label checks use the first seed."""

    seeds: Seeds = 2
    folds: _FoldCount = 5
    inner_folds: _FoldCount = 3
    train_fractions: list[Annotated[float, Field(gt=0, lt=1)]] = Field(default=[0.25, 0.5])
    features: list[Count] = Field(default=[2, 4])
    check_rows: Annotated[int, Field(ge=0, le=2000)] = 300
