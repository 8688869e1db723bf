"""The simulators that `simulator=` can name, and the selection of one by `simulator="auto"`."""

import math
from functools import cache
from pkgutil import resolve_name

from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.base import Job, Simulator
from qklab.simulation.mps.adjoint import AdjointMPSSimulator
from qklab.simulation.mps.simulator import MPSSimulator, TruncatingMPSSimulator
from qklab.simulation.statevector.simulator import StatevectorSimulator, fits_statevector
from qklab.utils.validation import check_choice

# "auto" selects the fastest. The GPU is asked last, since finding it takes seconds.
SIMULATORS = {
    "mps": "qklab.simulation.mps.simulator:MPSSimulator",
    "statevector": "qklab.simulation.statevector.simulator:StatevectorSimulator",
    "gpu": "qklab.simulation.gpu.simulator:GPUSimulator",
}
SIMULATOR_NAMES = ("auto", *SIMULATORS)
# No other simulator can save time on a job as short as this.
_MIN_SELECTION_SECONDS = 1e-3
# A wide circuit that is too entangled for matrix product states is refused above this time.
_MAX_FALLBACK_SECONDS = 600
# The time of a matrix and its gradient on statevectors, over that of the matrix.
_GRADIENT_TIME_RATIO = 4

_import_class = cache(resolve_name)


def select_simulator(setting: str | Simulator, circuit: KeyedCircuit) -> Simulator:
    """Return the simulator that `setting` denotes. For "auto", that defines the accuracy."""
    if isinstance(setting, Simulator):
        return setting
    check_choice("simulator", setting, SIMULATOR_NAMES)
    if setting == "auto":
        return StatevectorSimulator() if fits_statevector(circuit) else MPSSimulator()
    return _import_class(SIMULATORS[setting])()


def rank_simulators(
    job: Job, default: Simulator, needs_adjoint: bool = False
) -> list[tuple[Simulator, float]]:
    """Return the simulators that "auto" tries until one accepts all rows, with their times.

    Each is at least as accurate as `default`, which `select_simulator` has returned.
    """
    seconds = StatevectorSimulator.estimate_seconds(job, math.inf)
    if default.approximation_key is not None:
        fallback = [(StatevectorSimulator(), seconds)] * (seconds < _MAX_FALLBACK_SECONDS)
        return [(default, math.inf), *fallback]
    ranking = [(default, seconds)]
    is_short = seconds < _MIN_SELECTION_SECONDS and not job.is_sampled
    for reference in () if is_short else SIMULATORS.values():
        simulator_class = _import_class(reference)
        if needs_adjoint and not simulator_class.has_adjoint:
            continue
        if (seconds := simulator_class.estimate_seconds(job, ranking[0][1])) < ranking[0][1]:
            ranking.insert(0, (simulator_class.create_exact(), seconds))
    return ranking


def select_adjoint_simulator(setting: str | Simulator, job: Job) -> Simulator | None:
    """Return the simulator for the gradient of `job`, or `None` if `setting` has no such one."""
    simulator = select_simulator(setting, job.circuit)
    if setting == "auto":
        seconds = math.inf
        if simulator.has_adjoint:
            simulator, seconds = rank_simulators(job, simulator, needs_adjoint=True)[0]
        seconds *= _GRADIENT_TIME_RATIO
        if AdjointMPSSimulator.estimate_seconds(job, seconds) < seconds:
            return AdjointMPSSimulator()
    return simulator if simulator.has_adjoint else None


def allow_truncation(setting: str | Simulator, circuit: KeyedCircuit) -> str | Simulator:
    """Return `setting`; but where "auto" would refuse entangled rows, one that truncates them."""
    return setting if setting != "auto" or fits_statevector(circuit) else TruncatingMPSSimulator()
