"""The contract of `Executor`, for every implementation, against closed forms."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from support import LineDevice, ry_kernel, ry_map

from qklab import Cost, Device, metered, noisy_simulator
from qklab.circuits.keys import KeyedCircuit
from qklab.execution.base import ExecutionSettings
from qklab.execution.device import DeviceExecutor
from qklab.execution.dry_run import plan_costs
from qklab.execution.requests import BasisRequest, PairRequest
from qklab.execution.selection import create_executor, get_active_executor
from qklab.execution.simulator import SimulatorExecutor
from qklab.kernels.bases import build_pauli_bases

SHOTS = 2500
TOLERANCE = 5 / np.sqrt(SHOTS)
ROWS = np.array([[0.0, 0.4], [1.5, 2.0], [3.0, -1.0]])
PAIRS = PairRequest(KeyedCircuit(ry_map(2)))
BASES = BasisRequest(PAIRS.feature_map, build_pauli_bases(3, 2))
BACKENDS = {
    "simulator": lambda: None,
    "noise_model": lambda: Device(noisy_simulator(1e-6)),
    "device": lambda: Device(LineDevice()),
}


@pytest.fixture(params=BACKENDS)
def settings(request):
    return ExecutionSettings(SHOTS, BACKENDS[request.param]())


def build_measured_circuit():
    circuit = ry_map(2)
    circuit.measure_all()
    return circuit


def run_request(settings, method):
    request = PAIRS if "pairs" in method else None if "circuit" in method else BASES
    executor = get_active_executor(create_executor(settings, request))
    if method == "run_circuit":
        return executor.run_circuit(build_measured_circuit(), ROWS).toarray()
    if method == "run_circuits":
        circuits = [build_measured_circuit().assign_parameters(row) for row in ROWS]
        return executor.run_circuits(circuits, [1, 2, 3]).toarray()
    answer = getattr(executor, method)(request, executor.embed_rows(request, ROWS))
    return np.concatenate([part for _, part in answer]) if method == "run_bases" else answer


def compute_z_probabilities():
    ones = np.sin(ROWS / 2) ** 2
    return np.array([np.kron([1 - high, high], [1 - low, low]) for low, high in ones])


def test_selection_by_backend():
    classes = [type(create_executor(ExecutionSettings(9, b()), PAIRS)) for b in BACKENDS.values()]
    assert classes == [SimulatorExecutor, SimulatorExecutor, DeviceExecutor]


def test_pairs_match_closed_form(settings):
    off_diagonal = ~np.eye(3, dtype=bool)
    errors = run_request(settings, "run_pairs") / SHOTS - ry_kernel(ROWS, ROWS)
    assert np.abs(errors[off_diagonal]).max() < TOLERANCE
    np.testing.assert_allclose(run_request(settings, "run_self_pairs"), SHOTS, atol=1)


def test_bases_match_closed_form(settings):
    frequencies = run_request(settings, "run_bases")[:, 2] / SHOTS
    np.testing.assert_allclose(frequencies, compute_z_probabilities(), atol=TOLERANCE)
    expected = np.stack([np.sin(ROWS), 0 * ROWS, np.cos(ROWS)], axis=1)
    np.testing.assert_allclose(run_request(settings, "run_expectations"), expected, atol=TOLERANCE)


@pytest.mark.parametrize("method", ["run_circuit", "run_circuits"])
def test_circuits_match_closed_form(settings, method):
    frequencies = run_request(settings, method) / SHOTS
    np.testing.assert_allclose(frequencies, compute_z_probabilities(), atol=TOLERANCE)


@pytest.mark.parametrize(
    ("method", "circuit_count"),
    {
        "run_pairs": 3,
        "run_self_pairs": 3,
        "run_bases": 9,
        "run_expectations": 9,
        "run_circuit": 3,
        "run_circuits": 3,
    }.items(),
)
def test_estimated_cost_equals_metered_cost(settings, method, circuit_count):
    shapes = []
    with plan_costs(), metered() as planned:
        shapes.append(run_request(settings, method).shape)
    estimate = planned.cost
    assert settings.device is None or getattr(settings.device.backend, "jobs", []) == []
    with metered() as meter:
        assert [run_request(settings, method).shape] == shapes
    assert estimate == meter.cost != Cost()
    assert (estimate.circuits, estimate.shots) == (circuit_count, circuit_count * SHOTS)


def test_circuit_outcomes_follow_clbit_order(settings):
    circuit = QuantumCircuit(3, 2)
    circuit.x(2)
    circuit.measure([2, 0], [0, 1])
    assert create_executor(settings).run_circuit(circuit).toarray().argmax() == 0b01
