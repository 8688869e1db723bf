"""The contract of `Simulator`, for every implementation, against Qiskit's `Statevector`."""

import pickle

import numpy as np
import pytest
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.quantum_info import Statevector
from qiskit_aer.noise import NoiseModel
from support import create_simulator, qiskit_kernel

from qklab import amplitude_map, iqp_map
from qklab.circuits.keys import KeyedCircuit
from qklab.circuits.overlap import build_basis_measurement, build_overlap_test
from qklab.simulation.noise.circuit import NoisyCircuit
from qklab.simulation.noise.simulator import DensityMatrixSimulator
from qklab.simulation.registry import SIMULATORS

CIRCUITS = {
    "iqp": iqp_map(3, 2),
    "zz": zz_feature_map(4),
    "su2": efficient_su2(3, reps=1, entanglement="circular"),
    "amplitudes": amplitude_map(5),
}
SHOTS = 4000


@pytest.fixture(params=[*SIMULATORS, "density_matrix"])
def name(request):
    return request.param


@pytest.fixture(params=CIRCUITS)
def circuit(request):
    return CIRCUITS[request.param]


def prepare_states(name, circuit, test=None):
    """Return the simulator, nine rows, their states and the tolerance of the results."""
    keyed = KeyedCircuit(circuit)
    if name == "density_matrix":
        if circuit.name == "amplitudes":
            pytest.skip("a circuit that exists only once it is bound runs on Aer itself")
        measured = build_overlap_test(circuit, test) if test else build_basis_measurement(circuit)
        noisy = NoisyCircuit(measured, NoiseModel(), measured.parameters, circuit.num_parameters)
        simulator = DensityMatrixSimulator([noisy], test)
    else:
        simulator = create_simulator(name)
    rows = np.random.default_rng(0).normal(size=(9, circuit.num_parameters))
    states = simulator.prepare_states(keyed, rows)
    return simulator, rows, states, 1e-11 + 2 * simulator.get_state_errors(states).max()


def test_overlaps_match_qiskit(name, circuit):
    simulator, rows, states, tolerance = prepare_states(name, circuit, "inversion")
    expected = qiskit_kernel(circuit, rows)
    lower = np.tril(simulator.compute_overlaps(states))
    np.testing.assert_allclose(lower, np.tril(expected), rtol=0, atol=tolerance)
    indices = np.array([7, 0, 7])
    rectangle = simulator.compute_overlaps(states[indices], states[2:6])
    np.testing.assert_allclose(rectangle, expected[indices, 2:6], rtol=0, atol=tolerance)


def test_states_survive_pickling_and_concatenation(name, circuit):
    simulator, rows, states, tolerance = prepare_states(name, circuit, "inversion")
    simulator, head = pickle.loads(pickle.dumps((simulator, states[:4])))
    joined = simulator.concatenate_states(
        [head, simulator.prepare_states(KeyedCircuit(circuit), rows[4:])]
    )
    assert len(joined) == len(rows)
    overlaps = simulator.compute_overlaps(joined, states)
    np.testing.assert_allclose(overlaps, qiskit_kernel(circuit, rows), rtol=0, atol=tolerance)


def test_measurements_match_qiskit(name, circuit):
    simulator, rows, states, tolerance = prepare_states(name, circuit)
    n_qubits = circuit.num_qubits
    bases = np.random.default_rng(1).uniform(0, 3, (2, n_qubits, 2))
    rotated = build_basis_measurement(circuit).remove_final_measurements(inplace=False)
    expected = np.array(
        [
            [
                Statevector(rotated.assign_parameters([*x, *u.ravel()])).probabilities()
                for u in bases
            ]
            for x in rows
        ]
    )
    probabilities = simulator.compute_probabilities(states, bases)
    np.testing.assert_allclose(probabilities, expected, rtol=0, atol=tolerance)
    expectations = expected @ (1 - 2 * (np.arange(2**n_qubits)[:, None] >> np.arange(n_qubits) & 1))
    exact = simulator.compute_expectations(states, bases)
    np.testing.assert_allclose(exact, expectations, rtol=0, atol=tolerance)
    ids, seed = np.arange(len(rows), dtype=np.uint64), np.uint64(3)
    sampled = simulator.sample_expectations(states, bases, ids, SHOTS, seed)
    assert 1e-3 < np.abs(sampled - expectations).max() < 5 / np.sqrt(SHOTS)
    last = simulator.sample_expectations(states[8:], bases, ids[8:], SHOTS, seed)
    np.testing.assert_array_equal(last, sampled[8:])
