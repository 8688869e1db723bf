"""An in-process cache for results that are keyed by a circuit's digest."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached


@cached(LRUCache[Hashable, Any](128), key=lambda key, compute: key, lock=Lock())
def get_cached(key: Hashable, compute: Callable[[], Any]) -> Any:
    """Return `compute()`, evaluated once for each `key`. Circuits themselves are not hashable."""
    return compute()
