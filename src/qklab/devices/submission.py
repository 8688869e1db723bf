"""Counts of real circuits on a backend: from the store, from jobs, or planned in a dry run."""

import numpy as np

from qklab.devices.jobs import JobRunner, partition_jobs
from qklab.devices.measurement import Measurement, Selection
from qklab.storage.counts import Counts
from qklab.utils.context import DryRunPlan, get_context
from qklab.utils.cost import Cost, record_cost


def sample_counts(requested: list[Measurement]) -> Counts:
    """Return the counts of measurements that share jobs. A dry run's may be placeholders."""
    measurements = list(dict.fromkeys(requested))
    if (plan := get_context().plan) is None:
        for m in measurements:
            for ids, _, seconds in m.results.values():
                fraction = float(np.isin(ids, m.ids).sum()) / max(1, len(ids))
                record_cost(Cost(stored_seconds=seconds * fraction))
        if incomplete := [m for m in measurements if len(m.find_missing())]:
            JobRunner(incomplete).run()
        _record_jobs_cost([(m, np.arange(len(m.ids))) for m in measurements])
    elif not _plan_measurements(measurements, plan):
        plan.has_placeholders = True
        return Counts.concatenate(list(map(_create_placeholders, requested)))
    return Counts.concatenate([measurement.get_counts() for measurement in requested])


def _create_placeholders(m: Measurement) -> Counts:
    """Return one outcome a circuit: zero, or in a basis a random one, so that rows differ."""
    count = len(m.requested_ids)
    bits = np.random.default_rng(0).integers(
        1 + (m.purpose.kind == "basis"), size=(count, m.clbit_count), dtype=np.uint8
    )
    return Counts(
        np.full(count, m.shots), np.packbits(bits, 1, "little"), np.arange(count + 1), m.clbit_count
    )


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
