"""Dry runs, which record what a call would spend and submit nothing."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from joblib import parallel_config
from sklearn.pipeline import Pipeline

from qklab.utils.context import DryRunPlan, override_context
from qklab.utils.cost import Cost, metered
from qklab.utils.estimators import iterate_components


def dry_run(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Cost:
    """Return the circuits, shots, jobs, depth and device time that `call(*arguments)` would spend.

    `call` is a kernel, an estimator's method such as `model.fit`, or a function of qklab or
    scikit-learn such as `cross_val_score`. It runs on copies of the estimators. Circuits whose
    counts a store holds are left out. Where the work depends on results that are not there yet, as
    an unfitted ensemble's does on its support vectors, the cost is an upper bound.

    Examples
    --------
    >>> from qklab import FidelityKernel
    >>> cost = dry_run(FidelityKernel(shots=100), [[0.1], [0.2], [0.3]])
    >>> cost.circuits, cost.shots
    (3, 300)
    """
    call = partial(call, *arguments, **keywords)  # merges with a `call` that is itself a partial
    owner = getattr(call.func, "__self__", call.func)
    package = (getattr(owner, "__module__", None) or "").partition(".")[0]
    if not hasattr(owner, "get_params") and package not in ("qklab", "sklearn"):
        raise ValueError(
            f"call must be a kernel or an estimator's method, not {call.func!r}, whose estimators "
            "cannot be copied. Pass each call on its own, as in dry_run(model.fit, X, y)."
        )
    call = copy.deepcopy(call)
    values = getattr(call.func, "__self__", None), *call.args, *call.keywords.values()
    for component in iterate_components(values):
        if isinstance(component, Pipeline):
            component.memory = None  # its disk cache would keep the placeholders
    with plan_costs(), metered() as meter:
        call()
    return meter.cost


@contextmanager
def plan_costs() -> Iterator[DryRunPlan]:
    """Make the block a dry run, in which `metered` gives planned costs and warnings are ignored.

    An estimator that is fitted in the block holds placeholders, so it must be a disposable one.
    """
    plan = DryRunPlan()
    with (
        override_context(plan=plan, meters=(), client=None),
        parallel_config(backend="sequential"),  # another thread or process would submit its jobs
        warnings.catch_warnings(action="ignore"),
    ):
        yield plan
