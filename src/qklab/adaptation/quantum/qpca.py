"""Quantum PCA of ρ_M: on the emulator, as statevectors, or sampled on a backend."""

from itertools import count
from typing import Any

import numpy as np
from qiskit import QuantumCircuit

from qklab.adaptation.quantum.chain import Chain
from qklab.adaptation.quantum.filters import (
    Filter,
    build_chain_circuit,
    build_readout_circuit,
    evolve_factor,
    sample_post_selected,
)
from qklab.adaptation.quantum.peaks import Peaks, find_peaks
from qklab.adaptation.quantum.readout import (
    CountsFunction,
    compute_pair_probabilities,
    reconstruct_state,
)
from qklab.adaptation.quantum.runner import Runner, create_emulator
from qklab.circuits.phase_estimation import build_phase_estimation, get_qubit_count
from qklab.circuits.states import build_maximally_mixed_state
from qklab.simulation.phase_estimation import (
    compute_bin_amplitude,
    compute_bin_probability,
    compute_swap_weights,
    list_nearby_bins,
)
from qklab.utils.context import has_placeholders
from qklab.utils.memory import partition_rows
from qklab.utils.seeds import derive_seed

_TOP_PHASE = 0.8
_COUNTS_PER_BIN = 500
_EXACT_SHOTS = 1e18


class EmulatedQPCA:
    """Phase estimation of exp(iρt) on ρ itself, with ρ's largest eigenvalue at phase 0.8.

    `shots` are counted after post-selection. `run_count` sums the copies of ρ that were measured.
    """

    def __init__(self, chain: Chain, seed: int, copies: int | None = None) -> None:
        self.chain, self.seed, self.copies = chain, seed, copies
        self.spectrum, self.vectors = chain.compute_spectrum()
        self.scale = _TOP_PHASE / self.spectrum[0]
        self.phases = self.scale * self.spectrum
        self.n_qubits = get_qubit_count(len(self.vectors))
        self.run_count = 0.0
        self._rng, self._circuit_ids = np.random.default_rng(seed), count()

    def build_circuit(self, bits: int) -> QuantumCircuit:
        return build_phase_estimation((self.vectors * self.phases) @ self.vectors.T, bits)

    def measure_peaks(self, bits: int, peak_count: int, shots: int | None) -> Peaks | None:
        bins, counts, total = self._measure_histogram(bits, shots)
        is_positive = bins <= (1 + _TOP_PHASE) / 2 * 2**bits  # Small eigenvalues' tails wrap.
        counts_per_bin = total / (self.scale * 2**bits)
        return find_peaks(bins[is_positive], counts[is_positive], counts_per_bin, peak_count)

    def read_vectors(self, bits: int, peaks: Peaks, shots: int | None) -> tuple[np.ndarray, float]:
        """Return the eigenvectors as columns, and the largest estimated error in radians."""
        size = len(self.vectors)
        vectors, max_error = np.empty((size, 0)), 0.0
        for peak in peaks.bins:
            probe = None
            if peak in peaks.repeated:
                # No clock splits equal eigenvalues, but it projects a pure state onto their space.
                extended = np.column_stack([vectors, self._rng.standard_normal(size)])
                probe = np.linalg.qr(extended)[0][:, -1]
            measure = self._create_readout(bits, peak, shots, probe)
            state, error = reconstruct_state(measure, self.n_qubits)
            vectors, max_error = np.column_stack([vectors, state[:size]]), max(max_error, error)
        return vectors[self.chain.rows], max_error

    def count_required_copies(self, bits: int) -> float:
        """Return 10t², which keeps the partial swaps' error below 0.1 in trace distance."""
        return float(10 * (2 * np.pi * self.scale * (2**bits - 1)) ** 2)

    def compute_distribution(self, bits: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the bins within 64 of an eigenvalue, and their probabilities."""
        nearby = list_nearby_bins(self.phases, bits, 64)
        bins, indices = np.unique(nearby, return_inverse=True)
        if self.copies is not None:
            blocks = partition_rows(len(bins), 64 * len(self.phases), 2**22)
            sums = [self._compute_weights(bits, bins[block]).sum(axis=1) for block in blocks]
            return bins, np.concatenate(sums)
        joint = self.spectrum[:, None] * compute_bin_probability(self.phases[:, None], nearby, bits)
        return bins, np.bincount(indices.ravel(), joint.ravel())

    def compute_state(self, bits: int, peak: int, probe: np.ndarray | None) -> np.ndarray:
        """Return a factor of the system's state when the clock reads `peak`, unnormalized.

        The input is ρ, or the pure state `probe`.
        """
        if probe is not None:
            amplitudes = compute_bin_amplitude(self.phases, peak, bits) * (probe @ self.vectors)
            return self.vectors @ amplitudes[:, None]
        weights = self._compute_weights(bits, np.array([peak]))[0]
        is_nonzero = weights > 1e-16 * weights.max()
        return self.vectors[:, is_nonzero] * np.sqrt(weights[is_nonzero])

    def _create_readout(
        self, bits: int, peak: int, shots: int | None, probe: np.ndarray | None
    ) -> CountsFunction:
        factor = self.compute_state(bits, peak, probe)
        peak_probability = np.linalg.norm(factor) ** 2

        def measure_counts(mask: int, shot_fraction: float) -> np.ndarray:
            probabilities = compute_pair_probabilities(factor, mask)
            if shots is None:
                return probabilities * _EXACT_SHOTS
            basis_shots = int(np.ceil(shot_fraction * shots))
            self.run_count += basis_shots / peak_probability
            return self._sample_counts(probabilities, basis_shots)

        return measure_counts

    def _measure_histogram(
        self, bits: int, shots: int | None
    ) -> tuple[np.ndarray, np.ndarray, float]:
        bins, probabilities = self.compute_distribution(bits)
        if shots is None:
            return bins, probabilities * _EXACT_SHOTS, _EXACT_SHOTS
        total = int(_COUNTS_PER_BIN * self.scale * 2**bits)
        self.run_count += total
        # The appended outcome receives the probability of the bins that are not listed.
        return bins, self._sample_counts(np.append(probabilities, 0), total)[:-1], total

    def _sample_counts(self, probabilities: np.ndarray, shots: int) -> np.ndarray:
        ids = np.array([next(self._circuit_ids)], np.uint64)
        return create_emulator(shots, self.seed).sample_distributions(probabilities[None], ids)[0]

    def _compute_weights(self, bits: int, bins: np.ndarray) -> np.ndarray:
        if self.copies is None:
            return self.spectrum * compute_bin_probability(self.phases, bins[:, None], bits)
        return compute_swap_weights(self.spectrum, 2 * np.pi * self.scale, bins, bits, self.copies)


class StatevectorQPCA(EmulatedQPCA):
    """The same circuit, simulated on a purification of ρ."""

    _cached_output: tuple[int, np.ndarray] | None = None

    def compute_distribution(self, bits: int) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(2**bits), np.linalg.norm(self._get_output(bits), axis=(1, 2)) ** 2

    def compute_state(self, bits: int, peak: int, probe: np.ndarray | None) -> np.ndarray:
        if probe is None:
            return self._get_output(bits)[peak]
        return evolve_factor(self.build_circuit(bits), probe[:, None])[peak]

    def _get_output(self, bits: int) -> np.ndarray:
        if self._cached_output is None or self._cached_output[0] != bits:
            self._cached_output = bits, evolve_factor(self.build_circuit(bits), self.chain.factor)
        return self._cached_output[1]


class SampledQPCA(EmulatedQPCA):
    """The chain and qPCA as one circuit on a backend, with post-selection of the shots."""

    def __init__(self, chain: Chain, seed: int, runner: Runner) -> None:
        super().__init__(chain, seed)
        self.runner = runner
        self._tables: dict[tuple[int, int], np.ndarray] = {}

    def build_histogram_circuit(self, bits: int) -> QuantumCircuit:
        return build_readout_circuit(self._build_whole_circuit(bits), 0)

    def _build_whole_circuit(self, bits: int) -> QuantumCircuit:
        start = build_maximally_mixed_state(self.n_qubits)
        circuit = build_chain_circuit(start, self.chain.filters)
        estimation = self.build_circuit(bits)
        circuit.add_register(estimation.qregs[1])
        circuit.compose(estimation, estimation.qubits, inplace=True)
        return circuit

    def _create_readout(
        self, bits: int, peak: int, shots: int | None, probe: np.ndarray | None
    ) -> CountsFunction:
        return lambda mask, _: self._get_table(bits, mask, shots)[peak]

    def _measure_histogram(
        self, bits: int, shots: int | None
    ) -> tuple[np.ndarray, np.ndarray, float]:
        counts = self._get_table(bits, 0, shots).sum(axis=1)
        return np.arange(2**bits), counts, counts.sum()

    def _get_table(self, bits: int, mask: int, shots: Any) -> np.ndarray:
        """Return counts of shape (bin, outcome). One circuit serves every component."""
        if (bits, mask) not in self._tables:
            executor = self.runner.create_executor(derive_seed(self.seed, bits, mask))
            table = sample_post_selected(self._build_whole_circuit(bits), mask, executor)
            if has_placeholders():  # The dry run continues with the expected counts.
                states = [self.compute_state(bits, peak, None) for peak in range(2**bits)]
                expected = [np.sum(s**2) * compute_pair_probabilities(s, mask) for s in states]
                table = shots * np.array(expected)
            self.run_count += table.sum()
            self._tables[bits, mask] = table
        return self._tables[bits, mask]


def measure_success(filters: list[Filter], runner: Runner, seed: int) -> tuple[float, float]:
    """Return the fractions of shots in which ρ₀ passes the first of two filters, and both."""
    start = build_maximally_mixed_state(get_qubit_count(len(filters[0].vectors)))
    circuits = {length: build_chain_circuit(start, filters[:length]) for length in (1, 2)}
    first, both = (
        sample_post_selected(circuit, 0, runner.create_executor(derive_seed(seed, length))).sum()
        for length, circuit in circuits.items()
    )
    shots = runner.shots or 1
    return float(max(first, 1) / shots), float(both / shots)
