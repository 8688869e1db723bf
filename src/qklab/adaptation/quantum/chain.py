"""The state preparation of both quantum TCAs: ρ₀ → ρ_H → ρ_B → ρ_M, and the branch for A."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qklab.adaptation.problem import Problem, compute_inverse_root
from qklab.adaptation.quantum.filters import Filter
from qklab.circuits.phase_estimation import get_qubit_count

FilterFunction = Callable[[Filter, np.ndarray], np.ndarray]
# Returns the probabilities that ρ₀ passes the first filter, and both.
SuccessEstimator = Callable[[list[Filter]], tuple[float, float]]
_KERNEL_PHASE = 0.25
_TOP_PHASE = 0.4


@dataclass(frozen=True)
class Chain:
    """The filters for H, K and A, and the state ρ_M ∝ A^-½ B A^-½ = `factor` `factor`ᵀ.

    `rows` are the entries of the register that hold M's eigenvectors.
    """

    filters: list[Filter]
    factor: np.ndarray
    success: dict[str, float]
    rows: slice

    @property
    def success_probability(self) -> float:
        """The probability that one attempt gives a copy of ρ_M."""
        return float(np.prod([self.success[stage.name] for stage in self.filters]))

    def compute_spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """Return ρ_M's eigenvalues, descending, and eigenvectors, which define its evolution."""
        values, vectors = np.linalg.eigh(self.factor @ self.factor.T)
        return np.maximum(values[::-1], 0), vectors[:, ::-1]


def prepare_chain(
    problem: Problem,
    clock_bits: int,
    apply: FilterFunction = Filter.emulate,
    measure: SuccessEstimator | None = None,
) -> Chain:
    """Run the chain with `apply`. `measure` replaces the A branch's exact probabilities."""
    row_count, width = problem.design.centered.shape
    kernel, gain = build_kernel_filter(problem, clock_bits)
    size = len(kernel.vectors)
    start = np.eye(size) / np.sqrt(2 ** get_qubit_count(size))
    success: dict[str, float] = {}

    shift = np.zeros((size, problem.contrasts.shape[1]))
    for column, contrast in enumerate(problem.contrasts.T):
        if (norm := np.linalg.norm(contrast)) == 0:
            continue
        direction = np.pad(contrast / norm, (0, size - row_count))
        root_of_l = Filter(
            "L", direction[:, None], np.array([0.5]), _compute_projector_amplitude, 1
        )
        # ρ_L is pure, so the reference register factors out.
        before = apply(root_of_l, start) @ direction[:, None]
        after = apply(kernel, before)[:, 0]
        exact = float(np.sum(before**2)), float(after @ after)
        first, both = measure([root_of_l, kernel]) if measure else exact
        success |= {"L": first, "K on L": both / first}
        # ρ_A1 is normalized. K's success probability restores its scale: |Ke|² = P|e|²/γ².
        shift[:, column] = after * np.sqrt(both / first / (exact[1] or 1)) * norm / gain

    padding = np.eye(size, size - row_count, -row_count)
    constant = np.pad(np.full(row_count, row_count**-0.5), (0, size - row_count))
    null_space = np.column_stack([constant, padding])
    centering = Filter(
        "H",
        null_space,
        np.zeros(null_space.shape[1]),
        _compute_projector_amplitude,
        1,
        default_phase=0.5,
    )
    filters = [centering, kernel, _build_inverse_root_filter(shift, problem.mu, clock_bits)]
    factor = start
    for stage in filters:
        factor = apply(stage, factor)
        success[stage.name] = float(np.sum(factor**2))
        if success[stage.name] < 1e-26:
            raise ValueError("The centered kernel matrix is zero, so it has no components.")
        factor = factor / np.sqrt(success[stage.name])
    return Chain(filters, factor, success, slice(size - width, size))


def build_kernel_filter(problem: Problem, clock_bits: int) -> tuple[Filter, float]:
    """Return U₁(K, λ), and the γ by which it scales K."""
    matrix = problem.design.centered + problem.design.mean
    row_count, width = matrix.shape
    if row_count != width or not np.allclose(matrix, matrix.T, atol=1e-12 * np.abs(matrix).max()):
        # A data matrix has no phases, but its Hermitian dilation has, and they come in ± pairs.
        matrix = np.block(
            [[np.zeros((row_count, row_count)), matrix], [matrix.T, np.zeros((width,) * 2)]]
        )
    values, vectors = np.linalg.eigh(matrix)
    scale = _KERNEL_PHASE / (np.abs(values).max() or 1)
    return Filter("K", vectors, values * scale, _compute_linear_amplitude, clock_bits), 2 * scale


def _compute_projector_amplitude(phases: np.ndarray) -> np.ndarray:
    return np.where(phases == 0, 0.0, 1.0)


def _compute_linear_amplitude(phases: np.ndarray) -> np.ndarray:
    # The reading −½ is also +½. Giving it zero keeps the function odd.
    return np.where(phases == -0.5, 0.0, 2 * phases)


def _build_inverse_root_filter(shift: np.ndarray, mu: float, clock_bits: int) -> Filter:
    """Return U₁(A, λ^-½). The paper's 1/λ would give A⁻¹BA⁻¹, whose eigenvectors are not G's."""
    directions, gains = compute_inverse_root(shift, mu)
    if len(gains) == 1:  # Two eigenvalues fit one clock bit exactly.
        return Filter(
            "A", directions, np.array([0.5]), lambda phases: np.where(phases, gains[0], 1.0), 1
        )
    min_phase = _TOP_PHASE * gains.min() ** 2
    return Filter(
        "A",
        directions,
        min_phase / gains**2,
        lambda phases: np.sqrt(min_phase / 2 / np.maximum(np.abs(phases), min_phase / 2)),
        clock_bits - 1 + int(np.ceil(-np.log2(min_phase))),
        default_phase=min_phase,
    )
