"""The provider of any `BackendV2` that has no module of its own, such as IonQ's, IQM's or AQT's."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from qiskit.circuit import QuantumCircuit
from qiskit.providers import BackendV2
from qiskit.transpiler import generate_preset_pass_manager

from qklab.devices.providers.base import (
    DEFAULT_CIRCUITS_PER_JOB,
    MAX_SHOTS_PER_JOB,
    JobLimits,
    Provider,
    Pub,
    bind_pubs,
    divide_shots,
    is_instance,
)

# `BackendV2` has no shot limit. AQT calls its own `MAX_SHOTS`, and IonQ `_max_shots`.
_SHOT_LIMIT_NAMES = "max_shots", "MAX_SHOTS", "_max_shots"
_IONQ_MAX_GATES, _IONQ_MAX_BYTES = 150_000, 10**7
_NOT_FOUND = re.compile(r"not ?found|no such|unknown job|does not exist|\b404\b", re.IGNORECASE)


class GenericProvider(Provider):
    """Calls `backend.run`, and finds a job again by its id if the backend can retrieve one."""

    @classmethod
    def accepts(cls, source: BackendV2 | str) -> bool:
        return isinstance(source, BackendV2)

    @property
    def can_find_jobs(self) -> bool:  # type: ignore[override]
        return self._get_retriever() is not None

    def get_limits(
        self, circuit: QuantumCircuit, shots: int, seconds_per_shot: float, options: dict
    ) -> JobLimits:
        backend = self.backend
        limits = [getattr(backend, name, None) for name in _SHOT_LIMIT_NAMES]
        if isinstance(bounds := getattr(backend.options, "validator", {}).get("shots"), tuple):
            shots, limits = max(shots, bounds[0]), [*limits, bounds[1]]
        # IonQ's simulator states 1, since it returns probabilities.
        limits = [limit for limit in limits if isinstance(limit, int) and limit > 1]
        max_shots = min([MAX_SHOTS_PER_JOB, *limits])  # type: ignore[type-var]
        max_runs = backend.max_circuits or DEFAULT_CIRCUITS_PER_JOB
        if self.name.startswith("ionq") or is_instance(
            backend, "qiskit_ionq.ionq_backend", "IonQBackend"
        ):
            max_runs = min(max_runs, _count_ionq_runs(circuit))
        return divide_shots(self.name, shots, max_shots or 1, max_runs)

    def prepare_job(
        self, pubs: Sequence[Pub], shots: int, tag: str, options: dict, seconds: float
    ) -> Callable[[], Any]:
        if "shots" in options:
            raise ValueError("sampler_options must not set shots: pass shots= to the kernel.")
        backend, circuits = self.backend, bind_pubs(pubs)
        if hasattr(backend, "get_scheduling_stage_plugin") or backend.target.has_angle_bounds():
            # AQT wraps angles and IQM routes through its resonators, both on bound circuits.
            manager = generate_preset_pass_manager(0, backend, layout_method="trivial")
            circuits = manager.run(circuits, num_processes=1)
        return lambda: backend.run(circuits, shots=shots, **options)

    def persist_job(self, job: Any) -> None:
        if hasattr(self.backend, "restore_job"):  # AQT restores only a job that was persisted
            job.persist()

    def find_job(self, tag: str, job_id: str | None, record: dict) -> Any | None:
        if job_id is None or (retrieve_job := self._get_retriever()) is None:
            return None
        try:
            return retrieve_job(job_id)
        except Exception as error:
            if isinstance(error, LookupError) or _NOT_FOUND.search(repr(error) + str(error)):
                return None
            raise  # a lost connection must not cause a second submission

    def _get_retriever(self) -> Callable[[str], Any] | None:
        backend = self.backend
        return getattr(backend, "retrieve_job", None) or getattr(backend, "restore_job", None)

    def _get_calibration_id(self) -> str | None:
        if getattr(self.backend, "_use_default_calibration_set", True):
            return super()._get_calibration_id()
        return str(self.backend._calibration_set_id)  # IQM's name


def _count_ionq_runs(circuit: QuantumCircuit) -> int:
    """Return how many runs of `circuit` one of IonQ's requests takes."""
    gates = [gate for gate in circuit.data if gate.name not in ("barrier", "measure")]
    # An upper bound on the JSON of the gates, and of the circuit's name and registers.
    size = sum(20 + 20 * len(gate.qubits) + 40 * len(gate.params) for gate in gates)
    size += 500 + 50 * circuit.width()
    if len(gates) > _IONQ_MAX_GATES or size > _IONQ_MAX_BYTES:
        raise ValueError(
            f"The circuit has {len(gates):,} gates in up to {size:,} bytes, and an IonQ job takes "
            f"{_IONQ_MAX_GATES:,} in {_IONQ_MAX_BYTES:,}. Use a shallower feature map."
        )
    return min(_IONQ_MAX_GATES // max(1, len(gates)), _IONQ_MAX_BYTES // size)
