"""The one-class SVM on a quantum kernel."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from qklab.anomaly.base import OneClassModel, TrainingScores
from qklab.anomaly.dual import ROUNDING, solve_dual
from qklab.anomaly.primal import solve_primal
from qklab.execution.estimators import fit_atomically
from qklab.execution.requests import Embedding
from qklab.kernels.binding import bind_kernel
from qklab.kernels.bound import BoundKernel, require_matrix
from qklab.kernels.landmarks import Landmarks, partition_scoring_rows
from qklab.kernels.randomized import BoundRandomized
from qklab.utils.context import has_placeholders
from qklab.utils.seeds import RandomState, derive_seed, get_root_seed, resolve_seed
from qklab.utils.threads import multiply_arrays
from qklab.utils.validation import check_choice, check_count, check_positive

MAX_DUAL_ROWS = 10_000
_MAX_CHECKED_ROWS = 500
_DUAL_ATTRIBUTES = ("support_", "support_vectors_", "dual_coef_", "kernel_matrix_", "_measurement")


class QuantumOneClassSVM(OneClassModel):
    """Separates the training rows' states from the origin: score(x) = Σ αᵢ k(xᵢ, x).

    At most a fraction ν of the training rows is flagged. A row on the boundary is an inlier.

    Parameters
    ----------
    kernel : kernel, callable or "precomputed", optional
        One of ours, one of qiskit-machine-learning's or a function k(X, Y); by default
        `FidelityKernel()`. With "precomputed", X has shape (row, training row).
    nu : float
        The bound on the fraction of training rows that are flagged, in (0, 1].
    solver : {"auto", "dual", "primal"}
        "dual" is LIBSVM on the whole kernel matrix. "primal" is linear in the rows: it uses the
        randomized kernel's features, or `n_landmarks` Nyström landmarks of any other kernel.
        "auto" is "dual" for up to 10,000 rows.
    n_landmarks : int
    random_state : int, optional
        Draws the landmarks, and seeds a kernel that has no seed of its own.

    Attributes
    ----------
    support_, support_vectors_, dual_coef_, kernel_matrix_
        With the dual solver: the support rows' indices, values and weights, and the training
        matrix.
    cost_ : Cost
        The circuits and shots of the fit.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(50, 2, size=(100, 3))
    >>> QuantumOneClassSVM().fit(X).predict([[50, 50, 50], [50, 90, 50]]).tolist()
    [1, -1]
    """

    reference_: Embedding | None  # what new rows are compared with; `None` with explicit features

    def __init__(
        self,
        kernel: Any = None,
        *,
        nu: float = 0.1,
        solver: str = "auto",
        n_landmarks: int = 500,
        random_state: RandomState = None,
    ) -> None:
        self.kernel = kernel
        self.nu = nu
        self.solver = solver
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        return tags

    @fit_atomically
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Fit to X, ignoring `y`. On a backend, a refit with another `nu` runs no circuit."""
        rows = self._check_rows(X, reset=True)
        kernel = self.bind_kernel(rows)
        if not self.uses_dual(len(rows)):
            return self._fit_primal(kernel, rows)
        require_matrix(len(rows), len(rows))
        kernel, embedding, self.kernel_matrix_ = self._measure_matrix(kernel, rows)
        return self.fit_matrix(kernel, rows, embedding, self.kernel_matrix_)

    def bind_kernel(self, X: np.ndarray) -> BoundKernel:
        """Check the parameters, and fix the kernel for these training rows."""
        check_positive("nu", self.nu, 1)
        check_choice("solver", self.solver, ("auto", "dual", "primal"))
        check_count("n_landmarks", self.n_landmarks)
        seed = None if self.random_state is None else get_root_seed(self.random_state)
        return bind_kernel(self.kernel, X, seed)

    def uses_dual(self, row_count: int) -> bool:
        return self.solver == "dual" or (self.solver == "auto" and row_count <= MAX_DUAL_ROWS)

    def fit_matrix(
        self, kernel: BoundKernel, X: np.ndarray, embedding: Embedding, matrix: np.ndarray
    ) -> Self:
        """Fit to rows that are already embedded and compared, as an ensemble's members do."""
        # In a dry run every row is a support vector, which bounds the cost of scoring.
        nu = 1 if has_placeholders() else self.nu
        self.support_, self._weights, self.offset_ = solve_dual(matrix, nu)
        self.kernel_, self.n_features_in_ = kernel.allow_truncation(), X.shape[1]
        self.support_vectors_, self.reference_ = X[self.support_], embedding[self.support_]
        self.dual_coef_, self._training_scores = self._weights[None], None
        if not kernel.is_reproducible:
            self._keep_scores(X, multiply_arrays(matrix[:, self.support_], self._weights))
        return self

    def _measure_matrix(
        self, kernel: BoundKernel, X: np.ndarray
    ) -> tuple[BoundKernel, Embedding, np.ndarray]:
        key = kernel.key, self.random_state
        previous = getattr(self, "_measurement", None)
        if previous and previous[0] == key and np.array_equal(previous[1], X):
            return previous[2]
        embedding = kernel.embed(X)
        result = kernel, embedding, kernel.compare(embedding)
        self._measurement = kernel.key and (key, X.copy(), result)
        return result

    def _keep_scores(self, X: np.ndarray, scores: np.ndarray) -> None:
        """Keep the scores that set the threshold, which a second measurement would not repeat."""
        self._training_scores = TrainingScores.create(X, scores)
        scores = self._training_scores.get_scores(X, np.zeros_like)
        self.offset_ = min(self.offset_, _compute_threshold(scores, self.nu))

    def _fit_primal(self, kernel: BoundKernel, X: np.ndarray) -> Self:
        for name in _DUAL_ATTRIBUTES:
            self.__dict__.pop(name, None)
        self.kernel_, self.reference_, self._training_scores = kernel.allow_truncation(), None, None
        if isinstance(kernel, BoundRandomized):
            embedding = kernel.embed(X)
            kernel.compare(embedding[:: -(-len(X) // _MAX_CHECKED_ROWS)])  # warns of a collapse
            features = np.asarray(embedding.vectors)
            weights, offset = solve_primal(features, self.nu)
            self._weights = weights
        else:
            seed = derive_seed(resolve_seed(self), "landmarks")
            landmarks = Landmarks(kernel, X, self.n_landmarks, seed)
            features = landmarks.transform(X)
            weights, offset = solve_primal(features, self.nu)
            self.reference_, self._weights = landmarks.embedding, landmarks.projection @ weights
        scores = features @ weights
        # Landmark weights can be large and of both signs, which amplifies the rounding errors.
        rounding = ROUNDING * np.abs(scores).max() + 1e-14 * np.abs(self._weights).sum()
        self.offset_ = min(offset, _compute_threshold(scores, self.nu)) - rounding
        if not kernel.is_reproducible:
            self._keep_scores(X, scores)
        return self

    def _score(self, X: np.ndarray) -> np.ndarray:
        scores = np.empty(len(X))
        for block in partition_scoring_rows(self.kernel_, len(X), len(self._weights)):
            rows = self.kernel_.embed(X[block])
            if self.reference_ is None:
                scores[block] = multiply_arrays(rows.vectors, self._weights)
            else:
                matrix = self.kernel_.compare(rows, self.reference_)
                scores[block] = multiply_arrays(matrix, self._weights)
        return scores


def _compute_threshold(scores: np.ndarray, fraction: float) -> float:
    """Return the highest of `scores` that has at most `fraction` of them below it."""
    rank = min(int(fraction * len(scores)), len(scores) - 1)
    return float(np.partition(scores, rank)[rank])
