"""Named scores of held-out predictions, each with every row's influence on it.

A row's influence is the score minus the score without that row, in closed form for all rows.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc

type Evaluation = tuple[float, np.ndarray]


@dataclass(frozen=True)
class Metric:
    """`evaluate(y_true, y_score)` returns the score and the influences, of shape (n_rows,).

    For the `task` "detection", the label 1 is positive and `y_score` ranks the rows. For
    "binary", "classification" and "regression", `y_score` is the prediction.
    """

    evaluate: Callable[[np.ndarray, np.ndarray], Evaluation]
    task: str
    bounds: tuple[float, float] = (0, 1)
    greater_is_better: bool = True


def _evaluate_ratio(numerators: np.ndarray, denominators: ArrayLike = 1) -> Evaluation:
    """Σ numerators / Σ denominators, which is 0 for a zero denominator as in scikit-learn."""
    weights = np.full(len(numerators), denominators, float)
    total = weights.sum()
    score, remaining = numerators.sum() / (total or np.inf), total - weights
    return score, (numerators - score * weights) / np.where(remaining > 0, remaining, np.inf)


def _count_by_threshold(y: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each row's threshold index, highest first, and each threshold's class counts."""
    _, indices, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    positives = np.bincount(indices, y)
    return indices, positives, counts - positives


def _evaluate_average_precision(y: np.ndarray, scores: np.ndarray) -> Evaluation:
    indices, positives, negatives = _count_by_threshold(y, scores)
    hits, flagged = positives.cumsum(), (positives + negatives).cumsum()
    terms, remaining = positives * hits / flagged, np.maximum(flagged - 1, 1)
    # Removing a row changes the precision at its own threshold and at all lower ones.
    changes = np.array([hits, hits - 1]) * positives / remaining - terms
    totals = terms.sum() + changes[:, ::-1].cumsum(axis=1)[:, ::-1]
    totals[1] -= (hits - 1) / remaining
    score = terms.sum() / hits[-1]
    reduced = totals[y.astype(int), indices] / np.maximum(hits[-1] - y, 1)
    return score, np.where(hits[-1] > y, score - reduced, 0)


def _evaluate_auroc(y: np.ndarray, scores: np.ndarray) -> Evaluation:
    indices, positives, negatives = _count_by_threshold(y, scores)
    below = 1 - (negatives.cumsum() - negatives / 2) / negatives.sum()
    above = (positives.cumsum() - positives / 2) / positives.sum()
    score, influences = _evaluate_ratio(y * below[indices], y)
    return score, influences + _evaluate_ratio(~y * above[indices], ~y)[1]


def _evaluate_rejection(y: np.ndarray, scores: np.ndarray, efficiency: float) -> Evaluation:
    """1 − FPR at the highest threshold whose TPR is at least `efficiency`.

    The jackknife is inconsistent for a quantile, so a positive row's influence is that on Harrell
    and Davis's smooth estimate, a mean over all thresholds with weights from a beta distribution.
    """
    order = np.flatnonzero(y)[np.argsort(-scores[y], kind="stable")]
    count = len(order)
    threshold = scores[order[max(int(np.ceil(count * efficiency - 1e-9)) - 1, 0)]]
    score, influences = _evaluate_ratio(~y & (scores < threshold), ~y)
    rejections = np.searchsorted(np.sort(scores[~y]), scores[order]) / (~y).sum()
    shape = count * efficiency, count * (1 - efficiency)
    weights = np.diff(betainc(*shape, np.linspace(0, 1, count)))
    reduced = np.append(0, np.cumsum(weights * -np.diff(rejections)))  # up to a constant
    influences[order] = reduced.mean() - reduced
    return score, influences


def _evaluate_balanced_accuracy(y: np.ndarray, predicted: np.ndarray) -> Evaluation:
    recalls = [_evaluate_ratio((y == label) & (y == predicted), y == label) for label in set(y)]
    scores, influences = zip(*recalls, strict=True)
    return np.mean(scores), np.mean(influences, axis=0)


def _evaluate_rmse(y: np.ndarray, predicted: np.ndarray) -> Evaluation:
    mean, influences = _evaluate_ratio((y - predicted) ** 2)
    return np.sqrt(mean), np.sqrt(mean) - np.sqrt((mean - influences).clip(min=0))


def _evaluate_r2(y: np.ndarray, predicted: np.ndarray) -> Evaluation:
    errors, deviations = (y - predicted) ** 2, (y - y.mean()) ** 2
    ratio, influences = _evaluate_ratio(errors, deviations)
    return 1 - ratio, -influences


METRICS = {
    "ap": Metric(_evaluate_average_precision, "detection"),
    "auroc": Metric(_evaluate_auroc, "detection"),
    "f1": Metric(lambda y, p: _evaluate_ratio(2 * (y & p), 1 * y + p), "binary"),
    "precision": Metric(lambda y, p: _evaluate_ratio(y & p, p), "binary"),
    "recall": Metric(lambda y, p: _evaluate_ratio(y & p, y), "binary"),
    "false_alarms": Metric(lambda y, p: _evaluate_ratio(~y & p, ~y), "binary", (0, 1), False),
    "accuracy": Metric(lambda y, p: _evaluate_ratio(y == p), "classification"),
    "balanced_accuracy": Metric(_evaluate_balanced_accuracy, "classification"),
    "r2": Metric(_evaluate_r2, "regression", (-np.inf, 1)),
    "rmse": Metric(_evaluate_rmse, "regression", (0, np.inf), False),
    "mae": Metric(lambda y, p: _evaluate_ratio(abs(y - p)), "regression", (0, np.inf), False),
}


def get_metric(name: str) -> Metric:
    """Return an entry of `METRICS`, or for "rejection@0.9" the rejection at that efficiency."""
    if name in METRICS:
        return METRICS[name]
    if match := re.fullmatch(r"rejection@(0?\.\d*[1-9]\d*)", str(name)):
        return Metric(partial(_evaluate_rejection, efficiency=float(match[1])), "detection")
    raise ValueError(
        f"metric={name!r} is not one of {', '.join(METRICS)}, or rejection@E with 0 < E < 1."
    )


def _convert_values(name: str, values: ArrayLike, kind: str) -> np.ndarray:
    """Return `values` as an array of the `kind` "binary", "classification" or else of numbers."""
    array = np.asarray(values)
    if (
        kind == "classification"
        and array.dtype.kind in "OU"
        and {*map(type, array.tolist())} == {str}
    ):
        return array
    try:
        array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} has a missing value or is not numeric: {error}.") from None
    is_valid, expected = np.isfinite(array), "finite"
    if kind == "binary":
        is_valid, expected = (
            (array == 1) | (array == (array == -1).any() * -1),
            "1, or else 0 or -1",
        )
    if not is_valid.all():
        raise ValueError(f"{name} must be {expected}, but has the value {array[~is_valid][0]}.")
    return array == 1 if kind == "binary" else array


def evaluate_metric(metric: str, y_true: ArrayLike, y_score: ArrayLike) -> Evaluation:
    """Validate one run's predictions, and return its score and each row's influence."""
    task = get_metric(metric).task
    y = _convert_values("y_true", y_true, "binary" if task == "detection" else task)
    scores = _convert_values("y_score", y_score, task)
    if y.ndim != 1 or y.shape != scores.shape or not len(y):
        raise ValueError(f"y_true {y.shape} and y_score {scores.shape} must have one shape (n,).")
    if (task == "detection" or metric == "r2") and y.min() == y.max():
        raise ValueError(f"metric={metric!r} is undefined where y_true is always {y[0]:g}.")
    if task == "classification":
        is_numeric = scores.dtype == float
        fractions = set(scores[scores != scores.round()]) if is_numeric else None
        if is_numeric != (y.dtype == float) or (fractions and not fractions <= set(y)):
            raise ValueError(f"metric={metric!r} needs labels like {y[:3]}, not {scores[:3]}.")
    return get_metric(metric).evaluate(y, scores)


def compute_score(metric: str, y_true: ArrayLike, y_score: ArrayLike) -> float:
    """Return the score `metric` of one run.

    Examples
    --------
    >>> compute_score("auroc", [0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    """
    return float(evaluate_metric(metric, y_true, y_score)[0])
