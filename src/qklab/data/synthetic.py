"""The anomaly paper's synthetic data."""

import numpy as np


def make_two_clusters(
    n_train: int, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Training rows, test rows and the test labels, with 1 for an anomaly.

    Normal rows lie in two mirrored clusters at ±(2, 2). The test set has 86 of them and 39
    anomalies, uniform on [−4, 4]². The draws are in the authors' order, so their seeds carry over.
    """
    spread = 0.3 * rng.standard_normal(((n_train + 1) // 2, 2))
    anomalies = rng.uniform(-4, 4, (39, 2))
    normal = 0.3 * rng.standard_normal((43, 2))
    train = np.vstack([spread + 2, spread - 2])[:n_train]
    return train, np.vstack([normal + 2, normal - 2, anomalies]), np.repeat([0, 1], [86, 39])
