"""The eigenproblem that TCA and its quantum forms share."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qklab.adaptation.design import Design


def compute_domain_contrast(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return e of L = eeᵀ: 1/ns on the mask `source`, and −1/nt on the mask `target`."""
    return source / np.count_nonzero(source) - target / np.count_nonzero(target)


def compute_class_contrasts(source: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return E of L = EEᵀ in joint distribution adaptation (Long et al., 2013).

    Its columns are e, weighted by the number of classes, and e restricted to each class. L keeps
    the Frobenius norm of eeᵀ, so that μ means the same with and without classes.
    """
    marginal = compute_domain_contrast(source, ~source)
    columns = [np.sqrt(labels.max() + 1) * marginal]
    for label in np.unique(labels[~source]):
        columns.append(
            compute_domain_contrast(source & (labels == label), ~source & (labels == label))
        )
    contrasts = np.column_stack(columns)
    return contrasts * np.sqrt(marginal @ marginal / np.linalg.norm(contrasts.T @ contrasts))


def compute_inverse_root(shift: np.ndarray, mu: float) -> tuple[np.ndarray, np.ndarray]:
    """Return U and s of (μI + VVᵀ)^-½ = μ^-½ (I + U diag(s − 1) Uᵀ), where V is `shift`."""
    directions, singular_values, _ = np.linalg.svd(shift, full_matrices=False)
    return directions, 1 / np.sqrt(1 + singular_values**2 / mu)


@dataclass(frozen=True)
class Problem:
    """The symmetric form of G = A⁻¹B, with A = μI + KLK, B = KHK and L = EEᵀ.

    M = A^-½ B A^-½ has G's eigenvalues, and A^-½ maps its eigenvectors to G's. L has few
    columns in `contrasts` (E), so A^-½ is a low-rank update of the identity.
    """

    design: Design
    contrasts: np.ndarray
    mu: float

    @cached_property
    def _inverse_root(self) -> tuple[np.ndarray, np.ndarray]:
        """The two factors of √μ A^-½ − I."""
        shift = self.design.project_contrasts(self.contrasts)
        directions, gains = compute_inverse_root(shift, self.mu)
        return directions * (gains - 1), directions.T

    def apply_inverse_root(self, vectors: np.ndarray) -> np.ndarray:
        """Return A^-½ `vectors`."""
        left, right = self._inverse_root
        return (vectors + left @ (right @ vectors)) / math.sqrt(self.mu)

    def compute_factor(self, vectors: np.ndarray | None = None) -> np.ndarray:
        """Return C, or C `vectors`, where CᵀC = M."""
        if vectors is None:
            return self.apply_inverse_root(self.design.factor.T).T
        return self.design.factor @ self.apply_inverse_root(vectors)

    def multiply_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return M `vectors`, without forming M."""
        return self.apply_inverse_root((self.compute_factor(vectors).T @ self.design.factor).T)

    def compute_ritz_pairs(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return M's eigenpairs within the span of `vectors` (Rayleigh–Ritz), descending."""
        basis = np.linalg.qr(vectors)[0]
        _, singular_values, rotation = np.linalg.svd(
            self.compute_factor(basis), full_matrices=False
        )
        return singular_values**2, basis @ rotation.T
