"""The spectral filter U₁(M, f): emulated, simulated as a statevector, or sampled on a backend."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from qiskit import QuantumCircuit, QuantumRegister
from qiskit.quantum_info import Statevector

from qklab.adaptation.quantum.runner import create_emulator
from qklab.circuits.phase_estimation import (
    Amplitude,
    add_measurements,
    build_spectral_filter,
    get_qubit_count,
    pad_rows,
)
from qklab.circuits.states import build_pair_basis
from qklab.execution.base import Executor
from qklab.simulation.aer_states import require_statevector
from qklab.simulation.phase_estimation import compute_filter_response


@dataclass(frozen=True)
class Filter:
    """M has `phases` on the orthonormal columns of `vectors`, and `default_phase` elsewhere."""

    name: str
    vectors: np.ndarray
    phases: np.ndarray
    amplitude: Amplitude
    clock_bits: int
    default_phase: float = 0.0

    @cached_property
    def response(self) -> np.ndarray:
        """The post-selected circuit's gain on each vector, and last, on their complement."""
        phases = np.append(self.phases, self.default_phase)
        return compute_filter_response(phases, self.amplitude, self.clock_bits)

    @property
    def distortion(self) -> float:
        """The range of the ratio between `response` and the ideal amplitude."""
        ideal = self.amplitude(np.append(self.phases, self.default_phase))
        is_nonzero = np.abs(ideal) > 1e-6 * np.abs(ideal).max()
        return float(np.ptp(self.response[is_nonzero] / ideal[is_nonzero]))

    @cached_property
    def circuit(self) -> QuantumCircuit:
        matrix = (self.vectors * (self.phases - self.default_phase)) @ self.vectors.T
        matrix += self.default_phase * np.eye(len(matrix))
        return build_spectral_filter(matrix, self.amplitude, self.clock_bits)

    def emulate(self, factor: np.ndarray) -> np.ndarray:
        """Return the post-selected state as a factor F of ρ = FFᵀ; ‖F‖² is its probability."""
        default_gain = self.response[-1]
        gains = self.response[:-1] - default_gain
        return default_gain * factor + (self.vectors * gains) @ (self.vectors.T @ factor)

    def simulate(self, factor: np.ndarray) -> np.ndarray:
        """Return `emulate`'s result from the circuit, projected on ancilla 1 and clock 0."""
        return evolve_factor(self.circuit, factor)[2**self.clock_bits].real


def evolve_factor(circuit: QuantumCircuit, factor: np.ndarray) -> np.ndarray:
    """Simulate `circuit` with its first qubits in the state ρ = FFᵀ and the others in 0.

    The columns of `factor` (F) index a reference register that purifies ρ. The result holds one
    factor for each value of the other qubits, so indexing it is a projection.
    """
    size, rank = factor.shape
    system_width, reference_width = get_qubit_count(size), (rank - 1).bit_length()
    state_width, width = system_width + reference_width, circuit.num_qubits + reference_width
    require_statevector(width)
    norm = np.linalg.norm(factor)
    state = pad_rows(pad_rows(factor).T)[: 2**reference_width] / norm
    purified = QuantumCircuit(width)
    purified.initialize(Statevector(state.ravel()), range(state_width))
    purified.compose(circuit, [*range(system_width), *range(state_width, width)], inplace=True)
    result = create_emulator().compute_statevector(purified)
    result = result.reshape(-1, 2**reference_width, 2**system_width)
    return norm * result[:, :rank, :size].swapaxes(1, 2)


def build_chain_circuit(start: QuantumCircuit, filters: Sequence[Filter]) -> QuantumCircuit:
    """Return `start`, then each filter on its first register, with its own clock and ancilla."""
    circuit = start.copy()
    for stage in filters:
        clock = QuantumRegister(stage.clock_bits, f"clock_{stage.name}")
        ancilla = QuantumRegister(1, f"ancilla_{stage.name}")
        circuit.add_register(clock, ancilla)
        gate = stage.circuit.to_gate(label=f"U1({stage.name})")
        circuit.append(gate, [*start.qregs[0], *clock, *ancilla])
    return circuit


def sample_post_selected(circuit: QuantumCircuit, mask: int, executor: Executor) -> np.ndarray:
    """Return the counts of the shots in which every filter of a `build_chain_circuit` succeeded.

    The system, measured in `build_pair_basis(mask)`, gives the column. A register named "clock",
    if there is one, gives the row.
    """
    outputs, clocks, ancillas = _list_measured_qubits(circuit)
    counts = executor.run_circuit(build_readout_circuit(circuit, mask))
    start = (2 ** len(ancillas) - 1) << (len(outputs) + len(clocks))
    table = counts[:, start : start + 2 ** len(outputs)].toarray()
    return table.reshape(-1, 2 ** len(circuit.qregs[0]))


def build_readout_circuit(circuit: QuantumCircuit, mask: int) -> QuantumCircuit:
    """Return the measured circuit that `sample_post_selected` runs."""
    outputs, clocks, ancillas = _list_measured_qubits(circuit)
    system = circuit.qregs[0]
    rotated = circuit.compose(build_pair_basis(len(system), mask), system)
    return add_measurements(rotated, outputs + clocks + ancillas)


def _list_measured_qubits(circuit: QuantumCircuit) -> tuple[list, list, list]:
    """Return the output qubits, the filters' clock qubits and their ancillas."""
    clock = [qubit for r in circuit.qregs if r.name == "clock" for qubit in r]
    clocks = [qubit for r in circuit.qregs if r.name.startswith("clock_") for qubit in r]
    ancillas = [qubit for r in circuit.qregs if r.name.startswith("ancilla_") for qubit in r]
    return [*circuit.qregs[0], *clock], clocks, ancillas
