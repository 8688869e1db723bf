"""TCA straight from its formulas, and data to try it on."""

import numpy as np
from scipy.linalg import eigh, subspace_angles

from qklab.adaptation.design import build_dense_design
from qklab.adaptation.problem import Problem


def draw_domains(rows, features, seed=0):
    """Two normal clouds of unequal size, with their rows mixed."""
    rng = np.random.default_rng(seed)
    domains = rng.permutation(np.where(np.arange(rows) < 0.6 * rows, 1, -1))
    return rng.normal(size=(rows, features)) + 0.5 * (domains < 0)[:, None], domains


def compute_contrast(domains):
    return np.where(domains > 0, 1 / np.sum(domains > 0), -1 / np.sum(domains < 0))


def build_matrices(K, domains, mu=1.0):
    """A = KLK + μI and B = KHK."""
    L, H = (
        np.outer(compute_contrast(domains), compute_contrast(domains)),
        np.eye(len(K)) - 1 / len(K),
    )
    return K.T @ L @ K + mu * np.eye(K.shape[1]), K.T @ H @ K


def solve_dense_tca(K, domains, count, mu=1.0):
    A, B = build_matrices(K, domains, mu)
    values, W = eigh(B, A)
    return values[: -count - 1 : -1], W[:, : -count - 1 : -1]


def build_problem(K, domains, mu=1.0):
    return Problem(build_dense_design(np.asarray, K.copy()), compute_contrast(domains)[:, None], mu)


def compute_angle(left, right):
    return np.degrees(subspace_angles(left, right).max())


def compute_overlap(left, right):
    return np.mean(np.cos(subspace_angles(left, right)) ** 2)
