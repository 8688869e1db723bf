"""Rates of verdicts and of interval coverage, on simulated tables with a known answer.

Usage: python benchmarks/verdicts.py [TRIAL_COUNT [NAME_PART ...]]

Each trial draws a new table with six columns. Method "a" reads the first three and "b" the others,
so at `gain=1` they are equally good by symmetry and every verdict is false.
"""

import sys
import zlib
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from qklab.study.statistics import compare_predictions, summarize_predictions

HALVES = {"a": slice(3), "b": slice(3, 6)}
BATCH_SIZE = 100


def compute_kernel(X, Y, gamma):
    """The exponent is bounded, since arithmetic on subnormal numbers is slow."""
    return np.exp(np.maximum(-gamma * cdist(X, Y, "sqeuclidean"), -700))


def compute_density(X, Y):
    """Return the mean of exp(−‖x − y‖²/3) over Y, in single precision for speed."""
    X, Y = X.astype(np.float32), Y.astype(np.float32)
    exponents = np.c_[2 * X, -(X**2).sum(axis=1), np.ones_like(X[:, 0])] @ (
        np.c_[Y, np.ones_like(Y[:, 0]), -(Y**2).sum(axis=1)].T / 3
    )
    return np.exp(exponents.clip(min=-80)) @ np.full(len(Y), 1 / len(Y), np.float32)


def simulate_detection(rng, normal=400, anomalies=100, seeds=15, gain=1, deviation=2.2, noise=0):
    """Yield each run of a kernel density score; a test set has at most 30 anomalies."""
    y = np.arange(normal + anomalies) >= normal
    X = rng.normal(size=(len(y), 6))
    X[y] *= deviation * np.repeat([gain, 1], 3)
    for seed in range(seeds):
        test, rest = np.split(rng.permutation(normal), [min(570, normal // 2)])
        test = np.r_[test, normal + rng.permutation(anomalies)[:30]]
        for method, half in HALVES.items():
            density = compute_density(X[test, half], X[rest[:200], half])
            scores = noise * rng.normal(size=len(test)) - density
            yield method, seed, test, test, y[test], scores


def simulate_supervised(
    rng, rows=300, seeds=15, gain=1, gamma=1, split="random", folds=5, group_size=1, task="labels"
):
    """Yield each run of a kernel smoother, which is one nearest neighbour at a large `gamma`.

    A test set is one of `folds` parts, or for `split="training"` all other parts. With "pooled" a
    seed has all folds, with "folds" each fold is a seed, and with "fresh" a seed has its own table.
    """
    groups = np.arange(rows) // group_size
    for seed in range(seeds):
        if seed == 0 or split == "fresh":
            shape = groups[-1] + 1, 6
            y = rng.integers(2, size=shape[0]) if task == "labels" else rng.normal(size=shape[0])
            X = rng.normal(size=shape) + 0.8 * y[:, None] * np.repeat([gain, 1], 3)
            X, y = X[groups] + (group_size > 1) * 0.2 * rng.normal(size=(rows, 6)), y[groups]
            kernels = {name: compute_kernel(X[:, h], X[:, h], gamma) for name, h in HALVES.items()}
        if seed == 0 or split != "folds":
            parts = rng.permutation(shape[0])[groups] % folds
        masks = parts == np.arange(folds)[:, None]
        masks = masks if split == "pooled" else masks[[seed if split == "folds" else 0]]
        masks = ~masks if split == "training" else masks
        test, offset = np.flatnonzero(masks.any(axis=0)), seed * rows * (split == "fresh")
        for method, kernel in kernels.items():
            weights, cells = kernel[test], (np.arange(len(test)), masks.argmax(axis=0)[test])
            if task == "labels":
                scores = (weights @ (~masks * (2 * y - 1)).T)[cells] > 0
            else:
                scores = (weights @ (~masks * y).T)[cells] / (weights @ ~masks.T)[cells]
            yield method, seed, test + offset, groups[test] + offset, y[test], scores


def define_detection(metric="ap", **settings):
    return metric, partial(simulate_detection, **settings)


def define_supervised(metric="accuracy", **settings):
    task = "values" if metric in ("r2", "rmse", "mae") else "labels"
    return metric, partial(simulate_supervised, task=task, **settings)


DESIGNS = {
    "main: 30 anomalies": define_detection(anomalies=30),
    "main: 100 anomalies": define_detection(),
    "main: 100 anomalies, 4 seeds": define_detection(seeds=4),
    "main: 492 anomalies": define_detection(normal=3000, anomalies=492),
    "main: classification": define_supervised(),
    "main: classification, 50 seeds": define_supervised(seeds=50),
    "main: nearest neighbour, 50 seeds": define_supervised(seeds=50, gamma=40),
    "main: detection, real difference": define_detection(gain=1.4),
    "main: classification, real difference": define_supervised(gain=1.5),
    "other: one split": define_supervised(seeds=1),
    "other: two seeds": define_supervised(seeds=2),
    "other: 5-fold": define_supervised(seeds=1, split="pooled"),
    "other: 5-fold, neighbour": define_supervised(seeds=1, split="pooled", gamma=40),
    "other: folds as seeds, neighbour": define_supervised(seeds=5, split="folds", gamma=40),
    "other: 3 x 10-fold, neighbour": define_supervised(seeds=3, split="pooled", folds=10, gamma=40),
    "other: fresh draws": define_supervised(seeds=4, rows=150, split="fresh"),
    "other: 30 training rows": define_supervised(split="training", folds=10),
    "other: 30 groups": define_supervised(seeds=5, group_size=10),
    "other: balanced accuracy": define_supervised("balanced_accuracy", seeds=5),
    "other: F1": define_supervised("f1", seeds=5),
    "other: R2": define_supervised("r2", seeds=5),
    "other: RMSE, neighbour": define_supervised("rmse", seeds=5, gamma=20),
    "other: 8 anomalies": define_detection(anomalies=8, seeds=3),
    "other: one split, 30 anomalies": define_detection(seeds=1),
    "other: AUROC near 1": define_detection("auroc", anomalies=30, seeds=3, deviation=8),
    "other: AP near 1": define_detection(anomalies=30, seeds=3, deviation=8),
    "other: rejection": define_detection("rejection@0.9", seeds=3, deviation=4),
    "other: noisy scores": define_detection(anomalies=30, seeds=3, noise=0.1),
}


def build_predictions(simulate, rng, trial_count):
    """Return the predictions of `trial_count` trials, each a `dataset`."""
    runs = [(trial, *run) for trial in range(trial_count) for run in simulate(rng)]
    columns = list(zip(*runs, strict=True))
    indices = np.repeat(np.arange(len(runs)), [len(rows) for rows in columns[3]])
    keys = pd.DataFrame({"dataset": columns[0], "method": columns[1], "seed": columns[2]})
    values = zip(["row", "group", "y_true", "y_score"], columns[3:], strict=True)
    predictions = keys.astype({"method": "category"}).iloc[indices]
    return predictions.assign(**{name: np.concatenate(arrays) for name, arrays in values})


def measure_rates(name, trial_count):
    """Return the fraction of trials with a verdict, and of intervals that hold the mean score."""
    metric, simulate = DESIGNS[name]
    rng, verdicts, summaries = np.random.default_rng(zlib.crc32(name.encode())), [], []
    for start in range(0, trial_count, BATCH_SIZE):
        predictions = build_predictions(simulate, rng, min(BATCH_SIZE, trial_count - start))
        verdicts += [*compare_predictions(predictions, {"a": "b"}, metric)["verdict"]]
        if name.startswith("other"):
            summaries.append(summarize_predictions(predictions.query("method == 'a'"), metric))
    rates = {"verdicts": np.mean(np.array(verdicts) != "not shown")}
    if summaries:
        summary = pd.concat(summaries)
        rates["coverage"] = summary.eval("low <= score.mean() <= high").mean()
    return rates


if __name__ == "__main__":
    trial_count = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    for name in DESIGNS:
        if any(part in name for part in sys.argv[2:] or [""]):
            rates = measure_rates(name, trial_count)
            print(f"{name:40}", *(f"{key} {rate:.3f}" for key, rate in rates.items()), flush=True)
