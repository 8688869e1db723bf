"""The simulators that `simulator=` can name, and the selection of one by `simulator="auto"`."""

import math
from functools import cache
from pkgutil import resolve_name

from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.base import Job, Simulator
from qklab.simulation.mps.simulator import MPSSimulator, TruncatingMPSSimulator
from qklab.simulation.statevector.simulator import StatevectorSimulator, fits_statevector
from qklab.utils.validation import check_choice

SIMULATORS = {
    "gpu": "qklab.simulation.gpu.simulator:GPUSimulator",
    "mps": "qklab.simulation.mps.simulator:MPSSimulator",
    "statevector": "qklab.simulation.statevector.simulator:StatevectorSimulator",
}
SIMULATOR_NAMES = ("auto", *SIMULATORS)
# No other simulator can save time on a job as short as this.
_MIN_SELECTION_SECONDS = 1e-3
# A wide circuit that is too entangled for matrix product states is refused above this time.
_MAX_FALLBACK_SECONDS = 600

_import_class = cache(resolve_name)


def select_simulator(setting: str | Simulator, circuit: KeyedCircuit, row_count: int) -> Simulator:
    """Return the simulator that `setting` denotes. For "auto", that defines the accuracy."""
    if isinstance(setting, Simulator):
        return setting
    check_choice("simulator", setting, SIMULATOR_NAMES)
    if setting == "auto":
        return StatevectorSimulator() if fits_statevector(circuit) else MPSSimulator()
    return _import_class(SIMULATORS[setting])()


def rank_simulators(job: Job, default: Simulator) -> list[tuple[Simulator, float]]:
    """Return the simulators that "auto" tries until one accepts all rows, with their times.

    Each is at least as accurate as `default`, which `select_simulator` has returned.
    """
    seconds = StatevectorSimulator.estimate_seconds(job, math.inf)
    if default.approximation_key is not None:
        fallback = [(StatevectorSimulator(), seconds)] * (seconds < _MAX_FALLBACK_SECONDS)
        return [(default, math.inf), *fallback]
    ranking = [(default, seconds)]
    for reference in SIMULATORS.values() if seconds > _MIN_SELECTION_SECONDS else ():
        simulator_class = _import_class(reference)
        if (seconds := simulator_class.estimate_seconds(job, ranking[0][1])) < ranking[0][1]:
            ranking.insert(0, (simulator_class.create_exact(), seconds))
    return ranking


def allow_truncation(setting: str | Simulator, circuit: KeyedCircuit) -> str | Simulator:
    """Return `setting`; but where "auto" would refuse entangled rows, one that truncates them."""
    return setting if setting != "auto" or fits_statevector(circuit) else TruncatingMPSSimulator()
