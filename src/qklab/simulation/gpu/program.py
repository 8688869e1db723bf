"""A `Schedule` as passes over the device's memory, with its forward and its adjoint pass."""

from functools import cached_property

import numpy as np

from qklab.simulation.gpu.device import Array, get_namespace
from qklab.simulation.gpu.operations import PhaseBlock, reduce_to_pair
from qklab.simulation.gpu.passes import Gate, Operation, Permutation, plan_passes, run_passes
from qklab.simulation.program.lowering import FIXED, Dense, Pair
from qklab.simulation.program.scheduling import Schedule, Stage

_PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
# X, Y and Z on bit 0 and on bit 1 of a 4 × 4 matrix, of shape (bit, axis, 4, 4).
PAIR_PAULIS = np.array([np.kron(np.eye(2), _PAULIS), np.kron(_PAULIS, np.eye(2))])
_HADAMARD = 0, 0.5**0.5, 0, 0.5**0.5  # as a quaternion, up to a global phase


def list_layer_gates(n_qubits: int) -> list[Gate]:
    """Return gate k on the qubits 2k and 2k + 1. An odd last qubit takes its neighbor as bit 1."""
    pairs = [(q, q + 1 if q + 1 < n_qubits else q - 1) for q in range(0, n_qubits, 2)]
    return [Gate(qubits, index) for index, qubits in enumerate(pairs)]


def _convert_layer(stage: Stage, n_qubits: int) -> list[Pair]:
    """Return the stage's one-qubit gates as a `Pair` for each of `list_layer_gates`."""
    hadamards = [(q, FIXED, _HADAMARD) for q in range(n_qubits) if stage.hadamard_mask >> q & 1]
    gates = list_layer_gates(n_qubits)
    slots, factors = [[] for _ in gates], [[] for _ in gates]  # type: ignore[var-annotated]
    for qubit, slot, (scalar, *axis) in [*hadamards, *stage.rotations]:
        slots[qubit // 2].append(slot)
        paulis = np.tensordot(axis, PAIR_PAULIS[qubit % 2], 1)
        factors[qubit // 2].append(scalar * np.eye(4) - 1j * paulis)
    return [Pair(qubits, tuple(slots[k]), np.array(factors[k])) for qubits, k in gates]


class ArrayProgram:
    """Every one- and two-qubit gate is part of a 4 × 4 matrix; the global phase is left out.

    The distinct matrices are padded with identities to one depth. Factor k is
    cos(θ/2)·`constants[k]` + sin(θ/2)·`generators[k]`, with θ from `slots[k]`, or 0 if it is fixed.
    The first `initial_count` matrices are the first layer, which makes a product state.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.expressions, self.n_qubits = schedule.expressions, schedule.n_qubits
        self.operations: list[Operation] = []
        self._pairs = _convert_layer(schedule.stages[0], self.n_qubits)
        self.initial_count, self._matrix_indices = len(self._pairs), dict[tuple, int]()
        phase_blocks: dict[tuple, PhaseBlock] = {}
        for index, stage in enumerate(schedule.stages):
            layer = _convert_layer(stage, self.n_qubits) if index else []
            self.operations += [self._add_gate(pair) for pair in layer if pair.slots]
            if terms := tuple(stage.phase_terms.items()):
                if terms not in phase_blocks:
                    phase_blocks[terms] = PhaseBlock(stage.phase_terms, self.n_qubits)
                self.operations.append(phase_blocks[terms])
            if stage.has_permutation:
                self.operations.append(Permutation(stage.cnots))
            self.operations += map(self._add_gate, stage.matrices)
        self.passes = plan_passes(self.operations, self.n_qubits)
        self._tabulate_factors()
        table_size = max((block.high_signs.size for block in phase_blocks.values()), default=0)
        # The largest temporary arrays for one row: states, factors or a phase block's terms.
        self.row_bytes = 16 * max(2**self.n_qubits, self.constants.size, table_size)

    def _add_gate(self, gate: Dense | Pair) -> Dense | Gate:
        if isinstance(gate, Dense):
            return gate
        key = gate.slots, gate.factors.tobytes()
        if key not in self._matrix_indices:
            self._matrix_indices[key] = len(self._pairs)
            self._pairs.append(gate)
        return Gate(gate.qubits, self._matrix_indices[key])

    def _tabulate_factors(self) -> None:
        xp, depth = get_namespace(), max(1, *(len(pair.slots) for pair in self._pairs))
        slots = np.full((depth, len(self._pairs)), FIXED)
        factors = np.tile(np.eye(4, dtype=complex), (*slots.shape, 1, 1))
        for index, pair in enumerate(self._pairs):
            slots[: len(pair.slots), index] = pair.slots
            factors[: len(pair.slots), index] = pair.factors.reshape(-1, 4, 4)
        is_fixed, self.slots = (slots == FIXED)[..., None, None], xp.asarray(slots)
        self.constants = xp.asarray(np.where(is_fixed, factors, np.eye(4)))
        self.generators = xp.asarray(np.where(is_fixed, 0, factors))

    def _build_matrices(self, slot_values: Array) -> tuple[Array, Array]:
        """Return the factors, of shape (depth, row, matrix, 4, 4), and their product."""
        xp = get_namespace()
        halves = slot_values[:, self.slots].swapaxes(0, 1)[..., None, None] / 2
        factors = xp.cos(halves) * self.constants[:, None]
        factors += xp.sin(halves) * self.generators[:, None]
        matrices = factors[0]
        for factor in factors[1:]:
            matrices = factor @ matrices
        return factors, xp.ascontiguousarray(matrices)

    def run_forward(self, slot_values: Array, out: Array) -> None:
        """Write the states into `out`. `slot_values` has a last column of zeros, for `FIXED`."""
        matrices = self._build_matrices(slot_values)[1]
        run_passes(self.passes, out, matrices, slot_values, self.initial_count)

    @cached_property
    def _inverse_levels(self) -> list[tuple[list, list]]:
        """From the last on: disjoint gates or one other operation, and the passes that undo it."""
        levels: list[list] = []
        occupied: set[int] = set()
        for operation in reversed([*list_layer_gates(self.n_qubits), *self.operations]):
            qubits = set(operation.qubits if isinstance(operation, Gate) else range(self.n_qubits))
            if not levels or qubits & occupied:
                levels.append([])
                occupied.clear()
            occupied |= qubits
            if isinstance(operation, Dense):
                operation = Dense(operation.qubits, operation.matrix.conj().T)
            elif isinstance(operation, Permutation):
                operation = Permutation(operation.cnots[::-1])
            levels[-1].append(operation)
        return [(level, plan_passes(level, self.n_qubits)) for level in levels]

    def run_adjoint(self, slot_values: Array, states: Array, cotangents: Array) -> Array:
        """Return 2 Re⟨λ|∂ψ/∂slot⟩ for states ψ and cotangents λ, in the shape of `slot_values`."""
        xp, (factors, matrices) = get_namespace(), self._build_matrices(slot_values)
        gradients, reduced = xp.zeros(slot_values.T.shape), xp.zeros_like(matrices)
        vectors = xp.concatenate([states, cotangents])
        kets, bras = xp.split(vectors, 2)
        inverses = xp.ascontiguousarray(xp.concatenate([matrices.conj().swapaxes(2, 3)] * 2))
        negated_values = xp.concatenate([-slot_values] * 2)
        for level, passes in self._inverse_levels:
            for operation in level:
                if isinstance(operation, PhaseBlock):
                    term_gradients = operation.compute_gradients(-2 * (bras.conj() * kets).imag)
                    xp.add.at(gradients, operation.slots, term_gradients.T)
                elif isinstance(operation, Gate):
                    qubits, index = operation
                    if any(slot != FIXED for slot in self._pairs[index].slots):
                        reduced[:, index] += reduce_to_pair(kets, bras, qubits)
            run_passes(passes, vectors, inverses, negated_values)
        for depth in reversed(range(len(factors))):
            traces = (self.generators[depth] * reduced.swapaxes(2, 3)).real.sum(axis=(2, 3))
            xp.add.at(gradients, self.slots[depth], traces.T)
            reduced = factors[depth].conj().swapaxes(2, 3) @ reduced @ factors[depth]
        return gradients.T
