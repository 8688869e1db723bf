"""Signed amplitudes of a real state, from counts. The Z basis alone gives only magnitudes."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.special import ndtr

from qklab.circuits.phase_estimation import pad_rows

# Counts in `build_pair_basis(mask)`, given the mask and the fraction of the shots to spend on it.
CountsFunction = Callable[[int, float], np.ndarray]


def compute_pair_probabilities(factor: np.ndarray, mask: int) -> np.ndarray:
    """Return the distribution that `build_pair_basis(mask)` gives on the state ρ ∝ FF†."""
    factor = pad_rows(factor)
    if mask:
        low, high, partner = _list_pairs(len(factor), mask)
        factor[low], factor[high] = factor[low] + factor[partner], factor[low] - factor[partner]
    weights = np.einsum("ij,ij->i", factor, factor.conj()).real
    return weights / weights.sum()


def reconstruct_state(counts: CountsFunction, n_qubits: int) -> tuple[np.ndarray, float]:
    """Return the state, up to its sign, and an estimate of its error in radians.

    Half of the shots give the magnitudes, and half give the relative signs of entries that
    differ in one bit. Signs propagate from the largest entry along the most significant links.
    Where a large entry's sign stays uncertain, another basis links it to the largest entry.
    """
    z_counts = counts(0, 0.5)
    magnitudes = np.sqrt(z_counts / z_counts.sum())
    largest = int(magnitudes.argmax())
    shot_variance = len(z_counts) / (2 * z_counts.sum())
    links: dict[int, tuple[np.ndarray, ...]] = {}
    masks = [2**qubit for qubit in range(n_qubits)]
    while masks:
        links |= {
            mask: _estimate_links(counts(mask, 0.5 / n_qubits), mask, magnitudes) for mask in masks
        }
        first, second, products, z_scores = map(np.concatenate, zip(*links.values(), strict=True))
        signs, flip_probabilities = _propagate_signs(first, second, products, z_scores, largest)
        sign_variances = 4 * magnitudes**2 * flip_probabilities
        uncertain = np.argsort(-sign_variances)[: np.count_nonzero(sign_variances)]
        unmeasured = [mask for mask in (uncertain ^ largest).tolist() if mask not in links]
        masks = unmeasured[:1] if sign_variances.sum() > 2 * max(shot_variance, 1e-12) else []
    state = signs * magnitudes
    # A mixed or noisy state interferes less than a pure state with these magnitudes.
    expected_products = state[first] * state[second]
    visibility = (
        products @ expected_products / (expected_products @ expected_products)
        if expected_products.any()
        else 1.0
    )
    sensitivity = min(1 - np.sum(state**4), len(state) * (expected_products @ expected_products))
    impurity = max(0, 1 - visibility) ** 2 * max(0, sensitivity)
    return state, float(np.sqrt(shot_variance + sign_variances.sum() + impurity))


def _list_pairs(size: int, mask: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    pivot = mask & -mask
    low = np.flatnonzero(np.arange(size) & pivot == 0)
    return low, low + pivot, low ^ mask


def _estimate_links(
    counts: np.ndarray, mask: int, magnitudes: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return each pair of entries, the estimate of their product, and its z-score."""
    low, high, partner = _list_pairs(len(counts), mask)
    frequencies = counts / counts.sum()
    products = (frequencies[low] - frequencies[high]) / 2
    errors = np.sqrt(np.maximum(counts[low] + counts[high], 1)) / (2 * counts.sum())
    # Noise inflates some of the many weak links, so the magnitudes bound each one.
    strength = np.minimum(np.abs(products), magnitudes[low] * magnitudes[partner])
    return low, partner, products, strength / errors


def _propagate_signs(
    first: np.ndarray, second: np.ndarray, products: np.ndarray, z_scores: np.ndarray, root: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each entry's sign along the maximum spanning tree, and its error probability."""
    size = second.max() + 1
    ends = first.astype(np.int32), second.astype(np.int32)  # as SciPy's graph routines take them
    graph = coo_array((-z_scores - 1e-30, ends), shape=(size, size))
    order, parents = breadth_first_order(minimum_spanning_tree(graph), root, directed=False)
    rows, columns = np.append(first, second), np.append(second, first)
    signed = np.tile(np.copysign(z_scores, products), 2)
    steps = csr_array((signed, (rows, columns)))[order[1:], parents[order[1:]]]
    signs, min_z_scores = np.ones(size), np.full(size, np.inf)
    for entry, step in zip(order[1:].tolist(), steps.tolist(), strict=True):
        signs[entry] = signs[parents[entry]] * (1 if step >= 0 else -1)
        min_z_scores[entry] = min(min_z_scores[parents[entry]], abs(step))
    return signs, ndtr(-min_z_scores)
