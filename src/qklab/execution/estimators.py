"""Decorators for the methods of estimators that run circuits."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any, cast

import numpy as np

from qklab.devices.device import Device
from qklab.execution.dry_run import plan_costs
from qklab.utils.context import get_context, override_context
from qklab.utils.cost import metered
from qklab.utils.errors import RowError
from qklab.utils.estimators import iterate_components


def check_budget_first[Method: Callable](method: Method) -> Method:
    """Refuse a call before its first shot if the whole call would exceed a shot budget.

    A refusal of one row gets that row's index in the call's X or Y.
    """

    @wraps(method)
    def call_method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return call_checked(self, *arguments, **keywords)
        except RowError as error:
            tables = dict(zip("XY", arguments, strict=False)) | keywords
            error.locate({name: tables[name] for name in "XY" if np.ndim(tables.get(name, 0))})
            raise

    def call_checked(self: Any, *arguments: Any, **keywords: Any) -> Any:
        context = get_context()
        if context.plan or context.checked_plan or not _has_budget(self):
            return method(self, *arguments, **keywords)
        with plan_costs() as plan:
            method(copy.deepcopy(self), *arguments, **keywords)
        plan.check_budgets()
        with override_context(checked_plan=plan), ExitStack() as stack:
            for component in iterate_components(self):
                if isinstance(component, Device):
                    stack.enter_context(component.provider.share_batch())
            return method(self, *arguments, **keywords)

    return cast(Method, call_method)


def fit_atomically[Method: Callable](fit: Method) -> Method:
    """Make `fit` all-or-nothing, check its budget first, and record its cost in `cost_`.

    A failed fit leaves the earlier attributes, so `fit` must assign new values and never modify
    the earlier ones in place.
    """

    @wraps(fit)
    def call_atomically(self: Any, *arguments: Any, **keywords: Any) -> Any:
        attributes = dict(vars(self))
        try:
            with metered() as meter:
                result = fit(self, *arguments, **keywords)
        except BaseException:
            self.__dict__ = attributes
            raise
        self.cost_ = meter.cost
        return result

    return cast(Method, check_budget_first(call_atomically))


def _has_budget(estimator: Any) -> bool:
    return any(
        getattr(component, "shot_budget", None) is not None
        for component in iterate_components(estimator)
    )
