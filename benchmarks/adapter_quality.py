"""The accuracy, CPU time and memory of `DomainAdapter`, beside no adaptation.

    python benchmarks/adapter_quality.py [development] [held-out] [published] [scaling]

The tables come from `QKLAB_DATA`, or are downloaded. The adapter's thresholds were chosen on the
`DEVELOPMENT` tables and on some of the published pairs.
"""

import argparse
import time
import tracemalloc
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy.io import loadmat
from scipy.linalg import expm
from sklearn import datasets
from threadpoolctl import threadpool_limits

from qklab import DomainAdapter
from qklab.data.adbench import SETS, get_adbench_path
from qklab.data.domains import BENCHMARKS, get_domain_path, load_benchmark_domains

Labeled = tuple[np.ndarray, np.ndarray]
Case = tuple[dict[str, str], Labeled, Labeled]

DEVELOPMENT = ["iris", "wine", "digits", "moons", "usps", "Pima", "Ionosphere", "cardio", "breastw"]
HELD_OUT = [
    *("breast_cancer", "mnist", "blobs", "annthyroid", "mammography", "pendigits"),
    *("satimage-2", "shuttle", "Waveform", "optdigits", "yeast"),
]
SHIFTS = ["none", "offset", "units", "rotation"]
MIXES = ["same", "skewed", "single"]
MAX_ROWS = 600


def load_table(name: str, rng: np.random.Generator) -> Labeled:
    """Return a labeled table. An anomaly table keeps two normal rows for each anomaly."""
    if name == "moons":
        return datasets.make_moons(MAX_ROWS, noise=0.1, random_state=0)
    if name == "blobs":
        options = {"n_informative": 6, "n_classes": 4, "class_sep": 2, "random_state": 0}
        return datasets.make_classification(MAX_ROWS, 10, **options)
    if name in ("usps", "mnist"):
        domains = load_benchmark_domains("usps-mnist" if name == "usps" else "mnist-usps")
        return domains.X[domains.source], domains.y[domains.source]
    if name not in SETS:
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    arrays = np.load(get_adbench_path(name))
    X, y = arrays["X"].astype(float), arrays["y"].astype(int)
    kept = np.append(np.flatnonzero(y), rng.permutation(np.flatnonzero(y == 0))[: 2 * y.sum()])
    return X[kept], y[kept]


def shift_rows(
    X: np.ndarray, shift: str, source: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Shift all columns, or in half of the cases a random half of them."""
    mean, deviation, width = source.mean(axis=0), source.std(axis=0), X.shape[1]
    is_shifted = rng.permutation(width) < width / rng.choice([1, 2])
    if shift == "offset":
        return X + is_shifted * deviation * rng.normal(0, rng.uniform(0.5, 2), width)
    if shift == "units":
        return X * np.exp(is_shifted * rng.normal(0, rng.uniform(0.3, 1), width))
    if shift == "rotation":
        generator = np.triu(rng.normal(size=(width, width)), 1)
        generator -= generator.T
        rotation = expm(generator / np.linalg.norm(generator, 2) * np.radians(rng.uniform(30, 75)))
        deviation = np.where(deviation > 0, deviation, 1)
        return (X - mean) / deviation @ rotation * deviation + mean
    return X


def generate_shifted_cases(names: list[str], seed: int) -> Iterator[Case]:
    """Yield each case's description, source and target."""
    for name in names:
        rng = np.random.default_rng([seed, *name.encode()])
        X, y = load_table(name, rng)
        for shift, mix in product(SHIFTS, MIXES):
            source, target = np.array_split(rng.permutation(len(y))[:MAX_ROWS], 2)
            is_major = y[target] == rng.choice(np.unique(y))
            minor_count = {"same": len(y), "skewed": is_major.sum() // 4, "single": 0}[mix]
            target = np.append(target[is_major], target[~is_major][:minor_count])
            shifted = shift_rows(X[target], shift, X[source], rng)
            case = {"table": name, "shift": shift, "mix": mix}
            yield case, (X[source], y[source]), (shifted, y[target])


def generate_published_cases() -> Iterator[Case]:
    """Yield the digit and Office-Caltech pairs as published, and the latter as raw counts too."""
    for benchmark in ("digits", "office"):
        for pair in BENCHMARKS[benchmark]:
            data = load_benchmark_domains(pair)
            source, target = ((data.X[mask], data.y[mask]) for mask in (data.source, ~data.source))
            yield {"table": benchmark}, source, target
    for pair in BENCHMARKS["office"]:
        files = (loadmat(get_domain_path(name)) for name in pair.split("-"))
        source, target = ((file["fts"].astype(float), file["labels"].ravel()) for file in files)
        yield {"table": "office, raw counts"}, source, target


def fit_adapter(source: Labeled, target: np.ndarray, method: str = "auto") -> DomainAdapter:
    sample_domain = np.repeat([1, -1], [len(source[0]), len(target)])
    rows, labels = np.vstack([source[0], target]), np.resize(source[1], len(sample_domain))
    return DomainAdapter(method=method).fit(rows, labels, sample_domain)


def measure_accuracy(cases: list[Case]) -> pd.DataFrame:
    """Return each case's accuracy in percent with and without adaptation, and the method."""
    records = []
    for description, source, target in cases:
        models = {name: fit_adapter(source, target[0], name) for name in ("none", "auto")}
        scores = {name: 100 * model.score(*target) for name, model in models.items()}
        choice = {"method": models["auto"].method_, "is_ambiguous": models["auto"].is_ambiguous_}
        records.append(description | scores | choice)
    return pd.DataFrame(records)


def measure_scaling(row_count: int) -> dict[str, float]:
    """Fit and predict on two domains of `row_count` rows and 10 columns, in different units."""
    X, y = datasets.make_classification(2 * row_count, 10, n_informative=5, random_state=0)
    source, target = (X[:row_count], y[:row_count]), 1.5 * X[row_count:] + 1
    tracemalloc.start()
    started = time.process_time()
    model = fit_adapter(source, target)
    fitted = time.process_time()
    accuracy = model.score(target, y[row_count:])
    finished, peak_bytes = time.process_time(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "rows": row_count,
        "fit_seconds": fitted - started,
        "predict_seconds": finished - fitted,
        "peak_megabytes": peak_bytes / 1e6,
        "accuracy": 100 * accuracy,
    }


def print_section(section: str) -> None:
    print(f"\n## {section}\n")
    if section == "scaling":
        measure_scaling(100)  # loads the compiled code
        print(pd.DataFrame(map(measure_scaling, (1000, 1_000_000))).round(2).to_string())
        return
    if section == "published":
        cases, groups = list(generate_published_cases()), ["table"]
    else:
        names, seeds = (DEVELOPMENT, (0, 1)) if section == "development" else (HELD_OUT, (2, 3))
        cases = [case for seed in seeds for case in generate_shifted_cases(names, seed)]
        groups = ["shift", "mix", "table"]
    table = measure_accuracy(cases)
    for group in groups:
        print(table.groupby(group, sort=False).mean(numeric_only=True).round(1), end="\n\n")
    print("Mean:", table.mean(numeric_only=True).round(1).to_dict())
    print("Methods:", table["method"].value_counts().to_dict())
    gains = table["auto"] - table["none"]
    print(f"Of {len(table)} cases, {sum(gains > 5)} gain and {sum(gains < -5)} lose over 5 points.")
    print(f"{table['is_ambiguous'].sum()} are ambiguous.")
    print("Worst case:", table.loc[gains.idxmin()].to_dict())
    if "shift" in table:
        print(table.assign(gain=gains).pivot_table("gain", "shift", "mix").round(1))


if __name__ == "__main__":
    SECTIONS = ["development", "held-out", "published", "scaling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for name in arguments.sections or SECTIONS:
            print_section(name)
