"""The executor that computes exact distributions on a `Simulator` and draws shots from them."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from qiskit.circuit import QuantumCircuit
from scipy.sparse import csr_array

from qklab.execution.base import ExecutionSettings, Executor, partition_records
from qklab.execution.requests import BasisRequest, Embedding, PairRequest, Request, count_pairs
from qklab.execution.state_cache import get_states
from qklab.simulation.aer_states import compute_outcome_probabilities, simulate_statevector
from qklab.simulation.base import Job, Simulator, States
from qklab.simulation.registry import rank_simulators
from qklab.simulation.sampling import draw_outcomes, draw_pairs
from qklab.simulation.statevector.measurement import mirror_lower_triangle
from qklab.simulation.statevector.simulator import StatevectorSimulator
from qklab.storage.lookup import load_cached_pairs, load_cached_records
from qklab.utils.cost import Cost, record_cost
from qklab.utils.errors import RowError
from qklab.utils.hashing import compute_digest, compute_row_ids
from qklab.utils.memory import partition_rows
from qklab.utils.seeds import derive_seed
from qklab.utils.threads import get_thread_count, run_strided

_SELF_PAIR_ROWS = 64
# Callers may pass blocks of thousands of rows, since large states are prepared in parts here.
_MAX_ROW_BYTES = 2**14
# Values are stored if one core takes longer than both times together. A seed fixes their shots.
MIN_STORED_CALL_SECONDS, MIN_STORED_VALUE_SECONDS = 0.02, 2e-6

# Returns the values of two sets of rows; with no second set, the lower triangle of the first.
type _TileFunction = Callable[[Embedding, Embedding | None], np.ndarray]


class SimulatorExecutor(Executor):
    """Prepares one state a row. With `settings.device`, `simulator` models that device's noise.

    `simulator` defines the accuracy, the store's keys and an embedding's states. With
    `settings.simulator="auto"`, a copy of the executor may run a job on a faster one.
    """

    def __init__(self, settings: ExecutionSettings, simulator: Simulator) -> None:
        super().__init__(settings)
        self.simulator, self._approximation_key = simulator, simulator.approximation_key

    def get_row_bytes(self, request: PairRequest) -> int:
        if self.simulator.is_lazy:
            return 0
        return min(_MAX_ROW_BYTES, self.simulator.get_state_bytes(request.feature_map))

    def embed_rows(self, request: Request, rows: np.ndarray) -> Embedding:
        """Attach the states if they fit in a block and need no store or other simulator."""
        embedding = super().embed_rows(request, rows)
        simulator = self.simulator
        byte_count = len(rows) * simulator.get_state_bytes(request.feature_map)
        is_small = byte_count <= simulator.block_bytes and not simulator.is_lazy
        if not (is_small and isinstance(request, PairRequest)):
            return embedding
        row_count = max(len(rows), self.settings.expected_row_count)
        pair_count = len(rows) * (row_count + 1) // 2
        job = Job(request.feature_map, rows, row_count, pair_count, request.sensitivity)
        first, *fallbacks = self._list_executors(job, pair_count)
        if first.simulator is self.simulator and first.settings.store is None:
            with suppress(*[RowError] * len(fallbacks)):
                embedding.vectors = self._get_states(request, embedding)
        return embedding

    def run_pairs(
        self, request: PairRequest, left: Embedding, right: Embedding | None = None
    ) -> np.ndarray:
        self.plan_request(request, pair_count := count_pairs(left, right))
        sides = [left] if right is None else [left, right]
        if all(side.vectors is not None for side in sides):
            return self._compute_matrix(request, left, right)

        def run(executor: SimulatorExecutor) -> np.ndarray:
            if executor.simulator is self.simulator:
                return executor._load_matrix(request, *sides)
            return executor._load_matrix(request, *(replace(s, vectors=None) for s in sides))

        rows = np.concatenate([side.rows for side in sides])
        job = Job(request.feature_map, rows, len(rows), max(1, pair_count), request.sensitivity)
        return self._run_job(job, pair_count, run)

    def run_self_pairs(self, request: PairRequest, rows: Embedding) -> np.ndarray:
        self.plan_request(request, len(rows))
        blocks = partition_rows(len(rows), 1, _SELF_PAIR_ROWS)
        return np.concatenate([self._load_matrix(request, rows[b]).diagonal() for b in blocks])

    def run_bases(
        self, request: BasisRequest, rows: Embedding
    ) -> Iterator[tuple[slice, np.ndarray]]:
        blocks, shape = partition_records(request, len(rows)), request.record_shape
        self.plan_request(request, len(rows) * len(request.bases))
        job = Job(request.feature_map, rows.rows, len(rows), 0, request.sensitivity)
        (executor,) = self._list_executors(job, len(rows) * math.prod(shape), is_auto=False)
        for block in blocks:
            yield block, executor._load_records(request, rows[block], shape, self._compute_records)

    def run_expectations(self, request: BasisRequest, rows: Embedding) -> np.ndarray:
        self.plan_request(request, len(rows) * len(request.bases))
        shape = request.bases.shape[:2]

        def run(executor: SimulatorExecutor) -> np.ndarray:
            compute = executor._compute_expectations
            return executor._load_records(request, rows, shape, compute, "expectations")

        job = Job(request.feature_map, rows.rows, len(rows), 0, request.sensitivity)
        job = job._replace(is_sampled=self.settings.shots is not None)
        return self._run_job(job, len(rows) * math.prod(shape), run)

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

    @cached_property
    def _shot_seed(self) -> np.uint64:
        return np.uint64(derive_seed(self.settings.seed, "shots"))

    def _list_executors(self, job: Job, value_count: int, is_auto: bool = True) -> list[Self]:
        """Return a copy for each simulator to try, with the store only if that saves time."""
        settings, ranking = self.settings, [(self.simulator, math.inf)]
        if settings.device is None and is_auto and settings.simulator == "auto":
            ranking = rank_simulators(job, self.simulator)
        elif settings.device is None and settings.store and not self._approximation_key:
            ranking = [(self.simulator, StatevectorSimulator.estimate_seconds(job, math.inf))]
        executors = [copy.copy(self) for _ in ranking]
        min_seconds = MIN_STORED_CALL_SECONDS + MIN_STORED_VALUE_SECONDS * value_count
        for executor, (simulator, seconds) in zip(executors, ranking, strict=True):
            executor.simulator = simulator
            if settings.store and seconds * get_thread_count() < min_seconds:
                executor.settings = replace(settings, store=None)
        return executors

    def _run_job(self, job: Job, value_count: int, run: Callable[[Self], np.ndarray]) -> np.ndarray:
        """Return `run` of the fastest executor whose simulator refuses no row."""
        *executors, last = self._list_executors(job, value_count)
        for executor in executors:
            with suppress(RowError):
                return run(executor)
        return run(last)

    def _get_states(self, request: Request, rows: Embedding) -> States:
        states = rows.vectors if isinstance(request, PairRequest) else None
        if states is None:
            states = get_states(self.simulator, request, rows)
        if self.simulator.approximation_key is not None:
            _record_errors(request, self.simulator.get_state_errors(states))
        return states

    def _record_stored_errors(self, request: Request, rows: Embedding) -> None:
        """Report the error bound of rows whose values came from the store."""
        if self.settings.store is None or self._approximation_key is None:
            return

        def compute_errors(indices: np.ndarray) -> np.ndarray:
            missing = rows[indices]
            states = (self._get_states(request, b) for b in self._partition_rows(request, missing))
            return np.concatenate([*map(self.simulator.get_state_errors, states)])

        errors, collection = np.empty(len(rows)), self._get_collection(request, "records", "errors")
        load_cached_records(self.settings.store, collection, rows.ids, errors, compute_errors)
        _record_errors(request, errors)

    def _get_collection(self, request: Request, kind: str, *details: object) -> str:
        settings, shots = self.settings, self.settings.shots
        circuit = request.feature_map if settings.device is None else self.get_transpiled(request)
        if self._approximation_key is not None:
            details += (self._approximation_key, request.sensitivity)
        return f"{kind}/{compute_digest(circuit.key, shots, shots and settings.seed, *details)}"

    def _partition_rows(
        self, request: Request, rows: Embedding, copies: int = 1
    ) -> list[Embedding]:
        """Split rows into blocks of states, with a row for each thread if memory allows."""
        simulator = self.simulator
        row_bytes = copies * simulator.get_state_bytes(request.feature_map)
        thread_bytes = min(simulator.working_bytes // 2, get_thread_count() * row_bytes)
        budget = max(simulator.block_bytes // 4, thread_bytes)
        return [rows[block] for block in partition_rows(len(rows), row_bytes, budget)]

    def _load_matrix(
        self, request: PairRequest, left: Embedding, right: Embedding | None = None
    ) -> np.ndarray:
        """Return `_compute_matrix`, through the store if there is one."""
        if (store := self.settings.store) is None:
            return self._compute_matrix(request, left, right)
        collection = self._get_collection(request, "pairs", self.settings.shots and request.test)

        def load_tile(first: Embedding, second: Embedding | None) -> np.ndarray:
            def compute_missing(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
                is_symmetric = second is None and np.array_equal(rows, columns)
                other = None if is_symmetric else (second or first)[columns]
                return self._compute_matrix(request, first[rows], other)

            ids = first.ids, (second or first).ids
            return load_cached_pairs(store, collection, *ids, compute_missing)

        size = self.simulator.max_tile_rows
        matrix = _assemble_tiles(load_tile, left, right, size, size)
        if right is None:
            mirror_lower_triangle(matrix)
        for embedding in (left,) if right is None else (left, right):
            self._record_stored_errors(request, embedding)
        return matrix

    def _compute_matrix(
        self, request: PairRequest, left: Embedding, right: Embedding | None
    ) -> np.ndarray:
        """Hold as many states of the smaller side as fit, and prepare the other side in blocks."""
        simulator, size = self.simulator, self.simulator.max_tile_rows
        is_transposed = right is not None and right.vectors is None and len(right) > len(left)
        if right is not None and is_transposed:
            left, right = right, left
        compute_tile, column_count = partial(self._compute_tile, request), len(right or left)
        budget = max(simulator.working_bytes - 8 * len(left) * column_count, simulator.block_bytes)
        capacity = budget // simulator.get_state_bytes(request.feature_map)
        height = max(1, min(size, capacity // 8))
        width = max(1, capacity - height)
        if column_count + (right is not None) <= capacity:
            height, width = max(1, min(height, capacity - column_count)), column_count

        def attach_states(rows: Embedding) -> Embedding:
            return replace(rows, vectors=self._get_states(request, rows))

        def compute_held(first: Embedding, second: Embedding | None) -> np.ndarray:
            return _assemble_tiles(compute_tile, attach_states(first), second, size, size)

        matrix = _assemble_tiles(compute_held, left, right, height, width, attach_states)
        is_filled = simulator.fills_upper_triangle and len(left) <= min(size, width)
        if right is None and (self.settings.shots or not is_filled):
            mirror_lower_triangle(matrix)
        return np.ascontiguousarray(matrix.T) if is_transposed else matrix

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
        def compute_block(block: Embedding) -> np.ndarray:
            states, simulator = self._get_states(request, block), self.simulator
            if shots is None:
                return simulator.compute_expectations(states, bases)
            return simulator.sample_expectations(states, bases, block.ids, shots, self._shot_seed)

        bases, shots = request.bases, self.settings.shots
        blocks = self._partition_rows(request, rows, 1 if shots is None else 2 * len(bases))
        return np.concatenate([*map(compute_block, blocks)])


def _assemble_tiles(
    compute_tile: _TileFunction,
    left: Embedding,
    right: Embedding | None,
    height: int,
    width: int,
    prepare_columns: Callable[[Embedding], Embedding] = lambda columns: columns,
) -> np.ndarray:
    """Return a matrix, or with no `right` its lower triangle, by bands of `width` columns."""
    if len(right or left) <= width and (right is None or len(left) <= height):
        return compute_tile(left, None if right is None else prepare_columns(right))
    matrix = np.empty((len(left), len(right or left)))
    for columns in partition_rows(len(right or left), 1, width):
        band = prepare_columns((right or left)[columns])
        if right is None:
            matrix[columns, columns] = compute_tile(band, None)
        for start in range(columns.stop if right is None else 0, len(left), height):
            matrix[start : start + height, columns] = compute_tile(
                left[start : start + height], band
            )
        del band  # before the next band is prepared
    return matrix


def _record_errors(request: Request, state_errors: np.ndarray) -> None:
    record_cost(Cost(truncation_error=min(1.0, request.sensitivity * float(state_errors.max()))))
