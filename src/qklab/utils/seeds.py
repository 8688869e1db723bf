"""The derivation of every seed from a `random_state`."""

import os
import secrets
from numbers import Integral
from typing import Any

import numpy as np

from qklab.utils.estimators import iterate_components
from qklab.utils.hashing import compute_digest

RandomState = int | np.random.RandomState | np.random.Generator | None


def get_root_seed(random_state: RandomState) -> int:
    """Return the integer that a `random_state` argument denotes; fresh entropy for `None`."""
    if random_state is None:
        return secrets.randbits(32)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**32))
    if not isinstance(random_state, Integral) or random_state < 0:
        raise ValueError(
            "random_state must be None, a generator or a non-negative integer, "
            f"not {random_state!r}."
        )
    return int(random_state)


def resolve_seed(estimator: Any) -> int:
    """Return the root seed of an estimator or kernel.

    The seed is part of the store key, so `random_state=None` maps to 0 if any component has a
    store.
    """
    if estimator.random_state is None and any(
        isinstance(getattr(component, "store", None), str | os.PathLike)
        for component in iterate_components(estimator)
    ):
        return 0
    return get_root_seed(estimator.random_state)


def derive_seed(seed: int, *labels: str | int) -> int:
    """Return an independent 32-bit seed for the purpose that `labels` name."""
    purpose = int(compute_digest(*map(str, labels)), 16)
    return int(np.random.SeedSequence([seed, purpose]).generate_state(1)[0])
