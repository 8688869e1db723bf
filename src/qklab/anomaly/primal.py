"""The one-class SVM on explicit features, at a cost that is linear in the rows.

It minimises ½|w|² − ρ + Σ max(0, ρ − w·φᵢ) / (νn) by Newton's method. The hinge's corner is
smoothed over a width that shrinks, and only the rows inside that width enter the Hessian.
"""

import numpy as np
from scipy.optimize import brentq

_WIDTH_DIVISOR = 5
_FINAL_WIDTH = 1e-3  # in standard deviations of the scores
_MAX_WIDTHS, _MAX_STEPS = 20, 30


def solve_primal(features: np.ndarray, nu: float) -> tuple[np.ndarray, float]:
    """Return w and ρ, on LIBSVM's scale, where the dual weights sum to νn."""
    total = nu * len(features)
    weights = features.mean(axis=0)
    scores = features @ weights
    offset, width = np.quantile(scores, nu), scores.std() + 1e-12
    for _ in range(_MAX_WIDTHS):
        for _ in range(_MAX_STEPS):
            step, offset_step = _compute_newton_step(
                features, weights, (offset - scores) / width, width, total
            )
            score_steps = features @ step
            margins, margin_steps = (offset - scores) / width, (offset_step - score_steps) / width
            length = _search_step_length(
                weights @ step - offset_step, step @ step, margins, margin_steps, width / total
            )
            weights, offset = weights + length * step, offset + length * offset_step
            scores = scores + length * score_steps
            if length * np.abs(margin_steps).max() < 0.01:
                break
        if width <= _FINAL_WIDTH * scores.std() + 1e-12:
            break
        width /= _WIDTH_DIVISOR
    return total * weights, float(total * (offset - width / 2))


def _compute_newton_step(
    features: np.ndarray, weights: np.ndarray, margins: np.ndarray, width: float, total: float
) -> tuple[np.ndarray, float]:
    duals = margins.clip(0, 1) / total
    gradient = np.append(weights - duals @ features, duals.sum() - 1)
    inside = features[(margins > 0) & (margins < 1)]
    sums = -inside.sum(axis=0, keepdims=True)
    hessian = np.block([[inside.T @ inside, sums.T], [sums, len(inside) + 1e-3]]) / (width * total)
    hessian[np.diag_indices(len(weights))] += 1
    step = -np.linalg.solve(hessian, gradient)
    return step[:-1], step[-1]


def _search_step_length(
    slope: float, curvature: float, margins: np.ndarray, margin_steps: np.ndarray, unit: float
) -> float:
    def compute_derivative(length: float) -> float:
        return (
            slope
            + length * curvature
            + unit * ((margins + length * margin_steps).clip(0, 1) @ margin_steps)
        )

    if compute_derivative(0) >= 0:
        return 0.0
    return 1.0 if compute_derivative(1) <= 0 else brentq(compute_derivative, 0, 1, rtol=1e-3)
