"""Any Qiskit gate, rewritten exactly as the few primitives that the simulator fuses."""

import cmath
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from qiskit.circuit import CircuitInstruction, Gate, ParameterExpression, QuantumCircuit
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator

from qklab.circuits.evolution import is_approximate_evolution
from qklab.simulation.base import UnsupportedError
from qklab.simulation.program.expressions import ExpressionTable

FIXED = -1
_AXES = {"rx": (0.0, 1.0, 0.0, 0.0), "ry": (0.0, 0.0, 1.0, 0.0)}
_FIXED_PHASES = {"z": 1, "s": 0.5, "sdg": -0.5, "t": 0.25, "tdg": -0.25}  # in units of π
_MAX_MATRIX_QUBITS = 6


class Rotation(NamedTuple):
    """w − i(xX + yY + zZ) if `slot` is `FIXED`; otherwise its angle about the axis (x, y, z)."""

    qubit: int
    slot: int
    quaternion: tuple[float, ...]


class Hadamard(NamedTuple):
    qubit: int


class Phase(NamedTuple):
    """exp(i · weight · angle · Z⊗…⊗Z) on `qubits`, with weight ±½; with none, a global phase."""

    qubits: tuple[int, ...]
    slot: int
    weight: float


class Cnot(NamedTuple):
    qubits: tuple[int, ...]


class Dense(NamedTuple):
    qubits: tuple[int, ...]
    matrix: np.ndarray


class Pair(NamedTuple):
    """A product of 4 × 4 factors on two qubits, the first factor acting first.

    Factor k is `factors[k]` if `slots[k]` is `FIXED`, and else cos(θ/2)·I + sin(θ/2)·factors[k]
    for that slot's angle θ. Bit j of a matrix index is `qubits[j]`, as in `Dense`.
    """

    qubits: tuple[int, ...]
    slots: tuple[int, ...]
    factors: np.ndarray


Primitive = Rotation | Hadamard | Phase | Cnot | Dense | Pair


class Group(NamedTuple):
    """The primitives of one two-qubit gate, which are fused together or not at all."""

    qubits: tuple[int, ...]
    primitives: list[Primitive]


def flatten_groups(gates: Iterable[Primitive | Group]) -> Iterator[Primitive]:
    for gate in gates:
        yield from gate.primitives if isinstance(gate, Group) else (gate,)


def lower_circuit(
    circuit: QuantumCircuit, table: ExpressionTable, qubit_indices: tuple[int, ...]
) -> Iterator[Primitive | Group]:
    """Yield the primitives of `circuit`, whose qubit k is `qubit_indices[k]`."""
    index_by_qubit = dict(zip(circuit.qubits, qubit_indices, strict=True))
    if circuit.global_phase != 0:
        yield Phase((), table.add_angle(circuit.global_phase), 1)
    for gate in circuit.data:
        qubits = tuple([index_by_qubit[qubit] for qubit in gate.qubits])
        if gate.is_standard_gate():
            primitives = list(_lower_standard_gate(gate, table, qubits))
            yield from [Group(qubits, primitives)] if len(qubits) == 2 else primitives
        elif gate.name not in ("barrier", "delay"):
            yield from _lower_custom_gate(gate.operation, table, qubits)


def _lower_standard_gate(
    gate: CircuitInstruction, table: ExpressionTable, qubits: tuple[int, ...]
) -> Iterator[Primitive]:
    name, add_angle = gate.name, table.add_angle
    if name == "h":
        yield Hadamard(qubits[0])
    elif name == "cx":
        yield Cnot(qubits)
    elif name in ("rz", "rzz"):
        yield Phase(qubits, add_angle(gate.params[0]), -0.5)
    elif name == "rxx":
        yield from map(Hadamard, qubits)
        yield Phase(qubits, add_angle(gate.params[0]), -0.5)
        yield from map(Hadamard, qubits)
    elif name in ("p", "u1") or name in _FIXED_PHASES:
        slot = add_angle(gate.params[0] if gate.params else _FIXED_PHASES[name] * math.pi)
        yield from (Phase(qubits, slot, -0.5), Phase((), slot, 0.5))
    elif name == "cz":
        for subset, sign in ((qubits, 1), (qubits[:1], -1), (qubits[1:], -1), ((), 1)):
            yield Phase(subset, add_angle(math.pi / 2), sign / 2)
    elif name in _AXES:
        yield Rotation(qubits[0], add_angle(gate.params[0]), _AXES[name])
    elif name == "u":
        theta, phi, lam = map(add_angle, gate.params)
        yield from (Phase(qubits, lam, -0.5), Rotation(qubits[0], theta, _AXES["ry"]))
        yield from (Phase(qubits, phi, -0.5), Phase((), lam, 0.5), Phase((), phi, 0.5))
    elif len(qubits) == 1 and not gate.params:
        phase = cmath.phase(np.linalg.det(gate.matrix)) / 2
        a, b = gate.matrix[:, 0] * cmath.exp(-1j * phase)
        yield Rotation(qubits[0], FIXED, (a.real, -b.imag, b.real, -a.imag))
        yield Phase((), add_angle(phase), 1)
    else:
        yield from flatten_groups(lower_circuit(gate.operation.definition, table, qubits))


def _lower_custom_gate(
    gate: Gate, table: ExpressionTable, qubits: tuple[int, ...]
) -> Iterator[Primitive | Group]:
    """Qiskit takes a gate's own matrix before its definition, which may only approximate it."""
    if isinstance(gate, PauliEvolutionGate) and not is_approximate_evolution(gate):
        yield from lower_circuit(gate.definition, table, qubits)
        return
    has_matrix = hasattr(gate, "__array__") or getattr(type(gate), "to_matrix", None) not in (
        None,
        Gate.to_matrix,
    )
    if has_matrix and len(qubits) > _MAX_MATRIX_QUBITS:
        raise UnsupportedError(gate.name)
    if has_matrix and not any(isinstance(p, ParameterExpression) for p in gate.params):
        yield Dense(qubits, gate.to_matrix())
        return
    try:
        definition = getattr(gate, "definition", None)
    except (QiskitError, TypeError) as error:  # some gates exist only once they are bound
        raise UnsupportedError(gate.name) from error
    if definition is None or (has_matrix and not _has_exact_definition(gate)):
        raise UnsupportedError(gate.name)
    yield from lower_circuit(definition, table, qubits)


def _has_exact_definition(gate: Gate) -> bool:
    circuit = QuantumCircuit(gate.num_qubits)
    circuit.append(gate, circuit.qubits)
    circuit.assign_parameters(np.linspace(0.3, 0.8, circuit.num_parameters), inplace=True)
    return np.allclose(Operator(circuit).data, Operator(circuit.decompose()).data, 0, 1e-13)
