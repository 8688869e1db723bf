"""Overlaps of matrix product states.

Eight right states of similar size form a group along the SIMD axis, padded to common bonds, and
each left state is contracted with the whole group. Large states go to BLAS pair by pair.
"""

from typing import Any

import numpy as np

from qklab.simulation.mps.states import MatrixProductState
from qklab.simulation.program.lanes import (
    LANES,
    add_product,
    allocate_buffer,
    load_complex,
    splat,
    store_complex,
)
from qklab.utils.compilation import njit
from qklab.utils.threads import map_threads, run_strided

# Above this bond dimension, BLAS is faster.
_MAX_GROUPED_BOND = 24
# This many left states pass through this many of a group's tensors while those are in the cache.
_BLOCK_STATES, _BLOCK_QUBITS = 16, 32


def compute_overlaps(left: np.ndarray, right: np.ndarray | None) -> np.ndarray:
    """Return the estimates of |⟨leftᵢ|rightⱼ⟩|²; with no `right`, for `left` twice.

    The fidelity F of renormalized states overstates the overlap of a heavily truncated state with
    an accurate one by about 1/w, where w is the retained weight. So the estimate is

        F·(wᵢ·wⱼ + F·√((1 − wᵢ²)(1 − wⱼ²))),

    in which the discarded parts of two states are as similar as their retained parts. It is
    positive semidefinite, 1 for equal states, and within (1 − wᵢ) + (1 − wⱼ) of F.
    """
    fidelities = _compute_fidelities(left, right)
    left_weights, right_weights = (
        np.array([state.retained_weight for state in states])
        for states in (left, left if right is None else right)
    )
    factors = np.outer(np.sqrt(1 - left_weights**2), np.sqrt(1 - right_weights**2))
    factors *= fidelities
    factors += np.outer(left_weights, right_weights)
    factors *= fidelities
    return factors.clip(max=1, out=factors)


def _compute_fidelities(left: np.ndarray, right: np.ndarray | None) -> np.ndarray:
    is_symmetric, right = right is None, left if right is None else right
    columns = _sort_states(right)
    rows = columns if is_symmetric else np.arange(len(left))
    overlaps = np.empty((len(left), len(right)))
    grouped_count = sum(state.bonds.max() <= _MAX_GROUPED_BOND for state in right)
    if grouped_count and len(left):
        packed_left = _pack_states(left, rows)
        packed_right = packed_left if is_symmetric else _pack_states(right, columns[:grouped_count])
        work = 4 * len(left) * len(packed_right[1])
        arguments = *packed_left, *packed_right, grouped_count, is_symmetric, overlaps
        run_strided(_contract_groups, work, *arguments, max_threads=-(-grouped_count // LANES))

    def fill_column(position: int) -> None:
        column = columns[position]
        conjugates = [tensor.conj() for tensor in right[column].list_tensors()]
        for row in rows[position * is_symmetric :]:
            overlaps[row, column] = _contract_pair(left[row], conjugates)
            if is_symmetric:
                overlaps[column, row] = overlaps[row, column]

    map_threads(fill_column, range(grouped_count, len(right)))
    return overlaps


def _sort_states(states: np.ndarray) -> np.ndarray:
    """Return the indices by increasing size, with the states that cannot be grouped last."""
    keys = [(state.bonds.max() > _MAX_GROUPED_BOND, len(state.data)) for state in states]
    return np.array(sorted(range(len(states)), key=keys.__getitem__), np.int64)


def _pack_states(states: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, ...]:
    selected = states[indices]
    offsets = np.cumsum([0, *(len(state.data) for state in selected)])
    bonds = np.array([state.bonds for state in selected])
    return bonds, np.concatenate([state.data for state in selected]), offsets, indices


def _contract_pair(state: MatrixProductState, conjugates: list[np.ndarray]) -> float:
    environment = np.ones((1, 1), complex)
    for tensor, conjugate in zip(state.list_tensors(), conjugates, strict=True):
        product = environment.dot(tensor.reshape(len(tensor), -1)).reshape(-1, tensor.shape[2])
        environment = conjugate.reshape(-1, conjugate.shape[2]).T.dot(product)
    return abs(environment[0, 0]) ** 2


@njit(cache=True, nogil=True)
def _contract_groups(
    left_bonds: np.ndarray,
    left_data: np.ndarray,
    left_offsets: np.ndarray,
    rows: np.ndarray,
    right_bonds: np.ndarray,
    right_data: np.ndarray,
    right_offsets: np.ndarray,
    columns: np.ndarray,
    column_count: int,
    is_symmetric: bool,
    overlaps: np.ndarray,
    first: int,
    step: int,
) -> None:
    n_qubits, max_bond = left_bonds.shape[1] - 1, 1
    for bond in left_bonds.flat:
        max_bond = max(max_bond, bond)
    offsets = np.empty(_BLOCK_STATES, np.int64)
    for start in range(first * LANES, column_count, step * LANES):
        stop = min(start + LANES, column_count)
        bonds, starts, group = _pack_group(right_bonds, right_data, right_offsets, start, stop)
        size = 0  # of one environment, in complex entries
        for bond in bonds:
            size = max(size, max_bond * bond)
        environments, product = allocate_buffer(2 * size * _BLOCK_STATES), allocate_buffer(4 * size)
        for top in range(start if is_symmetric else 0, len(rows), _BLOCK_STATES):
            count = min(_BLOCK_STATES, len(rows) - top)
            for k in range(count):
                store_complex(environments, 2 * k * size, (splat(1.0), splat(0.0)))
                offsets[k] = left_offsets[top + k]
            for first_qubit in range(0, n_qubits, _BLOCK_QUBITS):
                for k in range(count):
                    heights = left_bonds[top + k]
                    for qubit in range(first_qubit, min(first_qubit + _BLOCK_QUBITS, n_qubits)):
                        height, next_height = heights[qubit], heights[qubit + 1]
                        width, next_width = bonds[qubit], bonds[qubit + 1]
                        layout = k * size, width, 1, starts[qubit], 0
                        shape = height, width, 2 * next_width
                        _multiply_matrices(environments, group, product, layout, shape)
                        layout = offsets[k], 1, next_height, 0, k * size
                        shape = next_height, 2 * height, next_width
                        _multiply_matrices(left_data, product, environments, layout, shape)
                        offsets[k] += 2 * height * next_height
            for k in range(count):
                for j in range(start, min(stop, top + k + 1) if is_symmetric else stop):
                    real = environments[2 * k * size, j - start]
                    imaginary = environments[2 * k * size + 1, j - start]
                    row, column = rows[top + k], columns[j]
                    overlaps[row, column] = real * real + imaginary * imaginary
                    if is_symmetric:
                        overlaps[column, row] = overlaps[row, column]


@njit(cache=True, nogil=True)
def _pack_group(
    bonds: np.ndarray, data: np.ndarray, offsets: np.ndarray, start: int, stop: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the common bonds of states `start:stop`, and the tensors' offsets and conjugates."""
    common, starts = np.zeros(bonds.shape[1], np.int64), np.zeros(bonds.shape[1], np.int64)
    for qubit in range(len(common)):
        for state in range(start, stop):
            common[qubit] = max(common[qubit], bonds[state, qubit])
        if qubit:
            starts[qubit] = starts[qubit - 1] + 2 * common[qubit - 1] * common[qubit]
    group, sources = allocate_buffer(2 * starts[-1]), offsets[start:stop].copy()
    for qubit in range(len(common) - 1):
        for index in range(starts[qubit], starts[qubit + 1]):
            store_complex(group, 2 * index, (splat(0.0), splat(0.0)))
        for lane in range(stop - start):
            for row in range(2 * bonds[start + lane, qubit]):
                for column in range(bonds[start + lane, qubit + 1]):
                    index = 2 * (starts[qubit] + row * common[qubit + 1] + column)
                    value = data[sources[lane]]
                    group[index, lane], group[index + 1, lane] = value.real, -value.imag
                    sources[lane] += 1
    return common, starts, group


@njit(cache=True, forceinline=True)
def _load_entry(array: np.ndarray, index: int) -> tuple[Any, Any]:
    """Return an entry of a buffer of lanes, or of a complex vector broadcast to all lanes."""
    if array.ndim == 1:
        value = array[np.uintp(index)]
        return splat(value.real), splat(value.imag)
    return load_complex(array, 2 * index)


@njit(cache=True, forceinline=True)
def _multiply_matrices(
    left: np.ndarray,
    right: np.ndarray,
    out: np.ndarray,
    layout: tuple[int, ...],
    shape: tuple[int, int, int],
) -> None:
    """Set out = left·right in each lane, by blocks of two rows that stay in registers.

    `layout` is the offset, row stride and column stride of `left`, then the offsets of `right` and
    `out`. `shape` is (rows, inner, columns).
    """
    offset, row_stride, inner_stride, right_offset, out_offset = layout
    row_count, inner_count, column_count = shape
    for top in range(0, row_count, 2):
        bottom = min(top + 1, row_count - 1)
        for column in range(column_count):
            upper = lower = splat(0.0), splat(0.0)
            for k in range(inner_count):
                value = _load_entry(right, right_offset + k * column_count + column)
                index = offset + k * inner_stride
                upper = add_product(upper, _load_entry(left, index + top * row_stride), value)
                lower = add_product(lower, _load_entry(left, index + bottom * row_stride), value)
            store_complex(out, 2 * (out_offset + top * column_count + column), upper)
            store_complex(out, 2 * (out_offset + bottom * column_count + column), lower)
