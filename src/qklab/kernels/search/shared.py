"""Kernels that the candidates and folds of one search share."""

import copy
import operator
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import PurePath
from threading import RLock, get_ident
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from sklearn.base import clone

from qklab.circuits.keys import compute_circuit_key
from qklab.kernels.base import Kernel
from qklab.kernels.bound import BoundKernel
from qklab.kernels.encoding import InputScale
from qklab.kernels.search.entries import EntryCache
from qklab.kernels.surrogate import GaussianSurrogate
from qklab.simulation.base import Simulator
from qklab.utils.context import get_context, override_context
from qklab.utils.memory import get_block_bytes
from qklab.utils.seeds import resolve_seed
from qklab.utils.validation import check_matrix


class KernelPool:
    """Holds one `SharedKernel` for each kernel setting, and their caches, until `close`."""

    def __init__(self) -> None:
        self.kernels: dict[Hashable, SharedKernel] = {}
        self.setting_indices: dict[tuple, int] = {}
        self.seeds: dict[int, int] = {}
        self.caches: dict[tuple[int, int], EntryCache] = {}
        self.is_refitting = False
        self._circuit_keys: dict[int, tuple[QuantumCircuit, Hashable]] = {}
        self._lock, self._thread, self._context = RLock(), get_ident(), get_context()

    def share_kernel(self, kernel: Any, is_direct: bool) -> "SharedKernel":
        """Settings that differ only in `gamma` run the same circuits, and so get one index."""
        parameters = {name: v for name, v in vars(kernel).items() if name == name.strip("_")}
        gamma = self._create_key(parameters.pop("gamma", None))
        setting = type(kernel), self._create_key(parameters)
        index = self.setting_indices.setdefault(setting, len(self.setting_indices))
        shared = SharedKernel(kernel, is_direct, index, self)
        return self.kernels.setdefault((index, gamma, is_direct), shared)

    def _create_key(self, value: Any) -> Any:
        """Return a key that is equal for copies of a parameter's value."""
        if isinstance(value, str | int | float | PurePath):
            return type(value), value
        if isinstance(value, list | tuple):
            return tuple(map(self._create_key, value))
        if isinstance(value, dict):
            return self._create_key(list(value.items()))
        if isinstance(value, np.ndarray):
            return value.shape, self._create_key(value.ravel().tolist())
        if isinstance(value, QuantumCircuit):
            if id(value) not in self._circuit_keys:
                labels = tuple(gate.label for gate in value.data)  # which a noise model may read
                self._circuit_keys[id(value)] = value, (compute_circuit_key(value), labels)
            return self._circuit_keys[id(value)][1]
        if isinstance(value, partial):
            return self._create_key([value.func, value.args, value.keywords])
        if isinstance(value, InputScale | Simulator):
            return type(value), self._create_key(vars(value))
        if isinstance(value, Kernel):
            return type(value), self._create_key(value.get_params(deep=False))
        return id(value)

    def call_locked(self, function: Callable, *arguments: Any) -> Any:
        """Call `function` in one thread at a time, with the search's meters."""
        changes = {} if get_ident() == self._thread else self._context._asdict()
        with self._lock, override_context(**changes):
            return function(*arguments)

    def attach_cache(self, bound: Any, index: int, seed: int) -> None:
        """Answer `bound` from the cache of its setting. Simulated earlier settings give way."""
        if (index, seed) not in self.caches:
            excess = sum(cache.byte_count for cache in self.caches.values()) - get_block_bytes()
            for cache in self.caches.values():
                cache.states = {}
                if excess > 0 and cache.kernel.settings.device is None:
                    cache.clear()
            self.caches[index, seed] = EntryCache(copy.copy(bound))
        cache = self.caches[index, seed]
        if (truncating := bound.allow_truncation()) is not bound:  # a copy, which has no cache
            bound.allow_truncation = lambda: truncating
        bound._embed = partial(self.call_locked, cache.embed)
        bound._compare = partial(self.call_locked, cache.compare, bound)
        bound.checks_collapse = self.is_refitting  # a grid is expected to hold poor scales

    def start_refit(self) -> None:
        self.is_refitting = True
        for kernel in self.kernels.values():
            kernel.bindings = {}

    def close(self) -> None:
        """Leave the refitted model with ordinary bound kernels."""
        for kernel in self.kernels.values():
            kernel.pool = None
            for bound in kernel.bindings.values():
                for name in ("_embed", "_compare", "allow_truncation"):
                    vars(bound).pop(name, None)


class SharedKernel:
    """Stands in for `kernel`, and binds it once for each set of training rows.

    With `is_direct` it has the defaults of a call `kernel(X, Y)`, and otherwise those of a kernel
    inside a qklab estimator.
    """

    def __init__(self, kernel: Any, is_direct: bool, index: int, pool: KernelPool) -> None:
        self.kernel, self.is_direct, self.index = kernel, is_direct, index
        self.pool: KernelPool | None = pool
        self.bindings: dict[tuple, BoundKernel] = {}
        self.training_rows: np.ndarray | None = None
        self.store = kernel._get_store_directory() if isinstance(kernel, Kernel) else None

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __repr__(self) -> str:
        return repr(self.kernel)

    def __call__(self, X: ArrayLike, Y: ArrayLike) -> np.ndarray:
        """Y holds the training rows, as in LIBSVM's estimators."""
        left, right = (check_matrix(rows, self.kernel) for rows in (X, Y))
        bound = self.bind(right.shape[1], None, right)
        if np.array_equal(left, right):
            return bound.compute_matrix(left, None)
        is_default = getattr(self.kernel, "feature_map", True) is None
        return (bound.allow_truncation() if is_default else bound).compute_matrix(left, right)

    evaluate = __call__

    def accepts_complex_rows(self, n_features: int) -> bool:
        return getattr(self.kernel, "accepts_complex_rows", lambda _: False)(n_features)

    def bind(self, n_features: int, seed: int | None, training_rows: np.ndarray) -> BoundKernel:
        key = seed, training_rows.shape, hash(training_rows.tobytes())
        if key not in self.bindings:
            call = self.pool.call_locked if self.pool else operator.call
            self.bindings[key] = call(self._bind_rows, seed, training_rows)
        return self.bindings[key]

    def restore_kernel(self) -> Any:
        """Return a copy of `kernel` that knows the training rows of the refit."""
        kernel = clone(self.kernel)
        if self.is_direct and self.training_rows is not None:
            if isinstance(kernel, GaussianSurrogate):
                return kernel.fit(self.training_rows)
            kernel._bind_call(self.training_rows, None)
        return kernel

    def _bind_rows(self, seed: int | None, rows: np.ndarray) -> BoundKernel:
        self.training_rows = rows
        if isinstance(self.kernel, GaussianSurrogate):
            return self.kernel._fit_gaussian(rows, self.is_direct)
        if seed is None or self.kernel.random_state is not None:
            seed = resolve_seed(self.kernel)
            seed = self.pool.seeds.setdefault(self.index, seed) if self.pool else seed
        kernel = copy.copy(self.kernel)
        kernel.random_state = seed
        if self.is_direct:
            bound = kernel._bind_call(rows, None)[0]
        else:
            bound = kernel.bind(rows.shape[1], seed, rows)
        if self.pool:
            self.pool.attach_cache(bound, self.index, seed)
        return bound
