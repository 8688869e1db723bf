"""A `Schedule` as passes of fused steps, in arrays that compiled code interprets.

A pass reads each statevector once. It has `tile_bits` local qubits, whose amplitudes fit in the
cache, and applies every gate that needs no other qubit. Diagonal gates need none at all.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from qklab.simulation.program.lowering import Pair
from qklab.simulation.program.pairs import find_block_mask, list_factor_items, list_matrix_items
from qklab.simulation.program.scheduling import Schedule, list_bits

START, LAYER, PHASES, PERMUTE, MATRIX, PAIR = range(6)
IS_REPEATED, IS_QUADRATIC = 1, 2
_LOOKAHEAD_COUNT = 500


class Program(NamedTuple):
    """`passes` holds (mask of the local qubits, first step, last step + 1), for at most 52 qubits.

    A pass renumbers the qubits: the local ones first, then the others. `steps` holds (kind,
    argument, first item, last item + 1). An item is a row of `integers` and a row of `numbers`:

    START, LAYER  argument: mask of qubits with a plain H. Item: (qubit, slot), quaternion;
                  qubit −1 is a term of the global phase.
    PHASES        argument: `IS_REPEATED` if it has the items of the pass's previous PHASES step,
                  plus `IS_QUADRATIC` if no term has more than two local qubits.
                  Item: (parity mask, slot), weight.
    PERMUTE       item k: what to XOR into the destination when a count carries into bit k.
    MATRIX        argument: mask of its qubits. Items: `list_matrix_items`.
    PAIR          argument: `find_block_mask`. Items: its two qubits, then `list_factor_items`.
    """

    expressions: np.ndarray
    passes: np.ndarray
    steps: np.ndarray
    integers: np.ndarray
    numbers: np.ndarray


class _Operation(NamedTuple):
    """Adjacent operations with equal `kind` and `step_id` form one step. Masks hold qubits."""

    kind: int
    step_id: int
    mask: int
    local_mask: int
    gate: Any


def translate_schedule(schedule: Schedule, tile_bits: int, is_adjoint: bool = False) -> Program:
    """Return the passes of `schedule`. `is_adjoint` gives even the first layer local qubits."""
    all_qubits = (1 << schedule.n_qubits) - 1
    pending = list(_list_operations(schedule, LAYER if is_adjoint else START))
    # A pass's local qubits are those of the next gates, or else adjacent ones.
    shifts = range(schedule.n_qubits - tile_bits + 1) if tile_bits < schedule.n_qubits else ()
    masks = [0, *(((1 << tile_bits) - 1) << shift for shift in shifts)]
    passes: list[tuple[int, ...]] = []
    steps: list[tuple[int, ...]] = []
    items: list[tuple] = []
    while pending:
        upcoming = pending[:_LOOKAHEAD_COUNT]
        mask = max(masks, key=lambda mask: len(_select_pass(upcoming, tile_bits, mask)[1]))
        local_mask, selected, pending = _select_pass(pending, tile_bits, mask)
        while local_mask.bit_count() < tile_bits:
            local_mask |= local_mask + 1
        order = list_bits(local_mask) + list_bits(all_qubits & ~local_mask)
        first_step, previous_terms = len(steps), None
        for (kind, _), operations in groupby(selected, lambda operation: operation[:2]):
            gates = [operation.gate for operation in operations]
            argument, step_items = _encode_step(kind, gates, np.argsort(order).tolist(), tile_bits)
            if kind == PHASES:
                argument += IS_REPEATED * (step_items == previous_terms)
                previous_terms = step_items
            steps.append((kind, argument, len(items), len(items) + len(step_items)))
            items += [(*item, 0, 0, 0, 0, 0)[:6] for item in step_items]
        passes.append((local_mask, first_step, len(steps)))
    table = np.array(items, dtype=float).reshape(-1, 6)
    integers, numbers = table[:, :2].astype(np.int64), table[:, 2:].copy()
    return Program(schedule.expressions, np.array(passes), np.array(steps), integers, numbers)


def estimate_nanoseconds(program: Program) -> float:
    """Return the time for each amplitude on one AVX2 core."""
    total = 1.5 * len(program.passes)
    for kind, argument, start, stop in program.steps.tolist():
        if kind == LAYER:
            total += 0.2 * argument.bit_count() + 0.4 * len({*program.integers[start:stop, 0]})
        elif kind == PHASES:
            total += 0.3 if argument & IS_REPEATED else 0.8 if argument else 3
        elif kind == MATRIX:
            total += 0.5 * (stop - start) / 2 ** argument.bit_count()
        else:
            total += 1 if kind == PAIR and not argument else 0.5
    return total


def _list_operations(schedule: Schedule, first_kind: int) -> Iterator[_Operation]:
    yield _Operation(START, 0, 0, 0, (-1, list(schedule.global_phase.items())))
    for index, stage in enumerate(schedule.stages):
        kind = LAYER if index else first_kind
        layer: dict[int, list] = {qubit: [] for qubit in list_bits(stage.hadamard_mask)}
        for qubit, slot, quaternion in stage.rotations:
            layer.setdefault(qubit, []).append((slot, *quaternion))
        for qubit, rotations in sorted(layer.items()):
            yield _Operation(kind, index, 1 << qubit, (kind == LAYER) << qubit, (qubit, rotations))
        for (mask, slot), weight in stage.phase_terms.items():
            yield _Operation(PHASES, index, mask, 0, (mask, slot, weight))
        for control, target in stage.cnots if stage.has_permutation else ():
            mask = 1 << control | 1 << target
            yield _Operation(PERMUTE, index, mask, mask, (control, target))
        for position, gate in enumerate(stage.matrices):
            kind, mask = (
                PAIR if isinstance(gate, Pair) else MATRIX,
                sum(1 << q for q in gate.qubits),
            )
            yield _Operation(kind, position * len(schedule.stages) + index, mask, mask, gate)


def _select_pass(
    operations: list[_Operation], tile_bits: int, local_mask: int
) -> tuple[int, list, list]:
    """Return the mask of a pass's local qubits, its operations, and the remaining operations."""
    blocked_mask, selected, remaining = 0, [], []
    for _, group in groupby(operations, lambda operation: operation[:2]):
        members = list(group)
        # A step of phases costs the same for any number of terms, so it is never split.
        is_deferred = members[0].kind == PHASES and any(m.mask & blocked_mask for m in members)
        for operation in members:
            is_too_wide = (local_mask | operation.local_mask).bit_count() > tile_bits
            if is_deferred or is_too_wide or operation.mask & blocked_mask:
                blocked_mask |= operation.mask
                remaining.append(operation)
            else:
                local_mask |= operation.local_mask
                selected.append(operation)
    return local_mask, selected, remaining


def _encode_step(kind: int, gates: list, indices: list[int], tile_bits: int) -> tuple[int, list]:
    """Return a step's argument and items, with qubit q renumbered as `indices[q]`."""
    if kind in (START, LAYER):
        hadamard_mask = sum(1 << indices[q] for q, items in gates if q >= 0 and not items)
        return hadamard_mask, [
            (indices[qubit] if qubit >= 0 else -1, *item)
            for qubit, items in gates
            for item in items
        ]
    if kind == PHASES:
        terms = [(sum(1 << indices[q] for q in list_bits(mask)), *rest) for mask, *rest in gates]
        degree = max((term[0] % (1 << tile_bits)).bit_count() for term in terms)
        return IS_QUADRATIC * (degree <= 2), terms
    if kind == PERMUTE:
        carries = (2 << np.arange(tile_bits)) - 1
        for control, target in gates:
            carries ^= (carries >> indices[control] & 1) << indices[target]
        return 0, [(carry,) for carry in carries.tolist()]
    qubits = tuple(indices[qubit] for qubit in gates[0].qubits)
    if kind == PAIR:
        return find_block_mask(gates[0]), [qubits, *list_factor_items(gates[0])]
    return sum(1 << qubit for qubit in qubits), list_matrix_items(gates[0].matrix, qubits)
