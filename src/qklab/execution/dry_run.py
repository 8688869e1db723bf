"""Dry runs: a call that submits nothing, and whose changes to estimators are undone."""

import copy
import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

from qklab.utils.context import DryRunPlan, get_context, override_context
from qklab.utils.cost import Cost, metered
from qklab.utils.estimators import iterate_components

# A larger container holds data.
_MAX_DEPTH, _MAX_CHILDREN = 4, 200


def dry_run(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Cost:
    """Return the circuits, shots, jobs, depth and device time that `call(*arguments)` would spend.

    `call` is a kernel, a method such as `model.fit`, or a function that calls these. No estimator
    is changed. Circuits whose counts a store already holds are left out. Where the work depends on
    results that are not there yet, as an unfitted ensemble's does on its support vectors, the cost
    is an upper bound.

    Examples
    --------
    >>> from qklab import FidelityKernel
    >>> cost = dry_run(FidelityKernel(shots=100), [[0.1], [0.2], [0.3]])
    >>> cost.circuits, cost.shots
    (3, 300)
    """
    with metered(isolated=True) as meter:
        plan_call(partial(copy.deepcopy(call), *arguments, **keywords))
    return meter.cost


def plan_call(call: partial) -> DryRunPlan:
    """Make `call` as a dry run, then restore every estimator that it changed."""
    plan = DryRunPlan()
    try:
        with override_context(plan=plan):
            # Other libraries' estimators do not take snapshots themselves.
            for value in (call.func, *call.args, *call.keywords.values()):
                _save_reachable_snapshots(value, _MAX_DEPTH)
            call()
    finally:
        for estimator, attributes in plan.snapshots.values():
            estimator.__dict__ = attributes
    return plan


def save_snapshot(estimator: object) -> None:
    """Inside a dry run, have the estimator's current attributes restored when it ends."""
    if (plan := get_context().plan) is not None:
        plan.snapshots.setdefault(id(estimator), (estimator, dict(vars(estimator))))


def _save_reachable_snapshots(value: Any, depth: int) -> None:
    """Follow a function's variables, containers and attributes to the estimators they hold."""
    children: Collection[Any] = ()
    if _is_estimator(value):
        for component in filter(_is_estimator, iterate_components(value)):
            save_snapshot(component)
    elif inspect.isfunction(value):
        with suppress(ValueError):  # a variable that is not yet assigned
            variables = inspect.getclosurevars(value)
            children = [
                child
                for child in (*variables.nonlocals.values(), *variables.globals.values())
                if not inspect.isfunction(child) or child.__module__ == value.__module__
            ]
    elif isinstance(value, list | tuple | dict):
        children = value.values() if isinstance(value, dict) else value
    elif not (isinstance(value, type) or inspect.ismodule(value)):
        children = getattr(value, "__dict__", {}).values()
    for child in children if depth and len(children) <= _MAX_CHILDREN else ():
        _save_reachable_snapshots(child, depth - 1)


def _is_estimator(value: object) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)
