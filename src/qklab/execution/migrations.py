"""Counts that releases 0.1 and 0.2 stored under other keys or defaults, so none is paid twice."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.exceptions import QiskitError

from qklab.circuits.keys import KeyedCircuit, compute_circuit_key
from qklab.devices.device import Device
from qklab.devices.providers.base import is_instance
from qklab.devices.providers.ibm import IBMProvider
from qklab.devices.providers.local import SIMULATOR_CLASSES, LocalProvider
from qklab.devices.transpilation import TranspiledCircuit
from qklab.execution.base import ExecutionSettings
from qklab.execution.requests import Request
from qklab.storage.store import Arrays, Store, read_block
from qklab.utils.context import get_context
from qklab.utils.hashing import compute_digest, compute_row_ids
from qklab.utils.seeds import derive_seed


def select_stored_setup(
    transpiled: TranspiledCircuit, shots: int, seed: int, store: Store | None
) -> TranspiledCircuit:
    """Return `transpiled` with the key and the options under which the store has its jobs."""
    if (ledger := transpiled.open_ledger(shots, seed, store)) is None or ledger.list_job_blocks():
        return transpiled
    plan, untwirled = get_context().plan or get_context().checked_plan, transpiled
    if isinstance(transpiled.device.provider, IBMProvider):  # twirling was off by default
        untwirled = transpiled.replace(options=transpiled.device.sampler_options or {})
    for former, is_format_1_key in _iterate_former_setups(transpiled, untwirled, ledger.store):
        jobs = _read_jobs(former, shots, seed, store)
        if any(map(_is_format_1, jobs) if is_format_1_key else jobs):
            if plan is not None and former.options != transpiled.options:
                plan.is_untwirled = True  # the model's other circuits get the same noise
            return former
    return untwirled if plan is not None and plan.is_untwirled else transpiled


def _iterate_former_setups(
    transpiled: TranspiledCircuit, untwirled: TranspiledCircuit, store: Store
) -> Iterator[tuple[TranspiledCircuit, bool]]:
    """Yield the circuit under each former key, and whether only jobs of format 1 count for it."""
    device, provider = transpiled.device, transpiled.device.provider
    yield untwirled, False
    circuit_key = compute_circuit_key(
        transpiled.circuit
    )  # names a gate with no definition by class
    for setup in (transpiled, untwirled) if circuit_key != transpiled.circuit_key else ():
        yield setup.replace(stored_key=setup.replace(circuit_key=circuit_key).key), False
    if provider.is_remote and any(is_instance(device.backend, *kind) for kind in SIMULATOR_CLASSES):
        local = LocalProvider(device.backend)  # a subclass that overrides `run` was local
        former = transpiled.replace(
            circuit_key=circuit_key, reference=local.get_reference(), options={}
        )
        yield transpiled.replace(stored_key=former.compute_key(local)), False
    if device.packing == 1 and not provider.select_keyed_options(untwirled.options):
        backend_key = transpiled.reference.format_1_key
        if not backend_key and store.has_format_1:
            backend_key = provider.compute_format_1_key()
        yield (
            untwirled.replace(
                stored_key=compute_digest(circuit_key, backend_key, transpiled.layout)
            ),
            True,
        )


def _read_jobs(
    transpiled: TranspiledCircuit, shots: int, seed: int, store: Store | None
) -> Iterator[Arrays]:
    ledger = transpiled.open_ledger(shots, seed, store)
    return filter(None, map(read_block, ledger.list_job_blocks() if ledger else ()))


def _is_format_1(block: Arrays) -> bool:
    return "format" not in block


def _read_circuit_jobs(
    build_circuit: Callable[[], QuantumCircuit], settings: ExecutionSettings
) -> Iterator[Arrays]:
    """Return the stored jobs of a circuit, for any parameter values."""
    device, shots = settings.device, settings.shots
    if device is None or shots is None or device.resolve_store(settings.store) is None:
        return iter(())
    try:
        transpiled = TranspiledCircuit(build_circuit(), device)
    except (QiskitError, AttributeError, KeyError, TypeError):  # nor could any release build it
        return iter(())
    arguments = shots, settings.seed, settings.store
    return _read_jobs(select_stored_setup(transpiled, *arguments), *arguments)


def _get_format_1_request(request: Request) -> Request:
    circuit = request.feature_map.format_1_circuit
    return request if circuit is None else replace(request, feature_map=KeyedCircuit(circuit))


def has_stored_jobs(request: Request, settings: ExecutionSettings) -> bool:
    """Return whether the store has jobs of `request`, with its feature map as it was written."""
    return any(_read_circuit_jobs(_get_format_1_request(request).build_circuit, settings))


def find_stored_feature_map(request: Request, settings: ExecutionSettings) -> KeyedCircuit | None:
    """Return the feature map as it was written, if the store has jobs only of that form.

    Release 0.1 removed a feature map's barriers, and did not normalize it.
    """
    former = _get_format_1_request(request).feature_map
    if former.key == request.feature_map.key or not has_stored_jobs(request, settings):
        return None
    if any(_read_circuit_jobs(request.build_circuit, settings)):
        return None
    warnings.warn(
        "The store has counts of feature_map as qklab 0.1 ran it, which a simulator may read "
        "differently. That circuit is continued: change random_state to measure the current one.",
        stacklevel=2,
    )
    return former


def check_stored_counts(
    request: Request,
    settings: ExecutionSettings,
    reuse_setting: str,
    new_setting: str,
    rows: np.ndarray | None = None,
) -> None:
    """Raise if the store has counts that only `reuse_setting` finds.

    Those are any of format 1, or those of `rows`, the parameter values under a former default.
    """
    rows = np.empty((0, 1)) if rows is None else rows[rows.any(axis=1)]  # zeros fit any scale
    row_ids = set(compute_row_ids(rows).tolist())
    for block in _read_circuit_jobs(_get_format_1_request(request).build_circuit, settings):
        if _is_format_1(block) or row_ids.intersection(np.ravel(block.get("row_ids", [])).tolist()):
            raise ValueError(
                "The store holds counts of this circuit from an earlier release, which the current "
                f"defaults would not find. Use {reuse_setting} to reuse them, or {new_setting} to "
                "measure again. No shot was spent."
            )


def select_stored_clock(
    build_circuit: Callable[[int], QuantumCircuit], bits: int, device: Device, shots: int, seed: int
) -> int:
    """Return `bits`, or a neighbour if the store has format 1 counts of qPCA with that clock.

    The emulator's shots choose `bits`, and release 0.1 drew other ones.
    """
    for size in (bits - 1, bits, bits + 1):
        settings = ExecutionSettings(shots, device, seed=derive_seed(seed, size, 0))
        if any(map(_is_format_1, _read_circuit_jobs(partial(build_circuit, size), settings))):
            return size
    return bits
