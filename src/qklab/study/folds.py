"""A supervised table, and its folds for nested cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets

from qklab.data.text import normalize_label
from qklab.study.config.params import Study
from qklab.study.config.supervised import MAX_TRAINING_ROWS, Dataset, SupervisedSettings
from qklab.study.metrics import get_metric
from qklab.study.splits import assign_folds, read_splits, read_tables
from qklab.utils.hashing import compute_digest
from qklab.utils.seeds import derive_seed

_MAX_DEFAULT_FEATURES = 10
_KEYS = "dataset", "task", "metric", "seed", "fold", "train_fraction", "n_features", "central"
_POSITIVE_LABELS = "1", "yes", "true"


@dataclass(frozen=True)
class Fold:
    """One outer fold, with rows as the table has them.

    `inner` gives each training row's fold in the search. Indices count the training file's rows,
    then from `index_offset` those of a test file. `preprocess` keeps `n_features` columns. A
    `central` fold has all training rows and the data set's own features; others make the curves.
    """

    dataset: str
    task: str
    metric: str
    preprocess: str
    n_features: int
    seed: int
    fold: int
    train: np.ndarray
    train_labels: np.ndarray
    train_indices: np.ndarray
    inner: np.ndarray
    test: np.ndarray
    labels: np.ndarray
    indices: np.ndarray
    groups: np.ndarray | None
    row_count: int
    index_offset: int = 0
    train_fraction: float = 1.0
    central: bool = True

    @property
    def keys(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _KEYS} | {"n_train": len(self.train)}

    @property
    def name(self) -> str:
        """The directory of this fold's counts."""
        return f"supervised-{compute_digest(self.dataset)[:8]}-seed{self.seed}-fold{self.fold}"


class SupervisedTable:
    """Rows `X` with labels `y`, checked against the study's settings.

    Numeric labels keep their values. Text labels, and those of a metric with a positive class,
    become indices into `classes`.
    """

    def __init__(
        self,
        name: str,
        dataset: Dataset,
        settings: SupervisedSettings,
        X: np.ndarray,
        y: np.ndarray,
        groups: np.ndarray | None = None,
        test_start: int | None = None,
    ) -> None:
        self.name, self.dataset, self.settings = name, dataset, settings
        self.X, self.y, self.groups, self.test_start = X, y, groups, test_start
        self.unused: dict[str, str] = {}
        self.classes: np.ndarray | None = None
        self.task = dataset.task or self._infer_task()
        self.metric = dataset.metric or ("r2" if self.task == "regression" else "accuracy")
        if (get_metric(self.metric).task == "regression") != (self.task == "regression"):
            raise self._build_error("metric", f"{self.metric} is no metric for {self.task}")
        if self.task == "classification":
            self._encode_classes()
        elif y.dtype.kind not in "if" or np.ptp(y) == 0:
            raise self._build_error(
                "task", f"regression needs labels that are varying numbers, not {y[:3]}"
            )
        is_wide = dataset.n_features or X.shape[1] > _MAX_DEFAULT_FEATURES
        self.preprocess = dataset.preprocess or ("pca" if is_wide else "standardize")
        limit = dataset.n_features or _MAX_DEFAULT_FEATURES
        self.n_features = min(X.shape[1], limit) if self.preprocess == "pca" else X.shape[1]

    @classmethod
    def read(
        cls, name: str, dataset: Dataset, settings: SupervisedSettings, root: Path
    ) -> SupervisedTable:
        if dataset.bundled:
            X, y = getattr(datasets, f"load_{dataset.bundled}")(return_X_y=True)
            return cls(name, dataset, settings, X, y)
        data, count = read_tables(dataset, root / str(dataset.path), root)
        test_start = count if dataset.test_path else None
        table = cls(
            name, dataset, settings, data.features.to_numpy(), data.labels, data.groups, test_start
        )
        table.unused = data.unused
        return table

    def draw_folds(self, seed: int, train_fraction: float = 1.0) -> Iterator[Fold]:
        """Yield each outer fold of one seed; a test file makes one. Fractions are nested."""
        everything = np.arange(len(self.y))
        if self.test_start is None:
            outer = self._assign_folds(everything, self.settings.folds, derive_seed(seed, "outer"))
        else:
            outer = np.where(everything < self.test_start, -1, 0)
        order = self._shuffle_rows(derive_seed(seed, "order"))
        for fold in range(outer.max() + 1):
            train = order[outer[order] != fold][: self.dataset.max_rows]
            test = everything[outer == fold]
            if len(train) > MAX_TRAINING_ROWS:
                message = f"missing; {len(train):,} training rows exceed {MAX_TRAINING_ROWS:,}"
                raise self._build_error("max_rows", message)
            train = np.sort(train[: round(train_fraction * len(train))])
            inner_seed = derive_seed(seed, "inner", fold)
            max_components = len(train) // 2 - 1 if self.preprocess == "pca" else self.n_features
            yield Fold(
                dataset=self.name,
                task=self.task,
                metric=self.metric,
                preprocess=self.preprocess,
                n_features=min(self.n_features, max_components),
                seed=seed,
                fold=fold,
                train=self.X[train],
                train_labels=self.y[train],
                train_indices=train,
                inner=self._assign_folds(train, self.settings.inner_folds, inner_seed),
                test=self.X[test],
                labels=self.y[test],
                indices=test,
                groups=None if self.groups is None else self.groups[test],
                row_count=len(self.y),
                index_offset=self.test_start or 0,
                train_fraction=train_fraction,
                central=train_fraction == 1,
            )

    def _shuffle_rows(self, seed: int) -> np.ndarray:
        """Return a random order in which each class is spread evenly."""
        order = np.random.default_rng(seed).permutation(len(self.y))
        positions = np.zeros(len(order))
        for label in np.unique(self.y) if self.task == "classification" else ():
            is_member = self.y[order] == label
            positions[is_member] = np.linspace(0, 1, is_member.sum(), endpoint=False)
        return order[np.argsort(positions, kind="stable")]

    def _assign_folds(self, indices: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Return each row's fold. Classes are balanced over folds, and a group stays in one."""
        y, groups = self.y[indices], None if self.groups is None else self.groups[indices]
        units, unit_name = (indices, "rows") if groups is None else (groups, "groups")
        is_stratified = self.task == "classification"
        for label in np.unique(self.y[: self.test_start]) if is_stratified else [None]:
            size = len(np.unique(units[y == label] if is_stratified else units))
            if size < count * (1 if is_stratified or groups is not None else 2):
                name = label if self.classes is None or label is None else self.classes[label]
                subject = f"the class {str(name)!r}" if is_stratified else "the table"
                part = "" if len(indices) == len(self.y) else " in one training set"
                raise self._build_error(
                    "label", f"{subject} has {size} {unit_name}{part}, too few for {count} folds"
                )
        return assign_folds(y, groups, count, seed, is_stratified=is_stratified)

    def _infer_task(self) -> str:
        if self.dataset.metric:
            is_regression = get_metric(self.dataset.metric).task == "regression"
            has_fractions = self.y.dtype.kind == "f" and len(np.unique(self.y)) > 20
            is_regression = (is_regression and self.y.dtype.kind != "U") or has_fractions
            return (
                "regression" if is_regression and len(np.unique(self.y)) > 2 else "classification"
            )
        values = np.unique(self.y)
        if self.y.dtype.kind == "U" or len(values) <= 2:
            return "classification"
        if len(values) > max(20, len(self.y) // 4) or (len(values) > 20 and np.any(values % 1)):
            return "regression"
        is_enumeration = np.array_equal(values - values[0], np.arange(len(values)))
        if is_enumeration and len(values) <= {0: 10, 1: 3, -1: 3}.get(values[0], 0):
            return "classification"
        raise self._build_error(
            "task",
            f"missing; the {len(values)} labels from {values[0]} to {values[-1]} may be classes or "
            "quantities. Choose classification or regression",
        )

    def _encode_classes(self) -> None:
        classes, codes = np.unique(self.y, return_inverse=True)
        if len(classes) < 2:
            raise self._build_error("label", f"every row has the label {str(classes[0])!r}")
        if get_metric(self.metric).task in ("detection", "binary"):
            if len(classes) > 2:
                raise self._build_error(
                    "metric", f"{self.metric} needs 2 classes, not {len(classes)}"
                )
            positive = self.dataset.positive
            accepted = _POSITIVE_LABELS if positive is None else [normalize_label(str(positive))]
            is_positive = np.isin([normalize_label(str(label)) for label in classes], accepted)
            if is_positive[0]:
                classes, codes = classes[::-1], 1 - codes
            elif not is_positive[1] and (positive is not None or self.metric != "auroc"):
                message = f"{self.metric} needs one of {classes.tolist()}, not {positive!r}"
                raise self._build_error("positive", message)
        elif self.y.dtype.kind == "i":
            return
        self.classes, self.y = classes, codes

    def _build_error(self, key: str, message: str) -> ValueError:
        return ValueError(f"params.yaml: supervised.datasets.{self.name}.{key}: {message}.")


def load_folds(study: Study) -> list[Fold]:
    """Return the supervised study's folds, which the `supervised_prepare` stage stored."""
    return read_splits(study.get_data_path("folds") / "folds.npz", Fold)
