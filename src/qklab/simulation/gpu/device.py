"""The array library in use, this process's part of the device, and transfers to the host."""

import os
from functools import cache
from typing import Any, NamedTuple

import joblib
import numpy as np

from qklab.utils.threads import get_thread_count

type Array = Any  # of NumPy or of CuPy

# Page-locked memory transfers several times faster, but the operating system cannot swap it.
_MAX_PINNED_BYTES = 2**28


class Probe(NamedTuple):
    """CuPy and the device's free memory; or NumPy, and the `error` that prevents using a GPU."""

    namespace: Any
    free_bytes: int = 0
    error: str = ""


@cache
def _probe_device(process_id: int) -> Probe:
    """The result is kept by `process_id`, because a CUDA context does not survive a fork."""
    try:
        import cupy

        free_bytes = cupy.cuda.runtime.memGetInfo()[0]
        # This needs the driver, NVRTC with its headers, a supported architecture and cuBLAS.
        (cupy.eye(2, dtype=complex) @ cupy.eye(2, dtype=complex)).get()
    except Exception as error:  # each of those fails with an exception type of its own
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return Probe(np, error="CuPy is not installed: install qklab with its `gpu` extra.")
        requirement = "CUDA 13 needs driver 580 or later, and compute capability 7.5 or higher."
        return Probe(np, error=f"CuPy raised {type(error).__name__}: {error}\n{requirement}")
    return Probe(cupy, free_bytes)


def probe_device() -> Probe:
    return _probe_device(os.getpid())


def get_namespace() -> Any:
    return probe_device().namespace


def has_gpu() -> bool:
    return get_namespace() is not np


def get_device_fraction() -> float:
    """Return this worker's fraction of the device, which is its fraction of the host's cores."""
    return min(1, get_thread_count() / _count_cores())


_count_cores = cache(joblib.cpu_count)


def trim_memory_pool(max_bytes: int) -> None:
    """Release CuPy's unused blocks, which no other process can have, if they exceed `max_bytes`."""
    if has_gpu() and (pool := get_namespace().get_default_memory_pool()).free_bytes() > max_bytes:
        pool.free_all_blocks()


def copy_to_host(array: Array) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    import cupyx

    allocate = cupyx.empty_pinned if array.nbytes <= _MAX_PINNED_BYTES else np.empty
    return array.get(out=allocate(array.shape, array.dtype))


class DeviceStates:
    """Statevectors of shape (row, amplitude). They stay on the device, and pickle from the host."""

    def __init__(self, array: Array) -> None:
        self.array = get_namespace().asarray(array)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: slice | np.ndarray) -> "DeviceStates":
        return DeviceStates(self.array[index])

    def __reduce__(self) -> tuple:
        return DeviceStates, (copy_to_host(self.array),)
