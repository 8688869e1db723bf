"""`MPSSimulator` against Qiskit's statevector, Aer and closed forms."""

import numpy as np
import pytest
from qiskit.circuit import Gate, ParameterVector, QuantumCircuit
from qiskit.circuit.library import UnitaryGate, efficient_su2, real_amplitudes, zz_feature_map
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import Statevector, random_unitary
from qiskit_aer import AerSimulator

from qklab import MPSSimulator, amplitude_map, iqp_map, statevectors
from qklab.circuits.keys import KeyedCircuit
from qklab.kernels.bases import build_pauli_bases
from qklab.simulation.mps.program import COUPLINGS, OPERATOR, encode_schedule
from qklab.simulation.program.scheduling import schedule_circuit
from qklab.utils import threads
from qklab.utils.memory import TooLargeError


def draw_rows(row_count, column_count, scale=1.0):
    return scale * np.random.default_rng(column_count).normal(size=(row_count, column_count))


def prepare_states(circuit, rows, **settings):
    return MPSSimulator(**settings).prepare_states(KeyedCircuit(circuit), rows)


def compute_trace_distances(states, vectors):
    """The norm of the orthogonal component, which unlike √(1 − F) is accurate near zero."""
    ours = np.array([state.compute_statevector() for state in states])
    np.testing.assert_allclose(np.linalg.norm(ours, axis=1), 1, rtol=1e-12)
    projections = np.sum(vectors.conj() * ours, axis=1, keepdims=True) * vectors
    return np.linalg.norm(ours - projections, axis=1)


def assert_bound_holds(circuit, rows, **settings):
    """Check the states and their overlaps against Qiskit, and return the states' error bounds."""
    simulator, states = MPSSimulator(**settings), prepare_states(circuit, rows, **settings)
    vectors = np.array([Statevector(circuit.assign_parameters(row)).data for row in rows])
    errors = simulator.get_state_errors(states)
    assert (compute_trace_distances(states, vectors) <= errors + 1e-12).all()
    differences = simulator.compute_overlaps(states) - np.abs(vectors.conj() @ vectors.T) ** 2
    assert (np.abs(differences) <= np.add.outer(errors, errors) + 1e-12).all()
    assert simulator.get_bond_dimensions(states).max() <= settings.get("max_bond_dimension", 128)
    return errors


def build_random_circuit(seed):
    """Return layers of rotations, long CX and diagonal blocks, dense gates and standard gates."""
    generator = np.random.default_rng(seed)
    n_qubits = int(generator.integers(3, 12))
    x, circuit = ParameterVector("x", n_qubits), QuantumCircuit(n_qubits)
    for _ in range(generator.integers(1, 4)):
        for qubit in range(n_qubits):
            circuit.ry(x[qubit], qubit)
        for _ in range(generator.integers(3 * n_qubits)):
            a, b, c = generator.permutation(n_qubits)[:3].tolist()
            match generator.integers(4) if seed % 3 else 0:
                case 0:
                    circuit.rzz(x[a] * x[c], a, b)
                case 1:
                    circuit.cx(a, b)
                case 2:
                    circuit.swap(a, b)
                case 3:
                    circuit.cp(x[c], a, b)
        if seed % 2:
            qubits = generator.permutation(n_qubits)[: generator.integers(1, 4)].tolist()
            circuit.append(UnitaryGate(random_unitary(2 ** len(qubits), seed)), qubits)
            circuit.compose(random_circuit(n_qubits, 1, 3, seed=seed), inplace=True)
    return circuit


@pytest.mark.parametrize("seed", range(30))
def test_error_bound_holds_on_random_circuits(seed):
    circuit = build_random_circuit(seed)
    rows = draw_rows(3, circuit.num_parameters) * [[0.05], [0.3], [1]]
    for tolerance in (1e-9, 1e-4, 0.1):
        assert assert_bound_holds(circuit, rows, tolerance=tolerance).max() <= tolerance / 2
    assert_bound_holds(circuit, rows, max_bond_dimension=1 + seed % 5)


@pytest.mark.parametrize("settings", [{}, {"tolerance": 1e-9}, {"max_bond_dimension": 4}])
def test_error_bound_holds_on_all_to_all_couplings(settings):
    rows = draw_rows(8, 11) * np.array([0.02, 0.1, 0.2, 0.3, 0.5, 1, 4, 0])[:, None]
    rows[1, [0, 4, 10]], rows[2, 1:9] = 0, 0
    errors = assert_bound_holds(iqp_map(11, 3), rows, **settings)
    if "max_bond_dimension" in settings:
        assert errors[0] < 1e-4 < errors[3] < 1
    else:
        assert errors.max() <= settings.get("tolerance", 1e-4) / 2


@pytest.mark.parametrize(
    "circuit",
    [
        zz_feature_map(10),
        zz_feature_map(10, entanglement="circular"),
        efficient_su2(9, entanglement="sca"),
        real_amplitudes(9, entanglement="full"),
        amplitude_map(200),
        iqp_map(1),
    ],
)
def test_error_bound_holds_on_library_circuits(circuit):
    rows = draw_rows(2, circuit.num_parameters)
    assert assert_bound_holds(circuit, rows).max() <= 5e-5
    assert_bound_holds(circuit, rows, max_bond_dimension=3)


def test_error_bound_is_tight_for_one_truncation():
    circuit = QuantumCircuit(2)
    circuit.ry(ParameterVector("x", 1)[0], 0)
    circuit.cx(0, 1)
    (error,) = assert_bound_holds(circuit, np.array([[0.02]]), max_bond_dimension=1)
    assert error == pytest.approx(np.sin(0.01), rel=0.02)


def test_full_bond_dimension_meets_tolerance():
    errors = assert_bound_holds(iqp_map(10, 3), draw_rows(3, 10), max_bond_dimension=32)
    assert errors.max() <= 5e-5


def test_overlaps_of_heavily_truncated_states_are_not_inflated():
    circuit, rows = iqp_map(14), draw_rows(12, 14) * np.repeat([0.1, 1.0], 6)[:, None]
    vectors = statevectors(circuit, rows)
    expected = np.abs(vectors.conj() @ vectors.T) ** 2
    states = prepare_states(circuit, rows, max_bond_dimension=8)
    overlaps = MPSSimulator().compute_overlaps(states)
    assert min(state.retained_weight for state in states) < 0.05
    assert (overlaps - expected)[6:, :6].max() < 0.005
    np.testing.assert_allclose(overlaps.diagonal(), 1)
    assert np.linalg.eigvalsh(overlaps).min() > 0


def test_overlaps_match_statevectors_for_mixed_bond_dimensions():
    circuit = iqp_map(12, 3)
    rows = draw_rows(21, 12) * np.geomspace(1.5, 0.01, 21)[:, None]
    simulator, states = MPSSimulator(), prepare_states(circuit, rows, tolerance=1e-8)
    bonds, vectors = simulator.get_bond_dimensions(states), statevectors(circuit, rows)
    assert bonds.min() < 8
    assert bonds.max() == 64
    expected = np.abs(vectors.conj() @ vectors.T) ** 2
    np.testing.assert_allclose(simulator.compute_overlaps(states), expected, rtol=0, atol=1e-8)
    rectangle = simulator.compute_overlaps(states[::2], states[1:])
    np.testing.assert_allclose(rectangle, expected[::2, 1:], rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("circuit", "kind", "count"),
    [
        (zz_feature_map(60, 2, "linear"), OPERATOR, 2),
        (zz_feature_map(60, 2, "circular"), OPERATOR, 2),
        (efficient_su2(60, reps=3, entanglement="full"), OPERATOR, 3),
        (iqp_map(20, 3), COUPLINGS, 3),
    ],
)
def test_program_has_one_operator_for_each_block(circuit, kind, count):
    assert (encode_schedule(schedule_circuit(circuit)).steps[:, 0] == kind).sum() == count


def test_wide_all_to_all_layer_matches_closed_form():
    """After H and the diagonal block, ⟨Xⱼ⟩ = cos(xⱼ) Πₖ cos(xⱼxₖ)."""
    rows = draw_rows(3, 70, 0.2)
    states = prepare_states(iqp_map(70, 1), rows, tolerance=1e-7)
    cosines = np.cos(rows[:, :, None] * rows[:, None] * (1 - np.eye(70)))
    x_basis = np.tile([np.pi / 2, 0], (1, 70, 1))
    expectations = MPSSimulator().compute_expectations(states, x_basis)[:, 0]
    np.testing.assert_allclose(expectations, np.cos(rows) * cosines.prod(2), rtol=0, atol=1e-7)


def test_wide_chain_matches_aer():
    circuit, rows = zz_feature_map(70, 2, "linear"), 1 + draw_rows(2, 70, 0.01)
    test = circuit.assign_parameters(rows[0]).compose(circuit.assign_parameters(rows[1]).inverse())
    test.save_amplitudes_squared([0])
    result = AerSimulator(method="matrix_product_state").run(test, shots=1).result()
    (expected,) = result.data()["amplitudes_squared"]
    assert 0.1 < expected < 0.9
    overlap = MPSSimulator().compute_overlaps(prepare_states(circuit, rows))[1, 0]
    assert overlap == pytest.approx(expected, abs=1e-4)


def build_ghz_circuit(n_qubits):
    """Return cos(x/2)|0…0⟩ + sin(x/2)|1…1⟩, by CX gates between random qubits."""
    circuit, order = QuantumCircuit(n_qubits), np.random.default_rng(0).permutation(n_qubits)
    circuit.ry(ParameterVector("x", 1)[0], order[0])
    circuit.cx(order[:-1].tolist(), order[1:].tolist())
    return circuit


def test_wide_long_range_gates_match_closed_form():
    rows = draw_rows(4, 1)
    states = prepare_states(build_ghz_circuit(130), rows)
    assert MPSSimulator().get_bond_dimensions(states).tolist() == [2] * 4
    expected = np.cos((rows - rows.T) / 2) ** 2
    np.testing.assert_allclose(MPSSimulator().compute_overlaps(states), expected, atol=1e-10)


def test_sampled_expectations_keep_correlations_between_qubits():
    states = prepare_states(build_ghz_circuit(130), np.ones((1, 1))).repeat(300)
    ids, z_basis = np.arange(300, dtype=np.uint64), np.zeros((1, 130, 2))
    sampled = MPSSimulator().sample_expectations(states, z_basis, ids, 100, np.uint64(0))[:, 0]
    assert (sampled == sampled[:, :1]).all()
    assert sampled.mean() == pytest.approx(np.cos(1), abs=0.02)
    assert sampled.std() == pytest.approx(np.sin(1) / 10, rel=0.15)


def test_state_is_independent_of_batch_and_threads(monkeypatch):
    circuit, rows = iqp_map(12, 2), draw_rows(20, 12, 0.3)
    (alone,) = prepare_states(circuit, rows[7:8], max_bond_dimension=6)
    states = prepare_states(circuit, rows, max_bond_dimension=6)
    overlaps = MPSSimulator().compute_overlaps(states)
    monkeypatch.setattr(threads, "get_thread_count", lambda: 3)
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1)
    threaded = prepare_states(circuit, rows, max_bond_dimension=6)
    np.testing.assert_array_equal(states[7].data, alone.data)
    np.testing.assert_array_equal(threaded[7].data, alone.data)
    np.testing.assert_array_equal(MPSSimulator().compute_overlaps(threaded), overlaps)


def test_prepare_states_refuses_entangled_row():
    rows = draw_rows(3, 24) * [[0.01], [1], [0.01]]
    with pytest.raises(ValueError, match=r"Row 1, .*above 128.*max_bond_dimension"):
        prepare_states(iqp_map(24), rows)


def test_prepare_states_refuses_opaque_gate_by_name():
    circuit = QuantumCircuit(80)
    circuit.append(Gate("oracle", 2, []), [0, 79])
    with pytest.raises(ValueError, match="cannot apply 'oracle'"):
        prepare_states(circuit, np.empty((1, 0)))


def test_prepare_states_rejects_undefined_angle():
    circuit = QuantumCircuit(40)
    circuit.ry(ParameterVector("x", 1)[0].log(), 0)
    with pytest.raises(ValueError, match="undefined or infinite angle"):
        prepare_states(circuit, np.array([[1.0], [-1.0]]))


def test_probabilities_refuse_wide_state():
    states = prepare_states(build_ghz_circuit(130), np.ones((1, 1)))
    with pytest.raises(TooLargeError, match="130 qubits"):
        MPSSimulator().compute_probabilities(states, build_pauli_bases(3, 130))


@pytest.mark.parametrize(
    "settings",
    [
        {"tolerance": 0},
        {"tolerance": np.nan},
        {"max_bond_dimension": 0},
        {"max_bond_dimension": 2.5},
    ],
)
def test_constructor_rejects_invalid_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        MPSSimulator(**settings)
