import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from qklab.study.config.noise import DeviceSweep, ShotSweep


@pytest.fixture(scope="module")
def notebook(load_definitions):
    return load_definitions("30_noise.ipynb")


def test_rms_error_ignores_the_diagonal(notebook):
    errors = np.array([[9, 1, 1], [1, 9, 5], [1, 5, 9]])
    assert notebook["compute_rms_error"](errors) == 3


def test_shot_error_falls_with_the_root_of_the_shots(notebook):
    sweep = ShotSweep(n_rows=30, n_qubits=[2], shots_per_row=[1000, 100_000])
    errors = (
        pd.DataFrame(notebook["run_shot_sweep"](sweep, 2, 0)).groupby("method")["error"].agg(list)
    )
    for name in ("inversion", "swap", "design", "projected"):
        assert errors[name][0] / errors[name][1] == pytest.approx(10, rel=0.4)


def test_device_error_bills_packed_methods_a_fraction_of_the_shots(notebook):
    sweep = DeviceSweep(
        backend="fake_manila", n_rows=10, n_qubits=1, seeds=1, shots_per_row=[90_000]
    )
    table = pd.DataFrame(notebook["run_device_sweep"](sweep, sweep.backend, 1)).set_index("method")
    register_count = table.loc["design_packed", "registers"]
    assert register_count >= 2
    assert table.loc["design_unpacked", "billed_shots"] == 900_000
    assert table.loc["design_packed", "billed_shots"] == 900_000 / register_count
    assert table.loc["design_packed", "error"] < table.loc["inversion_unmitigated", "error"]


def test_device_sweep_rejects_a_paid_backend():
    with pytest.raises(ValidationError, match="fake_"):
        DeviceSweep(backend="ibm_fez")


def test_stage_writes_each_table(study_directory):
    study_directory.set(
        {
            "quick.noise.seeds": 1,
            "quick.noise.error": {"n_rows": 10, "n_qubits": [2], "shots_per_row": [900]},
            "quick.noise.device": {
                "backend": "fake_manila",
                "seeds": 1,
                "n_rows": 10,
                "n_qubits": 1,
            },
            "quick.noise.detection.n_train": 60,
            "quick.noise.detection.n_qubits": 2,
            "quick.noise.detection.strengths": [0, 4],
            "quick.noise.repeats": 2,
            "quick.noise.sizes": [60],
        }
    )
    study_directory.run_stages("noise")
    names = "device", "cost", "detection"
    tables = {name: study_directory.read_result(f"noise/{name}.csv") for name in names}
    assert len(tables["device"]) == 6 * 4
    assert tables["cost"].set_index("method").loc["inversion", "circuits"] == 60 * 59 / 2
    errors = tables["detection"].query("strength == 4").set_index("method")["error"]
    assert errors["inversion"] < errors["inversion_unmitigated"] / 3
