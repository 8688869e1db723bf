"""The chain as the paper states it, as the baseline for the effect of each correction."""

import numpy as np

from qklab.adaptation.problem import Problem


def compute_clock_coherences(phases: np.ndarray, clock_bits: int) -> np.ndarray:
    """Return C of ρᵢⱼ → Cᵢⱼρᵢⱼ for U₁(M, λ) with a uniform, unsigned, discarded clock."""
    size = 2**clock_bits
    evolution = np.exp(2j * np.pi * np.outer(phases, np.arange(size)))
    rotated = np.fft.fft(evolution) * np.arange(size) / size
    clock = np.fft.ifft(rotated) * evolution.conj() / np.sqrt(size)
    return clock @ clock.conj().T


def compute_uncorrected_components(
    problem: Problem, count: int, clock_bits: int, invert_a: bool = True
) -> np.ndarray:
    """Return W with the paper's clock for K. The other stages and the readout are exact.

    `invert_a` keeps the paper's U₁(A, 1/λ), which gives A⁻¹BA⁻¹. Otherwise that stage is corrected.
    """
    values, vectors = np.linalg.eigh(problem.design.centered + problem.design.mean)
    centered = vectors - vectors.mean(axis=0)
    coherences = compute_clock_coherences(values / values[-1] / 2, clock_bits).real
    state = vectors @ (coherences * (centered.T @ centered)) @ vectors.T
    for _ in range(2 if invert_a else 1):
        state = problem.apply_inverse_root(problem.apply_inverse_root(state).T)
    leading = np.linalg.eigh(state)[1][:, : -count - 1 : -1]
    return leading if invert_a else problem.apply_inverse_root(leading)
