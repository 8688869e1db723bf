"""Measurement records as explicit features, whose dot product is the randomized kernel.

The Walsh–Hadamard transform of a basis's counts gives the expectation of one Pauli string for each
subset S of the qubits. Bases that share a string pool their shots. Of the 3^|S| strings on S, the
c that were measured stand for all, so each has the weight 3^|S| / (c · 2ᴺ).
"""

import numpy as np

from qklab.utils.compilation import njit
from qklab.utils.threads import run_strided


class PauliFeatures:
    """Basis u measures string `feature_indices[u, S]` on subset S; string f is on `subsets[f]`."""

    def __init__(self, feature_indices: np.ndarray, subsets: np.ndarray, shots: int | None) -> None:
        self.feature_indices = feature_indices
        size, self.n_features = self.feature_indices.shape[1], len(subsets)
        weights = 3.0 ** np.bitwise_count(subsets) / np.bincount(subsets)[subsets] / size
        pooled = np.bincount(self.feature_indices.ravel()) * float(shots or 1)
        self.factors = np.sqrt(weights) / pooled
        # From m shots, (m·e² − 1)/(m − 1) is the unbiased square of an expectation e.
        excess = 1 / (pooled - 1) if shots else np.zeros(self.n_features)
        self.gains, self.bias = 1 + excess, weights @ excess
        # No state is less pure than 2⁻ᴺ, and no purity is known to better than its standard error.
        error = np.sqrt(2 * np.sum((weights**2 * excess / pooled)[subsets > 0]))
        self.min_purity = max(1 / size, error)

    def __call__(self, records: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Write the rows' `features` and return their unbiased purities. Overwrites `records`."""
        purities = np.empty(len(records))
        arguments = records, self.feature_indices, self.factors, self.gains, features, purities
        run_strided(_pool_strings, 10 * records.size, *arguments)
        return purities - self.bias


def index_distinct_strings(n_bases: int, n_qubits: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `feature_indices` and `subsets` for bases that share no axis."""
    features = np.arange(n_bases << n_qubits, dtype=np.int32)
    return features.reshape(n_bases, -1), features % 2**n_qubits


@njit(cache=True)
def index_shared_strings(paulis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `feature_indices` and `subsets`; basis u measures qubit q along `paulis[u, q]`."""
    n_bases, n_qubits = paulis.shape
    feature_indices = np.zeros((n_bases, 1 << n_qubits), np.int32)
    subsets = np.zeros(feature_indices.size, np.int64)
    count = 1
    for qubit in range(n_qubits):
        extended = np.zeros((count, 3), np.int32)  # a string, extended by this qubit's axis
        for subset in range(1 << qubit):
            for u in range(n_bases):
                key = feature_indices[u, subset], paulis[u, qubit]
                if not extended[key]:
                    extended[key], subsets[count] = count, subset + (1 << qubit)
                    count += 1
                feature_indices[u, subset + (1 << qubit)] = extended[key]
    return feature_indices, subsets[:count].copy()


@njit(cache=True, nogil=True)
def _pool_strings(
    records: np.ndarray,
    feature_indices: np.ndarray,
    factors: np.ndarray,
    gains: np.ndarray,
    features: np.ndarray,
    purities: np.ndarray,
    first: int,
    step: int,
) -> None:
    size, half = records.shape[2], records.shape[2] // 2
    scratch = np.empty(size)
    for row in range(first, len(records), step):
        sums = features[row]
        sums[:] = 0
        for u in range(records.shape[1]):
            source, target, passes = records[row, u], scratch, size
            while passes > 1:  # each pass transforms the lowest bit and makes it the highest
                for s in range(half):
                    target[s] = source[2 * s] + source[2 * s + 1]
                    target[half + s] = source[2 * s] - source[2 * s + 1]
                source, target, passes = target, source, passes // 2
            for subset in range(size):
                sums[feature_indices[u, subset]] += source[subset]
        purity = 0.0
        for feature in range(len(sums)):
            sums[feature] *= factors[feature]
            purity += gains[feature] * sums[feature] ** 2
        purities[row] = purity
