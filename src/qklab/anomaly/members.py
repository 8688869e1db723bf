"""The two ways in which an ensemble fits and scores its members."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.utils import get_tags

from qklab.anomaly.svm import QuantumOneClassSVM
from qklab.execution.requests import Embedding
from qklab.kernels.bound import BoundKernel, require_matrix
from qklab.kernels.landmarks import partition_scoring_rows
from qklab.utils.estimators import iterate_components
from qklab.utils.memory import get_block_bytes
from qklab.utils.seeds import derive_seed
from qklab.utils.workers import map_jobs


class SharedMembers:
    """SVMs on one kernel: a row is embedded once and compared once with each support vector."""

    def __init__(
        self, svm: QuantumOneClassSVM, X: np.ndarray, samples: list[np.ndarray], n_jobs: int | None
    ) -> None:
        self.kernel = svm.bind_kernel(X)
        self.uses_backend = self.kernel.key is not None
        require_matrix(*[max(map(len, samples))] * 2)
        indices = np.unique(np.concatenate(samples))
        # Simulated embeddings too large to hold together are computed again, with the same result.
        is_held = self.uses_backend or len(indices) * self.kernel.row_bytes <= get_block_bytes()
        embedding = self.kernel.embed(X[indices]) if is_held else None

        def get_embedding(rows: np.ndarray) -> Embedding | None:
            return embedding and embedding[indices.searchsorted(rows)]

        tasks = ((X[rows], get_embedding(rows)) for rows in samples)
        self.estimators = map_jobs(partial(_fit_shared, svm, self.kernel), tasks, n_jobs)
        supports = [rows[fit.support_] for rows, fit in zip(samples, self.estimators, strict=True)]
        support = np.unique(np.concatenate(supports))
        self.reference = get_embedding(support) or self.kernel.embed(X[support])
        self.kernel = self.kernel.allow_truncation()  # an anomaly may be too entangled
        weights = np.zeros((len(samples), len(support)))
        for member_weights, rows, fit in zip(weights, supports, self.estimators, strict=True):
            member_weights[support.searchsorted(rows)] = fit.dual_coef_[0]
        self.weights = csr_array(weights)

    def compute_scores(self, X: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return scores of shape (member, row)."""
        blocks = partition_scoring_rows(self.kernel, len(X), len(self.reference))
        matrices = (self.kernel.compare(self.reference, self.kernel.embed(X[b])) for b in blocks)
        return np.hstack([self.weights @ matrix for matrix in matrices])


def _fit_shared(
    svm: QuantumOneClassSVM, kernel: BoundKernel, task: tuple[np.ndarray, Embedding | None]
) -> QuantumOneClassSVM:
    X, embedding = task[0], task[1] or kernel.embed(task[0])
    member = QuantumOneClassSVM(**svm.get_params(deep=False))
    return member.fit_matrix(kernel, X, embedding, kernel.compare(embedding))


class SeparateMembers:
    """Copies of any one-class estimator, each with its own seed and, if given, its own rotation."""

    def __init__(
        self,
        estimator: Any,
        X: np.ndarray,
        samples: list[np.ndarray],
        rotations: list[np.ndarray] | None,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        self.rotations, self.columns = rotations, samples if is_pairwise(estimator) else None
        components = iterate_components(estimator)
        self.uses_backend = any(getattr(c, "backend", None) is not None for c in components)
        tasks = (
            (copy_with_seed(estimator, derive_seed(seed, "member", k)), self._project(X[rows], k))
            for k, rows in enumerate(samples)
        )
        self.estimators = map_jobs(_fit_separate, tasks, n_jobs)

    def _project(self, X: np.ndarray, member: int) -> np.ndarray:
        if self.columns is not None:
            return X[:, self.columns[member]]
        # Not BLAS, whose rounding depends on the batch, since shots are keyed by a row's values.
        return X if self.rotations is None else np.einsum("ij,jk", X, self.rotations[member])

    def compute_scores(self, X: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return scores of shape (member, row)."""
        tasks = ((member, self._project(X, k)) for k, member in enumerate(self.estimators))
        return np.array(map_jobs(_score_separate, tasks, n_jobs))


def is_pairwise(estimator: Any) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise


def copy_with_seed(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy in which every `random_state` that was `None` is `seed`."""
    cloned = clone(estimator)
    names = [name for name, value in cloned.get_params().items() if value is None]
    unseeded = [name for name in names if name.rpartition("__")[2] == "random_state"]
    return cloned.set_params(**dict.fromkeys(unseeded, seed))


def _fit_separate(task: tuple[Any, np.ndarray]) -> Any:
    member = task[0].fit(task[1])
    vars(member).pop("kernel_matrix_", None)  # these would be most of the ensemble's memory
    return member


def _score_separate(task: tuple[Any, np.ndarray]) -> np.ndarray:
    member, X = task
    return getattr(member, "score_samples", member.decision_function)(X)
