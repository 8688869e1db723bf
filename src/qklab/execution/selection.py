"""The one place that decides which executor runs a request."""

from contextlib import suppress
from typing import cast

from qklab.circuits.evolution import MAX_EXACT_EVOLUTION_QUBITS, is_approximate_evolution
from qklab.circuits.normalization import iterate_operations
from qklab.devices.providers.local import LocalProvider
from qklab.devices.transpilation import TranspiledCircuit
from qklab.execution.base import ExecutionSettings, Executor
from qklab.execution.device import DeviceExecutor
from qklab.execution.estimation import CostEstimator
from qklab.execution.migrations import has_stored_jobs
from qklab.execution.requests import Request
from qklab.execution.simulator import SimulatorExecutor
from qklab.simulation.base import Simulator, UnsupportedError
from qklab.simulation.noise.circuit import NoisyCircuit
from qklab.simulation.noise.simulator import DensityMatrixSimulator
from qklab.simulation.registry import select_simulator
from qklab.simulation.statevector.simulator import StatevectorSimulator
from qklab.utils.cache import get_cached
from qklab.utils.context import is_dry_run


def create_executor(settings: ExecutionSettings, request: Request | None = None) -> Executor:
    """Return the executor for `request`, or with none, for `run_circuit` and `run_circuits`.

    A known noise model is simulated once a row, unless a shot budget counts the real jobs or
    the store holds such jobs' counts.
    """
    if settings.device is None:
        if request is None:
            return SimulatorExecutor(settings, StatevectorSimulator())
        simulator = select_simulator(settings.simulator, request.feature_map)
        return SimulatorExecutor(settings, simulator)
    executor = DeviceExecutor(settings)
    if request is None:
        return executor
    _check_evolution_gates(request, settings)
    if settings.device.shot_budget is None and settings.device.provider.has_noise_model:
        transpiled = executor.get_transpiled(request)
        ledger = transpiled.open_ledger(executor.shots, settings.seed, settings.store)
        if ledger is None or not ledger.list_job_blocks():
            with suppress(UnsupportedError):
                key = "noise", transpiled.key
                noisy = get_cached(key, lambda: _create_noise_simulator(transpiled, request))
                return SimulatorExecutor(settings, noisy)
    return executor


def get_active_executor(executor: Executor) -> Executor:
    """Return `executor`, or in a dry run a simulator's stand-in. A device's jobs are planned."""
    is_replaced = is_dry_run() and isinstance(executor, SimulatorExecutor)
    return CostEstimator(executor.settings) if is_replaced else executor


def _create_noise_simulator(transpiled: TranspiledCircuit, request: Request) -> Simulator:
    provider, circuits = cast(LocalProvider, transpiled.device.provider), []
    columns = transpiled.circuit.parameters, request.feature_map.circuit.num_parameters
    for part in [transpiled] if transpiled.device.packing == 1 else transpiled.split_registers():
        if (template := part.template) is None:
            raise UnsupportedError("a circuit that exists only once it is bound")
        circuits.append(NoisyCircuit(template, provider.get_noise_model([template]), *columns))
    return DensityMatrixSimulator(circuits, getattr(request, "test", None))


def _check_evolution_gates(request: Request, settings: ExecutionSettings) -> None:
    operations = iterate_operations(request.feature_map.circuit)
    if any(map(is_approximate_evolution, operations)) and not has_stored_jobs(request, settings):
        raise ValueError(
            "feature_map holds a PauliEvolutionGate of non-commuting terms on more than "
            f"{MAX_EXACT_EVOLUTION_QUBITS} qubits, which a backend can only approximate. Pass "
            "feature_map.decompose('PauliEvolution') to use its product formula on every path."
        )
