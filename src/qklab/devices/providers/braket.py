"""The provider of Amazon Braket, whose limits are on the device behind the backend."""

from typing import Any

from qiskit.circuit import QuantumCircuit
from qiskit.providers import BackendV2

from qklab.devices.providers.base import JobLimits, divide_shots, is_instance
from qklab.devices.providers.generic import GenericProvider
from qklab.storage.counts import Histogram


class BraketProvider(GenericProvider):
    """A job is one program set, or where the device takes none, one circuit.

    Otherwise `run` would create a task for each circuit before it returns their ids, and an
    interruption would lose all of them.
    """

    @classmethod
    def accepts(cls, source: BackendV2 | str) -> bool:
        module = "qiskit_braket_provider.providers.braket_backend"
        return is_instance(source, module, "BraketBackend")

    def get_limits(
        self, circuit: QuantumCircuit, shots: int, seconds_per_shot: float, options: dict
    ) -> JobLimits:
        properties = self.backend._device.properties
        min_shots, max_shots = properties.service.shotsRange
        shots, max_runs = max(shots, min_shots), self.backend._max_program_set_executables
        if max_runs is None:
            max_runs = -(-shots // max_shots)
        else:
            total = properties.action["braket.ir.openqasm.program_set"].maximumTotalShots
            max_runs = max(1, min(max_runs, total // min(shots, max_shots)))
        return divide_shots(self.name, shots, max_shots, max_runs)

    def read_counts(self, job: Any, run_count: int) -> list[Histogram]:
        if isinstance(job._tasks, list):
            return super().read_counts(job, run_count)
        # The job's own `result` raises if one program of the set failed.
        programs = self.wait_for_result(job, job._tasks.result)
        runs = [getattr(program[0], "counts", {}) for program in programs]
        return [{int(bits[::-1], 2): count for bits, count in run.items()} for run in runs]

    def find_job(self, tag: str, job_id: str | None, record: dict) -> Any | None:
        job = super().find_job(tag, job_id, record)
        if job is not None and len(job._tasks) == 1 < record["run_count"]:
            # `retrieve_job` puts a program set in a list, which `result` reads as one circuit.
            job._tasks = job._tasks[0]
        return job
