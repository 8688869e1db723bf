from functools import partial

import numpy as np
import pytest
from sklearn import metrics as reference

from qklab.study.metrics import METRICS, compute_score, evaluate_metric, get_metric

REFERENCES = {
    "ap": reference.average_precision_score,
    "auroc": reference.roc_auc_score,
    "f1": reference.f1_score,
    "precision": reference.precision_score,
    "recall": reference.recall_score,
    "false_alarms": lambda y, flags: 1 - reference.recall_score(y, flags, pos_label=0),
    "accuracy": reference.accuracy_score,
    "balanced_accuracy": reference.balanced_accuracy_score,
    "r2": reference.r2_score,
    "rmse": reference.root_mean_squared_error,
    "mae": reference.mean_absolute_error,
}


def draw_predictions(task, seed, size=40):
    rng = np.random.default_rng(seed)
    if task == "regression":
        y = rng.normal(size=size)
        return y, y + rng.normal(size=size)
    y = rng.integers(3 if task == "classification" else 2, size=size)
    if task == "detection":  # Seed 0 rounds to integers, which gives many ties.
        return y, (y + rng.normal(size=size)).round(seed)
    return y, np.where(rng.random(size) < 0.5, y, rng.permutation(y))


@pytest.mark.parametrize("seed", [0, 1, 6])
@pytest.mark.parametrize("metric", METRICS)
def test_score_equals_scikit_learn_and_influence_equals_jackknife(metric, seed):
    y, scores = draw_predictions(METRICS[metric].task, seed)
    score, influences = evaluate_metric(metric, y, scores)
    assert score == pytest.approx(REFERENCES[metric](y, scores))
    reduced = [compute_score(metric, np.delete(y, i), np.delete(scores, i)) for i in range(len(y))]
    tolerance = 0.05 * abs(influences).max() if metric == "r2" else 1e-12  # R² keeps the mean of y
    np.testing.assert_allclose(influences, score - np.array(reduced), atol=tolerance)


@pytest.mark.parametrize("efficiency", [0.05, 0.5, 0.9])
@pytest.mark.parametrize("seed", [0, 6])
def test_rejection_is_on_the_roc_curve(efficiency, seed):
    y, scores = draw_predictions("detection", seed)
    false_rates, true_rates, _ = reference.roc_curve(y, scores, drop_intermediate=False)
    expected = 1 - false_rates[true_rates >= efficiency][0]
    assert compute_score(f"rejection@{efficiency}", y, scores) == pytest.approx(expected)


def test_rejection_influences_predict_its_variance():
    runs = [draw_predictions("detection", seed, 600) for seed in range(6, 306)]
    scores, influences = zip(*(evaluate_metric("rejection@0.8", *run) for run in runs), strict=True)
    assert np.square(influences).sum(axis=1).mean() == pytest.approx(np.var(scores), rel=0.25)


def test_labels_may_be_text_booleans_or_signs():
    assert compute_score("accuracy", ["a", "b"], np.array(["a", "a"], object)) == 0.5
    assert compute_score("accuracy", [True, False], [1.0, 1.0]) == 0.5
    assert compute_score("ap", [-1, 1, -1], [3, 2, 1]) == 0.5
    assert compute_score("precision", [0, 1], [0, 0]) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(get_metric, "rejection@1.5"), "rejection@1.5"),
        (partial(get_metric, "auc"), "auroc"),
        (partial(compute_score, "ap", [0, 0], [1, 2]), "always 0"),
        (partial(compute_score, "ap", [1, 2], [1, 2]), "y_true .* 2"),
        (partial(compute_score, "ap", [0, 1], [1, np.nan]), "y_score .* nan"),
        (partial(compute_score, "ap", [0, 1], [1]), "shape"),
        (partial(compute_score, "f1", [0, 1], [0.2, 0.9]), "y_score .* 0.2"),
        (partial(compute_score, "accuracy", [0, 1], [0.2, 0.9]), "needs labels"),
        (partial(compute_score, "accuracy", [0, 1], ["0", "1"]), "needs labels"),
        (partial(compute_score, "accuracy", ["a", "b"], ["a", None]), "y_score has a missing"),
        (partial(compute_score, "r2", [3, 3], [1, 2]), "always 3"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
