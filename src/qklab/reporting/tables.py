"""The summary tables of each study, and writing them as CSV and LaTeX."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from qklab.reporting.claims import Finding, evaluate_claims
from qklab.reporting.formats import flatten_table, format_latex
from qklab.reporting.labels import TITLES, MethodStyles, get_dataset_title
from qklab.reporting.results import (
    COST_QUANTITIES,
    Estimate,
    Results,
    drop_max_rule,
    estimate_mean,
    remove_stale_outputs,
    select_axis,
    select_reference_comparisons,
)
from qklab.study.pipeline.results import write_table, write_text
from qklab.study.statistics import compare_methods, fit_slopes

type NamedTables = Iterator[tuple[str, pd.DataFrame]]

_HEADERS = {
    "dataset": "Data set",
    "group": "Sets",
    "n_train": "Rows",
    "n_features": "Features",
    "n_qubits": "Qubits",
    "control_runs": "Control",
    "p_value": "p (Holm)",
    "ap": "AP",
    "auroc": "AUROC",
    "lead": "Detector's lead",
}
_TITLED_COLUMNS = ["classifier", "condition", "experiment", "group", "metric", "scenario"]


def _present(table: pd.DataFrame, **styles: MethodStyles) -> pd.DataFrame:
    """Replace names by styles and titles, and column names by headers."""
    converters: dict[str, Callable] = dict.fromkeys(_TITLED_COLUMNS, lambda k: TITLES.get(k, k))
    converters |= {"dataset": get_dataset_title, **styles}
    columns = {n: table[n].map(convert) for n, convert in converters.items() if n in table}
    return table.assign(**columns).rename(
        columns=lambda n: _HEADERS.get(n) or n[0].upper() + n[1:].replace("_", " ")
    )


def _summarize(runs: pd.DataFrame, by: list[str], *scores: str) -> pd.DataFrame:
    """Return an `Estimate` over seeds of each score, for each group of `by`."""
    rows = [
        (*keys, *(estimate_mean(group[score]) for score in scores))
        for keys, group in runs.groupby(by, sort=False)
    ]
    return pd.DataFrame(rows, columns=[*by, *scores])


def _spread(runs: pd.DataFrame, by: list[str], headers: pd.Series, score: str) -> pd.DataFrame:
    """Return `_summarize` with a column for each value of `headers`."""
    cells = _summarize(runs.assign(header=headers), [*by, "header"], score)
    wide = cells.pivot(index=by, columns="header", values=score)[headers.unique()]
    return cells[by].drop_duplicates().merge(wide.reset_index())


def _combine_bounds(table: pd.DataFrame, mean: str, low: str, high: str) -> list[Estimate]:
    return [Estimate(*row) for row in table[[mean, low, high]].to_numpy(float)]


def _tabulate_comparisons(
    rows: pd.DataFrame, keys: list[str], **styles: MethodStyles
) -> pd.DataFrame:
    """The last of `keys` is the column that is compared."""
    table = rows[keys].assign(
        control_runs=rows.get("control_runs", rows["control"]),
        seeds=rows["seeds"],
        difference=_combine_bounds(rows, "difference", "low", "high"),
        p_value=rows["p_value"].astype(float),
        verdict=rows["verdict"],
    )
    return _present(table, control_runs=styles[keys[-1]], **styles)


def tabulate_findings(findings: list[Finding]) -> pd.DataFrame:
    rows = [
        (f.claim, f.dataset, f.verdict, m.label, m.estimate, m.rule, m.outcome)
        for f in findings
        for m in f.measurements
    ]
    columns = ["Claim", "Data set", "Verdict", "Quantity", "Mean", "Required", "Outcome"]
    return pd.DataFrame(rows, columns=columns)


def _tabulate_exponents(timings: pd.DataFrame) -> pd.DataFrame:
    """Return the slope of each log cost against log rows."""
    runs = drop_max_rule(select_axis(timings[timings["source"] == "table"], "n_train"))
    quantities = [name for name in COST_QUANTITIES if not name.endswith("shots")]
    rows = [
        (dataset, method, *(estimate_mean(fit_slopes(group, "n_train", q)) for q in quantities))
        for (dataset, method), group in runs.groupby(["dataset", "method"], sort=False)
        if group["n_train"].nunique() > 1
    ]
    headers = (TITLES[name].removesuffix(" (s)") for name in quantities)
    return pd.DataFrame(rows, columns=["dataset", "method", *headers])


def _tabulate_wide_runs(wide: pd.DataFrame) -> NamedTables:
    keys = ["dataset", "n_features", "max_bond_dimension"]
    statistics = {
        "seeds": ("seed", "nunique"),
        "median bond": ("median_bond_dimension", lambda bonds: round(bonds.median())),
        "bound, normal rows": ("median_error_normal", "median"),
        "bound, anomalies": ("median_error_anomaly", "median"),
        "largest bound": ("truncation_error", lambda bounds: float(bounds.max())),
    }
    table = wide.groupby(keys, sort=False).agg(**statistics).reset_index()
    yield "wide_runs", table.assign(ap=_summarize(wide, keys, "ap")["ap"])
    doubled = wide.dropna(subset="ap_doubled").astype({"max_bond_dimension_doubled": int})
    headers = {
        "ap": "ap",
        "max_bond_dimension_doubled": "doubled bond",
        "ap_doubled": "AP at doubled bond",
        "rank_correlation": "rank correlation",
    }
    floats = dict.fromkeys(["ap", "ap_doubled", "rank_correlation"], float)
    table = doubled.astype(floats)[[*keys[:2], "seed", keys[2], *headers]]
    yield "doubled_bond", table.rename(columns=headers)


def _tabulate_anomaly(results: Results) -> NamedTables:
    style = results.get_styles("anomaly")
    runs, timings = results.read("anomaly/runs"), results.read("anomaly/timings")
    comparisons = runs[["dataset"]].drop_duplicates().merge(results.read("anomaly/comparisons"))
    keys = ["dataset", "method"]
    yield "anomaly_comparisons", _tabulate_comparisons(comparisons, keys, method=style)
    shape = ["dataset", "n_train", "n_features", "method"]
    widest = runs["n_features"] == runs.groupby("dataset")["n_features"].transform("max")
    shown = runs[
        runs["central"] | (widest & runs.index.isin(select_axis(runs, "n_features").index))
    ]
    scores = _summarize(shown, shape, "ap", "auroc").sort_values(shape[:3], kind="stable")
    yield "anomaly_ap", _present(scores, method=style)
    central = drop_max_rule(timings[timings["central"] & (timings["source"] == "table")])
    costs = central.groupby(keys, sort=False)[["n_qubits", "circuits", "shots"]].mean()
    seconds = central.eval("train_seconds + test_seconds").groupby([central[k] for k in keys])
    costs = costs.round().astype(int).assign(**{"simulator time (s)": seconds.mean()})
    yield "anomaly_cost", _present(costs.reset_index(), method=style)
    yield "cost_exponents", _present(_tabulate_exponents(timings), method=style)
    if len(wide := results.read("anomaly/wide")):
        yield from ((name, _present(table)) for name, table in _tabulate_wide_runs(wide))


def _tabulate_noise(results: Results) -> NamedTables:
    style, errors = results.get_styles("noise"), results.read("noise/error")
    errors = errors[errors["total_shots"] == errors["total_shots"].max()]
    table = _spread(errors, ["method"], errors["n_qubits"].map("{} qubits".format), "error")
    yield "kernel_error", _present(table, method=style)


def _tabulate_adaptation(results: Results) -> NamedTables:
    styles = {column: results.get_styles("adaptation", column) for column in ("method", "kernel")}
    runs, keys = results.read("adaptation/runs"), ["dataset", "kernel", "method"]
    table = _spread(runs, keys, runs["classifier"].map(TITLES), "accuracy")
    yield "adaptation_accuracy", _present(table, **styles)
    methods = results.read("adaptation/comparisons")
    kernels = results.read("adaptation/kernel_comparisons")
    comparisons = {
        "adaptation_comparisons": (select_reference_comparisons(methods), ["kernel", "method"]),
        "adaptation_comparisons_all": (methods, ["kernel", "classifier", "method"]),
        "kernel_comparisons": (
            kernels.query("method == 'tca' and classifier == 'knn'"),
            ["kernel"],
        ),
        "kernel_comparisons_all": (kernels, ["method", "classifier", "kernel"]),
    }
    for name, (rows, keys) in comparisons.items():
        yield name, _tabulate_comparisons(rows, ["dataset", *keys], **styles)
    published = results.read("adaptation/published")
    if len(published):
        table = published.pivot_table("accuracy", "method", "benchmark", sort=False).reset_index()
        yield "adaptation_benchmarks", _present(table, **styles)


def _tabulate_benchmark(results: Results) -> NamedTables:
    style, summary = results.get_styles("benchmark"), results.read("benchmark/summary")
    summary = summary.sort_values("group", key=lambda g: g.map(list(TITLES).index), kind="stable")
    table = summary[["group", "condition", "method", "ap"]].assign(
        lead=_combine_bounds(summary, "lead", "lead_low", "lead_high"),
        sets_won=[f"{won} of {total}" for won, total in summary[["sets_won", "sets"]].to_numpy()],
    )
    table.loc[table["method"] == "detector", ["lead", "sets_won"]] = np.nan, ""
    yield "detector_ap", _present(table, method=style)
    runs, keys = results.read("benchmark/runs"), ["condition", "dataset", "method"]
    controls = {method: "detector" for method in runs["method"].unique() if method != "detector"}
    rows = compare_methods(runs, controls, ["group", *keys[:2]])
    yield "detector_comparisons", _tabulate_comparisons(rows, ["group", *keys], method=style)
    if len(rows := results.read("benchmark/comparisons")):
        yield "benchmark_comparisons", _tabulate_comparisons(rows, keys, method=style)
    table = _summarize(
        results.read("benchmark/shift"), ["scenario", "method"], "ap", "false_alarms"
    )
    yield "shift_ap", _present(table, method=style)


def _tabulate_training(results: Results) -> NamedTables:
    style, keys = results.get_styles("training"), ["experiment", "dataset"]
    runs, comparisons = results.read("training/runs"), results.read("training/comparisons")
    headers = runs["method"].map(lambda method: style(method).label)
    yield "training_scores", _present(_spread(runs, [*keys, "metric"], headers, "score"))
    rows = runs[keys].drop_duplicates().merge(comparisons)
    yield "training_comparisons", _tabulate_comparisons(rows, [*keys, "method"], method=style)
    weights = results.read("training/parameters").query("~parameter.str.startswith('scale_')")
    table = _summarize(weights, [*keys, "method", "parameter", "initial"], "trained")
    yield "training_weights", _present(table.astype({"initial": float}), method=style)


_TABULATORS = {
    "anomaly": _tabulate_anomaly,
    "noise": _tabulate_noise,
    "adaptation": _tabulate_adaptation,
    "benchmark": _tabulate_benchmark,
    "training": _tabulate_training,
}


def build_tables(results: Results) -> dict[str, pd.DataFrame]:
    """Return every table that has a row, by name."""
    tables = {"claims": tabulate_findings(evaluate_claims(results))}
    for study in filter(results.has_study, _TABULATORS):
        tables.update(_TABULATORS[study](results))
    return {name: table for name, table in tables.items() if len(table)}


def write_tables(results: Results) -> dict[str, pd.DataFrame]:
    """Write `build_tables` to `tables/` as CSV and LaTeX, and return them."""
    tables, directory = build_tables(results), results.directory / "tables"
    for name, table in tables.items():
        write_table(flatten_table(table), directory / f"{name}.csv")
        write_text(format_latex(table), directory / f"{name}.tex")
    remove_stale_outputs(directory, tables, (".csv", ".tex"))
    return tables
