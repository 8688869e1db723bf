"""The `Simulator` on matrix product states."""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.base import Job, Simulator, UnsupportedError
from qklab.simulation.mps import costs, measurement, overlaps
from qklab.simulation.mps.evolution import PRODUCT_LIMITED, run_program
from qklab.simulation.mps.program import Program, encode_schedule
from qklab.simulation.mps.states import MatrixProductState, compress_statevector
from qklab.simulation.program.expressions import evaluate_expressions
from qklab.simulation.program.scheduling import get_schedule
from qklab.simulation.statevector.measurement import compute_basis_probabilities
from qklab.simulation.statevector.simulator import StatevectorSimulator, fits_statevector
from qklab.utils.cache import get_cached
from qklab.utils.errors import RowError
from qklab.utils.memory import require_memory
from qklab.utils.threads import limit_blas_threads, map_threads
from qklab.utils.validation import check_count, check_positive

# Without `max_bond_dimension`, a state that needs a larger bond dimension is refused.
DEFAULT_BOND_LIMIT = 128
# Where a statevector fits, `simulator="auto"` accepts this error of a kernel entry.
EXACT_TOLERANCE = 1e-10
# The bond dimension of a refused row that must have a state, and of one whose bound is then 1.
_FALLBACK_BOND, _UNBOUNDED_BOND = 32, 4
_WARNING_ERROR = 0.1
_MIN_SAMPLING_QUBITS, _MAX_SAMPLING_BOND = 15, 32
# Up to this width every state is within `DEFAULT_BOND_LIMIT`, and products have a higher one.
_NARROW_QUBITS = 15
# Without `max_bond_dimension`, callers size their blocks for this bond dimension.
_TYPICAL_BOND = 16
# Rows are prepared in batches of this size, with a check of the memory after each.
_BATCH_ROWS = 256


@dataclass(frozen=True, kw_only=True)
class MPSSimulator(Simulator):
    """Simulates wide circuits of limited entanglement as matrix product states.

    The amplitude of bits s is A₀[s₀]·A₁[s₁]⋯, a product of matrices of size at most χ × χ, where
    χ is the bond dimension. An overlap of N qubits takes about Nχ³ operations. Pass an instance
    as a kernel's `simulator`; `kernel.truncation_error_` then bounds the error of every entry.

    Parameters
    ----------
    tolerance : float
        The largest error of a kernel entry, before shot noise.
    max_bond_dimension : int, optional
        Truncate to this χ, even if the error then exceeds `tolerance`. By default, a row that
        needs χ above 128 to meet `tolerance` raises a `ValueError`.

    Examples
    --------
    >>> from qiskit.circuit.library import zz_feature_map
    >>> from qklab import FidelityKernel
    >>> circuit = zz_feature_map(100, entanglement="linear")
    >>> kernel = FidelityKernel(circuit, simulator=MPSSimulator(tolerance=1e-6))
    >>> kernel([[0.5] * 100], [[0.51] * 100]).round(3).tolist()
    [[0.56]]
    >>> kernel.truncation_error_ < 1e-6
    True
    """

    tolerance: float = 1e-4
    max_bond_dimension: int | None = None

    def __post_init__(self) -> None:
        check_positive("tolerance", self.tolerance, 1)
        if self.max_bond_dimension is not None:
            check_count("max_bond_dimension", self.max_bond_dimension)

    @property
    def approximation_key(self) -> str:
        return f"mps, tolerance={float(self.tolerance)}, bond={self.max_bond_dimension}"

    @classmethod
    def create_exact(cls) -> Simulator:
        return _ExactMPSSimulator(tolerance=EXACT_TOLERANCE)

    @classmethod
    def estimate_seconds(cls, job: Job, max_seconds: float) -> float:
        """Use the circuit's bound on the bonds if it is small, and else the largest row's."""
        circuit = job.circuit
        if job.is_sampled:  # simulators draw these shots differently, so the batch must not decide
            is_faster = get_cached(("mps sampling", circuit.key), partial(_samples_faster, circuit))
            return 0.0 if is_faster else math.inf
        if costs.estimate_minimum(job) > max_seconds or (program := get_program(circuit)) is None:
            return math.inf
        bonds = _bound_bonds(circuit)
        if bonds.max() > costs.MAX_UNPROBED_BOND and len(job.rows):
            # Few bonds reach the cap, so it is raised where one row is a small part of the job.
            seconds = max_seconds * min(4, 1 + job.row_count / 8)
            limit = costs.find_bond_limit(job, program, bonds, seconds, DEFAULT_BOND_LIMIT)
            row = job.rows[np.abs(job.rows).sum(axis=1).argmax()]
            with limit_blas_threads():
                state = limit and _evolve_row(
                    circuit, row, EXACT_TOLERANCE / job.sensitivity, limit
                )
            if not state:
                return math.inf
            bonds = state.bonds
        return costs.estimate_seconds(job, program, bonds)

    def get_state_bytes(self, circuit: KeyedCircuit) -> int:
        bonds = _bound_bonds(circuit).clip(max=self.max_bond_dimension or _TYPICAL_BOND)
        return int(32 * bonds[:-1] @ bonds[1:])

    def prepare_states(
        self, circuit: KeyedCircuit, rows: np.ndarray, sensitivity: float = 2.0
    ) -> np.ndarray:
        # The margin is for the discarded weight, which is at most twice the squared error.
        max_error = self.tolerance / (sensitivity + 2 * self.tolerance)
        prepare_state = partial(self._prepare_state, circuit, rows, max_error)
        states, byte_count = np.empty(len(rows), object), 0
        # Rows of large norm tend to be the most entangled, so a refusal comes early.
        order = np.argsort(-np.abs(rows).sum(axis=1), kind="stable")
        for start in range(0, len(rows), _BATCH_ROWS):
            indices = order[start : start + _BATCH_ROWS]
            with limit_blas_threads():
                states[indices] = map_threads(prepare_state, indices.tolist())
            byte_count += sum(state.data.nbytes for state in states[indices])
            require_memory(
                byte_count,
                f"The matrix product states of {start + len(indices):,} rows",
                "Use fewer rows, or a smaller max_bond_dimension.",
            )
        return states

    def get_state_errors(self, states: np.ndarray) -> np.ndarray:
        # The second term covers the correction in `overlaps.compute_overlaps`.
        return np.array(
            [min(1, state.error + (1 - state.retained_weight)) for state in states], float
        )

    def get_bond_dimensions(self, states: np.ndarray) -> np.ndarray:
        """Return each state's largest bond dimension."""
        return np.array([state.bonds.max() for state in states])

    def compute_overlaps(self, left: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
        with limit_blas_threads():
            return overlaps.compute_overlaps(left, right)

    def compute_probabilities(self, states: np.ndarray, bases: np.ndarray) -> np.ndarray:
        n_qubits = bases.shape[1]
        require_memory(
            8 * 2.0 ** min(n_qubits, 900) * (len(states) + 2) * (len(bases) + 4),
            f"The outcome probabilities of {n_qubits} qubits",
            "FidelityKernel and ProjectedKernel work at any width.",
        )
        vectors = np.array([state.compute_statevector() for state in states])
        return compute_basis_probabilities(vectors, bases)

    def compute_expectations(self, states: np.ndarray, bases: np.ndarray) -> np.ndarray:
        with limit_blas_threads():
            matrices = np.array(
                [measurement.compute_density_matrices(s.bonds, s.data) for s in states]
            )
        zero = measurement.compute_basis_rotations(bases)[:, :, 0]
        return 2 * np.einsum("uqz,rqzy,uqy->ruq", zero, matrices, zero.conj()).real - 1

    def sample_expectations(
        self, states: np.ndarray, bases: np.ndarray, ids: np.ndarray, shots: int, seed: np.uint64
    ) -> np.ndarray:
        rotations = measurement.compute_basis_rotations(bases)

        def count_zeros(index: int) -> np.ndarray:
            bonds, data = states[index].bonds, states[index].data
            return measurement.count_zero_outcomes(bonds, data, rotations, shots, ids[index], seed)

        return (2 * np.array(map_threads(count_zeros, range(len(states)))) - shots) / shots

    def _prepare_state(
        self, circuit: KeyedCircuit, rows: np.ndarray, max_error: float, index: int
    ) -> MatrixProductState:
        row, max_bond = rows[index], int(self.max_bond_dimension or DEFAULT_BOND_LIMIT)
        abort_error = math.inf if self.max_bond_dimension else 0.0
        if state := _evolve_row(circuit, row, max_error, max_bond, abort_error):
            return state
        values = np.array2string(row, precision=4, threshold=8, edgeitems=4)
        raise RowError(
            row,
            index,
            f"{{row}}, with parameter values {values}, needs a bond dimension above {max_bond} to "
            f"meet tolerance={self.tolerance:g}. Use a smaller scale or fewer layers, or accept an "
            "approximation with simulator=MPSSimulator(max_bond_dimension=32) and read its "
            "error bound from the kernel's truncation_error_.",
        )


class _ExactMPSSimulator(MPSSimulator):
    """Also refuses a row whose rounding errors exceed `tolerance`."""

    def _prepare_state(
        self, circuit: KeyedCircuit, rows: np.ndarray, max_error: float, index: int
    ) -> MatrixProductState:
        state = super()._prepare_state(circuit, rows, max_error, index)
        if state.error + (1 - state.retained_weight) > max_error:
            raise RowError(rows[index], index, f"{{row}} exceeds tolerance={self.tolerance:g}.")
        return state


class TruncatingMPSSimulator(MPSSimulator):
    """Gives the states of `MPSSimulator()`, and truncates the rows that it would refuse."""

    @property
    def approximation_key(self) -> str:
        return f"{super().approximation_key}, fallback bond={_FALLBACK_BOND}"

    def _prepare_state(
        self, circuit: KeyedCircuit, rows: np.ndarray, max_error: float, index: int
    ) -> MatrixProductState:
        evolve = partial(_evolve_row, circuit, rows[index], max_error)
        state = evolve(DEFAULT_BOND_LIMIT) or evolve(_FALLBACK_BOND, 1.0)
        state = state or evolve(_UNBOUNDED_BOND, math.inf)
        assert state is not None
        if state.error > _WARNING_ERROR:
            warnings.warn(
                f"A row needs a bond dimension above {DEFAULT_BOND_LIMIT}, so it was truncated, "
                f"with an error bound above {_WARNING_ERROR}. Use a smaller scale or fewer layers.",
                stacklevel=2,
            )
        return state


def _evolve_row(
    circuit: KeyedCircuit,
    row: np.ndarray,
    max_error: float,
    max_bond: int,
    abort_error: float = 0.0,
) -> MatrixProductState | None:
    """Return the row's state, or `None` if `max_bond` binds at an error from `abort_error`."""
    if (program := get_program(circuit)) is None:
        vector = StatevectorSimulator().prepare_states(circuit, row[None])[0]
        state = compress_statevector(vector, max_error, max_bond)
        is_limited = state.bonds.max() == max_bond and state.error > max(max_error, abort_error)
        return None if is_limited else state
    angles = evaluate_expressions(program.expressions, row[None])[0]
    if not np.isfinite(angles).all():
        raise ValueError(f"The feature map has an undefined or infinite angle at {row}.")
    run = partial(run_program, *program[:4], angles, circuit.n_qubits, max_error, max_bond)
    # A product's bond may exceed the final one. Where only that limit binds, it is raised.
    product_bond = max_bond * (4 if not abort_error and circuit.n_qubits <= _NARROW_QUBITS else 2)
    bonds, data, error, weight, flags = run(product_bond, abort_error)
    while flags == PRODUCT_LIMITED and error > max_error and len(data):
        product_bond *= 2
        bonds, data, error, weight, flags = run(product_bond, abort_error)
    return MatrixProductState(bonds, data, error, weight) if len(data) else None


def _samples_faster(circuit: KeyedCircuit) -> bool:
    """Return whether shots of a row with generic values are faster than from a statevector."""
    if circuit.n_qubits < _MIN_SAMPLING_QUBITS or get_program(circuit) is None:
        return False
    row = np.random.default_rng(0).uniform(0.1, 0.9, circuit.circuit.num_parameters)
    with suppress(ValueError), limit_blas_threads():  # an angle may be undefined at that row
        return _evolve_row(circuit, row, EXACT_TOLERANCE, _MAX_SAMPLING_BOND) is not None
    return False


def _bound_bonds(circuit: KeyedCircuit) -> np.ndarray:
    """Return an upper bound on each exact bond dimension, for any row."""
    cuts, program = np.arange(circuit.n_qubits + 1), get_program(circuit)
    bits = np.minimum(cuts, cuts[::-1]).clip(max=30)
    return 2.0 ** (bits if program is None else np.minimum(bits, program.bond_bits))


def get_program(circuit: KeyedCircuit) -> Program | None:
    """Return the circuit's program, or `None` if its states have to come from statevectors."""

    def build_program() -> Program | None:
        try:
            return encode_schedule(get_schedule(circuit))
        except UnsupportedError as error:
            if fits_statevector(circuit):
                return None
            raise UnsupportedError(
                f"MPSSimulator cannot apply '{error}', and {circuit.n_qubits} qubits are too many "
                "for a statevector. Write it as standard gates, or as constant matrices on at most "
                "six qubits."
            ) from error

    return get_cached(("mps program", circuit.key), build_program)
