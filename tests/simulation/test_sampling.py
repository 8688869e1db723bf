import numpy as np
import pytest
from scipy import stats

from qklab.simulation.sampling import draw_outcomes, draw_pairs
from qklab.utils.hashing import compute_row_ids

IDS = compute_row_ids(np.arange(20_000.0)[:, None])


@pytest.mark.parametrize(
    ("shots", "chance"),
    [(1, 0.3), (12, 0.5), (20, 0.5), (1000, 0.0004), (1000, 0.0099), (1000, 0.011), (10**9, 0.93)],
)
def test_pair_counts_follow_the_binomial(shots, chance):
    counts = np.full((400, 500), chance)
    draw_pairs(counts, IDS[:400], IDS[400:900], False, shots, np.uint64(1), 0, 1)
    exact = stats.binom(shots, chance)
    edges = np.unique(exact.ppf(np.linspace(0.0005, 0.9995, 60)))
    edges = edges[edges < shots]
    observed = np.bincount(np.searchsorted(edges, counts.ravel()), minlength=len(edges) + 1)
    expected = np.diff([0, *exact.cdf(edges), 1]) * counts.size
    assert stats.chisquare(observed, expected).pvalue > 1e-3


def test_certain_outcomes_survive_rounding():
    counts = np.array([[0.0, -1e-17, 1.0, 1 + 1e-15]])
    draw_pairs(counts, IDS[:1], IDS[1:5], False, 100, np.uint64(1), 0, 1)
    assert counts.tolist() == [[0, 0, 100, 100]]


def test_outcome_counts_have_the_multinomials_mean_and_covariance():
    chances, shots = np.array([0.5, 0.0, 0.01, 0.3, 0.19]), 200
    counts = np.tile(chances, (len(IDS), 2, 1))
    draw_outcomes(counts, IDS, shots, np.uint64(7), 0, 1)
    assert (counts.sum(axis=-1) == shots).all()
    covariance = np.kron(np.eye(2), stats.multinomial(shots, chances).cov())
    np.testing.assert_allclose(counts.mean(axis=0), [shots * chances] * 2, atol=0.25)
    np.testing.assert_allclose(np.cov(counts.reshape(-1, 10).T), covariance, atol=2)
