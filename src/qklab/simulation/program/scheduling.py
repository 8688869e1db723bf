"""Scheduling of a circuit's primitives into stages, for any number of qubits.

Each gate goes into the earliest possible stage: a layer of one-qubit gates, then a block of CX and
diagonal gates, then dense matrices. A whole block is one phase vector and one permutation, however
it was written, so CX·P·CX costs no more than RZZ.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from qiskit.circuit import ParameterVector, QuantumCircuit

from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.program.expressions import ExpressionTable
from qklab.simulation.program.lowering import (
    FIXED,
    Cnot,
    Dense,
    Hadamard,
    Pair,
    Phase,
    Primitive,
    Rotation,
    lower_circuit,
)
from qklab.simulation.program.pairs import fuse_pairs
from qklab.utils.cache import get_cached

_SQRT_HALF = 0.5**0.5
_LAYER, _BLOCK, _MATRICES = range(3)


@dataclass
class Stage:
    """Gates that apply in the order of these attributes. Bit q of a mask is qubit q.

    Attributes
    ----------
    hadamard_mask, rotations
        The layer. A qubit has either a plain H or a sequence of rotations.
    phase_terms
        Maps (mask, slot) to the weight of exp(i · weight · angle[slot] · Z^mask).
    parities
        The permutation |s⟩ → |t⟩, where bit q of t is the parity of s & parities[q].
    cnots
        The same permutation as a sequence of (control, target).
    matrices
        Constant gates, and the fused gates of two qubits.
    """

    parities: list[int]
    hadamard_mask: int = 0
    rotations: list[Rotation] = field(default_factory=list)
    phase_terms: dict[tuple[int, int], float] = field(default_factory=lambda: defaultdict(float))
    cnots: list[tuple[int, ...]] = field(default_factory=list)
    matrices: list[Dense | Pair] = field(default_factory=list)

    @property
    def has_permutation(self) -> bool:
        return any(parity != 1 << qubit for qubit, parity in enumerate(self.parities))


class Schedule(NamedTuple):
    """A circuit as at least one stage, times exp(i Σ weight · angle[slot]) over `global_phase`.

    `evaluate_expressions(expressions, rows)` gives each row's angles by slot.
    """

    n_qubits: int
    stages: list[Stage]
    expressions: np.ndarray
    global_phase: dict[int, float]


def get_schedule(circuit: KeyedCircuit) -> Schedule:
    """Return `schedule_circuit`, computed once for all simulators."""
    return get_cached(("schedule", circuit.key), lambda: schedule_circuit(circuit.circuit))


def schedule_circuit(circuit: QuantumCircuit) -> Schedule:
    """Return the stages of `circuit`, or raise `UnsupportedError`."""
    n_qubits, parameters = circuit.num_qubits, ParameterVector("_column", circuit.num_parameters)
    table = ExpressionTable(parameters)
    scheduler = _Scheduler(n_qubits, table)
    gates = lower_circuit(circuit.assign_parameters(parameters), table, tuple(range(n_qubits)))
    for gate in fuse_pairs(gates, table.constants):
        scheduler.add_gate(gate)
    for qubit in range(n_qubits):
        scheduler.flush_qubit(qubit)
    return Schedule(n_qubits, scheduler.stages, table.build_array(), scheduler.global_phase)


def list_bits(mask: int) -> list[int]:
    bits = []
    while mask:
        bits.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return bits


def _are_inverses(gate: Primitive, other: Primitive) -> bool:
    if isinstance(gate, Rotation) and isinstance(other, Rotation):
        w, x, y, z = other.quaternion
        is_conjugate = math.dist(gate.quaternion, (w, -x, -y, -z)) < 1e-15
        return gate.slot == other.slot == FIXED and is_conjugate
    return isinstance(gate, Hadamard) and isinstance(other, Hadamard)


class _Scheduler:
    def __init__(self, n_qubits: int, table: ExpressionTable) -> None:
        self.table, self.identity = table, [1 << qubit for qubit in range(n_qubits)]
        self.stages = [Stage(self.identity.copy())]
        self.global_phase: dict[int, float] = defaultdict(float)
        # Each qubit's last gate is in stage position // 3 and part position % 3.
        self.positions = [-1] * n_qubits
        self.pending_gates: list[list] = [[] for _ in range(n_qubits)]

    def add_gate(self, gate: Primitive) -> None:
        if isinstance(gate, Rotation | Hadamard):
            pending = self.pending_gates[gate.qubit]
            if pending and _are_inverses(gate, pending[-1]):
                pending.pop()
            else:
                pending.append(gate)
        elif isinstance(gate, Phase) and not gate.qubits:
            self.global_phase[gate.slot] += gate.weight
        elif isinstance(gate, Phase) and len(gate.qubits) == 1:
            self.pending_gates[gate.qubits[0]].append(gate)
        else:
            for qubit in gate.qubits:
                self.flush_qubit(qubit)
            self._insert_gate(gate)

    def flush_qubit(self, qubit: int) -> None:
        """Schedule the pending gates as rotations, unless they are phases and at most one H."""
        gates, self.pending_gates[qubit] = self.pending_gates[qubit], []
        nondiagonal = [gate for gate in gates if not isinstance(gate, Phase)]
        if all(isinstance(gate, Hadamard) for gate in nondiagonal) and len(nondiagonal) <= 1:
            for gate in gates:
                self._insert_gate(gate)
            return
        stage = self._reserve_stage((qubit,), _LAYER)
        for gate in gates:
            if isinstance(gate, Phase):
                gate = Rotation(qubit, gate.slot, (0, 0, 0, -2 * gate.weight))
            elif isinstance(gate, Hadamard):
                gate = Rotation(qubit, FIXED, (0, _SQRT_HALF, 0, _SQRT_HALF))
                self.global_phase[self.table.add_angle(np.pi / 2)] += 1
            stage.rotations.append(gate)

    def _reserve_stage(self, qubits: tuple[int, ...], part: int) -> Stage:
        """Return the earliest stage whose `part` can take a gate on `qubits`."""
        earliest = max([self.positions[qubit] for qubit in qubits]) + (part == _LAYER)
        index = max(0, -((part - earliest) // 3))
        for qubit in qubits:
            self.positions[qubit] = 3 * index + part
        while len(self.stages) <= index:
            self.stages.append(Stage(self.identity.copy()))
        return self.stages[index]

    def _insert_gate(self, gate: Hadamard | Phase | Cnot | Dense | Pair) -> None:
        if isinstance(gate, Hadamard):
            self._reserve_stage((gate.qubit,), _LAYER).hadamard_mask |= 1 << gate.qubit
        elif isinstance(gate, Dense | Pair):
            self._reserve_stage(gate.qubits, _MATRICES).matrices.append(gate)
        elif isinstance(gate, Cnot):
            stage, (control, target) = self._reserve_stage(gate.qubits, _BLOCK), gate.qubits
            stage.parities[target] ^= stage.parities[control]
            if stage.cnots[-1:] == [gate.qubits]:
                stage.cnots.pop()
            else:
                stage.cnots.append(gate.qubits)
        else:
            stage, mask = self._reserve_stage(gate.qubits, _BLOCK), 0
            for qubit in gate.qubits:
                mask ^= stage.parities[qubit]
            stage.phase_terms[mask, gate.slot] += gate.weight
