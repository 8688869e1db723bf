"""Confidence intervals and paired comparisons over seeds."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

SIGNIFICANCE_LEVEL = 0.05
_STATISTICS = ["seeds", "difference", "low", "high", "p_uncorrected"]


def compute_interval(values: ArrayLike) -> tuple[float, float]:
    """Return Student's 95% interval for the mean, x̄ ± t·s/√n; NaN for fewer than two values.

    Examples
    --------
    >>> np.round(compute_interval([1, 2, 3]), 3).tolist()
    [-0.484, 4.484]
    """
    sample = np.asarray(values, float)
    if len(sample) < 2:
        return np.nan, np.nan
    standard_error = sample.std(ddof=1) / np.sqrt(len(sample))
    quantiles = np.array(stats.t.interval(1 - SIGNIFICANCE_LEVEL, len(sample) - 1))
    low, high = sample.mean() + standard_error * quantiles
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


def compare_methods(
    runs: pd.DataFrame,
    controls: Mapping[str, str],
    by: Sequence[str] = ("dataset",),
    score: str = "ap",
    column: str = "method",
) -> pd.DataFrame:
    """Return each method's mean difference in `score` from its control, paired by seed.

    `runs` has one row for each value of `by`, `column` and `seed`, and `controls` maps a value of
    `column` to its control. Each group of `by` is one family of Holm's correction. The `verdict`
    is "better" or "worse" where the corrected `p_value` is below 0.05, and else "not shown".

    Examples
    --------
    >>> runs = pd.DataFrame({"dataset": "a", "method": [*"qqqccc"], "seed": [0, 1, 2] * 2})
    >>> runs["ap"] = [0.61, 0.72, 0.50, 0.51, 0.61, 0.41]
    >>> compare_methods(runs, {"q": "c"})[["difference", "verdict"]].round(2).values.tolist()
    [[0.1, 'better']]
    """
    rows = []
    for keys, group in runs.groupby(list(by), sort=False):
        scores = group.pivot(index="seed", columns=column, values=score)
        family = []
        for name, control in controls.items():
            if name in scores and control in scores:
                paired = (scores[name] - scores[control]).dropna()
                summary = len(paired), paired.mean(), *compute_interval(paired)
                family.append((*keys, name, control, *summary, compute_p_value(paired)))
        corrected = correct_p_values([row[-1] for row in family])
        rows += [(*row, p_value) for row, p_value in zip(family, corrected, strict=True)]
    table = pd.DataFrame(rows, columns=[*by, column, "control", *_STATISTICS, "p_value"])
    direction = np.where(table["difference"] > 0, "better", "worse")
    is_significant = table["p_value"] < SIGNIFICANCE_LEVEL
    return table.assign(verdict=np.where(is_significant, direction, "not shown"))


def summarize_scores(runs: pd.DataFrame, by: Sequence[str], scores: Sequence[str]) -> pd.DataFrame:
    """Return, for each group of `by`, each score's mean and its `_low` and `_high` bounds."""
    groups = runs.groupby(list(by), sort=False)
    summary = groups[list(scores)].mean()
    for score in scores:
        bounds = [compute_interval(values) for _, values in groups[score]]
        summary[[f"{score}_low", f"{score}_high"]] = np.reshape(bounds, (-1, 2))
    return summary.reset_index()


def fit_slopes(runs: pd.DataFrame, x: str, y: str) -> list[float]:
    """Return, for each seed, the slope of log y against log x."""
    return [
        np.polyfit(np.log(rows[x]), np.log(rows[y]), 1)[0]
        for _, rows in runs[runs[y] > 0].groupby("seed")
        if rows[x].nunique() > 1
    ]
