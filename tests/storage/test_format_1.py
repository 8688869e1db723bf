"""The stores that release 0.1.0 wrote. The fixtures are never generated again."""

import json
import shutil

import numpy as np
import pytest
from mock_providers import IBMCloud, RetrievingCloud, get_manila
from qiskit import transpile
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.quantum_info import SparsePauliOp
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from support import ROOT, ry_map

from qklab import (
    Device,
    FidelityKernel,
    ProjectedKernel,
    QuantumOneClassSVM,
    RandomizedKernel,
    export_counts,
    import_counts,
)
from qklab.circuits.keys import compute_circuit_key
from qklab.circuits.overlap import build_overlap_test
from qklab.devices.providers import local
from qklab.storage.ledger import BudgetError
from qklab.storage.store import Store
from qklab.utils.hashing import compute_digest, compute_row_ids

ROWS = np.array([[0, 0.5], [1, 2], [3, 1]])
EXPECTED = json.loads((ROOT / "tests/fixtures/device-store-v1.json").read_text())


@pytest.fixture
def cloud(monkeypatch):
    return IBMCloud(monkeypatch)


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/device-store-v1", tmp_path / "store")


def remove_row_factors(matrix):
    """Undo the projected kernel's correction for shot variance."""
    return matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))


def assert_released_matrices(device):
    kernels = {
        "inversion": FidelityKernel(ry_map, shots=200, backend=device),
        "swap": FidelityKernel(ry_map, test="swap", shots=200, backend=device),
        "randomized": RandomizedKernel(ry_map, backend=device),
        "projected": ProjectedKernel(ry_map, shots=200, backend=device),
    }
    for name, kernel in kernels.items():
        matrix = remove_row_factors(kernel(ROWS)) if name == "projected" else kernel(ROWS)
        np.testing.assert_allclose(matrix, EXPECTED[name], atol=1e-12)


def test_device_store_opens_whole_with_no_job(cloud, store):
    assert_released_matrices(Device(cloud.backend, 100_000, store))
    assert cloud.submitted == []


def test_device_store_keeps_its_spent_shots_and_continues_untwirled(cloud, store):
    spent = EXPECTED["spent_shots"]
    kernel = ProjectedKernel(ry_map, shots=200, backend=Device(cloud.backend, spent + 600, store))
    matrix = remove_row_factors(kernel(np.vstack([ROWS, [[2, 2]]])))
    np.testing.assert_allclose(matrix[:3, :3], EXPECTED["projected"], atol=1e-12)
    assert [job.options.twirling.enable_gates for job in cloud.submitted] == [None]
    with pytest.raises(BudgetError, match=f"spent {spent + 600:,}"):
        kernel(ROWS + 1)


def test_device_store_exports_all_its_counts(cloud, store, tmp_path):
    circuit_count = 6 + 7 + 27 + 9
    assert export_counts(store, tmp_path / "counts.parquet") == circuit_count
    assert import_counts(tmp_path / "counts.parquet", tmp_path / "copy") == circuit_count
    assert import_counts(tmp_path / "counts.parquet", store) == 0
    assert_released_matrices(Device("ibm_mock", store=tmp_path / "copy"))


def write_format_1_counts(store, backend_key, feature_map, row, shots):
    """Write a self-overlap as the release did: 7 of `shots` on the outcome zero."""
    circuit_key = compute_circuit_key(build_overlap_test(feature_map, "inversion"))
    setup = compute_digest(compute_digest(circuit_key, backend_key, None), shots, 0)
    arrays = {"counts": [7, shots - 7], "outcomes": [0, 1], "starts": [0, 2], "seconds": 1.0}
    ids = compute_row_ids(np.array([row + row]))
    Store(store).write(f"counts/{setup}", 32 * "a", arrays | {"ids": ids})


def test_counts_of_another_provider_are_found_under_their_format_1_key(monkeypatch, tmp_path):
    cloud = RetrievingCloud(monkeypatch)
    instructions = [
        (name, qubits, None, None)
        for name, placements in sorted(cloud.backend.target.items())
        for qubits in placements
    ]
    write_format_1_counts(tmp_path, compute_digest("other", instructions, []), ry_map(1), [0.5], 10)
    kernel = FidelityKernel(ry_map, shots=10, mitigate=False, backend=cloud.backend, store=tmp_path)
    assert kernel([[0.5]]).tolist() == [[0.7]]


def test_changed_default_is_refused_before_any_shot(cloud, tmp_path):
    feature_map = FidelityKernel().bind(1).request.feature_map.circuit
    write_format_1_counts(tmp_path, compute_digest("ibm_mock"), feature_map, [0.5], 10)
    kernel = FidelityKernel(shots=10, backend=Device(cloud.backend, 10**6, tmp_path))
    with pytest.raises(ValueError, match=r"scale=1\.0"):
        QuantumOneClassSVM(kernel).fit([[0.5], [1.0], [2.0]])
    assert cloud.submitted == []


def build_evolution_map():
    circuit = QuantumCircuit(1)
    circuit.append(PauliEvolutionGate(SparsePauliOp(["X", "Z"]), Parameter("t")), [0])
    return circuit


def build_transpiled_map():
    return transpile(ry_map(1), get_manila(), initial_layout=[3])


@pytest.mark.parametrize("build_map", [build_evolution_map, build_transpiled_map])
def test_rewritten_feature_map_finds_the_counts_of_its_written_form(build_map, cloud, tmp_path):
    feature_map = build_map()
    write_format_1_counts(tmp_path, compute_digest("ibm_mock"), feature_map, [0.5], 10)
    device = Device(cloud.backend, 10**6, tmp_path)
    kernel = FidelityKernel(feature_map, shots=10, mitigate=False, backend=device)
    with pytest.warns(UserWarning, match="as qklab 0.1 ran it"):
        assert kernel([[0.5]]).tolist() == [[0.7]]
    assert cloud.submitted == []


def test_large_fake_device_finds_counts_under_its_format_1_key(monkeypatch, tmp_path):
    backend_key = local.LocalProvider(FakeManilaV2()).get_reference().format_1_key
    write_format_1_counts(tmp_path, backend_key, ry_map(1), [0.5], 10)
    (tmp_path / "qklab-store-v1").touch()
    monkeypatch.setattr(local, "_MAX_WHOLE_MODEL_QUBITS", 4)
    device = Device(FakeManilaV2(), 0, tmp_path)
    assert device.provider.get_reference().key != backend_key
    kernel = FidelityKernel(ry_map, shots=10, mitigate=False, backend=device)
    assert kernel([[0.5]]).tolist() == [[0.7]]
