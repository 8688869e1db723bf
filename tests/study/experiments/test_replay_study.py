import numpy as np
import pandas as pd
import pytest
from support import downloaded, qiskit_kernel

import qklab

ROWS = np.random.default_rng(0).uniform(-1, 1, (8, 3))


@pytest.fixture(scope="module")
def notebook(load_definitions):
    return load_definitions("65_replay.ipynb")


@pytest.fixture(scope="module")
def sets(notebook):
    return notebook["generate_sets"]()


def read_recorded_table(name, family, size, model):
    table = pd.read_csv(downloaded(f"qml-benchmarks/{name}.csv"))
    return table[(table["family"] == family) & (table["size"] == size) & (table["model"] == model)]


def compute_fold_differences(notebook, sets, method, family, size):
    recorded = read_recorded_table("folds", family, size, method.split("_")[0])
    depths = recorded[["repeats", "encoding_layers", "trotter_steps"]].max(axis=1)
    recorded = recorded.assign(reps=depths, factor=recorded["gamma_factor"])
    X, _, y, _ = sets[family, size]
    folds = notebook["cross_validate_grid"](*notebook["METHODS"][method], X, y)
    assert len(folds) == len(recorded)
    return (folds - recorded.set_index(folds.index.names)[notebook["FOLDS"]]).to_numpy()


def test_all_sets_match_recorded_checksums(sets):
    recorded = pd.read_csv(downloaded("qml-benchmarks/datasets.csv"))
    assert len(sets) == len(recorded) == 114
    for row in recorded.itertuples():
        X, X_test, y, y_test = sets[row.family, row.size]
        actual = X[0, 0], np.abs(X).sum(), np.abs(X_test).sum(), sum(y > 0), sum(y_test > 0)
        assert actual == pytest.approx(row[4:], abs=1e-9)


@pytest.mark.filterwarnings("ignore:At input scale")
@pytest.mark.parametrize(
    ("model", "family", "size"),
    [
        ("iqp", "two_curves", 3),
        ("iqp", "hyperplanes_diff", 4),
        ("separable", "linearly_separable", 7),
        ("projected", "hidden_manifold", 3),
        ("rbf", "two_curves_diff", 9),
    ],
)
def test_folds_match_recorded_ones(notebook, sets, model, family, size):
    differences = compute_fold_differences(notebook, sets, f"{model}_published", family, size)
    assert np.abs(differences).max() <= 1
    assert np.count_nonzero(differences) <= 0.002 * differences.size


@pytest.mark.parametrize("model", ["iqp", "projected"])
def test_chosen_candidate_has_recorded_test_accuracy(notebook, sets, model):
    recorded = read_recorded_table("tests", "hidden_manifold", 2, model)["test_accuracy"].item()
    method = notebook["METHODS"][f"{model}_published"]
    run = notebook["replay_search"](*method, sets["hidden_manifold", 2])
    assert run["accuracy"] == pytest.approx(recorded, abs=1e-6)


@pytest.mark.filterwarnings("ignore:At input scale")
def test_documented_iqp_circuit_misses_recorded_folds(notebook, sets):
    differences = compute_fold_differences(notebook, sets, "iqp_documented", "hidden_manifold", 5)
    assert np.mean(differences == 0) < 0.7


def test_iqp_model_matches_qiskit(notebook):
    [(_, train, new)] = notebook["IQP"](3, reps=2, scale=0.3)(ROWS[:5], ROWS[5:])
    low, high = ROWS[:5].min(axis=0), ROWS[:5].max(axis=0)
    expected = qiskit_kernel(qklab.iqp_map(3, 2), 0.3 * np.pi * ((ROWS - low) / (high - low) - 0.5))
    np.testing.assert_allclose(np.vstack([train, new]), expected[:, :5], atol=1e-12)


@pytest.mark.parametrize("is_published", [False, True])
def test_only_published_projected_kernel_depends_on_batch(notebook, is_published):
    model = notebook["create_projected_model"](3, 1, 1, [1], is_published)
    alone, in_batch = (next(model(ROWS[:5], ROWS[5:stop]))[2][0] for stop in (6, 8))
    assert np.allclose(alone, in_batch) != is_published


def test_bandwidth_grids_have_as_many_candidates_as_published_ones(notebook):
    def count_candidates(method):
        create_model, grid = notebook["METHODS"][method]
        model = create_model(3, **{name: values[0] for name, values in grid.items()})
        return np.prod([len(values) for values in grid.values()]) * len(list(model(ROWS, ROWS)))

    for model in ("iqp", "separable", "projected"):
        assert count_candidates(f"{model}_bandwidth") == count_candidates(f"{model}_published")
