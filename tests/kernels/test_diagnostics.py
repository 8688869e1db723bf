import numpy as np
import pandas as pd
import pytest
from scipy.linalg import sqrtm
from sklearn.datasets import load_diabetes
from sklearn.metrics.pairwise import rbf_kernel
from support import downloaded, ry_kernel, ry_map

from qklab import (
    FidelityKernel,
    compute_model_complexity,
    estimate_required_shots,
    geometric_difference,
    make_engineered_labels,
    target_alignment,
)
from qklab.kernels.alignment import compute_alignment, encode_targets

X = np.random.default_rng(0).normal(size=(26, 3))
CLASSICAL, QUANTUM = rbf_kernel(X, gamma=0.5), ry_kernel(2 * X, 2 * X)


@pytest.mark.parametrize(
    "y", [X[:, 0], 1e-200 * X[:, 0], X[:, 0].astype(object), np.arange(26)], ids=range(4)
)
def test_alignment_of_real_targets_is_cosine_with_outer_product(y):
    values = np.array(y, float) / np.abs(y).max()
    assert target_alignment(np.outer(values, values), y) == pytest.approx(1)
    assert target_alignment(np.eye(26), y) == pytest.approx(0.2)


def test_alignment_infers_or_takes_task():
    y = load_diabetes().target
    assert target_alignment(np.outer(y, y), y) == pytest.approx(1)
    classes = np.arange(26) % 4
    assert target_alignment(np.equal.outer(classes, classes), classes) == pytest.approx(1)
    assert target_alignment(np.outer(classes, classes), classes, "regression") == pytest.approx(1)


@pytest.mark.parametrize(
    ("y", "message"),
    [([1, 1, 1], "one class"), ([1, np.nan, 2], "row 1"), ([1, 2], r"shape \(2,\)")],
)
def test_alignment_rejects_invalid_targets(y, message):
    with pytest.raises(ValueError, match=message):
        target_alignment(np.eye(3), y)


def test_alignment_gradient_matches_finite_differences():
    targets = encode_targets(X[:, 0], len(X))
    values = [compute_alignment(QUANTUM + step * CLASSICAL, targets)[0] for step in (-1e-6, 1e-6)]
    gradient = compute_alignment(QUANTUM, targets)[1]
    assert np.vdot(gradient, CLASSICAL) == pytest.approx(np.diff(values)[0] / 2e-6, rel=1e-5)


@pytest.mark.parametrize("ridge", [0, 0.01, 1])
def test_tests_of_huang_match_dense_formulas(ridge):
    root_c, root_q = sqrtm(CLASSICAL), sqrtm(QUANTUM)
    inverse = np.linalg.inv(CLASSICAL + ridge * np.eye(len(X)))
    middle = root_c @ inverse @ inverse @ root_c
    values, vectors = np.linalg.eigh(root_q @ middle @ root_q)
    assert geometric_difference(3 * CLASSICAL, QUANTUM / 2, ridge) == pytest.approx(
        values[-1] ** 0.5
    )
    y = np.sign(X[:, 0])
    assert compute_model_complexity(3 * CLASSICAL, y, ridge) == pytest.approx(y @ middle @ y)
    scores = root_q @ vectors[:, -1]
    labels = make_engineered_labels(CLASSICAL, QUANTUM, ridge)
    assert abs(labels @ np.sign(scores - np.median(scores))) == len(X)


def test_geometric_difference_reports_its_default_ridge():
    with pytest.warns(UserWarning, match=r"uses ridge=1.0.* at ridge=0.01"):
        difference = geometric_difference(CLASSICAL, QUANTUM)
    assert difference == geometric_difference(CLASSICAL, QUANTUM, 1)
    with pytest.raises(ValueError, match=r"ridge .* not -1"):
        geometric_difference(CLASSICAL, QUANTUM, -1)


def test_geometric_difference_of_measured_projections():
    motifs = pd.read_csv(downloaded("car-t/train_data.csv")).loc[:, "motif":"motif.3"]
    rows = np.pi / 2 * np.eye(15)[motifs.replace(17, 14)].reshape(len(motifs), -1)
    projections = np.loadtxt(downloaded("car-t/projections_train.csv"))
    matrices = rbf_kernel(rows, gamma=0.04), rbf_kernel(projections, gamma=0.01)
    assert geometric_difference(*matrices, 1 / 10.75) == pytest.approx(1.359, abs=5e-4)


def test_required_shots_give_the_requested_error():
    exact, pairs = ry_kernel(X, X), np.triu_indices(len(X), 1)
    shots = int(estimate_required_shots(exact, 0.05))
    errors = FidelityKernel(ry_map, shots=shots, random_state=0)(X) - exact
    assert errors[pairs].std() / exact[pairs].std() == pytest.approx(0.05, rel=0.15)
    assert estimate_required_shots(np.eye(3)) == np.inf
