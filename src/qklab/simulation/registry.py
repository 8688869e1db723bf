"""The simulators that `simulator=` can name."""

from functools import cache
from pkgutil import resolve_name

from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.base import Simulator
from qklab.simulation.mps.simulator import TruncatingMPSSimulator
from qklab.simulation.statevector.simulator import StatevectorSimulator
from qklab.utils.validation import check_choice

# In order of preference: "auto" selects the first that is suitable, or else the last.
SIMULATORS = {
    "gpu": "qklab.simulation.gpu.simulator:GPUSimulator",
    "statevector": "qklab.simulation.statevector.simulator:StatevectorSimulator",
    "mps": "qklab.simulation.mps.simulator:MPSSimulator",
}

SIMULATOR_NAMES = ("auto", *SIMULATORS)

_import_class = cache(resolve_name)


def select_simulator(setting: str | Simulator, circuit: KeyedCircuit, row_count: int) -> Simulator:
    """Return the simulator that a kernel's `simulator` argument denotes for this circuit."""
    if isinstance(setting, Simulator):
        return setting
    check_choice("simulator", setting, SIMULATOR_NAMES)
    for reference in SIMULATORS.values() if setting == "auto" else [SIMULATORS[setting]]:
        simulator_class = _import_class(reference)
        if simulator_class.is_suitable(circuit, row_count):
            break
    return simulator_class()


def allow_truncation(setting: str | Simulator, circuit: KeyedCircuit) -> str | Simulator:
    """Return `setting`; but where "auto" would refuse entangled rows, one that truncates them."""
    if setting != "auto" or StatevectorSimulator.is_suitable(circuit, 1):
        return setting
    return TruncatingMPSSimulator()
