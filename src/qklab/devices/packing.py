"""Packing: separate registers of one device that each run a copy of a circuit."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean

import rustworkx
from qiskit.circuit import QuantumCircuit
from qiskit.transpiler import Target

from qklab.storage.counts import Histogram

# "auto" bounds each register's error, and past the first few their mean, relative to the best.
_MAX_ERROR_RATIO = 2
_MAX_MEAN_ERROR_RATIO = 1.2
_MIN_AUTO_REGISTERS = 6
_MAX_CANDIDATES = 20_000
_MAX_SEARCH_STATES = 3_000_000

# Physical qubits: one for each of the circuit's qubits, then any that routing passes through.
type Register = list[int]


def get_initial_layout(transpiled: QuantumCircuit) -> Register:
    if transpiled.layout is None:
        return list(range(transpiled.num_qubits))
    return transpiled.layout.initial_index_layout(filter_ancillas=True)


def choose_registers(
    transpiled: QuantumCircuit, target: Target, packing: int | str
) -> list[Register]:
    """Return registers that fit a `transpiled` circuit's wiring, in order of estimated error.

    No two share a qubit or a coupler. A register's estimated error is 1 − ∏(1 − e), over the
    error rates e of its gates and measurements.
    """
    registers: list[Register] = []
    errors: list[float] = []
    for error, register in _iterate_registers(transpiled, target):
        errors.append(error)
        is_too_noisy = error > _MAX_ERROR_RATIO * errors[0] or (
            len(errors) > _MIN_AUTO_REGISTERS and fmean(errors) > _MAX_MEAN_ERROR_RATIO * errors[0]
        )
        if len(registers) == packing or (packing == "auto" and is_too_noisy):
            break
        registers.append(register)
    if packing != "auto" and len(registers) < int(packing):
        raise ValueError(
            f"packing={packing} exceeds the {len(registers)} separate registers that were found "
            'for this circuit. Lower it, or use packing="auto".'
        )
    return registers


def _iterate_registers(
    transpiled: QuantumCircuit, target: Target
) -> Iterator[tuple[float, Register]]:
    """Yield the best register that the earlier ones leave free, with its estimated error."""
    qubits, gate_counts = get_initial_layout(transpiled), Counter[tuple[str, tuple[int, ...]]]()
    for gate in transpiled.data:
        if gate.name != "barrier":
            wires = [transpiled.find_bit(qubit).index for qubit in gate.qubits]
            qubits += [wire for wire in wires if wire not in qubits]
            gate_counts[gate.name, tuple(map(qubits.index, wires))] += 1

    def compute_loss(placement: dict[int, int]) -> float:
        """Return −Σ log(1 − e) over the gates on the placed qubits."""
        return sum(
            count * _get_gate_loss(target, name, tuple(placement[wire] for wire in wires))
            for (name, wires), count in gate_counts.items()
            if wires[0] in placement
        )

    coupling, width = target.build_coupling_map(), len(qubits)
    device = None if coupling is None else coupling.graph.to_undirected(multigraph=False)
    if device is None or 2 * device.num_edges() == len(device) * (len(device) - 1):
        # Where every pair is coupled, no register is closer than another.
        blocks = [range(k, k + width) for k in range(0, target.num_qubits - width + 1, width)]
        for loss, block in sorted((compute_loss(dict(enumerate(b))), list(b)) for b in blocks):
            yield -math.expm1(-loss), block
        return
    pattern = rustworkx.PyGraph(multigraph=False)
    pattern.add_nodes_from(range(width))
    pattern.add_edges_from_no_data([wires for _, wires in gate_counts if len(wires) == 2])
    # Each connected part is placed on its own, or a product state would have too many placements.
    candidates = []
    for nodes in sorted(rustworkx.connected_components(pattern), key=lambda n: (-len(n), min(n))):
        part = pattern.subgraph(sorted(nodes))
        mappings = rustworkx.vf2_mapping(
            device,
            part,
            subgraph=True,
            induced=False,
            id_order=False,
            call_limit=_MAX_SEARCH_STATES,
        )
        placements = [{node: qubits[node] for node in nodes}] + [
            {part[node]: physical for physical, node in mapping.items()}
            for mapping in islice(mappings, _MAX_CANDIDATES)
        ]
        candidates.append(sorted((compute_loss(p), sorted(p.items())) for p in placements))
    blocked: set[int] = set()
    while True:
        placed, total_loss = dict[int, int](), 0.0
        for ranked in candidates:
            loss, pairs = next(
                (entry for entry in ranked if blocked.isdisjoint(q for _, q in entry[1])),
                (math.inf, []),
            )
            placed, total_loss = placed | dict(pairs), total_loss + loss
            blocked.update(placed.values())
        if total_loss == math.inf:
            return
        blocked.update(*map(device.neighbors, placed.values()))
        yield -math.expm1(-total_loss), [placed[node] for node in range(width)]


def _get_gate_loss(target: Target, name: str, qubits: tuple[int, ...]) -> float:
    """Return −log(1 − e) for a gate in either direction; infinity if the device lacks it."""
    for wires in (qubits, qubits[::-1], None):
        if wires in (placements := target[name]):
            error = getattr(placements[wires], "error", None) or 0.0
            return -math.log1p(-min(error, 1 - 1e-9))
    return math.inf


def restrict_target(target: Target, register: Register) -> Target:
    """Return the target of one register, whose qubit i is the device's `register[i]`."""
    indices = {qubit: index for index, qubit in enumerate(register)}
    restricted = Target(num_qubits=len(register), dt=target.dt)
    for name, placements in target.items():
        operation = target.operation_from_name(name)
        if isinstance(operation, type) or operation.num_qubits > len(register):
            continue
        kept = {
            wires and tuple(indices[wire] for wire in wires): properties
            for wires, properties in placements.items()
            if all(wire in indices for wire in wires or ())
        }
        if kept:
            restricted.add_instruction(operation, kept, name=name)
    return restricted


def combine_circuits(
    circuits: Sequence[QuantumCircuit], registers: Sequence[Register], qubit_count: int
) -> QuantumCircuit:
    """Return one circuit that holds each copy on its register. Copy 0 has the lowest clbits."""
    clbit_count = circuits[0].num_clbits
    packed = QuantumCircuit(qubit_count, clbit_count * len(circuits))
    for index, (circuit, register) in enumerate(zip(circuits, registers, strict=True)):
        clbits = range(index * clbit_count, (index + 1) * clbit_count)
        packed.compose(circuit, register[: circuit.num_qubits], clbits, inplace=True)
    return packed


def pool_counts(runs: Sequence[Histogram], copy_count: int, clbit_count: int) -> Histogram:
    """Return one circuit's counts, summed over its runs and over the copies in each."""
    if len(runs) == copy_count == 1:
        return runs[0]
    pooled, mask = Counter[int](), 2**clbit_count - 1
    for histogram in runs:
        for outcome, count in histogram.items():
            for index in range(copy_count):
                pooled[outcome >> index * clbit_count & mask] += count
    return pooled
