"""Phase estimation, and U₁(M, f), which applies a function of a matrix to a state.

A `matrix` here is Hermitian and measured in turns: its evolution is exp(2πi·matrix), so its
eigenvalues are the phases. It is padded with zeros to a power of two, and its evolution is
computed classically.
"""

from collections.abc import Callable

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit.library import QFTGate, UCRYGate, UnitaryGate
from scipy.linalg import block_diag

Amplitude = Callable[[np.ndarray], np.ndarray]


def get_qubit_count(size: int) -> int:
    return max(1, (size - 1).bit_length())


def pad_rows(array: np.ndarray) -> np.ndarray:
    """Return `array` with zero rows added, up to a power of two."""
    padded = np.zeros((2 ** get_qubit_count(len(array)), *array.shape[1:]), dtype=array.dtype)
    padded[: len(array)] = array
    return padded


def compute_bin_amplitudes(amplitude: Amplitude, bins: np.ndarray, clock_bits: int) -> np.ndarray:
    """Return the ancilla's amplitude for each bin, read as a signed phase in [−½, ½)."""
    return amplitude((bins / 2**clock_bits + 0.5) % 1 - 0.5)


def build_clock_window(clock_bits: int, window: str = "sine") -> QuantumCircuit:
    """Prepare the clock: uniform, or √(2/T) sin(π(τ + ½)/T), which has less spectral leakage."""
    circuit = QuantumCircuit(clock_bits, name=window)
    if window == "uniform" or clock_bits == 1:
        circuit.h(range(clock_bits))
        return circuit
    # The sine is a sum of two neighbouring Fourier modes, shifted by half a step.
    step = np.pi / 2**clock_bits
    circuit.global_phase = np.pi / 2 - step / 2
    circuit.h(0)
    circuit.p(step - np.pi, 0)
    circuit.append(QFTGate(clock_bits), range(clock_bits))
    for bit in range(clock_bits):
        circuit.p(-step * 2**bit, bit)
    return circuit


def build_controlled_evolutions(matrix: np.ndarray, clock_bits: int) -> list[UnitaryGate]:
    """Return controlled exp(2πi·2ᵇ·matrix) for each clock bit b; the last qubit controls."""
    phases, vectors = np.linalg.eigh(pad_rows(pad_rows(matrix).T).T)
    gates = []
    for bit in range(clock_bits):
        power = (vectors * np.exp(2j * np.pi * phases * 2**bit)) @ vectors.conj().T
        gates.append(UnitaryGate(block_diag(np.eye(len(power)), power), label=f"c-U^{2**bit}"))
    return gates


def build_phase_estimation(
    matrix: np.ndarray, clock_bits: int, window: str = "sine"
) -> QuantumCircuit:
    """Write 2^clock_bits times the phase of the system's state into the clock."""
    system = QuantumRegister(get_qubit_count(len(matrix)), "system")
    clock = QuantumRegister(clock_bits, "clock")
    circuit = QuantumCircuit(system, clock, name="PE")
    circuit.append(build_clock_window(clock_bits, window).to_gate(), clock)
    for control, gate in zip(clock, build_controlled_evolutions(matrix, clock_bits), strict=True):
        circuit.append(gate, [*system, control])
    circuit.append(QFTGate(clock_bits).inverse(), clock)
    return circuit


def build_spectral_filter(
    matrix: np.ndarray, amplitude: Amplitude, clock_bits: int, window: str = "sine"
) -> QuantumCircuit:
    """Return U₁(M, f): phase estimation, a rotation by `amplitude(phase)`, and uncomputation.

    Post-selecting ancilla 1 *and* clock 0 multiplies the system's state by about
    `amplitude(matrix)`. A finite clock does not uncompute, so discarding it mixes the state.
    """
    estimation = build_phase_estimation(matrix, clock_bits, window)
    ancilla = QuantumRegister(1, "ancilla")
    circuit = QuantumCircuit(*estimation.qregs, ancilla, name="U1")
    angles = 2 * np.arcsin(compute_bin_amplitudes(amplitude, np.arange(2**clock_bits), clock_bits))
    circuit.compose(estimation, estimation.qubits, inplace=True)
    # Qiskit gives this gate's inner circuit a serial number, which would change the store key.
    rotation = UCRYGate(list(angles)).definition.decompose(["circuit*"])
    rotation.name = "rotation"
    circuit.append(rotation.to_gate(), [*ancilla, *estimation.qregs[1]])
    circuit.compose(estimation.inverse(), estimation.qubits, inplace=True)
    return circuit


def build_hadamard_test(state: QuantumCircuit, matrix: np.ndarray) -> QuantumCircuit:
    """Return the Hadamard test whose P(0) − P(1) is ⟨sin 2π·matrix⟩."""
    system, ancilla = QuantumRegister(state.num_qubits, "system"), QuantumRegister(1, "ancilla")
    circuit = QuantumCircuit(system, ancilla)
    circuit.compose(state, system, inplace=True)
    circuit.h(ancilla)
    circuit.append(build_controlled_evolutions(matrix, 1)[0], circuit.qubits)
    circuit.sdg(ancilla)
    circuit.h(ancilla)
    return add_measurements(circuit, list(ancilla))


def add_measurements(circuit: QuantumCircuit, qubits: list) -> QuantumCircuit:
    """Return `circuit` with `qubits` measured; the first is the outcome's lowest bit."""
    result = QuantumCircuit(*circuit.qregs, ClassicalRegister(len(qubits), "outcome"))
    result.compose(circuit, inplace=True)
    result.measure(qubits, result.clbits)
    return result
