"""The budget and the resuming of jobs, against each mock provider."""

import itertools
import os
import pickle
import shutil
import threading
from collections import Counter

import numpy as np
import pytest
from mock_providers import ROWS, SECRET, Killed, OtherCloud, create_kernel
from qiskit.providers import JobStatus
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from support import ry_kernel

from qklab import Device, QuantumOneClassSVM, dry_run, export_counts
from qklab.devices import progress
from qklab.devices.providers.base import JobError
from qklab.storage.ledger import BudgetError
from qklab.storage.store import StoreError


def count_charged_shots(store):
    return sum(int(path.stem.split("_")[2]) for path in store.glob("jobs/*/*.npz"))


def test_budget_is_required_and_kept(cloud, tmp_path):
    for backend in (
        cloud.backend,
        Device(cloud.backend, 7800),
        Device(cloud.backend, 7799, tmp_path),
    ):
        with pytest.raises(BudgetError):
            create_kernel(backend)(ROWS)
    assert dry_run(create_kernel(cloud.backend), ROWS).shots == 7800
    assert cloud.circuit_count == 0
    kernel = create_kernel(Device(cloud.backend, 7800, tmp_path))
    np.testing.assert_allclose(kernel(ROWS), ry_kernel(ROWS, ROWS), atol=0.3)
    with pytest.raises(BudgetError, match="spent 7,800"):
        clone(kernel)(ROWS + 1)
    clone(kernel)(ROWS[::-2])
    assert cloud.circuit_count == 78


def test_fit_is_refused_whole_and_names_a_sufficient_budget(cloud, tmp_path):
    create_kernel(Device(cloud.backend, 100, tmp_path))([[9.0]])
    model = QuantumOneClassSVM(create_kernel(Device(cloud.backend, 600, tmp_path), mitigate=True))
    with pytest.raises(BudgetError, match="Raise it to 1,100"):
        model.fit(ROWS[:4])
    assert cloud.billed_shots == 100
    model.set_params(kernel__backend=Device(cloud.backend, 1100, tmp_path)).fit(ROWS[:4])


@pytest.mark.parametrize("owner", ["device", "kernel"])
def test_relative_store_is_resolved_once(owner, other_cloud, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    device = Device(other_cloud.backend, 1000, "m" if owner == "device" else None)
    kernel = create_kernel(device, store="m" if owner == "kernel" else None)
    kernel(ROWS[:4])
    (tmp_path / "elsewhere").mkdir()
    os.chdir("elsewhere")
    with pytest.raises(BudgetError, match="spent 1,000"):
        kernel(ROWS[4:8])


def test_kill_at_each_point_pays_for_no_findable_job_twice(cloud, tmp_path):
    for kill_index in itertools.count():
        events, store = [], tmp_path / str(kill_index)

        def kill(name, events=events, kill_index=kill_index):
            events.append(name)
            if len(events) == kill_index + 1:
                raise Killed

        cloud.submitted, cloud.on_event = [], kill
        try:
            create_kernel(Device(cloud.backend, 10**6, store), shots=1000)(ROWS[:2])
            break
        except Killed:
            accepted_count = len(cloud.submitted)
            ids_count = len(list(store.glob("job_ids/*.npz")))
            counts_count = len(list(store.glob("counts/*/*.npz")))
            matrix = create_kernel(Device(cloud.backend, 10**6, store), shots=1000)(ROWS[:2])
        findable_count = {"IBMCloud": accepted_count, "RetrievingCloud": ids_count}.get(
            type(cloud).__name__, counts_count
        )
        assert len(cloud.submitted) == 2 + accepted_count - findable_count
        assert cloud.billed_shots <= count_charged_shots(store)
        np.testing.assert_allclose(matrix, ry_kernel(ROWS[:2], ROWS[:2]), atol=0.05)
    assert kill_index == 20


@pytest.mark.parametrize("seed", range(4))
def test_random_failures_never_pass_the_budget_or_repeat_a_stored_job(cloud, seed, tmp_path):
    rng, rows = np.random.default_rng(seed), ROWS[:4]
    budget = int(rng.choice([5000, 7000, 30_000]))
    cloud.failing_jobs = set(np.flatnonzero(rng.random(50) < 0.2))
    if isinstance(cloud, OtherCloud):
        cloud.backend = cloud.open_backend(max_circuits=4)

    def fail_at_random(name):
        if rng.random() < 0.05:
            raise Killed if name == "write" or rng.random() < 0.5 else ConnectionError

    cloud.on_event, outcomes = fail_at_random, Counter()
    while not (outcomes["finished"] or outcomes["BudgetError"] > 1):
        kernel = create_kernel(Device(cloud.backend, budget, tmp_path), shots=500)
        try:
            kernel(rng.permutation(rows)[: rng.integers(2, 5)])
            matrix = kernel(rows)
            outcomes["finished"] += 1
        except (Killed, ConnectionError, JobError, BudgetError) as error:
            outcomes[type(error).__name__] += 1
        assert cloud.billed_shots <= count_charged_shots(tmp_path) <= budget
        assert outcomes.total() < 100
    stored_ids = [np.load(path)["ids"] for path in tmp_path.glob("counts/*/*.npz")]
    assert max(Counter(itertools.chain(*stored_ids)).values(), default=1) == 1
    assert outcomes["finished"] or budget < 30_000
    if outcomes["finished"]:
        np.testing.assert_allclose(matrix, ry_kernel(rows, rows), atol=0.1)
        if type(cloud).__name__ == "IBMCloud":
            assert sum(len(job.circuits) for job in cloud.submitted if not job.has_failed) == 10


def test_failed_job_alone_is_submitted_again_and_stays_charged(cloud, tmp_path):
    cloud.failing_jobs = {1}
    kernel = create_kernel(Device(cloud.backend, 10**6, tmp_path))
    with pytest.raises(JobError, match=r"1 of \d jobs failed"):
        kernel(ROWS)
    kernel(ROWS)
    assert cloud.circuit_count == 78 + len(cloud.submitted[1].circuits)
    assert count_charged_shots(tmp_path) == cloud.billed_shots


def test_interrupted_wait_resumes_in_the_same_process_without_job_lookup(monkeypatch, tmp_path):
    cloud = OtherCloud(monkeypatch)
    kernel = create_kernel(Device(cloud.backend, 300, tmp_path))

    def kill(name):
        if name == "result":
            cloud.on_event = lambda name: None
            raise Killed

    cloud.on_event = kill
    with pytest.raises(Killed):
        kernel(ROWS[:2])
    kernel(ROWS[:2])
    assert cloud.billed_shots == 300


def test_corrupt_counts_are_collected_again(ibm_cloud, tmp_path):
    kernel = create_kernel(Device(ibm_cloud.backend, 10**6, tmp_path))
    matrix = kernel(ROWS[:4])
    for path in tmp_path.glob("counts/*/*.npz"):
        path.write_bytes(path.read_bytes()[:100])
    np.testing.assert_array_equal(kernel(ROWS[:4]), matrix)
    assert ibm_cloud.circuit_count == 10


@pytest.mark.parametrize("suffix", [" (copy)", " 2", ".sync-conflict-20260101-A_B", "-LAPTOP"])
def test_copies_of_files_are_not_counted_twice(suffix, other_cloud, tmp_path):
    kernel = create_kernel(Device(other_cloud.backend, 1000, tmp_path))
    matrix = kernel(ROWS[:3])
    for path in list(tmp_path.rglob("*.npz")):
        shutil.copy(path, path.with_stem(path.stem + suffix))
        path.with_name(f"._{path.name}").write_bytes(b"resource fork")
    np.testing.assert_array_equal(kernel(ROWS[:4])[:3, :3], matrix)
    assert other_cloud.billed_shots == 1000
    assert export_counts(tmp_path, tmp_path / "counts.parquet") == 10


def test_unreadable_job_files_are_named(other_cloud, tmp_path):
    kernel = create_kernel(Device(other_cloud.backend, 10**6, tmp_path))
    kernel(ROWS[:1])
    (record,) = tmp_path.glob("jobs/*/*.npz")
    record.with_name("notes.npz").touch()
    with pytest.raises(StoreError, match=r"notes\.npz"):
        kernel(ROWS[:2])
    record.with_name("notes.npz").unlink()
    record.write_bytes(b"corrupt")
    shutil.rmtree(tmp_path / "counts")
    with pytest.raises(StoreError, match=record.name):
        kernel(ROWS[:1])
    assert len(other_cloud.submitted) == 1


def test_credential_reaches_no_pickle_repr_store_or_export(cloud, tmp_path):
    device = Device(cloud.backend, 10**6, tmp_path)
    model = QuantumOneClassSVM(create_kernel(device)).fit(ROWS[:4])
    export_counts(tmp_path, tmp_path / "counts.parquet", include_rows=True)
    contents = [pickle.dumps(value) for value in (model, device, create_kernel(cloud.backend))]
    contents += [repr(model).encode(), repr(device).encode()]
    contents += [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in content for content in contents)
    assert not any(SECRET.encode("utf-32-le") in content for content in contents)


def test_pairwise_calls_are_refused_before_any_job(other_cloud, tmp_path):
    kernel = create_kernel(Device(other_cloud.backend, 10**6, tmp_path))
    with pytest.raises(ValueError, match='"precomputed"'):
        KernelPCA(kernel=kernel).fit(ROWS)
    assert other_cloud.submitted == []


def test_progress_shows_job_states_and_the_budget(other_cloud, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(progress, "POLL_INTERVAL_SECONDS", 0.001)
    has_printed, print_line = threading.Event(), progress.Progress.print_line

    def print_and_signal(self):
        print_line(self)
        if "1 running" in self._last_line:
            has_printed.set()

    def wait_in_result(name):
        if name == "after accept":
            is_first = len(other_cloud.submitted) == 1
            other_cloud.submitted[-1].status = lambda: (
                JobStatus.RUNNING if is_first else JobStatus.QUEUED
            )
        elif name == "result":
            assert has_printed.wait(30)

    monkeypatch.setattr(progress.Progress, "print_line", print_and_signal)
    other_cloud.on_event = wait_in_result
    create_kernel(Device(other_cloud.backend, 10_000, tmp_path))(ROWS)
    lines = capsys.readouterr().err.splitlines()
    assert "other: 3 queued, 1 running, 0 done; 6,600 of 10,000 shots spent" in lines
    assert lines[-1] == "other: 0 queued, 0 running, 1 done; 7,800 of 10,000 shots spent"
