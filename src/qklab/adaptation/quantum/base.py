"""The base class of the quantum TCAs, and the executors of every quantum estimator here."""

from functools import partial
from typing import Any

import numpy as np

from qklab.adaptation.design import Design, build_dense_design, compute_linear_kernel
from qklab.adaptation.tca import TCA
from qklab.devices.device import BackendEstimator, as_device
from qklab.execution.base import ExecutionSettings, Executor
from qklab.execution.selection import create_executor, get_active_executor
from qklab.execution.simulator import SimulatorExecutor
from qklab.simulation.statevector.simulator import StatevectorSimulator
from qklab.utils.context import has_placeholders
from qklab.utils.memory import require_memory


def is_sampling(backend: Any) -> bool:
    """Return whether `backend` gives counts, unlike the emulator (`None`) and "statevector"."""
    if backend is None or (isinstance(backend, str) and backend == "statevector"):
        return False
    return as_device(backend) is not None


def create_circuit_executor(backend: Any, shots: int | None, seed: int) -> Executor:
    """Return the executor that runs measured circuits on `backend`."""
    device = as_device(backend) if is_sampling(backend) else None
    return get_active_executor(create_executor(ExecutionSettings(shots, device, seed=seed)))


def create_emulator(shots: int | None = None, seed: int = 0) -> SimulatorExecutor:
    """Return the executor that gives statevectors, and samples closed-form distributions."""
    return SimulatorExecutor(ExecutionSettings(shots, seed=seed), StatevectorSimulator())


def sample_expectations(
    expectations: np.ndarray, ids: np.ndarray, shots: int, seed: int
) -> np.ndarray:
    """Estimate `expectations` of ±1 measurements. Each one's shots depend on its id and `seed`."""
    zero = np.clip((1 + expectations.ravel()) / 2, 0, 1)
    distributions = np.column_stack([zero, 1 - zero])
    counts = create_emulator(shots, seed).sample_distributions(distributions, ids.ravel())
    return (2 * counts[:, 0] / shots - 1).reshape(expectations.shape)


class QuantumTCA(TCA, BackendEstimator):
    """A `TCA` whose circuits act on the whole kernel matrix, with one amplitude for each row."""

    n_landmarks = None

    def _check_parameters(self, row_count: int, column_count: int) -> None:
        is_sampling(self.backend)  # Raises for a value that is not a backend.
        size = row_count + column_count * (self.kernel == "primal")
        require_memory(
            10 * 8 * size**2,
            f"The quantum state of {row_count:,} rows",
            "Fit on a subsample and transform the rest, or use TCA.",
        )
        super()._check_parameters(row_count, column_count)

    def _build_design(self, X: np.ndarray, seed: int) -> Design:
        if self.kernel == "linear":
            return build_dense_design(partial(compute_linear_kernel, Y=X.copy()), X @ X.T)
        design = super()._build_design(X, seed)
        if isinstance(self.kernel, str) or not has_placeholders():
            return design
        # No clock resolves the placeholder matrix's equal eigenvalues, so the dry run sizes its
        # circuits for a spectrum that decays.
        spectrum = np.geomspace(1, 0.7 ** min(len(X), 4 * self.n_components), self.n_components + 1)
        matrix = np.diag(np.pad(spectrum, (0, len(X) - len(spectrum))))
        return build_dense_design(design.compute_features, matrix)
