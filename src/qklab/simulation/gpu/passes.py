"""The grouping of operations into passes, each of which reads and writes the states once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qklab.simulation.gpu.device import Array, get_namespace, has_gpu
from qklab.simulation.gpu.operations import PhaseBlock, apply_matrix
from qklab.simulation.program.lowering import Dense

TILE_BITS = 11
# Every tile has this many of the lowest qubits, so that its loads are coalesced.
_LOW_BITS = 1


class Gate(NamedTuple):
    """Each row's 4 × 4 matrix number `matrix_index`, whose bit j is `qubits[j]`."""

    qubits: tuple[int, ...]
    matrix_index: int


class Permutation(NamedTuple):
    cnots: list[tuple[int, ...]]


type Operation = Gate | PhaseBlock | Permutation | Dense


class Pass:
    """A permutation, then gates and one phase block, on tiles that span `tile_qubits`.

    Entry i of tile t is the amplitude `origins[0, t] ^ offsets[0, i]`. Row 1 of both tables gives
    its index before the permutation, which is linear over GF(2).
    """

    def __init__(self, operations: list, tile_qubits: set[int], n_qubits: int, cnots: list) -> None:
        others = [qubit for qubit in range(n_qubits) if qubit not in tile_qubits]
        filler_count = max(0, TILE_BITS - len(tile_qubits))
        inner, xp = sorted([*tile_qubits, *others[:filler_count]]), get_namespace()
        self.offsets = xp.asarray(_tabulate_indices(inner, cnots))
        self.origins = xp.asarray(_tabulate_indices(others[filler_count:], cnots))
        steps = [
            (gate.matrix_index, *(1 << inner.index(qubit) for qubit in gate.qubits))
            if isinstance(gate, Gate)
            else (-1, 0, 0)
            for gate in operations
        ]
        self.steps, self.n_qubits = xp.asarray(steps, np.int32).ravel(), n_qubits
        self.phases = next((block for block in operations if isinstance(block, PhaseBlock)), None)
        self.is_in_place = not cnots

    def run(
        self, source: Array, target: Array, matrices: Array, angles: Array, initial_count: int = 0
    ) -> None:
        """Write `target`. `matrices` has shape (row, matrix, 4, 4), and `angles` that of `source`.

        With `initial_count`, the input is not `source` but the product of the first columns of that
        many matrices, of which number k is on the qubits 2k and 2k + 1.
        """
        if has_gpu():
            self.launch_kernel(source, target, matrices, angles, initial_count)
            return
        indices, source_indices = self.origins[:, :, None] ^ self.offsets[:, None]
        tiles = 1 if initial_count else source[:, source_indices]
        for k in range(initial_count):
            tiles = tiles * matrices[:, k, source_indices >> 2 * k & 3, 0]
        for index, *bits in self.steps.reshape(-1, 3).tolist():
            if index < 0:
                tiles = tiles * np.exp(1j * angles[:, indices])
            else:
                tiles = apply_matrix(tiles, matrices[:, index], [b.bit_length() - 1 for b in bits])
        target[:, indices] = tiles

    def launch_kernel(
        self, source: Array, target: Array, matrices: Array, angles: Array, initial_count: int
    ) -> None:
        from qklab.simulation.gpu.cuda import THREAD_COUNT, run_tiles

        angles = target.view(float) if angles is None else angles  # unread, but it needs a type
        arrays = source, target, matrices, angles, self.steps, self.offsets, self.origins
        sizes = map(np.int32, (self.n_qubits, matrices.shape[1], initial_count))
        launch = run_tiles[len(target) * self.origins.shape[1], THREAD_COUNT]
        launch(*(array.ravel() for array in arrays), *sizes)


def plan_passes(operations: Sequence[Operation], n_qubits: int) -> list[Pass | Dense]:
    """Return at least one pass. Each takes every gate that fits its tile and follows none left."""
    passes: list[Pass | Dense] = []
    pending = list(operations)
    while pending or not passes:
        if passes and isinstance(pending[0], Dense):
            passes.append(pending[0])
            del pending[0]
            continue
        cnots, taken, deferred = [], list[Operation](), list[Operation]()
        if pending and isinstance(pending[0], Permutation):
            cnots, pending = pending[0].cnots, pending[1:]
        tile_qubits, blocked_qubits, phases = set(range(_LOW_BITS)), set[int](), None
        for index, operation in enumerate(pending):
            if isinstance(operation, Gate):
                qubits = set(operation.qubits)
                is_taken = not qubits & blocked_qubits and len(tile_qubits | qubits) <= TILE_BITS
                (tile_qubits if is_taken else blocked_qubits).update(qubits)
                (taken if is_taken else deferred).append(operation)
            elif isinstance(operation, PhaseBlock) and not deferred and phases in (None, operation):
                taken.append(phases := operation)
            else:
                deferred += pending[index:]
                break
        passes.append(Pass(taken, tile_qubits, n_qubits, cnots))
        pending = deferred
    return passes


def run_passes(
    passes: list[Pass | Dense],
    states: Array,
    matrices: Array,
    slot_values: Array,
    initial_count: int = 0,
) -> None:
    """Apply `passes` to `states` in place. `initial_count` goes to the first of them."""
    xp, source, phases, angles = get_namespace(), states, None, None
    copying = [
        i for i, step in enumerate(passes) if isinstance(step, Pass) and not step.is_in_place
    ]
    # Each permutation moves the states to the other buffer, and the last one to `states`.
    spare: Array = xp.empty_like(states) if copying else None
    if len(copying) % 2:
        source, spare = spare, states
        if not initial_count:
            source[:] = states
    for index, step in enumerate(passes):
        if isinstance(step, Dense):
            source[:] = apply_matrix(source, xp.asarray(step.matrix[None]), step.qubits)
            continue
        if step.phases not in (None, phases):
            phases, angles = step.phases, step.phases.compute_angles(slot_values)
        target, spare = (source, spare) if step.is_in_place else (spare, source)
        step.run(source, target, matrices, angles, 0 if index else initial_count)
        source = target


def _tabulate_indices(qubits: list[int], cnots: list[tuple[int, ...]]) -> np.ndarray:
    """Return all indices whose bits are among `qubits`, and in row 1 their preimages."""
    bits = 1 << np.array([qubits, qubits], np.int64)
    for control, target in reversed(cnots):
        bits[1] ^= (bits[1] >> control & 1) << target
    table = np.zeros((2, 1), np.int64)
    for bit in bits.T:
        table = np.hstack([table, table ^ bit[:, None]])
    return table
