"""Intervals and paired comparisons. `docs/statistics.md` derives them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special, stats

from qklab.study.metrics import evaluate_metric, get_metric

type Controls = Mapping[str, str | Sequence[str]] | Iterable[tuple[str, str]]

SIGNIFICANCE_LEVEL = 0.05
_MIN_TRAINING_ODDS = 4  # training rows per test row in five-fold cross-validation
_STATISTICS = ["control", "seeds", "difference", "low", "high", "p_uncorrected"]


class _Run(NamedTuple):
    """One seed's score. `units` are the codes of each row's `group`, or else of its `row`."""

    score: float
    influences: np.ndarray
    rows: np.ndarray
    units: np.ndarray
    labels: np.ndarray
    is_cross_validated: bool


class _Estimate(NamedTuple):
    """A mean with Student's distribution, from `unit_count` independent observations."""

    mean: float
    error: float
    degrees: float
    unit_count: float

    @property
    def radius(self) -> float:
        return special.stdtrit(self.degrees, 1 - SIGNIFICANCE_LEVEL / 2) * self.error

    @property
    def unseen_fraction(self) -> float:
        """The largest fraction of a population that the sample may have missed entirely."""
        return 1 - (SIGNIFICANCE_LEVEL / 2) ** (1 / self.unit_count)

    def compute_tail(self, distance: float) -> float:
        """Return the probability that the mean's error exceeds `distance`."""
        return special.stdtr(self.degrees, -distance / max(self.error, 1e-150))


def _evaluate_runs(
    predictions: pd.DataFrame, metric: str, by: Sequence[str]
) -> Iterator[tuple[tuple, Any, _Run]]:
    """Yield the values of `by`, the seed and the evaluation of each run."""
    get_metric(metric)
    keys, unit = [*by, "seed"], "group" if "group" in predictions else "row"
    required = [*keys, "row", "y_true", "y_score"]
    if missing := [name for name in required if name not in predictions]:
        raise ValueError(f"predictions lacks the columns {missing}; it has {[*predictions]}.")
    if predictions[["seed", "row"]].isna().any(axis=None):
        raise ValueError("predictions has a missing value in the column 'seed' or 'row'.")
    rows, units = (pd.factorize(predictions[name])[0] for name in ("row", unit))
    folds = pd.factorize(predictions["fold"])[0] if "fold" in predictions else None
    units = np.where(units < 0, -1 - rows, units)  # a row with no group is its own unit
    row_names, y_true, y_score = (predictions[name].to_numpy() for name in required[-3:])
    codes = predictions.groupby(keys, sort=False, dropna=False).ngroup().to_numpy()
    order = np.argsort(codes * len(rows) + rows, kind="stable")
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    names = predictions[keys].iloc[order[starts]].astype(object)
    names = names.where(names.notna(), np.nan).to_numpy()  # one NaN object, equal as a dict key
    for name, indices in zip(names, np.split(order, starts[1:]), strict=False):
        try:
            if not np.diff(rows[indices]).all():
                raise ValueError("a `row` occurs twice. Add the column that differs to `by`.")
            evaluation = evaluate_metric(metric, y_true[indices], y_score[indices])
        except ValueError as error:
            raise ValueError(f"In the run {dict(zip(keys, name, strict=True))}, {error}") from None
        # A seed that tests the rows 0 to n − 1 may leave none out, and so trains on them too.
        is_whole_table = row_names[indices].max() == len(indices) - 1
        is_cross_validated = is_whole_table if folds is None else np.ptp(folds[indices]) > 0
        run = _Run(*evaluation, rows[indices], units[indices], y_true[indices], is_cross_validated)
        yield tuple(name[:-1]), name[-1], run


def _estimate_mean(runs: Sequence[_Run], metric: str, is_proportion: bool = False) -> _Estimate:
    """Return the mean score, whose variance is the sum of a test, a training and a seed term."""
    scores, seed_count = np.array([run.score for run in runs]), len(runs)
    units = pd.factorize(np.concatenate([run.units for run in runs]))[0]
    seeds = np.repeat(np.arange(seed_count), [len(run.units) for run in runs])
    cells, cell_keys = pd.factorize(units * seed_count + seeds)
    influences = np.bincount(cells, np.concatenate([run.influences for run in runs])) / seed_count
    counts, sums, squares = (np.bincount(cell_keys // seed_count, influences**k) for k in range(3))
    test_variance = sums @ sums

    # A unit whose influence changes between seeds depends on the training rows.
    is_repeated = counts > 1
    variation = ((counts * squares - sums**2) / np.maximum(counts - 1, 1))[is_repeated].sum()
    total = squares[is_repeated].sum()
    if variation > 1e-12 * total:
        instability = float(variation / total)
    else:  # It cannot be observed, so it gets its upper bound unless the split is fixed.
        instability = float(runs[0].is_cross_validated or counts.min() < seed_count)
    odds = max(seed_count / counts.mean() - 1, _MIN_TRAINING_ODDS)
    table_variance = test_variance * (1 + min(odds * instability, 1))

    seed_variance = max(scores.var(ddof=1) / seed_count - squares.sum(), 0) if seed_count > 1 else 0
    variance, unit_count = table_variance + seed_variance, len(counts)
    if get_metric(metric).task in ("detection", "binary") or metric == "balanced_accuracy":
        classes = pd.factorize(np.concatenate([run.labels for run in runs]))[0]
        unit_count = int(min(np.bincount(pd.unique(classes * len(counts) + units) // len(counts))))
    if np.sqrt(variance) <= 1e-12 * abs(scores).max():
        return _Estimate(scores.mean(), 0, 1, unit_count)
    # Satterthwaite's degrees of freedom are few where few units carry the variance. Wilson's
    # interval for a proportion already allows for that.
    concentration = 0 if is_proportion else float(np.sum(sums**4) / (test_variance**2 or 1) / 2)
    concentration = max(concentration, 1 / max(len(counts) - 1, 1))
    uncertainty = table_variance**2 * concentration + seed_variance**2 / max(seed_count - 1, 1)
    return _Estimate(scores.mean(), float(np.sqrt(variance)), variance**2 / uncertainty, unit_count)


def summarize_predictions(
    predictions: pd.DataFrame, metric: str, by: Sequence[str] = ("dataset", "method")
) -> pd.DataFrame:
    """Return the `score` of each group of `by`, with the 95% interval `low` to `high`.

    `predictions` is as in `compare_predictions`, and `score` is the mean over `seeds`.
    """
    groups: dict[tuple, list[_Run]] = {}
    for keys, _, run in _evaluate_runs(predictions, metric, by):
        groups.setdefault(keys, []).append(run)
    bounds, rows = get_metric(metric).bounds, []
    for keys, runs in groups.items():
        estimate = _estimate_mean(runs, metric, is_proportion=bounds == (0, 1))
        score = np.clip(estimate.mean, *bounds)
        low, high = score - estimate.radius, score + estimate.radius
        if bounds == (0, 1):
            # Wilson's interval, and at least the effect of a kind of row that was never drawn.
            weight = estimate.radius**2 / max(score * (1 - score), 1e-12)
            radius = np.hypot(estimate.radius, weight / 2)
            low, high = (score + weight / 2 + np.array([-radius, radius])) / (1 + weight)
            low = min(low, score - estimate.unseen_fraction * score)
            high = max(high, score + estimate.unseen_fraction * (1 - score))
        rows.append((*keys, len(runs), score, *np.clip([low, high], *bounds)))
    return pd.DataFrame(rows, columns=[*by, "seeds", "score", "low", "high"])


def _list_pairs(controls: Controls) -> list[tuple[str, str]]:
    items = controls.items() if isinstance(controls, Mapping) else controls
    pairs = [(name, c) for name, value in items for c in np.array(value, object, ndmin=1)]
    return list(dict.fromkeys(pairs))


def _subtract_runs(run: _Run, control: _Run, description: str) -> _Run:
    if not (np.array_equal(run.rows, control.rows) and np.array_equal(run.labels, control.labels)):
        raise ValueError(f"{description} differ in `row` or `y_true`, so they cannot be paired.")
    return _Run(run.score - control.score, run.influences - control.influences, *run[2:])


def _add_verdicts(table: pd.DataFrame, families: ArrayLike, sign: int = 1) -> pd.DataFrame:
    """Add `p_value`, by Holm's correction within each of `families`, and `verdict`."""
    p_values = table["p_uncorrected"].groupby(np.array(families)).transform(correct_p_values)
    direction = np.where(sign * table["difference"] > 0, "better", "worse")
    verdicts = np.where(p_values < SIGNIFICANCE_LEVEL, direction, "not shown")
    return table.assign(p_value=p_values, verdict=verdicts)


def compare_predictions(
    predictions: pd.DataFrame,
    controls: Controls,
    metric: str,
    by: Sequence[str] = ("dataset",),
    margin: float | None = None,
    column: str = "method",
    within: Sequence[str] = (),
) -> pd.DataFrame:
    """Return each method's mean difference in `metric` from each of its controls, with a verdict.

    Parameters
    ----------
    predictions : DataFrame
        The columns of `by`, `column`, `seed`, `row`, `y_true` and `y_score`. `row` is the index in
        the source table; fresh draws get distinct ones. Rows of an optional `group` are one
        observation. One seed's rows are scored together, also if they come from several folds,
        which an optional `fold` names.
    controls : mapping or list of pairs
        Maps a value of `column` to one control or a list. A pair is compared on its common seeds,
        in each group of `by` that has both.
    metric : str
        A name that `qklab.study.metrics.get_metric` accepts.
    by : sequence of str
        Each group of these columns is one family of Holm's correction.
    margin : float, optional
        The verdict is "equivalent" where the difference is shown to lie within ±`margin`.
    column : str
        The column whose values are compared.
    within : sequence of str
        Further columns, such as a training size, that separate comparisons inside one family.

    Returns
    -------
    DataFrame
        The columns of `compare_methods`. `difference` is the method's score minus the control's,
        so it is negative where a loss such as "rmse" is "better".

    Examples
    --------
    >>> y = np.arange(40) % 2
    >>> rows = pd.DataFrame({"dataset": "a", "seed": 0, "row": range(60, 100), "y_true": y})
    >>> both = [rows.assign(method="q", y_score=y), rows.assign(method="c", y_score=0)]
    >>> table = compare_predictions(pd.concat(both), {"q": "c"}, "accuracy")
    >>> table[["difference", "low", "high", "verdict"]].round(2).values.tolist()
    [[0.5, 0.34, 0.66, 'better']]
    """
    if margin is not None and not margin > 0:
        raise ValueError(f"margin must be positive or None, not {margin!r}.")
    groups: dict[tuple, dict[str, dict[Any, _Run]]] = {}
    for keys, seed, run in _evaluate_runs(predictions, metric, [*by, *within, column]):
        groups.setdefault(keys[:-1], {}).setdefault(keys[-1], {})[seed] = run
    pairs, width = _list_pairs(controls), np.ptp(get_metric(metric).bounds)
    rows, families, p_equivalence = [], [], []
    for keys, methods in groups.items():
        for name, control in pairs:
            differences = [
                _subtract_runs(run, methods[control][seed], f"{name!r} and {control!r} at {seed=}")
                for seed, run in methods.get(name, {}).items()
                if seed in methods.get(control, {})
            ]
            if not differences:
                continue
            estimate = _estimate_mean(differences, metric)
            mean, unseen = estimate.mean, estimate.unseen_fraction * (width == 1)
            radius = estimate.radius or unseen
            # No test of n observations has a smaller p-value than the sign test's, 2^(1 − n).
            p_value = max(2 * estimate.compute_tail(abs(mean)), 0.5 ** (estimate.unit_count - 1))
            interval = np.clip([mean - radius, mean + radius], -width, width)
            rows.append((*keys, name, control, len(differences), mean, *interval, p_value))
            families.append(keys[: len(by)])
            slack = (margin or 0) - abs(mean)
            p_equivalence.append(estimate.compute_tail(slack) if slack > max(radius, unseen) else 1)
    if pairs and groups and not rows:
        found = [*predictions[column].unique()]
        raise ValueError(f"No pair of controls={pairs} has a common seed; {column!r} has {found}.")
    table = pd.DataFrame(rows, columns=[*by, *within, column, *_STATISTICS])
    codes = pd.factorize(pd.Series(families, dtype=object))[0]
    table = _add_verdicts(table, codes, 1 if get_metric(metric).greater_is_better else -1)
    corrected = pd.Series(p_equivalence).groupby(codes).transform(correct_p_values)
    return table.assign(verdict=table["verdict"].mask(corrected < SIGNIFICANCE_LEVEL, "equivalent"))


def compare_methods(
    runs: pd.DataFrame,
    controls: Controls,
    by: Sequence[str] = ("dataset",),
    score: str = "ap",
    column: str = "method",
    independent: bool = False,
) -> pd.DataFrame:
    """Return each method's mean difference in `score` from its control, paired by seed.

    `runs` has one row for each value of `by`, `column` and `seed`. Seeds that resample one table
    are dependent, so they get no p-value and the `verdict` "not shown": use `compare_predictions`.
    With `independent=True`, for seeds that share no data, the paired t-test gives "better" or
    "worse" where `p_value`, after Holm's correction within a group of `by`, is below 0.05.

    Examples
    --------
    >>> runs = pd.DataFrame({"dataset": "a", "method": [*"qqqccc"], "seed": [0, 1, 2] * 2})
    >>> runs["ap"] = [0.61, 0.72, 0.50, 0.51, 0.61, 0.41]
    >>> table = compare_methods(runs, {"q": "c"}, independent=True)
    >>> table[["difference", "verdict"]].round(2).values.tolist()
    [[0.1, 'better']]
    """
    rows, families, pairs = [], [], _list_pairs(controls)
    for family, (keys, group) in enumerate(runs.groupby(list(by), sort=False)):
        scores = group.pivot(index="seed", columns=column, values=score)
        for name, control in pairs:
            if name in scores and control in scores:
                paired = (scores[name] - scores[control]).dropna()
                summary = len(paired), paired.mean(), *compute_interval(paired)
                p_value = compute_p_value(paired) if independent else np.nan
                rows.append((*keys, name, control, *summary, p_value))
                families.append(family)
    return _add_verdicts(pd.DataFrame(rows, columns=[*by, column, *_STATISTICS]), families)


def compute_interval(
    values: ArrayLike, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> tuple[float, float]:
    """Return Student's 95% interval for the mean, within `bounds`; NaN for fewer than two values.

    Examples
    --------
    >>> np.round(compute_interval([1, 2, 3]), 3).tolist()
    [-0.484, 4.484]
    """
    sample = np.asarray(values, float)
    if len(sample) < 2:
        return np.nan, np.nan
    radius = stats.t.isf(SIGNIFICANCE_LEVEL / 2, len(sample) - 1) * sample.std(ddof=1)
    low, high = np.clip(sample.mean() + np.array([-radius, radius]) / len(sample) ** 0.5, *bounds)
    return float(low), float(high)


def compute_p_value(differences: ArrayLike) -> float:
    """Return the two-sided p-value of the paired t-test; NaN for fewer than two differences.

    Differences that do not vary give no estimate of the error, so their p-value is 1.
    """
    sample = np.asarray(differences, float)
    if len(sample) < 2:
        return np.nan
    return 1.0 if np.ptp(sample) < 1e-12 else float(stats.ttest_1samp(sample, 0).pvalue)


def correct_p_values(p_values: ArrayLike) -> np.ndarray:
    """Return Holm's adjusted p-values: the running maximum of (m − i)·p₍ᵢ₎, at most 1.

    NaN entries stay NaN and do not count towards m.

    Examples
    --------
    >>> correct_p_values([0.04, 0.01, 0.03]).round(2).tolist()
    [0.06, 0.03, 0.06]
    """
    values = np.array(p_values, float)
    order = np.argsort(values)[: np.isfinite(values).sum()]
    values[order] = np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return values


def summarize_scores(
    runs: pd.DataFrame,
    by: Sequence[str],
    scores: Sequence[str],
    bounds: tuple[float, float] = (-np.inf, np.inf),
) -> pd.DataFrame:
    """Return, for each group of `by`, each score's mean, and `_low` and `_high` over seeds."""
    groups = runs.groupby(list(by), sort=False)
    summary = groups[list(scores)].mean()
    for score in scores:
        intervals = [compute_interval(values, bounds) for _, values in groups[score]]
        summary[[f"{score}_low", f"{score}_high"]] = np.reshape(intervals, (-1, 2))
    return summary.reset_index()


def fit_slopes(runs: pd.DataFrame, x: str, y: str) -> list[float]:
    """Return, for each seed, the slope of log y against log x."""
    return [
        np.polyfit(np.log(rows[x]), np.log(rows[y]), 1)[0]
        for _, rows in runs[runs[y] > 0].groupby("seed")
        if rows[x].nunique() > 1
    ]
