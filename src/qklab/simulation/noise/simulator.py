"""The `Simulator` of a noise model."""

from typing import Any

import numpy as np

from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.base import Simulator
from qklab.simulation.noise.circuit import NoisyCircuit, Transpiled
from qklab.simulation.noise.models import BasisModel, PairModel
from qklab.utils.cache import get_cached
from qklab.utils.hashing import compute_row_ids


class DensityMatrixSimulator(Simulator):
    """The exact distribution of one transpiled circuit under an Aer noise model.

    `transpiled` is the overlap `test` of `feature_map`, or with `test=None` its basis measurement.
    Noise acts on the measurement too, so the states are the rows and are simulated when they are
    measured. The constructor raises `UnsupportedError` for a circuit that only Aer can run.
    """

    is_lazy = True

    def __init__(
        self, transpiled: Transpiled, noise: Any, feature_map: KeyedCircuit, test: str | None
    ) -> None:
        self.transpiled, self.noise, self.test = transpiled, noise, test
        self.row_width = feature_map.circuit.num_parameters
        self._row_bytes: int = self._get_model().row_bytes

    def _get_model(self) -> Any:
        model_class = BasisModel if self.test is None else PairModel
        return get_cached(
            ("noise", self.transpiled.key),
            lambda: model_class(NoisyCircuit(self.transpiled, self.noise, self.row_width)),
        )

    def get_state_bytes(self, circuit: KeyedCircuit) -> int:
        return self._row_bytes

    def prepare_states(
        self, circuit: KeyedCircuit, rows: np.ndarray, sensitivity: float = 2.0
    ) -> np.ndarray:
        return rows

    def compute_overlaps(self, left: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
        """Return the test's mean reading, with the row of the smaller id prepared first."""
        compute_factors = self._get_model().compute_factors
        first = compute_factors(left)
        second = first if right is None else compute_factors(right)
        ids = [compute_row_ids(rows) for rows in (left, left if right is None else right)]
        is_ordered = np.less_equal.outer(*ids)
        probabilities = np.where(is_ordered, first[0] @ second[1].T, first[1] @ second[0].T)
        return 2 * probabilities - 1 if self.test == "swap" else probabilities

    def compute_probabilities(self, states: np.ndarray, bases: np.ndarray) -> np.ndarray:
        return self._get_model().compute_probabilities(states, bases)
