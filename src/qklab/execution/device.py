"""The executor that submits real circuits to a backend."""

from collections.abc import Iterator, Sequence

import numpy as np
from qiskit.circuit import QuantumCircuit
from scipy.sparse import csr_array

from qklab.devices.measurement import Measurement, Purpose
from qklab.devices.submission import sample_counts
from qklab.devices.transpilation import TranspiledCircuit
from qklab.execution.base import ExecutionSettings, Executor, partition_records
from qklab.execution.migrations import select_stored_setup
from qklab.execution.requests import (
    BasisRequest,
    Embedding,
    PairRequest,
    Request,
    count_pairs,
    list_pairs,
)
from qklab.storage.counts import Counts
from qklab.utils.memory import require_memory

_BYTES_PER_CIRCUIT = 200
_MAX_SPARSE_CLBITS = 62


class DeviceExecutor(Executor):
    """Runs every circuit on `settings.device`, under its budget and through its store."""

    def __init__(self, settings: ExecutionSettings) -> None:
        super().__init__(settings)
        assert settings.device is not None and settings.shots is not None
        self.device, self.shots = settings.device, settings.shots

    def run_pairs(
        self, request: PairRequest, left: Embedding, right: Embedding | None = None
    ) -> np.ndarray:
        _require_listing(request, count_pairs(left, right))
        counts = self._sample_request(request, request.list_values(left, right))
        matrix = np.zeros((len(left), len(left if right is None else right)))
        matrix[list_pairs(left, right)] = counts.count_zeros()
        return matrix + matrix.T if right is None else matrix

    def run_self_pairs(self, request: PairRequest, rows: Embedding) -> np.ndarray:
        counts = self._sample_request(request, np.hstack([rows.rows, rows.rows]))
        return counts.count_zeros().astype(float)

    def run_bases(
        self, request: BasisRequest, rows: Embedding
    ) -> Iterator[tuple[slice, np.ndarray]]:
        blocks, n_bases = partition_records(request, len(rows)), len(request.bases)
        _require_listing(request, len(rows) * len(request.bases))
        counts = self._sample_request(request, request.list_values(rows)).to_sparse()
        for block in blocks:
            records = counts[block.start * n_bases : block.stop * n_bases].astype(float)
            yield block, records.toarray().reshape(-1, *request.record_shape)

    def run_expectations(self, request: BasisRequest, rows: Embedding) -> np.ndarray:
        _require_listing(request, len(rows) * len(request.bases))
        counts = self._sample_request(request, request.list_values(rows))
        return counts.sum_signs().reshape(len(rows), len(request.bases), -1) / self.shots

    def run_circuit(self, circuit: QuantumCircuit, values: np.ndarray | None = None) -> csr_array:
        rows = np.empty((1, 0)) if values is None else np.asarray(values, float)
        transpiled = TranspiledCircuit(circuit, self.device)
        return sample_counts(
            [self._create_measurement(transpiled, rows, self.settings.seed)]
        ).to_sparse()

    def run_circuits(self, circuits: Sequence[QuantumCircuit], seeds: Sequence[int]) -> csr_array:
        transpiled = [TranspiledCircuit(circuit, self.device) for circuit in circuits]
        keys = [(circuit.key, int(seed)) for circuit, seed in zip(transpiled, seeds, strict=True)]
        measurements = {
            key: self._create_measurement(circuit, np.empty((1, 0)), key[1])
            for key, circuit in dict(zip(keys, transpiled, strict=True)).items()
        }
        return sample_counts([measurements[key] for key in keys]).to_sparse()

    def _sample_request(self, request: Request, values: np.ndarray) -> Counts:
        purpose = Purpose(getattr(request, "test", "basis"), request.feature_map.circuit)
        transpiled = self.get_transpiled(request)
        return sample_counts(
            [self._create_measurement(transpiled, values, self.settings.seed, purpose)]
        )

    def _create_measurement(
        self,
        transpiled: TranspiledCircuit,
        values: np.ndarray,
        seed: int,
        purpose: Purpose | None = None,
    ) -> Measurement:
        if purpose is None and (clbit_count := transpiled.circuit.num_clbits) > _MAX_SPARSE_CLBITS:
            raise ValueError(f"A circuit may have {_MAX_SPARSE_CLBITS} clbits, not {clbit_count}.")
        setup = self.shots, seed, self.settings.store
        return Measurement(
            select_stored_setup(transpiled, *setup), values, *setup, purpose or Purpose()
        )


def _require_listing(request: Request, circuit_count: int) -> None:
    require_memory(
        circuit_count * (_BYTES_PER_CIRCUIT + 64 * request.feature_map.circuit.num_parameters),
        f"Listing {circuit_count:,} circuits",
        "Use fewer rows, RandomizedKernel or VariableSubsampling.",
    )
