from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import sqrtm
from sklearn.datasets import load_wine
from sklearn.neighbors import KNeighborsClassifier

from qklab.data.domains import embedded_domains
from qklab.study import run_adaptation
from qklab.study.config.adaptation import Adapter, TablePair
from qklab.study.config.method import Method
from qklab.study.experiments.adaptation import accuracy
from qklab.study.experiments.adaptation.accuracy import Cell, Task, measure_accuracy
from qklab.study.experiments.adaptation.pairs import load_pair, sample_pair
from qklab.utils.cost import metered

SMALL = {
    "seeds": 2,
    "components": {"digits-mnist": 3},
    "rows": 64,
    "qubits": 3,
    "svm_rows": 31,
    "circuit_rows": 16,
    "clock_bits": [3, 6],
    "sizes": [32, 128],
}
PAIR = {"source": "data/own/a.csv", "target": "data/own/b.csv", "label": "target", "components": 2}
CENTERING = """
from sklearn.base import BaseEstimator
class Centering(BaseEstimator):
    def fit(self, X, y, sample_domain):
        assert (y[sample_domain < 0] == -1).all()
    def fit_transform(self, X, y, sample_domain):
        self.fit(X, y, sample_domain)
        for domain in (1, -1):
            X[sample_domain == domain] -= X[sample_domain == domain].mean(axis=0)
        return X
"""


def write_pair(root):
    table = load_wine(as_frame=True).frame.replace({"target": {0: "a", 1: "b", 2: "c"}})
    table[::2].to_csv(root / PAIR["source"], index=False)
    target = table[1::2].copy()
    target.iloc[:, :6] += 5 * target.iloc[:, :6].std()
    target[target.columns[::-1]].to_csv(root / PAIR["target"], index=False)


def test_stage_runs_built_in_and_own_entries(study_directory):
    write_pair(study_directory.root)
    (study_directory.root / "methods/adapters.py").write_text(CENTERING)
    own = {
        "pairs": {"wine": PAIR},
        "kernels": {
            "z": {"model": "projected", "feature_map": "qiskit.circuit.library:z_feature_map"}
        },
        "methods": {"centering": {"model": "methods/adapters.py:Centering", "label": "Centred"}},
    }
    study = study_directory.set(
        {f"quick.adaptation.{k}": v for k, v in (SMALL | own).items()}
    ).study
    tables = run_adaptation(study)

    means = tables["runs"].groupby("method")[["accuracy", "mmd"]].mean()
    expected = [means["accuracy"]["tca"]] * 2
    assert list(means["accuracy"][["linear_algebra", "variational"]]) == pytest.approx(
        expected, abs=0.01
    )
    assert means["mmd"]["tca"] < means["mmd"]["kernel_pca"]
    angles = tables["clock"].groupby("method")["angle"].mean()
    assert angles["linear_algebra"] < 5 < angles["as_printed"]
    assert tables["exponents"].set_index("quantity")["exponent"]["attempts_per_copy"] > 0.7
    gains = tables["comparisons"].query("dataset == 'wine' and kernel == 'linear'")
    gains = gains[gains["classifier"].isin(["knn", "own"])].set_index("method")["difference"]
    assert gains[["centering", "coral", "linear_ot", "adapter"]].min() > 0.1
    pairs = tables["kernel_comparisons"][["kernel", "control"]].drop_duplicates()
    assert pairs.to_numpy().tolist() == [["quantum", "rbf_reduced"], ["z", "rbf_reduced"]]

    paths = [study.get_results_path(f"adaptation/{name}.csv") for name in tables]
    contents = [path.read_bytes() for path in paths]
    run_adaptation(study)
    assert [path.read_bytes() for path in paths] == contents


def test_linear_ot_equals_gaussian_transport_map():
    data = embedded_domains("moons", 200, 0)
    source, target = data.X[data.source], data.X[~data.source]
    root = sqrtm(np.cov(source.T))
    inverse = np.linalg.inv(root)
    matrix = inverse @ sqrtm(root @ np.cov(target.T) @ root) @ inverse
    mapped = (source - source.mean(axis=0)) @ matrix + target.mean(axis=0)
    expected = (
        KNeighborsClassifier(1).fit(mapped, data.y[data.source]).score(target, data.y[~data.source])
    )
    task = Task("method", "ot", Adapter(model="skada:LinearOTMappingAdapter"), False)
    assert measure_accuracy(Cell("moons", 0, data, 2, 1.0, 2), task)[0]["accuracy"] == expected


@pytest.mark.parametrize(
    ("kind", "entry"),
    [
        ("kernel", Method(model="rbf", sweep={"bandwidth": [0.01, 1]})),
        ("kernel", Method(model="inversion", trained=True)),
        ("method", Adapter(model="skada:SubspaceAlignmentAdapter", sweep={"n_components": [1, 3]})),
        ("method", Adapter(model="skada:CORAL")),
        ("method", Adapter(model="sklearn.svm:SVC")),
    ],
)
def test_predictions_ignore_target_labels(kind, entry, monkeypatch):
    monkeypatch.setattr(accuracy, "VariationalQTCA", accuracy.TCA)
    cell = Cell("digits", 0, embedded_domains("digits-background", 60, 0), 2, 1.0, 3)

    def measure_with_target_label(label):
        data = replace(cell.data, y=np.where(cell.data.source, cell.data.y % 2, label))
        return pd.DataFrame(
            measure_accuracy(replace(cell, data=data), Task(kind, "a", entry, True))
        )

    zeros, ones = map(measure_with_target_label, (0, 1))
    # Equal predictions are right for exactly one of the two labellings.
    np.testing.assert_allclose(zeros["accuracy"] + ones["accuracy"], 1)
    pd.testing.assert_frame_equal(*(table.drop(columns="accuracy") for table in (zeros, ones)))


def test_kernel_runs_on_its_local_backend():
    cell = Cell("moons", 0, embedded_domains("moons", 32, 0), 2, 1.0, 2)
    method = Method(model="projected", reps=1, backend="aer", shots=50)
    with metered() as meter:
        rows = measure_accuracy(cell, Task("kernel", "a", method, True))
    assert meter.cost.jobs > 0
    assert rows == measure_accuracy(cell, Task("kernel", "a", method, True))


def test_sample_pair_matches_columns_by_name(study_directory):
    write_pair(study_directory.root)
    data = load_pair(TablePair(**PAIR), study_directory.root)
    first, second = (sample_pair(data, 1000, seed) for seed in (0, 1))
    shifts = first.X[~first.source].mean(axis=0)
    assert ((shifts > 3).sum(), (abs(shifts) < 1).sum()) == (6, 7)
    assert set(first.X[first.source, 0]) != set(second.X[second.source, 0])
    (study_directory.root / PAIR["target"]).write_text("alcohol,target\n1,a\n")
    with pytest.raises(ValueError, match=r"b\.csv: no column is named"):
        load_pair(TablePair(**PAIR), study_directory.root)
