"""A `Schedule` as a short list of fused steps, in arrays that compiled code interprets."""

from typing import NamedTuple

import numpy as np
from qiskit.circuit import QuantumCircuit

from qklab.simulation.program.lowering import Dense
from qklab.simulation.program.scheduling import schedule_circuit

START, LAYER, PHASES, PERMUTE, MATRIX = range(5)


class Program(NamedTuple):
    """`steps` holds (kind, argument, first item, last item + 1), for at most 62 qubits.

    An item is a row of `integers` and a row of `numbers`, whose meaning depends on the kind:

    START, LAYER  argument: mask of qubits with a plain H. Item: (qubit, slot), quaternion;
                  qubit −1 is a term of the global phase.
    PHASES        argument: 1 if it shares the items of the previous PHASES step.
                  Item: (parity mask, slot), weight.
    PERMUTE       item k: what to XOR into the destination when a count carries into bit k.
    MATRIX        argument: mask of its qubits. Item: (row offset, column offset), entry.
    """

    n_qubits: int
    expressions: np.ndarray
    steps: np.ndarray
    integers: np.ndarray
    numbers: np.ndarray


def translate_circuit(circuit: QuantumCircuit) -> Program:
    """Return the fused steps of `circuit`, or raise `UnsupportedError`."""
    n_qubits, stages, expressions, global_phase = schedule_circuit(circuit)
    steps: list[tuple[int, ...]] = []
    items: list[tuple[float, ...]] = []

    def add_step(kind: int, argument: int, step_items: list) -> None:
        steps.append((kind, argument, len(items), len(items) + len(step_items)))
        items.extend((*item, 0, 0, 0, 0, 0)[:6] for item in step_items)

    previous_terms, previous_index = None, 0
    for stage in stages:
        layer: list = [(qubit, slot, *quaternion) for qubit, slot, quaternion in stage.rotations]
        if not steps:
            add_step(START, stage.hadamard_mask, layer + [(-1, *t) for t in global_phase.items()])
        elif layer or stage.hadamard_mask:
            add_step(LAYER, stage.hadamard_mask, layer)
        if stage.phase_terms == previous_terms:
            steps.append((PHASES, 1, *steps[previous_index][2:]))
        elif stage.phase_terms:
            previous_terms, previous_index = stage.phase_terms, len(steps)
            add_step(PHASES, 0, [(*key, weight) for key, weight in stage.phase_terms.items()])
        if stage.has_permutation:
            carries = [(2 << qubit) - 1 for qubit in range(n_qubits)]
            add_step(PERMUTE, 0, [(_permute_index(carry, stage.parities),) for carry in carries])
        for gate in stage.matrices:
            add_step(MATRIX, sum(1 << qubit for qubit in gate.qubits), _list_entries(gate))
    table = np.array(items, dtype=float).reshape(-1, 6)
    integers, numbers = table[:, :2].astype(np.int64), table[:, 2:].copy()
    return Program(n_qubits, expressions, np.array(steps), integers, numbers)


def _list_entries(gate: Dense) -> list[tuple]:
    offsets = [
        sum((index >> k & 1) << qubit for k, qubit in enumerate(gate.qubits))
        for index in range(len(gate.matrix))
    ]
    return [
        (offsets[row], offsets[column], entry.real, entry.imag)
        for (row, column), entry in np.ndenumerate(gate.matrix)
        if entry != 0
    ]


def _permute_index(index: int, parities: list[int]) -> int:
    return sum(((index & parity).bit_count() & 1) << q for q, parity in enumerate(parities))
