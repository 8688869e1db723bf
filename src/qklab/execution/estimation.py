"""The executor that replaces a simulator in a dry run."""

from collections.abc import Iterator, Sequence

import numpy as np
from qiskit.circuit import QuantumCircuit
from scipy.sparse import csr_array

from qklab.execution.base import Executor, partition_records
from qklab.execution.requests import BasisRequest, Embedding, PairRequest, count_pairs
from qklab.utils.context import mark_placeholders
from qklab.utils.cost import Cost, record_cost


class CostEstimator(Executor):
    """Records each request's cost, and answers it with placeholders."""

    def run_pairs(
        self, request: PairRequest, left: Embedding, right: Embedding | None = None
    ) -> np.ndarray:
        self.plan_request(request, count_pairs(left, right))
        return self._fill_placeholders((len(left), len(left if right is None else right)), 0)

    def run_self_pairs(self, request: PairRequest, rows: Embedding) -> np.ndarray:
        self.plan_request(request, len(rows))
        return self._fill_placeholders((len(rows),), 1)

    def run_bases(
        self, request: BasisRequest, rows: Embedding
    ) -> Iterator[tuple[slice, np.ndarray]]:
        blocks, shape = partition_records(request, len(rows)), request.record_shape
        self.plan_request(request, len(rows) * len(request.bases))
        for block in blocks:
            yield block, self._fill_placeholders((block.stop - block.start, *shape), 1 / shape[1])

    def run_expectations(self, request: BasisRequest, rows: Embedding) -> np.ndarray:
        self.plan_request(request, len(rows) * len(request.bases))
        mark_placeholders()
        # Distinct values, so that no estimator meets a kernel of rank zero.
        return np.random.default_rng(0).uniform(-1, 1, (len(rows), *request.bases.shape[:2]))

    def run_circuit(self, circuit: QuantumCircuit, values: np.ndarray | None = None) -> csr_array:
        return self.run_circuits([circuit] * (1 if values is None else len(values)), [])

    def run_circuits(self, circuits: Sequence[QuantumCircuit], seeds: Sequence[int]) -> csr_array:
        count = len(circuits)
        record_cost(Cost(count, count * (self.settings.shots or 0)))
        entries = self._fill_placeholders((count,), 1), np.zeros(count, int), np.arange(count + 1)
        return csr_array(entries, shape=(count, 2 ** circuits[0].num_clbits))

    def _fill_placeholders(self, shape: tuple[int, ...], probability: float) -> np.ndarray:
        mark_placeholders()
        return np.full(shape, float(probability * (self.settings.shots or 1)))
