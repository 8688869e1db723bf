"""Model files: NumPy archives of a detector's fitted arrays, as `docs/detector.md` specifies."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np
from sklearn.utils.validation import check_is_fitted

from qklab.anomaly.base import TrainingScores
from qklab.kernels.bound import BoundKernel
from qklab.tabular.detection.detector import AnomalyDetector, TableModel
from qklab.tabular.detection.encoding import ColumnEncoder
from qklab.tabular.detection.imputation import Imputer
from qklab.tabular.detection.migrations import fit_recipe_1
from qklab.tabular.detection.numeric import KernelSettings
from qklab.utils.files import PathLike, write_atomically

_FORMAT = 2
_FORMAT_KEY = "qklab_format"


@dataclass(frozen=True)
class _Parameters:
    novelty: bool
    contamination: float
    kernel: str
    shots: int | None
    random_state: int | None


@dataclass(frozen=True)
class _Contents:
    """An array's name is its path through these fields, such as "model/imputer/donors"."""

    parameters: _Parameters
    names: np.ndarray | None
    columns: list[ColumnEncoder]
    model: TableModel
    training: TrainingScores
    offset: float
    metadata: str


def is_model_file(path: PathLike) -> bool:
    """Return whether `path` is a model file of any format."""
    try:
        with ZipFile(path) as archive:
            return f"{_FORMAT_KEY}.npy" in archive.namelist()
    except OSError, BadZipFile:
        return False


def save_model(model: AnomalyDetector, path: PathLike) -> None:
    """Write a fitted detector to `path`, which must be new or a model file.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> detector = AnomalyDetector().fit(np.random.default_rng(0).normal(size=(50, 2)))
    >>> with TemporaryDirectory() as directory:
    ...     save_model(detector, f"{directory}/orders.model")
    ...     load_model(f"{directory}/orders.model").predict([[0, 0], [0, 99]]).tolist()
    [1, -1]
    """
    if not isinstance(model, AnomalyDetector):
        raise TypeError(f"model must be an AnomalyDetector, not {type(model).__name__}.")
    check_is_fitted(model)
    if model.backend is not None:
        raise ValueError(f"A model file cannot hold backend={model.backend!r}. Use pickle.")
    path = Path(path)
    if path.exists() and not is_model_file(path):
        raise ValueError(f"{path} exists and is not a model file, so it is not replaced.")
    parameters = {field.name: getattr(model, field.name) for field in fields(_Parameters)}
    if not isinstance(model.random_state, int | np.integer):
        parameters["random_state"] = None
    names = getattr(model, "feature_names_in_", None)
    contents = _Contents(
        _Parameters(**parameters),
        None if names is None else names.astype(str),
        model.columns_,
        model.model_,
        model.training_scores_,
        model.offset_,
        json.dumps(getattr(model, "metadata_", {})),
    )
    arrays = {_FORMAT_KEY: _FORMAT, "parameters/recipe": 2, **dict(_flatten_value(contents, ""))}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load_model(path: PathLike) -> AnomalyDetector:
    """Return the detector of a model file. Loading runs no code from the file.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     save_model(AnomalyDetector().fit(np.eye(30)[:, :3]), f"{directory}/orders.model")
    ...     load_model(f"{directory}/orders.model").n_features_in_
    3
    """
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
        version = arrays[_FORMAT_KEY].item()
        if version == 1:
            return _create_detector(_convert_format_1(arrays))
        if version == _FORMAT:
            prefixes = {name[:i] for name in arrays for i, c in enumerate(name + "/") if c == "/"}
            return _create_detector(_restore_value(_Contents, "", arrays, prefixes))
    except (BadZipFile, ZlibError, EOFError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: the file is damaged, or not a model saved by qklab.") from error
    raise ValueError(f"{path} has format {version}, which needs a newer version of qklab.")


def _flatten_value(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if is_dataclass(value):
        for field in fields(value):
            yield from _flatten_value(getattr(value, field.name), _join_names(name, field.name))
    elif isinstance(value, list):
        yield f"{name}/count", len(value)
        for index, item in enumerate(value):
            yield from _flatten_value(item, f"{name}/{index}")
    elif not isinstance(value, BoundKernel | None):  # a kernel is bound again from its seed
        yield name, value


def _restore_value(
    annotation: Any, name: str, arrays: Mapping[str, np.ndarray], prefixes: set[str]
) -> Any:
    if isinstance(annotation, UnionType):
        if name not in prefixes:
            return None
        annotation = get_args(annotation)[0]
    if isinstance(annotation, type) and is_dataclass(annotation):
        values = {
            field: _restore_value(hint, _join_names(name, field), arrays, prefixes)
            for field, hint in get_type_hints(annotation).items()
        }
        return annotation(**values)
    if get_origin(annotation) is list:
        names = (f"{name}/{index}" for index in range(arrays[f"{name}/count"]))
        return [_restore_value(get_args(annotation)[0], item, arrays, prefixes) for item in names]
    return arrays[name] if annotation is np.ndarray else annotation(arrays[name].item())


def _join_names(parent: str, child: str) -> str:
    return f"{parent}/{child}" if parent else child


def _create_detector(contents: _Contents) -> AnomalyDetector:
    detector, model = AnomalyDetector(**vars(contents.parameters)), contents.model
    if model.numeric is not None:
        kernels = KernelSettings(detector.kernel, detector.shots)
        width = model.numeric.normal_rows.shape[1]
        scorers = [
            replace(s, kernel=kernels.bind_kernel(width, s.kernel_seed))
            for s in model.numeric.scorers
        ]
        model = replace(model, numeric=replace(model.numeric, scorers=scorers))
    if contents.names is not None:
        detector.feature_names_in_ = contents.names.astype(object)
    detector.n_features_in_, detector.columns_ = len(contents.columns), contents.columns
    detector.model_, detector.training_scores_ = model, contents.training
    detector.offset_, detector.metadata_ = contents.offset, json.loads(contents.metadata)
    return detector


def _convert_format_1(arrays: Mapping[str, np.ndarray]) -> _Contents:
    """Format 1 holds the training rows of recipe 1 with seed 0, and fills with column medians."""
    novelty, names = bool(arrays["novelty"]), arrays["names"]
    numeric, _ = fit_recipe_1(arrays["sample"], KernelSettings("quantum"), novelty, seed=0)
    return _Contents(
        _Parameters(novelty, float(arrays["contamination"]), "quantum", None, 0),
        names,
        [ColumnEncoder("number")] * len(names),
        TableModel(Imputer.fit(arrays["fill"][None]), numeric, None, 1.0),
        TrainingScores(arrays["known_ids"], arrays["known_scores"]),
        float(arrays["offset"]),
        "{}",
    )
