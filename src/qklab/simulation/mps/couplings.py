"""All-to-all ZZ gates of rank one, such as those of `iqp_map`, as one operator.

The block is exp(i Σ J[j, k]·sⱼ·sₖ) over spins s = ±1. If the couplings across each bond have rank
one, the qubits up to k depend on the later ones through one weighted mean tₖ of their spins:

    tₖ₋₁ = βₖ·sₖ + ρₖ·tₖ,   |tₖ| ≤ 1,   and qubit k contributes exp(i·αₖ·sₖ·tₖ).

The operator's bond index is the degree m of the Chebyshev polynomial Tₘ(tₖ). Since |Tₘ| ≤ 1, a
dropped degree has an error of at most its coefficient's norm on every input state. An operator
that is compressed by its own singular values has no such bound.
"""

import math

import numpy as np

from qklab.utils.compilation import njit

# The degree grows with the range of the phase. Beyond this range the exact operators are faster.
_MAX_PHASE_RANGE = 24.0
_MAX_RESIDUAL = 1e-12


@njit(cache=True, nogil=True, error_model="numpy")
def factorize_couplings(couplings: np.ndarray, factors: np.ndarray) -> float:
    """Fill `factors[k]` with (α, β, ρ). Return the phase error, or infinity if J is unsuitable."""
    n_qubits = len(couplings)
    weights, residual, phase_range = np.zeros(n_qubits), 0.0, 0.0
    for k in range(n_qubits):
        rho = total = projection = square = 0.0
        for j in range(k + 1, n_qubits):
            rho += abs(weights[j])
            total += abs(couplings[k, j])
        for j in range(k + 1, n_qubits):
            weights[j] = weights[j] / rho if rho else couplings[k, j] / total if total else 0.0
            projection += weights[j] * couplings[k, j]
            square += weights[j] * weights[j]
        alpha = projection / square if square else 0.0
        for j in range(k + 1, n_qubits):
            residual += abs(couplings[k, j] - alpha * weights[j])
        phase_range = rho * phase_range + abs(alpha)
        if residual > _MAX_RESIDUAL or phase_range > _MAX_PHASE_RANGE:
            return math.inf
        factors[k, 0], factors[k, 1], factors[k, 2] = alpha, weights[k], rho
    return residual


@njit(cache=True, nogil=True, error_model="numpy")
def build_coupling_site(
    alpha: float, beta: float, rho: float, center: np.ndarray, max_error: float
) -> tuple[np.ndarray, float]:
    """Return one qubit's operator matrix, and a bound on the norm of the degrees that it drops.

    `center[m]` is the coefficient of the incoming degree m.
    """
    left_bond, bessel_count = len(center), int(1.5 * abs(alpha)) + 20
    size = left_bond + bessel_count
    # series[m + 1] is the Chebyshev series of Tₘ(β + ρt)·exp(iαt) in t.
    series = np.zeros((left_bond + 1, size + 1), np.complex128)
    bounds, ratios = np.zeros(size), np.zeros(bessel_count + 1)
    # The Bessel functions Jₙ(α), from their ratios and J₀ + 2J₂ + 2J₄ + … = 1.
    for n in range(bessel_count - 1, 0, -1):
        ratios[n] = alpha / ((2 * n - alpha * ratios[n + 1]) or 1e-30)
    term, total, series[1, 0] = 2 + 0j, 1.0, 1
    for n in range(1, bessel_count):
        term *= 1j * ratios[n]
        series[1, n] = term
        total += term.real * (1 - n % 4)
    for m in range(left_bond):
        norm = 0.0
        for a in range(center.shape[1]):
            for b in range(center.shape[2]):
                value = center[m, a, b]
                norm += value.real * value.real + value.imag * value.imag
        norm = math.sqrt(norm)
        for n in range(m + bessel_count):
            if m == 0:
                value = series[1, n] * (1 / total)
            else:
                lower = series[m, n - 1] * (1 + (n == 1)) if n else 0j
                value = beta * series[m, n] + 0.5 * rho * (lower + series[m, n + 1])
                value = min(m, 2) * value - series[m - 1, n]
            series[m + 1, n] = value
            bounds[n] += norm * (abs(value.real) + abs(value.imag))
    right_bond, error = size, 0.0
    while right_bond > 1 and error + bounds[right_bond - 1] <= max_error:
        right_bond -= 1
        error += bounds[right_bond]
    matrix = np.zeros((2 * right_bond, 2 * left_bond), np.complex128)
    for n in range(right_bond):
        for m in range(left_bond):
            matrix[n, m] = series[m + 1, n]
            matrix[right_bond + n, left_bond + m] = series[m + 1, n] * (1 - 2 * ((m + n) & 1))
    return matrix, error
