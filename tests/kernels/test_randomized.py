import numpy as np
import pytest
from qiskit.quantum_info import Statevector
from support import qiskit_kernel, ry_map

from qklab import FidelityKernel, RandomizedKernel, dry_run, iqp_map
from qklab.kernels.bases import build_orthogonal_array


def draw_rows(n_rows, n_qubits, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_qubits)) / np.sqrt(n_qubits)


def compute_rms_error(X, seeds=3, **settings):
    exact, pairs = FidelityKernel(iqp_map)(X), np.tril_indices(len(X), -1)
    errors = [
        RandomizedKernel(iqp_map, random_state=seed, **settings)(X) - exact for seed in range(seeds)
    ]
    return np.sqrt(np.mean([error[pairs] ** 2 for error in errors]))


def test_features_match_pair_formula():
    X = draw_rows(4, 3)
    kernel = RandomizedKernel(iqp_map, bases="haar", n_bases=5, mitigate=False, random_state=0)
    request = kernel.bind(3).request
    circuit = request.build_circuit().remove_final_measurements(inplace=False)
    probabilities = [
        [
            Statevector(circuit.assign_parameters([*x, *u.ravel()])).probabilities()
            for u in request.bases
        ]
        for x in X
    ]
    weights = (-2.0) ** -np.bitwise_count(np.arange(8)[:, None] ^ np.arange(8)).astype(int)
    expected = 8 * np.einsum("ius,st,jut->ij", probabilities, weights, probabilities) / 5
    np.testing.assert_allclose(kernel(X), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("n_qubits", [1, 2, 5])
def test_complete_design_is_exact(n_qubits):
    X = draw_rows(6, n_qubits)
    expected = qiskit_kernel(iqp_map(n_qubits), X)
    np.testing.assert_allclose(RandomizedKernel(iqp_map)(X), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("bases", "n_bases"), [("haar", 5), ("design", 9), ("design", 5)])
def test_entries_and_purities_are_unbiased(bases, n_bases):
    X = draw_rows(3, 3)
    kernel = RandomizedKernel(iqp_map, bases=bases, n_bases=n_bases, shots=8, mitigate=False)
    draws = np.array([kernel.set_params(random_state=seed)(X) for seed in range(800)])
    deviations = (draws.mean(axis=0) - FidelityKernel(iqp_map)(X)) / (
        draws.std(axis=0) / np.sqrt(800)
    )
    assert np.abs(deviations).max() < 4


def test_matrix_is_finite_with_two_shots():
    matrix = RandomizedKernel(iqp_map, bases="haar", n_bases=3, shots=2, random_state=0)(
        draw_rows(50, 4)
    )
    assert np.isfinite(matrix).all()
    assert (matrix.diagonal() == 1).all()


@pytest.mark.parametrize(("n_qubits", "gain"), [(2, 10), (3, 10), (4, 10), (5, 10), (6, 8), (7, 5)])
def test_complete_design_beats_haar_at_equal_shots(n_qubits, gain):
    X = draw_rows(24, n_qubits)
    haar = compute_rms_error(X, 10, bases="haar", shots=9000)
    assert haar > gain * compute_rms_error(X, 2, shots=270_000 // 3**n_qubits)
    assert haar > compute_rms_error(X, 10, n_bases=27, shots=10_000)


def test_orthogonal_array_has_strength_two():
    paulis = build_orthogonal_array(27, 13)
    for a, b in zip(*np.tril_indices(13, -1), strict=True):
        assert (np.bincount(3 * paulis[:, a] + paulis[:, b]) == 3).all()


def test_unseeded_kernel_keeps_bases():
    X, kernel = draw_rows(5, 2), RandomizedKernel(ry_map, bases="haar")
    np.testing.assert_allclose(kernel(X[:2], X), kernel(X)[:2], atol=1e-13)
    assert np.abs(RandomizedKernel(ry_map, bases="haar")(X) - kernel(X)).max() > 1e-3


def test_default_shots_on_backend_are_bounded():
    cost = dry_run(RandomizedKernel(backend="aer"), draw_rows(100, 7))
    assert cost.shots <= 100 * 30 * 1024


@pytest.mark.parametrize("n_qubits", [4, 7, 8, 9])
def test_default_design_beats_haar_at_equal_shots(n_qubits):
    X = draw_rows(12, n_qubits)
    cost = dry_run(RandomizedKernel(backend="aer"), X[:1])
    haar_error = compute_rms_error(X, 12, bases="haar", shots=cost.shots // 30)
    assert (
        compute_rms_error(X, 12, n_bases=cost.circuits, shots=cost.shots // cost.circuits)
        < haar_error
    )


def test_kernel_rejects_wide_circuit():
    with pytest.raises(MemoryError, match="rotate=True"):
        RandomizedKernel()(draw_rows(5, 28))
