"""The executor that computes exact distributions on a `Simulator` and draws shots from them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from qiskit.circuit import QuantumCircuit
from scipy.sparse import csr_array

from qklab.execution.base import ExecutionSettings, Executor, partition_records
from qklab.execution.requests import BasisRequest, Embedding, PairRequest, Request, count_pairs
from qklab.execution.state_cache import get_states
from qklab.simulation.aer_states import compute_outcome_probabilities, simulate_statevector
from qklab.simulation.base import Simulator, States, sum_signs
from qklab.simulation.sampling import draw_outcomes, draw_pairs
from qklab.simulation.statevector.measurement import mirror_lower_triangle
from qklab.storage.lookup import load_cached_pairs, load_cached_records
from qklab.utils.cost import Cost, record_cost
from qklab.utils.hashing import compute_digest, compute_row_ids
from qklab.utils.memory import get_block_bytes, partition_rows
from qklab.utils.seeds import derive_seed
from qklab.utils.threads import run_strided

_SELF_PAIR_ROWS = 64


class SimulatorExecutor(Executor):
    """Prepares one state a row. With `settings.device`, `simulator` models that device's noise."""

    def __init__(self, settings: ExecutionSettings, simulator: Simulator) -> None:
        super().__init__(settings)
        self.simulator = simulator

    def get_row_bytes(self, request: PairRequest) -> int:
        if self.simulator.is_lazy:
            return 0
        # Callers size their blocks by the host's memory, and the simulator may have its own.
        state_bytes = self.simulator.get_state_bytes(request.feature_map)
        return state_bytes * get_block_bytes() // self.simulator.block_bytes

    def embed_rows(self, request: Request, rows: np.ndarray) -> Embedding:
        embedding = super().embed_rows(request, rows)
        if isinstance(request, PairRequest) and self._keeps_states(request, len(rows)):
            embedding.vectors = self._get_states(request, embedding)
        return embedding

    def run_pairs(
        self, request: PairRequest, left: Embedding, right: Embedding | None = None
    ) -> np.ndarray:
        self.plan_request(request, count_pairs(left, right))
        other = left if right is None else right
        state_bytes = self.simulator.get_state_bytes(request.feature_map)
        max_rows = self.simulator.max_tile_rows
        height = max(1, min(max_rows, self.simulator.block_bytes // state_bytes))
        if is_one_tile := max(len(left), len(other)) <= height:
            matrix = self._load_tile(request, left, right)
        else:
            # Where the states set the height, both sides together take a block and a half.
            width = height if height == max_rows else max(1, height // 2)
            matrix = np.empty((len(left), len(other)))
            for rows in partition_rows(len(left), 1, height):
                band = left[rows]
                if self._keeps_states(request, 1):
                    band.vectors = self._get_states(request, band)
                column_count = rows.start if right is None else len(other)
                for columns in partition_rows(column_count, 1, width) if column_count else ():
                    matrix[rows, columns] = self._load_tile(request, band, other[columns])
                if right is None:
                    matrix[rows, rows] = self._load_tile(request, band)
        is_filled = is_one_tile and self.simulator.fills_upper_triangle and not self.settings.shots
        if right is None and not is_filled:
            mirror_lower_triangle(matrix)
        for embedding in (left,) if right is None else (left, right):
            self._record_stored_errors(request, embedding)
        return matrix

    def run_self_pairs(self, request: PairRequest, rows: Embedding) -> np.ndarray:
        self.plan_request(request, len(rows))
        blocks = partition_rows(len(rows), 1, _SELF_PAIR_ROWS)
        return np.concatenate([self._load_tile(request, rows[b]).diagonal() for b in blocks])

    def run_bases(
        self, request: BasisRequest, rows: Embedding
    ) -> Iterator[tuple[slice, np.ndarray]]:
        blocks = partition_records(request, len(rows))
        self.plan_request(request, len(rows) * len(request.bases))
        for block in blocks:
            shape = request.record_shape
            yield block, self._load_records(request, rows[block], shape, self._compute_records)

    def run_expectations(self, request: BasisRequest, rows: Embedding) -> np.ndarray:
        shape = request.bases.shape[:2]
        expectations = np.empty((len(rows), *shape))
        if self.settings.store is not None and self.simulator.approximation_key is None:
            for block, records in self.run_bases(request, rows):
                expectations[block] = sum_signs(records) / (self.settings.shots or 1)
            return expectations
        self.plan_request(request, len(rows) * len(request.bases))
        row_bytes = len(request.bases) * self.simulator.get_state_bytes(request.feature_map)
        for block in partition_rows(len(rows), row_bytes, self.simulator.block_bytes // 4):
            expectations[block] = self._load_records(
                request, rows[block], shape, self._compute_expectations, "expectations"
            )
        return expectations

    def run_circuit(self, circuit: QuantumCircuit, values: np.ndarray | None = None) -> csr_array:
        rows = np.empty((1, 0)) if values is None else np.array(values, float, order="C")
        probabilities = [compute_outcome_probabilities(circuit.assign_parameters(r)) for r in rows]
        return csr_array(self.sample_distributions(np.array(probabilities), compute_row_ids(rows)))

    def run_circuits(self, circuits: Sequence[QuantumCircuit], seeds: Sequence[int]) -> csr_array:
        probabilities = np.array([compute_outcome_probabilities(circuit) for circuit in circuits])
        return csr_array(self.sample_distributions(probabilities, np.array(seeds, np.uint64)))

    def compute_statevector(self, circuit: QuantumCircuit) -> np.ndarray:
        """Return the state of a bound circuit before its final measurements."""
        record_cost(Cost(circuits=1))
        return simulate_statevector(circuit)

    def sample_distributions(self, probabilities: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return counts for circuits whose distributions, of shape (circuit, outcome), are known.

        Each circuit's shots depend only on the seed and on its 64-bit id.
        """
        shots = self.settings.shots
        record_cost(Cost(len(ids), len(ids) * (shots or 0)))
        if shots is None:
            return probabilities
        counts = np.array(probabilities, float, order="C")[:, None]
        run_strided(draw_outcomes, 30 * counts.size, counts, ids, shots, self._shot_seed)
        return counts[:, 0]

    def plan_request(
        self,
        request: Request,
        circuit_count: int,
        list_values: Callable[[], np.ndarray] | None = None,
    ) -> bool:
        shots = self.settings.shots or 0
        if self.settings.device is None:
            record_cost(Cost(circuit_count, circuit_count * shots))
        else:
            record_cost(self.get_transpiled(request).estimate_cost(circuit_count, shots))
        return False

    @cached_property
    def _shot_seed(self) -> np.uint64:
        return np.uint64(derive_seed(self.settings.seed, "shots"))

    def _keeps_states(self, request: PairRequest, row_count: int) -> bool:
        """With a store, states are prepared only for the entries that it lacks."""
        if self.settings.store is not None or self.simulator.is_lazy:
            return False
        return row_count * self.get_row_bytes(request) <= get_block_bytes() or row_count == 1

    def _get_states(self, request: Request, rows: Embedding) -> States:
        states = rows.vectors if isinstance(request, PairRequest) else None
        if states is None:
            states = get_states(self.simulator, request, rows)
        if self.simulator.approximation_key is not None:
            _record_errors(request, self.simulator.get_state_errors(states))
        return states

    def _record_stored_errors(self, request: Request, rows: Embedding) -> None:
        """Report the error bound of rows whose values came from the store."""
        if self.settings.store is None or self.simulator.approximation_key is None:
            return

        def compute_errors(indices: np.ndarray) -> np.ndarray:
            return self.simulator.get_state_errors(self._get_states(request, rows[indices]))

        errors, collection = np.empty(len(rows)), self._get_collection(request, "records", "errors")
        load_cached_records(self.settings.store, collection, rows.ids, errors, compute_errors)
        _record_errors(request, errors)

    def _get_collection(self, request: Request, kind: str, *details: object) -> str:
        settings, shots = self.settings, self.settings.shots
        circuit = request.feature_map if settings.device is None else self.get_transpiled(request)
        if self.simulator.approximation_key is not None:
            details += (self.simulator.approximation_key, request.sensitivity)
        return f"{kind}/{compute_digest(circuit.key, shots, shots and settings.seed, *details)}"

    def _load_tile(
        self, request: PairRequest, left: Embedding, right: Embedding | None = None
    ) -> np.ndarray:
        """Return `_compute_tile`, through the store if there is one."""
        if self.settings.store is None:
            return self._compute_tile(request, left, right)

        def compute_missing(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            if right is not None or not np.array_equal(rows, columns):
                return self._compute_tile(request, left[rows], (right or left)[columns])
            values = self._compute_tile(request, left[rows], None)
            mirror_lower_triangle(values)
            return values

        collection = self._get_collection(request, "pairs", self.settings.shots and request.test)
        return load_cached_pairs(
            self.settings.store, collection, left.ids, (right or left).ids, compute_missing
        )

    def _compute_tile(
        self, request: PairRequest, left: Embedding, right: Embedding | None
    ) -> np.ndarray:
        """Return zero counts or exact overlaps; with no `right`, only the lower triangle."""
        right_states = None if right is None else self._get_states(request, right)
        matrix = self.simulator.compute_overlaps(self._get_states(request, left), right_states)
        if (shots := self.settings.shots) is not None:
            if request.test == "swap":
                with np.errstate(all="ignore"):  # the unset triangle may hold anything
                    matrix += 1
                    matrix /= 2
            arguments = matrix, left.ids, (right or left).ids, right is None, shots, self._shot_seed
            run_strided(draw_pairs, 30 * matrix.size, *arguments)
        return matrix

    def _load_records(
        self,
        request: BasisRequest,
        rows: Embedding,
        shape: tuple[int, ...],
        compute: Callable[[BasisRequest, Embedding], np.ndarray],
        *details: str,
    ) -> np.ndarray:
        """Return `compute(request, rows)`, through the store if there is one."""
        store, compute_rows = self.settings.store, partial(compute, request)
        if store is None:
            return compute_rows(rows)
        # Rounded, since processors differ in the last digits of an arc cosine.
        bases_key = compute_digest((request.bases.round(9) + 0.0).tolist())
        collection = self._get_collection(request, "records", bases_key, *details)
        records = np.empty((len(rows), *shape))
        load_cached_records(store, collection, rows.ids, records, lambda i: compute_rows(rows[i]))
        self._record_stored_errors(request, rows)
        return records

    def _compute_records(self, request: BasisRequest, rows: Embedding) -> np.ndarray:
        states = self._get_states(request, rows)
        records = np.ascontiguousarray(self.simulator.compute_probabilities(states, request.bases))
        if (shots := self.settings.shots) is not None:
            run_strided(draw_outcomes, 30 * records.size, records, rows.ids, shots, self._shot_seed)
        return records

    def _compute_expectations(self, request: BasisRequest, rows: Embedding) -> np.ndarray:
        states, bases, shots = self._get_states(request, rows), request.bases, self.settings.shots
        if shots is None:
            return self.simulator.compute_expectations(states, bases)
        return self.simulator.sample_expectations(states, bases, rows.ids, shots, self._shot_seed)


def _record_errors(request: Request, state_errors: np.ndarray) -> None:
    record_cost(Cost(truncation_error=min(1.0, request.sensitivity * float(state_errors.max()))))
