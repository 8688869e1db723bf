"""The result of one linear-algebra qTCA solve, with its error estimates and resources."""

from dataclasses import dataclass

import numpy as np

from qklab.adaptation.problem import Problem
from qklab.adaptation.quantum.peaks import Peaks
from qklab.adaptation.quantum.qpca import EmulatedQPCA


@dataclass(frozen=True)
class Resources:
    """The quantum resources of the last solve of a fit.

    `success` has each stage's post-selection probability. `runs` counts the phase
    estimations of ρ_M, each of which consumes `copies` further copies of it in partial swaps.
    `shots` are those of each component's readout, or on a backend, of each circuit.
    """

    qubits: int
    clock_bits: int
    qpca_bits: int
    success: dict[str, float]
    shots: int | None
    runs: float
    copies: float

    @property
    def attempts_per_copy(self) -> float:
        return 1 / (self.success["H"] * self.success["K"] * self.success["A"])

    @property
    def state_preparations(self) -> float:
        """Runs of the chain from ρ₀, failures included."""
        return self.runs * (1 + self.copies) * self.attempts_per_copy


@dataclass(frozen=True)
class Solution:
    """Errors are angles in radians. `magnification` bounds the gain of A^-½ on an error."""

    qpca: EmulatedQPCA
    bits: int
    peaks: Peaks
    shots: int | None
    vectors: np.ndarray
    magnification: float
    readout_error: float

    @property
    def clock_error(self) -> float:
        return sum(stage.distortion for stage in self.qpca.chain.filters) / self.peaks.gap

    @property
    def resources(self) -> Resources:
        clocks = {stage.name: stage.clock_bits for stage in self.qpca.chain.filters}
        return Resources(
            qubits=2 * self.qpca.n_qubits + sum(clocks.values()) + len(clocks) + self.bits,
            clock_bits=clocks["K"],
            qpca_bits=self.bits,
            success=self.qpca.chain.success,
            shots=self.shots,
            runs=float(self.qpca.run_count),
            copies=self.qpca.copies or self.qpca.count_required_copies(self.bits),
        )


def read_solution(
    problem: Problem, qpca: EmulatedQPCA, bits: int, peaks: Peaks, shots: int | None
) -> Solution:
    vectors, error = qpca.read_vectors(bits, peaks, shots)
    min_gain = (
        np.sqrt(problem.mu)
        * np.linalg.svd(problem.apply_inverse_root(vectors), compute_uv=False)[-1]
    )
    magnification = 1 / max(min_gain, 1e-12)
    return Solution(qpca, bits, peaks, shots, vectors, magnification, error * magnification)
