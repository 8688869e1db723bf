"""A real Dask scheduler and worker processes, on loopback."""

import os
import socket
import threading
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster

from qklab import Device, FidelityKernel, QuantumOneClassSVM, VariableSubsampling, cluster
from qklab.study import build_kernel, grid, run_grid
from qklab.utils import workers

X = np.random.default_rng(0).normal(size=(300, 3)) / 5


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def count_tasks(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


def test_cluster_members_and_blocks_equal_local_results(client, monkeypatch):
    monkeypatch.setattr(workers, "_TASK_ROWS", 128)
    kernel = FidelityKernel(shots=100, random_state=0)

    def compute_results():
        svm = QuantumOneClassSVM(kernel)
        models = [VariableSubsampling(svm, rotate=r, random_state=0).fit(X) for r in (False, True)]
        costs = [model.cost_.shots for model in models]
        return [
            kernel(X),
            kernel.cost_.shots,
            kernel(X[:9], X),
            costs,
            *(m.score_samples(X) for m in models),
        ]

    local, before = compute_results(), count_tasks(client)
    with cluster(client.scheduler.address):
        for expected, actual in zip(local, compute_results(), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)
    assert count_tasks(client) - before >= 6 + 3 + 6


def test_cluster_rejects_shot_budget(client, tmp_path):
    kernel = FidelityKernel(backend=Device("aer", 10**9, tmp_path))
    with cluster(client.scheduler.address), pytest.raises(ValueError, match="locally"):
        VariableSubsampling(QuantumOneClassSVM(kernel)).fit(X)


@pytest.mark.slow
def test_study_equals_local_one_after_worker_is_killed(client, study_directory, other_directory):
    killed = []

    def kill_busy_worker():
        while not (busy := [worker for worker, keys in client.processing().items() if keys]):
            time.sleep(0.01)
        pid = client.run(os.getpid, workers=busy[:1])[busy[0]]
        os.kill(pid, 9)
        killed.append(pid)

    threading.Thread(target=kill_busy_worker, daemon=True).start()
    study_directory.set({"scheduler": client.scheduler.address})
    study_directory.run_anomaly_stages()
    other_directory.run_anomaly_stages()
    assert killed
    runs = [
        (each.study.get_results_path("anomaly") / "runs.csv").read_bytes()
        for each in (study_directory, other_directory)
    ]
    assert runs[0] == runs[1]
    assert len(study_directory.list_blocks()) == len(other_directory.list_blocks()) > 0


def test_workers_write_no_file_and_counts_stay_local(client, study_directory):
    def describe_run(spec):
        kernel = build_kernel(spec, X)
        kernel(X[:3])
        return {"process": os.getpid(), "store": kernel.store}

    changes = {"kernels.methods.swap.backend": "aer", "scheduler": client.scheduler.address}
    study = study_directory.set(changes).study
    simulated, on_aer = (
        run_grid(describe_run, [{"spec": study.params.kernels.methods[name]}], study, "grid").loc[0]
        for name in ("inversion", "swap")
    )
    assert simulated["process"] in client.run(os.getpid).values() and simulated["store"] is None
    assert on_aer["process"] == os.getpid() and study_directory.list_counts()


def test_worker_with_other_source_is_refused(client, study_directory, monkeypatch):
    monkeypatch.setattr(grid, "SOURCE_DIGEST", "edited")
    study = study_directory.set({"scheduler": client.scheduler.address}).study
    with pytest.raises(ValueError, match="restart the workers"):
        run_grid(lambda: {}, [{}], study, "grid")


def test_cluster_names_unreachable_scheduler():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=address), cluster(address, timeout=0.5):
            pass
