from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import sqrtm
from sklearn.datasets import load_digits, load_wine
from sklearn.neighbors import KNeighborsClassifier

from qklab import TCA, metered
from qklab.data.domains import embedded_domains
from qklab.study import Method, compare_predictions, load_fitted_model
from qklab.study.config.adaptation import Adapter, TablePair
from qklab.study.domains import DomainSample, load_pair, sample_pair
from qklab.study.statistics import correct_p_values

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


@pytest.fixture(scope="module")
def notebook(load_definitions):
    return load_definitions("20_adaptation.ipynb")


def collect_runs(rows):
    return pd.DataFrame(rows).drop(columns="fitted")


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
    study_directory.set({f"quick.adaptation.{k}": v for k, v in (SMALL | own).items()})
    tables = study_directory.run_stages("adaptation")["tables"]

    means = tables["runs"].query("kernel in ['linear', 'rbf', 'rbf_reduced', 'quantum', 'z']")
    means = means.groupby("method")[["accuracy", "mmd"]].mean()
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

    pairs = tables["controls"][["kernel", "control_runs"]].drop_duplicates()
    assert pairs["control_runs"].tolist() == [
        f"{kernel}_{kind}" for kernel in ("quantum", "z") for kind in ("unentangled", "surrogate")
    ]
    # This map has no entanglement to remove.
    assert tables["controls"].query("control_runs == 'z_unentangled'")["difference"].eq(0).all()
    correlations = tables["diagnostics"].query("method == 'z'")["unentangled_correlation"]
    np.testing.assert_allclose(correlations, [1] * 4)

    for name in ("comparisons", "kernel_comparisons", "controls"):
        for _, rows in tables[name].groupby("dataset"):
            np.testing.assert_allclose(rows["p_value"], correct_p_values(rows["p_uncorrected"]))
    predictions = study_directory.read_result("adaptation/predictions.parquet")
    condition = "kernel == 'linear' and classifier == 'knn'"
    expected = compare_predictions(predictions.query(condition), {"tca": "none"}, "accuracy")
    actual = tables["comparisons"].query(f"{condition} and method == 'tca'")
    np.testing.assert_allclose(actual[["low", "high"]], expected[["low", "high"]])
    assert tables["summary"].eval("0 <= accuracy_low <= accuracy <= accuracy_high <= 1").all()

    paths = list(study_directory.study.get_results_path("adaptation").iterdir())
    contents = [path.read_bytes() for path in paths]
    study_directory.run_stages("adaptation")
    assert [path.read_bytes() for path in paths] == contents
    model = load_fitted_model(study_directory.study, "tca", "adaptation", kernel="linear", seed=1)
    assert (type(model), model.kernel, model.random_state) == (TCA, "linear", 1)


def test_linear_ot_equals_gaussian_transport_map(notebook):
    data = embedded_domains("moons", 200, 0)
    source, target = data.X[data.source], data.X[~data.source]
    root = sqrtm(np.cov(source.T))
    inverse = np.linalg.inv(root)
    matrix = inverse @ sqrtm(root @ np.cov(target.T) @ root) @ inverse
    mapped = (source - source.mean(axis=0)) @ matrix + target.mean(axis=0)
    expected = (
        KNeighborsClassifier(1).fit(mapped, data.y[data.source]).score(target, data.y[~data.source])
    )
    sample = DomainSample("moons", 0, data, 2, 1.0)
    runs = notebook["run_adapter"](sample, Adapter(model="skada:LinearOTMappingAdapter"))
    assert next(runs)["accuracy"] == expected


@pytest.mark.parametrize(
    ("kind", "entry"),
    [
        ("kernel", Method(model="rbf", sweep={"bandwidth": [0.01, 1]})),
        ("kernel", Method(model="inversion", trained=True)),
        (
            "adapter",
            Adapter(model="skada:SubspaceAlignmentAdapter", sweep={"n_components": [1, 3]}),
        ),
        ("adapter", Adapter(model="skada:CORAL")),
        ("adapter", Adapter(model="sklearn.svm:SVC")),
    ],
)
def test_predictions_ignore_target_labels(kind, entry, notebook):
    data = embedded_domains("digits-background", 60, 0)

    def run_with_target_labels(labels):
        masked = replace(data, y=np.where(data.source, data.y % 2, labels))
        sample = DomainSample("digits", 0, masked, 2, 1.0).reduce_columns(3)
        return collect_runs(notebook[f"run_{kind}"](sample, entry))

    first, second = map(run_with_target_labels, (data.y % 2, 1 - data.y % 2))
    np.testing.assert_allclose(first["accuracy"] + second["accuracy"], 1)
    pd.testing.assert_frame_equal(
        *(t.drop(columns=["accuracy", "y_true"]) for t in (first, second))
    )
    assert kind == "adapter" or "variational" in set(first["method"])


def test_kernel_runs_on_its_local_backend(notebook):
    sample = DomainSample("moons", 0, embedded_domains("moons", 32, 0), 2, 1.0)
    method = Method(model="projected", reps=1, backend="aer", shots=50)
    with metered() as meter:
        runs = collect_runs(notebook["run_kernel"](sample, method))
    assert meter.cost.jobs > 0
    pd.testing.assert_frame_equal(runs, collect_runs(notebook["run_kernel"](sample, method)))


def test_target_rows_keep_their_index_in_the_table():
    samples = {
        name: [
            DomainSample(name, seed, embedded_domains(name, 40, seed), 2, 1.0) for seed in (0, 1)
        ]
        for name in ("digits-background", "moons")
    }
    for sample in samples["digits-background"]:
        run = sample.describe_predictions(np.zeros(20))
        np.testing.assert_array_equal(load_digits().target[run["row"]], run["y_true"])
    fresh = [sample.describe_predictions(np.zeros(20))["row"] for sample in samples["moons"]]
    assert len(np.unique(fresh)) == 40


def test_sample_pair_matches_columns_by_name(study_directory):
    write_pair(study_directory.root)
    data = load_pair(TablePair(**PAIR), study_directory.root)
    first, second = (sample_pair(data, 1000, seed) for seed in (0, 1))
    shifts = first.X[~first.source].mean(axis=0)
    assert ((shifts > 3).sum(), (abs(shifts) < 1).sum()) == (6, 7)
    assert set(first.X[first.source, 0]) != set(second.X[second.source, 0])
    target_labels = load_wine().target[1::2]
    np.testing.assert_array_equal(target_labels[first.target_indices], first.y[~first.source])
    (study_directory.root / PAIR["target"]).write_text("alcohol,target\n1,a\n")
    with pytest.raises(ValueError, match=r"b\.csv: no column is named"):
        load_pair(TablePair(**PAIR), study_directory.root)
