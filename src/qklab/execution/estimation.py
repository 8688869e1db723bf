"""The executor of a dry run, which records what another executor would spend."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from qiskit.circuit import QuantumCircuit
from scipy.sparse import csr_array

from qklab.execution.base import Executor, partition_records
from qklab.execution.requests import BasisRequest, Embedding, PairRequest, Request, count_pairs
from qklab.utils.context import get_context
from qklab.utils.cost import Cost, metered, record_cost


class CostEstimator(Executor):
    """Answers from a device's stored counts where these are complete, else with placeholders.

    Real answers keep the estimate of a finished or partly finished run exact, since the requests
    that follow may depend on them.
    """

    def __init__(self, executor: Executor) -> None:
        super().__init__(executor.settings)
        self.executor, self.shots = executor, float(executor.settings.shots or 1)

    def run_pairs(
        self, request: PairRequest, left: Embedding, right: Embedding | None = None
    ) -> np.ndarray:
        pair_count = count_pairs(left, right)
        if self.plan_request(request, pair_count, lambda: request.list_values(left, right)):
            with metered(isolated=True):
                return self.executor.run_pairs(request, left, right)
        return np.zeros((len(left), len(left if right is None else right)))

    def run_self_pairs(self, request: PairRequest, rows: Embedding) -> np.ndarray:
        if self.plan_request(request, len(rows), lambda: np.hstack([rows.rows, rows.rows])):
            with metered(isolated=True):
                return self.executor.run_self_pairs(request, rows)
        return np.full(len(rows), self.shots)

    def run_bases(
        self, request: BasisRequest, rows: Embedding
    ) -> Iterator[tuple[slice, np.ndarray]]:
        blocks = partition_records(request, len(rows))
        if self._plan_bases(request, rows):
            with metered(isolated=True):
                return iter(list(self.executor.run_bases(request, rows)))
        shape = request.record_shape
        return ((b, np.full((b.stop - b.start, *shape), self.shots / shape[1])) for b in blocks)

    def run_expectations(self, request: BasisRequest, rows: Embedding) -> np.ndarray:
        if self._plan_bases(request, rows):
            with metered(isolated=True):
                return self.executor.run_expectations(request, rows)
        # Distinct values, so that no estimator meets a kernel of rank zero.
        return np.random.default_rng(0).uniform(-1, 1, (len(rows), *request.bases.shape[:2]))

    def run_circuit(self, circuit: QuantumCircuit, values: np.ndarray | None = None) -> csr_array:
        if self.settings.device is not None:  # `devices.submission` plans instead of submitting
            return self.executor.run_circuit(circuit, values)
        return self._plan_circuits(1 if values is None else len(values), circuit.num_clbits)

    def run_circuits(self, circuits: Sequence[QuantumCircuit], seeds: Sequence[int]) -> csr_array:
        if self.settings.device is not None:
            return self.executor.run_circuits(circuits, seeds)
        return self._plan_circuits(len(circuits), circuits[0].num_clbits)

    def plan_request(
        self, request: Request, circuit_count: int, list_values: Callable[[], np.ndarray]
    ) -> bool:
        is_stored = self.executor.plan_request(request, circuit_count, list_values)
        if not is_stored:
            _mark_placeholders()
        return is_stored

    def _plan_bases(self, request: BasisRequest, rows: Embedding) -> bool:
        circuit_count = len(rows) * len(request.bases)
        return self.plan_request(request, circuit_count, lambda: request.list_values(rows))

    def _plan_circuits(self, count: int, clbit_count: int) -> csr_array:
        record_cost(Cost(count, count * (self.settings.shots or 0)))
        _mark_placeholders()
        zero_outcomes = np.full(count, self.shots), np.zeros(count, int), np.arange(count + 1)
        return csr_array(zero_outcomes, shape=(count, 2**clbit_count))


def _mark_placeholders() -> None:
    plan = get_context().plan
    assert plan is not None
    plan.has_placeholders = True
