"""A scheduled circuit as rotations and matrix product operators, in arrays for compiled code."""

from typing import NamedTuple

import numpy as np

from qklab.simulation.mps.states import decompose_array
from qklab.simulation.mps.trellis import Operator, Site, build_block_operators
from qklab.simulation.program.lowering import FIXED, Dense, Pair
from qklab.simulation.program.pairs import list_factor_items
from qklab.simulation.program.scheduling import Schedule, Stage, list_bits

ROTATIONS, OPERATOR, COUPLINGS, PAIR = range(4)
_HADAMARD = (0, 0.5**0.5, 0, 0.5**0.5)


class Program(NamedTuple):
    """`steps` holds (kind, first item, last item + 1, first qubit, last qubit + 1, skip count).

    An item is a row of `integers` and of `numbers`:

    ROTATIONS  (qubit, slot), quaternion.
    OPERATOR   a site (left bond, right bond, first entry, first term, last term + 1). An entry is
               the item (row, column), (real, imaginary); a term is (mask, slot), weight.
    COUPLINGS  (qubit, later qubit, slot), weight. If a row's couplings have rank one, this step
               replaces the "skip count" operators that follow; otherwise it is ignored.
    PAIR       `list_factor_items`, with the first qubit as bit 0.

    A step may use its `error_fractions` of the remaining error budget. `bond_bits[q]` bounds the
    base-2 logarithm of the exact bond dimension before qubit q, and `slots[q]` holds the angles
    of its rotations and of its operators' sites.
    """

    steps: np.ndarray
    error_fractions: np.ndarray
    integers: np.ndarray
    numbers: np.ndarray
    expressions: np.ndarray
    bond_bits: np.ndarray
    slots: list[set[int]]


def encode_schedule(schedule: Schedule) -> Program:
    encoder = _Encoder(schedule.n_qubits)
    for stage in schedule.stages:
        encoder.add_stage(stage)
    weights, remaining = np.array(encoder.error_weights).T
    # A COUPLINGS step and its replaced operators count once in the sum over later steps.
    fractions = weights / np.cumsum(remaining[::-1])[::-1].clip(1e-9)
    return Program(
        np.array(encoder.steps),
        fractions,
        np.array(encoder.integers, np.int64).reshape(-1, 5),
        np.array(encoder.numbers, float).reshape(-1, 4),
        schedule.expressions,
        encoder.bond_bits,
        [slots - {FIXED} for slots in encoder.slots],
    )


class _Encoder:
    def __init__(self, n_qubits: int) -> None:
        self.n_qubits, self.bond_bits = n_qubits, np.zeros(n_qubits + 1)
        self.slots: list[set[int]] = [set() for _ in range(n_qubits)]
        self.steps: list[tuple[int, ...]] = []
        self.error_weights: list[tuple[float, float]] = []
        self.integers: list[tuple] = []
        self.numbers: list[tuple] = []
        # Layers often repeat a block, whose operators are then encoded once.
        self.blocks: dict[tuple, list[tuple[int, ...]]] = {}

    def add_stage(self, stage: Stage) -> None:
        start, terms = len(self.integers), []
        for qubit in list_bits(stage.hadamard_mask):
            self._add_item((qubit, FIXED), _HADAMARD)
        for qubit, slot, quaternion in stage.rotations:
            self._add_item((qubit, slot), quaternion)
        for (mask, slot), weight in stage.phase_terms.items():
            if weight and mask.bit_count() == 1:
                self._add_item((mask.bit_length() - 1, slot), (0, 0, 0, -2 * weight))
            elif weight:
                terms.append((mask, slot, weight))
        for qubit, slot, *_ in self.integers[start:]:
            self.slots[qubit].add(slot)
        self._add_step((ROTATIONS, start, len(self.integers), 0, 0, 0), 0)
        key = tuple(terms), tuple(stage.cnots if stage.has_permutation else ())
        if key not in self.blocks:
            self.blocks[key] = list(map(self._encode_operator, build_block_operators(*key)))
        steps = self.blocks[key]
        if len(steps) > 1 and not key[1] and all(term[0].bit_count() == 2 for term in terms):
            start = len(self.integers)
            for mask, slot, weight in terms:
                self._add_item((*list_bits(mask), slot), (weight,))
            self._add_step((COUPLINGS, start, len(self.integers), 0, self.n_qubits, len(steps)), 1)
        for step in steps:
            self._add_step(step, 1 / len(steps))
        for gate in stage.matrices:
            if isinstance(gate, Pair):
                self._add_step(self._encode_pair(gate), 1)
            else:
                self._add_step(self._encode_operator(_decompose_gate(gate)), 1)

    def _encode_pair(self, pair: Pair) -> tuple[int, ...]:
        start, (first, last) = len(self.integers), sorted(pair.qubits)
        if pair.qubits[0] == last:
            pair = pair._replace(factors=pair.factors[:, [0, 2, 1, 3]][..., [0, 2, 1, 3]])
        for item in list_factor_items(pair):
            self._add_item(item[:2], item[2:])
        self.slots[last].update(pair.slots)
        self.bond_bits[first + 1 : last + 1] += 2
        return PAIR, start, len(self.integers), first, last + 1, 0

    def _add_item(self, integers: tuple, numbers: tuple = ()) -> None:
        self.integers.append((*integers, 0, 0, 0)[:5])
        self.numbers.append((*numbers, 0, 0, 0, 0)[:4])

    def _add_step(self, step: tuple[int, ...], error_weight: float) -> None:
        kind, start, stop, first_qubit, stop_qubit, _ = step
        self.steps.append(step)
        self.error_weights.append((error_weight, error_weight * (kind != COUPLINGS)))
        if kind == OPERATOR:
            left_bonds = [site[0] for site in self.integers[start:stop]]
            self.bond_bits[first_qubit:stop_qubit] += np.log2(left_bonds)

    def _encode_operator(self, operator: Operator) -> tuple[int, ...]:
        headers = []
        for qubit, site in enumerate(operator.sites, operator.first_qubit):
            self.slots[qubit].update(term[1] for term in site.terms)
            first_entry = len(self.integers)
            for row, column, value in zip(site.rows, site.columns, site.values, strict=True):
                self._add_item((row, column), (value.real, value.imag))
            first_term = len(self.integers)
            for mask, slot, weight in site.terms:
                self._add_item((mask, slot), (weight,))
            headers.append((*site[:2], first_entry, first_term, len(self.integers)))
        start, qubit = len(self.integers), operator.first_qubit
        for header in headers:
            self._add_item(header)
        return OPERATOR, start, len(self.integers), qubit, qubit + len(headers), 0


def _decompose_gate(gate: Dense) -> Operator:
    """Return a constant gate as an operator that is the identity between the gate's qubits."""
    width, qubits = len(gate.qubits), sorted(gate.qubits)
    output_axes = [width - 1 - gate.qubits.index(qubit) for qubit in qubits]
    axes = [axis + offset for axis in output_axes for offset in (0, width)]
    array = gate.matrix.reshape((2,) * 2 * width).transpose(axes).reshape((4,) * width)
    tensors = dict(zip(qubits, decompose_array(array, 1e-28, array.size)[0], strict=True))
    sites, right_bond = [], 1
    for qubit in range(qubits[0], qubits[-1] + 1):
        left_bond, matrix = right_bond, np.eye(2 * right_bond)
        if qubit in tensors:
            right_bond = tensors[qubit].shape[2]
            tensor = tensors[qubit].reshape(left_bond, 2, 2, right_bond)
            matrix = tensor.transpose(1, 3, 2, 0).reshape(2 * right_bond, -1)
        rows, columns = matrix.nonzero()
        entries = rows.tolist(), columns.tolist(), matrix[rows, columns].tolist()
        sites.append(Site(left_bond, right_bond, *entries, []))
    return Operator(qubits[0], sites)
