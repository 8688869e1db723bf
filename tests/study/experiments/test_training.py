from dataclasses import replace

import numpy as np
import pytest
from support import qiskit_kernel

from qklab.study import RBFKernel, Split
from qklab.study.config.training import CovariantSettings
from qklab.study.statistics import correct_p_values


@pytest.fixture(scope="module")
def notebook(load_definitions):
    return load_definitions("45_training.ipynb")


def test_cosets_without_noise_have_one_state_per_class(notebook):
    X, y = notebook["draw_cosets"](4, 12, 0, seed=0)
    matrix = qiskit_kernel(notebook["build_covariant_map"](4), np.insert(X, 0, np.pi / 2, axis=1))
    is_same_class = np.equal.outer(y, y)
    np.testing.assert_allclose(matrix[is_same_class], 1)
    assert matrix[~is_same_class].max() < 0.9


@pytest.mark.parametrize("seed", range(3))
def test_training_recovers_covariant_kernel(seed, notebook):
    options = {"max_iter": 60, "batch_size": 128, "random_state": seed}
    rows = notebook["run_covariant"](CovariantSettings(), seed, options)
    runs = {row["method"]: row for row in rows}
    [theta] = runs["quantum_trained"]["parameters"]
    assert theta == ("theta", 0.1, pytest.approx(np.pi / 2, abs=0.1))
    assert runs["quantum_trained"]["score"] == 1
    assert runs["quantum_trained_unentangled"]["score"] < 0.9


def test_detection_training_is_independent_of_test_rows(notebook):
    train, test, validation = np.random.default_rng(0).normal(size=(3, 30, 2)) / 10
    labels = (np.arange(30) < 5).astype(int)
    split = Split("a", 0, train, test, labels, np.arange(30), validation + labels[:, None], labels)
    options = {"max_iter": 5, "batch_size": 16, "random_state": 0}
    first, second = (
        {row["method"]: row for row in notebook["run_detection"](each, options)}
        for each in (split, replace(split, test=test + 1, labels=labels[::-1]))
    )
    for method in notebook["TRAINED_NAMES"].values():
        assert first[method]["parameters"] == second[method]["parameters"]
        assert first[method]["score"] != second[method]["score"]


def test_rbf_kernel_scales_each_column():
    matrix = RBFKernel(0.5, scale=[1, 2])(np.array([[0.0, 0], [1, 1]]))
    assert matrix[0, 1] == pytest.approx(np.exp(-0.5 * (1 + 4)))


def test_stage_trains_all_kernels_for_equal_iterations(study_directory):
    adaptation = {"rows": 32, "qubits": 2, "components": {"moons": 2}}
    settings = {"seeds": 2, "max_iter": 10, "detection": {"n_train": 60, "n_features": 2}}
    study_directory.set({"quick.training": settings | {"adaptation": adaptation}})
    study_directory.run_stages("training")
    curves, runs, summary, comparisons, controls = (
        study_directory.read_result(f"training/{name}.csv")
        for name in ("curves", "runs", "summary", "comparisons", "controls")
    )
    losses = curves.groupby(["experiment", "method", "seed"])["loss"]
    assert losses.size().tolist() == [10] * 3 * 3 * 2
    assert (losses.last() < losses.first()).all()
    scores = runs.groupby(["experiment", "method"])["score"].mean()
    summary = summary.set_index(["experiment", "method"]).sort_index()
    np.testing.assert_allclose(summary["score"], scores, atol=1e-5)
    assert summary.eval("0 <= score_low <= score <= score_high <= 1").all()
    assert (len(comparisons), len(controls)) == (3 * 3, 3 * 4)
    for table in (comparisons, controls.assign(control=controls["control_runs"])):
        for row in table.itertuples():
            expected = scores[row.experiment, row.method] - scores[row.experiment, row.control]
            assert row.difference == pytest.approx(expected, abs=1e-5)
        for _, rows in table.groupby("dataset"):
            expected = correct_p_values(rows["p_uncorrected"])
            np.testing.assert_allclose(rows["p_value"], expected, rtol=1e-4)
