import pickle
import warnings

import numpy as np
import pytest
from qiskit.circuit import AnnotatedOperation, InverseModifier, ParameterVector, QuantumCircuit
from qiskit.circuit.library import (
    PauliEvolutionGate,
    pauli_feature_map,
    z_feature_map,
    zz_feature_map,
)
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.circuit.library import raw_feature_vector
from support import qiskit_kernel, ry_kernel, ry_map

from qklab import (
    FidelityKernel,
    amplitude_map,
    heisenberg_map,
    hubregtsen_map,
    iqp_map,
    remove_entanglement,
)
from qklab.circuits.entanglement import UnusedParameterWarning

X = np.random.default_rng(0).normal(size=(6, 3))


def wrap_circuit(circuit, convert=QuantumCircuit.to_gate):
    outer = QuantumCircuit(circuit.num_qubits)
    outer.append(convert(circuit), outer.qubits)
    return outer


def build_evolution_map():
    circuit = QuantumCircuit(3)
    for _ in range(2):
        circuit.h(circuit.qubits)
        for qubit, x in enumerate(PARAMETERS):
            terms = [("Z", [qubit], 1), ("ZZ", [qubit, (qubit + 1) % 3], 0.7)]
            hamiltonian = SparsePauliOp.from_sparse_list(terms, 3)
            circuit.append(PauliEvolutionGate(hamiltonian, x), circuit.qubits)
    return circuit


PARAMETERS = ParameterVector("x", 3)
FORMS = {
    "zz": zz_feature_map(3),
    "barriers": zz_feature_map(3, insert_barriers=True),
    "ladders": pauli_feature_map(3, paulis=["Z", "XY", "ZZZ"]),
    "gate": wrap_circuit(zz_feature_map(3)),
    "nested": wrap_circuit(wrap_circuit(zz_feature_map(3)), QuantumCircuit.to_instruction),
    "annotated": wrap_circuit(
        zz_feature_map(3).inverse(), lambda c: AnnotatedOperation(c.to_gate(), InverseModifier())
    ),
    "evolution": build_evolution_map(),
}


@pytest.mark.parametrize("circuit", FORMS.values(), ids=FORMS)
def test_every_form_of_zz_map_gives_z_map(circuit):
    control = remove_entanglement(circuit)
    assert control.num_nonlocal_gates() == 0
    expected = qiskit_kernel(z_feature_map(3), X)
    np.testing.assert_allclose(qiskit_kernel(control, X), expected, atol=1e-12)
    np.testing.assert_allclose(FidelityKernel(control)(X), expected, atol=1e-12)


def test_rzz_and_its_decomposition_give_one_control():
    circuit = iqp_map(3, 2)
    assert remove_entanglement(circuit) == remove_entanglement(circuit.decompose("rzz"))
    assert circuit.count_ops()["rzz"] == 6


def test_rotation_between_unrelated_cx_is_kept():
    circuit = QuantumCircuit(2)
    circuit.h([0, 1])
    circuit.cx(0, 1)
    circuit.ry(PARAMETERS[0], 0)
    circuit.rz(PARAMETERS[1], 1)
    circuit.cx(0, 1)
    rows = X[:, :2]
    np.testing.assert_allclose(
        qiskit_kernel(remove_entanglement(circuit), rows), ry_kernel(rows, rows), atol=1e-12
    )


def test_function_gives_picklable_function_of_any_width():
    control = pickle.loads(pickle.dumps(remove_entanglement(zz_feature_map)))
    rows = np.random.default_rng(0).normal(size=(2, 30)) / 20
    factors = [qiskit_kernel(z_feature_map(1), rows[:, [j]]) for j in range(30)]
    np.testing.assert_allclose(FidelityKernel(control)(rows), np.prod(factors, axis=0), atol=1e-9)
    assert remove_entanglement(None)(2).count_ops() == {"h": 12, "rz": 12}


@pytest.mark.parametrize("simulator", ["statevector", "mps"])
def test_unused_columns_are_named_and_keep_their_positions(simulator):
    circuit = QuantumCircuit(2)
    circuit.ry(PARAMETERS[1], 0)
    circuit.crx(PARAMETERS[0], 0, 1)
    circuit.rz(PARAMETERS[2], 1)  # on |0⟩ it is a global phase
    with pytest.warns(UnusedParameterWarning, match=r"x\[0\], x\[2\]: .* no effect"):
        control = remove_entanglement(circuit)
    matrix = FidelityKernel(control, simulator=simulator)(X)
    np.testing.assert_allclose(matrix, ry_kernel(X[:, [1]], X[:, [1]]), atol=1e-12)


def test_weights_carry_over():
    weights = {"w": np.random.default_rng(0).normal(size=12)}
    circuit = hubregtsen_map(3, seed=None)
    with warnings.catch_warnings(action="ignore"):
        kernel = FidelityKernel(remove_entanglement(circuit), weights=weights)
    weights_without_ring = weights["w"] * np.tile([1, 1, 1, 0, 0, 0], 2)
    expected = FidelityKernel(circuit, weights={"w": weights_without_ring})(X)
    np.testing.assert_allclose(kernel(X), expected, atol=1e-12)


def build_measured_map():
    circuit = ry_map(2)
    circuit.measure_all()
    return circuit


@pytest.mark.parametrize(
    ("circuit", "message"),
    [
        (amplitude_map(2), "amplitude"),
        (amplitude_map(4), "amplitude"),
        (raw_feature_vector(4), "amplitude"),
        (heisenberg_map(2), "constant"),
        (build_measured_map(), "unitary"),
        ("zz", "not 'zz'"),
    ],
    ids=range(6),
)
def test_circuit_without_control_is_refused(circuit, message):
    with pytest.raises(ValueError, match=message):
        remove_entanglement(circuit)
