"""The one place that decides which executor runs a request."""

from contextlib import suppress

from qklab.circuits.evolution import MAX_EXACT_EVOLUTION_QUBITS, is_approximate_evolution
from qklab.circuits.normalization import is_normalization_disabled, iterate_operations
from qklab.devices.submission import has_counts
from qklab.execution.base import ExecutionSettings, Executor
from qklab.execution.device import DeviceExecutor
from qklab.execution.estimation import CostEstimator
from qklab.execution.packing import create_noise_simulator
from qklab.execution.requests import Request
from qklab.execution.simulator import SimulatorExecutor
from qklab.simulation.base import UnsupportedError
from qklab.simulation.registry import select_simulator
from qklab.simulation.statevector.simulator import StatevectorSimulator
from qklab.utils.context import is_dry_run


def create_executor(settings: ExecutionSettings, request: Request | None = None) -> Executor:
    """Return the executor for `request`, or with none, for `run_circuit` and `run_circuits`.

    A known noise model is simulated once a row, unless a shot budget counts the real jobs or
    the store holds such jobs' counts.
    """
    if settings.device is None:
        if request is None:
            return SimulatorExecutor(settings, StatevectorSimulator())
        row_count = settings.expected_row_count
        simulator = select_simulator(settings.simulator, request.feature_map, row_count)
        return SimulatorExecutor(settings, simulator)
    executor = DeviceExecutor(settings)
    if request is None:
        return executor
    _check_evolution_gates(request)
    if settings.device.shot_budget is None and settings.device.provider.has_noise_model:
        transpiled = executor.get_transpiled(request)
        if not has_counts(transpiled, executor.shots, settings.seed, settings.store):
            with suppress(UnsupportedError):
                return SimulatorExecutor(settings, create_noise_simulator(transpiled, request))
    return executor


def get_active_executor(executor: Executor) -> Executor:
    """Return `executor`, or inside a dry run, its `CostEstimator`."""
    return CostEstimator(executor) if is_dry_run() else executor


def _check_evolution_gates(request: Request) -> None:
    circuit = request.feature_map.circuit
    if is_normalization_disabled(circuit):
        return
    if any(map(is_approximate_evolution, iterate_operations(circuit))):
        raise ValueError(
            "feature_map holds a PauliEvolutionGate of non-commuting terms on more than "
            f"{MAX_EXACT_EVOLUTION_QUBITS} qubits, which a backend can only approximate. Pass "
            "feature_map.decompose('PauliEvolution') to use its product formula on every path, or "
            'set feature_map.metadata = {"normalize": False} to reuse counts from qklab 0.1.'
        )
