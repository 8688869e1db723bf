"""A backend with the rules for using it, and the base of estimators that take one."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from qiskit.providers import BackendV2
from sklearn.base import BaseEstimator

from qklab.devices.providers.base import BackendReference, Provider
from qklab.devices.providers.registry import create_provider
from qklab.storage.ledger import Ledger
from qklab.storage.store import Store
from qklab.utils.files import PathLike
from qklab.utils.validation import check_count


@dataclass(repr=False)
class Device:
    """A backend, or its name, with limits on its use. Pass it wherever `backend=` is taken.

    Parameters
    ----------
    backend : BackendV2 or str
        A Qiskit backend, "aer", a fake device such as "fake_manila", an "ibm_" device, or the name
        of any backend whose counts `store` holds.
    shot_budget : int, optional
        The most shots that may ever be submitted to this backend through the store. Required for
        every backend but Aer and fake devices. A subclass of those that overrides `run` needs it
        too, unless it has the attribute `is_remote = False`.
    store : path, optional
        Keeps the jobs and their counts, in place of the estimator's store. A relative path is
        resolved at once.
    layout : sequence of int, optional
        The physical qubit for each qubit of the circuit. By default the transpiler chooses.
    packing : int or "auto"
        Run k copies of each circuit on separate registers with ⌈shots / k⌉ shots, and pool their
        counts. "auto" takes registers whose estimated error is at most twice the best one's,
        and stops before their mean is far above it.
    sampler_options : dict, optional
        Options of IBM's `SamplerV2`, or keywords of another provider's `run`. Aer and fake devices
        ignore them.

    Examples
    --------
    >>> from qklab import ProjectedKernel, dry_run
    >>> kernel = ProjectedKernel(shots=1000, backend=Device("aer", packing=4))
    >>> dry_run(kernel, [[0.1, 0.2]]).shots
    750
    """

    backend: BackendV2 | BackendReference | str
    shot_budget: int | None = None
    store: PathLike | None = None
    layout: Sequence[int] | None = None
    packing: int | Literal["auto"] = 1
    sampler_options: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.backend, BackendV2 | BackendReference | str):
            raise ValueError(
                "backend must be a Qiskit BackendV2, its name or a Device, "
                f"not {type(self.backend).__name__}."
            )
        if self.shot_budget is not None:
            check_count("shot_budget", self.shot_budget, 0)
        if self.store is not None:
            self.store = Store(self.store).directory
        if self.packing != "auto":
            self.packing = check_count("packing, if not 'auto',", self.packing)
        if self.packing != 1 and self.layout is not None:
            raise ValueError(f"packing={self.packing!r} chooses the qubits: leave out layout.")
        if not isinstance(self.sampler_options, dict | None):
            kind = type(self.sampler_options).__name__
            raise ValueError(f"sampler_options must be a dict, not {kind}.")
        self._reset_connection()

    def _reset_connection(self) -> None:
        self._provider: Provider | None = None
        self._provider_source: Any = None
        self._stores: dict[str, Store] = {}

    @property
    def provider(self) -> Provider:
        """This process's connection, which is replaced if `backend` is. It is never pickled."""
        if self._provider is None or self._provider_source is not self.backend:
            self._provider, self._provider_source = self._create_provider(), self.backend
        return self._provider

    def connect(self) -> BackendV2:
        return self.provider.backend

    def resolve_store(self, store: Store | None) -> Store | None:
        """Return the store of this device's jobs, given the estimator's."""
        if self.store is not None:
            return Store(self.store)
        if store is None or self.shot_budget is None:
            return store
        # A relative path must not start a second budget when the working directory changes.
        return self._stores.setdefault(store.given_path, store)

    def _create_provider(self) -> Provider:
        try:
            return create_provider(self.backend)
        except ValueError:
            if len(references := self._list_stored_references()) != 1:
                raise
            return create_provider(references.pop())

    def _list_stored_references(self) -> set[BackendReference]:
        if self.store is None:
            return set()
        store = Store(self.store)
        ledgers = [Ledger(store, path.stem) for path in store.list_blocks("setups")]
        backends = [(ledger.read_description() or {})["backend"] for ledger in ledgers]
        return {BackendReference(**entry) for entry in backends if entry["name"] == self.backend}

    def __repr__(self) -> str:
        settings = self.__getstate__()
        arguments = [repr(settings.pop("backend"))] + [
            f"{field.name}={settings[field.name]!r}"
            for field in fields(self)[1:]
            if settings[field.name] is not field.default
        ]
        return f"Device({', '.join(arguments)})"

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __copy__(self) -> Self:
        return type(self)(**{field.name: getattr(self, field.name) for field in fields(self)})

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {"backend": _strip_credentials(self.backend)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_connection()


type Backend = BackendV2 | Device | str


def as_device(backend: Backend) -> Device:
    return backend if isinstance(backend, Device) else Device(backend)


def _strip_credentials(backend: Any) -> Any:
    """Replace a remote backend, which holds the account's token, with its name or a reference."""
    is_connection = isinstance(backend, BackendV2)
    return create_provider(backend).strip_credentials() if is_connection else backend


class BackendEstimator(BaseEstimator):
    """An estimator whose copies share its `backend`, and whose pickles hold no credential."""

    backend: Backend | None

    def __sklearn_clone__(self) -> Self:
        shallow_copy = copy.copy(self)
        shallow_copy.backend = None
        cloned = BaseEstimator.__sklearn_clone__(shallow_copy)
        cloned.backend = self.backend
        return cloned

    def __copy__(self) -> Self:
        shallow_copy = object.__new__(type(self))
        shallow_copy.__dict__ = dict(vars(self))
        return shallow_copy

    def __deepcopy__(self, memo: dict) -> Self:
        memo[id(self.backend)] = self.backend
        cloned = memo[id(self)] = object.__new__(type(self))
        cloned.__dict__ = copy.deepcopy(self.__dict__, memo)
        return cloned

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "backend": _strip_credentials(self.backend)}
