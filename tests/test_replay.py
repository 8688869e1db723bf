"""The authors' recorded runs, replayed through the public API.

The figures are those of Kölle et al.'s result files (github.com/AfraeA/q-anomaly), transcribed by a
model. Their AUROC and AP use the un-negated score, as the replay does here.
"""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from support import downloaded

from qklab import FidelityKernel, QuantumOneClassSVM
from qklab.data.creditcard import FEATURES, load_creditcard
from qklab.data.synthetic import make_two_clusters

# For seeds 0 to 14, with 500 training rows.
# fmt: off
RECORDED = {
    ("creditcard", "rbf", "auroc"): [
        0.0602, 0.0266, 0.1373, 0.0504, 0.1261, 0.2283, 0.0504, 0.3880,
        0.3249, 0.1667, 0.2367, 0.1429, 0.2325, 0.1667, 0.3025,
    ],
    ("creditcard", "rbf", "ap"): [
        0.0294, 0.0287, 0.0312, 0.0294, 0.0320, 0.0377, 0.0290, 0.0568,
        0.0398, 0.0826, 0.0355, 0.0354, 0.0364, 0.0322, 0.0504,
    ],
    ("creditcard", "rbf", "f1"): [
        0.4167, 0.6250, 0.4444, 0.4706, 0.5882, 0.3158, 0.6250, 0.4286,
        0.1111, 0.4348, 0.2857, 0.6250, 0.4000, 0.3478, 0.2727,
    ],
    ("creditcard", "inversion", "auroc"): [
        0.0602, 0.0182, 0.1625, 0.0742, 0.1303, 0.1919, 0.1162, 0.4146,
        0.3585, 0.1681, 0.2185, 0.1569, 0.2563, 0.2731, 0.3011,
    ],
    ("creditcard", "inversion", "f1"): [
        0.4545, 0.5882, 0.4706, 0.4211, 0.5882, 0.3750, 0.6667, 0.3333,
        0.1538, 0.4762, 0.2667, 0.5556, 0.3529, 0.2857, 0.3000,
    ],
    ("synthetic", "rbf", "auroc"): [
        0.0018, 0.0113, 0.0095, 0.0155, 0.0000, 0.0143, 0.0298, 0.0242,
        0.0081, 0.0155, 0.0519, 0.0042, 0.0006, 0.0680, 0.0328,
    ],
    ("synthetic", "rbf", "ap"): [
        0.1794, 0.1796, 0.1795, 0.1797, 0.1793, 0.1796, 0.1814, 0.1823,
        0.1795, 0.1797, 0.1855, 0.1794, 0.1794, 0.2073, 0.1810,
    ],
    ("synthetic", "rbf", "f1"): [
        0.9630, 0.9048, 0.8636, 0.9024, 0.9070, 0.8810, 0.8780, 0.8837,
        0.9250, 0.8222, 0.8471, 0.8478, 0.9070, 0.8046, 0.8043,
    ],
    ("synthetic", "inversion", "auroc"): [
        0.4732, 0.2835, 0.2555, 0.3122, 0.2549, 0.2490, 0.2430, 0.2865,
        0.3494, 0.3092, 0.3244, 0.2582, 0.3441, 0.2257, 0.3333,
    ],
    ("synthetic", "inversion", "f1"): [
        0.4407, 0.6575, 0.5588, 0.5758, 0.6857, 0.6377, 0.6462, 0.6286,
        0.6462, 0.5634, 0.5600, 0.6027, 0.6061, 0.5977, 0.5882,
    ],
}
# fmt: on
LIBSVM_TOLERANCE = 1e-3
# The authors' shots were unseeded, so their quantum runs cannot be matched exactly.
TOLERANCES = {
    ("creditcard", "rbf"): {"auroc": 1e-4, "ap": 1e-4, "f1": 1e-4},
    ("synthetic", "rbf"): {"auroc": 1e-4, "ap": 1e-4, "f1": 1e-4},
    ("creditcard", "inversion"): {"auroc": 1.5 * 0.015, "f1": 1.5 * 0.114},
    ("synthetic", "inversion"): {"auroc": 1.5 * 0.011, "f1": 1.5 * 0.051},
}


def iterate_creditcard_splits():
    downloaded("creditcard.csv")
    table = load_creditcard()
    X, normal, frauds = (
        table[FEATURES].to_numpy(),
        *(np.flatnonzero(table.Class == k) for k in (0, 1)),
    )
    for seed in range(15):
        rng = np.random.RandomState(seed)
        train = rng.choice(normal, 500, replace=False)
        test = [*rng.choice(np.setdiff1d(normal, train), 119, False), *rng.choice(frauds, 6, False)]
        scaler = StandardScaler().fit(X[train])
        pca = PCA(6, svd_solver="full").fit(scaler.transform(X[train]))
        train, test = (pca.transform(scaler.transform(X[rows])) for rows in (train, test))
        signs = np.sign(train[np.abs(train).argmax(axis=0), range(6)])  # scikit-learn 1.2's rule
        yield train * signs, test * signs, np.repeat([0, 1], [119, 6])


@pytest.mark.parametrize("dataset", ["creditcard", "synthetic"])
def test_replay_matches_recorded_runs(dataset):
    synthetic = (make_two_clusters(500, np.random.RandomState(seed)) for seed in range(15))
    splits = iterate_creditcard_splits() if dataset == "creditcard" else synthetic
    for seed, (train, test, labels) in enumerate(splits):
        gamma = 1 / (train.shape[1] * train.var())
        kernels = {
            "rbf": lambda X, Y, gamma=gamma: rbf_kernel(X, Y, gamma),
            "inversion": FidelityKernel(scale=0.1 if dataset == "creditcard" else 1),
        }
        for method, kernel in kernels.items():
            scores = QuantumOneClassSVM(kernel).fit(train).decision_function(test)
            # A row within the solver's tolerance of the boundary is an inlier here, and fell on
            # either side in the record.
            thresholds = [*scores[(scores >= 0) & (scores < LIBSVM_TOLERANCE)], LIBSVM_TOLERANCE]
            f1_scores = np.array([f1_score(labels, scores < value) for value in thresholds])
            closest = np.abs(f1_scores - RECORDED[dataset, method, "f1"][seed]).argmin()
            replayed = {
                "auroc": roc_auc_score(labels, scores),
                "ap": average_precision_score(labels, scores),
                "f1": f1_scores[closest],
            }
            for score, tolerance in TOLERANCES[dataset, method].items():
                recorded = RECORDED[dataset, method, score][seed]
                assert replayed[score] == pytest.approx(recorded, abs=tolerance), (method, seed)
