"""A feature map has one meaning on every path, or all paths refuse it by name."""

import io

import numpy as np
import pytest
from qiskit import QuantumCircuit, generate_preset_pass_manager, qasm3, qpy
from qiskit.circuit import Gate, Parameter, ParameterVector, library
from qiskit.quantum_info import SparsePauliOp, random_clifford, random_unitary
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_machine_learning.circuit.library import raw_feature_vector
from support import create_simulator, qiskit_kernel, ry_map

from qklab import FidelityKernel, ProjectedKernel, RandomizedKernel, amplitude_map, statevectors
from qklab.simulation.registry import SIMULATORS

SHOTS = 4000
STANDARD_GATES = [
    gate
    for gate in library.get_standard_gate_name_mapping().values()
    if isinstance(gate, Gate) and 0 < gate.num_qubits <= 3
]


def build_weak_noise():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(1e-7, 2), "cx")
    return AerSimulator(noise_model=noise)


def assert_paths_agree(circuit, rows, expected, kernel_class=FidelityKernel):
    for simulator in SIMULATORS:
        matrix = kernel_class(circuit, simulator=create_simulator(simulator))(rows)
        np.testing.assert_allclose(matrix, expected, atol=1e-4 if simulator == "mps" else 1e-10)
    for backend in (AerSimulator(), build_weak_noise()):
        matrix = kernel_class(circuit, shots=SHOTS, backend=backend, random_state=0)(rows)
        np.testing.assert_allclose(matrix, expected, atol=2.5 / np.sqrt(SHOTS))


def draw_operation(rng, parameters, max_qubits, depth=0):
    def draw_angle():
        return rng.choice(parameters) * rng.normal() + rng.normal()

    kind, seed = rng.integers(12 if depth < 2 else 7), int(rng.integers(2**31))
    width = int(rng.integers(1, min(2, max_qubits) + 1))
    if kind < 3:
        gates = [gate for gate in STANDARD_GATES if gate.num_qubits <= max_qubits]
        gate = gates[rng.integers(len(gates))]
        return gate.base_class(*(draw_angle() for _ in gate.params), label=None if kind else "tag")
    if kind == 3:
        return library.UnitaryGate(random_unitary(2**width, seed))
    if kind == 4:
        labels = ["".join(rng.choice(list("XYZ"), width)) for _ in range(2)]
        return library.PauliEvolutionGate(SparsePauliOp(labels, rng.normal(size=2)), draw_angle())
    if kind == 5:
        diagonal = library.DiagonalGate(list(np.exp(1j * rng.normal(size=2**width))))
        preparation = library.StatePreparation(rng.normal(size=2**width), normalize=True)
        return [diagonal, preparation, library.QFTGate(width)][rng.integers(3)]
    if kind == 6:
        return random_clifford(width, seed) if depth == 0 else library.SXGate()
    is_controlled = kind in (7, 8) and max_qubits > 1
    inner = draw_operation(rng, parameters, max_qubits - is_controlled, depth + 1)
    circuit = QuantumCircuit(inner.num_qubits)
    circuit.append(inner, circuit.qubits)
    circuit.ry(draw_angle(), 0)
    if not isinstance(inner, Gate):
        return inner
    gate = circuit.to_gate()
    if is_controlled:
        return gate.control(1, ctrl_state=int(rng.integers(2)), annotated=bool(kind == 8))
    return [gate, gate.inverse(annotated=True), gate.power(2, annotated=True)][rng.integers(3)]


def draw_circuit(seed):
    rng, parameters = np.random.default_rng(seed), list(ParameterVector("a", 2))
    circuit = QuantumCircuit(4)  # qubit 3 stays idle
    circuit.h(range(3))
    circuit.rz(parameters[0], 0)
    circuit.ry(parameters[1], 1)
    for _ in range(3):
        operation = draw_operation(rng, parameters, 3)
        circuit.append(operation, rng.permutation(3)[: operation.num_qubits].tolist())
        if rng.random() < 0.15:
            circuit.delay(16, int(rng.integers(3)))
        if rng.random() < 0.15:
            circuit.barrier()
    circuit.rx(parameters[0], 2)
    return circuit


@pytest.mark.parametrize("seed", range(16))
def test_random_circuit_agrees_on_all_paths(seed):
    circuit, rows = draw_circuit(seed), np.random.default_rng(seed).normal(size=(3, 2)) / 2
    assert_paths_agree(circuit, rows, qiskit_kernel(circuit, rows))


@pytest.mark.parametrize("kernel_class", [FidelityKernel, RandomizedKernel])
def test_evolution_gate_is_exact_on_all_paths(kernel_class):
    circuit = QuantumCircuit(1)
    circuit.append(library.PauliEvolutionGate(SparsePauliOp(["X", "Z"]), Parameter("t")), [0])
    value = 1 - np.sin(np.sqrt(2)) ** 2 / 2
    assert_paths_agree(circuit, [[0], [1]], [[1, value], [value, 1]], kernel_class)


def test_backend_rejects_wide_noncommuting_evolution():
    circuit, terms = QuantumCircuit(7), SparsePauliOp(["X" * 7, "Z" * 7])
    circuit.append(library.PauliEvolutionGate(terms, Parameter("t")), circuit.qubits)
    with pytest.raises(ValueError, match="PauliEvolutionGate"):
        FidelityKernel(circuit, backend="aer")([[0], [1]])


@pytest.mark.parametrize("annotated", [False, True])
def test_controlled_custom_gate(annotated):
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.append(ry_map(1).to_gate().control(1, annotated=annotated), [0, 1])
    value = ((1 + np.cos(0.5)) / 2) ** 2
    assert_paths_agree(circuit, [[0], [1]], [[1, value], [value, 1]])


def test_transpiled_map_uses_only_its_qubits():
    manager = generate_preset_pass_manager(1, FakeManilaV2(), initial_layout=[3, 4])
    circuit, rows = manager.run(library.zz_feature_map(2)), [[0.1, 0.7], [1.3, 0.4]]
    assert_paths_agree(circuit, rows, qiskit_kernel(library.zz_feature_map(2), rows))
    assert FidelityKernel(circuit).bind(2).request.feature_map.n_qubits == 2
    assert statevectors(circuit, rows).shape == (2, 32)


@pytest.mark.parametrize("backend", [None, "aer"])
@pytest.mark.parametrize("name", ["reset", "measure", "initialize"])
def test_kernel_rejects_nested_nonunitary_instruction(name, backend):
    inner = QuantumCircuit(2, 1)
    inner.cx(0, 1)
    getattr(inner, name)(*{"reset": [0], "measure": [0, 0], "initialize": ["1", 0]}[name])
    circuit = QuantumCircuit(2, 1).compose(ry_map(2))
    circuit.append(inner.to_instruction(), [0, 1], [0])
    for kernel_class in (FidelityKernel, ProjectedKernel):
        with pytest.raises(ValueError, match=name):
            kernel_class(circuit, backend=backend)([[0, 1]])
    with pytest.raises(ValueError, match=name):
        statevectors(circuit, [[0, 1]])


def test_textual_parameter_order_is_refused():
    circuit, rows = qasm3.loads(qasm3.dumps(ry_map(12))), np.ones((1, 12))
    for call in (FidelityKernel(circuit), lambda rows: statevectors(circuit, rows)):
        with pytest.raises(ValueError, match=r"'_x_11_' before '_x_1_'"):
            call(rows)
    assert FidelityKernel(qasm3.loads(qasm3.dumps(ry_map(9))))(rows[:, :9]) == 1


def test_statevectors_keep_imaginary_parts():
    np.testing.assert_allclose(statevectors(amplitude_map(2), [[1, 1j]]) * 2**0.5, [[1, 1j]])
    with pytest.raises(ValueError, match="amplitude_map"):
        statevectors(ry_map(2), [[1, 1j]])


def copy_through_qpy(circuit):
    qpy.dump(circuit, stream := io.BytesIO())
    return qpy.load(io.BytesIO(stream.getvalue()))[0]


@pytest.mark.parametrize("kernel_class", [FidelityKernel, RandomizedKernel])
@pytest.mark.parametrize("circuit", [raw_feature_vector(2), copy_through_qpy(amplitude_map(2))])
def test_amplitude_encoding_agrees_on_all_paths(circuit, kernel_class):
    assert_paths_agree(circuit, [[1, 0], [0.8, 0.6]], [[1, 0.64], [0.64, 1]], kernel_class)


def test_raw_feature_vector_is_unitary_only_on_the_initial_state():
    circuit, rows = raw_feature_vector(2), [[1, 0], [0.8, 0.6]]
    circuit.h(0)
    assert_paths_agree(circuit, rows, [[1, 0.64], [0.64, 1]])
    with pytest.raises(ValueError, match="ParameterizedInitialize"):
        FidelityKernel(circuit.compose(circuit))(rows)
