"""Estimators."""

from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import scipy.linalg
from harness import Case, ExternalSetup, bind_setup, draw_rows, format_shape
from skada import TransferComponentAnalysisAdapter
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import OneClassSVM

import qklab

GAMMA = 0.1


def create_svm(**settings):
    return qklab.QuantumOneClassSVM(qklab.FidelityKernel(scale=1.0, **settings))


def create_ensemble():
    return qklab.VariableSubsampling(create_svm(), random_state=0)


def set_up_fit(create_model, X):
    model = create_model()
    return lambda: model.fit(X).score_samples(X[:2])


def set_up_scoring(create_model, X, new_rows):
    return partial(create_model().fit(X).score_samples, new_rows)


def set_up_stored_scoring(directory, earlier_call_count):
    """Score new rows through a store that holds the results of earlier calls."""
    model = create_svm(store=f"{directory}/{earlier_call_count}").fit(0.3 * draw_rows(200, 6))
    rng = np.random.default_rng(0)

    def score_new_rows():
        return model.score_samples(rng.normal(0, 0.1, (10, 6)))

    for _ in range(earlier_call_count):
        score_new_rows()
    return score_new_rows


def compute_decorrelation(answer, reference):
    return 1 - np.corrcoef(answer, reference)[0, 1]


def generate_anomaly_cases():
    for label, create_model in (("One-class SVM", create_svm), ("Subsampling", create_ensemble)):
        is_ensemble = create_model is create_ensemble
        for X in (0.3 * draw_rows(20, 4), 0.3 * draw_rows(2000, 6)):
            peer = {"Qulacs and LIBSVM": ExternalSetup("qulacs_peers:set_up_fit", is_ensemble, X)}
            ours = partial(set_up_fit, create_model, X)
            yield Case(f"{label}, fit", format_shape(X), ours, peer, tolerance=None)
        new_rows = 0.3 * draw_rows(5000, 6)
        setup = ExternalSetup("qulacs_peers:set_up_scoring", is_ensemble, X, new_rows)
        yield Case(
            f"{label}, score",
            format_shape(new_rows),
            partial(set_up_scoring, create_model, X, new_rows),
            {"Qulacs and LIBSVM": setup},
            tolerance=0.02,
            difference=compute_decorrelation,
        )
    with TemporaryDirectory() as directory:
        ours, peer = (partial(set_up_stored_scoring, directory, count) for count in (1000, 0))
        label = "Score with a store, after 1,000 calls"
        yield Case(label, "10 × 6", ours, {"an empty store": peer}, 1 / 1.3, tolerance=None)
    for X, ratio in ((draw_rows(1000, 10), None), (draw_rows(30_000, 28), 2)):
        ours, peer = (
            bind_setup(lambda create_model: create_model().fit_predict, X, create_model)
            for create_model in (qklab.AnomalyDetector, partial(OneClassSVM, nu=0.1))
        )
        others = {"RBF OneClassSVM": peer}
        yield Case("Detector, fit and score", format_shape(X), ours, others, ratio, tolerance=None)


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
    for row_count, n_components, ratio in ((20, 2, 2), (3000, 30, 8)):
        X, domain = draw_digit_domains(row_count)
        ours = partial(set_up_embedding, qklab.TCA, X, domain, n_components)
        peer = {"dense eigh": partial(partial, compute_dense_tca, X, domain, n_components)}
        yield Case(
            f"TCA, {n_components} components", format_shape(X), ours, peer, ratio, **agreement
        )
    X, domain = draw_digit_domains(150)
    # skada reorders the rows and has its own γ, so only its time is comparable.
    transform = TransferComponentAnalysisAdapter(n_components=30).fit_transform
    peer = {"skada": partial(partial, transform, X, sample_domain=domain)}
    ours = partial(set_up_embedding, qklab.TCA, X, domain, 30)
    yield Case("TCA, 30 components", format_shape(X), ours, peer, tolerance=None)
    X, domain = draw_digit_domains(1024)
    for model_class in (qklab.LinearAlgebraQTCA, qklab.VariationalQTCA):
        ours = partial(set_up_embedding, model_class, X, domain, 10, random_state=0)
        yield Case(f"{model_class.__name__}, 10 components", format_shape(X), ours, seconds=10)


def generate_linear_cost_cases():
    kernel = qklab.RandomizedKernel(scale=0.3, n_bases=27, shots=1000, random_state=0)
    for label, create_model, X in (
        ("Primal SVM", partial(qklab.QuantumOneClassSVM, kernel, solver="primal"), (100_000, 4)),
        ("Detector", qklab.AnomalyDetector, (200_000, 6)),
    ):
        X = draw_rows(*X)
        ours, peer = (partial(set_up_fit, create_model, rows) for rows in (X, X[: len(X) // 10]))
        others = {"a tenth of the rows": peer}
        yield Case(f"{label}, fit", format_shape(X), ours, others, 1 / 12, 60, tolerance=None)


def generate_cases():
    yield from generate_anomaly_cases()
    yield from generate_adaptation_cases()
    yield from generate_linear_cost_cases()
