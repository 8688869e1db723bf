"""The one context variable: what `metered`, `cluster` and `dry_run` set for the code inside."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass
class DryRunPlan:
    """What a dry run has requested so far.

    Attributes
    ----------
    circuit_ids
        For each collection of a store, the ids of the circuits that it would hold by now.
    shots_by_budget
        The shots requested from each budget. A key has a method `check(shots)`.
    snapshots
        By `id`, each estimator that the run changed, with its earlier attributes.
    has_placeholders
        Whether any request was answered with placeholder values.
    """

    circuit_ids: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    shots_by_budget: Counter[Any] = field(default_factory=Counter)
    snapshots: dict[int, tuple[object, dict[str, Any]]] = field(default_factory=dict)
    has_placeholders: bool = False


class RunContext(NamedTuple):
    """The open meters, the dry run, the Dask client, and the role of this thread and process."""

    meters: tuple[Any, ...] = ()
    plan: DryRunPlan | None = None
    client: Any = None
    is_worker: bool = False
    is_cluster_task: bool = False
    is_budget_checked: bool = False
    can_fork: bool = False


_context = ContextVar("qklab_context", default=RunContext())  # noqa: B039 (a tuple is immutable)


def get_context() -> RunContext:
    return _context.get()


@contextmanager
def override_context(**changes: Any) -> Iterator[None]:
    """Replace fields of the `RunContext` inside the block."""
    token = _context.set(_context.get()._replace(**changes))
    try:
        yield
    finally:
        _context.reset(token)


def is_dry_run() -> bool:
    return _context.get().plan is not None
