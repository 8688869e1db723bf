"""Splits of a labelled table for anomaly detection, and their file."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from qklab.data.labels import compute_anomaly_flags
from qklab.data.tables import Dataset, load_dataset
from qklab.data.text import normalize_label, normalize_text
from qklab.study.config.anomaly import OtherTable
from qklab.study.config.data import DataSection
from qklab.study.config.params import SYNTHETIC, Study
from qklab.study.results import open_output, require_output
from qklab.utils.hashing import compute_digest
from qklab.utils.seeds import derive_seed

_MIN_NORMAL_ROWS = 20


@dataclass(frozen=True)
class Split:
    """Preprocessed rows, multiplied by `scale`. A label is 1 for an anomaly.

    `labels`, the `indices` in the user's table and any `groups` belong to the `test` rows. The
    `validation` rows are in neither other part; sweeps and kernel training use them. `source` is
    "table", "own" (`table.others`) or "synthetic", and the `central` splits are those where the
    size axis and the feature axis cross.
    """

    dataset: str
    seed: int
    train: np.ndarray
    test: np.ndarray
    labels: np.ndarray
    indices: np.ndarray
    validation: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    validation_labels: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    scale: float = 1.0
    source: str = "table"
    central: bool = False
    metric: str = "ap"
    groups: np.ndarray | None = None

    @property
    def keys(self) -> dict[str, Any]:
        n_train, n_features = self.train.shape
        shape = {"n_train": n_train, "n_features": n_features}
        return {"dataset": self.dataset, **shape, "seed": self.seed}

    @property
    def name(self) -> str:
        """The directory of this split's counts: a valid file name, whatever the data set's."""
        prefix = self.source + compute_digest(self.dataset)[:8] * (self.source == "own")
        return f"{prefix}-n{len(self.train)}-d{self.train.shape[1]}-seed{self.seed}"

    def describe_predictions(self, decisions: np.ndarray) -> dict[str, Any]:
        """Return a run's columns for `expand_predictions`. A high decision value is normal."""
        groups = {} if self.groups is None else {"group": self.groups}
        return {"row": self.indices, "y_true": self.labels, "y_score": -decisions} | groups


class LabelledTable:
    """A table of `params.yaml`. Sizes that it cannot supply shrink to what it can.

    With `reserve_validation`, a small table gives up training rows and test anomalies for its
    validation rows. Otherwise these are whatever rows remain. With a `group` column, each part is
    drawn from groups of its own, and a seed's split has the sizes that all of `seed_count` allow.
    """

    def __init__(
        self,
        settings: OtherTable,
        root: Path,
        name: str = "",
        reserve_validation: bool = False,
        seed_count: int = 1,
    ) -> None:
        self.settings, self.path = settings, root / settings.path
        self.name = name or self.path.stem + "_table" * (self.path.stem == SYNTHETIC)
        self.source, self.reserve_validation = "own" if name else "table", reserve_validation
        data, self.training_row_count = read_tables(settings, self.path, root)
        # Both files together, since a training file may have no anomaly to show the label.
        labels = pd.Series(data.labels.astype(str), data.features.index)
        try:
            keys = labels.map({label: normalize_label(label) for label in labels.unique()})
            self.labels = compute_anomaly_flags(settings.label, keys, settings.anomaly)
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None
        features = data.features
        if settings.preprocess in (None, "pca"):  # so that the columns' order changes no result
            features = features[sorted(features, key=lambda name: (normalize_text(name), name))]
        self.rows, self.groups = features.to_numpy(), data.groups
        normal_count, anomaly_count = np.bincount(self.labels, minlength=2)
        if normal_count < _MIN_NORMAL_ROWS or anomaly_count < 1 + reserve_validation:
            raise ValueError(
                f"{self.path} has {normal_count} normal rows and {anomaly_count} anomalies; the "
                f"study needs at least {_MIN_NORMAL_ROWS} and 1, or 2 with a sweep or curves."
            )
        self._pools: dict[int, np.ndarray] = {}
        parts = (self._draw_indices(seed, len(self.rows)) for seed in range(seed_count))
        self.max_train_count = min(len(train) for train, _, _ in parts)

    def clip_shape(self, n_train: int, n_features: int) -> tuple[int, int]:
        n_train = min(n_train, self.max_train_count)
        if self.settings.preprocess not in (None, "pca"):  # no feature axis
            return n_train, self.rows.shape[1]
        return n_train, min(n_features, self.rows.shape[1], n_train - 1)

    def draw_split(
        self, n_train: int, n_features: int, seed: int, scale: float | None = None
    ) -> Split:
        """For one seed all sizes share a test set, and a larger training set holds the smaller."""
        (n_train, n_features), settings = self.clip_shape(n_train, n_features), self.settings
        train, test, validation = self._draw_indices(seed, n_train)
        scale, parts = scale or settings.scale, [self.rows[i] for i in (train, test, validation)]
        parts = preprocess_rows(
            parts, n_features, scale, settings.transformer or settings.preprocess or "pca"
        )
        return Split(
            *(self.name, seed, parts[0], parts[1], self.labels[test]),
            indices=test - self.training_row_count * bool(settings.test_path),
            validation=parts[2],
            validation_labels=self.labels[validation],
            scale=scale,
            source=self.source,
            metric=settings.metric or "ap",
            groups=None if self.groups is None else self.groups[test],
        )

    def _draw_indices(self, seed: int, n_train: int) -> tuple[np.ndarray, ...]:
        """Return the training, test and validation rows."""
        settings, rng = self.settings, np.random.default_rng(derive_seed(seed, "split"))
        normal, anomalies = (rng.permutation(np.flatnonzero(self.labels == y)) for y in (0, 1))
        if settings.test_path or self.groups is not None:
            return self._draw_from_pools(seed, n_train, normal, anomalies)
        test_count = min(settings.test_normal, len(normal) // 2)
        validation_count = min(test_count, (len(normal) - test_count) // 3)
        n_train = min(
            n_train, len(normal) - test_count - validation_count * self.reserve_validation
        )
        count = len(anomalies) - len(anomalies) // 2 * self.reserve_validation
        count = min(settings.test_anomalies, count)
        test, train, unused = np.split(normal, [test_count, test_count + n_train])
        validation = np.append(unused[-validation_count:], anomalies[count : 2 * count])
        return train, np.append(test, anomalies[:count]), validation

    def _draw_from_pools(
        self, seed: int, n_train: int, normal: np.ndarray, anomalies: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Assign whole groups to four pools: 0 for test, 1 for validation, 2 and 3 for training."""
        settings, count = self.settings, self.training_row_count
        if seed not in self._pools:
            groups = None if self.groups is None else self.groups[:count]
            folds = assign_folds(self.labels[:count], groups, 4, derive_seed(seed, "pools"))
            folds[folds == 0] = 2 if settings.test_path else 0
            folds[folds == 1] = 1 if self.reserve_validation else 2
            self._pools[seed] = np.pad(folds, (0, len(self.labels) - count))  # a test file's are 0
        pools = self._pools[seed]
        test, validation = (
            np.append(
                normal[pools[normal] == pool][: settings.test_normal],
                anomalies[pools[anomalies] == pool][: settings.test_anomalies],
            )
            for pool in (0, 1)
        )
        test = np.flatnonzero(pools == 0) if settings.test_path else test
        for name, part in {"test": test, "validation": validation}.items():
            if len(set(self.labels[part])) < 2 and (name == "test" or self.reserve_validation):
                raise ValueError(
                    f"{self.path}: at {seed=} the {name} rows lack normal rows or anomalies. With "
                    f"group={settings.group!r} and test_path={settings.test_path!r}, the table "
                    "needs both in more groups, or a study without sweeps and curves."
                )
        return normal[pools[normal] > 1][:n_train], test, validation


def assign_folds(
    y: np.ndarray, groups: np.ndarray | None, count: int, seed: int, *, is_stratified: bool = True
) -> np.ndarray:
    """Return each row's fold. A group stays in one, and if stratified the classes are balanced."""
    classes = (KFold, StratifiedKFold) if groups is None else (GroupKFold, StratifiedGroupKFold)
    splitter = classes[is_stratified](count, shuffle=True, random_state=seed)
    folds = np.zeros(len(y), int)
    for fold, (_, test) in enumerate(splitter.split(y, y, groups)):
        folds[test] = fold
    return folds


def read_tables(settings: DataSection, path: Path, root: Path) -> tuple[Dataset, int]:
    """Return the rows of `path` followed by those of any test file, and the number of the first."""
    data = load_dataset(path, settings.label, settings.group)
    if not settings.test_path:
        return data, len(data.labels)
    test_path, groups = root / settings.test_path, None
    test = load_dataset(test_path, settings.label, settings.group, features=data.features.columns)
    if extra := [n for n, kind in test.unused.items() if kind == "number" and n not in data.unused]:
        raise ValueError(f"{test_path} has the columns {extra}, which {path} lacks.")
    if data.groups is not None and test.groups is not None:
        groups = np.append(data.groups, test.groups)
        if shared := np.intersect1d(data.groups, test.groups).tolist():
            raise ValueError(f"{path} and {test_path} both have rows of the group {shared[0]!r}.")
    features = pd.concat([data.features, test.features])
    labels = np.append(data.labels, test.labels)
    return Dataset(features, labels, groups, data.unused), len(data.labels)


def build_preprocessor(preprocess: Any, n_features: int | None = None) -> Pipeline:
    """Return median imputation followed by a data set's `preprocess`; PCA keeps `n_features`."""
    steps = {
        "none": [],
        "standardize": [StandardScaler()],
        "minmax": [MinMaxScaler()],
        "pca": [StandardScaler(), PCA(n_features, svd_solver="full")],
    }
    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    chosen = steps[preprocess] if preprocess in steps else [preprocess.load()()]
    return make_pipeline(imputer, *chosen)


def preprocess_rows(
    parts: Sequence[np.ndarray], n_features: int | None, scale: float, preprocess: Any = "pca"
) -> list[np.ndarray]:
    """Preprocess and scale each of `parts`, with all steps fitted on the first."""
    pipeline = build_preprocessor(preprocess, n_features).fit(parts[0])
    # Rounded, so that stored counts are found again on a processor whose BLAS rounds otherwise.
    return [(scale * pipeline.transform(rows)).round(8) if len(rows) else rows for rows in parts]


def save_splits(splits: Sequence[Any], path: Path) -> None:
    """Write data classes of arrays and plain values as one NumPy archive."""
    arrays: dict[str, Any] = {}
    records = []
    for index, split in enumerate(splits):
        values = {name: v for name, v in vars(split).items() if not isinstance(v, np.ndarray)}
        arrays |= {f"{index}/{name}": v for name, v in vars(split).items() if name not in values}
        records.append(values)
    with open_output(path) as temporary_path:
        np.savez(temporary_path, records=json.dumps(records), **arrays)


def read_splits[Item](path: Path, split_class: type[Item]) -> list[Item]:
    try:
        with np.load(require_output(path)) as arrays:
            records = json.loads(arrays["records"].item())
            for key in arrays.files[1:]:
                index, name = key.split("/")
                records[int(index)][name] = arrays[key]
    except (KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged or outdated. Run `dvc repro`.") from error
    return [split_class(**record) for record in records]


def load_splits(study: Study) -> list[Split]:
    """Return the anomaly study's splits, which the `prepare` stage stored."""
    return read_splits(study.get_data_path("prepared") / "splits.npz", Split)
