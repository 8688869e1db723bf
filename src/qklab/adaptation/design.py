"""The matrix that TCA decomposes: a kernel matrix, or explicit features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.distance import pdist

from qklab.utils.memory import partition_rows

if TYPE_CHECKING:
    from qklab.execution.requests import Embedding
    from qklab.kernels.bound import BoundKernel

FeatureFunction = Callable[[np.ndarray], np.ndarray]
BLOCK_BYTES = 2**26
_BANDWIDTH_ROWS = 1024


@dataclass(frozen=True)
class Design:
    """The matrix K = (`centered` + `mean`)·`root`, and a small `factor` F with FᵀF = KᵀHK.

    `compute_features(X)` gives the row of `centered` + `mean` for any row. With features Φ, the
    kernel ΦΦᵀ is written in an orthonormal basis of its range, so `root` = (ΦᵀΦ)^½.
    """

    compute_features: FeatureFunction
    centered: np.ndarray
    mean: np.ndarray
    factor: np.ndarray
    root: np.ndarray | None = None

    def project_contrasts(self, contrasts: np.ndarray) -> np.ndarray:
        """Return KᵀE, for columns of E that sum to zero."""
        projected = (contrasts.T @ self.centered).T
        return projected if self.root is None else self.root.T @ projected

    def compute_weights(self, components: np.ndarray) -> np.ndarray:
        """Return the weights on `compute_features(X)` that give K·`components`."""
        return components if self.root is None else self.root @ components


def build_dense_design(compute_features: FeatureFunction, matrix: np.ndarray) -> Design:
    """Return the design whose K is `matrix`, which is centered in place."""
    mean = matrix.mean(axis=0)
    if not np.isfinite(mean).all():
        raise ValueError("The kernel matrix holds NaN or infinity.")
    matrix -= mean
    row_count, column_count = matrix.shape
    if row_count <= column_count:
        return Design(compute_features, matrix, mean, matrix)
    # QR, unlike a covariance matrix, keeps the small components of badly scaled columns.
    factor: np.ndarray = np.empty((0, column_count))
    for block in partition_rows(row_count, 8 * column_count, BLOCK_BYTES):
        factor = np.linalg.qr(np.vstack([factor, matrix[block]]), mode="r")
    return Design(compute_features, matrix, mean, factor)


def build_feature_design(compute_features: FeatureFunction, features: np.ndarray) -> Design:
    """Return the design of the kernel ΦΦᵀ, in time linear in the rows of Φ = `features`."""
    design = build_dense_design(compute_features, features)
    stacked = np.vstack([design.factor, np.sqrt(len(features)) * design.mean])
    root = np.linalg.qr(stacked, mode="r").T
    return Design(compute_features, design.centered, design.mean, design.factor @ root, root)


def build_kernel_design(kernel: BoundKernel, X: np.ndarray) -> Design:
    """Return the design of a bound kernel, which embeds the training rows X once."""
    training = kernel.embed(X)
    matrix = np.array(kernel.compare(training), dtype=float)
    return build_dense_design(partial(_compare_rows, kernel=kernel, training=training), matrix)


def _compare_rows(X: np.ndarray, *, kernel: BoundKernel, training: Embedding) -> np.ndarray:
    blocks = partition_rows(len(X), kernel.row_bytes, BLOCK_BYTES)
    return np.vstack([kernel.compare(kernel.embed(X[block]), training) for block in blocks])


def compute_median_gamma(X: np.ndarray) -> float:
    """Return 1 / the median squared distance between distinct rows."""
    if len(X) > _BANDWIDTH_ROWS:
        # Even steps in order of norm give a sample that does not depend on the rows' order.
        order = np.argsort(np.einsum("ij,ij->i", X, X), kind="stable")
        X = X[order[np.linspace(0, len(X) - 1, _BANDWIDTH_ROWS).astype(int)]]
    distances = pdist(X, "sqeuclidean")
    distances = distances[distances > 0]
    return 1 / float(np.median(distances)) if len(distances) else 1.0


def compute_rbf_kernel(X: np.ndarray, Y: np.ndarray, *, gamma: float) -> np.ndarray:
    """Return exp(−γ‖x − y‖²), by one matrix product and one pass over the result.

    Unlike scikit-learn's `rbf_kernel`, it stays accurate for rows far from the origin, and skips
    input checks that take longer than a fit on 20 rows.
    """
    center, root = Y.mean(axis=0), np.sqrt(gamma)
    left, right = np.empty((len(X), X.shape[1] + 2)), np.empty((len(Y), X.shape[1] + 2))
    scaled = root * (Y - center)
    norms = np.einsum("ij,ij->i", scaled, scaled)
    right[:, :-2], right[:, -2], right[:, -1] = scaled, -1, -norms
    if X is not Y:
        scaled = root * (X - center)
        norms = np.einsum("ij,ij->i", scaled, scaled)
    left[:, :-2], left[:, -2], left[:, -1] = 2 * scaled, norms, 1
    exponents = left @ right.T
    return np.exp(exponents, out=exponents)
