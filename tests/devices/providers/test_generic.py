import pickle

import numpy as np
import pytest
from mock_providers import ROWS, Killed, create_kernel
from support import ry_kernel

from qklab import Device, dry_run
from qklab.storage.ledger import BudgetError


def kill_at_result(name):
    if name == "result":
        raise Killed


def test_backend_without_error_rates_is_mitigated(other_cloud, tmp_path):
    device = Device(other_cloud.open_backend(readout=0.2), 10**6, tmp_path)
    assert device.connect().options.noise_model == "ideal"
    rows = np.array([[0.0], [0.5]])
    assert create_kernel(device, shots=50_000)(rows)[0, 1] == pytest.approx(0.763, abs=0.01)
    mitigated = create_kernel(device, shots=50_000, mitigate=True)(rows)
    assert mitigated[0, 1] == pytest.approx(np.cos(0.25) ** 2, abs=0.03)


@pytest.mark.parametrize("declaration", ["attribute", "validator"])
def test_shots_above_the_limit_are_split_into_repeats(declaration, other_cloud, tmp_path):
    backend = other_cloud.open_backend(max_shots=2000 if declaration == "attribute" else None)
    if declaration == "validator":
        backend.options.set_validator("shots", (1, 2000))
    kernel = create_kernel(Device(backend, 10**6, tmp_path), shots=9001)
    estimate = dry_run(kernel, ROWS[:3])
    np.testing.assert_allclose(kernel(ROWS[:3]), ry_kernel(ROWS[:3], ROWS[:3]), atol=0.02)
    assert {job.shots for job in other_cloud.submitted} == {1801}
    assert (estimate.shots, estimate.jobs) == (other_cloud.billed_shots, 2) == (6 * 9005, 2)
    with pytest.raises(ValueError, match="exceeds the 40,000"):
        kernel.set_params(shots=40_001)(ROWS[:3])


def test_lost_connection_during_lookup_submits_nothing(other_cloud, tmp_path):
    kernel = create_kernel(Device(other_cloud.backend, 10**6, tmp_path))
    other_cloud.on_event = kill_at_result
    with pytest.raises(Killed):
        kernel(ROWS[:2])

    def disconnect(name):
        if name == "lookup":
            raise ConnectionError("timed out")

    other_cloud.on_event = disconnect
    with pytest.raises(ConnectionError):
        kernel(ROWS[:2])
    assert len(other_cloud.submitted) == 1


def test_job_that_the_provider_has_lost_stays_charged(other_cloud, tmp_path):
    kernel = create_kernel(Device(other_cloud.backend, 100, tmp_path))
    other_cloud.on_event = kill_at_result
    with pytest.raises(Killed):
        kernel(ROWS[:1])
    other_cloud.submitted.clear()
    with pytest.raises(BudgetError, match="spent 100"):
        kernel(ROWS[:1])


def test_loaded_model_measures_again_once_it_is_connected(other_cloud, tmp_path):
    kernel = pickle.loads(pickle.dumps(create_kernel(Device(other_cloud.backend, 300, tmp_path))))
    with pytest.raises(ValueError, match="Assign the provider's backend"):
        kernel(ROWS[:2])
    kernel.backend.backend = other_cloud.backend
    kernel(ROWS[:2])
    assert other_cloud.billed_shots == 300
