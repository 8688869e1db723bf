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
