"""Transfer component analysis (Pan et al., 2011)."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import normalize
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from qklab.adaptation.design import (
    BLOCK_BYTES,
    Design,
    build_dense_design,
    build_feature_design,
    build_kernel_design,
    compute_median_gamma,
    compute_rbf_kernel,
)
from qklab.adaptation.domains import MASKED_LABEL, encode_source_labels, get_source_mask
from qklab.adaptation.eigensolver import compute_leading_eigenpairs
from qklab.adaptation.problem import Problem, compute_class_contrasts, compute_domain_contrast
from qklab.execution.estimators import check_budget_first, fit_atomically
from qklab.utils.context import has_placeholders
from qklab.utils.memory import partition_rows, require_memory
from qklab.utils.seeds import RandomState, derive_seed, resolve_seed
from qklab.utils.validation import check_choice, check_count, check_positive, check_rows

_CLASS_ROUNDS = 10


class TCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Components that keep the rows' variance and bring two domains' means together.

    W holds the leading eigenvectors of G = (KLK + μI)⁻¹KHK, and a row x becomes k(x, X) W. This
    is the journal form: a smaller μ pulls the domains closer, and a large one gives kernel PCA.

    Parameters
    ----------
    kernel : "linear", "rbf", "primal", "precomputed", a quantum kernel or a callable k(X, Y)
        With "primal" the data matrix replaces K, so W has shape (column, component).
    whiten : bool
        Scale W so that WᵀKHKW = I. By default each column of W has unit norm.
    gamma : float, optional
        γ of the "rbf" kernel; by default 1 / the median squared distance between rows.
    align_classes : bool
        Also align each class's means (JDA), with up to ten rounds of nearest-neighbor labels for
        the target. It needs the source's `y`, and gives output rows of unit norm.
    n_landmarks : int, optional
        Approximate K from this many rows (Nyström), in time linear in the rows.

    Attributes
    ----------
    eigenvalues_ : array of shape (component,)
        G's, descending.
    weights_ : array of shape (row or feature, component)
        W; for the linear kernel and for landmarks, the weights on their features.
    cost_ : Cost
        The circuits and shots of the fit.

    Examples
    --------
    >>> X = [[0, 0], [1, 0], [0, 2], [3, 1], [4, 3]]
    >>> TCA(mu=0.1).fit(X, sample_domain=[1, 1, 1, -1, -1]).eigenvalues_.round(2).tolist()
    [155.38, 1.31]
    """

    __metadata_request__fit = {"sample_domain": True}  # noqa: RUF012

    def __init__(
        self,
        n_components: int = 2,
        *,
        kernel: Any = "linear",
        mu: float = 1.0,
        whiten: bool = False,
        gamma: float | None = None,
        align_classes: bool = False,
        n_landmarks: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.mu = mu
        self.whiten = whiten
        self.gamma = gamma
        self.align_classes = align_classes
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def fit(self, X: ArrayLike, y: Any = None, sample_domain: ArrayLike | None = None) -> Self:
        """Fit on both domains' rows X, of shape (row, column).

        `sample_domain` is positive on source rows and negative on target rows. Without it L is
        zero, which is kernel PCA. `align_classes` reads `y` on source rows only; as in skada, the
        label −1 is no class, and marks the target if there is no `sample_domain`.
        """
        self._fit(X, y, sample_domain)
        return self

    def fit_transform(
        self, X: ArrayLike, y: Any = None, sample_domain: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit, and return the training rows' embedding without computing the kernel again."""
        return self._fit(X, y, sample_domain)

    @check_budget_first
    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the embedding of any rows, of shape (row, component)."""
        check_is_fitted(self, "weights_")
        rows = check_rows(self, X, reset=False)
        blocks = partition_rows(len(rows), 8 * len(self.weights_), BLOCK_BYTES)
        embedding = np.vstack([self._compute_features(rows[b]) @ self.weights_ for b in blocks])
        return normalize(embedding) if self.align_classes else embedding

    @fit_atomically
    def _fit(self, X: ArrayLike, y: Any, sample_domain: ArrayLike | None) -> np.ndarray:
        rows = check_rows(self, X, reset=True, min_rows=2)
        self._check_parameters(*rows.shape)
        labels, contrasts = None, np.zeros((len(rows), 1))
        if self.align_classes:
            is_source, labels = _encode_labels(y, sample_domain, len(rows))
        elif sample_domain is not None:
            is_source = get_source_mask(sample_domain, len(rows))
        if self.align_classes or sample_domain is not None:
            contrasts[:, 0] = compute_domain_contrast(is_source, ~is_source)
        seed = resolve_seed(self)
        design = self._build_design(rows, seed)
        for round_index in range(_CLASS_ROUNDS):
            embedding = self._solve(Problem(design, contrasts, self.mu), seed, round_index)
            if labels is None:
                break
            embedding = normalize(embedding)
            predicted = _label_target(embedding, is_source, labels)
            if np.array_equal(predicted, labels):
                break
            labels, contrasts = predicted, compute_class_contrasts(is_source, predicted)
        self._compute_features, self._n_features_out = design.compute_features, self.n_components
        return embedding

    def _solve(self, problem: Problem, seed: int, round_index: int) -> np.ndarray:
        """Set `weights_` and `eigenvalues_`, and return the training rows' embedding."""
        values, vectors = self._compute_eigenpairs(problem, seed, round_index)
        components = problem.apply_inverse_root(vectors)
        # A dry run's placeholders may have a lower rank.
        if self.whiten and not values[-1] > 1e-24 * values[0] and not has_placeholders():
            rank = np.sum(values > 1e-24 * values[0])
            raise ValueError(
                f"n_components={len(values)} exceeds the rank of the centered kernel matrix "
                f"({rank})."
            )
        norms = np.sqrt(values) if self.whiten else np.linalg.norm(components, axis=0)
        weights = problem.design.compute_weights(components / np.where(norms > 0, norms, 1))
        centered = problem.design.centered @ weights
        # Each sign is arbitrary. Fixing it by the embedding makes all solvers agree.
        signs = np.where(centered.max(axis=0) >= -centered.min(axis=0), 1.0, -1.0)
        self.eigenvalues_, self.weights_ = values, weights * signs
        return (centered + problem.design.mean @ weights) * signs

    def _compute_eigenpairs(
        self, problem: Problem, seed: int, round_index: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return M's leading eigenpairs. The quantum estimators override this step."""
        return compute_leading_eigenpairs(problem, self.n_components)

    def _check_parameters(self, row_count: int, column_count: int) -> None:
        check_count("n_components", self.n_components)
        check_positive("mu", self.mu)
        check_choice("whiten", self.whiten, (False, True))
        check_choice("align_classes", self.align_classes, (False, True))
        if not callable(self.kernel) and not hasattr(self.kernel, "evaluate"):
            check_choice("kernel", self.kernel, ("linear", "rbf", "primal", "precomputed"))
        if self.gamma is not None:
            check_positive("gamma", self.gamma)
        width = row_count
        if self.kernel in ("linear", "primal"):
            width = column_count
        elif self.n_landmarks is not None:
            width = min(row_count, check_count("n_landmarks", self.n_landmarks))
        if self.n_components > min(width, row_count - 1):
            raise ValueError(
                f"n_components is {self.n_components}, but this kernel on {row_count} rows of "
                f"{column_count} feature(s) has at most {min(width, row_count - 1)} components."
            )
        require_memory(
            8 * row_count * width,
            f"A matrix of {row_count:,} × {width:,}",
            "Use TCA(n_landmarks=500), or fit on a subsample and transform the rest.",
        )

    def _build_design(self, X: np.ndarray, seed: int) -> Design:
        if self.kernel == "primal":
            return build_dense_design(np.asarray, X.copy())
        if self.kernel == "linear":
            return build_feature_design(np.asarray, X.copy())
        kernel = self.kernel
        if kernel == "rbf":
            self.gamma_ = self.gamma or compute_median_gamma(X)
            kernel = partial(compute_rbf_kernel, gamma=self.gamma_)
            if self.n_landmarks is None:
                return build_dense_design(partial(kernel, Y=X.copy()), kernel(X, X))
        # These imports load Qiskit, which the forms above do not need.
        from qklab.kernels.binding import bind_kernel
        from qklab.kernels.landmarks import Landmarks

        kernel_seed = None if self.random_state is None else derive_seed(seed, "kernel")
        bound = bind_kernel(kernel, X, kernel_seed)
        if self.n_landmarks is None:
            return build_kernel_design(bound, X.copy())
        landmarks = Landmarks(bound, X, self.n_landmarks, derive_seed(seed, "landmarks"))
        features = landmarks.transform(X)
        if (rank := features.shape[1]) < self.n_components and not has_placeholders():
            raise ValueError(
                f"n_components={self.n_components} exceeds the rank of the landmarks' kernel "
                f"matrix ({rank})."
            )
        return build_feature_design(landmarks.transform, features)


def _encode_labels(
    y: Any, sample_domain: ArrayLike | None, row_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the source mask, and each row's class index, which is −1 where it has no label."""
    if y is None:
        raise ValueError("align_classes=True needs y, with the source rows' labels.")
    is_source, classes, indices = encode_source_labels(y, sample_domain, row_count)
    if len(classes) > 2 and classes[0] == MASKED_LABEL:  # In a binary problem, −1 is a class.
        indices = indices - 1
    labels = np.full(row_count, -1)
    labels[is_source] = indices
    return is_source, labels


def _label_target(embedding: np.ndarray, is_source: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Give each target row the label of its nearest labeled source row."""
    is_labeled = is_source & (labels >= 0)
    predicted = labels.copy()
    nearest = pairwise_distances_argmin(embedding[~is_source], embedding[is_labeled])
    predicted[~is_source] = labels[is_labeled][nearest]
    return predicted
