import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from qiskit.circuit.library import zz_feature_map
from support import qiskit_kernel, record_prepared_states, ry_map

from qklab import FidelityKernel, QuantumOneClassSVM, iqp_map, nearest_psd, noisy_simulator

ANGLES = np.array([[0], [np.pi / 2], [np.pi]])


def test_kernel_prepares_one_state_per_row(monkeypatch):
    prepared = record_prepared_states(monkeypatch)
    X = np.random.default_rng(0).normal(size=(40, 4))
    matrix = FidelityKernel(zz_feature_map)(X)
    assert prepared == [40]
    np.testing.assert_allclose(matrix, qiskit_kernel(zz_feature_map(4), X), rtol=0, atol=1e-12)


def test_default_map_matches_closed_form():
    x, y = np.array([0.3, -0.8]), np.array([0.5, 0.1])
    z = np.array([[1, 1], [-1, 1], [1, -1], [-1, -1]])
    hadamards = np.kron(*[[[1, 1], [1, -1]]] * 2) / 2

    def compute_state(row):
        layer = np.exp(-0.5j * (z @ row + z.prod(axis=1) * row.prod()))[:, None] * hadamards
        return np.linalg.matrix_power(layer, 6)[:, 0]

    assert FidelityKernel(scale=1)(x, y) == pytest.approx(
        abs(np.vdot(compute_state(x), compute_state(y))) ** 2, abs=1e-13
    )


@pytest.mark.parametrize("shots", [None, 100])
def test_matrix_is_independent_of_block_size(monkeypatch, shots):
    X = np.random.default_rng(0).normal(size=(150, 10)) / 20
    kernel = FidelityKernel(shots=shots, random_state=0)
    expected = kernel(X)
    monkeypatch.setenv("QKLAB_MEMORY_GIB", "0.002")
    np.testing.assert_allclose(kernel(X), expected, rtol=0, atol=1e-13)
    np.testing.assert_allclose(kernel(X[:70], X), expected[:70], rtol=0, atol=1e-13)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_peak_memory_at_twenty_qubits():
    program = (
        "import numpy as np, qklab; X = np.random.default_rng(0).normal(size=(200, 20)) / 50;"
        "K = qklab.FidelityKernel(qklab.iqp_map(20, 1))(X); assert 0.9 < K.min() < 1;"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 2 * 2**20


def test_kernel_rejects_oversized_matrix():
    with pytest.raises(MemoryError, match=r"8,000\.0 GB.*fewer rows"):
        FidelityKernel()(np.zeros((10**6, 2)))


@pytest.mark.parametrize(("test", "offset"), [("inversion", 0.1), ("swap", 0.0)])
def test_readout_noise_affects_all_entries(test, offset):
    noisy = noisy_simulator(readout=0.1)
    kernel = FidelityKernel(
        ry_map, test=test, shots=20_000, backend=noisy, mitigate=False, random_state=0
    )
    exact = FidelityKernel(ry_map)(ANGLES)
    np.testing.assert_allclose(kernel(ANGLES), offset + 0.8 * exact, atol=0.035)
    np.testing.assert_allclose(kernel.set_params(mitigate=True)(ANGLES), exact, atol=0.045)


@pytest.mark.parametrize("test", ["inversion", "swap"])
def test_mitigation_reduces_error(test):
    feature_map, rows = iqp_map(4, 2), np.random.default_rng(1).normal(size=(30, 4))
    kernel = partial(
        FidelityKernel,
        feature_map,
        test=test,
        shots=10_000,
        backend=noisy_simulator(0.05, 0.01),
        random_state=0,
    )
    pairs = np.tril_indices(len(rows), -1)
    raw, mitigated = (kernel(mitigate=mitigate).bind(4) for mitigate in (False, True))
    for scale, gain in [(0.1, 3), (0.3, 3), (1, 3), (3, 1)]:
        exact = FidelityKernel(feature_map)(scale * rows)
        errors = [(k.compare(k.embed(scale * rows)) - exact)[pairs] for k in (raw, mitigated)]
        assert np.linalg.norm(errors[0]) > gain * np.linalg.norm(errors[1])


@pytest.mark.parametrize("mitigate", [True, False])
def test_outlier_rate_is_stable_under_noise(mitigate):
    train, fresh = np.random.default_rng(0).normal(size=(2, 300, 4)) * 0.3
    kernel = FidelityKernel(iqp_map(4, 2), shots=10_000, mitigate=mitigate, random_state=0)
    outlier_rates = [
        np.mean(QuantumOneClassSVM(kernel.set_params(backend=b)).fit(train).predict(fresh) < 0)
        for b in (None, noisy_simulator(0.05, 0.01))
    ]
    assert outlier_rates[1] == pytest.approx(outlier_rates[0], abs=0.04)


def test_psd_repairs_sampled_matrix():
    X = np.random.default_rng(0).normal(size=(40, 2)) / 5
    sampled, repaired = (FidelityKernel(shots=50, psd=p, random_state=0)(X) for p in (False, True))
    assert np.linalg.eigvalsh(sampled)[0] < -0.1
    assert np.linalg.eigvalsh(repaired)[0] > -1e-12
    exact = FidelityKernel()(X)
    assert np.linalg.norm(repaired - exact) < np.linalg.norm(sampled - exact)
    np.testing.assert_allclose(nearest_psd([[1, 2], [2, 1]]), np.full((2, 2), 1.5))
