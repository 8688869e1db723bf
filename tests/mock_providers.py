"""Mock remote providers, which follow the real clients' interfaces and fail on demand."""

from copy import deepcopy
from functools import cache
from types import SimpleNamespace

import numpy as np
import qiskit_ibm_runtime
from qiskit.circuit import Measure, Parameter, QuantumCircuit
from qiskit.circuit.library import CXGate, RZGate, SXGate, XGate
from qiskit.primitives import BitArray, DataBin, SamplerPubResult
from qiskit.providers import BackendV2, JobStatus, Options
from qiskit.transpiler import CouplingMap, Target
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import IBMBackend, SamplerV2
from qiskit_ibm_runtime.executor.calculate_twirling_shots import calculate_twirling_shots
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.utils.validations import validate_isa_circuits, validate_job_tags
from support import ry_map

from qklab import FidelityKernel, noisy_simulator
from qklab.devices.providers import base, ibm
from qklab.storage.store import Store

SECRET = "a-secret-token"
ROWS = np.linspace(0, 3, 12)[:, None]


def create_kernel(backend, **settings):
    settings = {"shots": 100, "mitigate": False, "random_state": 0} | settings
    return FidelityKernel(ry_map, backend=backend, **settings)


class Killed(BaseException):
    """The end of the process, which no `except Exception` sees."""


class Cloud:
    """A provider's side: its jobs, and the points at which `on_event` can raise."""

    def __init__(self, monkeypatch):
        self.submitted, self.failing_jobs, self.on_event = [], set(), lambda name: None
        self.token, write = SECRET, Store.write

        def write_between_events(*arguments, **options):
            self.on_event("write")
            write(*arguments, **options)
            self.on_event("write")

        monkeypatch.setattr(Store, "write", write_between_events)

    @property
    def circuit_count(self):
        return sum(len(job.circuits) for job in self.submitted)

    @property
    def billed_shots(self):
        return sum(len(job.circuits) * job.shots for job in self.submitted)

    def accept_job(self, circuits, shots, result, **details):
        self.on_event("before accept")
        index = len(self.submitted)
        has_failed = index in self.failing_jobs

        def get_result():
            self.on_event("result")
            if has_failed:
                raise RuntimeError("the device is down")
            return result

        job = SimpleNamespace(circuits=circuits, shots=shots, result=get_result, **details)
        job.job_id, job.has_failed = lambda: f"job-{index}", has_failed
        job.status = lambda: self.statuses[has_failed]
        self.submitted.append(job)
        self.on_event("after accept")
        return job

    def job(self, job_id):
        self.on_event("lookup")
        return {job.job_id(): job for job in self.submitted}[job_id]


@cache
def get_manila():
    return FakeManilaV2()


class IBMCloud(Cloud):
    """Runs jobs without noise, after the runtime's own checks of options, tags and circuits."""

    statuses = "DONE", "ERROR"

    def __init__(self, monkeypatch):
        super().__init__(monkeypatch)
        self.active_instance, self.is_listing_late = None, False
        self.backend = self.open_backend()
        monkeypatch.setattr(qiskit_ibm_runtime, "SamplerV2", self.create_sampler)
        monkeypatch.setattr(qiskit_ibm_runtime, "QiskitRuntimeService", self.refuse_account)
        monkeypatch.setattr(base, "MAX_SHOTS_PER_JOB", 2000)
        monkeypatch.setattr(ibm, "LISTING_TIMEOUT_SECONDS", 0)

    def refuse_account(self):
        raise PermissionError("no saved account")

    def open_backend(self, name="ibm_mock", **settings):
        client = SimpleNamespace(token=SECRET)
        backend = IBMBackend(deepcopy(get_manila().configuration()), self, client, **settings)
        backend.name, backend._properties = name, deepcopy(get_manila().properties())
        return backend

    def create_sampler(self, mode, options):
        sampler = SamplerV2(mode, options)
        return SimpleNamespace(run=lambda pubs, shots: self.run_pubs(sampler, pubs, shots))

    def run_pubs(self, sampler, pubs, shots):
        options, backend = sampler.options, sampler.backend()
        validate_job_tags(options.environment.job_tags)
        validate_isa_circuits([circuit for circuit, _ in pubs], backend.target)
        if (twirling := options.twirling).enable_gates:
            division = twirling.num_randomizations, twirling.shots_per_randomization
            shots = int(np.prod(calculate_twirling_shots(shots, *division)))
        circuits, result = [], []
        for template, values in pubs:
            bound = [template.assign_parameters(row) for row in values]
            outcome = AerSimulator().run(bound, shots=shots).result()
            counts = [outcome.get_counts(index) for index in range(len(bound))]
            bits = BitArray.from_counts(counts, template.num_clbits)
            result.append(SamplerPubResult(DataBin(c=bits, shape=bits.shape)))
            circuits += bound
        assert len(circuits) * shots <= base.MAX_SHOTS_PER_JOB
        details = {"options": options, "batch": sampler.mode, "instance": backend._instance}
        return self.accept_job(circuits, shots, result, **details)

    def jobs(self, job_tags, limit, instance=None):
        self.on_event("lookup")
        return [
            job
            for job in self.submitted
            if job_tags[0] in job.options.environment.job_tags
            and job.instance == (instance or self.active_instance)
            and not self.is_listing_late
        ]


class OtherBackend(BackendV2):
    """A line of qubits with a token, no error rates, and neither tags nor `retrieve_job`."""

    def __init__(self, cloud, qubit_count=5, readout=0.0, max_circuits=20, max_shots=None):
        super().__init__(name="other")
        self.cloud, self.token, self.max_shots = cloud, SECRET, max_shots
        self.simulator, self._max_circuits = noisy_simulator(readout), max_circuits
        if qubit_count > 20:
            self.simulator.set_options(method="matrix_product_state")
        self._target = Target(num_qubits=qubit_count)
        for gate in (RZGate(Parameter("angle")), SXGate(), XGate(), Measure()):
            self._target.add_instruction(gate, {(qubit,): None for qubit in range(qubit_count)})
        edges = CouplingMap.from_line(qubit_count).get_edges()
        self._target.add_instruction(CXGate(), dict.fromkeys(edges))

    @property
    def target(self):
        return self._target

    @property
    def max_circuits(self):
        return self._max_circuits

    @classmethod
    def _default_options(cls):
        return Options(shots=1024, noise_model="ideal")

    def run(self, circuits, shots, **options):
        assert all(isinstance(circuit, QuantumCircuit) for circuit in circuits)
        assert len(circuits) <= (self.max_circuits or len(circuits))
        assert shots <= (self.max_shots or shots)
        validate_isa_circuits(circuits, self.target)
        result = self.simulator.run(circuits, shots=shots).result()
        return self.cloud.accept_job(circuits, shots, result, options=options)


class RetrievingBackend(OtherBackend):
    def retrieve_job(self, job_id):
        return self.cloud.job(job_id)


class OtherCloud(Cloud):
    statuses = JobStatus.DONE, JobStatus.ERROR
    backend_class = OtherBackend

    def __init__(self, monkeypatch):
        super().__init__(monkeypatch)
        self.backend = self.open_backend()

    def open_backend(self, **settings):
        return self.backend_class(self, **settings)


class RetrievingCloud(OtherCloud):
    backend_class = RetrievingBackend


CLOUDS = [IBMCloud, RetrievingCloud, OtherCloud]
