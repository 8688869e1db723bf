"""A block of CX and diagonal gates as matrix product operators of small bond dimension.

The block's input bits, output bits and phase parities are all linear in the input over GF(2), so
they form a linear code. The states of that code's minimal trellis are the operator's bond indices
(Kschischang and Sorokine, IEEE Trans. Inf. Theory 41, 1924, 1995). Gates of any range therefore
need no swaps.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from qklab.simulation.program.scheduling import list_bits

# An operator's bond dimension is at most 2 to this power; a block that needs more is split.
_MAX_STATE_BITS = 4

# The (mask, slot, weight) of exp(i · weight · angle[slot] · Z^mask).
type Term = tuple[int, int, float]


class Site(NamedTuple):
    """One qubit's operator tensor, as a sparse matrix from (input, left) to (output, right) index.

    Entry e is `values[e]` times each term's phase, with the sign of the parity of e & mask.
    """

    left_bond: int
    right_bond: int
    rows: list[int]
    columns: list[int]
    values: list[complex]
    terms: list[Term]


class Operator(NamedTuple):
    """The sites from `first_qubit` on. Each right part, at any bond index, has norm at most 1."""

    first_qubit: int
    sites: list[Site]


def build_block_operators(
    terms: Sequence[Term], cnots: Sequence[tuple[int, ...]]
) -> Iterator[Operator]:
    """Yield operators whose product is the phases of `terms`, followed by `cnots`."""
    parities: dict[int, int] = {}
    for control, target in cnots:
        parities[target] = parities.get(target, 1 << target) ^ parities.get(control, 1 << control)
    parities = {qubit: mask for qubit, mask in parities.items() if mask != 1 << qubit}
    if not terms and not parities:
        return
    # With each phase on its first qubit, weak gates give nearly parallel bond components, which
    # compress well. The last qubit suits the phases that follow a chain of CX gates.
    for get_qubit in (_get_lowest_bit, _get_highest_bit)[: 1 + bool(parities)]:
        if operator := _build_operator(terms, [get_qubit(term[0]) for term in terms], parities):
            yield operator
            return
    if terms and parities:
        parts = [(terms, cnots[:0]), (terms[:0], cnots)]
    else:
        terms = sorted(terms, key=lambda term: _get_highest_bit(term[0]))
        term_count, cnot_count = len(terms) // 2, len(cnots) // 2 * bool(parities)
        parts = [
            (terms[:term_count], cnots[:cnot_count]),
            (terms[term_count:], cnots[cnot_count:] if parities else ()),
        ]
    for part in parts:
        yield from build_block_operators(*part)


def _get_lowest_bit(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


def _get_highest_bit(mask: int) -> int:
    return mask.bit_length() - 1


def _build_operator(
    terms: Sequence[Term], term_qubits: list[int], parities: dict[int, int]
) -> Operator | None:
    """Return the block as one operator, or `None` if a bond would exceed `_MAX_STATE_BITS`."""
    support = sum(1 << qubit for qubit in parities)
    for mask in (*parities.values(), *(term[0] for term in terms)):
        support |= mask
    qubits = range(_get_lowest_bit(support), support.bit_length())
    site_terms: dict[int, list[Term]] = {qubit: [] for qubit in qubits}
    for qubit, term in zip(term_qubits, terms, strict=True):
        site_terms[qubit].append(term)
    # A site's symbols are its input bit, its output bit and the parities of its terms.
    symbols = [
        [1 << qubit, parities.get(qubit, 1 << qubit), *(term[0] for term in site_terms[qubit])]
        for qubit in qubits
    ]
    generators = dict.fromkeys(qubits, 0)
    for position, mask in enumerate(mask for masks in symbols for mask in masks):
        for qubit in list_bits(mask):
            generators[qubit] |= 1 << position
    by_start = _minimize_spans(list(generators.values()))
    incoming: list[int] = []
    layouts = []
    for start, stop in pairwise([0, *accumulate(map(len, symbols))]):
        active = incoming + [by_start[k] for k in range(start, stop) if k in by_start]
        layouts.append((active, len(incoming), start, stop))
        incoming = [generator for generator in active if generator >> stop]
        if len(incoming) > _MAX_STATE_BITS:
            return None
    sites = [_build_site(*layout, site_terms[q]) for q, layout in zip(qubits, layouts, strict=True)]
    return Operator(qubits.start, sites)


def _minimize_spans(generators: list[int]) -> dict[int, int]:
    """Return a basis whose lowest bits differ, as do its highest bits, keyed by lowest bit."""
    by_start: dict[int, int] = {}
    by_end: dict[int, int] = {}
    for generator in generators:
        while (start := _get_lowest_bit(generator)) in by_start:
            generator ^= by_start[start]
        by_start[start] = generator
    for start in sorted(by_start, reverse=True):
        while (end := _get_highest_bit(by_start[start])) in by_end:
            by_start[start] ^= by_end[end]
        by_end[end] = by_start[start]
    return by_start


def _build_site(
    active: list[int], incoming_count: int, start: int, stop: int, terms: list[Term]
) -> Site:
    """Return the site with one entry for each combination of the `active` generators."""
    input_mask, output_mask, *masks = (
        sum((generator >> position & 1) << k for k, generator in enumerate(active))
        for position in range(start, stop)
    )
    rows, columns, right_bond, left_bond = [0], [0], 1, 1 << incoming_count
    outgoing_count = sum(bool(generator >> stop) for generator in active)
    for k, generator in enumerate(active):
        row = (output_mask >> k & 1) << outgoing_count | (right_bond if generator >> stop else 0)
        column = (input_mask >> k & 1) << incoming_count | (1 << k) % left_bond
        rows += [index ^ row for index in rows]
        columns += [index ^ column for index in columns]
        right_bond <<= bool(generator >> stop)
    local_terms = [(mask, *term[1:]) for mask, term in zip(masks, terms, strict=True)]
    return Site(left_bond, right_bond, rows, columns, [1] * len(rows), local_terms)
