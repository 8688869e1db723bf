"""A bound kernel's loss on a batch of rows, as a function of one vector of parameters."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from qklab.kernels.bound import BoundKernel
from qklab.kernels.encoding import Encoding
from qklab.kernels.training.gradients import differentiate_loss, get_differentiator
from qklab.kernels.training.losses import Loss

_SPSA_STEP = 0.1


class Objective:
    """The vector holds the changes of the weights, then of the logarithms of the scale factors.

    Training starts from the zero vector, and a step of a given size suits both kinds of entry,
    whatever a column's unit.
    """

    def __init__(
        self, kernel: BoundKernel, X: np.ndarray, y: Any, loss: Loss, trains_scale: bool
    ) -> None:
        self.kernel, self.X, self.y, self.loss = kernel, X, y, loss
        self.trains_scale, self.differentiate = trains_scale, get_differentiator(kernel)
        weight_counts = [len(values) for _, values in kernel.encoding.weights.values()]
        self._boundaries = np.cumsum(weight_counts, dtype=int)
        self.size = sum(weight_counts) + trains_scale * X.shape[1]

    def build_encoding(self, vector: np.ndarray) -> Encoding:
        initial = self.kernel.encoding
        *changes, log_factors = np.split(vector, self._boundaries)
        weights = {
            name: (indices, values + change)
            for (name, (indices, values)), change in zip(
                initial.weights.items(), changes, strict=True
            )
        }
        factors = initial.scale.factors * (np.exp(log_factors) if self.trains_scale else 1)
        return replace(initial, weights=weights, scale=replace(initial.scale, factors=factors))

    def compute_loss(self, vector: np.ndarray, batch: np.ndarray) -> float:
        kernel = copy.copy(self.kernel)  # shares the executor, and so the transpiled circuit
        kernel.encoding, kernel.checks_collapse = self.build_encoding(vector), False
        return self.loss(kernel.compute_matrix(self.X[batch], None), self._get_labels(batch))[0]

    def compute_gradient(
        self, vector: np.ndarray, batch: np.ndarray, rng: np.random.Generator
    ) -> tuple[float, np.ndarray]:
        """Return the loss and its gradient: exact if possible, else SPSA from two matrices."""
        if self.differentiate is None:
            shift = _SPSA_STEP * rng.choice([-1, 1], self.size)
            upper, lower = (self.compute_loss(vector + s, batch) for s in (shift, -shift))
            return (upper + lower) / 2, (upper - lower) / (2 * shift)
        encoding = self.build_encoding(vector)
        value, gradient = differentiate_loss(
            self.differentiate, encoding, self.X[batch], self._get_labels(batch), self.loss
        )
        parts = [*gradient["weights"].values(), gradient["scale"] * encoding.scale.factors]
        return value, np.concatenate(parts)[: self.size]

    def _get_labels(self, batch: np.ndarray) -> Any:
        return None if self.y is None else self.y[batch]
