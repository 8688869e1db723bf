"""Bound kernels, which embed rows and then compare the embeddings."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
from sklearn.utils import gen_batches

from qklab.circuits.feature_maps import get_amplitude_gate
from qklab.execution.base import ExecutionSettings, Executor
from qklab.execution.requests import Embedding, Request
from qklab.execution.resampling import ResamplingExecutor
from qklab.execution.selection import create_executor, get_active_executor
from qklab.kernels.collapse import CollapsedKernelWarning, diagnose_collapse
from qklab.kernels.encoding import Encoding
from qklab.kernels.mitigation import nearest_psd
from qklab.simulation.registry import allow_truncation
from qklab.utils.context import has_placeholders
from qklab.utils.errors import attach_encoder
from qklab.utils.hashing import compute_row_ids, match_ids
from qklab.utils.memory import require_memory
from qklab.utils.seeds import derive_seed
from qklab.utils.validation import warn_caller

_BOOTSTRAP_REPLICATES = 200
_DIAGONAL_BLOCK_ROWS = 256


class BoundKernel(ABC):
    """A kernel whose circuit, scale, bases and seed are fixed. Fitted models keep one.

    `row_bytes` is the size of one row's embedding, by which callers size their blocks. A kernel on
    a backend has a `key`, which is equal for kernels with the same settings.
    """

    key: str | None = None
    row_bytes = 0
    encoding = Encoding()
    psd = False
    checks_collapse = True

    @property
    def is_reproducible(self) -> bool:
        """Whether comparing a training row again repeats its row of the training matrix."""
        return not self.psd

    def embed(self, X: np.ndarray) -> Embedding:
        """Prepare or measure each row once."""
        with attach_encoder(self.encoding.encode):
            return self._embed(self.encoding.encode(X))

    def compare(self, left: Embedding, right: Embedding | None = None) -> np.ndarray:
        """Return the kernel matrix; with no `right`, the symmetric one of `left`."""
        require_matrix(len(left), len(right or left))
        with attach_encoder(self.encoding.encode):
            matrix = self._compare(left, right)
        if has_placeholders():
            # Orthogonal rows have full rank and are all support vectors: the costliest case.
            return np.equal.outer(left.ids, (right or left).ids).astype(float)
        if right is None and self.checks_collapse and (message := self._diagnose(matrix, left)):
            warn_caller(message, CollapsedKernelWarning)
        return nearest_psd(matrix) if self.psd and right is None else matrix

    def compute_matrix(self, X: np.ndarray, Y: np.ndarray | None) -> np.ndarray:
        return self.compare(self.embed(X), None if Y is None else self.embed(Y))

    def allow_truncation(self) -> Self:
        """Return a kernel that approximates a row too entangled for `simulator="auto"`."""
        return self

    def compute_diagonal(self, rows: Embedding) -> np.ndarray:
        """Return k(x, x) for each row."""
        blocks = gen_batches(len(rows), _DIAGONAL_BLOCK_ROWS)
        return np.concatenate([self._compare(rows[block], None).diagonal() for block in blocks])

    def _diagnose(self, matrix: np.ndarray, rows: Embedding) -> str | None:
        """Return the warning for a collapsed matrix."""
        finding = diagnose_collapse(matrix)
        return finding and f"The kernel matrix {finding}. Use a kernel with a larger bandwidth."

    @abstractmethod
    def _embed(self, rows: np.ndarray) -> Embedding: ...

    @abstractmethod
    def _compare(self, left: Embedding, right: Embedding | None) -> np.ndarray: ...


class MeasuredKernel[RequestType: Request](BoundKernel):
    """A bound kernel whose values come from one `request` to an executor."""

    def __init__(self, request: RequestType, settings: ExecutionSettings) -> None:
        self.request, self.settings = request, settings
        self._executor = create_executor(settings, request)

    @property
    def executor(self) -> Executor:
        return get_active_executor(self._executor)

    @property
    def is_reproducible(self) -> bool:
        return self.settings.shots is None and not self.psd

    def allow_truncation(self) -> Self:
        simulator = allow_truncation(self.settings.simulator, self.request.feature_map)
        if simulator is self.settings.simulator or self.settings.device is not None:
            return self
        truncating = copy.copy(self)
        truncating.settings = replace(self.settings, simulator=simulator)
        truncating._executor = create_executor(truncating.settings, self.request)
        return truncating

    def _diagnose(self, matrix: np.ndarray, rows: Embedding) -> str | None:
        if get_amplitude_gate(self.request.feature_map.circuit):  # whose states have no scale
            finding = diagnose_collapse(matrix)
            return finding and f"The kernel matrix {finding}. Use fewer columns (PCA)."
        # A trained map need not preserve distances, and a fitted scale bounds the angles.
        scale = self.encoding.scale
        can_wrap = not self.encoding.weights and scale.center is None
        finding = diagnose_collapse(matrix, rows.rows if can_wrap else None)
        return finding and (
            f"At input scale {np.mean(scale.factors):g} the kernel matrix {finding}. Standardise "
            "the columns, and pass a lower number as the kernel's `scale`."
        )

    def compute_standard_error(self, X: np.ndarray, Y: np.ndarray | None) -> np.ndarray:
        """Return each entry's standard deviation over a parametric bootstrap of the counts."""
        replicate = copy.copy(self)
        replicate.checks_collapse = False
        seed = derive_seed(self.settings.seed, "bootstrap")
        replicate._executor = ResamplingExecutor(self._executor, seed)
        reference = replicate.compute_matrix(X, Y)
        sums, squares = np.zeros_like(reference), np.zeros_like(reference)
        for _ in range(_BOOTSTRAP_REPLICATES - 1):
            deviations = replicate.compute_matrix(X, Y) - reference
            sums += deviations
            squares += deviations**2
        variances = (squares - sums**2 / _BOOTSTRAP_REPLICATES) / (_BOOTSTRAP_REPLICATES - 1)
        return np.sqrt(variances.clip(0))


class CallableKernel(BoundKernel):
    """Any function of two matrices of rows. Its embedding is the row itself."""

    def __init__(self, function: Callable) -> None:
        self.function = function

    def _embed(self, rows: np.ndarray) -> Embedding:
        return Embedding(rows, compute_row_ids(rows))

    def _compare(self, left: Embedding, right: Embedding | None) -> np.ndarray:
        other = left if right is None else right
        matrix = np.asarray(self.function(left.rows, other.rows), float)
        if matrix.shape != (len(left), len(other)):
            raise ValueError(
                f"kernel(X, Y) must return a matrix of shape {len(left), len(other)}, "
                f"not {matrix.shape}."
            )
        return matrix


class PrecomputedKernel(BoundKernel):
    """Each row holds its kernel values against the training rows, which their digests identify."""

    def __init__(self, training_matrix: np.ndarray) -> None:
        if training_matrix.shape[0] != training_matrix.shape[1]:
            raise ValueError(
                f'kernel="precomputed" needs a square training matrix, not {training_matrix.shape}.'
            )
        self.training_ids = compute_row_ids(np.ascontiguousarray(training_matrix, float))
        self.row_bytes = 8 * len(training_matrix)

    def _embed(self, rows: np.ndarray) -> Embedding:
        return Embedding(rows, compute_row_ids(rows))

    def _compare(self, left: Embedding, right: Embedding | None) -> np.ndarray:
        other = left if right is None else right
        for rows, columns in ((left, other), (other, left)):
            found, indices = match_ids(columns.ids, self.training_ids)
            if len(found) == len(columns):
                matrix = rows.rows.take(indices, axis=1)
                return matrix if rows is left else np.ascontiguousarray(matrix.T)
        raise ValueError('kernel="precomputed" has no values between two sets of new rows.')


def require_matrix(row_count: int, column_count: int) -> None:
    require_memory(
        8 * row_count * column_count,
        f"A kernel matrix of {row_count:,} × {column_count:,} rows",
        "Use fewer rows, VariableSubsampling, or QuantumOneClassSVM(solver='primal').",
    )
