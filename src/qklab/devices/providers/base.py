"""The `Provider` interface: how one kind of backend is identified, limited and sent jobs."""

import re
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2

from qklab.storage.counts import Histogram
from qklab.utils.hashing import compute_digest

# IBM Quantum's limit, which also bounds the memory of any other job.
MAX_SHOTS_PER_JOB = 10_000_000
DEFAULT_CIRCUITS_PER_JOB = 2_000
RETRY_INTERVAL_SECONDS = 1.0
IBM_FAKE = "qiskit_ibm_runtime.fake_provider.fake_backend", "FakeBackendV2"
GENERIC_FAKE = "qiskit.providers.fake_provider", "GenericBackendV2"
# These options are set for each job, or change only how it is computed.
_IGNORED_OPTIONS = re.compile("shots|memory|seed_simulator|max_parallel.*|max_memory_mb|executor")
_MEMORY_ADDRESS = re.compile(" at 0x[0-9a-fA-F]+")
_RUN_PREFIX = "qklab_run_"
# The errors of the clients of IBM, IonQ and IQM for a job that they did not send.
_VALIDATION_ERRORS = "IBMInputValueError", "IonQGateError", "CircuitValidationError"

# A transpiled circuit, and one row of its parameter values for each run.
type Pub = tuple[QuantumCircuit, np.ndarray]


class JobError(RuntimeError):
    """A job failed or cannot be retrieved. The counts of the other jobs are stored."""


@dataclass(frozen=True)
class BackendReference:
    """A backend without its connection or credentials, as a pickle holds it."""

    provider: str
    name: str
    key: str = field(repr=False)
    format_1_key: str = field(repr=False)  # empty if it is too slow to compute in advance
    instance: str | None = field(default=None, repr=False)
    calibration_id: str | None = None
    is_noiseless: bool = field(default=False, repr=False)


class JobLimits(NamedTuple):
    """Each circuit runs `repeats` times with `shots_per_run` shots; a job takes `max_circuits`."""

    shots_per_run: int
    repeats: int
    max_circuits: int


class Provider(ABC):
    """Submits jobs to a backend, finds them again, and states its limits.

    `source` is a backend, its name or a `BackendReference`. A remote provider connects only when
    `backend` is read, so stored counts need no account.
    """

    is_remote = True
    can_find_jobs = False
    is_noiseless = False
    is_separable = False  # whether a job's circuits and registers may be simulated one by one
    has_noise_model = False  # whether `get_noise_model` describes the backend completely
    reads_labels = True  # whether a gate's label can change a result

    def __init__(self, source: Any) -> None:
        self.source = source
        self.name: str = source if isinstance(source, str) else source.name
        # By tag, the uncollected jobs that only this process can find.
        self.open_jobs: dict[str, Any] = {}

    @classmethod
    @abstractmethod
    def accepts(cls, source: BackendV2 | str) -> bool:
        """Return whether this provider handles a backend, or the name of one."""

    def connect(self) -> BackendV2:
        """Return the backend of a `source` that is a name or a reference."""
        raise ValueError(
            f"The store lacks some counts, and {self.name!r} is not connected: a pickle holds no "
            "credential. Assign the provider's backend to the Device's `backend` attribute, or in "
            "a search, set n_jobs=1."
        )

    @abstractmethod
    def get_limits(
        self, circuit: QuantumCircuit, shots: int, seconds_per_shot: float, options: dict
    ) -> JobLimits:
        """Return how to run `circuit` for at least `shots`, or raise if no job can hold it."""

    @abstractmethod
    def prepare_job(
        self, pubs: Sequence[Pub], shots: int, tag: str, options: dict, seconds: float
    ) -> Callable[[], Any]:
        """Do all that can fail without contacting the device; return the call that submits."""

    def persist_job(self, job: Any) -> None:  # noqa: B027 (most clients need nothing)
        """Do what the client needs to find a submitted job again by its id."""

    def wait_for_result(self, job: Any, get_result: Callable[[], Any] | None = None) -> Any:
        """Return `job.result()`, also after a queue that outlasts the client's timeout."""
        state = "queued"
        while True:
            try:
                if (result := (get_result or job.result)()) is not None:
                    return result
                raise TimeoutError(f"Job {job.job_id()} returned no result.")  # as Braket's do
            except Exception as error:
                is_timeout = any("Timeout" in kind.__name__ for kind in type(error).__mro__)
                if not is_timeout or state in ("done", "failed"):
                    raise
            state = self.get_job_state(job)
            time.sleep(RETRY_INTERVAL_SECONDS)

    def read_counts(self, job: Any, run_count: int) -> list[Histogram]:
        """Wait for the job, and return each run's counts, which are empty if it has no result."""
        result = self.wait_for_result(job)
        headers = [getattr(entry, "header", None) or {} for entry in result.results]
        names = [str(header.get("name")) for header in headers]
        run_names = [f"{_RUN_PREFIX}{run}" for run in range(run_count)]
        if not set(names).intersection(run_names):  # only the order identifies them
            names = run_names if len(names) == run_count else []
        histograms: dict[str, Histogram] = {}
        for index, name in enumerate(names):
            with suppress(QiskitError):  # a failed run
                counts = {} if result.results[index] is None else result.get_counts(index)
                histograms[name] = {int(k.replace(" ", ""), 2): n for k, n in counts.items()}
        return [histograms.get(name, {}) for name in run_names]

    def find_job(self, tag: str, job_id: str | None, record: dict) -> Any | None:
        """Return a job of an earlier run, or `None` if it can never be found."""
        return None

    def get_job_state(self, job: Any) -> str:
        """Return "queued", "running", "done" or "failed"."""
        try:
            status = job.status()
        except Exception:  # IonQ's first call for a failed job raises; its second returns
            status = job.status()
        states = {"RUNNING": "running", "DONE": "done", "ERROR": "failed", "CANCELLED": "failed"}
        return states.get(getattr(status, "name", status), "queued")

    def share_batch(self) -> AbstractContextManager[None]:
        """Return a reentrant context whose jobs wait in the provider's queue together."""
        return nullcontext()

    def resolve_options(self, sampler_options: dict) -> dict:
        """Return a job's options: `sampler_options` and the defaults."""
        return sampler_options

    def select_keyed_options(self, options: dict) -> dict:
        """Return those of `options` that can change a result."""
        return options

    @cached_property
    def backend(self) -> BackendV2:
        return self.source if isinstance(self.source, BackendV2) else self.connect()

    @property
    def is_connected(self) -> bool:
        return isinstance(self.source, BackendV2) or "backend" in vars(self)

    @property
    def instance(self) -> str | None:
        """The part of an account that jobs are sent to."""
        return None

    def get_reference(self) -> BackendReference:
        """Return the backend's identity. A real device keeps its key as its calibration drifts."""
        if isinstance(self.source, BackendReference):
            return self.source
        calibration_id, details = None, {}
        if not isinstance(self.source, str):
            calibration_id = self._get_calibration_id()
            details = describe_options(self.backend)
            details |= {"calibration_id": calibration_id} if calibration_id else {}
        key = compute_digest(self.name, details) if details else compute_digest(self.name)
        keys = key, self.compute_format_1_key()
        return BackendReference(
            type(self).__name__, self.name, *keys, self.instance, calibration_id
        )

    def strip_credentials(self) -> Any:
        """Return what a pickle holds in place of `source`."""
        return self.source if isinstance(self.source, str) else self.get_reference()

    def _get_calibration_id(self) -> str | None:
        calibration_id = getattr(self.backend, "calibration_id", None)
        return None if calibration_id is None else str(calibration_id)

    def compute_format_1_key(self) -> str:
        noise = get_noise_option(self.backend)
        return compute_digest(self.name, list_instructions(self.backend), describe_noise(noise))


def is_instance(value: object, module: str, class_name: str) -> bool:
    """Return `isinstance` without importing `module`, which is loaded if an instance exists."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def has_original_run_method(backend: BackendV2, kinds: Sequence[tuple[str, str]]) -> bool:
    """Return whether `backend.run` is the unmodified method of a (module, class) in `kinds`."""
    method = getattr(backend.run, "__func__", None)
    return any(
        is_instance(backend, module, name) and method is getattr(sys.modules[module], name).run
        for module, name in kinds
    )


def list_instructions(backend: BackendV2) -> list[tuple[str, Any, Any, Any]]:
    """Return the name, qubits, error and duration of each instruction of the target."""
    return [
        (name, qubits, getattr(properties, "error", None), getattr(properties, "duration", None))
        for name, placements in sorted(backend.target.items())
        for qubits, properties in placements.items()
    ]


def get_noise_option(backend: BackendV2) -> Any:
    """Return the backend's `noise_model` option if it is an Aer model with any error."""
    noise: Any = getattr(backend.options, "noise_model", None)
    is_model = is_instance(noise, "qiskit_aer.noise", "NoiseModel")
    return noise if is_model and not (noise.is_ideal() or _is_derived(noise, backend)) else None


def _is_derived(noise: Any, backend: BackendV2) -> bool:
    """Return whether a fake device's first job set `noise`, which must not change its key.

    An unmodified IBM fake is exempt: its noise model is built in advance, and is part of its key.
    """
    if is_instance(backend, *GENERIC_FAKE):
        build_noise = partial(type(noise).from_backend, backend)
    elif is_instance(backend, *IBM_FAKE) and not has_original_run_method(backend, [IBM_FAKE]):
        build_noise = backend._get_noise_model_from_backend_v2
    else:
        return False
    if "_is_derived" not in vars(noise):
        noise._is_derived = sorted(describe_noise(noise)) == sorted(describe_noise(build_noise()))
    return noise._is_derived


def describe_noise(noise: Any) -> list[str]:
    errors = [] if noise is None else noise.to_dict()["errors"]
    with np.printoptions(precision=17, threshold=sys.maxsize):
        return [repr({**error, "id": None}) for error in errors]  # the ids are random


def describe_options(backend: BackendV2, *ignored: str) -> dict[str, str]:
    """Return the options that differ from the class's defaults, as text that any process gives."""

    def describe(value: Any) -> str:
        if is_instance(value, "qiskit_aer.noise", "NoiseModel"):
            is_derived = _is_derived(value, backend)
            return repr(None) if is_derived else compute_digest(describe_noise(value))
        return _MEMORY_ADDRESS.sub("", repr(value))

    defaults = dict(backend._default_options() or {})
    return {
        name: describe(value)
        for name, value in dict(backend.options or {}).items()
        if name not in ignored
        and not _IGNORED_OPTIONS.fullmatch(name)
        and describe(value) != describe(defaults.get(name))
    }


def bind_pubs(pubs: Sequence[Pub]) -> list[QuantumCircuit]:
    """Return each run's circuit, under a name by which `read_counts` matches its result."""
    circuits = [circuit.assign_parameters(row) for circuit, values in pubs for row in values]
    for run, circuit in enumerate(circuits):
        circuit.name = f"{_RUN_PREFIX}{run}"
    return circuits


def is_rejection(error: BaseException) -> bool:
    """Return whether a submission that raised `error` certainly queued nothing.

    That holds for an HTTP status of 4xx, and for a failed check of the arguments that no
    connection error or unreadable response caused.
    """
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    for cause in causes:
        response = getattr(cause, "response", cause)
        status = getattr(response, "status_code", None)
        if isinstance(response, dict):  # the AWS client's
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if isinstance(status, int):
            return 400 <= status < 500 and status not in (408, 409)
    return all(
        type(cause) in (ValueError, TypeError, NotImplementedError, QiskitError)
        or type(cause).__name__ in _VALIDATION_ERRORS
        for cause in causes
    )


def divide_shots(name: str, shots: int, max_shots: int, max_runs: int | None) -> JobLimits:
    """Return the limits of a backend that takes `max_shots` a run and `max_runs` a job."""
    repeats = -(-shots // max_shots)
    shots_per_run = -(-shots // repeats)
    run_limit = min(max_runs or DEFAULT_CIRCUITS_PER_JOB, MAX_SHOTS_PER_JOB // shots_per_run)
    if repeats > run_limit:
        limit = min(run_limit * max_shots, MAX_SHOTS_PER_JOB)
        raise ValueError(f"shots={shots:,} exceeds the {limit:,} that one job of {name} takes.")
    return JobLimits(shots_per_run, repeats, run_limit // repeats)
