"""The `Simulator` interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.sampling import draw_outcomes
from qklab.utils.memory import get_block_bytes
from qklab.utils.threads import run_strided

# A batch of states is opaque to callers, apart from `len` and indexing by a slice or an index
# array. Callers never modify it, and may pickle it.
type States = Any
# Maps a loss's gradient by a result to its gradient by the rows, of shape (row, parameter).
type Pullback = Callable[[np.ndarray], np.ndarray]


class UnsupportedError(ValueError):
    """A simulator or a translation cannot handle a part of the circuit, which the message names."""


class Job(NamedTuple):
    """The work for which `simulator="auto"` selects a simulator.

    `row_count` states are prepared; `rows` are their values, if known. Then `pair_count` overlaps
    are computed or, if that is 0, all Bloch vectors, from shots if `is_sampled`. `sensitivity` is
    as in `prepare_states`.
    """

    circuit: KeyedCircuit
    rows: np.ndarray
    row_count: int
    pair_count: int
    sensitivity: float = 2.0
    is_sampled: bool = False


class Simulator(ABC):
    """A method of simulating a parameterised circuit for a batch of rows.

    An instance holds settings only. `rows` are parameter values in Qiskit's order, of shape
    (row, parameter). `bases[u, q]` is the polar and azimuthal angle of qubit q's axis in basis u.
    """

    # Whether `prepare_states` only keeps the rows, so that caching its result saves nothing.
    is_lazy = False
    # Whether the `differentiate_*` methods are implemented.
    has_adjoint = False
    # Whether `compute_overlaps` with no `right` gives the whole matrix.
    fills_upper_triangle = False
    # The most rows on each side of one `compute_overlaps` call.
    max_tile_rows = 1024

    @property
    def block_bytes(self) -> int:
        """The size of the states that a caller may hold in one batch."""
        return get_block_bytes()

    @property
    def working_bytes(self) -> int:
        """The size of all the states that one matrix may hold at a time."""
        return self.block_bytes * 3 // 2

    @classmethod
    def create_exact(cls) -> "Simulator":
        """Return the instance whose time `estimate_seconds` gives."""
        return cls()

    @classmethod
    def estimate_seconds(cls, job: Job, max_seconds: float) -> float:
        """Return the time of `job` with an error of at most 1e-10, by which "auto" selects.

        Infinity means that the simulator is unavailable, or would take over `max_seconds`.
        """
        return math.inf

    @property
    def approximation_key(self) -> str | None:
        """The settings that change results, for store keys; `None` if the results are exact."""
        return None

    @abstractmethod
    def get_state_bytes(self, circuit: KeyedCircuit) -> int:
        """Return the size of one state, or an estimate, by which callers size their blocks."""

    @abstractmethod
    def prepare_states(
        self, circuit: KeyedCircuit, rows: np.ndarray, sensitivity: float = 2.0
    ) -> States:
        """Return the state of each row, which must not depend on the other rows.

        A kernel entry's error is at most `sensitivity` times the largest trace distance of a
        state from the exact one. An approximate simulator derives its truncation from that.
        """

    def concatenate_states(self, batches: list[States]) -> States:
        return np.concatenate(batches)

    def get_state_errors(self, states: States) -> np.ndarray:
        """Return a bound on each state's trace distance from the exact state."""
        return np.zeros(len(states))

    @abstractmethod
    def compute_overlaps(self, left: States, right: States | None = None) -> np.ndarray:
        """Return |⟨leftᵢ|rightⱼ⟩|²; with no `right`, only the lower triangle and diagonal."""

    @abstractmethod
    def compute_probabilities(self, states: States, bases: np.ndarray) -> np.ndarray:
        """Return outcome probabilities of shape (row, basis, outcome); qubit 0 is bit 0."""

    def compute_expectations(self, states: States, bases: np.ndarray) -> np.ndarray:
        """Return each qubit's Pauli expectation along its axis, of shape (row, basis, qubit)."""
        return sum_signs(self.compute_probabilities(states, bases))

    def sample_expectations(
        self, states: States, bases: np.ndarray, ids: np.ndarray, shots: int, seed: np.uint64
    ) -> np.ndarray:
        """Return `compute_expectations` from `shots` shots, keyed by `seed` and the rows' `ids`."""
        records = np.ascontiguousarray(self.compute_probabilities(states, bases))
        run_strided(draw_outcomes, 30 * records.size, records, ids, shots, seed)
        return sum_signs(records) / shots

    def differentiate_overlaps(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        """Return the full matrix |⟨ψᵢ|ψⱼ⟩|², and a pullback that takes a symmetric gradient."""
        raise UnsupportedError(f"{type(self).__name__} has no adjoint pass.")

    def differentiate_bloch_vectors(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        """Return ⟨X⟩, ⟨Y⟩ and ⟨Z⟩, of shape (row, 3, qubit), and their pullback."""
        raise UnsupportedError(f"{type(self).__name__} has no adjoint pass.")


def project_bloch_vectors(vectors: np.ndarray, bases: np.ndarray) -> np.ndarray:
    """Return `compute_expectations` from Bloch vectors of shape (row, 3, qubit)."""
    polar, azimuth = bases[..., 0], bases[..., 1]
    axes = [np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)]
    return np.einsum("rpq,puq->ruq", vectors, axes)


def sum_signs(records: np.ndarray) -> np.ndarray:
    """Return Σₛ records[…, s]·(−1)^(bit q of s) for each qubit q, along the last axis."""
    n_qubits = records.shape[-1].bit_length() - 1
    sums = np.empty((*records.shape[:-1], n_qubits))
    for qubit in reversed(range(n_qubits)):  # summing out the highest qubit halves the work
        zero, one = np.split(records, 2, axis=-1)
        sums[..., qubit] = zero.sum(axis=-1) - one.sum(axis=-1)
        records = zero + one
    return sums
