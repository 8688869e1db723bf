"""The store and the export that commit 13c7a80 wrote, by running `PROGRAMS` on a mock IBM device.

It ran `default_map` with its default scale, which was 1. The fixtures are never generated again.
"""

import json
import shutil

import numpy as np
import pytest
from mock_providers import IBMCloud
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.circuit.library import PauliEvolutionGate, zz_feature_map
from qiskit.quantum_info import SparsePauliOp
from support import ROOT, ry_map

import qklab
from qklab import Device, FidelityKernel, ProjectedKernel, RandomizedKernel
from qklab.storage.ledger import BudgetError

FIXTURES = ROOT / "tests/fixtures"
ROWS = np.array([[0, 0.5], [1, 2], [3, 1], [-1, 0.25], [0.75, -2], [2, 1.5]])
SAMPLING = {"shots": 20, "random_state": 0}


def build_custom_map():
    angles, block = ParameterVector("x", 2), QuantumCircuit(2, name="block")
    block.ry(angles[0], 0)
    block.rzz(angles[0] * angles[1], 0, 1)
    circuit = QuantumCircuit(2)
    circuit.append(block.to_gate(), [0, 1])
    circuit.append(PauliEvolutionGate(SparsePauliOp(["XX", "ZZ"]), angles[1]), [0, 1])
    return circuit


def create_program(kernel_class, *arguments, **settings):
    def compute_matrix(device):
        matrix = kernel_class(*arguments, backend=device, **settings, **SAMPLING)(ROWS[:3])
        if kernel_class is ProjectedKernel:  # up to each row's correction for shot variance
            return matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
        return matrix

    return compute_matrix


def compute_packed_matrix(device):
    return create_program(FidelityKernel, ry_map)(
        Device(device.backend, device.shot_budget, device.store, packing=2)
    )


def score_one_class_svm(device):
    model = qklab.QuantumOneClassSVM(FidelityKernel(backend=device, **SAMPLING))
    return model.fit(ROWS[:4]).decision_function(ROWS[4:])


def score_ensemble(device):
    member = qklab.QuantumOneClassSVM(FidelityKernel(ry_map, backend=device, shots=20))
    sizes = {"n_estimators": 2, "min_samples": 3, "max_samples": 4}
    model = qklab.VariableSubsampling(member, rotate=True, random_state=0, **sizes)
    return model.fit(ROWS).decision_function(ROWS[:2] + 0.5)


def score_detector(device):
    detector = qklab.AnomalyDetector(novelty=True, backend=device, **SAMPLING)
    return detector.fit(ROWS).score_samples(ROWS[:2] + 0.5)


def score_quantum_svm(device):
    model = qklab.QuantumLSSVC(clock_bits=2, backend=device, **SAMPLING | {"shots": 400})
    return model.fit(ROWS[:2], [0, 1]).decision_function(ROWS[2:4])


def transform_variational_qtca(device):
    model = qklab.VariationalQTCA(1, layers=1, max_iter=2, backend=device, **SAMPLING)
    return model.fit(ROWS[:4], sample_domain=[1, 1, -1, -1]).transform(ROWS[4:])


PROGRAMS = {
    "inversion": create_program(FidelityKernel, zz_feature_map, scale=0.5),
    "swap": create_program(FidelityKernel, ry_map, test="swap"),
    "amplitude": create_program(FidelityKernel, qklab.amplitude_map),
    "custom_gates": create_program(FidelityKernel, build_custom_map()),
    "default_map": create_program(FidelityKernel, scale=1.0),
    "randomized": create_program(RandomizedKernel, ry_map),
    "haar": create_program(RandomizedKernel, ry_map, bases="haar", n_bases=4),
    "projected": create_program(ProjectedKernel, qklab.iqp_map(2, 1), mitigate=True),
    "packed": compute_packed_matrix,
    "one_class_svm": score_one_class_svm,
    "ensemble": score_ensemble,
    "detector": score_detector,
    "quantum_svm": score_quantum_svm,
    "variational_qtca": transform_variational_qtca,
}


@pytest.fixture(scope="module")
def expected():
    return json.loads((FIXTURES / "device-store-v2.json").read_text())


@pytest.fixture
def store(tmp_path):
    shutil.unpack_archive(FIXTURES / "device-store-v2.zip", tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture(scope="module")
def imported_store(tmp_path_factory, expected):
    directory = tmp_path_factory.mktemp("imported")
    circuit_count = qklab.import_counts(FIXTURES / "counts-v2.parquet", directory)
    assert circuit_count == expected["circuit_count"]
    return directory


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", PROGRAMS)
def test_store_replays_with_no_shot(name, store, expected, monkeypatch):
    cloud = IBMCloud(monkeypatch)
    values = PROGRAMS[name](Device(cloud.backend, expected["spent_shots"], store))
    np.testing.assert_allclose(values, expected[name], atol=1e-9)
    assert cloud.submitted == []


@pytest.mark.parametrize("name", ["swap", "projected", "packed", "ensemble", "quantum_svm"])
def test_export_replays_with_no_account(name, imported_store, expected):
    values = PROGRAMS[name](Device("ibm_mock", store=imported_store))
    np.testing.assert_allclose(values, expected[name], atol=1e-9)


def test_former_default_scale_is_named_before_any_shot(store, monkeypatch):
    cloud = IBMCloud(monkeypatch)
    with pytest.raises(ValueError, match=r"scale=1\.0"):
        create_program(FidelityKernel)(Device(cloud.backend, 10**6, store))
    assert cloud.submitted == []


def test_store_keeps_its_spent_shots(store, expected, monkeypatch):
    device = Device(IBMCloud(monkeypatch).backend, expected["spent_shots"], store)
    with pytest.raises(BudgetError, match=f"spent {expected['spent_shots']:,}"):
        FidelityKernel(ry_map, backend=device, **SAMPLING)(ROWS + 1)


def test_store_agrees_with_its_export(store):
    assert qklab.import_counts(FIXTURES / "counts-v2.parquet", store) == 0
