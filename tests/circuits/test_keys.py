"""Gates that act differently have different keys, and equal gates have equal ones."""

import numpy as np
import pytest
from qiskit.circuit import Gate, Parameter, QuantumCircuit
from qiskit.quantum_info import Pauli

from qklab import FidelityKernel, ProjectedKernel
from qklab.circuits.keys import KeyedCircuit


def compute_rotation(axis, angle):
    return (
        np.cos(float(angle) / 2) * np.eye(2)
        - 1j * np.sin(float(angle) / 2) * Pauli(axis).to_matrix()
    )


class MatrixRotation(Gate):
    def __init__(self, axis, angle):
        super().__init__("rotation", 1, [angle])
        self.axis = axis

    def __array__(self, dtype=None, copy=None):
        return compute_rotation(self.axis, self.params[0])


class DeferredRotation(Gate):
    """It has a definition only once it is bound."""

    def __init__(self, axis, angle):
        super().__init__("rotation", 1, [angle])
        self.axes = [axis]

    def _define(self):
        circuit = QuantumCircuit(1)
        getattr(circuit, f"r{self.axes[0].lower()}")(float(self.params[0]), 0)
        self.definition = circuit


def create_closure_rotation(axis, angle):
    class ClosureRotation(Gate):
        def __array__(self, dtype=None, copy=None):
            return compute_rotation(axis, self.params[0])

    return ClosureRotation("rotation", 1, [angle])


def build_circuit(create_gate, axis, is_nested=False):
    circuit = QuantumCircuit(1)
    circuit.append(create_gate(axis, Parameter("x")), [0])
    return QuantumCircuit(1).compose(circuit, wrap=True) if is_nested else circuit


every_gate = pytest.mark.parametrize(
    "create_gate", [MatrixRotation, DeferredRotation, create_closure_rotation]
)


@every_gate
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("simulator", ["statevector", "mps"])
def test_gates_of_one_class_share_no_result(create_gate, is_nested, simulator, tmp_path):
    for axis, expected in (("X", np.cos(1) ** 2), ("Z", 1)):
        circuit = build_circuit(create_gate, axis, is_nested)
        kernel = FidelityKernel(circuit, simulator=simulator, store=tmp_path)
        assert kernel([[0], [2]])[0, 1] == pytest.approx(expected)
        assert (
            KeyedCircuit(circuit).key
            == KeyedCircuit(build_circuit(create_gate, axis, is_nested)).key
        )


def test_gates_of_one_class_share_no_counts(tmp_path):
    for axis, expected in (("X", np.exp(-(np.sin(1) ** 2))), ("Z", 1)):
        circuit = build_circuit(DeferredRotation, axis)
        kernel = ProjectedKernel(circuit, gamma=0.25, shots=4000, backend="aer", store=tmp_path)
        assert kernel([[0], [2]])[0, 1] == pytest.approx(expected, abs=0.04)
