"""The distance from a target to the nearest class mix of the source."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from qklab.adaptation.design import compute_median_gamma, compute_rbf_kernel


class Gap(NamedTuple):
    """An unbiased squared MMD, its standard error if the domains are equal, and the class mix."""

    squared: float
    error: float
    mix: np.ndarray

    @property
    def distance(self) -> float:
        return float(np.sqrt(max(self.squared, 0)))

    @property
    def significance(self) -> float:
        return self.squared / self.error


class GapMeter:
    """Measures min over π of MMD(Σ π_c·P_c, Q), for the source's classes P_c and a target Q."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray) -> None:
        self.rows, self.labels, self.counts = rows, labels, np.bincount(labels)
        self.gamma = 2 * compute_median_gamma(rows)
        self.averages = np.eye(len(self.counts))[labels] / self.counts
        self.matrix = compute_rbf_kernel(rows, rows, gamma=self.gamma)
        self.products = self.averages.T @ self.matrix @ self.averages
        self.root = np.linalg.cholesky(self.products + 1e-9 * np.eye(len(self.counts))).T

    def measure_gap(self, target: np.ndarray) -> Gap:
        # Larger values would cancel in the kernel's expansion of the squared distance.
        row_count, target = len(target), target.clip(-1e5, 1e5)
        cross = compute_rbf_kernel(target, self.rows, gamma=self.gamma).mean(axis=0) @ self.averages
        # The heavy last row constrains the mix to sum to 1.
        system = np.vstack([self.root, np.full(len(cross), 1e3)])
        mix = nnls(system, np.append(np.linalg.solve(self.root.T, cross), 1e3))[0]
        within = compute_rbf_kernel(target, target, gamma=self.gamma).mean()
        biased = mix @ self.products @ mix - 2 * mix @ cross + within
        class_bias = (1 - self.products.diagonal()) / np.maximum(self.counts - 1, 1)
        squared = biased - mix**2 @ class_bias - (1 - within) / max(row_count - 1, 1)
        weights = self.averages @ mix
        means = self.matrix @ weights
        variance = weights @ self.matrix**2 @ weights - 2 * weights @ means**2
        variance += (weights @ means) ** 2
        error = np.sqrt(2 * max(variance, 1e-12)) * (1 / row_count + weights @ weights)
        return Gap(float(squared), float(error), mix)
