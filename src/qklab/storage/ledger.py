"""The store's record of device jobs: what was submitted, its counts, and the shots spent."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from qklab.storage.counts import Counts
from qklab.storage.store import FORMAT_VERSION, Arrays, Store, StoreError, read_block
from qklab.utils.hashing import compute_digest

# These match a prefix, since a synchronisation tool appends text to the name of a copy.
TAG_PATTERN = re.compile(r"(?:qklab-)?[0-9a-f]{32}(?:-p\d+)?")
_RECORD_PATTERN = re.compile(rf"([0-9a-f]{{32}}|failed)_({TAG_PATTERN.pattern})_(\d+)")


class BudgetError(ValueError):
    """The shot budget does not allow a request. None of the request was submitted."""


class JobRecord(NamedTuple):
    """A file of `jobs/`. Its `setup` is "failed" once the job is known to give no counts."""

    setup: str
    tag: str
    shots: int
    path: Path


def list_job_records(store: Store, collection: str) -> list[JobRecord]:
    """Return one record for each job, however many copies of its file there are."""
    records: dict[tuple[str, str], JobRecord] = {}
    for path in sorted(store.list_blocks(collection), key=lambda path: len(path.name)):
        if not (match := _RECORD_PATTERN.match(path.name)):
            raise StoreError(
                f"{path} is not a job record, so the shots spent are unknown. Move it out of the "
                "store, or restore its name."
            )
        setup, tag, shots = match.groups()
        # A remote job's tag is unique. A local job's tag is the digest of its circuits' ids.
        identity = "" if tag.startswith("qklab-") else setup, tag
        records.setdefault(identity, JobRecord(setup, tag, int(shots), path))
    return list(records.values())


@dataclass(frozen=True)
class Budget:
    """The limit on the shots of one backend's jobs in one store."""

    directory: Path
    collection: str
    limit: int | None

    def count_spent_shots(self) -> int:
        records = list_job_records(Store(self.directory), self.collection)
        return sum(record.shots for record in records)

    def check(self, shots: int) -> None:
        """Raise `BudgetError` if `shots` more would exceed the limit."""
        if self.limit is None or not shots:
            return
        if (spent := self.count_spent_shots()) + shots > self.limit:
            raise BudgetError(
                f"This needs {shots:,} more shots, but the store {self.directory} has spent "
                f"{spent:,} of shot_budget={self.limit:,}. Raise it to {spent + shots:,}."
            )


class JobResult(NamedTuple):
    """One job's counts of one setup, with the circuits' ids and the job's duration."""

    ids: np.ndarray
    counts: Counts
    seconds: float


def decode_counts(block: Arrays, clbit_count: int | None = None) -> Counts:
    """Return a block's counts. Format 1 has integer outcomes and does not give their width."""
    outcomes = block["outcomes"]
    if outcomes.ndim == 1:
        width = clbit_count or max(1, int(outcomes.max()).bit_length())
        outcomes = outcomes.astype("<u8")[:, None].view(np.uint8)
    else:
        width = clbit_count or int(block["clbit_count"])
    outcomes = np.pad(outcomes, [(0, 0), (0, 8)])[:, : -(-width // 8)]
    return Counts(block["counts"].astype(np.int64), outcomes, block["starts"].astype(int), width)


@lru_cache(maxsize=4096)
def _read_ids(path: Path, inode: int, modified: int) -> np.ndarray:
    """Return a block's circuit ids, which are read once for each version of its file."""
    block = read_block(path, ["ids"])
    return np.empty(0, np.uint64) if block is None else block["ids"]


class Ledger:
    """The jobs of one `setup`, the digest of a circuit with its shots, seed and backend."""

    def __init__(self, store: Store, setup: str, backend_name: str = "") -> None:
        self.store, self.setup = store, setup
        self.counts_collection, self.partial_collection = f"counts/{setup}", f"partial/{setup}"
        self.jobs_collection = f"jobs/{compute_digest(backend_name)}"

    def get_budget(self, limit: int | None) -> Budget:
        return Budget(self.store.directory, self.jobs_collection, limit)

    def list_job_blocks(self) -> list[Path]:
        """Return the files of this setup's counts and of its jobs that have not failed."""
        return self.store.list_blocks(self.counts_collection) + self._list_records()

    def _list_records(self, tag: str = "*") -> list[Path]:
        return list((self.store.directory / self.jobs_collection).glob(f"{self.setup}_{tag}_*.npz"))

    def read_description(self) -> dict[str, Any] | None:
        """Return the setup's backend, circuit and qubits, which format 1 does not have."""
        path = self.store.get_path("setups", self.setup)
        if not path.exists():
            return None
        if (block := read_block(path, ["json"])) is None:
            raise StoreError(
                f"{path} is corrupt. Restore it, or delete it to have the qubits chosen again."
            )
        return json.loads(block["json"].tobytes())

    def write_description(self, description: dict[str, Any]) -> None:
        content = np.frombuffer(json.dumps(description, default=str).encode(), np.uint8)
        self.store.write("setups", self.setup, {"json": content}, durable=True)

    def read_results(
        self, ids: np.ndarray, clbit_count: int | None = None, collection: str | None = None
    ) -> dict[str, JobResult]:
        """Return, by tag, the intact results that hold any of `ids`."""
        results = {}
        for path in self.store.list_blocks(collection or self.counts_collection):
            status = path.stat()
            block_ids = _read_ids(path, status.st_ino, status.st_mtime_ns)
            if np.isin(block_ids, ids).any() and (block := read_block(path)):
                counts = decode_counts(block, clbit_count)
                results[path.stem] = JobResult(block_ids, counts, float(block["seconds"]))
        return results

    def write_result(
        self, tag: str, result: JobResult, details: dict[str, Any], collection: str | None = None
    ) -> None:
        counts = result.counts
        arrays = {"counts": counts.counts, "outcomes": counts.outcomes, "starts": counts.starts}
        sizes = {"ids": result.ids, "seconds": result.seconds, "clbit_count": counts.clbit_count}
        self.store.write(
            collection or self.counts_collection, tag, details | arrays | sizes, durable=True
        )

    def read_pending_jobs(self, ids: np.ndarray, finished_tags: set[str]) -> dict[str, Arrays]:
        """Return, by tag, the records of jobs that hold any of `ids` and have not failed."""
        pending = {}
        for setup, tag, _, path in list_job_records(self.store, self.jobs_collection):
            if setup != self.setup or tag in finished_tags:
                continue
            if index := read_block(path, ["ids"]):
                if not np.isin(index["ids"], ids).any():
                    continue
            elif read_block(self.store.get_path(self.counts_collection, tag), ["ids"]):
                continue  # a finished job of other circuits
            if (record := read_block(path)) is None or not index:
                raise StoreError(
                    f"The job record {path} is corrupt, so its job cannot be collected. Restore "
                    f"it, or replace {setup} in its name with 'failed' to submit the job again."
                )
            pending[tag] = record
        return pending

    def record_pending_job(self, tag: str, shots: int, record: dict[str, Any]) -> None:
        """Charge `shots` to the budget."""
        name = f"{self.setup}_{tag}_{shots}"
        self.store.write(
            self.jobs_collection, name, record | {"format": FORMAT_VERSION}, durable=True
        )

    def mark_failed(self, tag: str) -> None:
        """Stop waiting for a job. It may have used device time, so its shots stay charged."""
        for path in self._list_records(tag):
            path.replace(path.with_name(path.name.replace(self.setup, "failed")))

    def refund_job(self, tag: str) -> None:
        """Delete the record of a job that was never queued."""
        for path in self._list_records(tag):
            path.unlink()


def write_job_id(store: Store, tag: str, job_id: str) -> None:
    """Store a job's id. On a full disk it becomes the name of an empty file."""
    try:
        store.write("job_ids", tag, {"job_id": job_id}, durable=True)
    except OSError as error:
        path = store.directory / "jobs" / f"{tag}.{quote(job_id, safe='')}"
        with suppress(OSError):
            path.touch()
        raise StoreError(
            f"Job {job_id} was accepted, but its id was not stored. The next run collects it if "
            f"the empty file {path} exists. {error}"
        ) from error


def read_job_id(store: Store, tag: str) -> str | None:
    if block := read_block(store.get_path("job_ids", tag), ["job_id"]):
        return str(block["job_id"])
    names = (path.name.partition(".")[2] for path in store.directory.glob(f"jobs/{tag}.*"))
    return next(map(unquote, names), None)
