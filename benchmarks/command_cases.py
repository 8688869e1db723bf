"""Commands and the pipeline, from start to exit. Memory is the largest single process's."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from distributed import Client
from harness import Case, draw_rows, format_shape
from joblib import cpu_count
from ruamel.yaml import YAML


def set_up_command(directory, *arguments):
    run = partial(subprocess.run, arguments, cwd=directory, check=True, capture_output=True)
    return lambda: run().returncode


@contextmanager
def start_dask_cluster():
    """Start a scheduler and a worker for each core as the docs say, and yield the address."""
    with TemporaryDirectory() as name:
        shared = "--scheduler-file", f"{name}/address", "--host", "127.0.0.1", "--no-dashboard"
        roles = ("scheduler", "--port", "0"), ("worker", "--nworkers", "auto", "--nthreads", "1")
        allocator = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
        options = {"cwd": name, "stderr": subprocess.DEVNULL, "env": os.environ | allocator}
        processes = [subprocess.Popen(["dask", *role, *shared], **options) for role in roles]
        try:
            with Client(scheduler_file=shared[1]) as client:
                client.wait_for_workers(cpu_count())
                address = client.scheduler.address
            yield address
        finally:
            for process in reversed(processes):
                process.terminate()
                process.wait()


def create_empty_study(directory):
    shutil.rmtree(directory)
    subprocess.run(["qklab", "init", directory], check=True, capture_output=True)


def set_up_anomaly_stages(directory, scheduler):
    create_empty_study(directory)
    params = YAML().load(directory / "params.yaml")
    params["scheduler"] = scheduler
    YAML().dump(params, directory / "params.yaml")
    run = set_up_command(directory, "dvc", "repro", "evaluate")
    return lambda: (run(), pd.read_csv(directory / "results/quick/anomaly/runs.csv").ap)[1]


def set_up_pipeline(directory):
    create_empty_study(directory)
    return set_up_command(directory, "dvc", "repro")


def generate_cases():
    with TemporaryDirectory() as name:
        directory = Path(name)
        run = partial(partial, set_up_command, directory)
        yield Case("qklab --help", "", run("qklab", "--help"), seconds=0.3)
        for row_count, seconds in ((1000, 3), (100_000, None)):
            table, file = pd.DataFrame(draw_rows(row_count, 10)).add_prefix("x"), f"{row_count}.csv"
            table.assign(label=table.x0 > 0).to_csv(directory / file, index=False)
            size = format_shape(table)
            yield Case("qklab detect", size, run("qklab", "detect", file), seconds=seconds)
            yield Case("qklab adapt", size, run("qklab", "adapt", file, file, "--label", "label"))
        yield Case("dvc repro", "quick", partial(set_up_pipeline, directory), seconds=150)
        with start_dask_cluster() as address:
            dask, local = (partial(set_up_anomaly_stages, directory, a) for a in (address, None))
            yield Case("Anomaly stages on Dask", "quick", dask, {"local": local}, 1 / 1.1)
