import pickle

import numpy as np
import pytest
from mock_providers import SECRET
from qiskit import QuantumCircuit
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, amplitude_damping_error, depolarizing_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from support import ry_map

from qklab import (
    Device,
    FidelityKernel,
    ProjectedKernel,
    amplitude_map,
    export_counts,
    import_counts,
    noisy_simulator,
)
from qklab.storage.ledger import BudgetError

ROWS = np.random.default_rng(0).normal(size=(4, 2))
BASES = {
    "generic": (GenericBackendV2, {"num_qubits": 2, "seed": 0}),
    "ibm": (FakeManilaV2, {}),
    "aer": (AerSimulator, {}),
}


def create_subclass_backend(base_name, **attributes):
    base, arguments = BASES[base_name]

    class CountingBackend(base):
        circuit_count = 0

        def run(self, circuits, **options):
            self.circuit_count += len(circuits)
            return super().run(circuits, **options)

    backend = CountingBackend(**arguments)
    vars(backend).update(attributes)
    return backend


def create_kernel(backend, **settings):
    return FidelityKernel(ry_map, shots=100, backend=backend, random_state=0, **settings)


@pytest.mark.parametrize("base_name", BASES)
def test_subclass_that_overrides_run_is_remote(base_name, tmp_path):
    backend = create_subclass_backend(base_name, cache_key=SECRET)
    with pytest.raises(BudgetError, match="is_remote = False"):
        create_kernel(create_subclass_backend(base_name))(ROWS)
    with pytest.raises(BudgetError):
        create_kernel(backend)(ROWS)
    kernel = create_kernel(Device(backend, 1000, tmp_path))
    matrix, content = kernel(ROWS), pickle.dumps(kernel)
    assert SECRET.encode() not in content
    np.testing.assert_array_equal(pickle.loads(content)(ROWS), matrix)


@pytest.mark.parametrize("base_name", BASES)
def test_counts_of_a_subclass_that_was_local_are_not_paid_again(base_name, tmp_path):
    local = create_subclass_backend(base_name, is_remote=False)
    matrix = create_kernel(local, store=tmp_path, mitigate=False)(ROWS[:2], ROWS[2:])
    remote = create_subclass_backend(base_name)
    kernel = create_kernel(Device(remote, 0, tmp_path), mitigate=False)
    np.testing.assert_array_equal(kernel(ROWS[:2], ROWS[2:]), matrix)
    assert (local.circuit_count, remote.circuit_count) == (4, 0)


def test_subclass_with_the_original_run_is_local_and_pickles_as_a_reference(tmp_path):
    class NamedSimulator(AerSimulator):
        cache_key = SECRET

    kernel = create_kernel(NamedSimulator(), store=tmp_path)
    matrix, content = kernel(ROWS), pickle.dumps(kernel)
    assert SECRET.encode() not in content
    np.testing.assert_array_equal(pickle.loads(content)(ROWS), matrix)
    with pytest.raises(ValueError, match="not connected"):
        pickle.loads(content)(ROWS + 1)


@pytest.mark.parametrize("base_name", BASES)
@pytest.mark.parametrize("attributes", [{}, {"is_remote": False}])
def test_key_is_unchanged_by_the_first_job(base_name, attributes, tmp_path):
    backend = create_subclass_backend(base_name, **attributes)
    create_kernel(Device(backend, 10**4, tmp_path))(ROWS)
    circuit_count = backend.circuit_count
    create_kernel(Device(backend, 10**4, tmp_path))(ROWS)
    assert backend.circuit_count == circuit_count


@pytest.mark.parametrize(
    ("feature_map", "create_backend"),
    [
        (ry_map, AerSimulator),
        (ry_map, lambda: AerSimulator(method="matrix_product_state")),
        (ry_map, lambda: GenericBackendV2(2, seed=0)),
        (amplitude_map, lambda: noisy_simulator(0.05, 0.05)),
    ],
)
@pytest.mark.parametrize("kernel_class", [FidelityKernel, ProjectedKernel])
def test_shots_are_independent_of_the_batch(kernel_class, feature_map, create_backend):
    kernel = kernel_class(feature_map, shots=100, backend=create_backend(), random_state=0)
    np.testing.assert_array_equal(kernel(ROWS[3:], ROWS[1:3]), kernel(ROWS)[3:, 1:3])


@pytest.mark.parametrize("noisy_instruction", ["rotation", "measure"])
def test_noise_matches_aers_own_shots(noisy_instruction, tmp_path):
    feature_map = ry_map(2)
    feature_map.unitary(np.eye(2)[::-1], 0, label="rotation")
    noise = NoiseModel()
    error = amplitude_damping_error(0.3).compose(depolarizing_error(0.3, 1))
    noise.add_all_qubit_quantum_error(error, noisy_instruction)
    noise.add_readout_error(ReadoutError([[0.9, 0.1], [0.4, 0.6]]), [1])
    backend, shots = AerSimulator(noise_model=noise), 40_000
    state = feature_map.assign_parameters([0.4, 1.1])
    circuit = QuantumCircuit(2).compose(state).compose(state.inverse())
    circuit.measure_all()
    expected = backend.run(circuit, shots=shots, seed_simulator=0).result().get_counts()["00"]
    kernel = FidelityKernel(
        feature_map, shots=shots, mitigate=False, backend=Device(backend, shots, tmp_path)
    )
    assert kernel([[0.4, 1.1]])[0, 0] == pytest.approx(expected / shots, abs=0.015)


@pytest.mark.parametrize("create_backend", [FakeManilaV2, lambda: GenericBackendV2(2, seed=0)])
def test_imported_counts_are_used_without_a_budget(create_backend, tmp_path):
    backend = create_backend()
    matrix = create_kernel(Device(backend, 10**4, tmp_path / "author"))(ROWS)
    export_counts(tmp_path / "author", tmp_path / "counts.parquet")
    import_counts(tmp_path / "counts.parquet", tmp_path / "copy")
    imported = create_kernel(Device(backend.name, store=tmp_path / "copy"))(ROWS)
    np.testing.assert_array_equal(imported, matrix)


def test_delay_off_the_time_grid_runs_on_a_fake_device():
    feature_map = ry_map(1)
    feature_map.delay(50, 0, "us")
    settings = {"shots": 4000, "mitigate": False, "backend": "fake_manila", "random_state": 0}
    delayed, plain = (FidelityKernel(c, **settings)([[np.pi]]) for c in (feature_map, ry_map))
    assert delayed[0, 0] < plain[0, 0] - 0.2  # the excited state relaxes
