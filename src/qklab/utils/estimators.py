"""Traversal of nested estimators."""

from collections.abc import Iterator
from types import NoneType
from typing import Any

_SCALAR_TYPES = NoneType, int, float, str


def iterate_components(estimator: Any) -> Iterator[Any]:
    """Yield `estimator` and, recursively, the values of its parameters.

    This reads attributes, because `get_params(deep=True)` takes longer than a small fit.
    """
    yield estimator
    if isinstance(estimator, (list, tuple)):
        values = list(estimator)
    elif isinstance(estimator, dict):  # a search's grid
        values = list(estimator.values())
    elif hasattr(estimator, "get_params") and not isinstance(estimator, type):
        values = [value for name, value in vars(estimator).items() if name == name.strip("_")]
    else:
        return
    for value in values:
        if not isinstance(value, _SCALAR_TYPES):
            yield from iterate_components(value)
