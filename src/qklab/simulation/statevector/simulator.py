"""Exact states of a parameterised circuit, for all rows at once."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from qiskit.quantum_info import Statevector

from qklab.circuits.feature_maps import get_amplitude_gate, normalize_amplitudes
from qklab.circuits.keys import KeyedCircuit
from qklab.circuits.normalization import check_parameter_order, normalize_circuit
from qklab.simulation.base import Job, Pullback, Simulator, UnsupportedError, project_bloch_vectors
from qklab.simulation.program.fusion import Program, estimate_nanoseconds, translate_schedule
from qklab.simulation.program.scheduling import get_schedule
from qklab.simulation.statevector import measurement, overlaps
from qklab.simulation.statevector.adjoint import run_adjoint
from qklab.simulation.statevector.bloch import apply_pauli_sums, compute_bloch_vectors
from qklab.simulation.statevector.steps import run_program
from qklab.simulation.statevector.tiles import select_tile_bits
from qklab.utils.cache import get_cached
from qklab.utils.memory import get_memory_limit, get_working_bytes, partition_rows, require_memory
from qklab.utils.threads import get_thread_count, run_strided

_DIFFERENCE_STEP = 1e-6
# With room for fewer states, a matrix would prepare each of them too often.
_MIN_STATE_COUNT = 26
# A single row would leave seven lanes idle, so above this width its amplitudes fill them.
_MAX_UNSPLIT_ROW_QUBITS = 8
# Nanoseconds on one core for each amplitude: of an overlap, and of one qubit's Bloch vector.
_OVERLAP_NANOSECONDS, _BLOCH_NANOSECONDS = 0.22, 0.5
_SUGGESTION = "Use fewer qubits (PCA, or VariableSubsampling(rotate=True)) or fewer rows."


def fits_statevector(circuit: KeyedCircuit) -> bool:
    """Return whether `simulator="auto"` is exact for this circuit."""
    return _MIN_STATE_COUNT * 16 * 2**circuit.n_qubits <= get_memory_limit()


class StatevectorSimulator(Simulator):
    """Runs the fused program on full statevectors. Its states are an array (row, amplitude)."""

    has_adjoint = True

    @property
    def working_bytes(self) -> int:
        return get_working_bytes()

    @classmethod
    def estimate_seconds(cls, job: Job, max_seconds: float) -> float:
        circuit, size = job.circuit, 2**job.circuit.n_qubits
        if 4 * 16 * size > get_memory_limit():
            return math.inf
        preparation_count = job.row_count + job.pair_count // (
            get_working_bytes() // (16 * size) + 1
        )
        nanoseconds = preparation_count * size * _estimate_amplitude_nanoseconds(circuit)
        if job.pair_count:  # a product of few rows is limited by the speed of memory
            nanoseconds += (job.pair_count + 4 * job.row_count) * size * _OVERLAP_NANOSECONDS
        else:
            nanoseconds += job.row_count * size * circuit.n_qubits * _BLOCH_NANOSECONDS
        return 1e-9 * nanoseconds / get_thread_count()

    def get_state_bytes(self, circuit: KeyedCircuit) -> int:
        return 16 * 2**circuit.n_qubits

    def prepare_states(
        self, circuit: KeyedCircuit, rows: np.ndarray, sensitivity: float = 2.0
    ) -> np.ndarray:
        description = f"Simulating {len(rows):,} rows of {circuit.n_qubits} qubits"
        require_memory((len(rows) + 1) * self.get_state_bytes(circuit), description, _SUGGESTION)
        return _compute_states(circuit, rows, select_tile_bits(circuit.n_qubits))

    def compute_overlaps(self, left: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
        return overlaps.compute_squared_moduli(overlaps.compute_inner_products(left, right))

    def compute_probabilities(self, states: np.ndarray, bases: np.ndarray) -> np.ndarray:
        return measurement.compute_basis_probabilities(states, bases)

    def compute_expectations(self, states: np.ndarray, bases: np.ndarray) -> np.ndarray:
        return project_bloch_vectors(compute_bloch_vectors(states), bases)

    def differentiate_states(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        """Return the states ψ, and a pullback from vectors λ to 2 Re⟨λ|∂ψ/∂θ⟩ for each row.

        With λ = Oψ, that is the gradient of ⟨ψ|O|ψ⟩. A gate that has only a matrix, such as a
        `HamiltonianGate`, has no derivative, so its circuit takes central differences of ψ.
        """
        self._require_gradient(circuit, len(rows))
        states = _compute_states(circuit, rows, _select_gradient_tile_bits(circuit, rows))

        def pull_back(cotangents: np.ndarray) -> np.ndarray:
            copy = np.array(cotangents, complex, order="C").reshape(states.shape)
            return _pull_back_states(circuit, rows, states, copy)

        return states, pull_back

    def differentiate_overlaps(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        blocks, get_states = self._partition_gradient(circuit, rows)
        products = np.zeros((len(rows), len(rows)), complex)
        for index, block in enumerate(blocks):
            states = get_states(block)
            products[block, block] = overlaps.compute_inner_products(states)
            for other in blocks[:index]:
                products[block, other] = overlaps.compute_inner_products(states, get_states(other))
        measurement.mirror_lower_triangle(products)

        def pull_back_block(gradient: np.ndarray, block: slice) -> np.ndarray:
            """λᵢ = 2 Σⱼ Gᵢⱼ ⟨ψⱼ|ψᵢ⟩ ψⱼ."""
            states = get_states(block)
            cotangents = np.zeros(states.shape, complex)
            for other in blocks:
                weights = 2 * gradient[block, other] * products[block, other]
                overlaps.add_combinations(
                    weights, states if other is block else get_states(other), cotangents
                )
            return _pull_back_states(circuit, rows[block], states, cotangents)

        matrix = overlaps.compute_squared_moduli(products)
        return matrix, lambda G: np.concatenate([pull_back_block(G, block) for block in blocks])

    def differentiate_bloch_vectors(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        blocks, get_states = self._partition_gradient(circuit, rows)

        def pull_back_block(gradient: np.ndarray, block: slice) -> np.ndarray:
            states = get_states(block)
            cotangents = apply_pauli_sums(states, gradient[block])
            return _pull_back_states(circuit, rows[block], states, cotangents)

        vectors = np.concatenate([compute_bloch_vectors(get_states(block)) for block in blocks])
        return vectors, lambda G: np.concatenate([pull_back_block(G, block) for block in blocks])

    def _partition_gradient(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[list[slice], Callable[[slice], np.ndarray]]:
        """Return blocks of rows, and their states: held if all fit, and else prepared again."""
        self._require_gradient(circuit, 1)
        state_bytes, budget = self.get_state_bytes(circuit), self.working_bytes
        if (remaining := budget - len(rows) * state_bytes) >= budget // 8 + 2 * state_bytes:
            states = self.prepare_states(circuit, rows)
            return partition_rows(len(rows), 2 * state_bytes, remaining), states.__getitem__
        blocks = partition_rows(len(rows), 3 * state_bytes, budget)
        return blocks, lambda block: self.prepare_states(circuit, rows[block])

    def _require_gradient(self, circuit: KeyedCircuit, row_count: int) -> None:
        description = f"The gradient of {row_count:,} rows of {circuit.n_qubits} qubits"
        require_memory(
            (3 * row_count + 1) * self.get_state_bytes(circuit), description, _SUGGESTION
        )


def _get_program(circuit: KeyedCircuit, tile_bits: int, is_adjoint: bool = False) -> Program | None:
    """Return the fused program, or `None` for amplitude encoding and for unsupported gates."""
    is_adjoint &= tile_bits < circuit.n_qubits

    def translate() -> Program | None:
        if get_amplitude_gate(circuit.circuit):
            return None
        try:
            return translate_schedule(get_schedule(circuit), tile_bits, is_adjoint)
        except UnsupportedError:
            return None

    return get_cached(("statevector program", circuit.key, tile_bits, is_adjoint), translate)


def _estimate_amplitude_nanoseconds(circuit: KeyedCircuit) -> float:
    def estimate() -> float:
        program = _get_program(circuit, select_tile_bits(circuit.n_qubits))
        return 10 * len(circuit.circuit) if program is None else estimate_nanoseconds(program)

    return get_cached(("statevector time", circuit.key), estimate)


def _select_gradient_tile_bits(circuit: KeyedCircuit, rows: np.ndarray) -> int:
    if len(rows) == 1:
        return select_tile_bits(circuit.n_qubits, _MAX_UNSPLIT_ROW_QUBITS)
    return select_tile_bits(circuit.n_qubits)


def _compute_states(circuit: KeyedCircuit, rows: np.ndarray, tile_bits: int) -> np.ndarray:
    program = _get_program(circuit, tile_bits)
    if program is None and (gate := get_amplitude_gate(circuit.circuit)):
        return gate.compute_states(rows).astype(complex, order="C")
    states = np.empty((len(rows), 2**circuit.n_qubits), complex)
    if program is None:
        for state, row in zip(states, rows, strict=True):
            state[:] = Statevector(circuit.circuit.assign_parameters(row)).data
        return states
    arguments = *program, tile_bits, rows, states
    run_strided(run_program, states.size * len(program.steps), *arguments, max_threads=len(rows))
    # An undefined angle propagates to every amplitude.
    if np.isnan(states[:, 0].sum()):
        row = rows[np.isnan(states[:, 0]).argmax()]
        raise ValueError(f"The feature map has an undefined or infinite angle at {row}.")
    return states


def _pull_back_states(
    circuit: KeyedCircuit, rows: np.ndarray, states: np.ndarray, cotangents: np.ndarray
) -> np.ndarray:
    """Return 2 Re⟨λ|∂ψ/∂θ⟩, and overwrite the `cotangents` λ."""
    tile_bits = _select_gradient_tile_bits(circuit, rows)
    if (program := _get_program(circuit, tile_bits, True)) is None:
        return pull_back_without_program(circuit, rows, states, cotangents)
    gradients, work = np.zeros(rows.shape), 3 * states.size * len(program.steps)
    arguments = *program, tile_bits, rows, states, cotangents, gradients
    run_strided(run_adjoint, work, *arguments, max_threads=len(rows))
    return gradients


def pull_back_without_program(
    circuit: KeyedCircuit, rows: np.ndarray, states: np.ndarray, cotangents: np.ndarray
) -> np.ndarray:
    """Return 2 Re⟨λ|∂ψ/∂θ⟩ for a circuit that has no fused program."""
    if gate := get_amplitude_gate(circuit.circuit):
        tangents = cotangents - np.vecdot(cotangents, states).real[:, None] * states
        tangents = tangents.view(float) if gate.is_complex else tangents.real
        return 2 * tangents[:, : rows.shape[1]] / np.linalg.norm(rows, axis=1, keepdims=True)
    gradients = np.empty(rows.shape)
    for index, shift in enumerate(_DIFFERENCE_STEP * np.eye(rows.shape[1])):
        upper, lower = (_compute_states(circuit, rows + s, 0) for s in (shift, -shift))
        gradients[:, index] = np.vecdot(cotangents, upper - lower).real / _DIFFERENCE_STEP
    return gradients


def statevectors(circuit: QuantumCircuit, values: ArrayLike) -> np.ndarray:
    """Return the state of `circuit` for each row of `values`, global phase included.

    Row i equals `Statevector(circuit.assign_parameters(values[i]))`.

    Parameters
    ----------
    circuit : QuantumCircuit
        Any unitary circuit.
    values : array of shape (row, parameter)
        Real, or complex for an `amplitude_map`.

    Returns
    -------
    array of shape (row, 2**qubits), in Qiskit's order

    Examples
    --------
    >>> from qklab import amplitude_map
    >>> statevectors(amplitude_map(2), [[3, 4j]]).round(9).tolist()
    [[(0.6+0j), 0.8j]]
    """
    rows = np.asarray(values)
    if rows.ndim != 2 or rows.shape[1] != circuit.num_parameters:
        raise ValueError(
            f"values must have shape (rows, {circuit.num_parameters}), not {rows.shape}."
        )
    if np.iscomplexobj(rows):
        if get_amplitude_gate(circuit) is None:
            raise ValueError("Complex values need an amplitude_map; a gate's angle is real.")
        return normalize_amplitudes(rows.astype(complex), circuit.num_qubits)
    check_parameter_order(circuit.parameters)
    keyed_circuit = KeyedCircuit(normalize_circuit(circuit))
    return StatevectorSimulator().prepare_states(keyed_circuit, np.array(rows, float, order="C"))
