"""Adam (Kingma and Ba, 2015). Stored counts are keyed by its iterates, to the last bit."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Adam:
    """`learning_rate` decays to 0 as a cosine over `max_iter` steps. The other rates are 1 − β."""

    learning_rate: float
    max_iter: int
    momentum_rate: float
    variance_rate: float
    epsilon: float
    step_count: int = 0
    momentum: Any = 0.0
    variance: Any = 0.0

    def compute_step(self, gradient: np.ndarray) -> np.ndarray:
        """Return the next step, which points along `gradient`."""
        rate = self.learning_rate * (1 + math.cos(math.pi * self.step_count / self.max_iter)) / 2
        self.step_count += 1
        self.momentum += self.momentum_rate * (gradient - self.momentum)
        self.variance += self.variance_rate * (gradient**2 - self.variance)
        variance = self.variance / (1 - (1 - self.variance_rate) ** self.step_count)
        step = rate * self.momentum / (1 - (1 - self.momentum_rate) ** self.step_count)
        return step / (np.sqrt(variance) + self.epsilon)
