"""Batched operations on statevectors of shape (row, amplitude), for NumPy or CuPy arrays."""

from collections.abc import Sequence

import numpy as np

from qklab.simulation.gpu.device import Array, get_namespace, has_gpu

_GRAM_BLOCK_ROWS = 512
# A reduction is split into about this many partial sums, which fill the device.
_PARTIAL_SUM_COUNT = 2**14


class PhaseBlock:
    """Σ weight · angle · Z^mask as a product of two sign tables, for the high and the low bits."""

    def __init__(self, terms: dict[tuple[int, int], float], n_qubits: int) -> None:
        xp, (masks, slots) = get_namespace(), np.array(list(terms)).T
        self.slots, self.weights = xp.asarray(slots), xp.asarray(list(terms.values()))
        low_bits = (n_qubits + 1) // 2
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


def _move_qubits_last(states: Array, qubits: Sequence[int]) -> Array:
    """Return a view whose last axes are `qubits` in reverse, so that the first is bit 0."""
    tensor = states.reshape(*states.shape[:-1], *[2] * (states.shape[-1].bit_length() - 1))
    axes = [-1 - qubit for qubit in qubits]
    return get_namespace().moveaxis(tensor, axes, [-1 - bit for bit in range(len(qubits))])


def apply_matrix(states: Array, matrices: Array, qubits: Sequence[int]) -> Array:
    """Return the states after a matrix on `qubits`; `matrices` has one, or one for each row."""
    result, tensor = get_namespace().empty(states.shape, complex), _move_qubits_last(states, qubits)
    product = tensor.reshape(len(matrices), -1, matrices.shape[-1]) @ matrices.swapaxes(1, 2)
    _move_qubits_last(result, qubits)[...] = product.reshape(tensor.shape)
    return result


def reduce_to_pair(kets: Array, bras: Array, qubits: Sequence[int]) -> Array:
    """Return the partial trace of |ket⟩⟨bra| on two qubits, of shape (row, 4, 4)."""
    if has_gpu():
        return launch_reduction(kets, bras, qubits)
    left, right = (_move_qubits_last(v, qubits).reshape(len(v), -1, 4) for v in (kets, bras))
    return left.swapaxes(1, 2) @ right.conj()


def launch_reduction(kets: Array, bras: Array, qubits: Sequence[int]) -> Array:
    from qklab.simulation.gpu.cuda import THREAD_COUNT, sum_outer_products

    n_qubits = kets.shape[1].bit_length() - 1
    part_bits = min(n_qubits - 2, (_PARTIAL_SUM_COUNT // len(kets)).bit_length())
    sums = get_namespace().empty((len(kets), 2**part_bits, 4, 4), complex)
    sizes = map(np.int64, (n_qubits, part_bits, 1 << qubits[0], 1 << qubits[1]))
    launch = sum_outer_products[-(-sums.size // THREAD_COUNT), THREAD_COUNT]
    launch(kets.ravel(), bras.ravel(), sums.ravel(), *sizes)
    return sums.sum(axis=1)


def compute_inner_products(left: Array, right: Array = None) -> Array:
    """Return ⟨leftᵢ|rightⱼ⟩. With no `right`, only the blocks of one triangle are multiplied."""
    xp = get_namespace()
    products = xp.empty((len(left), len(left if right is None else right)), complex)
    for start in range(0, len(left), _GRAM_BLOCK_ROWS):
        rows = slice(start, start + _GRAM_BLOCK_ROWS)
        block = left[rows].conj() @ (left[: rows.stop] if right is None else right).T
        products[rows, : block.shape[1]] = block
        if right is None and start:
            products[:start, rows] = block[:, :start].conj().T
    return products
