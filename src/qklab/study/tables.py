"""The tables that every study derives from its runs: predictions, summaries and comparisons."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from qklab.study.entries import Entry
from qklab.study.metrics import compute_score
from qklab.study.statistics import compare_predictions, summarize_predictions

PREDICTION_COLUMNS = ["row", "y_true", "y_score", "group"]
_ENTRY_COLUMNS = [
    *("method", "base", "label", "is_quantum", "is_own", "candidates", "trained"),
    *("control", "control_runs", "derived", "derived_from", "note"),
]


def score_detection(labels: np.ndarray, decisions: np.ndarray) -> dict[str, float]:
    """Return the scores of ranking rows by −`decisions`, and of flagging the negative ones."""
    scores = {name: compute_score(name, labels, -decisions) for name in ("ap", "auroc")}
    for name in ("f1", "precision", "recall", "false_alarms"):
        scores[name] = compute_score(name, labels, (decisions < 0).astype(int))
    return scores | {"anomaly_share": labels.mean()}


def expand_predictions(runs: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Return a row for each prediction, from runs with arrays in `row`, `y_true` and `y_score`.

    Each gets its run's `keys`, and its `group` if any run has one.
    """
    lengths = runs["row"].map(len).to_numpy(int)
    table = runs[list(keys)].astype({k: "category" for k in keys if runs[k].dtype.kind in "OT"})
    table = table.iloc[np.arange(len(runs)).repeat(lengths)].reset_index(drop=True)
    for name in runs.columns.intersection(PREDICTION_COLUMNS):
        if name == "group" and not runs[name].map(np.ndim).any():
            continue
        cells = zip(runs[name], lengths, strict=True)
        table[name] = np.concatenate([c if np.ndim(c) else [None] * n for c, n in cells] or [[]])
    return table


def summarize_metrics(
    predictions: pd.DataFrame, metrics: Iterable[str], by: Sequence[str]
) -> pd.DataFrame:
    """Return, for each group of `by`, `seeds` and each metric with its `_low` and `_high` bounds.

    A metric of flags, such as "recall", takes a positive `y_score` as the flag.
    """
    table = pd.DataFrame()
    for metric in dict.fromkeys(metrics):
        is_binary = metric in ("f1", "precision", "recall", "false_alarms")
        flags = {"y_score": (predictions["y_score"] > 0).astype(int)} if is_binary else {}
        summary = summarize_predictions(predictions.assign(**flags), metric, by)
        table[[*by, "seeds"]] = summary[[*by, "seeds"]]
        table[[metric, f"{metric}_low", f"{metric}_high"]] = summary[["score", "low", "high"]]
    return table


def compute_curves(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return each data set's and method's ROC and precision-recall curve, averaged over seeds.

    At each `efficiency`, the fraction of positive rows that is flagged, `rejection` is the fraction
    of the other rows that is not.
    """
    keys, steps, rows = ["dataset", "method"], np.arange(1, 21), []
    for (*names, _), run in predictions.groupby([*keys, "seed"], sort=False, observed=True):
        positive, other = (run["y_score"].to_numpy()[run["y_true"] == y] for y in (1, 0))
        thresholds = np.sort(positive)[-steps * len(positive) // 20, None]
        hits, false_alarms = ((scores >= thresholds).sum(axis=1) for scores in (positive, other))
        rates = steps / 20, 1 - false_alarms / len(other), hits / (hits + false_alarms)
        rows += [(*names, *point) for point in zip(*rates, strict=True)]
    table = pd.DataFrame(rows, columns=[*keys, "efficiency", "rejection", "precision"])
    return table.groupby([*keys, "efficiency"], sort=False, as_index=False).mean()


def describe_candidate(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a sweep's `candidate` as text, and the `setting` and `value` to plot it against."""
    varied = {name: value for name, value in values.items() if name != "C"}
    numbers = [value for value in varied.values() if type(value) in (int, float)]
    return {
        "setting": ", ".join(varied),
        "candidate": ", ".join(f"{name}={value}" for name, value in values.items()),
        "value": numbers[0] if len(numbers) == len(varied) == 1 else np.nan,
    }


def describe_entries(
    entries: Iterable[Entry], notes: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """Return `methods.csv`. `notes` are a grid's reasons why a derived control has no runs."""
    rows = []
    for entry in entries:
        method, derived = entry.method, getattr(entry.method, "derived", None)
        rows.append(
            (
                *(entry.name, entry.base, method.label),
                *(getattr(method, "is_quantum", False) and not derived, bool(method.reference)),
                *(method.candidate_count, getattr(method, "is_trained", False)),
                *(entry.control, entry.control_runs, derived, entry.derived_from),
                (notes or {}).get(entry.name),
            )
        )
    return pd.DataFrame(rows, columns=_ENTRY_COLUMNS)


def compare_with_controls(
    predictions: pd.DataFrame,
    methods: pd.DataFrame,
    metric: str,
    *,
    derived: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Return `compare_predictions` of each method in a table of `describe_entries` and its control.

    `control` is the control's name in `params.yaml`, and `control_runs` its name in the results.
    With `derived`, each quantum method is compared with its derived controls instead, and `control`
    is "unentangled" or "surrogate". `options` are arguments of `compare_predictions`.
    """
    column = options.get("column", "method")
    if derived:
        methods = methods.assign(control_runs=methods["method"], control=methods["derived"])
        methods = methods.assign(method=methods["derived_from"])
    names = predictions[column].unique()
    pairs = methods[methods["method"].isin(names) & methods["control_runs"].isin(names)]
    table = compare_predictions(
        predictions, zip(pairs["method"], pairs["control_runs"], strict=True), metric, **options
    )
    details = pairs.set_index(["method", "control_runs"]).loc[
        list(zip(table[column], table["control"], strict=True))
    ]
    return table.assign(
        control=details["control"].to_numpy(),
        control_runs=table["control"],
        candidates=details["candidates"].to_numpy(),
        metric=metric,
    )
