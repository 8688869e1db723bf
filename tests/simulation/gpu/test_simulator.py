"""The array simulator against the CPU's. With a GPU these tests run on it, and else on NumPy."""

import numpy as np
import pytest
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.quantum_info import random_unitary

from qklab import FidelityKernel, ProjectedKernel, RandomizedKernel, iqp_map
from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.gpu import operations
from qklab.simulation.gpu.arrays import has_gpu
from qklab.simulation.gpu.simulator import ArraySimulator, GPUSimulator
from qklab.simulation.registry import select_simulator
from qklab.simulation.statevector.simulator import StatevectorSimulator


def build_circuit(n_qubits):
    """Return a circuit with layers, permutations, phases, a dense gate and shared parameters."""
    circuit = efficient_su2(n_qubits, reps=1, entanglement="linear")
    x = circuit.parameters
    circuit.unitary(random_unitary(2 ** min(2, n_qubits), 0), [n_qubits - 1, 0][:n_qubits])
    circuit.compose(iqp_map(n_qubits, 2).assign_parameters(x[:n_qubits]), inplace=True)
    circuit.rx(x[0] * x[1], 0)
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


def test_auto_does_not_select_gpu(monkeypatch):
    monkeypatch.setattr("qklab.simulation.gpu.simulator.has_gpu", lambda: True)
    circuit = KeyedCircuit(iqp_map(16, 1))
    assert type(select_simulator("auto", circuit, 2000)) is StatevectorSimulator
    assert type(select_simulator("gpu", circuit, 2000)) is GPUSimulator


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_kernel_rejects_missing_gpu():
    with pytest.raises(ValueError, match="`gpu` extra"):
        FidelityKernel(simulator="gpu")([[0.1]])


def test_undefined_angle_is_refused():
    circuit = iqp_map(1)
    circuit.rx(circuit.parameters[0].log(), 0)
    with pytest.raises(ValueError, match="undefined"):
        FidelityKernel(circuit, simulator=ArraySimulator())([[-1.0]])
