"""The density-matrix simulator gives the distributions of Aer's own runs."""

import numpy as np
import pytest
from qiskit.quantum_info import Operator
from qiskit_aer import AerSimulator
from qiskit_aer.noise import (
    NoiseModel,
    ReadoutError,
    amplitude_damping_error,
    coherent_unitary_error,
    depolarizing_error,
)
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from support import ry_map

from qklab import Device, FidelityKernel, RandomizedKernel, iqp_map
from qklab.simulation.noise.models import OutcomeModel

X = np.array([[0.3, -1.1], [0.9, 0.4]])
SHOTS = 40_000


def build_asymmetric_backend():
    """Noise that is neither symmetric nor unital, so that any transposition changes the result."""
    noise = NoiseModel(["u", "rz", "ry", "rzz", "cx"])
    noise.add_all_qubit_quantum_error(amplitude_damping_error(0.08), ["u", "measure"])
    noise.add_all_qubit_quantum_error(depolarizing_error(0.05, 2), "rzz")
    noise.add_all_qubit_quantum_error(
        amplitude_damping_error(0.1).expand(depolarizing_error(0, 1)), "cx"
    )
    noise.add_quantum_error(
        coherent_unitary_error(Operator([[1, 0], [0, np.exp(0.3j)]])), "rz", [1]
    )
    noise.add_all_qubit_readout_error(ReadoutError([[0.98, 0.02], [0.1, 0.9]]))
    noise.add_readout_error(ReadoutError([[0.8, 0.2], [0.05, 0.95]]), [1], warnings=False)
    return AerSimulator(noise_model=noise)


def sample_on_aer(bound, values):
    """Return Aer's frequencies, after comparing them with the distributions of a local job."""
    transpiled = bound.executor.get_transpiled(bound.request)
    provider, ((template, rows),) = transpiled.device.provider, transpiled.build_pubs(values)
    circuits = [template.assign_parameters(row) for row in rows]
    result = provider.backend.run(circuits, shots=SHOTS, seed_simulator=0).result()
    outcomes = [f"{k:0{template.num_clbits}b}" for k in range(2**template.num_clbits)]
    frequencies = np.array([[c.get(k, 0) for k in outcomes] for c in result.get_counts()]) / SHOTS
    model = OutcomeModel(template, provider.get_noise_model([template]))
    np.testing.assert_allclose(
        model.compute_distributions(rows), frequencies, atol=2.5 / SHOTS**0.5
    )
    return frequencies


@pytest.mark.parametrize(
    ("test", "backend"),
    [
        ("inversion", build_asymmetric_backend),
        ("swap", build_asymmetric_backend),
        ("inversion", FakeManilaV2),
        ("inversion", lambda: Device(FakeManilaV2(), layout=[4, 2])),
    ],
)
def test_overlaps_match_aer(test, backend):
    bound = FidelityKernel(iqp_map(2, 2), test=test, backend=backend()).bind(2)
    readings = bound.executor.simulator.compute_overlaps(X, X).ravel()
    rows = bound.executor.embed_rows(bound.request, X)
    expected = sample_on_aer(bound, bound.request.list_values(rows, rows))[:, 0]
    probabilities = (1 + readings) / 2 if test == "swap" else readings
    np.testing.assert_allclose(probabilities, expected, atol=2.5 / np.sqrt(SHOTS))
    assert expected[0] < 0.95


@pytest.mark.parametrize(
    "backend",
    [build_asymmetric_backend, FakeManilaV2, lambda: Device(FakeManilaV2(), layout=[4, 2])],
)
def test_probabilities_match_aer(backend):
    kernel = RandomizedKernel(iqp_map(2, 2), n_bases=3, backend=backend(), random_state=0)
    bound = kernel.bind(2)
    bases = bound.request.bases
    expected = sample_on_aer(bound, np.array([[*x, *u.ravel()] for x in X for u in bases]))
    probabilities = bound.executor.simulator.compute_probabilities(X, bases)
    np.testing.assert_allclose(probabilities.reshape(6, 4), expected, atol=2.5 / np.sqrt(SHOTS))


def add_identity(circuit):
    circuit.id(0)


def add_labelled_gate(circuit):
    circuit.x(0, label="marked")


def add_cancelling_pair(circuit):
    circuit.x(0)
    circuit.barrier()
    circuit.x(0)


@pytest.mark.parametrize("shot_budget", [None, 10**6], ids=["density_matrix", "jobs"])
@pytest.mark.parametrize(
    ("add_gates", "noisy_name"),
    [(add_identity, "id"), (add_labelled_gate, "marked"), (add_cancelling_pair, "x")],
)
def test_gate_noise_survives_transpilation(add_gates, noisy_name, shot_budget, tmp_path):
    feature_map, noise = ry_map(1), NoiseModel(["ry", "id", "x"])
    add_gates(feature_map)
    noise.add_all_qubit_quantum_error(depolarizing_error(0.3, 1), noisy_name)
    backend = AerSimulator(noise_model=noise)
    circuit = feature_map.assign_parameters([0])
    circuit.compose(feature_map.assign_parameters([0.001]).inverse(), inplace=True)
    circuit.measure_all()
    expected = backend.run(circuit, shots=SHOTS, seed_simulator=0).result().get_counts()["0"]
    device = Device(backend, shot_budget, tmp_path)
    kernel = FidelityKernel(feature_map, shots=SHOTS, backend=device, mitigate=False)
    assert expected < 0.9 * SHOTS
    assert kernel([0], [0.001]) == pytest.approx(expected / SHOTS, abs=3.5 / np.sqrt(SHOTS))
