import numpy as np
import pytest

from qklab.storage.counts import Counts


@pytest.mark.parametrize("width", [1, 8, 9, 62, 63, 64, 156])
def test_counts_of_any_width_give_zeros_and_signs(width):
    top = 1 << width - 1
    counts = Counts.from_histograms([{0: 3, top: 1}, {2 * top - 1: 4}], width)
    assert counts.count_zeros().tolist() == [3, 0]
    assert counts.sum_signs().tolist() == [[4] * (width - 1) + [2], [-4] * width]
    assert counts.select(np.array([1, 1, 0])).count_zeros().tolist() == [0, 0, 3]
    if width <= 62:
        assert counts.to_sparse()[0, top] == 1


def test_resample_to_fewer_shots_is_hypergeometric():
    ids = np.random.default_rng(0).integers(2**64, size=20_000, dtype=np.uint64)
    resampled = Counts.from_histograms([{0: 30, 1: 82}] * len(ids), 1).resample(100, ids)
    assert (resampled.to_sparse().sum(axis=1) == 100).all()
    probability = 30 / 112
    variance = 100 * probability * (1 - probability) * 12 / 111
    assert resampled.count_zeros().mean() == pytest.approx(100 * probability, abs=0.04)
    assert resampled.count_zeros().var() == pytest.approx(variance, rel=0.05)


def test_resample_to_more_shots_keeps_the_mean_and_ignores_the_batch():
    ids = np.random.default_rng(0).integers(2**64, size=20_000, dtype=np.uint64)
    counts = Counts.from_histograms([{0: 30, 1: 60}] * len(ids), 1)
    zeros = counts.resample(100, ids).count_zeros()
    assert zeros.mean() == pytest.approx(100 / 3, abs=0.04)
    indices = np.array([7, 3, 500])
    assert (
        counts.select(indices).resample(100, ids[indices]).count_zeros() == zeros[indices]
    ).all()
