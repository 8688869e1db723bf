"""Batched operations on statevectors of shape (row, amplitude), for NumPy or CuPy arrays."""

import numpy as np

from qklab.simulation.gpu.arrays import Array, get_namespace, has_gpu

PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_GROUP_QUBITS = 5
_GRAM_BLOCK_ROWS = 512


def multiply_gates(left: Array, right: Array) -> Array:
    """Multiply stacks of 2 × 2 matrices, for which `matmul` has more overhead than work."""
    return left[..., :1] * right[..., :1, :] + left[..., 1:] * right[..., 1:, :]


def invert_gates(gates: Array) -> Array:
    return gates.conj().swapaxes(-1, -2)


def build_product_states(vectors: Array, out: Array = None) -> Array:
    """Return the Kronecker product of one-qubit states of shape (row, qubit, 2)."""
    xp, (row_count, n_qubits, _) = get_namespace(), vectors.shape
    if n_qubits == 1:
        return xp.positive(vectors[:, 0], out=out)
    low, high = map(build_product_states, xp.split(vectors, [n_qubits // 2], axis=1))
    target = None if out is None else out.reshape(row_count, high.shape[1], -1)
    return xp.multiply(high[:, :, None], low[:, None], out=target).reshape(row_count, -1)


def apply_gate(states: Array, gate: Array, qubit: int) -> Array:
    """Return the states after each row's own matrix, of shape (row, 2, 2), on `qubit`."""
    pairs, columns = states.reshape(len(states), -1, 2, 2**qubit), gate[:, None]
    result = columns[..., :1] * pairs[:, :, :1] + columns[..., 1:] * pairs[:, :, 1:]
    return result.reshape(states.shape)


def apply_layer(states: Array, gates: Array, angles: Array = None) -> None:
    """Apply in place `gates` (row, qubit, 2, 2), then exp(i·angles). Either may be `None`."""
    if gates is None and angles is None:
        return
    if has_gpu():
        from qklab.simulation.gpu.tiles import apply_layer_in_tiles

        apply_layer_in_tiles(states, gates, angles)
        return
    for qubit in range(0 if gates is None else gates.shape[1]):
        states[:] = apply_gate(states, gates[:, qubit], qubit)
    if angles is not None:
        states *= np.exp(1j * angles)


def apply_matrix(states: Array, matrix: Array, qubits: tuple[int, ...]) -> Array:
    """Return the states after one constant matrix on `qubits`, the first of which is its bit 0."""
    xp, n_qubits = get_namespace(), states.shape[1].bit_length() - 1
    axes, last_axes = [n_qubits - qubit for qubit in qubits], range(-1, -1 - len(qubits), -1)
    tensor = xp.moveaxis(states.reshape(len(states), *[2] * n_qubits), axes, list(last_axes))
    product = (tensor.reshape(-1, len(matrix)) @ matrix.T).reshape(tensor.shape)
    return xp.ascontiguousarray(xp.moveaxis(product, list(last_axes), axes)).reshape(states.shape)


def reduce_to_qubits(kets: Array, bras: Array) -> Array:
    """Return the partial trace of |ket⟩⟨bra| on each qubit, of shape (row, qubit, 2, 2)."""
    xp, (row_count, size) = get_namespace(), kets.shape
    n_qubits, bras, reduced = size.bit_length() - 1, bras.conj(), []
    for first in range(0, n_qubits, _GROUP_QUBITS):
        width = min(_GROUP_QUBITS, n_qubits - first)
        left, right = (
            vectors.reshape(row_count, -1, 2**width, 2**first)
            .swapaxes(1, 2)
            .reshape(row_count, 2**width, -1)
            for vectors in (kets, bras)
        )
        group = left @ right.swapaxes(1, 2)
        for qubit in range(width):
            shape = 2 ** (width - qubit - 1), 2, 2**qubit
            reduced.append(xp.einsum("rhalhbl->rab", group.reshape(row_count, *shape, *shape)))
    return xp.stack(reduced, axis=1)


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
