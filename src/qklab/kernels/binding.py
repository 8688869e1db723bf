"""The `kernel` argument of an estimator."""

from typing import Any

import numpy as np

from qklab.kernels.bound import BoundKernel, CallableKernel, PrecomputedKernel
from qklab.kernels.fidelity import FidelityKernel


def bind_kernel(kernel: Any, X: np.ndarray, seed: int | None = None) -> BoundKernel:
    """Fix `kernel` for the training rows X.

    It is one of our kernels, qiskit-machine-learning's, a function k(X, Y), "precomputed", or
    `None` for `FidelityKernel()`.
    """
    if kernel is None:
        kernel = FidelityKernel()
    if hasattr(kernel, "bind"):
        return kernel.bind(X.shape[1], seed, X)
    if isinstance(kernel, str) and kernel == "precomputed":
        return PrecomputedKernel(X)
    function = getattr(kernel, "evaluate", kernel)
    if not callable(function):
        raise ValueError(
            f'kernel must be a kernel object, a function k(X, Y) or "precomputed", not {kernel!r}.'
        )
    return CallableKernel(function)
