import itertools

import numpy as np
import pytest
from mock_providers import ROWS, Killed, create_kernel
from qiskit.circuit.library import zz_feature_map
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.utils.validations import validate_isa_circuits
from sklearn.base import clone
from support import qiskit_kernel, ry_kernel, ry_map

from qklab import (
    Device,
    FidelityKernel,
    ProjectedKernel,
    RandomizedKernel,
    amplitude_map,
    dry_run,
    iqp_map,
)
from qklab.circuits.overlap import build_overlap_test
from qklab.devices.providers import local
from qklab.devices.transpilation import TranspiledCircuit
from qklab.storage.ledger import BudgetError

X = np.array([[0.1, 0.7], [1.3, 0.4], [2.0, 2.5]])


@pytest.mark.parametrize("feature_map", [ry_map(3), zz_feature_map(4), zz_feature_map(2)])
@pytest.mark.parametrize("test", ["inversion", "swap"])
def test_registers_are_disjoint_and_not_adjacent(feature_map, test):
    coupling = CouplingMap.from_heavy_hex(7, bidirectional=False)
    backend = GenericBackendV2(115, ["rz", "sx", "x", "ecr"], coupling_map=coupling, seed=0)
    circuit = build_overlap_test(feature_map, test)
    transpiled = TranspiledCircuit(circuit, Device(backend, packing=4))
    validate_isa_circuits([transpiled.template], backend.target)
    assert transpiled.template.num_clbits == 4 * circuit.num_clbits
    assert len(transpiled.registers) == 4
    for first, second in itertools.combinations(transpiled.registers, 2):
        assert min(coupling.distance(a, b) for a in first for b in second) >= 2


def test_auto_stops_before_the_mean_error_grows():
    backend = GenericBackendV2(30, coupling_map=CouplingMap.from_line(30), seed=0)
    for qubit in range(30):
        properties = backend.target["measure"][qubit,]
        properties.error = 0.1 if qubit in (0, 2, 4, 6, 8) else 0.16
        backend.target.update_instruction_properties("measure", (qubit,), properties)
    circuit = build_overlap_test(ry_map(1), "inversion")
    # Five at 0.1 and two at 0.16 have a mean of 0.117; a third would make it 0.1225.
    assert len(TranspiledCircuit(circuit, Device(backend, packing="auto")).registers) == 7


def test_auto_takes_the_registers_within_twice_the_best_error():
    backend = GenericBackendV2(9, coupling_map=CouplingMap.from_line(9), noise_info=True, seed=0)
    for qubit, error in enumerate([0.1, 0.11, 0.3, 0.19, 0.3, 0.21, 0.3, 0.15, 0.3]):
        properties = backend.target["measure"][qubit,]
        properties.error = error
        backend.target.update_instruction_properties("measure", (qubit,), properties)
    circuit = build_overlap_test(ry_map(1), "inversion")
    assert TranspiledCircuit(circuit, Device(backend, packing="auto")).registers == [[0], [7], [3]]


@pytest.mark.parametrize(
    "kernel",
    [
        FidelityKernel(zz_feature_map),
        FidelityKernel(zz_feature_map, test="swap"),
        FidelityKernel(amplitude_map),
        RandomizedKernel(zz_feature_map),
        ProjectedKernel(zz_feature_map, gamma=0.3),
    ],
)
def test_packed_job_gives_the_exact_kernel_for_a_third_of_the_shots(kernel, other_cloud, tmp_path):
    width = 17 if getattr(kernel, "test", "") == "swap" else 8
    backend = other_cloud.open_backend(qubit_count=width)
    backend.simulator.set_options(method="matrix_product_state" if width > 8 else "automatic")
    packed = clone(kernel).set_params(
        shots=2000, backend=Device(backend, 10**6, tmp_path, packing=3)
    )
    estimate = dry_run(packed, X)
    np.testing.assert_allclose(packed(X), kernel(X), atol=0.1)
    assert {job.shots for job in other_cloud.submitted} == {667}
    assert estimate.shots == packed.cost_.shots == other_cloud.billed_shots


@pytest.mark.parametrize("shot_budget", [None, 10**6])
def test_pooled_counts_are_the_mixture_of_the_registers(shot_budget, tmp_path):
    noise = NoiseModel()
    for qubit, flip in enumerate([0.0, 0.1, 0.5]):
        noise.add_readout_error(ReadoutError([[1 - flip, flip], [flip, 1 - flip]]), [qubit])
    device = Device(AerSimulator(noise_model=noise), shot_budget, tmp_path, packing=3)
    matrix = create_kernel(device, shots=60_000)(ROWS[::4])
    np.testing.assert_allclose(matrix, 0.2 + 0.6 * ry_kernel(ROWS[::4], ROWS[::4]), atol=0.01)


def test_packed_run_keeps_to_its_budget_and_resumes(cloud, tmp_path):
    def kill(name):
        if name == "result":
            cloud.on_event = lambda name: None
            raise Killed

    with pytest.raises(BudgetError, match="Raise it to 300"):
        create_kernel(Device(cloud.backend, 299, tmp_path, packing=2))(ROWS[:3])
    cloud.on_event, kernel = kill, create_kernel(Device(cloud.backend, 300, tmp_path, packing=2))
    with pytest.raises(Killed):
        kernel(ROWS[:3])
    np.testing.assert_allclose(kernel(ROWS[:3]), ry_kernel(ROWS[:3], ROWS[:3]), atol=0.15)
    assert cloud.billed_shots == 300
    with pytest.raises(BudgetError):  # unpacked counts are other counts
        create_kernel(Device(cloud.backend, 300, tmp_path))(ROWS[:3])


@pytest.mark.parametrize("shot_budget", [None, 10**7])
def test_noise_of_one_register_equals_the_whole_devices(shot_budget, monkeypatch, tmp_path):
    def compute_matrix(store):
        device = Device(FakeManilaV2(), shot_budget, tmp_path / store)
        matrix = FidelityKernel(zz_feature_map, shots=2000, backend=device, random_state=0)(X)
        return matrix, device.connect().sim is not None

    expected, has_whole_model = compute_matrix("whole")
    monkeypatch.setattr(local, "_MAX_WHOLE_MODEL_QUBITS", 0)
    matrix, has_second_model = compute_matrix("part")
    assert (has_whole_model, has_second_model) == (True, False)
    np.testing.assert_allclose(matrix, expected, atol=0.06 if shot_budget else 1e-12)


def test_auto_on_a_large_fake_device_saves_shots_at_similar_error():
    rows = np.random.default_rng(0).normal(0, 0.5, (20, 2))
    exact, shots, errors = qiskit_kernel(iqp_map(2, 1), rows), [], []
    for packing in (1, "auto"):
        device = Device("fake_sherbrooke", packing=packing)
        kernel = FidelityKernel(iqp_map(2, 1), shots=1000, backend=device, random_state=0)
        errors.append(np.linalg.norm(kernel(rows) - exact))
        shots.append(kernel.cost_.shots)
    assert shots[0] >= 5 * shots[1]
    assert errors[1] <= 1.5 * errors[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"packing": 0}, "packing"),
        ({"packing": "all"}, "packing"),
        ({"packing": 2, "layout": [0]}, "leave out layout"),
        ({"packing": 4}, "exceeds the [23] separate registers"),
    ],
)
def test_invalid_packing_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        create_kernel(Device("fake_manila", **settings))(ROWS)
