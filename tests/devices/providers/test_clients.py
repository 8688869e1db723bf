"""The providers' own client packages, offline or with their transport mocked.

Each test skips where its package is not installed. None can open a network connection.
"""

import json
import pickle
import socket
import uuid
from types import SimpleNamespace

import numpy as np
import pytest
from mock_providers import SECRET
from qiskit.circuit.library import zz_feature_map
from support import qiskit_kernel, ry_map

from qklab import Device, FidelityKernel, ProjectedKernel, dry_run, iqp_map
from qklab.devices.providers import base
from qklab.devices.providers.base import JobError
from qklab.storage.ledger import BudgetError

ROWS = np.array([[0.1, 0.7], [1.3, 0.4]])
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def disable_network(monkeypatch):
    def refuse_connection(*arguments, **keywords):
        raise AssertionError("a client tried to reach the network")

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(socket.socket, "connect", refuse_connection)
    monkeypatch.setattr(socket, "getaddrinfo", refuse_connection)


def open_aqt():
    module = pytest.importorskip("qiskit_aqt_provider._offline_sim.provider")
    return module.OfflineSimulatorProvider().ideal()


def open_braket():
    return pytest.importorskip("qiskit_braket_provider").BraketLocalBackend()


def open_iqm():
    return pytest.importorskip("iqm.qiskit_iqm.fake_backends.fake_adonis").IQMFakeAdonis()


@pytest.mark.parametrize("open_backend", [open_aqt, open_braket, open_iqm])
def test_offline_simulator_gives_the_kernel_under_a_budget(open_backend, tmp_path):
    backend = open_backend()
    with pytest.raises(BudgetError):
        FidelityKernel(zz_feature_map, backend=backend)(ROWS)
    device = Device(backend, 10**5, tmp_path)
    kernel = FidelityKernel(zz_feature_map, shots=2500, backend=device)  # over AQT's 2,000
    np.testing.assert_allclose(kernel(ROWS), qiskit_kernel(zz_feature_map(2), ROWS), atol=0.08)
    assert kernel.cost_.shots == 7500
    bound = ProjectedKernel(ry_map, shots=200, backend=device).bind(3)
    expectations = bound.embed(np.array([[np.pi, 0, 0]])).vectors.reshape(3, 3)
    assert np.abs(expectations - [-1, 1, 1]).max(axis=1).min() < 0.3


class IonQTransport:
    """Answers the client's HTTP requests. Every circuit reads 00 or 01, with equal probability."""

    def __init__(self):
        self.jobs, self.status, self.is_reachable = {}, "completed", True
        self.request_sizes = []

    def post(self, url, data, **keywords):
        self.request_sizes.append(len(data))
        job_id = str(uuid.uuid4())
        self.jobs[job_id] = json.loads(data)
        return self.respond({"id": job_id})

    def get(self, url, **keywords):
        if "/backends/" in url:
            return self.respond({"qubits": 25})
        if not self.is_reachable:
            raise KeyboardInterrupt
        job_id = next(job_id for job_id in self.jobs if job_id in url)
        job = self.jobs[job_id]
        circuit_count = len(job["input"].get("circuits", [None]))
        if url.endswith("probabilities"):
            histogram = {"0": 0.5, "1": 0.5}
            return self.respond(dict.fromkeys(map(str, range(circuit_count)), histogram))
        results = {"probabilities": {"url": f"/v0.4/jobs/{job_id}/results/probabilities"}}
        stats = {"qubits": 2, "circuits": circuit_count}
        return self.respond(job | {"status": self.status, "stats": stats, "results": results})

    def respond(self, body):
        return SimpleNamespace(status_code=200, json=lambda: body, text=json.dumps(body))


@pytest.fixture
def ionq(monkeypatch):
    provider, requests = pytest.importorskip("qiskit_ionq"), pytest.importorskip("requests")
    transport = IonQTransport()
    monkeypatch.setattr(requests, "get", transport.get)
    monkeypatch.setattr(requests, "post", transport.post)
    transport.open_backend = lambda: provider.IonQProvider(SECRET).get_backend("qpu.aria-1")
    return transport


def test_ionq_job_is_retrieved_after_an_interruption(ionq, tmp_path):
    def create_kernel():
        device = Device(ionq.open_backend(), 24_000, tmp_path)
        return FidelityKernel(zz_feature_map, shots=12_000, mitigate=False, backend=device)

    ionq.is_reachable = False
    with pytest.raises(KeyboardInterrupt):
        create_kernel()(ROWS, ROWS[:1] + 1)
    ionq.is_reachable, kernel = True, create_kernel()
    assert kernel(ROWS, ROWS[:1] + 1).tolist() == [[0.5], [0.5]]
    (job,) = ionq.jobs.values()
    assert (job["shots"], len(job["input"]["circuits"])) == (6000, 4)
    assert SECRET.encode() not in pickle.dumps(kernel)


def test_ionq_failed_job_stays_charged(ionq, tmp_path):
    kernel = FidelityKernel(ry_map, shots=100, backend=Device(ionq.open_backend(), 100, tmp_path))
    ionq.status = "failed"
    with pytest.raises(JobError, match="1 of 1 jobs failed"):
        kernel(ROWS[:1])
    with pytest.raises(BudgetError, match="spent 100"):
        kernel(ROWS[:1])


def test_ionq_requests_keep_to_the_limits_on_gates_and_bytes(ionq, tmp_path):
    rows = np.random.default_rng(0).normal(size=(24, 6))
    kernel = FidelityKernel(iqp_map(6, 14), backend=Device(ionq.open_backend(), 10**7, tmp_path))
    ionq.is_reachable = False
    with pytest.raises(KeyboardInterrupt):
        kernel.set_params(mitigate=False)(rows)
    jobs = [job["input"]["circuits"] for job in ionq.jobs.values()]
    gate_counts = [sum(len(entry["circuit"]) for entry in job) for job in jobs]
    assert sum(map(len, jobs)) == 24 * 23 // 2
    assert max(gate_counts) <= 150_000 < sum(gate_counts)
    assert max(ionq.request_sizes) <= 10**7


def test_ionq_rejection_is_refunded(ionq, monkeypatch, tmp_path):
    kernel = FidelityKernel(ry_map, shots=100, backend=Device(ionq.open_backend(), 100, tmp_path))
    response = ionq.respond({"message": "too large"})
    vars(response).update(status_code=413, headers={}, request=SimpleNamespace(method="POST"))
    with monkeypatch.context() as patch:
        patch.setattr("requests.post", lambda *arguments, **keywords: response)
        with pytest.raises(Exception, match="too large"):
            kernel(ROWS[:1])
    kernel(ROWS[:1])
    assert len(ionq.jobs) == 1


def test_braket_without_program_sets_gets_one_circuit_a_job(monkeypatch, tmp_path):
    backend, tasks = open_braket(), []
    backend._max_program_set_executables, run = None, backend._device.run

    def run_until_interrupted(*arguments, **keywords):
        tasks.append(run(*arguments, **keywords))
        if len(tasks) == 3:
            raise KeyboardInterrupt
        return tasks[-1]

    monkeypatch.setattr(backend._device, "run", run_until_interrupted)
    kernel = FidelityKernel(ry_map, shots=10, backend=Device(backend, 70, tmp_path))
    rows = np.arange(3.0)[:, None]
    assert dry_run(kernel, rows).jobs == 6
    with pytest.raises(KeyboardInterrupt):
        kernel(rows)
    kernel(rows)
    assert len(tasks) == 6 + 1


def test_braket_program_set_with_a_failed_program_keeps_the_others(monkeypatch, tmp_path):
    backend, sizes = open_braket(), []
    run_program_set = backend._run_program_set

    def run_with_failure(circuits, shots):
        from braket.task_result import ProgramSetExecutableFailure
        from qiskit_braket_provider import to_braket

        sizes.append(len(circuits))
        job = run_program_set(to_braket(circuits), shots)
        if len(sizes) == 1:
            job._tasks.result()[1].entries[0] = object.__new__(ProgramSetExecutableFailure)
        return job

    monkeypatch.setattr(backend, "run", run_with_failure)
    kernel = FidelityKernel(
        zz_feature_map, mitigate=False, backend=Device(backend, 10**4, tmp_path)
    )
    expected = qiskit_kernel(zz_feature_map(2), np.vstack([ROWS, ROWS + 1]))[:2, 2:]
    np.testing.assert_allclose(kernel(ROWS, ROWS + 1), expected, atol=0.08)
    assert sizes == [4, 1]


def test_iqm_wait_outlasts_the_clients_timeout(monkeypatch, tmp_path):
    backend = open_iqm()
    from iqm.qiskit_iqm.iqm_job import OperationTimeoutError

    run, timeouts = backend.run, [OperationTimeoutError("The job didn't finish in 10800 seconds.")]

    def run_after_queue(*arguments, **keywords):
        job = run(*arguments, **keywords)

        def get_result():
            if timeouts:
                raise timeouts.pop()
            return job.result()

        return SimpleNamespace(result=get_result, job_id=job.job_id, status=job.status)

    monkeypatch.setattr(backend, "run", run_after_queue)
    monkeypatch.setattr(base, "RETRY_INTERVAL_SECONDS", 0)
    assert FidelityKernel(ry_map, backend=Device(backend, 1024, tmp_path))(ROWS[:1]) == 1
    assert timeouts == []
