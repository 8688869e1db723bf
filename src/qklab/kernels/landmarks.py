"""Nyström features: any kernel at a cost that is linear in the rows."""

import numpy as np

from qklab.kernels.bound import BoundKernel
from qklab.kernels.mitigation import compute_signal_eigenpairs
from qklab.utils.memory import get_block_bytes, partition_rows, require_memory


class Landmarks:
    """Features φ(x) = k(x, L) K_LL^(−½) on a random set L of rows, so that φ(x)·φ(y) ≈ k(x, y)."""

    def __init__(self, kernel: BoundKernel, X: np.ndarray, n_landmarks: int, seed: int) -> None:
        indices = np.random.default_rng(seed).choice(
            len(X), min(n_landmarks, len(X)), replace=False
        )
        self.kernel, self.indices = kernel, np.sort(indices)
        self.embedding = kernel.embed(X[self.indices])
        values, vectors = compute_signal_eigenpairs(kernel.compare(self.embedding), 1.5)
        self.projection = vectors / np.sqrt(values)

    def transform(self, X: np.ndarray) -> np.ndarray:
        n_landmarks, n_features = self.projection.shape
        description = f"The {n_features:,} landmark features of each of {len(X):,} rows"
        require_memory(8 * len(X) * n_features, description, "Lower n_landmarks.")
        features = np.empty((len(X), n_features))
        for block in partition_scoring_rows(self.kernel, len(X), n_landmarks):
            matrix = self.kernel.compare(self.kernel.embed(X[block]), self.embedding)
            np.matmul(matrix, self.projection, out=features[block])
        return features


def partition_scoring_rows(
    kernel: BoundKernel, row_count: int, reference_count: int
) -> list[slice]:
    """Split new rows into blocks that can be compared with `reference_count` rows in memory."""
    return partition_rows(row_count, kernel.row_bytes + 8 * reference_count, get_block_bytes() // 8)
