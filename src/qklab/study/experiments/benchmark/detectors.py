"""The detector against the paper's ensembles, classical baselines and users' methods."""

import time
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from sklearn.preprocessing import StandardScaler

from qklab.study.config.anomaly import Subsampling
from qklab.study.config.controls import Entry, list_entries
from qklab.study.config.method import Method
from qklab.study.config.params import Study
from qklab.study.experiments.anomaly.splits import Split, preprocess_rows
from qklab.study.experiments.benchmark.datasets import draw_split, get_group, load_dataset
from qklab.study.experiments.incremental import run_incrementally
from qklab.study.experiments.methods import build_model, name_errors
from qklab.study.experiments.outputs import Tables, compare_with_controls, describe_entries
from qklab.study.experiments.scores import compute_detection_scores
from qklab.study.pipeline.grid import Rows
from qklab.study.statistics import compute_interval
from qklab.tabular.detection.detector import AnomalyDetector
from qklab.utils.cost import metered

# The share of anomalies among the training rows.
CONDITIONS = {"clean": 0.0, "contaminated": 0.05}
_PAPER_SCALE, _NU = 0.1, 0.1


@dataclass(frozen=True)
class Task:
    """A method on the leading `n_components` principal components, or on all standardised columns.

    In place of a method, a dictionary holds the arguments of `AnomalyDetector`.
    """

    name: str
    method: Method | dict[str, Any]
    n_components: int | None = None
    scale: float = _PAPER_SCALE


def _list_built_in_tasks(shots: int) -> list[Task]:
    inversion = Method(model="inversion", shots=1000, ensemble="subsampling")
    rotated = Method(model="randomized", bases="haar", n_bases=30, shots=9000, ensemble="rotated")
    return [
        Task("detector", {}),
        Task("detector_rbf", {"kernel": "rbf"}),
        Task("detector_shots", {"shots": shots}),
        Task("vs_inversion", inversion, 6),
        Task("rotated_randomized", rotated, 28),
        Task("rbf", Method(model="rbf")),
        Task("isolation_forest", Method(model="isolation_forest")),
        Task("nearest_neighbours", Method(model="neighbours")),
        Task("min_cov_det", Method(model="sklearn.covariance:EllipticEnvelope")),
    ]


def _list_tasks(study: Study) -> tuple[list[Task], dict[str, Entry]]:
    """Return the built-in tasks and each method with a reference, beside its control.

    No method sees a label here, so sweeps and kernel training are left out.
    """
    built_in = {task.name: task for task in _list_built_in_tasks(study.settings.benchmark.shots)}
    tasks = dict(built_in)
    methods = study.params.kernels.methods
    entries: dict[str, Entry] = {}
    configured = list_entries(methods)

    def add_task(name: str, base: str, n_components: int | None) -> str:
        """Return the runs' name, which gains a suffix if another built-in method has it."""
        untuned = methods[base].model_copy(update={"sweep": {}, "trained": False})
        method = untuned.drop_description()
        if name in built_in:
            other = built_in[name].method
            is_equal = isinstance(other, Method) and other.model_dump() == method.model_dump()
            name += "" if is_equal and built_in[name].n_components == n_components else "_own"
        tasks.setdefault(name, Task(name, method, n_components, study.params.table.scale))
        entries.setdefault(name, Entry(name, untuned, base=base))
        return name

    for name, method in methods.items():
        if method.reference is None:
            continue
        control = configured[name].control
        is_reduced = method.is_quantum or (control is not None and methods[control].is_quantum)
        n_components = method.fixed_column_count or study.settings.anomaly.n_features
        width = n_components if is_reduced else None
        runs_name = add_task(name, name, width)
        control_runs = control and add_task(control + f"_pca{width}" * is_reduced, control, width)
        entries[runs_name] = Entry(runs_name, entries[runs_name].method, control, control_runs)
    return list(tasks.values()), entries


def _run_task(subsampling: Subsampling, cell: tuple[str, Split], task: Task) -> Rows:
    (condition, split), method = cell, task.method
    train, test = split.train, split.test
    if isinstance(method, dict):
        model = AnomalyDetector(novelty=condition == "clean", random_state=split.seed, **method)
    else:
        if task.n_components is None:
            train, test = map(StandardScaler().fit(train).transform, (train, test))
        else:
            width = min(task.n_components, train.shape[1], len(train) - 1)
            if method.fixed_column_count not in (None, width):
                return []
            train, test = preprocess_rows([train, test], width, task.scale)
        nu = method.nu or _NU
        model = build_model(method, subsampling, split.seed, nu=nu, data_scale=task.scale)
    entry = None if isinstance(method, dict) else method
    with name_errors(task.name, entry), metered() as meter, warnings.catch_warnings():
        # The minimum covariance determinant warns on each table with a constant column.
        warnings.filterwarnings("ignore", module="sklearn.covariance")
        started = time.perf_counter()
        decisions = model.fit(train).decision_function(test)
        seconds = time.perf_counter() - started
    scores = compute_detection_scores(split.labels, decisions)
    return [
        {"condition": condition, "group": get_group(split.dataset), "method": task.name}
        | split.keys
        | {key: scores[key] for key in ("ap", "auroc", "anomaly_share")}
        | {"circuits": meter.cost.circuits, "shots": meter.cost.shots, "seconds": seconds}
    ]


def summarize_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each method's mean AP and rank, and the detector's lead over it, paired by set."""
    rows = []
    for (condition, group), part in runs.groupby(["condition", "group"], sort=False):
        by_set = part.pivot_table("ap", "dataset", "method", sort=False)
        ranks = by_set.round(6).rank(axis=1, ascending=False)
        for method in by_set:
            lead = (by_set["detector"] - by_set[method]).dropna()
            row = {"condition": condition, "group": group, "method": method}
            row["ap"] = by_set[method].mean()
            for name, values in (("rank", ranks[method].dropna()), ("lead", lead)):
                low, high = compute_interval(values)
                row |= {name: values.mean(), f"{name}_low": low, f"{name}_high": high}
            rows.append(row | {"sets_won": (lead > 0).sum(), "sets": len(lead)})
    return pd.DataFrame(rows)


def compare_detectors(study: Study) -> Tables:
    """Run every method on every data set, with clean and with contaminated training rows."""
    settings, (tasks, entries) = study.settings.benchmark, _list_tasks(study)
    datasets = {name: load_dataset(name, study) for name in settings.datasets}
    sizes = settings.n_train, settings.n_test
    groups = [
        ((condition, draw_split(name, *data, seed, contamination, *sizes)), tasks)
        for condition, contamination in CONDITIONS.items()
        for name, data in datasets.items()
        for seed in range(settings.seeds)
    ]
    function = partial(_run_task, study.params.kernels.subsampling)
    runs = run_incrementally(function, groups, "benchmark", study)
    methods = describe_entries(entries)
    return {
        "runs": runs.drop(columns="seconds"),
        "timings": runs[["condition", "method", "dataset", "seed", "seconds"]],
        "summary": summarize_runs(runs),
        "methods": methods,
        "comparisons": compare_with_controls(runs, methods, ["condition", "dataset"]),
    }
