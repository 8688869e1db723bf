import numpy as np

from qklab.simulation.binomial import draw_binomial, draw_binomials


def test_batch_equals_single_draws():
    rng, size = np.random.default_rng(0), 20_000
    shots = rng.choice([0.0, 1, 7, 25, 1000, 10**6, 10**12], size)
    probabilities = rng.random(size) ** rng.choice([1, 5, 40], size)
    probabilities[::2] = 1 - probabilities[::2]
    probabilities[:400] = np.resize([0, -1e-17, 1, 1 + 1e-15], 400)
    streams, counts = rng.integers(2**64, size=size, dtype=np.uint64), np.empty(size)
    expected = list(map(draw_binomial, shots, probabilities, streams, strict=True))
    draw_binomials(shots, probabilities, streams, counts)
    assert counts.tolist() == expected
