"""The default and automatic input scales, and the warning for a collapsed matrix."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC
from support import qiskit_kernel

from qklab import (
    TCA,
    FidelityKernel,
    ProjectedKernel,
    QuantumLSSVC,
    QuantumOneClassSVM,
    RandomizedKernel,
    amplitude_map,
    iqp_map,
)
from qklab.kernels.collapse import CollapsedKernelWarning

X, X_TEST = np.random.default_rng(0).normal(size=(2, 60, 4))
y = X[:, 0] > 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "kernel",
    [
        FidelityKernel(),
        FidelityKernel(shots=1000, random_state=0),
        ProjectedKernel(),
        RandomizedKernel(n_bases=81, random_state=0),
    ],
)
def test_default_scale_classifies_standardised_wine(kernel):
    model = make_pipeline(StandardScaler(), PCA(6), SVC(kernel=kernel))
    assert cross_val_score(model, *load_wine(return_X_y=True)).mean() > 0.94


def test_default_scale_is_constant_and_applies_only_to_default_map():
    rows = X[:5]
    np.testing.assert_allclose(FidelityKernel()(rows), qiskit_kernel(iqp_map(4), rows / 6))
    np.testing.assert_allclose(FidelityKernel(iqp_map(4))(rows), qiskit_kernel(iqp_map(4), rows))


@pytest.mark.parametrize("shots", [None, 1000])
@pytest.mark.parametrize("model_class", [SVC, QuantumLSSVC, TCA, QuantumOneClassSVM])
def test_collapsed_kernel_warns_in_every_estimator(model_class, shots):
    model = model_class(kernel=FidelityKernel(iqp_map(4), shots=shots, random_state=0))
    with pytest.warns(CollapsedKernelWarning, match="lower number as the kernel's `scale`"):
        model.fit(X, y)
    with np.testing.assert_no_warnings():
        model.set_params(kernel__scale=0.1).fit(X, y)


@pytest.mark.parametrize(
    ("kernel", "rows", "advice"),
    [
        ("precomputed", np.eye(30), "larger bandwidth"),
        (lambda X, Y: X @ Y.T, np.eye(30), "larger bandwidth"),
        (FidelityKernel(amplitude_map), np.eye(30), "fewer columns"),
    ],
)
def test_warning_omits_scale_where_it_has_no_effect(kernel, rows, advice):
    with pytest.warns(CollapsedKernelWarning, match=advice) as records:
        QuantumOneClassSVM(kernel).fit(rows)
    assert "scale" not in str(records[0].message)


@pytest.mark.parametrize("shots", [None, 1000])
@pytest.mark.parametrize("model_class", [SVC, LabelSpreading])
def test_auto_scale_is_independent_of_batch(model_class, shots):
    kernel = FidelityKernel(scale="auto", shots=shots, random_state=0)
    model = pickle.loads(pickle.dumps(model_class(kernel=kernel).fit(X, y)))
    predict = model.decision_function if model_class is SVC else model.predict_proba
    np.testing.assert_allclose(predict(X_TEST[:1]), predict(X_TEST)[:1], atol=1e-12)
    expected = kernel.bind(4, training_rows=X).compute_matrix(X, X_TEST[:3])
    np.testing.assert_allclose(kernel(X, X_TEST[:3]), expected)


def test_auto_scale_refuses_unknown_training_rows():
    kernel = FidelityKernel(scale="auto")
    for left, right in ((X[0], X[0]), (X[0], X[1]), (X_TEST, X)):
        with pytest.raises(ValueError, match="neither was"):
            kernel.evaluate(left, right)
    kernel(X), kernel(X_TEST)
    with pytest.raises(ValueError, match="both were"):
        kernel(X_TEST, X)


def test_advice_to_nystroem_works():
    with pytest.raises(ValueError, match=r"scale=0\.17"):
        Nystroem(FidelityKernel(scale="auto"), n_components=5).fit(X)
    kernel = FidelityKernel(scale=0.17)
    features = Nystroem(kernel, n_components=5).fit_transform(X[:5])
    np.testing.assert_allclose(features @ features.T, kernel(X[:5]))
