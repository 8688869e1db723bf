"""Estimators."""

from functools import partial

import numpy as np
import scipy.linalg
from harness import Case, bind_setup, draw_rows, format_shape
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import OneClassSVM

import qklab

GAMMA = 0.1


def generate_detector_cases():
    X = draw_rows(15_000, 28)
    ours, peer = (
        bind_setup(lambda create_model: create_model().fit_predict, X, create_model)
        for create_model in (qklab.AnomalyDetector, partial(OneClassSVM, nu=0.1))
    )
    others = {"RBF `OneClassSVM`": peer}
    yield Case("`AnomalyDetector`, fit and score", format_shape(X), ours, others, tolerance=None)


def draw_digit_domains(row_count):
    """Return digits with Gaussian noise, and a fixed background in the target."""
    rng, digits = np.random.default_rng(row_count), load_digits()
    X = digits.data[rng.integers(len(digits.data), size=row_count)] / 16
    X += rng.normal(0, 0.05, X.shape)
    X[row_count // 2 :] += rng.uniform(0, 0.3, 64)
    return X, np.where(np.arange(row_count) < row_count // 2, 1, -1)


def set_up_embedding(model_class, X, domain, n_components, **settings):
    model = model_class(n_components, kernel="rbf", gamma=GAMMA, **settings)
    return partial(model.fit_transform, X, sample_domain=domain)


def compute_dense_tca(X, domain, n_components):
    K, contrast = rbf_kernel(X, gamma=GAMMA), domain / (len(X) / 2)
    A, centered = np.outer(K @ contrast, K @ contrast) + np.eye(len(X)), K - K.mean(axis=0)
    indices = [len(X) - n_components, len(X) - 1]
    return K @ scipy.linalg.eigh(centered.T @ centered, A, subset_by_index=indices)[1]


def compute_subspace_degrees(answer, reference):
    return np.degrees(scipy.linalg.subspace_angles(answer, reference).max())


def generate_adaptation_cases():
    agreement = {"tolerance": 0.01, "difference": compute_subspace_degrees}
    X, domain = draw_digit_domains(3000)
    ours = partial(set_up_embedding, qklab.TCA, X, domain, 30)
    peer = {"dense `eigh`": partial(partial, compute_dense_tca, X, domain, 30)}
    yield Case("`TCA`, 30 components", format_shape(X), ours, peer, 8, **agreement)
    X, domain = draw_digit_domains(1024)
    for model_class in (qklab.LinearAlgebraQTCA, qklab.VariationalQTCA):
        ours = partial(set_up_embedding, model_class, X, domain, 10, random_state=0)
        yield Case(f"`{model_class.__name__}`, 10 components", format_shape(X), ours, seconds=10)


def generate_cases():
    yield from generate_detector_cases()
    yield from generate_adaptation_cases()
