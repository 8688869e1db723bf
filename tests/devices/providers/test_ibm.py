import pickle
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import qiskit_ibm_runtime
from mock_providers import ROWS, SECRET, Killed, create_kernel, get_manila
from qiskit.circuit.library import zz_feature_map
from qiskit_aer import AerSimulator
from sklearn.base import clone

from qklab import Device, FidelityKernel, QuantumOneClassSVM, VariableSubsampling, dry_run
from qklab.circuits.overlap import build_overlap_test
from qklab.devices.providers import ibm
from qklab.devices.providers.base import JobError
from qklab.devices.transpilation import TranspiledCircuit
from qklab.storage.ledger import BudgetError

UNTWIRLED = {"twirling": {"enable_gates": False}}


def interrupt(cloud, event, call, *arguments):
    def kill(name):
        if name == event:
            raise Killed

    cloud.on_event = kill
    with pytest.raises(Killed):
        call(*arguments)
    cloud.on_event = lambda name: None


def list_twirling(jobs):
    return [bool(job.options.twirling.enable_gates) for job in jobs]


def test_call_is_one_closed_batch_of_twirled_jobs(ibm_cloud, tmp_path):
    options = {"dynamical_decoupling": {"enable": True}, "environment": {"job_tags": ["mine"]}}
    create_kernel(Device(ibm_cloud.backend, 7800, tmp_path, sampler_options=options))(ROWS)
    (batch,) = {job.batch for job in ibm_cloud.submitted}
    assert isinstance(batch, qiskit_ibm_runtime.Batch)
    assert not batch._active
    assert list_twirling(ibm_cloud.submitted) == [True] * 5
    assert ibm_cloud.submitted[0].options.dynamical_decoupling.enable
    assert "mine" in ibm_cloud.submitted[0].options.environment.job_tags


def test_expired_batch_is_replaced(ibm_cloud, monkeypatch, tmp_path):
    monkeypatch.setattr(qiskit_ibm_runtime.Batch, "status", lambda self: "Closed")
    create_kernel(Device(ibm_cloud.backend, 300, tmp_path))(ROWS[:2])
    assert len({job.batch for job in ibm_cloud.submitted}) == 2


@pytest.mark.parametrize(("max_time", "batch_sizes"), [(None, [5]), (12, [2, 2, 1]), (3, [])])
def test_no_job_is_queued_into_a_batch_that_it_would_outlast(
    max_time, batch_sizes, ibm_cloud, monkeypatch, tmp_path
):
    """A job takes up to 2.5 s of device time, and is allowed twice that of a batch's lifetime."""
    details = {"max_time": max_time, "state": "open", "accepting_jobs": True}
    monkeypatch.setattr(qiskit_ibm_runtime.Batch, "details", lambda self: details)
    monkeypatch.setattr(ibm, "time", SimpleNamespace(monotonic=lambda: 0))
    create_kernel(Device(ibm_cloud.backend, 7800, tmp_path))(ROWS)
    batches = Counter(job.batch for job in ibm_cloud.submitted if job.batch is not None)
    assert (list(batches.values()), len(ibm_cloud.submitted)) == (batch_sizes, 5)


def test_batch_is_replaced_when_the_open_plans_ten_minutes_end(ibm_cloud, monkeypatch, tmp_path):
    clock = SimpleNamespace(monotonic=lambda: 595 * len(ibm_cloud.submitted))
    monkeypatch.setattr(ibm, "time", clock)
    create_kernel(Device(ibm_cloud.backend, 300, tmp_path))(ROWS[:2])
    assert len({job.batch for job in ibm_cloud.submitted}) == 2


@pytest.mark.parametrize(("shots", "billed"), [(100, 100), (200, 200), (1000, 1000), (1009, 1024)])
def test_budget_counts_the_shots_that_twirling_bills(shots, billed, ibm_cloud, tmp_path):
    kernel = create_kernel(Device(ibm_cloud.backend, billed, tmp_path), shots=shots)
    assert dry_run(kernel, ROWS[:1]).shots == billed
    assert kernel(ROWS[:1]).tolist() == [[1]]
    assert ibm_cloud.billed_shots == billed


def test_twirled_job_runs_in_the_runtimes_local_mode(monkeypatch):
    """The real `Batch` and `SamplerV2`, with a simulator in place of the service."""
    backend = AerSimulator.from_backend(get_manila(), noise_model=None)
    circuit = TranspiledCircuit(build_overlap_test(zz_feature_map(2), "inversion"), Device(backend))
    pubs = circuit.build_pubs(np.array([[0.1, 0.7, 1.3, 0.4], [0.1, 0.7, 0.1, 0.7]]))
    provider = ibm.IBMProvider(backend)
    with provider.share_batch():
        job = provider.prepare_job(pubs, 1000, "tag", provider.resolve_options({}), 1)()
    different, equal = provider.read_counts(job, 2)
    assert (sum(different.values()), equal) == (1000, {0: 1000})
    assert different[0] == pytest.approx(64.9, abs=35)


def test_untwirled_counts_continue_untwirled_unless_twirling_is_explicit(ibm_cloud, tmp_path):
    def run(rows, options, seed=0):
        device = Device(ibm_cloud.backend, 10**6, tmp_path, sampler_options=options)
        create_kernel(device, random_state=seed)(rows, ROWS[-1:])

    run(ROWS[:2], UNTWIRLED)
    run(ROWS[:3], None)
    run(ROWS[:3], {"max_execution_time": 500})
    run(ROWS[:3], None, seed=1)
    run(ROWS[:3], {"twirling": {"enable_gates": True}})
    assert list_twirling(ibm_cloud.submitted) == [False, False, True, True]
    assert [len(job.circuits) for job in ibm_cloud.submitted] == [2, 1, 3, 3]


def test_interrupted_untwirled_ensemble_never_mixes_twirling(ibm_cloud, tmp_path):
    def create_model(options):
        device = Device(ibm_cloud.backend, 10**6, tmp_path, sampler_options=options)
        svm = QuantumOneClassSVM(create_kernel(device, shots=10, random_state=None))
        return VariableSubsampling(svm, n_estimators=2, rotate=True, random_state=0)

    rows = np.random.default_rng(0).normal(size=(5, 2))
    interrupt(ibm_cloud, "result", create_model(UNTWIRLED).fit, rows)
    create_model(None).fit(rows)
    assert len({path.name for path in tmp_path.glob("counts/*/")}) == 2
    assert not any(list_twirling(ibm_cloud.submitted))


def test_estimate_includes_two_seconds_for_each_job(ibm_cloud):
    cost = dry_run(create_kernel(ibm_cloud.backend), ROWS)
    assert (cost.shots, cost.jobs) == (7800, 5)
    # A shot takes the 250 µs between repetitions, and about 5 µs of gates and readout.
    assert cost.device_seconds == pytest.approx(5 * 2 + 7800 * 255e-6, abs=0.02)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_TWO_QUBIT_GATES", 7, "has 8 two-qubit gates"),
        ("MAX_INSTRUCTIONS_PER_QUBIT", 100, "instructions a qubit"),
        ("MAX_JOB_SECONDS", 0.01, "seconds"),
    ],
)
def test_limit_is_checked_before_submission(
    limit, value, message, ibm_cloud, monkeypatch, tmp_path
):
    monkeypatch.setattr(ibm, limit, value)
    device = Device(ibm_cloud.backend, 10**6, tmp_path)
    with pytest.raises(ValueError, match=message):
        FidelityKernel(zz_feature_map, shots=100, backend=device)(np.eye(2))
    assert not list(tmp_path.rglob("*.npz"))


@pytest.mark.parametrize(
    "options",
    [
        {"twirlin": {}},
        {"execution": {"meas_type": "kerneled"}},
        {"twirling": {"num_randomizations": 2, "shots_per_randomization": 3}},
    ],
)
def test_invalid_options_cost_nothing(options, ibm_cloud, tmp_path):
    with pytest.raises(ValueError, match=r"twirlin|sampler_options"):
        create_kernel(Device(ibm_cloud.backend, 10**6, tmp_path, sampler_options=options))(ROWS)
    assert not list(tmp_path.rglob("*.npz"))


@pytest.mark.parametrize("event", ["after accept", "result"])
def test_job_is_found_in_the_instance_that_took_it(event, ibm_cloud, tmp_path):
    device = Device(ibm_cloud.open_backend(instance="first"), 10**6, tmp_path)
    interrupt(ibm_cloud, event, create_kernel(device), ROWS[:3])
    ibm_cloud.active_instance = "second"
    create_kernel(Device(ibm_cloud.open_backend(instance="second"), 10**6, tmp_path))(ROWS[:3])
    assert ibm_cloud.billed_shots == 600


def test_unlisted_job_is_not_refunded_and_is_collected_later(ibm_cloud, tmp_path):
    kernel = create_kernel(Device(ibm_cloud.backend, 599, tmp_path))
    interrupt(ibm_cloud, "after accept", kernel, ROWS[:3], ROWS[-1:])
    ibm_cloud.is_listing_late = True
    with pytest.raises(BudgetError, match="spent 300"):
        kernel(ROWS[:3], ROWS[-1:])
    ibm_cloud.is_listing_late = False
    kernel(ROWS[:3], ROWS[-1:])
    assert ibm_cloud.billed_shots == 300


def test_recent_unlisted_job_is_awaited(ibm_cloud, monkeypatch, tmp_path):
    kernel = create_kernel(Device(ibm_cloud.backend, 10**6, tmp_path))
    interrupt(ibm_cloud, "after accept", kernel, ROWS[:3])
    ibm_cloud.is_listing_late = True
    monkeypatch.setattr(ibm, "LISTING_TIMEOUT_SECONDS", 600)
    monkeypatch.setattr(ibm.time, "sleep", lambda _: setattr(ibm_cloud, "is_listing_late", False))
    kernel(ROWS[:3])
    assert ibm_cloud.billed_shots == 600


def test_accepted_job_of_another_account_is_not_submitted_again(ibm_cloud, tmp_path):
    kernel = create_kernel(Device(ibm_cloud.backend, 10**6, tmp_path))
    interrupt(ibm_cloud, "result", kernel, ROWS[:3])
    ibm_cloud.submitted.clear()
    with pytest.raises(JobError, match="accepted job job-0"):
        kernel(ROWS[:3])
    assert ibm_cloud.submitted == []


def test_pickle_reconnects_with_its_instance_and_calibration(ibm_cloud, monkeypatch, tmp_path):
    backend = ibm_cloud.open_backend(instance="paid", calibration_id="tuesday")
    content = pickle.dumps(create_kernel(Device(backend, 10**6, tmp_path)))
    assert SECRET.encode() not in content
    service = SimpleNamespace(backend=ibm_cloud.open_backend)
    monkeypatch.setattr(qiskit_ibm_runtime, "QiskitRuntimeService", lambda: service)
    kernel = clone(pickle.loads(content))
    kernel(ROWS[:2])
    connected = kernel.backend.connect()
    assert (ibm_cloud.submitted[0].instance, connected.calibration_id) == ("paid", "tuesday")
    assert pickle.loads(pickle.dumps(Device(ibm_cloud.backend))) == Device("ibm_mock")


def test_layout_survives_recalibration(ibm_cloud, tmp_path):
    def measure_qubits(backend, rows, store):
        kernel = FidelityKernel(zz_feature_map, shots=10, backend=Device(backend, 1000, store))
        kernel(rows)
        circuit = ibm_cloud.submitted[-1].circuits[0]
        return [circuit.find_bit(g.qubits[0]).index for g in circuit.data if g.name == "measure"]

    qubits = measure_qubits(ibm_cloud.backend, np.eye(2), tmp_path / "a")
    recalibrated = ibm_cloud.open_backend()
    for qubit in qubits:
        properties = recalibrated.target["measure"][qubit,]
        properties.error = 0.4
        recalibrated.target.update_instruction_properties("measure", (qubit,), properties)
    assert measure_qubits(recalibrated, 2 * np.eye(2), tmp_path / "b") != qubits
    assert measure_qubits(recalibrated, 2 * np.eye(2), tmp_path / "a") == qubits
