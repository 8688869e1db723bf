"""Each correction to the paper: the printed form fails where the library's form passes."""

import numpy as np
import pytest
from adaptation.reference import (
    build_matrices,
    build_problem,
    compute_angle,
    compute_contrast,
    solve_dense_tca,
)
from qiskit.circuit.library import n_local
from qiskit.quantum_info import Statevector
from scipy.linalg import eigh
from sklearn.metrics.pairwise import rbf_kernel

from qklab import TCA, LinearAlgebraQTCA, QuantumLSSVC, VariationalQTCA
from qklab.adaptation.quantum.filters import Filter
from qklab.adaptation.quantum.uncorrected import compute_uncorrected_components
from qklab.circuits.overlap import build_swap_test
from qklab.circuits.states import build_ansatz, build_signed_overlap_test, build_state_preparation
from qklab.data.domains import embedded_domains

DATA = embedded_domains("digits-background", 50, 0)
GAMMA, MU, COUNT = 0.05, 0.5, 5
K = rbf_kernel(DATA.X, gamma=GAMMA)
A, B = build_matrices(K, DATA.sample_domain, MU)
W = solve_dense_tca(K, DATA.sample_domain, COUNT, MU)[1]
PROBLEM = build_problem(K, DATA.sample_domain, MU)


def compute_leading_vectors(matrix):
    return np.linalg.eigh(matrix)[1][:, -COUNT:]


def compute_zero_probability(circuit):
    qubit = circuit.find_bit(circuit.data[-1].qubits[0]).index
    return Statevector(circuit.remove_final_measurements(inplace=False)).probabilities([qubit])[0]


UNCORRECTED_FORMS = {
    "1/λ of A gives A⁻¹BA⁻¹": lambda: compute_leading_vectors(
        np.linalg.solve(A, np.linalg.solve(A, B).T)
    ),
    "no map back from M": lambda: compute_leading_vectors(PROBLEM.multiply_vectors(np.eye(50))),
    "ρ_A1 has lost its scale": lambda: solve_dense_tca(
        K, DATA.sample_domain, COUNT, MU * np.sum((K @ compute_contrast(DATA.sample_domain)) ** 2)
    )[1],
    "centring over the padded size": lambda: eigh(K @ (np.eye(50) - 1 / 64) @ K, A)[1][:, -COUNT:],
    "a uniform clock, discarded": lambda: compute_uncorrected_components(
        PROBLEM, COUNT, 5, invert_a=False
    ),
    "magnitudes without signs": lambda: np.abs(W),
    "a dilation gives G's singular vectors": lambda: np.linalg.svd(np.linalg.solve(A, B))[2][:5].T,
}


@pytest.mark.parametrize("fault", UNCORRECTED_FORMS)
def test_uncorrected_form_misses_components(fault):
    assert compute_angle(UNCORRECTED_FORMS[fault](), W) > 3


@pytest.mark.parametrize("model_class", [LinearAlgebraQTCA, VariationalQTCA])
def test_corrected_form_finds_components(model_class):
    model = model_class(COUNT, kernel="rbf", gamma=GAMMA, mu=MU, random_state=0)
    assert compute_angle(model.fit(DATA.X, sample_domain=DATA.sample_domain).weights_, W) < 1.5


@pytest.mark.parametrize(("source_count", "target_count"), [(10, 30), (20, 20), (30, 10)])
def test_qtca_handles_unequal_domains(source_count, target_count):
    X, domains = DATA.X[:40], np.repeat([1, -1], [source_count, target_count])
    model = LinearAlgebraQTCA(random_state=0).fit(X, sample_domain=domains)
    assert compute_angle(model.weights_, solve_dense_tca(X @ X.T, domains, 2)[1]) < 5


def test_dilated_cost_minimum_misses_leading_component():
    """The paper's cost is minimized by G's singular vector, and ours by its eigenvector."""
    G, zeros = np.linalg.solve(A, B), np.zeros((50, 50))
    minimizer = np.linalg.eigh(np.block([[zeros, -G], [-G.T, zeros]]))[1][50:, :1]
    model = VariationalQTCA(1, kernel="rbf", gamma=GAMMA, mu=MU, random_state=0)
    model.fit(DATA.X, sample_domain=DATA.sample_domain)
    assert compute_angle(model.weights_, W[:, :1]) < 0.1 < 3 < compute_angle(minimizer, W[:, :1])


def test_ansatz_spans_real_states_unlike_cz():
    def count_dimensions(circuit):
        angles = np.random.default_rng(0).normal(size=circuit.num_parameters)
        shifted_angles = angles + np.pi * np.eye(len(angles))
        tangents = [Statevector(circuit.assign_parameters(row)).data for row in shifted_angles]
        return np.linalg.matrix_rank(tangents, 1e-8)

    assert count_dimensions(build_ansatz(4, 7)) == 15
    assert count_dimensions(n_local(4, "ry", "cz", "linear", reps=6)) == 10


def test_overlap_test_keeps_sign_unlike_swap_test():
    left, right = np.array([0.6, 0.8]), np.array([-1.0, 0])
    swapped = [
        compute_zero_probability(
            build_swap_test(build_state_preparation(left), build_state_preparation(sign * right))
        )
        for sign in (1, -1)
    ]
    assert swapped[0] == pytest.approx(swapped[1])
    assert 2 * compute_zero_probability(
        build_signed_overlap_test(left, right)
    ) - 1 == pytest.approx(-0.6)


def test_lssvc_needs_signed_clock():
    X, y = DATA.X[:15] - DATA.X[:15].mean(axis=0), np.where(np.arange(15) < 3, 1.0, -1.0)
    X /= np.sqrt(np.sum(X**2) / 15)
    F = np.block([[np.zeros((1, 1)), np.ones((1, 15))], [np.ones((15, 1)), X @ X.T + np.eye(15)]])
    values, vectors = np.linalg.eigh(F)
    targets = np.append(0, y)[:, None]
    exact = np.linalg.solve(F, targets)
    unsigned = Filter("F", vectors, values / np.trace(F), lambda p: 1e-3 / (p % 1 + 1e-3), 10)
    model = QuantumLSSVC(xi=1).fit(X, y)
    assert compute_angle(unsigned.emulate(targets), exact) > 5
    assert compute_angle(np.append(model.intercept_, model.dual_coef_)[:, None], exact) < 1


def test_auto_xi_exceeds_shot_noise():
    data = embedded_domains("moons", 510, 0)
    X = TCA(4, kernel="rbf").fit_transform(data.X, sample_domain=data.sample_domain)

    def compute_agreement(xi):
        models = QuantumLSSVC(xi=xi, shots=1000, random_state=0), QuantumLSSVC(xi=xi)
        return np.mean(np.equal(*(m.fit(X[:255], data.y[:255]).predict(X[255:]) for m in models)))

    assert compute_agreement(1) < 0.7 < 0.85 < compute_agreement("auto")
