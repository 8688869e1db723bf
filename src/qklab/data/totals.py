"""Recognition of totals, subtotals and averages by their numbers."""

from collections.abc import Sequence

import numpy as np

_RELATIVE_TOLERANCE = 1e-3  # displayed values are rounded, so their sum differs from the total
_MAX_FOOTER_ROWS = 6


def find_summary_rows(columns: Sequence[np.ndarray]) -> list[int]:
    """Return the indices of the rows that summarize the other rows of the float `columns`.

    They are a first row of sums, a footer with sums, or subtotals with a grand total.

    >>> find_summary_rows([np.array([1.0, 2, 4, 7]), np.array([5.0, 5, 5, 15])])
    [3]
    """
    row_count = len(columns[0])
    for end in range(row_count - 1, max(row_count - _MAX_FOOTER_ROWS - 1, 2), -1):
        footer = range(end, row_count)
        is_total = [_is_total(columns, index, slice(end)) for index in footer]
        others = (index for index, is_sum in zip(footer, is_total, strict=True) if not is_sum)
        if any(is_total) and all(_is_statistic(columns, index, slice(end)) for index in others):
            return list(footer)
    if _is_total(columns, 0, slice(1, None)):
        return [0]
    return _find_subtotals(columns)


def _is_close(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.abs(actual - expected) <= _RELATIVE_TOLERANCE * np.abs(expected)


def _is_total(columns: Sequence[np.ndarray], index: int, rows: slice, factor: int = 1) -> bool:
    """Return whether `rows` sum to `factor` times row `index`.

    One sum suffices if it is far outside its column's range. Otherwise most of the row's
    nonzero numbers must be sums.
    """
    number_count = sum_count = 0
    for values in columns:
        total, terms = factor * values[index], values[rows]
        if not np.isfinite(total) or total == 0:
            continue
        number_count += 1
        if not _is_close(terms.sum(where=np.isfinite(terms)), total):
            continue
        terms = terms[np.isfinite(terms) & (terms != 0)]
        if len(terms) >= 10 and abs(total) > 3 * np.abs(terms).max():
            return True
        sum_count += len(terms) >= 3 and total not in terms
    return 2 * sum_count > number_count


def _is_statistic(columns: Sequence[np.ndarray], index: int, rows: slice) -> bool:
    """Return whether row `index` holds one statistic of `rows`, which may be coarsely rounded."""
    pairs = [(v[index], v[rows][np.isfinite(v[rows])]) for v in columns if np.isfinite(v[index])]
    return any(
        all(
            abs(value - compute(terms)) <= 0.1 * terms.std() for value, terms in pairs if len(terms)
        )
        for compute in (np.mean, np.median, np.min, np.max, np.std, np.size)
    )


def _find_subtotals(columns: Sequence[np.ndarray]) -> list[int]:
    # With subtotals, the rows above the grand total sum to twice its value.
    if not _is_total(columns, -1, slice(-1), factor=2):
        return []
    summed = [v for v in columns if _is_close(np.nansum(v[:-1]), 2 * v[-1])]
    rows = np.nan_to_num(np.column_stack(summed))
    indices, running_sum, start = [], np.zeros(len(summed)), 0
    for index, row in enumerate(rows[:-1]):
        if index > start and row.any() and _is_close(running_sum, row).all():
            indices.append(index)
            running_sum, start = np.zeros(len(summed)), index + 1
        else:
            running_sum += row
    return [*indices, len(rows) - 1] if start == len(rows) - 1 else []
