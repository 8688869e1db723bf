"""The array simulator against the CPU's. With a GPU these tests run on it, and else on NumPy."""

import sys
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import numpy as np
import pytest
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.quantum_info import random_unitary

from qklab import FidelityKernel, ProjectedKernel, RandomizedKernel, iqp_map
from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.gpu import device, operations
from qklab.simulation.gpu.device import has_gpu
from qklab.simulation.gpu.simulator import ArraySimulator, GPUSimulator
from qklab.simulation.statevector.simulator import StatevectorSimulator
from qklab.utils.memory import TooLargeError


def build_circuit(n_qubits):
    """Return layers, permutations, phases, pairs and dense gates, with shared parameters."""
    circuit = efficient_su2(n_qubits, reps=1, entanglement="linear")
    x = circuit.parameters
    circuit.unitary(random_unitary(2 ** min(2, n_qubits), 0), [n_qubits - 1, 0][:n_qubits])
    circuit.compose(iqp_map(n_qubits, 2).assign_parameters(x[:n_qubits]), inplace=True)
    circuit.rx(x[0] * x[1], 0)
    for first in range(n_qubits - 1):
        for add_gate in (circuit.rxx, circuit.ryy, circuit.cry):
            add_gate(x[first], min(first + 2, n_qubits - 1), first)
    if n_qubits > 2:
        circuit.unitary(random_unitary(8, 1), [1, n_qubits - 1, 0])
    return circuit


def draw_rows(circuit, row_count):
    return np.random.default_rng(0).normal(size=(row_count, circuit.num_parameters)) / 5


@pytest.mark.parametrize("n_qubits", [1, 2, 7, 12, *([11, 15, 20, 21] if has_gpu() else [])])
@pytest.mark.parametrize("method", ["differentiate_overlaps", "differentiate_bloch_vectors"])
def test_values_and_gradients_match_cpu(method, n_qubits):
    circuit = KeyedCircuit(build_circuit(n_qubits))
    rows = draw_rows(circuit.circuit, 3)
    (values, pull_back), (expected, expected_pull_back) = (
        getattr(simulator, method)(circuit, rows)
        for simulator in (ArraySimulator(), StatevectorSimulator())
    )
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-12)
    gradient = np.cos(expected)  # symmetric where the values are
    np.testing.assert_allclose(pull_back(gradient), expected_pull_back(gradient), atol=1e-10)


@pytest.mark.parametrize("shots", [None, 100])
@pytest.mark.parametrize("kernel_class", [FidelityKernel, ProjectedKernel, RandomizedKernel])
def test_work_is_split_to_fit_memory(kernel_class, shots, monkeypatch):
    monkeypatch.setattr(ArraySimulator, "block_bytes", 12 * 16 * 2**4)
    monkeypatch.setattr(operations, "_GRAM_BLOCK_ROWS", 5)
    X, settings = draw_rows(zz_feature_map(4), 30), {"shots": shots, "random_state": 0}
    expected = kernel_class(zz_feature_map, simulator="statevector", **settings)(X)
    kernel = kernel_class(zz_feature_map, simulator=ArraySimulator(), **settings)
    np.testing.assert_allclose(kernel(X), expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(kernel(X[:7]), expected[:7, :7], rtol=0, atol=1e-12)


@pytest.fixture
def replace_cupy(monkeypatch):
    """Return a function that puts a module in place of CuPy; `None` makes its import fail."""

    def set_module(module):
        monkeypatch.setitem(sys.modules, "cupy", module)
        device._probe_device.cache_clear()

    yield set_module
    device._probe_device.cache_clear()


def create_cupy(free_bytes=0, **functions):
    """Return a stand-in for CuPy whose probe succeeds, unless one of `functions` raises."""
    runtime = SimpleNamespace(memGetInfo=functions.get("memGetInfo", lambda: (free_bytes, 0)))
    eye = functions.get("eye", lambda *arguments, **settings: MagicMock())
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime), eye=eye)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (None, "`gpu` extra"),
        (create_cupy(memGetInfo=Mock(side_effect=RuntimeError("old driver"))), "old driver"),
        (create_cupy(eye=Mock(side_effect=ImportError("libnvrtc"))), "ImportError: libnvrtc"),
    ],
)
def test_unusable_gpu_is_reported_with_its_cause(replace_cupy, module, message):
    replace_cupy(module)
    with pytest.raises(ValueError, match=message) as error:
        FidelityKernel(simulator="gpu")([[0.1]])
    assert ("`gpu` extra" in str(error.value)) == (module is None)


def test_workers_divide_device_memory(replace_cupy, monkeypatch):
    replace_cupy(create_cupy(free_bytes=48 * 2**30))
    monkeypatch.setattr(device, "_count_cores", lambda: 8)
    for thread_count, worker_count in [(8, 1), (4, 2), (1, 8)]:
        monkeypatch.setattr(device, "get_thread_count", Mock(return_value=thread_count))
        assert worker_count * GPUSimulator().block_bytes == 8 * 2**30


def test_states_beyond_memory_are_refused():
    with pytest.raises(TooLargeError, match="2 rows of 40 qubits"):
        ArraySimulator().prepare_states(KeyedCircuit(iqp_map(40, 1)), np.zeros((2, 40)))


def test_undefined_angle_is_refused():
    circuit = iqp_map(1)
    circuit.rx(circuit.parameters[0].log(), 0)
    with pytest.raises(ValueError, match="undefined"):
        FidelityKernel(circuit, simulator=ArraySimulator())([[-1.0]])
