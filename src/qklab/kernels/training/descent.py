"""Mini-batch gradient descent by Adam, with early stopping."""

import numpy as np
from tqdm import trange

from qklab.kernels.training.objective import Objective
from qklab.utils.adam import Adam
from qklab.utils.context import has_placeholders, is_dry_run
from qklab.utils.seeds import derive_seed

# Shorter averages than Adam's usual ones, since a run has tens of iterations and not thousands.
_MOMENTUM_DECAY, _VARIANCE_DECAY = 0.7, 0.9
# The losses compare pairs within a class.
_MIN_CLASS_ROWS = 2


def minimize_objective(
    objective: Objective,
    classes: list[np.ndarray],
    *,
    max_iter: int,
    batch_size: int,
    learning_rate: float,
    validation_fraction: float | None,
    n_iter_no_change: int,
    verbose: bool,
    seed: int,
) -> tuple[np.ndarray, list[float], list[float]]:
    """Return the last iterate, or the best on held-out rows, and the two curves of the loss."""
    rng = np.random.default_rng(derive_seed(seed, "descent"))
    if validation_fraction is not None:
        classes, validation_batch = _hold_out_rows(classes, validation_fraction, batch_size, rng)
    vector = np.zeros(objective.size)
    adam = Adam(learning_rate, max_iter, 1 - _MOMENTUM_DECAY, 1 - _VARIANCE_DECAY, 1e-10)
    best_vector, losses, validation_losses = vector, [], []
    if validation_fraction is not None:
        validation_losses.append(objective.compute_loss(vector, validation_batch))
    with trange(max_iter, desc="Training", disable=not verbose or is_dry_run()) as progress:
        for step in progress:
            value, gradient = objective.compute_gradient(
                vector, _draw_batch(classes, batch_size, rng), rng
            )
            if has_placeholders():
                # A dry run must reach new parameter values, whose circuits no store holds yet.
                value, gradient = 0.0, np.cos(step + np.arange(objective.size))
            if not np.isfinite(value + gradient.sum()):
                raise ValueError(
                    f"The loss or its gradient is not finite at iteration {step}. Check that the "
                    "feature map's angles are differentiable at every row."
                )
            losses.append(value)
            progress.set_postfix(loss=value, refresh=False)
            vector = vector - adam.compute_step(gradient)
            if validation_fraction is not None:
                validation_losses.append(objective.compute_loss(vector, validation_batch))
            if (
                validation_fraction is None
                or has_placeholders()
                or (best_step := np.argmin(validation_losses) - 1) == step
            ):
                best_vector = vector
            elif step - best_step >= n_iter_no_change:
                break
    return best_vector, losses, validation_losses


def _draw_batch(classes: list[np.ndarray], size: int, rng: np.random.Generator) -> np.ndarray:
    """Return about `size` rows, stratified by class."""
    fraction = size / sum(map(len, classes))
    counts = [max(_MIN_CLASS_ROWS, round(fraction * len(rows))) for rows in classes]
    parts = [
        rows if count >= len(rows) else rng.choice(rows, count, replace=False)
        for rows, count in zip(classes, counts, strict=True)
    ]
    return np.sort(np.concatenate(parts))


def _hold_out_rows(
    classes: list[np.ndarray], fraction: float, batch_size: int, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each class's training rows, and at most about `batch_size` validation rows."""
    if (smallest := min(map(len, classes))) < 2 * _MIN_CLASS_ROWS:
        raise ValueError(
            f"early_stopping=True needs at least {2 * _MIN_CLASS_ROWS} rows of each class, but "
            f"one class has {smallest}."
        )
    fraction = min(fraction, batch_size / sum(map(len, classes)))
    training, validation = [], []
    for rows in map(rng.permutation, classes):
        count = np.clip(round(fraction * len(rows)), _MIN_CLASS_ROWS, len(rows) - _MIN_CLASS_ROWS)
        validation.append(rows[:count])
        training.append(rows[count:])
    return training, np.sort(np.concatenate(validation))
