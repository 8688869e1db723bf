"""Rare categories, hours and combinations, from tables of counts.

As one-hot columns in a kernel, unrelated categories would add distance to every row and mask the
numeric anomalies. A table of counts contributes only where a cell is rarer than expected.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, combinations, islice, product
from math import comb, prod
from typing import Self

import numpy as np
from scipy.ndimage import convolve1d

_BIN_COUNT = 8
_MAX_TABLES, _MAX_TRIPLES = 5000, 500
_MIN_ROWS_PER_TRIPLE_CELL = 10
_MAX_COUNTED_VALUES = 10**8
_HOUR_WINDOW = np.array([1, 2, 3, 2, 1]) / 3
# A cell scores at most this over the fraction of training rows that are as rare: in its own table,
# and in any table. The numeric score, too, is 1 at a tail of 5%.
_TABLE_TAIL, _JOINT_TAIL = 0.05, 0.15
_MIN_TABLE_SCORE = 0.5


@dataclass(frozen=True)
class Table:
    """The score of each combination of codes of `variables`. Index −1, a missing value, has 0."""

    variables: np.ndarray
    scores: np.ndarray

    def get_scores(self, codes: np.ndarray) -> np.ndarray:
        return self.scores[tuple(codes[self.variables])]


@dataclass(frozen=True)
class ContingencyModel:
    """The variables are the coded columns, then the numeric ones cut at their row of `edges`."""

    edges: np.ndarray
    tables: list[Table]

    @classmethod
    def fit(
        cls, codes: np.ndarray, numbers: np.ndarray, code_counts: list[int], is_hour: list[bool]
    ) -> Self:
        """`codes` has shape (row, variable). Rows past the work limit are sampled at a stride."""
        sizes = code_counts + [_BIN_COUNT] * numbers.shape[1]
        groups = list(islice(_list_groups(sizes, len(code_counts), len(codes)), _MAX_TABLES))
        step = -(-len(codes) * len(groups) // _MAX_COUNTED_VALUES)
        codes, numbers = codes[::step], numbers[::step]
        edges = np.zeros((numbers.shape[1], _BIN_COUNT - 1))
        for index, column in enumerate(numbers.T):
            if len(values := column[~np.isnan(column)]):
                levels = np.arange(1, _BIN_COUNT) / _BIN_COUNT
                edges[index] = np.quantile(values, levels, method="lower")
        variables = cls(edges, [])._list_variables(codes, numbers)
        is_hour = is_hour + [False] * numbers.shape[1]
        tables, row_scores = [], np.zeros(len(codes))
        for group in groups:
            shape = [sizes[i] + 1 for i in group]
            cells = np.ravel_multi_index(tuple(variables[list(group)]), shape, mode="wrap")
            counts = np.bincount(cells, minlength=prod(shape)).reshape(shape)
            counts = counts[(slice(-1),) * len(group)]
            scores = _compute_cell_scores(counts, [is_hour[i] for i in group])
            if scores.max() > _MIN_TABLE_SCORE:
                scores = _limit_by_tail(scores, scores, counts, _TABLE_TAIL * len(codes))
                tables.append(Table(np.array(group), np.pad(scores, (0, 1))))
                np.maximum(row_scores, tables[-1].get_scores(variables), out=row_scores)
        tail = *np.unique(row_scores, return_counts=True), _JOINT_TAIL * len(codes)
        return cls(edges, [replace(t, scores=_limit_by_tail(t.scores, *tail)) for t in tables])

    def compute_scores(self, codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Return, with shape (row, variable), the largest score of a table with that variable."""
        variables = self._list_variables(codes, numbers)
        scores = np.zeros(variables.shape)
        for table in self.tables:
            scores[table.variables] = scores[table.variables].clip(table.get_scores(variables))
        return scores.T

    def _list_variables(self, codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        bins = [
            np.where(np.isnan(column), -1, edges.searchsorted(column))
            for edges, column in zip(self.edges, numbers.T, strict=True)
        ]
        return np.array([*codes.T, *bins], np.int8)


def _list_groups(sizes: list[int], coded_count: int, row_count: int) -> Iterator[tuple[int, ...]]:
    """Yield single coded variables, their pairs and triples, and their pairs with a number."""
    coded = range(coded_count)
    triples = combinations(coded, 3) if comb(coded_count, 3) <= _MAX_TRIPLES else ()
    return chain(
        combinations(coded, 1),
        combinations(coded, 2),
        (
            t
            for t in triples
            if prod(sizes[i] - 1 for i in t) * _MIN_ROWS_PER_TRIPLE_CELL <= row_count
        ),
        product(coded, range(coded_count, len(sizes))),
    )


def _compute_cell_scores(counts: np.ndarray, is_hour: list[bool]) -> np.ndarray:
    """Return expected / observed − 1, with an upper confidence limit as the observed count."""
    smoothed = counts.astype(float)
    for axis in np.flatnonzero(is_hour):
        smoothed = convolve1d(smoothed, _HOUR_WINDOW, axis, mode="wrap")
    # The count of the cell of a typical row, among the cells that differ in one variable.
    typical = reduce(
        np.minimum,
        [
            (smoothed**2).sum(axis, keepdims=True) / smoothed.sum(axis, keepdims=True).clip(1)
            for axis in range(counts.ndim)
        ],
    )
    expected = typical
    if counts.ndim > 1:
        # Independent variables expect the product of their marginals, and fully dependent ones
        # the typical count. Cramér's V, corrected for bias, interpolates.
        total, axes = max(smoothed.sum(), 1), set(range(counts.ndim))
        marginals = [smoothed.sum(tuple(axes - {axis}), keepdims=True) / total for axis in axes]
        independent = total * reduce(np.multiply, marginals)
        freedoms = [max(1, int(np.count_nonzero(marginal)) - 1) for marginal in marginals]
        chi_square = ((smoothed - independent) ** 2 / independent.clip(1)).sum()
        strength = np.clip((chi_square - prod(freedoms)) / total / min(freedoms), 0, 1) ** 0.5
        expected = np.minimum(typical, independent ** (1 - strength) * typical**strength)
    others = (smoothed - 1).clip(0)  # a training row does not count for itself
    return (expected / (others + 2 * np.sqrt(others + 1) + 1) - 1).clip(0)


def _limit_by_tail(
    scores: np.ndarray, training_scores: np.ndarray, counts: np.ndarray, numerator: float
) -> np.ndarray:
    """Return min(score, numerator / the number of training rows with at least that score)."""
    order = np.argsort(training_scores, axis=None)
    tail_counts = np.append(counts.ravel()[order][::-1].cumsum()[::-1], 0)
    ranks = training_scores.ravel()[order].searchsorted(scores)
    return np.minimum(scores, numerator / tail_counts[ranks].clip(1))
