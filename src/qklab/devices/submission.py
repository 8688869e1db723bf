"""Counts of real circuits on a backend: from the store, from jobs, or planned in a dry run."""

from collections.abc import Sequence

import numpy as np

from qklab.devices.jobs import JobRunner, partition_jobs
from qklab.devices.measurement import Measurement, Purpose, Selection
from qklab.devices.transpilation import TranspiledCircuit
from qklab.storage.counts import Counts
from qklab.storage.store import Store
from qklab.utils.context import DryRunPlan, get_context
from qklab.utils.cost import Cost, record_cost


def sample_counts(
    transpiled: TranspiledCircuit,
    values: np.ndarray,
    shots: int,
    seed: int,
    store: Store | None,
    purpose: Purpose | None = None,
) -> Counts:
    """Return the counts for each row of `values`. In a dry run, missing ones are placeholders."""
    return _sample_measurements(
        [Measurement(transpiled, values, shots, seed, store, purpose or Purpose())]
    )[0]


def sample_circuits(
    circuits: Sequence[TranspiledCircuit], shots: int, seeds: Sequence[int], store: Store | None
) -> Counts:
    """Return the counts of bound circuits, which share jobs and are each keyed by their seed."""
    keys = [(circuit.key, int(seed)) for circuit, seed in zip(circuits, seeds, strict=True)]
    measurements = {
        key: Measurement(circuit, np.empty((1, 0)), shots, key[1], store, Purpose())
        for key, circuit in dict(zip(keys, circuits, strict=True)).items()
    }
    counts = dict(zip(measurements, _sample_measurements(list(measurements.values())), strict=True))
    return Counts.concatenate([counts[key] for key in keys])


def plan_counts(
    transpiled: TranspiledCircuit, values: np.ndarray, shots: int, seed: int, store: Store | None
) -> bool:
    """In a dry run, record the cost of the missing counts. Return whether all are stored."""
    plan = get_context().plan
    assert plan is not None
    return _plan_measurements(
        [Measurement(transpiled, values, shots, seed, store, Purpose())], plan
    )


def _sample_measurements(measurements: list[Measurement]) -> list[Counts]:
    if (plan := get_context().plan) is None:
        for m in measurements:
            for ids, _, seconds in m.results.values():
                record_cost(
                    Cost(
                        stored_seconds=seconds * float(np.isin(ids, m.ids).sum()) / max(1, len(ids))
                    )
                )
        if incomplete := [m for m in measurements if len(m.find_missing())]:
            JobRunner(incomplete).run()
        _record_jobs_cost([(m, np.arange(len(m.ids))) for m in measurements])
    elif not _plan_measurements(measurements, plan):
        plan.has_placeholders = True
        return [
            Counts.from_histograms([{0: m.shots}] * len(m.requested_ids), m.clbit_count)
            for m in measurements
        ]
    return [measurement.get_counts() for measurement in measurements]


def _plan_measurements(measurements: list[Measurement], plan: DryRunPlan) -> bool:
    """Record the cost of the circuits that no job holds yet. Return whether all have counts."""
    missing: Selection = []
    for m in measurements:
        if m.ledger is None:
            missing.append((m, m.find_missing()))
            continue
        planned_ids = plan.circuit_ids[str(m.ledger.store.directory / m.ledger.counts_collection)]
        pending_ids = [
            record["ids"]
            for tag, record in m.read_pending_jobs().items()
            if m.device.provider.can_find_jobs
            or tag.partition("-p")[0] in m.device.provider.open_jobs
        ]
        for part, indices in m.select_missing(np.fromiter(planned_ids, np.uint64), *pending_ids):
            planned_ids.update(m.ids[indices].tolist())
            missing.append((part, indices))
            shots = part.plan.estimate_cost(len(indices)).shots if len(indices) else 0
            plan.shots_by_budget[m.ledger.get_budget(m.device.shot_budget)] += shots
    _record_jobs_cost(missing)
    return not any(len(m.find_missing()) for m in measurements)


def _record_jobs_cost(circuits: Selection) -> None:
    for (first, first_indices), *others in partition_jobs(circuits):
        costs = (m.plan.estimate_cost(len(indices), job_count=0) for m, indices in others)
        record_cost(sum(costs, first.plan.estimate_cost(len(first_indices), job_count=1)))


def has_format_1_counts(transpiled, shots, seed, store):
    from qklab.execution import migrations as m

    jobs = m._read_jobs(m.select_stored_setup(transpiled, shots, seed, store), shots, seed, store)
    return any(map(m._is_format_1, jobs))
