"""The provider of Amazon Braket, whose limits are on the device behind the backend."""

from typing import Any

from qiskit.circuit import QuantumCircuit
from qiskit.providers import BackendV2

from qklab.devices.providers.base import JobLimits, divide_shots, is_instance
from qklab.devices.providers.generic import GenericProvider


class BraketProvider(GenericProvider):
    """A job is one task for each circuit, or one program set where the device takes those."""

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
        if max_runs is not None:
            total = properties.action["braket.ir.openqasm.program_set"].maximumTotalShots
            max_runs = max(1, min(max_runs, total // min(shots, max_shots)))
        return divide_shots(self.name, shots, max_shots, max_runs)

    def find_job(self, tag: str, job_id: str | None, record: dict) -> Any | None:
        job = super().find_job(tag, job_id, record)
        if job is not None and len(job._tasks) == 1 < record["run_count"]:
            # `retrieve_job` puts a program set in a list, which `result` reads as one circuit.
            job._tasks = job._tasks[0]
        return job
