"""The `Executor` interface and its settings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from qiskit.circuit import QuantumCircuit
from scipy.sparse import csr_array

from qklab.circuits.feature_maps import get_amplitude_gate
from qklab.circuits.keys import KeyedCircuit
from qklab.devices.device import Device
from qklab.devices.transpilation import TranspiledCircuit
from qklab.execution.requests import BasisRequest, Embedding, PairRequest, Request
from qklab.simulation.base import Simulator, UnsupportedError
from qklab.simulation.program.expressions import evaluate_expressions
from qklab.simulation.program.scheduling import get_schedule
from qklab.storage.store import Store
from qklab.utils.cost import Cost, record_cost
from qklab.utils.hashing import compute_row_ids
from qklab.utils.memory import get_block_bytes, partition_rows, require_memory

DEFAULT_BACKEND_SHOTS = 1024


@dataclass(frozen=True)
class ExecutionSettings:
    """How circuits run.

    Attributes
    ----------
    shots
        For each circuit. `None` is exact, and is not allowed with a `device`.
    device, store
        The backend that runs the circuits, and the store that keeps their results.
    seed, basis_seed
        The seeds of the shots and of random measurement bases.
    simulator, expected_row_count
        A kernel's `simulator` argument, and the job size by which "auto" selects one.
    """

    shots: int | None = None
    device: Device | None = None
    store: Store | None = None
    seed: int = 0
    basis_seed: int = 0
    simulator: str | Simulator = "auto"
    expected_row_count: int = 0


class Executor(ABC):
    """Answers requests with counts, or with exact values if `settings.shots` is `None`.

    Every method adds its `Cost` to the open meters.
    """

    def __init__(self, settings: ExecutionSettings) -> None:
        self.settings = settings
        self._transpiled: dict[Any, TranspiledCircuit] = {}

    @cached_property
    def is_noisy(self) -> bool:
        device = self.settings.device
        return device is not None and not device.provider.is_noiseless

    def get_transpiled(self, request: Request) -> TranspiledCircuit:
        """Return the request's circuit for `settings.device`."""
        assert self.settings.device is not None
        key = request.feature_map.key, getattr(request, "test", None)
        if key not in self._transpiled:
            self._transpiled[key] = TranspiledCircuit(request.build_circuit(), self.settings.device)
        return self._transpiled[key]

    def get_row_bytes(self, request: PairRequest) -> int:
        """Return the size of the state that `embed_rows` may attach to each row."""
        return 0

    def embed_rows(self, request: Request, rows: np.ndarray) -> Embedding:
        """Return rows of parameter values as the other methods take them. No circuit runs."""
        if gate := get_amplitude_gate(request.feature_map.circuit):
            gate.compute_states(rows)  # refuses a zero row by its index, before any job
        elif self.settings.device is not None:
            _check_angles(request.feature_map, rows)
        return Embedding(rows, compute_row_ids(rows))

    @abstractmethod
    def run_pairs(
        self, request: PairRequest, left: Embedding, right: Embedding | None = None
    ) -> np.ndarray:
        """Return each pair's count of the zero outcome, or its exact overlap.

        With no `right`, the matrix is symmetric and its diagonal is undefined.
        """

    @abstractmethod
    def run_self_pairs(self, request: PairRequest, rows: Embedding) -> np.ndarray:
        """Return `run_pairs` of each row with itself."""

    @abstractmethod
    def run_bases(
        self, request: BasisRequest, rows: Embedding
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield blocks of rows, with counts or probabilities of shape (row, basis, outcome)."""

    @abstractmethod
    def run_expectations(self, request: BasisRequest, rows: Embedding) -> np.ndarray:
        """Return each qubit's mean outcome, +1 or −1, of shape (row, basis, qubit)."""

    @abstractmethod
    def run_circuit(self, circuit: QuantumCircuit, values: np.ndarray | None = None) -> csr_array:
        """Run a measured circuit for each row of `values`; return shape (row, 2**clbits)."""

    @abstractmethod
    def run_circuits(self, circuits: Sequence[QuantumCircuit], seeds: Sequence[int]) -> csr_array:
        """Run bound circuits with equal clbit counts, each with its own seed, in one request."""

    def plan_request(self, request: Request, circuit_count: int) -> None:
        """Record the cost of `circuit_count` circuits of `request`, whatever a store holds."""
        shots = self.settings.shots or 0
        if self.settings.device is None:
            record_cost(Cost(circuit_count, circuit_count * shots))
        else:
            record_cost(self.get_transpiled(request).estimate_cost(circuit_count, shots))


def partition_records(request: BasisRequest, row_count: int) -> list[slice]:
    """Split rows into blocks whose records fit in memory."""
    n_bases, outcome_count = request.record_shape
    require_memory(
        64 * n_bases * outcome_count,
        f"Measuring {request.feature_map.n_qubits} qubits in {n_bases:,} bases",
        "Use fewer qubits (PCA, or VariableSubsampling(rotate=True)).",
    )
    return partition_rows(row_count, 8 * n_bases * outcome_count, get_block_bytes() // 8)


def _check_angles(feature_map: KeyedCircuit, rows: np.ndarray) -> None:
    """Refuse a row at which an angle is undefined, as a simulator does, before any job."""
    with suppress(UnsupportedError):
        angles = evaluate_expressions(get_schedule(feature_map).expressions, rows)
        for row in rows[~np.isfinite(angles).all(axis=1)]:
            raise ValueError(f"The feature map has an undefined or infinite angle at {row}.")
