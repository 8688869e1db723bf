"""The one interpretation of the `backend` and `shots` of the quantum estimators here."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from qklab.devices.device import Device, as_device
from qklab.execution.base import ExecutionSettings, Executor
from qklab.execution.selection import create_executor, get_active_executor
from qklab.execution.simulator import SimulatorExecutor
from qklab.utils.validation import check_count


@dataclass(frozen=True)
class Runner:
    """Closed forms if `is_emulated`; otherwise circuits, on `device` or else on statevectors."""

    shots: int | None = None
    device: Device | None = None
    is_emulated: bool = True

    @classmethod
    def create(cls, backend: Any, shots: Any, device_shots: int | None = None) -> Self:
        """Check an estimator's parameters. `device_shots` is the default of `shots` on a device."""
        if shots is not None:
            check_count("shots", shots)
        if backend is None or (isinstance(backend, str) and backend == "statevector"):
            return cls(shots, None, backend is None)
        return cls(shots or device_shots, as_device(backend), False)

    def create_executor(self, seed: int) -> Executor:
        """Return the executor of measured circuits."""
        settings = ExecutionSettings(self.shots, self.device, seed=seed)
        return get_active_executor(create_executor(settings))

    def sample_expectations(self, exact: np.ndarray, ids: np.ndarray, seed: int) -> np.ndarray:
        """Emulate ±1 measurements of means `exact`. Their shots depend on `ids` and `seed`."""
        assert self.shots is not None
        zero = np.clip((1 + exact.ravel()) / 2, 0, 1)
        distributions = np.column_stack([zero, 1 - zero])
        counts = create_emulator(self.shots, seed).sample_distributions(distributions, ids.ravel())
        return (2 * counts[:, 0] / self.shots - 1).reshape(exact.shape)

    def compute_expectations(self, counts: Any) -> np.ndarray:
        """Return P(0) − P(1) for an executor's results of shape (circuit, 2)."""
        return counts @ np.array([1, -1]) / (self.shots or 1)


def create_emulator(shots: int | None = None, seed: int = 0) -> SimulatorExecutor:
    """Return the executor that gives statevectors, and samples closed-form distributions."""
    return cast(SimulatorExecutor, create_executor(ExecutionSettings(shots, seed=seed)))
