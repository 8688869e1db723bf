"""The life of a job: recorded, submitted, found again, collected. No finished job runs twice."""

import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, cast

from qklab.devices.measurement import Measurement, Selection
from qklab.devices.packing import pool_counts
from qklab.devices.progress import Progress
from qklab.devices.providers.base import JobError, is_rejection
from qklab.devices.providers.local import LocalProvider
from qklab.storage.counts import Histogram
from qklab.storage.ledger import BudgetError, read_job_id, write_job_id
from qklab.storage.store import FORMAT_VERSION, StoreError
from qklab.utils.context import get_context
from qklab.utils.hashing import compute_digest
from qklab.utils.seeds import derive_seed

# Missing shots are requested again only while the backend returns this fraction of a request.
_MIN_YIELD = 0.05


@dataclass
class _Job:
    """A job's `parts` are measurements, each with its own tag and its record in the ledger."""

    tag: str
    handle: Any = None
    parts: list[tuple[Measurement, str, dict[str, Any]]] = field(default_factory=list)


def partition_jobs(missing: Selection) -> list[Selection]:
    """Return as few jobs as the limits allow. A job has one shot count and one set of options."""
    groups: defaultdict[tuple[int, int, str], Selection] = defaultdict(list)
    for measurement, indices in sorted(missing, key=lambda part: part[0].transpiled.key):
        if len(indices):
            plan, options = measurement.plan, repr(measurement.transpiled.options)
            groups[plan.shots_per_run, plan.repeats, options].append((measurement, indices))
    jobs: list[Selection] = []
    for group in groups.values():
        capacity, free = min(measurement.plan.circuits_per_job for measurement, _ in group), 0
        for measurement, indices in group:
            while len(indices):
                if not free:
                    jobs.append([])
                    free = capacity
                taken, indices = indices[:free], indices[free:]
                jobs[-1].append((measurement, taken))
                free -= len(taken)
    return jobs


class JobRunner:
    """Obtains the missing counts of measurements that share a device and a store."""

    def __init__(self, measurements: Sequence[Measurement]) -> None:
        self.measurements, self.ledger = measurements, measurements[0].ledger
        self.device = measurements[0].device
        self.provider = self.device.provider
        self.budget = self.ledger.get_budget(self.device.shot_budget) if self.ledger else None

    def run(self) -> None:
        self._check_budget_is_enforceable()
        # Bound circuits share one lock, since a request can hold hundreds of their setups.
        is_swept = self.ledger and self.measurements[0].values.shape[1]
        # A second process waits here, then finds the first one's results.
        with self._lock(self.ledger.counts_collection if self.ledger and is_swept else "counts"):
            while not self._run_jobs():
                if self.received_shots < _MIN_YIELD * self.requested_shots:
                    raise JobError(
                        f"{self.provider.name} returned {self.received_shots:,} of "
                        f"{self.requested_shots:,} shots. These and all other counts are stored: "
                        "run again to submit only what is missing."
                    )

    def _run_jobs(self) -> bool:
        """Collect or submit each missing circuit once. Return whether all have their shots."""
        self.failures, self.is_complete = list[str](), True
        self.requested_shots = self.received_shots = 0
        open_jobs, missing = self._resume_jobs()
        new_jobs = partition_jobs(missing)
        job_count = len(open_jobs) + len(new_jobs)
        self.progress = Progress(self.provider, self.budget, job_count)
        with self.progress.poll_jobs():
            if not self.provider.can_find_jobs:
                self._collect_jobs(open_jobs)
                open_jobs = []
            self._collect_jobs(open_jobs + self._submit_jobs(new_jobs))
        if self.failures:
            raise JobError(
                f"{len(self.failures)} of {job_count} jobs failed ({self.failures[0]}). The "
                "others' counts are stored: run again to submit only what is missing."
            )
        return self.is_complete

    def _check_budget_is_enforceable(self) -> None:
        if self.device.shot_budget is None:
            if self.provider.is_remote:
                raise BudgetError(
                    f"{self.provider.name} is a remote backend, which is never used without a "
                    "budget: pass backend=Device(backend, shot_budget=..., store=...). If it is a "
                    "simulator's subclass that runs locally, give it `is_remote = False`."
                )
        elif get_context().is_cluster_task:
            raise BudgetError("A cluster's workers cannot share a shot_budget: run this locally.")
        elif self.ledger is None:
            raise BudgetError("A shot_budget is counted in a store: pass Device(..., store=...).")

    def _lock(self, collection: str) -> AbstractContextManager[Any]:
        return self.ledger.store.lock(collection) if self.ledger else nullcontext()

    def _resume_jobs(self) -> tuple[list[_Job], Selection]:
        """Return the earlier jobs that can still give counts, and the circuits that none holds."""
        jobs: dict[str, _Job] = {}
        missing: Selection = []
        for measurement in self.measurements:
            measurement.read_results()
            pending_ids = []
            for part_tag, record in measurement.read_pending_jobs().items():
                assert measurement.ledger is not None
                tag = part_tag.partition("-p")[0]
                if tag not in jobs:
                    jobs[tag] = _Job(tag, self._find_job(tag, record))
                if jobs[tag].handle is None:
                    continue  # the record stays, so a job that is listed later is still collected
                if self.provider.get_job_state(jobs[tag].handle) == "failed":
                    measurement.ledger.mark_failed(part_tag)
                else:
                    jobs[tag].parts.append((measurement, part_tag, record))
                    pending_ids.append(record["ids"])
            missing += measurement.select_missing(*pending_ids)
        return [job for job in jobs.values() if job.parts], missing

    def _find_job(self, tag: str, record: dict[str, Any]) -> Any:
        assert self.ledger is not None
        if tag in self.provider.open_jobs:
            return self.provider.open_jobs[tag]
        return self.provider.find_job(tag, read_job_id(self.ledger.store, tag), record)

    def _submit_jobs(self, selections: list[Selection]) -> list[_Job]:
        """Submit the jobs under the budget's lock, and return those that are not yet collected."""
        if not selections:
            return []
        ledger, budget = self.ledger, self.budget
        is_limited = ledger and budget and budget.limit is not None
        open_jobs = []
        with self._lock(ledger.jobs_collection) if ledger and is_limited else nullcontext():
            if budget is not None:
                parts = [part for selection in selections for part in selection]
                budget.check(sum(m.plan.estimate_cost(len(indices)).shots for m, indices in parts))
            with self.provider.share_batch():
                for selection in selections:
                    if not self.provider.is_remote:
                        self._run_local_job(selection)
                    elif self.provider.can_find_jobs:
                        open_jobs.append(self._submit_remote_job(selection))
                    else:  # one at a time, so that an interruption loses at most one
                        self._collect_jobs([self._submit_remote_job(selection)])
        return open_jobs

    def _create_job(self, tag: str, selection: Selection) -> _Job:
        job, offset = _Job(tag), 0
        run_count = sum(m.plan.repeats * len(indices) for m, indices in selection)
        for measurement, indices in selection:
            record = measurement.purpose.describe_rows(measurement.values[indices]) | {
                "ids": measurement.ids[indices],
                "format": FORMAT_VERSION,
                "time": time.time(),
                "instance": self.provider.instance or "",
                "offset": offset,
                "run_count": run_count,
                "repeats": measurement.plan.repeats,
            }
            job.parts.append((measurement, f"{tag}-p{offset}" if offset else tag, record))
            offset += measurement.plan.repeats * len(indices)
        return job

    def _record_job(self, job: _Job) -> None:
        for measurement, tag, record in job.parts:
            measurement.write_description()
            if measurement.ledger is not None and self.device.shot_budget is not None:
                shots = measurement.plan.estimate_cost(len(record["ids"])).shots
                measurement.ledger.record_pending_job(tag, shots, record)

    def _submit_remote_job(self, selection: Selection) -> _Job:
        assert self.ledger is not None
        job, first = self._create_job(f"qklab-{uuid.uuid4().hex}", selection), selection[0][0]
        pubs = [
            pub
            for m, indices in selection
            for pub in m.transpiled.build_pubs(m.values[indices.repeat(m.plan.repeats)])
        ]
        shots, options = first.plan.shots_per_run, first.transpiled.options
        seconds = sum(m.plan.estimate_cost(len(i)).device_seconds for m, i in selection)
        submit_job = self.provider.prepare_job(pubs, shots, job.tag, options, seconds)
        self._record_job(job)
        try:
            job.handle = self.provider.open_jobs[job.tag] = submit_job()
        except Exception as error:
            for measurement, tag, _ in job.parts if is_rejection(error) else ():
                assert measurement.ledger is not None
                measurement.ledger.refund_job(tag)
            raise
        write_job_id(self.ledger.store, job.tag, str(job.handle.job_id()))
        self.provider.persist_job(job.handle)
        if self.provider.can_find_jobs:
            del self.provider.open_jobs[job.tag]
        return job

    def _run_local_job(self, selection: Selection) -> None:
        """Run a job, and only then record it: an unfinished local job has cost nothing."""
        tag = compute_digest(
            [
                (m.transpiled.key, m.seed, m.ids[i].tolist(), *m.partial_results)
                for m, i in selection
            ]
        )
        job, started = self._create_job(tag, selection), time.perf_counter()
        first, provider = selection[0][0], cast(LocalProvider, self.provider)
        shots, runs = first.plan.shots_per_run, list[Histogram]()
        if not provider.is_separable:
            pubs = [pub for m, i in selection for pub in m.transpiled.build_pubs(m.values[i])]
            runs = provider.run_pubs(pubs, shots, derive_seed(first.seed, tag))
        for m, i in selection if provider.is_separable else ():
            # Each register is simulated alone.
            copies = [m.transpiled] if self.device.packing == 1 else m.transpiled.split_registers()
            results = [
                provider.sample_runs(
                    copy.build_pubs(m.values[i]), copy.key, shots, m.seed, m.ids[i]
                )
                for copy in copies
            ]
            runs += [pool_counts(group, 1, m.clbit_count) for group in zip(*results, strict=True)]
        self._record_job(job)
        self._store_counts(job, runs, (time.perf_counter() - started) / len(selection))

    def _collect_jobs(self, jobs: list[_Job]) -> None:
        self.progress.open_jobs.update((job.tag, job.handle) for job in jobs)
        self.progress.print_line()
        for job in jobs:
            record, job_id = job.parts[0][2], str(job.handle.job_id())
            try:
                run_count = int(record.get("run_count", len(record["ids"])))
                runs = self.provider.read_counts(job.handle, run_count)
            except Exception as error:
                if self.provider.get_job_state(job.handle) != "failed":
                    error.add_note(f"Run again to collect job {job_id}.")  # a lost connection
                    raise
                self._finish_job(job, f"{job_id}: {error}")
                continue
            try:
                self._store_counts(job, runs)
            except OSError as error:
                raise StoreError(f"The counts of job {job_id} were not stored. {error}") from error

    def _store_counts(self, job: _Job, runs: list[Histogram], seconds: float | None = None) -> None:
        details = {} if job.handle is None else {"job_id": str(job.handle.job_id())}
        for run in runs:
            is_probability = sum(run.values()) == 1 < job.parts[0][0].plan.shots_per_run
            if any(
                n < 0 or n % 1 or (is_probability and isinstance(n, float)) for n in run.values()
            ):
                values = list(run.values())[:4]
                reason = f"{self.provider.name} returned {values} as counts, which must be integers"
                return self._finish_job(job, reason)
        for measurement, tag, record in job.parts:
            ids, width, plan = record["ids"], measurement.clbit_count, measurement.plan
            offset, repeats = int(record.get("offset", 0)), int(record.get("repeats", 1))
            part = runs[offset : offset + repeats * len(ids)]
            copy_count = 1 if self.provider.is_separable else len(plan.registers)
            histograms = [
                pool_counts(part[start : start + repeats], copy_count, width)
                for start in range(0, len(part), repeats)
            ]
            duration = plan.estimate_cost(len(ids)).device_seconds if seconds is None else seconds
            self.requested_shots += len(part) * plan.shots_per_run * copy_count
            self.received_shots += int(sum(sum(counts.values()) for counts in histograms))
            if not measurement.add_counts(tag, record | details, histograms, duration):
                self.is_complete = False
                if measurement.ledger is not None:
                    measurement.ledger.mark_failed(tag)
        self._finish_job(job)

    def _finish_job(self, job: _Job, failure: str | None = None) -> None:
        if failure is not None:
            self.failures.append(failure)
            for measurement, tag, _ in job.parts:
                if measurement.ledger is not None:
                    measurement.ledger.mark_failed(tag)
        self.provider.open_jobs.pop(job.tag, None)
        self.progress.finish_job(job.tag, "done" if failure is None else "failed")
