"""Refusals that keep counts of store format 1 from being measured again under other defaults."""

from dataclasses import replace

from qiskit.exceptions import QiskitError

from qklab.circuits.keys import KeyedCircuit, compute_circuit_key
from qklab.circuits.normalization import remove_barriers
from qklab.devices.submission import has_format_1_counts
from qklab.devices.transpilation import TranspiledCircuit
from qklab.execution.base import ExecutionSettings
from qklab.execution.requests import Request


def check_stored_counts(
    request: Request, settings: ExecutionSettings, reuse_setting: str, new_setting: str
) -> None:
    """Raise if the store has format 1 counts of `request`, which only `reuse_setting` finds."""
    if settings.device is None or settings.store is None or settings.shots is None:
        return
    if (circuit := request.feature_map.format_1_circuit) is not None:
        request = replace(request, feature_map=KeyedCircuit(circuit))
    try:
        transpiled = TranspiledCircuit(request.build_circuit(), settings.device)
    except (QiskitError, AttributeError, KeyError, TypeError):  # nor could release 0.1 build it
        return
    if has_format_1_counts(transpiled, settings.shots, settings.seed, settings.store):
        raise ValueError(
            "The store holds counts of this circuit from qklab 0.1, which the current defaults "
            f"would not find. Use {reuse_setting} to reuse them, or {new_setting} to measure "
            "again. No shot was spent."
        )


def check_rewritten_feature_map(request: Request, settings: ExecutionSettings) -> None:
    """Release 0.1 removed a feature map's barriers, and ran all else as it was written."""
    circuit = request.feature_map.format_1_circuit
    if settings.store is None or circuit is None:
        return
    if (key := compute_circuit_key(circuit)) != request.feature_map.key:
        setting = 'feature_map.metadata = {"normalize": False}'
        if key == compute_circuit_key(remove_barriers(request.feature_map.circuit)):
            setting = "the feature_map without its barriers"
        check_stored_counts(request, settings, setting, "another random_state")
