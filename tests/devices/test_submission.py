"""Jobs, dry runs and keys on local backends, and outcomes of any width."""

import io
import itertools

import numpy as np
import pytest
from mock_providers import ROWS, create_kernel
from qiskit import QuantumCircuit, qpy
from qiskit.circuit import Parameter
from qiskit.circuit.library import XGate, zz_feature_map
from qiskit_aer import AerSimulator
from qiskit_machine_learning.circuit.library import raw_feature_vector
from sklearn.base import clone
from support import LineDevice, ry_kernel, ry_map

from qklab import (
    Device,
    FidelityKernel,
    ProjectedKernel,
    QuantumOneClassSVM,
    RandomizedKernel,
    VariableSubsampling,
    amplitude_map,
    dry_run,
    noisy_simulator,
)
from qklab.devices.transpilation import TranspiledCircuit


def test_layout_keeps_the_parameter_order():
    device = LineDevice()
    kernel = FidelityKernel(
        zz_feature_map, shots=20_000, backend=Device(device, layout=[4, 2]), random_state=0
    )
    assert kernel([0.1, 0.7], [1.3, 0.4]) == pytest.approx(0.0649, abs=0.009)
    assert device.jobs[0][0].layout.initial_index_layout(filter_ancillas=True) == [4, 2]


def test_jobs_keep_to_max_circuits_and_only_unfinished_ones_are_resent(tmp_path):
    device = LineDevice(circuits_per_job=10, fail_on_job=4)
    with pytest.raises(ConnectionError):
        create_kernel(device, store=tmp_path)(ROWS)
    assert dry_run(create_kernel(device, store=tmp_path), ROWS).circuits == 36
    matrix = create_kernel(device, store=tmp_path)(ROWS)
    assert [len(job) for job in device.jobs] == [10] * 6 + [6]
    np.testing.assert_array_equal(matrix, create_kernel(LineDevice(10))(ROWS))


def test_dry_run_submits_nothing_and_matches_the_submitted_jobs():
    device, rng = LineDevice(circuits_per_job=300), np.random.default_rng(0)
    train = rng.normal(size=(10, 2))
    grid = np.array(list(itertools.product(np.linspace(-2, 2, 20), repeat=2)))
    model = QuantumOneClassSVM(create_kernel(device, shots=10))
    estimate = dry_run(model.fit, train)
    assert (estimate.circuits, estimate.shots, estimate.jobs, device.jobs) == (45, 450, 1, [])
    assert not hasattr(model, "support_")
    assert model.fit(train).cost_ == estimate
    assert estimate.depth == device.jobs[0][0].depth()
    estimate = dry_run(model.predict, grid)
    model.predict(grid)
    assert (estimate.circuits, estimate.jobs) == (device.n_circuits - 45, len(device.jobs) - 1)
    assert estimate.circuits <= 4000
    assert estimate.jobs <= 14


@pytest.mark.parametrize(
    ("backend", "is_noisy"),
    [(None, False), ("aer", False), ("fake_manila", True), (noisy_simulator(0.1), True)],
)
@pytest.mark.parametrize(
    ("kernel", "circuit_count", "mitigation_count"),
    [
        (FidelityKernel(), 3 * 2, 5),
        (FidelityKernel(test="swap"), 3 * 2, 5 + 1),
        (RandomizedKernel(n_bases=9), 5 * 9, 0),
        (ProjectedKernel(), 5 * 3, 0),
    ],
)
def test_dry_run_counts_the_circuits_of_each_kernel(
    kernel, circuit_count, mitigation_count, backend, is_noisy, tmp_path
):
    kernel = clone(kernel).set_params(shots=20, backend=backend, store=tmp_path / "store")
    estimate = dry_run(kernel, ROWS[:3], ROWS[3:5])
    assert not (tmp_path / "store").exists()
    kernel(ROWS[:3], ROWS[3:5])
    expected = circuit_count + is_noisy * mitigation_count
    for cost in (estimate, kernel.cost_):
        assert (cost.circuits, cost.shots) == (expected, 20 * expected)


def test_dry_run_on_several_workers_submits_nothing():
    device = LineDevice()
    svm = QuantumOneClassSVM(create_kernel(device))
    model = VariableSubsampling(svm, n_estimators=2, n_jobs=2)
    estimate = dry_run(model.fit, ROWS)
    assert device.jobs == []
    model.fit(ROWS)
    assert estimate.circuits >= device.n_circuits > 0


def test_aer_counts_do_not_depend_on_the_row_order():
    matrix = create_kernel("aer")(ROWS)
    np.testing.assert_array_equal(create_kernel("aer")(ROWS[::-1]), matrix[::-1, ::-1])


def test_aer_binds_a_circuit_with_a_delay():
    circuit = ry_map(1)
    circuit.delay(100, 0)
    for seed in range(5):
        matrix = FidelityKernel(circuit, shots=2000, backend="aer", random_state=seed)(ROWS[:5])
        np.testing.assert_allclose(matrix, ry_kernel(ROWS[:5], ROWS[:5]), atol=0.05)


def test_stored_values_are_keyed_by_all_that_shapes_them(tmp_path):
    create_kernel(noisy_simulator(0.1), store=tmp_path)(ROWS)
    for changes in (
        {"backend": noisy_simulator(0.2)},
        {"backend": noisy_simulator(0.1, 0.1)},
        {"backend": Device(noisy_simulator(0.1), packing=2)},
        {"backend": None},
        {"shots": 101},
        {"random_state": 1},
        {"test": "swap"},
        {"scale": 0.5},
        {"feature_map": None},
        {},
    ):
        block_count = len(list(tmp_path.rglob("*.npz")))
        kernel = create_kernel(noisy_simulator(0.1)).set_params(**changes)
        np.testing.assert_array_equal(kernel(ROWS), kernel.set_params(store=tmp_path)(ROWS))
        # Without a backend, so small a kernel is faster to compute than to store.
        is_new = bool(changes) and changes != {"backend": None}
        assert (len(list(tmp_path.rglob("*.npz"))) > block_count) == is_new


def compute_key(backend, label=None, unit="ns", **settings):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x"), 0)
    circuit.append(XGate(label=label), [0])
    circuit.delay(16, 0, unit)
    return TranspiledCircuit(circuit, Device(backend, **settings)).key


def test_key_covers_options_and_calibration(ibm_cloud, other_cloud):
    noisy, faster = other_cloud.open_backend(), other_cloud.open_backend()
    noisy.set_options(noise_model="aria-1")
    faster.set_options(shots=7)
    keys = [
        compute_key(AerSimulator()),
        compute_key(AerSimulator(matrix_product_state_max_bond_dimension=1)),
        compute_key(other_cloud.backend),
        compute_key(other_cloud.backend, sampler_options={"verbatim": True}),
        compute_key(noisy),
        compute_key(ibm_cloud.backend),
        compute_key(ibm_cloud.open_backend(calibration_id="tuesday")),
        compute_key(ibm_cloud.backend, sampler_options={"dynamical_decoupling": {"enable": True}}),
    ]
    assert len(set(keys)) == len(keys)
    assert compute_key(AerSimulator(max_parallel_threads=1)) == keys[0]
    assert compute_key(faster) == keys[2]
    assert compute_key(ibm_cloud.open_backend(instance="other")) == keys[5]


def test_key_covers_labels_and_units_only_where_they_change_a_result(ibm_cloud):
    for backend, reads_labels, reads_units in (
        ("aer", False, False),
        (noisy_simulator(0.1), True, True),
        (ibm_cloud.backend, False, True),
    ):
        assert (compute_key(backend, label="noisy") != compute_key(backend)) == reads_labels
        assert (compute_key(backend, unit="us") != compute_key(backend)) == reads_units


def test_amplitude_maps_of_other_libraries_and_files_run_on_a_backend():
    qpy.dump(amplitude_map(2), file := io.BytesIO())
    for circuit in (raw_feature_vector(2), qpy.load(io.BytesIO(file.getvalue()))[0]):
        kernel = FidelityKernel(circuit, shots=20_000, backend="aer", random_state=0)
        assert kernel([[1, 0]], [[0.8, 0.6]])[0, 0] == pytest.approx(0.64, abs=0.015)


def test_circuit_wider_than_the_device_is_refused():
    with pytest.raises(ValueError, match="needs 7 qubits"):
        FidelityKernel(test="swap", backend=LineDevice())(np.eye(3))


def test_inversion_test_runs_on_more_fake_qubits_than_a_statevector_holds():
    circuit = QuantumCircuit(70)
    circuit.ry(Parameter("x"), 69)
    kernel = FidelityKernel(
        circuit, shots=30, backend="fake_sherbrooke", mitigate=False, random_state=0
    )
    same, orthogonal = kernel([[0.0]], [[0.0], [np.pi]])[0]
    assert orthogonal == 0 < same
    assert kernel.cost_.shots == 60


def test_kernels_run_at_a_devices_full_width(other_cloud, tmp_path):
    device = Device(other_cloud.open_backend(qubit_count=156), 10**6, tmp_path)
    rows = np.zeros((3, 156))
    rows[1, 155], rows[2, 64] = np.pi, np.pi / 2
    kernel = FidelityKernel(ry_map, shots=100, backend=device, mitigate=False)
    matrix = kernel(rows[:1], rows)
    np.testing.assert_allclose(matrix, [[1, 0, 0.5]], atol=0.2)
    np.testing.assert_array_equal(kernel(rows[:1], rows), matrix)
    bound = ProjectedKernel(ry_map, shots=50, backend=device).bind(156)
    assert [1] * 155 + [-1] in bound.embed(rows[1:2]).vectors.reshape(3, 156).tolist()
