import pickle

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from support import ry_kernel, ry_map

from qklab import (
    FidelityKernel,
    GaussianProcessKernel,
    ProjectedKernel,
    RandomizedKernel,
    metered,
    noisy_simulator,
)

X, X_TEST = np.random.default_rng(0).uniform(-2, 2, (2, 20, 2))
y = np.sin(X[:, 0])


def test_regressor_matches_closed_form_posterior():
    model = GaussianProcessRegressor(GaussianProcessKernel(FidelityKernel(ry_map)), alpha=0.01)
    mean, deviation = model.fit(X, y).predict(X_TEST, return_std=True)
    cross = ry_kernel(X_TEST, X)
    gains = cross @ np.linalg.inv(ry_kernel(X, X) + 0.01 * np.eye(20))
    np.testing.assert_allclose(mean, gains @ y, atol=1e-9)
    np.testing.assert_allclose(deviation**2, 1 - np.sum(gains * cross, axis=1), atol=1e-9)


def test_classifier_matches_rbf_on_bloch_vectors():
    kernels = GaussianProcessKernel(ProjectedKernel(ry_map, gamma=0.5)), RBF(1.0, "fixed")
    models = map(GaussianProcessClassifier, kernels)
    # RY(x) has the Bloch vector (sin x, 0, cos x).
    features = [np.hstack([np.sin(rows), np.cos(rows)]) for rows in (X, X_TEST)]
    actual = next(models).fit(X, y > 0).predict_proba(X_TEST)
    np.testing.assert_allclose(
        actual, next(models).fit(features[0], y > 0).predict_proba(features[1])
    )


def test_optimizer_measures_training_matrix_once():
    kernel = GaussianProcessKernel(FidelityKernel(ry_map, shots=10_000, random_state=0))
    model = GaussianProcessRegressor(ConstantKernel() * kernel + WhiteKernel(1, (0.05, 10)))
    with metered() as meter, pytest.warns(UserWarning, match="lower bound"):
        model.fit(X, y)
    assert meter.cost.circuits == 190
    assert model.score(X_TEST, np.sin(X_TEST[:, 0])) > 0.95


@pytest.mark.parametrize(
    "kernel",
    [
        FidelityKernel(ry_map),
        FidelityKernel(ry_map, backend=noisy_simulator(readout=0.1), mitigate=False),
        ProjectedKernel(ry_map),
        RandomizedKernel(ry_map, shots=100, mitigate=False),
    ],
)
def test_diag_equals_diagonal_of_matrix(kernel):
    wrapped = GaussianProcessKernel(kernel.set_params(random_state=0))
    np.testing.assert_allclose(wrapped.diag(X), wrapped(X).diagonal())


def test_kernel_rejects_automatic_scale():
    with pytest.raises(ValueError, match="StandardScaler"):
        GaussianProcessRegressor(GaussianProcessKernel(FidelityKernel(scale="auto"))).fit(X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "kernel",
    [
        FidelityKernel(ry_map, shots=1000),
        FidelityKernel(ry_map, shots=1000, psd=True),
        FidelityKernel(ry_map, shots=1000, backend=noisy_simulator(readout=0.01)),
        FidelityKernel(ry_map, shots=4000, test="swap"),
        ProjectedKernel(ry_map, gamma=0.25, shots=4000),
        RandomizedKernel(ry_map, shots=1000),
    ],
)
def test_sampled_kernel_gives_valid_posterior(kernel):
    train, test = np.random.default_rng(0).normal(size=(2, 40, 2))
    covariance = ConstantKernel() * GaussianProcessKernel(kernel.set_params(random_state=0))
    model = GaussianProcessRegressor(covariance + WhiteKernel()).fit(train, np.sin(train[:, 0]))
    assert model.log_marginal_likelihood_value_ > 19
    model, noise = pickle.loads(pickle.dumps(model)), model.kernel_.k2.noise_level
    for rows in (train, test, np.vstack([test[:3], train[:3]])):
        mean, deviation = model.predict(rows, return_std=True)
        assert deviation.min() >= np.sqrt(noise) * (1 - 1e-6)
        assert np.mean(np.abs(mean - np.sin(rows[:, 0])) < 2 * deviation) > 0.8
        joint = model.predict(rows, return_cov=True)[1]
        np.testing.assert_allclose(joint.diagonal(), deviation**2, atol=1e-9)
        assert np.linalg.eigvalsh(joint)[0] >= noise - 1e-9
    np.testing.assert_allclose(model.predict(test[:1]), model.predict(test)[:1])
