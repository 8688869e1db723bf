"""Samples of a source and a target domain, for studies of adaptation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from qklab.data.domains import Domains, embedded_domains
from qklab.data.tables import Table
from qklab.study.config.adaptation import TablePair
from qklab.study.splits import build_preprocessor
from qklab.utils.seeds import derive_seed

_MIN_ROWS, _MIN_COLUMNS = 20, 2
_MAX_SAMPLE_FRACTION = 0.8  # so that seeds differ in their rows


@dataclass(frozen=True)
class DomainSample:
    """One seed's rows of a data set, with the settings of TCA that all methods share."""

    dataset: str
    seed: int
    data: Domains
    n_components: int
    mu: float

    @property
    def keys(self) -> dict[str, Any]:
        return {"dataset": self.dataset, "seed": self.seed}

    @property
    def tca_arguments(self) -> dict[str, Any]:
        """Whitened components, with μ relative to the norm of L as in the published benchmarks."""
        mu = self.mu * (1 / self.data.source.sum() + 1 / (~self.data.source).sum())
        return {
            "n_components": self.n_components,
            "mu": mu,
            "whiten": True,
            "random_state": self.seed,
        }

    def reduce_columns(self, count: int) -> Self:
        """Return this sample on at most `count` principal components of both domains."""
        pca = PCA(min(count, *self.data.X.shape), svd_solver="full")
        return replace(self, data=replace(self.data, X=pca.fit_transform(self.data.X)))

    def describe_predictions(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Return a run's columns for `expand_predictions`, from the target rows' `labels`."""
        rows = self.data.target_indices
        rows = self.seed * len(labels) + np.arange(len(labels)) if rows is None else rows
        return {"row": rows, "y_true": self.data.y[~self.data.source], "y_score": labels}


def draw_domain_samples(
    root: Path, settings: Any, row_count: int, seed_count: int, pairs: Mapping[str, TablePair] = {}
) -> list[DomainSample]:
    """Return each seed's sample of the data sets in `settings.components`, and of `pairs`."""
    samples = []
    for name, count in settings.components.items():
        for seed in range(seed_count):
            data = embedded_domains(name, row_count, derive_seed(seed, name), root)
            samples.append(DomainSample(name, seed, data, count, settings.mu))
    for name, pair in pairs.items():
        tables = load_pair(pair, root)
        for seed in range(seed_count):
            data = sample_pair(tables, row_count, derive_seed(seed, name))
            samples.append(DomainSample(name, seed, data, pair.components, settings.mu))
    return samples


def load_pair(pair: TablePair, root: Path) -> Domains:
    """Return all rows of both tables, on the source's numeric columns."""
    tables = Table(root / pair.source), Table(root / pair.target)
    kinds = tables[0].select_features([pair.label], allowed_kinds=["number"])
    parts = [table.read_features(kinds) for table in tables]
    labels = pd.factorize(pd.concat([table.read_labels(pair.label) for table in tables]), True)[0]
    sizes = [len(part) for part in parts]
    if min(sizes) < _MIN_ROWS or len(kinds) < _MIN_COLUMNS or np.ptp(labels[: sizes[0]]) == 0:
        raise ValueError(
            f"{pair.source} and {pair.target} have {sizes[0]} and {sizes[1]} rows of {len(kinds)} "
            f"numeric columns. The study needs {_MIN_ROWS} rows each, {_MIN_COLUMNS} columns, and "
            "two classes in the source."
        )
    return Domains(np.vstack(parts), labels, np.repeat([1, -1], sizes))


def sample_pair(data: Domains, row_count: int, seed: int) -> Domains:
    """Return at most `row_count` rows, half of each domain, standardised on the source's."""
    rng = np.random.default_rng(seed)
    source, target = (
        rng.permutation(indices)[: min(row_count // 2, int(_MAX_SAMPLE_FRACTION * len(indices)))]
        for indices in (np.flatnonzero(data.source), np.flatnonzero(~data.source))
    )
    indices = np.append(source, target)
    rows = build_preprocessor("standardize").fit(data.X[source]).transform(data.X[indices])
    return Domains(rows, data.y[indices], data.sample_domain[indices], target - data.source.sum())
