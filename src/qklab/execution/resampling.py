"""A parametric bootstrap: an executor that redraws the shots of another executor's answers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from qiskit.circuit import QuantumCircuit
from scipy.sparse import csr_array

from qklab.execution.base import Executor
from qklab.execution.requests import BasisRequest, Embedding, PairRequest, Request
from qklab.execution.selection import get_active_executor
from qklab.simulation.base import sum_signs

# Up to this width whole outcomes are redrawn, which keeps the correlations between qubits.
_MAX_JOINT_QUBITS = 12


def smooth_frequencies(counts: np.ndarray, shots: int) -> np.ndarray:
    """Return the Agresti–Coull estimate, whose variance is not zero at a count of 0 or `shots`."""
    return (counts + 2) / (shots + 4)


class ResamplingExecutor(Executor):
    """Measures each request once, and answers every call with new shots from its frequencies."""

    def __init__(self, executor: Executor, seed: int) -> None:
        super().__init__(executor.settings)
        assert executor.settings.shots is not None
        self.executor, self.shots = get_active_executor(executor), executor.settings.shots
        self.rng = np.random.default_rng(seed)
        self._answers: dict[tuple, Any] = {}

    def run_pairs(
        self, request: PairRequest, left: Embedding, right: Embedding | None = None
    ) -> np.ndarray:
        counts = self._measure_once("run_pairs", request, left, right)
        if right is not None:
            return self._redraw(counts)
        lower = np.tril(self._redraw(np.tril(counts, -1)), -1)
        return lower + lower.T

    def run_self_pairs(self, request: PairRequest, rows: Embedding) -> np.ndarray:
        return self._redraw(self._measure_once("run_self_pairs", request, rows))

    def run_bases(
        self, request: BasisRequest, rows: Embedding
    ) -> Iterator[tuple[slice, np.ndarray]]:
        for block, records in self._measure_once("run_bases", request, rows):
            frequencies = records / records.sum(axis=-1, keepdims=True)
            yield block, self.rng.multinomial(self.shots, frequencies).astype(float)

    def run_expectations(self, request: BasisRequest, rows: Embedding) -> np.ndarray:
        if request.feature_map.n_qubits <= _MAX_JOINT_QUBITS:
            sums = [sum_signs(records) for _, records in self.run_bases(request, rows)]
            return np.concatenate(sums) / self.shots
        expectations = self._measure_once("run_expectations", request, rows)
        return 2 * self._redraw((1 + expectations) / 2 * self.shots) / self.shots - 1

    def run_circuit(self, circuit: QuantumCircuit, values: np.ndarray | None = None) -> csr_array:
        return self.executor.run_circuit(circuit, values)

    def run_circuits(self, circuits: Sequence[QuantumCircuit], seeds: Sequence[int]) -> csr_array:
        return self.executor.run_circuits(circuits, seeds)

    def _measure_once(self, method: str, request: Request, *embeddings: Embedding | None) -> Any:
        key = method, request.feature_map.key, *(e and e.ids.tobytes() for e in embeddings)
        if key not in self._answers:
            answer = getattr(self.executor, method)(request, *embeddings)
            self._answers[key] = list(answer) if isinstance(answer, Iterator) else answer
        return self._answers[key]

    def _redraw(self, counts: np.ndarray) -> np.ndarray:
        return self.rng.binomial(self.shots, smooth_frequencies(counts, self.shots)).astype(float)
