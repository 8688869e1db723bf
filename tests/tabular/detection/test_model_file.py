import pickle

import numpy as np
import pandas as pd
import pytest
from support import ROOT

from qklab import AnomalyDetector, load_model, save_model
from qklab.tabular.detection.model_file import is_model_file

FIXTURES = ROOT / "tests" / "fixtures"


def create_frame(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(300, 2)), columns=["width", "höhe / m"])
    frame.iloc[:10] += 20
    frame.iloc[20, 0] = np.nan
    frame["kind"] = rng.choice(["a", "b", "c"], 300, p=[0.6, 0.39, 0.01])
    frame["time"] = pd.date_range("2024-01-01", periods=300, freq="5h", tz="Europe/Paris")
    return frame


class FileCreator:
    def __reduce__(self):
        return open, ("created", "w")


@pytest.mark.parametrize("options", [{}, {"novelty": True, "shots": 100}, {"kernel": "rbf"}])
def test_loaded_model_equals_saved_model_without_fitting(tmp_path, monkeypatch, options):
    detector = AnomalyDetector(**options).fit(create_frame(0))
    save_model(detector, tmp_path / "model")
    monkeypatch.delattr("qklab.tabular.detection.ensemble.solve_dual")
    monkeypatch.delattr("qklab.tabular.detection.numeric.list_scorer_settings")
    loaded = load_model(tmp_path / "model")
    frame = pd.concat([create_frame(0), create_frame(1)])
    np.testing.assert_array_equal(
        loaded.decision_function(frame), detector.decision_function(frame)
    )
    assert loaded.describe_reasons(frame) == detector.describe_reasons(frame)
    assert loaded.get_params() == detector.get_params()


@pytest.mark.parametrize("version", [1, 2])
def test_fixture_gives_recorded_scores_before_and_after_saving(tmp_path, version):
    expected = pd.read_csv(FIXTURES / f"model-v{version}-scores.csv")
    frame = expected.drop(columns=["score", "prediction"])
    save_model(load_model(FIXTURES / f"model-v{version}.npz"), tmp_path / "model")
    for path in (FIXTURES / f"model-v{version}.npz", tmp_path / "model"):
        detector = load_model(path)
        np.testing.assert_allclose(detector.score_samples(frame), expected["score"], atol=1e-3)
        np.testing.assert_array_equal(detector.predict(frame), expected["prediction"])


def test_load_rejects_other_files_without_running_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pickle").write_bytes(pickle.dumps(FileCreator()))
    (tmp_path / "truncated").write_bytes((FIXTURES / "model-v2.npz").read_bytes()[:2000])
    np.savez("objects.npz", qklab_format=2, names=np.array([FileCreator()]))
    np.savez("incomplete.npz", qklab_format=2)
    for name in ("pickle", "truncated", "objects.npz", "incomplete.npz"):
        with pytest.raises(ValueError, match=f"{name}: .* not a model saved by qklab"):
            load_model(name)
    assert not (tmp_path / "created").exists()
    np.savez("future.npz", qklab_format=3)
    with pytest.raises(ValueError, match="format 3, which needs a newer version"):
        load_model("future.npz")


def test_save_replaces_only_model_files(tmp_path):
    detector, notes = load_model(FIXTURES / "model-v1.npz"), tmp_path / "notes.txt"
    notes.write_text("text")
    with pytest.raises(ValueError, match="not a model file"):
        save_model(detector, notes)
    assert notes.read_text() == "text"
    for _ in range(2):
        save_model(detector, tmp_path / "model")
    paths = tmp_path / "model", FIXTURES / "model-v1.npz", notes, tmp_path, tmp_path / "absent"
    assert [is_model_file(path) for path in paths] == [True, True, False, False, False]


def test_save_rejects_backend(tmp_path):
    detector = AnomalyDetector(shots=10, backend="aer").fit(np.arange(5.0)[:, None])
    with pytest.raises(ValueError, match="backend"):
        save_model(detector, tmp_path / "model")
