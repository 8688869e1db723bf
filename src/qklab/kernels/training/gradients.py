"""The exact gradient of a loss by a kernel's weights and per-column scales."""

import math
from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from qklab.kernels.base import Kernel
from qklab.kernels.bound import BoundKernel
from qklab.kernels.encoding import Encoding
from qklab.kernels.fidelity import BoundFidelity
from qklab.kernels.projected import BoundProjected
from qklab.kernels.training.losses import Loss, resolve_loss
from qklab.simulation.base import Job, Pullback
from qklab.simulation.registry import select_adjoint_simulator
from qklab.utils.context import has_placeholders
from qklab.utils.memory import require_memory
from qklab.utils.threads import limit_blas_threads, multiply_arrays

# Maps rows of parameter values to the kernel matrix and its pullback.
type Differentiator = Callable[[np.ndarray], tuple[np.ndarray, Pullback]]


def compute_loss_gradient(
    kernel: Kernel, X: ArrayLike, y: ArrayLike | None = None, *, loss: str | Loss = "alignment"
) -> tuple[float, dict[str, Any]]:
    """Return L(kernel(X), y) and its exact gradient, from one adjoint pass for each row.

    With G = ∂L/∂K, ∂L/∂θ = Σᵢ 2 Re⟨λᵢ|∂ψᵢ/∂θ⟩ and |λᵢ⟩ = Σⱼ (Gᵢⱼ + Gⱼᵢ) ⟨ψⱼ|ψᵢ⟩ |ψⱼ⟩, so the time
    does not depend on the number of weights.

    Parameters
    ----------
    kernel : FidelityKernel or ProjectedKernel
        Exact. Beyond a statevector, only a product circuit or a shallow chain.
        `KernelTrainer` takes all other kernels too.
    X : array of shape (row, column)
    y : array of shape (row,)
        Class labels; for "alignment" also real targets; for "mmd" each row's domain.
    loss : {"alignment", "svc", "mmd"} or callable
        −`target_alignment`; the SVM's dual objective at C = 1; the squared discrepancy of two
        domains over the norm of the feature covariance; or `loss(K, y)`, which returns the
        value and G.

    Returns
    -------
    loss : float
    gradient : dict
        `{"weights": {name: array}, "scale": array of shape (column,)}`. The sum of the latter is
        the derivative by a `scale` that is one number.

    Examples
    --------
    >>> from qklab import FidelityKernel, amplitude_map
    >>> def first_entry(K, y):
    ...     return K[0, 1], np.array([[0, 1], [0, 0]])
    >>> value, gradient = compute_loss_gradient(
    ...     FidelityKernel(amplitude_map), [[1, 0], [1, 1]], loss=first_entry
    ... )
    >>> round(value, 6), gradient["scale"].round(6).tolist()
    (0.5, [0.5, -0.5])
    """
    loss_function = resolve_loss(loss)
    if not isinstance(kernel, Kernel):
        raise ValueError(f"kernel must be a FidelityKernel or a ProjectedKernel, not {kernel!r}.")
    bound, rows, _ = kernel._bind_call(X, None)
    if (differentiate := get_differentiator(bound)) is None:
        raise ValueError(
            "The exact gradient needs a FidelityKernel or a ProjectedKernel with shots=None and "
            "backend=None, on statevectors or a shallow chain under simulator='auto'. "
            "KernelTrainer trains any other kernel by SPSA."
        )
    labels = None if y is None else np.asarray(y)
    return differentiate_loss(differentiate, bound.encoding, rows, labels, loss_function)


def differentiate_loss(
    differentiate: Differentiator, encoding: Encoding, X: np.ndarray, y: Any, loss: Loss
) -> tuple[float, dict[str, Any]]:
    """Return `compute_loss_gradient` for a bound kernel's differentiator and an encoding."""
    require_memory(
        64 * len(X) ** 2,
        f"The gradient of a kernel matrix of {len(X):,} rows",
        "Use fewer rows, or KernelTrainer with a batch_size.",
    )
    matrix, pull_back = differentiate(encoding.encode(X))
    with limit_blas_threads():  # idle BLAS threads spin, which halves the adjoint pass's speed
        value, matrix_gradient = loss(matrix, y)
    gradients = pull_back(matrix_gradient)
    sums = gradients.sum(axis=0)
    weights = {name: sums[indices] for name, (indices, _) in encoding.weights.items()}
    if encoding.is_complex:
        gradients = gradients.view(complex).conj()
    elif encoding.column_indices is not None:
        gradients = gradients[:, encoding.column_indices]
    derivatives = encoding.scale.compute_derivatives(X)
    # A zero input does not depend on its scale, even where the angle, such as √x, is singular.
    scale = (np.where(derivatives == 0, 0, gradients) * derivatives).real.sum(axis=0)
    return value, {"weights": weights, "scale": scale}


@singledispatch
def get_differentiator(kernel: BoundKernel) -> Differentiator | None:
    """Return the kernel's differentiator, or `None` if it has no exact gradient."""
    return None


@get_differentiator.register
def _get_adjoint_differentiator(kernel: BoundFidelity | BoundProjected) -> Differentiator | None:
    circuit, is_fidelity = kernel.request.feature_map, isinstance(kernel, BoundFidelity)

    def select_simulator(row_count: int) -> Any:
        rows = np.empty((0, circuit.circuit.num_parameters))
        job = Job(circuit, rows, row_count, is_fidelity * math.comb(row_count, 2))
        return select_adjoint_simulator(kernel.settings.simulator, job)

    def differentiate(rows: np.ndarray) -> tuple[np.ndarray, Pullback]:
        circuit_count = math.comb(len(rows), 2) if is_fidelity else 3 * len(rows)
        kernel.executor.plan_request(kernel.request, circuit_count)
        if has_placeholders():
            return np.eye(len(rows)), lambda _: np.zeros_like(rows)
        simulator = select_simulator(len(rows))
        if isinstance(kernel, BoundFidelity):
            return simulator.differentiate_overlaps(circuit, rows)
        vectors, pull_back = simulator.differentiate_bloch_vectors(circuit, rows)
        matrix, pull_back_gaussian = differentiate_gaussian(
            vectors.reshape(len(rows), -1), kernel.gamma
        )
        return matrix, lambda G: pull_back(pull_back_gaussian(G).reshape(vectors.shape))

    return differentiate if kernel.settings.shots is None and select_simulator(2) else None


def differentiate_gaussian(features: np.ndarray, gamma: float) -> tuple[np.ndarray, Pullback]:
    """Return Kᵢⱼ = exp(−γ‖fᵢ − fⱼ‖²), and its pullback from a symmetric G to the features."""
    matrix = np.exp(-gamma * cdist(features, features, "sqeuclidean"))

    def pull_back(gradient: np.ndarray) -> np.ndarray:
        products = gradient * matrix
        sums = multiply_arrays(products, features)
        return 4 * gamma * (sums - products.sum(axis=1)[:, None] * features)

    return matrix, pull_back
