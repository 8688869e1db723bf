import numpy as np
import pytest
from support import ry_map

from qklab import Device, ProjectedKernel, dry_run, iqp_map, noisy_simulator

ROWS = np.random.default_rng(0).normal(0, 0.5, (12, 2))


@pytest.mark.parametrize("feature_map", [ry_map(2), iqp_map(2, 1)])
def test_mitigation_removes_readout_error(feature_map):
    exact = ProjectedKernel(feature_map)(ROWS)
    kernel = ProjectedKernel(feature_map, shots=10**6, backend=noisy_simulator(0.1), random_state=0)
    assert np.abs(kernel(ROWS) - exact).max() > 0.1
    assert np.abs(kernel.set_params(mitigate=True)(ROWS) - exact).max() < 0.01


def test_mitigation_is_planned_stored_and_packed(tmp_path):
    shots = 50 * (3 * len(ROWS) + 24)
    device = Device("fake_manila", shots, tmp_path, packing=2)
    kernel = ProjectedKernel(ry_map, shots=100, backend=device, mitigate=True)
    assert dry_run(kernel, ROWS).shots == shots
    np.testing.assert_array_equal(kernel(ROWS)[:3, :3], kernel(ROWS[:3]))


def compute_ry_kernel(X, Y):
    return np.exp(-(2 - 2 * np.cos(X[:, None] - Y)).sum(axis=-1))


@pytest.mark.parametrize(
    ("n_qubits", "settings"),
    [
        (100, {"shots": 1024}),
        (10, {"shots": 150}),
        (4, {"shots": 200, "backend": noisy_simulator(0.1), "mitigate": True}),
    ],
)
def test_sampled_entries_are_unbiased(n_qubits, settings):
    X = 0.04 * np.random.default_rng(1).normal(size=(min(200, 6000 // n_qubits), n_qubits))
    matrix = ProjectedKernel(ry_map, random_state=0, **settings)(X)
    assert abs((matrix - compute_ry_kernel(X, X))[np.triu_indices(len(X), 1)].mean()) < 0.015
    assert np.linalg.eigvalsh(matrix)[0] > -1e-10


@pytest.mark.parametrize(("n_qubits", "shots", "scale"), [(10, 1024, 0.1), (3, 200, 0.5)])
def test_standard_errors_cover_exact_entries(n_qubits, shots, scale):
    X, Y = scale * np.random.default_rng(1).normal(size=(2, 40, n_qubits))
    kernel = ProjectedKernel(ry_map, shots=shots, random_state=0)
    z_scores = (kernel(X, Y) - compute_ry_kernel(X, Y)) / kernel.compute_standard_error(X, Y)
    assert 0.91 < np.mean(np.abs(z_scores) < 2) < 0.985


def test_kernel_refuses_gamma_that_shots_cannot_resolve():
    with pytest.raises(ValueError, match="gamma=10000 shot noise"):
        ProjectedKernel(ry_map, gamma=1e4, shots=10)(ROWS)
