"""Fusion of consecutive gates on two qubits into one `Pair`, if they would span several stages."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qklab.simulation.program.lowering import (
    FIXED,
    Cnot,
    Dense,
    Group,
    Hadamard,
    Pair,
    Phase,
    Primitive,
    Rotation,
    flatten_groups,
)

_IDENTITY, _HADAMARD = np.eye(4), np.array([[1, 1], [1, -1]]) / 2**0.5
_ROUNDING_ERROR = 1e-14


class _Run(NamedTuple):
    """`gates` starts and ends with a gate on all `qubits`; `leading` are the gates before it."""

    qubits: tuple[int, ...]
    leading: list[Primitive]
    gates: list[Primitive]


def fuse_pairs(gates: Iterable[Primitive | Group], constants: dict) -> Iterator[Primitive]:
    """Yield an equivalent sequence. `constants` holds the angle of each constant slot."""
    runs: list[_Run] = []
    last_runs: dict[int, _Run] = {}
    pending: dict[int, list] = defaultdict(list)
    for gate in gates:
        qubits = _get_qubits(gate)
        if len(qubits) == 1 and qubits[0] in last_runs:
            pending[qubits[0]].append(gate)
        elif len(qubits) <= 1:
            yield from flatten_groups([gate])
        else:
            leading = [earlier for qubit in qubits for earlier in pending.pop(qubit, ())]
            run = last_runs.get(qubits[0])
            if run and len(run.qubits) == len(qubits) == 2 and run is last_runs.get(qubits[1]):
                run.gates.extend(flatten_groups([*leading, gate]))
            else:
                runs.append(_Run(qubits, leading, list(flatten_groups([gate]))))
                last_runs |= dict.fromkeys(qubits, runs[-1])
    for run in runs:
        if len(run.qubits) > 2 or not _needs_fusion(run.gates):
            yield from run.leading + run.gates
            continue
        yield from (gate for gate in run.gates if not _get_qubits(gate))
        pair = _build_pair(run.qubits, run.gates, constants)
        if find_block_mask(pair):  # the leading gates would fill the zeros
            yield from (*run.leading, pair)
        else:
            yield _build_pair(run.qubits, run.leading + run.gates, constants)
    for remaining in pending.values():
        yield from remaining


def find_block_mask(pair: Pair) -> int:
    """Return d if every factor mixes index i only with i XOR d, in two 2 × 2 blocks; else 0."""
    rows, columns = pair.factors.any(axis=0).nonzero()
    differences = {*(rows ^ columns).tolist()} - {0}
    return max(differences, default=1) if len(differences) <= 1 else 0


def list_matrix_items(matrix: np.ndarray, qubits: tuple[int, ...]) -> list[tuple]:
    """Return (row offset, column offset, real part, imaginary part) for each nonzero entry."""
    offsets = [0]
    for qubit in qubits:
        offsets += [offset + (1 << qubit) for offset in offsets]
    return [
        (offsets[row], offsets[column], entry.real, entry.imag)
        for row, entries in enumerate(matrix.tolist())
        for column, entry in enumerate(entries)
        if entry
    ]


def list_factor_items(pair: Pair) -> list[tuple]:
    """Return for each factor the item (slot, entry count), followed by its `list_matrix_items`."""
    items: list[tuple] = []
    for slot, factor in zip(pair.slots, pair.factors, strict=True):
        entries = list_matrix_items(factor, (0, 1))
        items += [(slot, len(entries)), *entries]
    return items


def _get_qubits(gate: Primitive | Group) -> tuple[int, ...]:
    return (gate.qubit,) if isinstance(gate, Rotation | Hadamard) else gate.qubits


def _needs_fusion(gates: list[Primitive]) -> bool:
    """CX and diagonal gates are cheaper in a stage's block, unless other gates separate them."""
    indices = [index for index, gate in enumerate(gates) if len(_get_qubits(gate)) == 2]
    return not all(isinstance(gate, Phase | Cnot) for gate in gates[indices[0] : indices[-1] + 1])


def _build_pair(qubits: tuple[int, ...], gates: list[Primitive], constants: dict) -> Pair:
    """Commute the constant gates to the end, so that the factors show their common zeros.

    A `Dense` gate keeps its position, since the channels of a noise model are not unitary.
    """
    constant, slots, factors = _IDENTITY + 0j, [], []
    for gate in filter(_get_qubits, gates):
        indices = tuple(map(qubits.index, _get_qubits(gate)))
        if isinstance(gate, Dense):
            slots.append(FIXED)
            factors.append(_expand_matrix(gate.matrix, indices) @ constant)
            constant = _IDENTITY + 0j
            continue
        if isinstance(gate, Rotation):
            slot, matrix = gate.slot, _build_matrix("Rotation", indices, *gate.quaternion)
        elif isinstance(gate, Phase):
            slot, matrix = gate.slot, _build_matrix("Phase", indices, gate.weight)
        else:
            slot, matrix = FIXED, _build_matrix(type(gate).__name__, indices)
        if slot in constants:
            half_angle, slot = constants[slot] / 2, FIXED
            matrix = math.cos(half_angle) * _IDENTITY + math.sin(half_angle) * matrix
        if slot == FIXED:
            constant = matrix @ constant
        else:
            slots.append(slot)
            factors.append(constant.conj().T @ matrix @ constant)
    array = np.array([*factors, constant])
    return Pair(qubits, (*slots, FIXED), np.where(abs(array) < _ROUNDING_ERROR, 0, array))


@lru_cache(maxsize=256)
def _build_matrix(kind: str, indices: tuple[int, ...], *numbers: float) -> np.ndarray:
    """Return a constant gate's matrix, or the matrix that multiplies sin(θ/2)."""
    if kind == "Rotation":
        w, x, y, z = numbers
        matrix = np.array([[w - 1j * z, -y - 1j * x], [y - 1j * x, w + 1j * z]])
    elif kind == "Phase":
        matrix = 2j * numbers[0] * np.diag([1, -1, -1, 1][: 2 ** len(indices)])
    else:
        matrix = _IDENTITY[[0, 3, 2, 1]] if kind == "Cnot" else _HADAMARD
    return _expand_matrix(matrix, indices)


def _expand_matrix(matrix: np.ndarray, indices: tuple[int, ...]) -> np.ndarray:
    matrix, order = np.kron(np.eye(4 // len(matrix)), matrix), [0, 2, 1, 3]
    return matrix[np.ix_(order, order)] if indices[0] else matrix
