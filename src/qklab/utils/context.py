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
    has_placeholders
        Whether any request was answered with placeholder values.
    is_untwirled
        Whether any request had counts that were stored without twirling.
    """

    circuit_ids: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    shots_by_budget: Counter[Any] = field(default_factory=Counter)
    has_placeholders: bool = False
    is_untwirled: bool = False

    def check_budgets(self) -> None:
        """Raise `BudgetError` if the spent and the planned shots exceed any `shot_budget`."""
        for budget, shots in self.shots_by_budget.items():
            budget.check(shots)


class RunContext(NamedTuple):
    """The open meters, the dry run, the Dask client, and the role of this thread and process."""

    meters: tuple[Any, ...] = ()
    plan: DryRunPlan | None = None
    client: Any = None
    is_worker: bool = False
    is_cluster_task: bool = False
    checked_plan: DryRunPlan | None = None  # of the call whose budget check has passed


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


def has_placeholders() -> bool:
    """Return whether this is a dry run that has received placeholder results."""
    plan = _context.get().plan
    return plan is not None and plan.has_placeholders


def mark_placeholders() -> None:
    if (plan := _context.get().plan) is not None:
        plan.has_placeholders = True
