"""Anomaly detection after the normal rows have shifted: does adapting first help?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from qklab.adaptation.linear_algebra import LinearAlgebraQTCA
from qklab.adaptation.tca import TCA
from qklab.data.creditcard import FEATURES
from qklab.study.config.benchmark import TABLE, ShiftSettings
from qklab.study.config.params import Study
from qklab.study.experiments.benchmark.datasets import impute_rows, load_dataset
from qklab.study.experiments.incremental import run_incrementally
from qklab.study.experiments.outputs import Tables
from qklab.study.experiments.scores import compute_detection_scores
from qklab.study.pipeline.grid import Rows
from qklab.study.statistics import summarize_scores
from qklab.tabular.detection.detector import AnomalyDetector
from qklab.utils.seeds import derive_seed

_CONTAMINATION = 0.05
_CREDIT_CARD_PATH = "data/raw/creditcard.parquet"
_TEST_NORMAL, _TEST_ANOMALIES = 950, 50
# Every third column of the rescaled sensor: its spread doubles, and its mean moves by 3 of the old.
_GAIN, _OFFSET = 2.0, 3.0


@dataclass(frozen=True)
class ShiftedSplit:
    """Normal source rows, unlabelled target rows to adapt to, and other target rows to test on."""

    scenario: str
    seed: int
    source: np.ndarray
    target: np.ndarray
    test: np.ndarray
    labels: np.ndarray


def draw_shifted_split(
    scenario: str,
    X: np.ndarray,
    y: np.ndarray,
    is_target: np.ndarray | None,
    seed: int,
    row_count: int,
) -> ShiftedSplit:
    """`is_target` marks the target's rows. Without it they are a random two thirds, rescaled."""
    rng = np.random.default_rng(derive_seed(seed, "shift"))
    order = rng.permutation(len(X))
    normal, anomalies = order[y[order] == 0], order[y[order] == 1]
    if is_target is None:
        source, normal = np.split(normal, [min(row_count, len(normal) // 3)])
    else:
        source = normal[~is_target[normal]][:row_count]
        normal, anomalies = normal[is_target[normal]], anomalies[is_target[anomalies]]
    test = np.concatenate(
        [
            normal[: min(_TEST_NORMAL, len(normal) // 2)],
            anomalies[: min(_TEST_ANOMALIES, -(-len(anomalies) // 2))],
        ]
    )
    # The target's remaining rows, with anomalies at about their natural rate.
    remaining = np.setdiff1d(np.concatenate([normal, anomalies]), test)
    target = rng.permutation(remaining)[:row_count]
    parts = impute_rows(X[source], X[target], X[test])
    source_rows, *target_parts = map(StandardScaler().fit(parts[0]).transform, parts)
    if is_target is None:
        for rows in target_parts:
            rows[:, ::3] = _GAIN * rows[:, ::3] + _OFFSET
    return ShiftedSplit(scenario, seed, source_rows, target_parts[0], target_parts[1], y[test])


def _iterate_corrections(
    settings: ShiftSettings, split: ShiftedSplit
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each method's training and test rows for the detector."""
    yield "none", split.source, split.test
    yield "standardised", split.source, StandardScaler().fit(split.target).transform(split.test)
    yield "retrained", split.target, split.test
    rows = np.vstack([split.source, split.target])
    domain = np.repeat([1, -1], [len(split.source), len(split.target)])
    # TCA can remove the shift's direction only if it keeps fewer components than there are.
    count = min(settings.components, max(1, np.linalg.matrix_rank(rows - rows.mean(axis=0)) - 1))
    options = {"kernel": "primal", "mu": settings.mu, "random_state": split.seed}
    for name, model_class, domains in (
        ("pca", TCA, None),
        ("tca", TCA, domain),
        ("linear_algebra", LinearAlgebraQTCA, domain),
    ):
        model = model_class(count, **options).fit(rows, sample_domain=domains)  # type: ignore[arg-type]
        # Mapped back to the table's own columns, so that only the removed direction differs.
        inverse = np.linalg.pinv(model.weights_)
        yield name, model.transform(split.source) @ inverse, model.transform(split.test) @ inverse


def _run_split(split: ShiftedSplit, settings: ShiftSettings) -> Rows:
    rows = []
    for name, train, test in _iterate_corrections(settings, split):
        detector = AnomalyDetector(
            novelty=name != "retrained", contamination=_CONTAMINATION, random_state=split.seed
        )
        scores = compute_detection_scores(split.labels, detector.fit(train).decision_function(test))
        rows.append(
            {
                "scenario": split.scenario,
                "method": name,
                "seed": split.seed,
                "contamination": _CONTAMINATION,
            }
            | scores
        )
    return rows


def _summarize_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return means over seeds, and each gain in AP over no adaptation, paired by seed."""
    unadapted = runs["ap"].where(runs["method"] == "none")
    runs = runs.assign(
        gain=runs["ap"] - unadapted.groupby([runs.scenario, runs.seed]).transform("max")
    )
    return summarize_scores(runs, ["scenario", "method"], ["ap", "false_alarms", "gain"])


def compare_shift_corrections(study: Study) -> Tables:
    """Run each correction in both scenarios."""
    settings, transactions = (
        study.settings.benchmark.shift,
        pd.read_parquet(study.root / _CREDIT_CARD_PATH),
    )
    second_day = (transactions["Time"].dt.days > 0).to_numpy()
    scenarios = {
        "second_day": (
            transactions[FEATURES].to_numpy(float),
            transactions["Class"].to_numpy(),
            second_day,
        ),
        "rescaled_sensor": (*load_dataset(TABLE, study), None),
    }
    splits = [
        draw_shifted_split(name, *data, seed, settings.rows)
        for name, data in scenarios.items()
        for seed in range(settings.seeds)
    ]
    task = settings.model_copy(update={"seeds": 1})  # one more seed keeps the finished runs
    runs = run_incrementally(_run_split, [(split, [task]) for split in splits], "shift", study)
    return {"shift": runs, "shift_summary": _summarize_runs(runs)}
