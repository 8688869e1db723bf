"""The emulators against Qiskit's simulation of the circuits."""

import numpy as np
import pytest
from adaptation.reference import build_matrices, build_problem, draw_domains
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import transpile
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from scipy.linalg import sqrtm
from sklearn.metrics.pairwise import rbf_kernel

from qklab.adaptation.problem import Problem, compute_class_contrasts
from qklab.adaptation.quantum.chain import prepare_chain
from qklab.adaptation.quantum.filters import Filter, evolve_factor
from qklab.adaptation.quantum.qpca import EmulatedQPCA, StatevectorQPCA
from qklab.adaptation.quantum.readout import compute_pair_probabilities
from qklab.adaptation.quantum.uncorrected import compute_clock_coherences
from qklab.circuits.partial_swap import swap_phase_estimation
from qklab.circuits.phase_estimation import (
    build_clock_window,
    build_phase_estimation,
    build_spectral_filter,
)
from qklab.circuits.states import build_pair_basis, build_state_preparation
from qklab.simulation.phase_estimation import (
    compute_bin_amplitude,
    compute_bin_probability,
    compute_swap_weights,
)

SEEDS = st.integers(0, 10**6)
QUICK_SETTINGS = settings(max_examples=10, deadline=None, derandomize=True)


@pytest.mark.parametrize("bits", [1, 2, 5])
def test_clock_window_is_sine(bits):
    expected = np.sqrt(2 / 2**bits) * np.sin(np.pi * (np.arange(2**bits) + 0.5) / 2**bits)
    assert Statevector(build_clock_window(bits)).data == pytest.approx(expected)


@QUICK_SETTINGS
@given(SEEDS, st.integers(1, 5))
def test_bin_amplitude_matches_qiskit(seed, bits):
    phase = np.random.default_rng(seed).uniform(-1, 1)
    state = Statevector(build_phase_estimation(np.diag([phase, 0]), bits)).data[::2]
    assert state == pytest.approx(compute_bin_amplitude(np.array(phase), np.arange(2**bits), bits))


@QUICK_SETTINGS
@given(SEEDS, st.integers(2, 7), st.integers(1, 4))
def test_filter_emulation_matches_circuit(seed, size, bits):
    rng = np.random.default_rng(seed)
    vectors = np.linalg.qr(rng.normal(size=(size, size - 1)))[0]
    stage = Filter("M", vectors, rng.uniform(-0.5, 0.5, size - 1), np.sin, bits, default_phase=0.1)
    factor = rng.normal(size=(size, 3))
    assert stage.simulate(factor) == pytest.approx(stage.emulate(factor), abs=1e-10)


@pytest.mark.parametrize(("rows", "form"), [(11, "primal"), (6, "classes"), (64, "kernel")])
def test_chain_emulation_matches_circuits(rows, form):
    X, domains = draw_domains(rows, 3)
    problem = build_problem(X if form == "primal" else rbf_kernel(X), domains)
    if form == "classes":
        labels = np.argsort(np.argsort(domains)) % 2
        problem = Problem(problem.design, compute_class_contrasts(domains > 0, labels), 1.0)
    emulated = EmulatedQPCA(prepare_chain(problem, 5), 0)
    simulated = StatevectorQPCA(prepare_chain(problem, 5, Filter.simulate), 0)
    assert simulated.chain.success == pytest.approx(emulated.chain.success, abs=1e-10)
    assert simulated.chain.factor == pytest.approx(emulated.chain.factor, abs=1e-10)
    assert simulated.compute_distribution(6)[1] == pytest.approx(
        emulated.compute_distribution(6)[1], abs=1e-10
    )
    for probe in (None, np.eye(len(emulated.vectors))[-1]):
        left, right = (qpca.compute_state(6, 51, probe) for qpca in (simulated, emulated))
        assert np.abs(left @ left.conj().T - right @ right.conj().T).max() < 1e-10


def test_chain_prepares_m_with_padding():
    X, domains = draw_domains(21, 3)
    A, B = build_matrices(rbf_kernel(X), domains, mu=0.3)
    root = np.linalg.inv(sqrtm(A))
    chain = prepare_chain(build_problem(rbf_kernel(X), domains, mu=0.3), 8)
    M = root @ B @ root
    assert chain.factor @ chain.factor.T == pytest.approx(M / np.trace(M), abs=1e-6)
    # ρ₀ has unit trace on 32 levels, of which H keeps 20 and L keeps one.
    assert (chain.success["H"], chain.success["L"]) == pytest.approx((20 / 32, 1 / 32))


def test_clock_coherences_match_circuit():
    phases, state = np.array([0.03, 0.2, 0.37, 0.5]), np.array([[0.1], [0.5], [0.7], [0.5]])
    circuit = build_spectral_filter(np.diag(phases), lambda phase: phase % 1, 3, "uniform")
    passed = evolve_factor(circuit, state)[8:, :, 0]
    assert passed.T @ passed.conj() == pytest.approx(
        compute_clock_coherences(phases, 3) * (state @ state.T)
    )


@pytest.mark.parametrize(("spectrum", "copies"), [([0.8, 0.2], 9), ([0.5, 0.3, 0.2, 0], 3)])
def test_swap_weights_match_circuit(spectrum, copies):
    size, spectrum = len(spectrum), np.array(spectrum)
    vectors = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    circuit = swap_phase_estimation(
        build_state_preparation((vectors * spectrum**0.5).T.ravel()), 1.1, 2, copies
    )
    simulator = AerSimulator(method="density_matrix")
    compiled = transpile(circuit, simulator, optimization_level=0)
    compiled.save_density_matrix(range(size // 2 + 2))
    state = np.asarray(simulator.run(compiled, shots=1).result().data()["density_matrix"])
    weights = compute_swap_weights(spectrum, 1.1, np.arange(4), 2, copies)
    for k, block in enumerate(np.einsum("kikj->kij", state.reshape(4, size, 4, size))):
        assert block == pytest.approx((vectors * weights[k]) @ vectors.T, abs=1e-10)


def test_swap_error_is_inverse_in_copies():
    spectrum, bins = np.array([0.6, 0.3, 0.1]), np.arange(32)
    exact = spectrum * compute_bin_probability(spectrum, bins[:, None], 5)
    errors = [
        np.abs(compute_swap_weights(spectrum, 2 * np.pi, bins, 5, copies) - exact).sum()
        for copies in (10**8, 10**12)
    ]
    assert errors[0] / errors[1] == pytest.approx(1e4, rel=0.01)


@QUICK_SETTINGS
@given(SEEDS, st.integers(0, 7))
def test_pair_probabilities_match_qiskit(seed, mask):
    vector = np.random.default_rng(seed).normal(size=7)
    state = Statevector(build_state_preparation(vector).compose(build_pair_basis(3, mask)))
    assert compute_pair_probabilities(vector[:, None], mask) == pytest.approx(state.probabilities())
