"""Backends that reject a job, or whose results are late, short, reordered or invalid."""

import errno
import json
from types import SimpleNamespace

import numpy as np
import pytest
from mock_providers import ROWS, Killed, RetrievingCloud, create_kernel
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.providers import JobStatus
from support import ry_kernel

from qklab import Device, FidelityKernel, ProjectedKernel, dry_run, export_counts, import_counts
from qklab.devices.providers import base
from qklab.devices.providers.base import JobError
from qklab.storage.ledger import BudgetError
from qklab.storage.store import StoreError


@pytest.fixture
def kernel(other_cloud, tmp_path):
    return create_kernel(Device(other_cloud.backend, 10**6, tmp_path), shots=1000)


def edit_results(cloud, edit):
    """Apply `edit` to the list of results of each new job."""

    def edit_last_job(name):
        if name == "after accept":
            edit(cloud.submitted[-1].result().results)

    cloud.on_event = edit_last_job


def limit_shots(cloud, get_shots):
    run = cloud.backend.simulator.run
    cloud.backend.simulator = SimpleNamespace(run=lambda c, shots: run(c, shots=get_shots(shots)))


def assert_exact_kernel(matrix):
    rows = ROWS[: len(matrix)]
    np.testing.assert_allclose(matrix, ry_kernel(rows, rows), atol=0.08)


@pytest.mark.parametrize("get_shots", [lambda n: min(n, 100), lambda n: n * 4 // 5])
def test_missing_shots_are_measured(get_shots, kernel, other_cloud, tmp_path):
    limit_shots(other_cloud, get_shots)
    left, right = ROWS[:1] - 1, ROWS + 0.01
    errors = kernel(left, right) - ry_kernel(left, right)
    assert np.mean((errors / kernel.compute_standard_error(left, right)) ** 2) < 5
    assert 980 <= sum(get_shots(job.shots) for job in other_cloud.submitted) <= 1000
    assert export_counts(tmp_path, tmp_path / "counts.parquet") == len(ROWS)
    import_counts(tmp_path / "counts.parquet", tmp_path / "copy")
    offline = create_kernel(Device("other", store=tmp_path / "copy"), shots=1000)
    np.testing.assert_array_equal(offline(left, right), kernel(left, right))


def test_partial_counts_survive_a_refusal_of_the_budget(other_cloud, tmp_path):
    limit_shots(other_cloud, lambda shots: min(shots, 600))
    with pytest.raises(BudgetError, match="Raise it to 1,400"):
        create_kernel(Device(other_cloud.backend, 1000, tmp_path), shots=1000)(ROWS[:1])
    kernel = create_kernel(Device(other_cloud.backend, 1400, tmp_path), shots=1000)
    assert dry_run(kernel, ROWS[:1]).shots == 400
    assert kernel(ROWS[:1]).tolist() == [[1]]
    assert [job.shots for job in other_cloud.submitted] == [1000, 400]


def test_backend_that_returns_almost_no_shots_is_not_asked_again(kernel, other_cloud):
    limit_shots(other_cloud, lambda shots: 3)
    with pytest.raises(JobError, match="returned 3 of 1,000 shots"):
        kernel(ROWS[:1])
    assert len(other_cloud.submitted) == 1


def test_results_are_matched_by_name(kernel, other_cloud):
    edit_results(other_cloud, list.reverse)
    assert_exact_kernel(kernel(ROWS))


@pytest.mark.parametrize("fault", ["none", "absent", "failed"])
def test_circuit_without_a_result_is_measured_again_alone(fault, kernel, other_cloud):
    def remove_second_result(results):
        if len(results) > 1 and fault == "failed":
            results[1].success = False
        elif len(results) > 1:
            results[1:2] = [None] if fault == "none" else []

    edit_results(other_cloud, remove_second_result)
    assert_exact_kernel(kernel(ROWS[:4]))
    assert [len(job.circuits) for job in other_cloud.submitted] == [6, 1, 4, 1]


@pytest.mark.parametrize("rows", [ROWS[:1], ROWS[:3]], ids=["certain", "uncertain"])
def test_probabilities_are_refused_as_counts(rows, kernel, other_cloud):
    def normalize_counts(results):
        for result in results:
            result.data.counts = {key: n / 1000 for key, n in result.data.counts.items()}

    edit_results(other_cloud, normalize_counts)
    with pytest.raises(JobError, match="as counts, which must be integers"):
        kernel(rows)
    other_cloud.on_event = lambda name: None
    assert_exact_kernel(kernel(rows))


def test_stored_probabilities_are_measured_again(kernel, tmp_path):
    kernel(ROWS[:3])
    for path in tmp_path.glob("counts/*/*.npz"):
        block = dict(np.load(path))
        np.savez(path, **block | {"counts": block["counts"] // 1000})
    assert_exact_kernel(kernel(ROWS[:3]))


def create_http_error(status_code):
    error = OSError(f"HTTP {status_code}")
    error.response = SimpleNamespace(status_code=status_code)
    return error


@pytest.mark.parametrize(
    ("error", "is_charged"),
    [
        (ValueError("too deep"), False),
        (create_http_error(413), False),
        (create_http_error(504), True),
        (ConnectionError(), True),
        (json.JSONDecodeError("truncated response", "", 0), True),
    ],
)
def test_only_a_certain_rejection_is_refunded(error, is_charged, cloud, tmp_path):
    def reject(name):
        if name == "before accept":
            raise error

    cloud.on_event, kernel = reject, create_kernel(Device(cloud.backend, 100, tmp_path))
    with pytest.raises(type(error)):
        kernel(ROWS[:1])
    cloud.on_event = lambda name: None
    if is_charged:
        with pytest.raises(BudgetError, match="spent 100"):
            kernel(ROWS[:1])
    else:
        assert kernel(ROWS[:1]).tolist() == [[1]]


@pytest.mark.parametrize("last_event", ["after accept", "result"])
def test_full_disk_names_the_job_and_pays_once(last_event, cloud, monkeypatch, tmp_path):
    def raise_no_space(*arguments, **keywords):
        raise OSError(errno.ENOSPC, "No space left on device")

    device = Device(cloud.backend, 100, tmp_path)
    with monkeypatch.context() as patch:
        cloud.on_event = lambda e: e == last_event and patch.setattr(np, "savez", raise_no_space)
        with pytest.raises(StoreError, match=r"job-0 .*No space left"):
            create_kernel(device)(ROWS[:1])
    cloud.on_event = lambda name: None
    if isinstance(cloud, RetrievingCloud):  # as in a new process
        device = Device(cloud.backend, 100, tmp_path)
    assert create_kernel(device)(ROWS[:1]).tolist() == [[1]]
    assert len(cloud.submitted) == 1


def test_wait_outlasts_the_clients_timeout(kernel, other_cloud, monkeypatch):
    class APITimeoutError(Exception):
        pass

    timeouts = [APITimeoutError()] * 3

    def time_out(name):
        if name == "after accept":
            job = other_cloud.submitted[-1]
            job.status = lambda: JobStatus.QUEUED if timeouts else JobStatus.DONE
        elif name == "result" and timeouts:
            raise timeouts.pop()

    monkeypatch.setattr(base, "RETRY_INTERVAL_SECONDS", 0)
    other_cloud.on_event = time_out
    assert kernel(ROWS[:1]).tolist() == [[1]]
    assert (timeouts, len(other_cloud.submitted)) == ([], 1)


def test_job_of_an_earlier_release_is_read_in_order(kernel, other_cloud):
    def rename_and_kill(name):
        if name == "result":
            other_cloud.on_event = lambda name: None
            for index, result in enumerate(other_cloud.submitted[0].result().results):
                result.header["name"] = f"circuit-{index}"
            raise Killed

    other_cloud.on_event = rename_and_kill
    with pytest.raises(Killed):
        kernel(ROWS[:5])
    assert_exact_kernel(kernel(ROWS[:5]))
    assert other_cloud.circuit_count == 15


@pytest.mark.parametrize("kernel_class", [FidelityKernel, ProjectedKernel])
@pytest.mark.parametrize(
    ("get_angle", "value"),
    [(Parameter.arccos, 1.2), (Parameter.log, -1.0), (lambda x: 1 / x, 0.0)],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_undefined_angle_is_refused_before_any_job(
    kernel_class, get_angle, value, is_nested, ibm_cloud, tmp_path
):
    circuit = QuantumCircuit(1)
    circuit.ry(get_angle(Parameter("x")), 0)
    if is_nested:
        circuit = QuantumCircuit(1).compose(circuit.to_gate())
    for backend in ("aer", "fake_manila", Device(ibm_cloud.backend, 10**6, tmp_path)):
        with pytest.raises(ValueError, match=rf"undefined or infinite angle at \[{value:g}"):
            kernel_class(circuit, backend=backend)([[0.5], [value]])
    assert ibm_cloud.submitted == []
