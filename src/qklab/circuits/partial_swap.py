"""Density-matrix exponentiation by partial swaps (Lloyd, Mohseni and Rebentrost, 2014)."""

from qiskit import QuantumCircuit, QuantumRegister
from qiskit.circuit.library import QFTGate

from qklab.circuits.phase_estimation import build_clock_window


def compute_swap_schedule(time: float, clock_bits: int, copies: int) -> list[tuple[int, float]]:
    """Return the count and angle of the swaps that evolve for 2ᵇ·`time`, for each clock bit b."""
    counts = [max(1, copies * 2**bit // (2**clock_bits - 1)) for bit in range(clock_bits)]
    return [(count, time * 2**bit / count) for bit, count in enumerate(counts)]


def partial_swap(n_qubits: int, angle: float) -> QuantumCircuit:
    """Return controlled exp(i·angle·SWAP) on two registers, a control and an ancilla.

    The ancilla holds the swap's eigenvalue, and is uncomputed to 0.

    >>> partial_swap(2, 0.1).num_qubits
    6
    """
    left, right = QuantumRegister(n_qubits, "left"), QuantumRegister(n_qubits, "right")
    control, ancilla = QuantumRegister(1, "control"), QuantumRegister(1, "ancilla")
    parity = QuantumCircuit(left, right, control, ancilla, name="partial swap")
    parity.h(ancilla)
    for pair in zip(left, right, strict=True):
        parity.cswap(ancilla[0], *pair)
    parity.h(ancilla)
    circuit = parity.copy()
    circuit.crz(-2 * angle, control, ancilla)
    return circuit.compose(parity)


def swap_phase_estimation(
    purification: QuantumCircuit, time: float, clock_bits: int, copies: int
) -> QuantumCircuit:
    """Return qPCA of ρ with exp(iρ·time) made from `copies` of ρ, at most a few dozen.

    `purification` prepares ρ on the first half of its qubits.
    """
    n_qubits = purification.num_qubits // 2
    system, copy = QuantumRegister(n_qubits, "system"), QuantumRegister(n_qubits, "copy")
    clock, reference = QuantumRegister(clock_bits, "clock"), QuantumRegister(n_qubits, "reference")
    ancilla = QuantumRegister(1, "ancilla")
    circuit = QuantumCircuit(system, clock, copy, reference, ancilla)
    circuit.compose(purification, [*system, *reference], inplace=True)
    circuit.compose(build_clock_window(clock_bits), clock, inplace=True)
    for control, (count, angle) in zip(
        clock, compute_swap_schedule(time, clock_bits, copies), strict=True
    ):
        swap = partial_swap(n_qubits, angle)
        for _ in range(count):
            circuit.reset([*copy, *reference])
            circuit.compose(purification, [*copy, *reference], inplace=True)
            circuit.compose(swap, [*system, *copy, control, *ancilla], inplace=True)
    circuit.append(QFTGate(clock_bits).inverse(), clock)
    return circuit
