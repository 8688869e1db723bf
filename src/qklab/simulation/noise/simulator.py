"""The `Simulator` of a noise model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.base import Simulator
from qklab.simulation.noise.circuit import NoisyCircuit
from qklab.simulation.noise.models import BasisModel, PairModel
from qklab.utils.hashing import compute_row_ids


class DensityMatrixSimulator(Simulator):
    """The mean of the exact distributions of `circuits`, one for each register of a device.

    They are an overlap `test`, or with `test=None` a basis measurement. Noise acts on the
    measurement too, so the states are the rows and are simulated when they are measured. The
    constructor raises `UnsupportedError` for a circuit that only Aer can run.
    """

    is_lazy = True

    def __init__(self, circuits: Sequence[NoisyCircuit], test: str | None) -> None:
        self.test = test
        self.models: list[Any] = [BasisModel(c) if test is None else PairModel(c) for c in circuits]

    def get_state_bytes(self, circuit: KeyedCircuit) -> int:
        return max(model.row_bytes for model in self.models)

    def prepare_states(
        self, circuit: KeyedCircuit, rows: np.ndarray, sensitivity: float = 2.0
    ) -> np.ndarray:
        return rows

    def compute_overlaps(self, left: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
        """Return the test's mean reading, with the row of the smaller id prepared first."""
        ids = [compute_row_ids(rows) for rows in (left, left if right is None else right)]
        is_ordered = np.less_equal.outer(*ids)
        total = np.zeros(is_ordered.shape)
        for model in self.models:
            first = model.compute_factors(left)
            second = first if right is None else model.compute_factors(right)
            total += np.where(is_ordered, first[0] @ second[1].T, first[1] @ second[0].T)
        total /= len(self.models)
        return 2 * total - 1 if self.test == "swap" else total

    def compute_probabilities(self, states: np.ndarray, bases: np.ndarray) -> np.ndarray:
        records = (model.compute_probabilities(states, bases) for model in self.models)
        return sum(records, np.zeros(())) / len(self.models)
