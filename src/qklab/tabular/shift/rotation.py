"""A rotation of the target onto the source, by iterative closest points."""

import numpy as np

_NEIGHBOR_COUNT, _MAX_STEPS, _TOLERANCE = 3, 30, 1e-3
_IDENTITY_WEIGHT = 5.0  # in rows; it keeps the directions that few rows determine unrotated


def fit_rotation(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return an orthogonal R near the identity such that the rows of `target`·R are near `source`.

    Each step matches every target row to its nearest source rows and solves the orthogonal
    Procrustes problem. A source row may have any number of matches, so the class mix may differ.
    """
    rotation = identity = np.eye(source.shape[1])
    half_norms, count = np.sum(source**2, axis=1) / 2, min(_NEIGHBOR_COUNT, len(source))
    for _ in range(_MAX_STEPS):
        distances = half_norms - target @ rotation @ source.T
        matches = source[np.argpartition(distances, count - 1)[:, :count]].mean(axis=1)
        left, _, right = np.linalg.svd(target.T @ matches + _IDENTITY_WEIGHT * identity)
        previous, rotation = rotation, left @ right
        if np.abs(rotation - previous).max() < _TOLERANCE:
            break
    return rotation


def rotate_out_of_fold(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return `target` with each half of its rows under the rotation fitted on the other half."""
    rotated = np.empty_like(target)
    for fold in (0, 1):
        rotated[fold::2] = target[fold::2] @ fit_rotation(source, target[1 - fold :: 2])
    return rotated
