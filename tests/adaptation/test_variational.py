import numpy as np
import pytest
from adaptation.reference import compute_overlap, solve_dense_tca
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from qklab import VariationalQTCA
from qklab.adaptation.quantum.deflation import Component, ExpectationSampler
from qklab.adaptation.quantum.runner import Runner
from qklab.circuits.states import build_ansatz
from qklab.data.domains import embedded_domains


def fit_overlap(model, name, rows):
    data = embedded_domains(name, rows, 1)
    model.set_params(kernel="rbf", random_state=0).fit(data.X, sample_domain=data.sample_domain)
    K = rbf_kernel(data.X, gamma=model.gamma_)
    return compute_overlap(
        model.weights_, solve_dense_tca(K, data.sample_domain, model.n_components)[1]
    )


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("moons", 16),
        ("digits-background", 100),
        pytest.param("moons", 1024, marks=pytest.mark.slow),
    ],
)
def test_exact_training_converges(name, rows):
    model = VariationalQTCA(10)
    assert fit_overlap(model, name, rows) > 0.999
    assert model.converged_
    estimates = np.array([history[-1] for history in model.history_])
    assert estimates / estimates[0] == pytest.approx(
        model.eigenvalues_ / model.eigenvalues_[0], 0.01
    )


@pytest.mark.parametrize("name", ["moons", "digits-background"])
def test_sampled_training_converges(name):
    model = VariationalQTCA(4, shots=10_000)
    assert fit_overlap(model, name, 64) > 0.99
    assert model.converged_
    assert model.cost_.shots == 10_000 * model.cost_.circuits > 0


@pytest.mark.parametrize(
    "limits", [{"layers": 2}, {"max_iter": 3}, {"shots": 1000, "max_iter": 5}, {"shots": 2}]
)
def test_fit_warns_without_convergence(limits):
    model = VariationalQTCA(2, **limits)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        fit_overlap(model, "digits-background", 32)
    assert not model.converged_


def test_expectation_emulation_matches_circuits():
    rng = np.random.default_rng(0)
    factor, angles = rng.normal(size=(4, 4)), rng.normal(size=(2, 6))
    state = Statevector(build_ansatz(2, 3).assign_parameters(angles[0])).data.real
    components = [Component(angles[0], state, np.empty(0))]
    estimates = [
        m.estimate_terms(angles[1], 0.3, components)
        for m in (
            ExpectationSampler(factor @ factor.T, 3, Runner.create(None, 10**12), rng),
            ExpectationSampler(factor @ factor.T, 3, Runner.create(AerSimulator(), 10**4), rng),
        )
    ]
    assert np.array(estimates[0]) == pytest.approx(np.array(estimates[1]), abs=0.05)


@pytest.mark.slow
def test_training_on_aer_converges():
    model = VariationalQTCA(2, backend=AerSimulator(), max_iter=40, shots=200)
    assert fit_overlap(model, "moons", 4) > 0.98
    assert model.cost_.jobs > 80
