"""Feature maps and mock devices that several tests share."""

import io
import os
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from qiskit import QuantumCircuit, qpy
from qiskit.circuit import ParameterVector
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator

from qklab.execution.state_cache import clear_state_cache
from qklab.simulation.gpu.simulator import ArraySimulator
from qklab.simulation.registry import SIMULATORS
from qklab.simulation.statevector.simulator import StatevectorSimulator

ROOT = Path(__file__).parents[1]


def downloaded(name):
    """The path of a file under `QKLAB_DATA`; skips the test if it is not there."""
    path = Path(os.environ.get("QKLAB_DATA", ROOT / "missing")) / name
    if not path.exists():
        pytest.skip(f"needs {name} under QKLAB_DATA")
    return path


def ry_map(n_features):
    """k(x, y) = ∏ cos²((x − y) / 2)."""
    circuit = QuantumCircuit(n_features)
    for qubit, angle in enumerate(ParameterVector("x", n_features)):
        circuit.ry(angle, qubit)
    return circuit


def ry_kernel(X, Y):
    return np.prod(np.cos((np.asarray(X)[:, None] - Y) / 2) ** 2, axis=-1)


def qiskit_kernel(circuit, X):
    states = np.array([Statevector(circuit.assign_parameters(row)).data for row in X])
    return np.abs(states.conj() @ states.T) ** 2


def create_simulator(name):
    """Return a registered simulator. Without a GPU, the GPU's code runs on NumPy."""
    return ArraySimulator() if name == "gpu" else resolve_name(SIMULATORS[name])()


def record_prepared_states(monkeypatch):
    """Return a list that receives the row count of each statevector preparation."""
    row_counts, prepare_states = [], StatevectorSimulator.prepare_states

    def prepare_and_record(self, circuit, rows, *arguments):
        row_counts.append(len(rows))
        return prepare_states(self, circuit, rows, *arguments)

    clear_state_cache()
    monkeypatch.setattr(StatevectorSimulator, "prepare_states", prepare_and_record)
    return row_counts


class LineDevice(GenericBackendV2):
    """Five noiseless qubits in a line. It refuses what a device would, and records its jobs."""

    is_remote = False

    def __init__(self, circuits_per_job=None, fail_on_job=None):
        line = [[a, b] for k in range(4) for a, b in ((k, k + 1), (k + 1, k))]
        gates = ["rz", "sx", "x", "cx"]
        super().__init__(5, gates, coupling_map=line, noise_info=False, seed=0)
        self.limit, self.fail_on_job, self.attempts, self.jobs = (
            circuits_per_job,
            fail_on_job,
            0,
            [],
        )

    @property
    def max_circuits(self):
        return self.limit

    @property
    def n_circuits(self):
        return sum(map(len, self.jobs))

    def run(self, circuits, **options):
        self.attempts += 1
        if self.attempts == self.fail_on_job:
            raise ConnectionError("the job failed")
        assert len(circuits) <= (self.limit or len(circuits))
        qpy.dump(circuits, wire := io.BytesIO())
        circuits = qpy.load(io.BytesIO(wire.getvalue()))
        for circuit in circuits:
            assert not circuit.parameters
            for gate in circuit.data:
                qubits = tuple(circuit.find_bit(qubit).index for qubit in gate.qubits)
                assert gate.name == "barrier" or self.target.instruction_supported(
                    gate.name, qubits
                )
        self.jobs.append(circuits)
        return AerSimulator().run(circuits, **options)
