from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from maps import build_heisenberg_map
from qiskit.circuit import Gate, Parameter, ParameterVector, QuantumCircuit
from qiskit.circuit.library import (
    HamiltonianGate,
    MCPhaseGate,
    PauliEvolutionGate,
    RYGate,
    UnitaryGate,
    XXPlusYYGate,
    efficient_su2,
    pauli_feature_map,
    z_feature_map,
    zz_feature_map,
)
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector, random_unitary
from random_circuits import build_random_circuit, compute_central_differences

from qklab import amplitude_map, iqp_map, statevectors
from qklab.circuits.keys import KeyedCircuit
from qklab.circuits.normalization import normalize_circuit
from qklab.simulation.program.fusion import PAIR, translate_schedule
from qklab.simulation.program.scheduling import schedule_circuit
from qklab.simulation.statevector.simulator import StatevectorSimulator

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")


def translate_circuit(circuit, tile_bits=None):
    return translate_schedule(schedule_circuit(circuit), tile_bits or circuit.num_qubits)


def compute_qiskit_states(circuit, rows):
    return np.array([Statevector(circuit.assign_parameters(row)).data for row in rows])


def assert_states_match_qiskit(circuit, rows):
    expected = compute_qiskit_states(circuit, rows)
    np.testing.assert_allclose(statevectors(circuit, rows), expected, rtol=0, atol=1e-12)


def assert_pullback_matches_differences(circuit, rows):
    """Compare along one random direction for each row, with Qiskit's states."""
    rng, keyed = np.random.default_rng(1), KeyedCircuit(normalize_circuit(circuit))
    states, pull_back = StatevectorSimulator().differentiate_states(keyed, rows)
    cotangents = rng.normal(size=(*states.shape, 2)) @ [1, 1j]
    directions = rng.normal(size=rows.shape)

    def compute_objective(distance):
        shifted = compute_qiskit_states(circuit, rows + distance * directions)
        return 2 * np.vdot(cotangents, shifted).real

    np.testing.assert_allclose(states, compute_qiskit_states(circuit, rows), rtol=0, atol=1e-12)
    expected = compute_central_differences(compute_objective, 0.0)
    assert np.vdot(pull_back(cotangents), directions) == pytest.approx(expected, 1e-6, 1e-7)


def draw_rows(circuit, row_count=3, seed=0):
    return np.random.default_rng(seed).uniform(-3, 3, (row_count, circuit.num_parameters))


@settings(max_examples=120, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(0, 40), st.integers(0, 2**32))
def test_statevectors_random_circuit_matches_qiskit(n_qubits, gate_count, seed):
    circuit = build_random_circuit(n_qubits, gate_count, ParameterVector("θ", 3), seed)
    translate_circuit(circuit)  # raises if the circuit would fall back to Qiskit
    assert_states_match_qiskit(circuit, draw_rows(circuit, 1 + seed % 10, seed))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(0, 30), st.sampled_from([1, 2, 9]), st.integers(0, 2**32))
def test_pullback_random_circuit_matches_differences(n_qubits, gate_count, row_count, seed):
    circuit = build_random_circuit(n_qubits, gate_count, ParameterVector("θ", 3), seed)
    assert_pullback_matches_differences(circuit, draw_rows(circuit, row_count, seed))


def build_pair_circuit(n_qubits, seed):
    """Return runs of random gates on two qubits each, between random gates on all qubits."""
    rng, parameters = np.random.default_rng(seed), ParameterVector("θ", 3)
    circuit = build_random_circuit(n_qubits, 8, parameters, seed)
    for _ in range(6):
        pair, (first, second) = rng.permutation(n_qubits)[:2].tolist(), rng.choice(parameters, 2)
        if rng.random() < 0.5:
            circuit.rxx(first, *pair)
            circuit.append(XXPlusYYGate(second, 0.3 * first), pair[::-1])
            circuit.rzz(second, *pair)
        else:
            run = build_random_circuit(2, 5, parameters, int(rng.integers(2**32)))
            circuit.compose(run, pair, inplace=True)
    return circuit.compose(build_random_circuit(n_qubits, 8, parameters, seed + 1))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(2, 9), st.sampled_from([2, 9]), st.integers(0, 2**31))
def test_fused_pairs_and_split_rows_match_qiskit(n_qubits, row_count, seed):
    circuit = build_pair_circuit(n_qubits, seed)
    tile_bits = n_qubits if n_qubits < 7 else 4
    with patch("qklab.simulation.statevector.simulator.select_tile_bits", lambda *_: tile_bits):
        assert_pullback_matches_differences(circuit, draw_rows(circuit, row_count, seed))


def test_translation_fuses_pairs_and_applies_several_layers_in_one_pass():
    circuit = build_heisenberg_map(17, 3)
    program = translate_circuit(circuit, 11)
    assert (program.steps[:, 0] == PAIR).sum() == 3 * 16
    assert len(program.passes) == 2


@pytest.mark.parametrize("n_qubits", [2, 5, 13])
@pytest.mark.parametrize(
    "build_circuit",
    [
        lambda n: iqp_map(n, 3),
        z_feature_map,
        zz_feature_map,
        lambda n: pauli_feature_map(n, 1, "linear", paulis=["Y", "XZ", "YY"]),
        lambda n: efficient_su2(n, reps=2),
    ],
)
def test_simulator_library_map_matches_qiskit(build_circuit, n_qubits):
    circuit = build_circuit(n_qubits)
    translate_circuit(circuit)
    for row_count in (1, 2):
        assert_pullback_matches_differences(circuit, draw_rows(circuit, row_count))


def test_translation_fuses_equivalent_diagonal_blocks():
    assert len(translate_circuit(zz_feature_map(8, reps=2)).steps) == 4
    assert len(translate_circuit(iqp_map(8, reps=2)).steps) == 4


def test_schedule_wide_commuting_evolution_is_one_block():
    terms = [("XX", [qubit, qubit + 1], 0.3) for qubit in range(164)]
    circuit = QuantumCircuit(165)
    gate = PauliEvolutionGate(SparsePauliOp.from_sparse_list(terms, 165), Parameter("t"))
    circuit.append(gate, circuit.qubits)
    first, last = schedule_circuit(circuit).stages
    assert [mask for mask, _ in first.phase_terms] == [3 << qubit for qubit in range(164)]
    assert first.hadamard_mask == last.hadamard_mask == 2**165 - 1


class MatrixOnlyGate(Gate):
    def __init__(self, angle):
        super().__init__("custom", 1, [angle])

    def __array__(self, dtype=None, copy=None):
        return RYGate(float(self.params[0]) ** 2).to_matrix()


def build_nested_gate(t):
    inner = QuantumCircuit(2, global_phase=t)
    inner.ry(t, 0)
    inner.rxx(2 * t, 0, 1)
    return inner.to_gate()


@pytest.mark.parametrize(
    "build_gate",
    [
        build_nested_gate,
        MatrixOnlyGate,
        lambda t: build_nested_gate(t).control(1, annotated=False),
        lambda t: RYGate(t).control(2, ctrl_state=1, annotated=True),
        lambda t: RYGate(t).control(1, ctrl_state=0, annotated=False),
        lambda t: MCPhaseGate(t, 2),
        lambda t: UnitaryGate(random_unitary(8, seed=1)),
        lambda t: HamiltonianGate(np.array([[1, 2], [2, -1]]), t),
        lambda t: PauliEvolutionGate(SparsePauliOp(["XZ", "ZX", "II"], [1, 0.3, 2]), t),
        lambda t: PauliEvolutionGate(SparsePauliOp(["XI", "ZZ"], [1, 0.3]), t),
    ],
)
def test_simulator_custom_gate_matches_qiskit(build_gate):
    circuit, gate = efficient_su2(3, reps=1), build_gate(Parameter("x10 + x2"))
    circuit.append(gate, [2, 0, 1][: gate.num_qubits])
    assert_states_match_qiskit(circuit, draw_rows(circuit))
    assert_pullback_matches_differences(circuit, draw_rows(circuit, 1))


def test_program_cache_distinguishes_gates_with_equal_names():
    for method in ("rx", "ry"):
        inner = QuantumCircuit(1, name="custom")
        getattr(inner, method)(Parameter("t"), 0)
        circuit = QuantumCircuit(1)
        circuit.append(inner.to_gate(), [0])
        assert_states_match_qiskit(circuit, [[1.0]])


def test_statevectors_large_angles_keep_precision():
    assert_states_match_qiskit(iqp_map(3, 2), [[1e3, -2e5, 0.1], [1e12, 3e9, 1e-9]])


def test_simulator_amplitude_map_matches_its_gates():
    assert_pullback_matches_differences(amplitude_map(5), draw_rows(amplitude_map(5)))


@pytest.mark.parametrize("n_qubits", [1, 4, 13])
def test_bloch_vectors_match_qiskit(n_qubits):
    circuit = efficient_su2(n_qubits, reps=2)
    rows = draw_rows(circuit, 9 if n_qubits < 13 else 2)
    vectors, _ = StatevectorSimulator().differentiate_bloch_vectors(KeyedCircuit(circuit), rows)
    expected = [
        [[state.expectation_value(Pauli(axis), [q]) for q in range(n_qubits)] for axis in "XYZ"]
        for state in map(Statevector, compute_qiskit_states(circuit, rows))
    ]
    np.testing.assert_allclose(vectors, expected, rtol=0, atol=1e-12)


def test_statevectors_rejects_undefined_angle():
    circuit = QuantumCircuit(2)
    circuit.rx(Parameter("t").log(), 1)
    with pytest.raises(ValueError, match="undefined"):
        statevectors(circuit, [[1.0], [-1.0]])


def test_statevectors_rejects_too_many_qubits():
    with pytest.raises(MemoryError, match=r"GB.*fewer qubits"):
        statevectors(iqp_map(40, 1), np.zeros((2, 40)))
