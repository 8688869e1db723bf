"""A `Schedule` as arrays on the device, with its forward and its adjoint pass."""

from typing import Any

import numpy as np

from qklab.simulation.gpu import operations
from qklab.simulation.gpu.arrays import Array, get_namespace
from qklab.simulation.gpu.operations import PAULIS, invert_gates, multiply_gates
from qklab.simulation.program.lowering import FIXED
from qklab.simulation.program.scheduling import Schedule, Stage

_HADAMARD = 0, 0.5**0.5, 0, 0.5**0.5  # as a quaternion, up to a global phase


class _PhaseBlock:
    """Σ weight · angle · Z^mask as a product of two sign tables, for the high and the low bits."""

    def __init__(self, terms: dict[tuple[int, int], float], n_qubits: int) -> None:
        xp, (masks, slots) = get_namespace(), np.array(list(terms)).T
        self.slots, self.weights = xp.asarray(slots), xp.asarray(list(terms.values()))
        low_bits = n_qubits // 2
        indices = np.arange(2 ** (n_qubits - low_bits)) << low_bits, np.arange(2**low_bits)
        self.high_signs, self.low_signs = (
            xp.asarray(1.0 - 2 * (np.bitwise_count(half[:, None] & masks) & 1)) for half in indices
        )

    def compute_angles(self, slot_values: Array) -> Array:
        terms = (slot_values[:, self.slots] * self.weights)[:, None] * self.high_signs
        return (terms.reshape(-1, len(self.slots)) @ self.low_signs.T).reshape(len(terms), -1)

    def compute_gradients(self, angle_gradients: Array) -> Array:
        """Return the gradient by each term's slot, of shape (row, term)."""
        sums = angle_gradients.reshape(-1, len(self.low_signs)) @ self.low_signs
        sums = sums.reshape(len(angle_gradients), *self.high_signs.shape)
        return (sums * self.high_signs).sum(axis=1) * self.weights


class _DeviceStage:
    def __init__(self, stage: Stage, n_qubits: int, phase_blocks: dict[tuple, _PhaseBlock]) -> None:
        xp, terms = get_namespace(), tuple(stage.phase_terms.items())
        self.has_layer = bool(stage.hadamard_mask or stage.rotations)
        if terms and terms not in phase_blocks:
            phase_blocks[terms] = _PhaseBlock(stage.phase_terms, n_qubits)
        self.phases = phase_blocks.get(terms)
        self.matrices = [(xp.asarray(g.matrix, complex), g.qubits) for g in stage.matrices]
        self.cnots = stage.cnots if stage.has_permutation else []

    def permute(self, states: Array, inverse: bool = False) -> Array:
        """Gather the amplitudes. The index is linear over GF(2), so its two halves combine."""
        if not self.cnots:
            return states
        xp, size = get_namespace(), states.shape[1]
        low_size = 1 << (size.bit_length() // 2)
        indices = np.concatenate([np.arange(low_size), np.arange(0, size, low_size)])
        for control, target in self.cnots if inverse else reversed(self.cnots):
            indices ^= (indices >> control & 1) << target
        halves = xp.asarray(indices)
        return xp.take(states, (halves[low_size:, None] ^ halves[:low_size]).ravel(), axis=1)


class ArrayProgram:
    """The global phase is left out, since no result of a `Simulator` depends on it.

    Every qubit's rotations in every stage are padded with identities to one depth. Rotation k is
    cos(θ/2)·`constants[k]` + sin(θ/2)·`generators[k]`, with θ from `slots[k]`, or 0 if it is fixed.
    """

    def __init__(self, schedule: Schedule) -> None:
        xp, n_qubits, phase_blocks = get_namespace(), schedule.n_qubits, dict[tuple, _PhaseBlock]()
        self.expressions = schedule.expressions
        self.stages = [_DeviceStage(stage, n_qubits, phase_blocks) for stage in schedule.stages]
        sequences: dict[tuple[int, int], list] = {}
        for index, stage in enumerate(schedule.stages):
            for qubit in range(n_qubits):
                sequences[index, qubit] = [(FIXED, _HADAMARD)] * (stage.hadamard_mask >> qubit & 1)
            for qubit, slot, quaternion in stage.rotations:
                sequences[index, qubit].append((slot, quaternion))
        shape = max(1, *map(len, sequences.values())), len(self.stages), n_qubits
        slots, quaternions = np.full(shape, FIXED), np.zeros((*shape, 4))
        quaternions[..., 0] = 1
        for position, sequence in sequences.items():
            for depth, (slot, quaternion) in enumerate(sequence):
                slots[depth, *position], quaternions[depth, *position] = slot, quaternion
        matrices = np.tensordot(quaternions, [np.eye(2), *(-1j * PAULIS)], 1)
        is_fixed = (slots == FIXED)[..., None, None]
        self.slots = xp.asarray(slots)
        self.constants = xp.asarray(np.where(is_fixed, matrices, np.eye(2)))
        self.generators = xp.asarray(np.where(is_fixed, 0, matrices))

    def _build_rotations(self, slot_values: Array) -> Array:
        """Return shape (depth, stage, row, qubit, 2, 2). The last slot, `FIXED`, holds zero."""
        xp = get_namespace()
        halves = xp.moveaxis(slot_values[:, self.slots], 0, 2)[..., None, None] / 2
        constants, generators = self.constants[:, :, None], self.generators[:, :, None]
        return xp.cos(halves) * constants + xp.sin(halves) * generators

    def run_forward(self, slot_values: Array, out: Array) -> None:
        """Write the states into `out`. `slot_values` has shape (row, slot + 1)."""
        layers = _fuse_rotations(self._build_rotations(slot_values))
        states = operations.build_product_states(layers[0, ..., 0], out)
        phases: Any = None
        for index, stage in enumerate(self.stages):
            if stage.phases is not None and stage.phases is not phases:
                phases, angles = stage.phases, stage.phases.compute_angles(slot_values)
            gates = layers[index] if index and stage.has_layer else None
            operations.apply_layer(states, gates, None if stage.phases is None else angles)
            states = stage.permute(states)
            for matrix, qubits in stage.matrices:
                states = operations.apply_matrix(states, matrix, qubits)
        if not get_namespace().may_share_memory(states, out):
            out[:] = states

    def run_adjoint(self, slot_values: Array, states: Array, cotangents: Array) -> Array:
        """Return 2 Re⟨λ|∂ψ/∂slot⟩ for states ψ and cotangents λ, in the shape of `slot_values`."""
        xp, vectors = get_namespace(), [states.copy(), cotangents.copy()]
        rotations, gradients = self._build_rotations(slot_values), xp.zeros(slot_values.T.shape)
        inverse_layers = invert_gates(_fuse_rotations(rotations))
        for index, stage in reversed(list(enumerate(self.stages))):
            for matrix, qubits in reversed(stage.matrices):
                vectors = [operations.apply_matrix(v, matrix.conj().T, qubits) for v in vectors]
            vectors = [stage.permute(v, inverse=True) for v in vectors]
            if stage.phases is not None:
                angle_gradients = -2 * (vectors[1].conj() * vectors[0]).imag
                term_gradients = stage.phases.compute_gradients(angle_gradients)
                xp.add.at(gradients, stage.phases.slots, term_gradients.T)
                angles = stage.phases.compute_angles(-slot_values)
                for v in vectors:
                    operations.apply_layer(v, None, angles)
            if bool((self.slots[:, index] != FIXED).any()):
                reduced = operations.reduce_to_qubits(*vectors)
                for depth in reversed(range(len(rotations))):
                    traces = self.generators[depth, index] * reduced.swapaxes(-1, -2)
                    xp.add.at(gradients, self.slots[depth, index], traces.real.sum(axis=(2, 3)).T)
                    gates = rotations[depth, index]
                    reduced = multiply_gates(multiply_gates(invert_gates(gates), reduced), gates)
            for v in vectors if index and stage.has_layer else ():
                operations.apply_layer(v, inverse_layers[index])
        return gradients.T


def _fuse_rotations(rotations: Array) -> Array:
    product = rotations[0]
    for later in rotations[1:]:
        product = multiply_gates(later, product)
    return product
