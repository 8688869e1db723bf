"""Accuracies that Long et al. (ICCV 2013) published. The data must be under QKLAB_DATA."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

from qklab import TCA
from qklab.data.domains import BENCHMARKS, CHECKSUMS, load_benchmark_domains
from qklab.data.download import get_data_directory

pytestmark = pytest.mark.skipif(
    not all((get_data_directory() / "adaptation" / name).exists() for name in CHECKSUMS),
    reason="the adaptation benchmarks are not under QKLAB_DATA",
)


def compute_published_accuracy(data, benchmark_name, method):
    rows, source = normalize(data.X), data.source
    if method != "none":
        kernel, mu = ("linear", 1.0) if benchmark_name == "office" else ("primal", 0.1)
        # The protocol divides L by its norm, which is the same as multiplying μ by it.
        mu *= 1 / source.sum() + 1 / (~source).sum()
        model = TCA(100, kernel=kernel, mu=mu, align_classes=method == "jda")
        rows = model.fit_transform(rows, data.known_labels, data.sample_domain)
    classifier = KNeighborsClassifier(1).fit(rows[source], data.y[source])
    return classifier.score(rows[~source], data.y[~source])


@pytest.mark.parametrize(
    ("benchmark_name", "method", "expected"),
    [
        ("digits", "none", [44.70, 65.94]),
        ("digits", "tca", [51.05, 56.28]),
        ("digits", "jda", [59.65, 67.28]),
        ("coil", "tca", [88.47, 85.83]),
        ("coil", "jda", [89.31, 88.47]),
        ("office", "tca", 43.61),
        ("office", "jda", 46.31),
    ],
)
def test_published_accuracy(benchmark_name, method, expected):
    accuracies = [
        100 * compute_published_accuracy(load_benchmark_domains(pair), benchmark_name, method)
        for pair in BENCHMARKS[benchmark_name]
    ]
    if benchmark_name == "office":
        assert np.mean(accuracies) == pytest.approx(expected, abs=0.5)
    else:
        assert accuracies == pytest.approx(expected, abs=0.3)
