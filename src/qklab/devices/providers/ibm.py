"""The provider of IBM Quantum, through `SamplerV2`."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.providers import BackendV2

from qklab.devices.providers import base
from qklab.devices.providers.base import JobError, JobLimits, Provider, Pub, is_instance
from qklab.storage.counts import Histogram
from qklab.utils.hashing import compute_digest

MAX_INSTRUCTIONS_PER_QUBIT = 26_800_000
MAX_TWO_QUBIT_GATES = 5_000_000
MAX_JOB_SECONDS = 3 * 3600
# The Open Plan's, which is the shortest. It applies if the service states none.
DEFAULT_BATCH_SECONDS = 600
# A batch's lifetime is wall time, which also covers compiling and loading its jobs.
_WALL_TIME_FACTOR = 2
# How long after its submission a job may still be missing from the service's listing.
LISTING_TIMEOUT_SECONDS = 10.0
_UNKEYED_OPTIONS = "environment", "max_execution_time", "default_shots"


def import_runtime(backend_name: str) -> Any:
    try:
        import qiskit_ibm_runtime
    except ImportError as error:
        raise ValueError(
            f"Backend {backend_name!r} needs qiskit-ibm-runtime: install qklab with its `ibm` "
            "extra."
        ) from error
    return qiskit_ibm_runtime


class IBMProvider(Provider):
    """Sends jobs in as few batches as possible, twirled by default and tagged for recovery."""

    can_find_jobs = True
    reads_labels = False
    _batch: Any = None
    _batch_depth, _batch_seconds, _batch_deadline = 0, math.inf, 0.0

    @classmethod
    def accepts(cls, source: BackendV2 | str) -> bool:
        if isinstance(source, str):
            return source.startswith("ibm_")
        return is_instance(source, "qiskit_ibm_runtime", "IBMBackend")

    def connect(self) -> BackendV2:
        settings = {
            name: getattr(self.source, name, None) for name in ("instance", "calibration_id")
        }
        settings = {name: value for name, value in settings.items() if value is not None}
        return import_runtime(self.name).QiskitRuntimeService().backend(self.name, **settings)

    @property
    def instance(self) -> str | None:
        if self.is_connected:
            return self.backend._instance
        return getattr(self.source, "instance", None)

    def strip_credentials(self) -> Any:
        reference = self.get_reference()
        is_default = reference.instance is None and reference.key == reference.format_1_key
        return self.name if is_default else reference

    def resolve_options(self, sampler_options: dict) -> dict:
        twirling = dict(sampler_options.get("twirling", {}))
        twirling.setdefault("enable_gates", True)
        return sampler_options | {"twirling": twirling}

    def select_keyed_options(self, options: dict) -> dict:
        ignored = _UNKEYED_OPTIONS if _is_twirled(options) else (*_UNKEYED_OPTIONS, "twirling")
        return {name: value for name, value in options.items() if name not in ignored}

    def get_limits(
        self, circuit: QuantumCircuit, shots: int, seconds_per_shot: float, options: dict
    ) -> JobLimits:
        if "rzz" in self.backend.target:
            raise ValueError(
                "A device's own RZZ gate takes angles from 0 to π/2 only: "
                f"open {self.name} with use_fractional_gates=False."
            )
        if options.get("execution", {}).get("meas_type", "classified") != "classified":
            raise ValueError("sampler_options must leave meas_type 'classified', to give counts.")
        if (gate_count := circuit.num_nonlocal_gates()) > MAX_TWO_QUBIT_GATES:
            raise ValueError(
                f"The circuit has {gate_count:,} two-qubit gates, and {self.name} takes "
                f"{MAX_TWO_QUBIT_GATES:,}. Use a shallower feature map or less packing."
            )
        randomizations, shots_each = _divide_twirled_shots(shots, options)
        shots = randomizations * shots_each
        # A gate counts as up to 5 instructions, and measuring and initialising as 77.
        instruction_count = randomizations * (5 * circuit.depth() + 77)
        max_seconds = min(options.get("max_execution_time") or math.inf, MAX_JOB_SECONDS)
        usage = {
            "shots": (shots, base.MAX_SHOTS_PER_JOB),
            "instructions a qubit": (instruction_count, MAX_INSTRUCTIONS_PER_QUBIT),
            "seconds": (shots * seconds_per_shot, max_seconds),
        }
        for unit, (amount, limit) in usage.items():
            if amount > limit:
                raise ValueError(
                    f"One circuit needs {amount:,.0f} {unit}, and a job of {self.name} takes "
                    f"{limit:,}. Use fewer shots or a shallower feature map."
                )
        return JobLimits(shots, 1, int(min(limit // amount for amount, limit in usage.values())))

    @contextmanager
    def share_batch(self) -> Iterator[None]:
        self._batch_depth += 1
        try:
            yield
        finally:
            self._batch_depth -= 1
            if not self._batch_depth:
                self._close_batch()

    def _close_batch(self) -> None:
        if (batch := vars(self).pop("_batch", None)) is not None:
            batch.close()  # its queued jobs still run

    def _select_mode(self, seconds: float) -> Any:
        """Return a batch that outlives a job of `seconds`, or the backend if none would.

        A batch fails its queued jobs when its lifetime ends.
        """
        seconds *= _WALL_TIME_FACTOR
        if seconds <= self._batch_seconds and (
            time.monotonic() + seconds > self._batch_deadline
            or self._batch is None
            or self._batch.status() in ("Closed", "In progress, not accepting new jobs")
        ):
            self._close_batch()
            self._batch = import_runtime(self.name).Batch(backend=self.backend)
            details = self._batch.details() or {}
            limits = filter(None, map(details.get, ("max_time", "active_timeout")))
            self._batch_seconds = min(limits, default=DEFAULT_BATCH_SECONDS)
            self._batch_deadline = time.monotonic() + self._batch_seconds
        if seconds > self._batch_seconds:
            return self.backend
        self._batch_deadline -= seconds
        return self._batch

    def prepare_job(
        self, pubs: Sequence[Pub], shots: int, tag: str, options: dict, seconds: float
    ) -> Callable[[], Any]:
        from qiskit_ibm_runtime import SamplerV2
        from qiskit_ibm_runtime.utils.validations import validate_isa_circuits

        environment = options.get("environment", {})
        tags = [tag, *(environment.get("job_tags") or [])]
        options = options | {"environment": environment | {"job_tags": tags}}
        if _is_twirled(options):
            names = "num_randomizations", "shots_per_randomization"
            division = dict(zip(names, _divide_twirled_shots(shots, options), strict=True))
            options["twirling"] = options["twirling"] | division
        validate_isa_circuits([circuit for circuit, _ in pubs], self.backend.target)
        sampler = SamplerV2(self._select_mode(seconds), options=options)
        return lambda: sampler.run(list(pubs), shots=shots)

    def read_counts(self, job: Any, run_count: int) -> list[Histogram]:
        histograms: list[Histogram] = []
        for pub_result in self.wait_for_result(job):
            array = pub_result.join_data().array  # of shape (..., shot, big-endian byte)
            runs = np.ascontiguousarray(array).view(f"V{array.shape[-1]}")
            for shots in runs.reshape(-1, array.shape[-2]):
                outcomes, counts = np.unique(shots, return_counts=True)
                integers = map(int.from_bytes, outcomes.tolist())
                histograms.append(dict(zip(integers, counts.tolist(), strict=True)))
        return histograms if len(histograms) == run_count else [{}] * run_count

    def find_job(self, tag: str, job_id: str | None, record: dict) -> Any | None:
        service, instance = self.backend.service, str(record.get("instance", ""))
        if job_id is not None:
            with suppress(Exception):  # the listing below reports a lost connection
                return service.job(job_id)
        # Format 1 did not record the instance, so all of the account's are searched.
        instances = [instance] if instance else [None]
        if "format" not in record:
            instances += [entry["crn"] for entry in getattr(service, "instances", list)()]
        deadline = float(record.get("time", 0)) + LISTING_TIMEOUT_SECONDS
        while True:
            for name in instances:
                filters = {} if name is None else {"instance": name}
                if jobs := service.jobs(job_tags=[tag], limit=1, **filters):
                    return jobs[0]
            if not 0 < deadline - time.time() <= LISTING_TIMEOUT_SECONDS:
                break
            time.sleep(LISTING_TIMEOUT_SECONDS / 10)
        if job_id is not None:
            raise JobError(
                f"{self.name} accepted job {job_id}, but this account does not find it. Open the "
                "account that submitted it, or change random_state to measure again."
            )
        return None

    def compute_format_1_key(self) -> str:
        return compute_digest(self.name)


def _is_twirled(options: dict) -> bool:
    return any(options.get("twirling", {}).get(f"enable_{part}") for part in ("gates", "measure"))


def _divide_twirled_shots(shots: int, options: dict) -> tuple[int, int]:
    """Return the number of randomizations, and the shots of each.

    The runtime's own choice bills up to 64 more shots for each circuit, so a divisor of `shots`
    near that choice is preferred.
    """
    if not _is_twirled(options):
        return 1, shots
    count = options["twirling"].get("num_randomizations", "auto")
    shots_each = options["twirling"].get("shots_per_randomization", "auto")
    if count == shots_each == "auto":
        default = min(32, math.ceil(shots / 64))
        candidates = sorted(
            range(-(-default // 2), 2 * default + 1), key=lambda n: abs(n - default)
        )
        count = next((n for n in candidates if shots % n == 0), default)
    elif count == "auto":
        count = math.ceil(shots / shots_each)
    if shots_each == "auto":
        shots_each = math.ceil(shots / count)
    if count * shots_each < shots:
        raise ValueError(
            f"sampler_options gives {count} randomizations of {shots_each} shots, which is fewer "
            f"than the {shots:,} shots of a circuit."
        )
    return count, shots_each
