"""The linear-algebra-based quantum TCA."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qklab.adaptation.problem import Problem
from qklab.adaptation.quantum.base import QuantumTCA
from qklab.adaptation.quantum.chain import prepare_chain
from qklab.adaptation.quantum.filters import Filter
from qklab.adaptation.quantum.peaks import UnresolvedSpectrumError
from qklab.adaptation.quantum.qpca import (
    EmulatedQPCA,
    SampledQPCA,
    StatevectorQPCA,
    measure_success,
)
from qklab.adaptation.quantum.runner import Runner
from qklab.adaptation.quantum.solution import Solution, read_solution
from qklab.execution.migrations import select_stored_clock
from qklab.simulation.aer_states import require_statevector
from qklab.utils.context import has_placeholders
from qklab.utils.cost import metered
from qklab.utils.seeds import RandomState, derive_seed
from qklab.utils.validation import check_count, warn_caller

_CLOCK_BITS = range(5, 13)
_QPCA_BITS = range(3, 41)
_CLOCK_ERROR = np.radians(2)
_SHOTS_PER_AMPLITUDE = 3000  # About 1° of readout error.
_MAX_PRECISION_LEVEL = 14
_MIN_ACCEPTED_SHOTS = 25
_MAX_AUTO_SHOTS = 2_000_000
_MAX_SAMPLED_QUBITS = 24


class LinearAlgebraQTCA(QuantumTCA):
    """TCA by phase estimation: prepare ρ_M ∝ A^-½ B A^-½, then sample its eigenvectors by qPCA.

    Choose it to study the algorithm and its cost; `TCA` gives the same components faster. The
    evolutions, their scales and the final map W = A^-½ V are computed classically.

    Parameters (beyond `TCA`'s)
    ----------
    clock_bits : int or "auto"
        Of the clock that applies K. "auto" starts at 5 and adds bits for a narrow eigenvalue gap.
    qpca_bits : int or "auto"
        Of qPCA's clock. "auto" adds bits until every peak is resolved. A number that is too small
        raises `UnresolvedSpectrumError`.
    copies : int, optional
        The copies of ρ_M for its evolution by partial swaps (emulator only). `None` is exact.
    shots : int, "auto" or None
        The post-selected shots for each component; "auto" gives about 1°, and `None` is exact. On
        a sampling backend, the shots of each circuit before post-selection.
    backend : None, "statevector" or a backend
        `None` is the emulator.

    Attributes
    ----------
    resources_ : Resources
        Qubits, success probabilities, copies and shots.
    error_ : float
        The fit's estimate of its angle to `TCA`, in degrees. `fit` warns above 5.

    Examples
    --------
    >>> X = [[0, 0], [1, 0], [0, 2], [3, 1], [4, 3]]
    >>> model = LinearAlgebraQTCA(mu=0.1, random_state=0).fit(X, sample_domain=[1, 1, 1, -1, -1])
    >>> model.eigenvalues_.round().tolist(), model.error_ < 5
    ([155.0, 1.0], True)
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        kernel: Any = "linear",
        mu: float = 1.0,
        whiten: bool = False,
        gamma: float | None = None,
        align_classes: bool = False,
        clock_bits: int | str = "auto",
        qpca_bits: int | str = "auto",
        copies: int | None = None,
        shots: int | str | None = "auto",
        backend: Any = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.mu = mu
        self.whiten = whiten
        self.gamma = gamma
        self.align_classes = align_classes
        self.clock_bits = clock_bits
        self.qpca_bits = qpca_bits
        self.copies = copies
        self.shots = shots
        self.backend = backend
        self.random_state = random_state

    def _check_parameters(self, row_count: int, column_count: int) -> None:
        super()._check_parameters(row_count, column_count)
        for name, allowed in (("clock_bits", _CLOCK_BITS), ("qpca_bits", _QPCA_BITS)):
            bits = getattr(self, name)
            if bits != "auto" and check_count(name, bits, minimum=2) > allowed[-1]:
                raise ValueError(f'{name} must be "auto" or at most {allowed[-1]}, not {bits}.')
        is_emulated = self._create_runner().is_emulated
        if self.copies is not None and check_count("copies", self.copies) and not is_emulated:
            raise ValueError(f"copies={self.copies} needs the emulator: set backend=None.")

    def _create_runner(self) -> Runner:
        return Runner.create(self.backend, None if self.shots == "auto" else self.shots)

    def _compute_eigenpairs(
        self, problem: Problem, seed: int, round_index: int
    ) -> tuple[np.ndarray, np.ndarray]:
        seed, runner = derive_seed(seed, "round", round_index), self._create_runner()
        # The emulator also sizes the clocks of the circuits.
        with metered(isolated=not runner.is_emulated):
            solution = self._run_emulator(problem, seed, "auto" if runner.device else self.shots)
        if runner.device:
            solution = self._run_device(problem, solution, runner, seed)
        elif not runner.is_emulated:
            solution = self._run_statevectors(problem, solution, seed)
        self.resources_ = solution.resources
        self.error_ = min(
            90.0, float(np.degrees(np.hypot(solution.readout_error, solution.clock_error)))
        )
        if self.error_ > 5:
            setting = (
                "shots or copies" if solution.readout_error > solution.clock_error else "clock_bits"
            )
            warn_caller(f"The components may be {self.error_:.0f}° from TCA's. Raise {setting}.")
        if solution.peaks.splits_eigenspace:
            warn_caller(
                f"n_components={self.n_components} splits a group of equal eigenvalues, so the "
                "last components are not unique, for TCA either."
            )
        return problem.compute_ritz_pairs(solution.vectors)

    def _run_emulator(self, problem: Problem, seed: int, shot_setting: Any) -> Solution:
        """Increase the clock bits and the shots until the error bounds hold."""
        clock_bits: Any = _CLOCK_BITS[0] if self.clock_bits == "auto" else self.clock_bits
        precision_level, first = 0, _QPCA_BITS[0]  # Each level halves the readout's error.
        while True:
            qpca = EmulatedQPCA(prepare_chain(problem, clock_bits), seed, self.copies)
            auto_shots = _SHOTS_PER_AMPLITUDE * 2**qpca.n_qubits * 4**precision_level
            shots = auto_shots if shot_setting == "auto" else shot_setting
            solution = self._run_qpca(problem, qpca, range(first, _QPCA_BITS.stop), shots)
            required_bits = min(
                clock_bits + _count_steps(solution.clock_error / _CLOCK_ERROR, 4), _CLOCK_BITS[-1]
            )
            required_level = min(
                _count_steps(solution.magnification / np.sqrt(2), 2), _MAX_PRECISION_LEVEL
            )
            if self.clock_bits != "auto":
                required_bits = clock_bits
            if required_bits == clock_bits and required_level <= precision_level:
                return solution
            # A bit more divides the neighbours' leakage into a peak by 16.
            first = min(
                solution.bits + _count_steps(2.0 ** (required_level - precision_level), 4),
                _QPCA_BITS[-1],
            )
            clock_bits, precision_level = required_bits, max(precision_level, required_level)

    def _run_statevectors(self, problem: Problem, plan: Solution, seed: int) -> Solution:
        widest = max(plan.bits, *(stage.clock_bits + 1 for stage in plan.qpca.chain.filters))
        require_statevector(2 * plan.qpca.n_qubits + widest)
        chain = prepare_chain(problem, plan.resources.clock_bits, Filter.simulate)
        sizes = range(plan.bits, plan.bits + 2)
        return self._run_qpca(problem, StatevectorQPCA(chain, seed), sizes, plan.shots)

    def _run_device(self, problem: Problem, plan: Solution, runner: Runner, seed: int) -> Solution:
        bits, shots = plan.bits, _choose_device_shots(plan, self.n_components, runner.shots)
        runner = replace(runner, shots=shots)
        assert runner.device is not None
        measure = partial(measure_success, runner=runner, seed=seed)
        chain = prepare_chain(problem, plan.resources.clock_bits, measure=measure)
        qpca = SampledQPCA(plan.qpca.chain if has_placeholders() else chain, seed, runner)
        if self.qpca_bits == "auto":
            bits = select_stored_clock(
                qpca.build_histogram_circuit, bits, runner.device, shots, seed
            )
        return self._run_qpca(problem, qpca, range(bits, bits + 2), shots)

    def _run_qpca(
        self, problem: Problem, qpca: EmulatedQPCA, sizes: range, shots: int | None
    ) -> Solution:
        allowed: Any = sizes if self.qpca_bits == "auto" else [self.qpca_bits]
        for bits in allowed:
            if peaks := qpca.measure_peaks(bits, self.n_components, shots):
                return read_solution(problem, qpca, bits, peaks, shots)
            if self.copies is not None and qpca.count_required_copies(bits) > 100 * self.copies:
                break
        raise UnresolvedSpectrumError(
            f"A qPCA clock of {bits} bits does not resolve {self.n_components} components. Lower "
            "n_components, or raise whichever of qpca_bits, copies and shots you have set. A "
            "backend's noise can also broaden the peaks."
        )


def _choose_device_shots(plan: Solution, n_components: int, shots: int | None) -> int:
    """Return the shots of each circuit. Raise before any job if too few would be accepted."""
    if (qubits := plan.resources.qubits) > _MAX_SAMPLED_QUBITS:
        raise ValueError(
            f"As one circuit this chain has {qubits} qubits, too many to sample: the limit is "
            f'{_MAX_SAMPLED_QUBITS}, or about 8 rows. Use backend="statevector" or None.'
        )
    qpca = plan.qpca
    shots_per_sample = 1 / (qpca.chain.success_probability * qpca.spectrum[n_components - 1])
    min_shots = _MIN_ACCEPTED_SHOTS * 2**qpca.n_qubits * shots_per_sample
    shots = shots or int(min(32 * min_shots, _MAX_AUTO_SHOTS))
    if shots < min_shots:
        raise ValueError(
            f"One shot in {shots_per_sample:,.0f} passes post-selection for the last component. "
            f'Set shots to {math.ceil(min_shots):,} or more, or use backend="statevector".'
        )
    return shots


def _count_steps(factor: float, step: float) -> int:
    """Return the smallest n ≥ 0 with stepⁿ ≥ `factor`."""
    return int(np.ceil(np.log(max(factor, 1)) / np.log(step)))
