"""Exact states of a parameterised circuit, for all rows at once."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from qiskit.quantum_info import Statevector

from qklab.circuits.feature_maps import get_amplitude_gate, normalize_amplitudes
from qklab.circuits.keys import KeyedCircuit
from qklab.circuits.normalization import check_parameter_order, normalize_circuit
from qklab.simulation.base import Pullback, Simulator, UnsupportedError, project_bloch_vectors
from qklab.simulation.program.fusion import MATRIX, Program, translate_circuit
from qklab.simulation.program.lanes import LANE_BITS, LANES
from qklab.simulation.statevector import measurement, products
from qklab.simulation.statevector.adjoint import run_adjoint
from qklab.simulation.statevector.bloch import apply_pauli_sums, compute_bloch_vectors
from qklab.simulation.statevector.steps import run_program
from qklab.utils.cache import get_cached
from qklab.utils.memory import get_block_bytes, get_memory_limit, require_memory
from qklab.utils.threads import run_strided

# A thread's workspace, in buffers of LANES states.
_FORWARD_BUFFERS, _ADJOINT_BUFFERS = 3, 5
_DIFFERENCE_STEP = 1e-6


class StatevectorSimulator(Simulator):
    """Runs the fused program on full statevectors. Its states are an array (row, amplitude)."""

    has_adjoint = True

    @classmethod
    def is_suitable(cls, circuit: KeyedCircuit, row_count: int) -> bool:
        return (_FORWARD_BUFFERS * LANES + 2) * 16 * 2**circuit.n_qubits <= get_memory_limit()

    def get_state_bytes(self, circuit: KeyedCircuit) -> int:
        return 16 * 2**circuit.n_qubits

    def prepare_states(
        self, circuit: KeyedCircuit, rows: np.ndarray, sensitivity: float = 2.0
    ) -> np.ndarray:
        require_memory(
            (len(rows) + _FORWARD_BUFFERS * LANES) * self.get_state_bytes(circuit),
            f"Simulating {len(rows):,} rows of {circuit.n_qubits} qubits",
            "Use fewer qubits (PCA, or VariableSubsampling(rotate=True)) or fewer rows.",
        )
        return _compute_states(circuit, _get_program(circuit), rows, 0)

    def compute_overlaps(self, left: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
        return products.compute_overlaps(left, right)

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
        require_memory(
            (2 * len(rows) + _ADJOINT_BUFFERS * LANES) * self.get_state_bytes(circuit),
            f"The gradient of {len(rows):,} rows of {circuit.n_qubits} qubits",
            "Use fewer qubits or a smaller batch_size.",
        )
        program, lane_bits = _get_program(circuit), 0
        # A single row would leave seven lanes idle, so its amplitudes fill them.
        if len(rows) == 1 and program and program.n_qubits >= LANE_BITS:
            lane_bits = 0 if MATRIX in program.steps[:, 0] else LANE_BITS
        states = _compute_states(circuit, program, rows, lane_bits)

        def pull_back(cotangents: np.ndarray) -> np.ndarray:
            cotangents = np.ascontiguousarray(cotangents, complex).reshape(states.shape)
            if program is None:
                return pull_back_without_program(circuit, rows, states, cotangents)
            gradients = np.zeros(rows.shape)
            arguments = rows, states.view(float), cotangents.view(float), gradients, lane_bits
            _run_tiles(run_adjoint, program, _ADJOINT_BUFFERS, *arguments)
            return gradients

        return states, pull_back

    def differentiate_overlaps(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        states, pull_back = self.differentiate_states(circuit, rows)
        inner_products = products.compute_inner_products(states)
        overlaps = products.compute_squared_moduli(inner_products, True)
        measurement.mirror_lower_triangle(overlaps)
        return overlaps, lambda G: pull_back(products.combine_states(states, inner_products, G))

    def differentiate_bloch_vectors(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        states, pull_back = self.differentiate_states(circuit, rows)
        return compute_bloch_vectors(states), lambda G: pull_back(apply_pauli_sums(states, G))


def _get_program(circuit: KeyedCircuit) -> Program | None:
    """Return the fused program, or `None` for amplitude encoding and for unsupported gates."""

    def translate() -> Program | None:
        try:
            return (
                None if get_amplitude_gate(circuit.circuit) else translate_circuit(circuit.circuit)
            )
        except UnsupportedError:
            return None

    return get_cached(("statevector program", circuit.key), translate)


def _run_tiles(
    routine: Callable, program: Program, buffer_count: int, rows: np.ndarray, *arguments: object
) -> None:
    size = 2**program.n_qubits
    threads = max(1, 2 * get_block_bytes() // (buffer_count * LANES * 16 * size))
    threads, work = min(threads, -(-len(rows) // LANES)), len(rows) * size * len(program.steps)
    run_strided(routine, work, *program[1:], rows, *arguments, max_threads=threads)


def _compute_states(
    circuit: KeyedCircuit, program: Program | None, rows: np.ndarray, lane_bits: int
) -> np.ndarray:
    if program is None and (gate := get_amplitude_gate(circuit.circuit)):
        return gate.compute_states(rows).astype(complex, order="C")
    states = np.empty((len(rows), 2**circuit.n_qubits), complex)
    if program is None:
        for state, row in zip(states, rows, strict=True):
            state[:] = Statevector(circuit.circuit.assign_parameters(row)).data
        return states
    _run_tiles(run_program, program, _FORWARD_BUFFERS, rows, states.view(float), lane_bits)
    # An undefined angle propagates to every amplitude.
    if np.isnan(states[:, 0].sum()):
        row = rows[np.isnan(states[:, 0]).argmax()]
        raise ValueError(f"The feature map has an undefined or infinite angle at {row}.")
    return states


def pull_back_without_program(
    circuit: KeyedCircuit, rows: np.ndarray, states: np.ndarray, cotangents: np.ndarray
) -> np.ndarray:
    """Return 2 Re⟨λ|∂ψ/∂θ⟩ for a circuit that `translate_circuit` does not support."""
    if gate := get_amplitude_gate(circuit.circuit):
        tangents = cotangents - np.vecdot(cotangents, states).real[:, None] * states
        tangents = tangents.view(float) if gate.is_complex else tangents.real
        return 2 * tangents[:, : rows.shape[1]] / np.linalg.norm(rows, axis=1, keepdims=True)
    gradients = np.empty(rows.shape)
    for index, shift in enumerate(_DIFFERENCE_STEP * np.eye(rows.shape[1])):
        upper, lower = (_compute_states(circuit, None, rows + s, 0) for s in (shift, -shift))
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
