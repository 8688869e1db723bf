"""The `Provider` interface, over every implementation that runs without a client package."""

import pickle

import numpy as np
import pytest
from mock_providers import CLOUDS, ROWS, SECRET, create_kernel
from qiskit import QuantumCircuit
from qiskit.circuit.library import zz_feature_map
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.providers.fake_provider import GenericBackendV2
from support import LineDevice, qiskit_kernel, ry_map

from qklab import Device, FidelityKernel, ProjectedKernel, amplitude_map, dry_run, metered
from qklab.devices.providers import registry
from qklab.devices.providers.generic import GenericProvider
from qklab.execution.base import ExecutionSettings
from qklab.execution.device import DeviceExecutor

LOCAL_BACKENDS = {
    "aer": lambda: "aer",
    "basic": BasicSimulator,
    "generic": lambda: GenericBackendV2(4, noise_info=False),
    "subclass": LineDevice,
}


@pytest.fixture(params=[*LOCAL_BACKENDS, *CLOUDS])
def device(request, monkeypatch, tmp_path):
    is_local = request.param in LOCAL_BACKENDS
    backend = LOCAL_BACKENDS[request.param]() if is_local else request.param(monkeypatch).backend
    device = Device(backend, 10**6, tmp_path)
    assert device.provider.is_remote != is_local
    return device


def test_provider_gives_qiskits_kernel_at_the_estimated_cost(device):
    rows = np.array([[0.1, 0.7], [1.3, 0.4], [2.0, 2.5]])
    kernel = FidelityKernel(zz_feature_map, shots=2000, backend=device)
    estimate = dry_run(kernel, rows)
    np.testing.assert_allclose(kernel(rows), qiskit_kernel(zz_feature_map(2), rows), atol=0.06)
    assert (estimate.shots, estimate.jobs) == (kernel.cost_.shots, kernel.cost_.jobs)
    assert dry_run(kernel, rows).shots == 0


def test_provider_keeps_the_order_of_clbits(device):
    bound = ProjectedKernel(ry_map, shots=50, backend=device).bind(3)
    z_values = bound.embed(np.array([[np.pi, 0, 0]])).vectors.reshape(3, 3)
    assert [-1, 1, 1] in z_values.tolist()


def test_provider_runs_a_circuit_that_is_transpiled_for_each_row(device):
    matrix = FidelityKernel(amplitude_map, shots=2000, backend=device)([[1, 0, 0], [0.6, 0, 0.8]])
    assert matrix[0, 1] == pytest.approx(0.36, abs=0.06)


def test_provider_runs_bound_circuits_in_one_job(device):
    def build_circuit(outcome):
        circuit = QuantumCircuit(4)
        circuit.x([qubit for qubit in range(4) if outcome >> qubit & 1])
        circuit.measure_all()
        return circuit

    outcomes, executor = [5, 1, 14, 5, 8], DeviceExecutor(ExecutionSettings(10, device))
    with metered() as meter:
        counts = executor.run_circuits([build_circuit(k) for k in outcomes], outcomes)
    np.testing.assert_array_equal(counts.toarray(), 10 * np.eye(16)[outcomes])
    assert (meter.cost.jobs, meter.cost.shots) == (1, 40)


def test_provider_pickles_without_credentials_and_finds_its_counts(device):
    kernel = create_kernel(device)
    matrix, content = kernel(ROWS[:3]), pickle.dumps(kernel)
    assert SECRET.encode() not in content
    np.testing.assert_array_equal(pickle.loads(content)(ROWS[:3]), matrix)


def test_registry_takes_a_new_provider_in_one_line(other_cloud, monkeypatch, tmp_path):
    class PriorityProvider(GenericProvider):
        def resolve_options(self, sampler_options):
            return sampler_options | {"priority": 1}

    monkeypatch.setattr(registry, "PROVIDERS", [PriorityProvider, *registry.PROVIDERS])
    create_kernel(Device(other_cloud.backend, 1000, tmp_path))(ROWS[:2])
    assert [job.options for job in other_cloud.submitted] == [{"priority": 1}] * 2


def test_registry_rejects_an_unknown_name():
    with pytest.raises(ValueError, match="Unknown backend 'fake_nowhere'"):
        create_kernel("fake_nowhere")(ROWS)
