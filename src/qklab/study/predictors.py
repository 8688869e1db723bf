"""The construction of the supervised study's estimators from their entries in `params.yaml`."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.pipeline import Pipeline

import qklab
from qklab.adaptation.design import compute_median_gamma
from qklab.study.config.supervised import Predictor
from qklab.study.folds import Fold
from qklab.study.models import build_kernel, find_median_scale
from qklab.study.splits import build_preprocessor
from qklab.utils.seeds import derive_seed


class MatrixKernel(BaseEstimator):
    """The entries of a given `matrix`, for rows that each hold their index."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix

    def __call__(self, X: np.ndarray, Y: np.ndarray | None = None) -> np.ndarray:
        return self.matrix[
            np.ix_(*(np.ravel(rows).astype(int) for rows in (X, X if Y is None else Y)))
        ]


def fits_fold(method: Predictor, fold: Fold) -> bool:
    """Return whether the method suits the fold's task, and its number of rows or features."""
    candidate = method.list_candidates()[0][1]
    if candidate.model not in candidate.model_keys:
        return is_regressor(candidate.create_estimator()) == (fold.task == "regression")
    if candidate.model == "precomputed" and len(candidate.gram_matrix) != fold.row_count:
        return False
    is_same_task = is_regressor(candidate.create_kernel_estimator(fold.task)) == (
        fold.task == "regression"
    )
    return is_same_task and candidate.fixed_column_count in (None, fold.n_features)


def get_inputs(method: Predictor, fold: Fold) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and the test rows; for a precomputed kernel, their indices."""
    if method.model == "precomputed":
        return fold.train_indices[:, None], fold.indices[:, None]
    return fold.train, fold.test


def build_pipeline(method: Predictor, fold: Fold, transformer: Any = None) -> Pipeline:
    """Return the fold's preprocessing. `transformer` is a reference that `preprocess` may name."""
    preprocess = "none" if method.model == "precomputed" else transformer or fold.preprocess
    return build_preprocessor(preprocess, fold.n_features)


class Candidate(NamedTuple):
    """One setting of a method. With a `kernel`, the `estimator` takes its precomputed matrix."""

    values: dict[str, Any]
    method: Predictor
    kernel: Any
    estimator: Any


def build_candidates(method: Predictor, fold: Fold, rows: np.ndarray) -> Iterator[Candidate]:
    """Yield the method's candidates for the preprocessed training `rows`.

    Those that differ only in the estimator share one kernel object. A kernel without a `scale` or
    `gamma` starts from the width at which its median entry is 1/e, except that under
    `preprocess: none` a circuit gets the rows as they are.
    """
    seed = derive_seed(fold.seed, "model")
    kernels: dict[str, Any] = {}
    scales: dict[str, float] = {}
    for values, each in method.list_candidates():
        if each.model not in each.model_keys:
            yield Candidate(values, each, None, each.create_estimator(seed))
            continue
        estimator = each.create_kernel_estimator(fold.task, seed).set_params(kernel="precomputed")
        key = repr(each.model_dump(exclude={"C", "estimator_arguments"}))
        if each.model == "precomputed":
            kernels.setdefault(key, MatrixKernel(each.gram_matrix))
        elif key not in kernels:
            overrides: dict[str, Any] = {"random_state": seed}
            if each.model == "rbf":
                overrides["gamma"] = each.gamma or compute_median_gamma(rows)
            elif each.scale is None and fold.preprocess != "none":
                circuit = repr(each.model_dump(exclude={"C", "estimator_arguments", "bandwidth"}))
                scales[circuit] = scales.get(circuit) or find_median_scale(each, rows)
                overrides["scale"] = scales[circuit] / each.bandwidth
            train = partial(_train_kernel, clone(estimator), rows, fold)
            kernels[key] = build_kernel(each, rows, 1.0, fold.name, train, **overrides)
        yield Candidate(values, each, kernels[key], estimator)


def _train_kernel(estimator: Any, rows: np.ndarray, fold: Fold, kernel: Any) -> Any:
    trainer = qklab.KernelTrainer(estimator.set_params(kernel=kernel), random_state=fold.seed)
    return trainer.fit(rows, fold.train_labels).kernel_
