"""The `Simulator` that keeps statevectors on a GPU."""

from collections.abc import Callable

import numpy as np

from qklab.circuits.feature_maps import get_amplitude_gate
from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.base import Pullback, Simulator, UnsupportedError, project_bloch_vectors
from qklab.simulation.gpu import operations
from qklab.simulation.gpu.arrays import (
    Array,
    DeviceStates,
    copy_to_host,
    get_device_bytes,
    get_namespace,
    has_gpu,
)
from qklab.simulation.gpu.program import ArrayProgram
from qklab.simulation.program.expressions import backpropagate_expressions, evaluate_expressions
from qklab.simulation.program.scheduling import schedule_circuit
from qklab.simulation.statevector.simulator import StatevectorSimulator
from qklab.utils.cache import get_cached
from qklab.utils.memory import TooLargeError, get_block_bytes, partition_rows


class ArraySimulator(Simulator):
    """Runs the fused program as array operations: on CuPy if there is a GPU, else on NumPy."""

    has_adjoint = True
    fills_upper_triangle = True
    max_tile_rows = 4096

    @property
    def block_bytes(self) -> int:
        """Two blocks, their conjugates and a workspace fit on the device together."""
        return get_device_bytes() // 6 if has_gpu() else get_block_bytes()

    def get_state_bytes(self, circuit: KeyedCircuit) -> int:
        return 16 * 2**circuit.n_qubits

    def prepare_states(
        self, circuit: KeyedCircuit, rows: np.ndarray, sensitivity: float = 2.0
    ) -> DeviceStates:
        self._require_states(circuit, len(rows))
        if (program := _get_program(circuit)) is None:
            return DeviceStates(StatevectorSimulator().prepare_states(circuit, rows))
        states = get_namespace().empty((len(rows), 2**circuit.n_qubits), complex)
        slot_values = _evaluate_slots(program, rows)
        for block in self._partition_states(states):
            program.run_forward(slot_values[block], states[block])
        return DeviceStates(states)

    def concatenate_states(self, batches: list[DeviceStates]) -> DeviceStates:
        return DeviceStates(get_namespace().concatenate([batch.array for batch in batches]))

    def compute_overlaps(self, left: DeviceStates, right: DeviceStates | None = None) -> np.ndarray:
        products = operations.compute_inner_products(left.array, right and right.array)
        return copy_to_host(_square_moduli(products, is_symmetric=right is None))

    def compute_probabilities(self, states: DeviceStates, bases: np.ndarray) -> np.ndarray:
        xp, size = get_namespace(), states.array.shape[1]
        cosines, sines = np.cos(bases[..., 0] / 2), np.sin(bases[..., 0] / 2)
        phases = np.exp(-1j * bases[..., 1])
        entries = np.stack([cosines, sines * phases, -sines, cosines * phases], axis=-1)
        gates = xp.asarray(entries.reshape(*bases.shape[:2], 2, 2))
        probabilities = np.empty((len(states) * len(bases), size))
        for block in partition_rows(len(probabilities), 16 * size, self.block_bytes // 4):
            rows, basis_indices = xp.divmod(xp.arange(block.start, block.stop), len(bases))
            rotated = states.array[rows]
            operations.apply_layer(rotated, gates[basis_indices])
            probabilities[block] = copy_to_host(_square_moduli(rotated))
        return probabilities.reshape(len(states), len(bases), size)

    def compute_expectations(self, states: DeviceStates, bases: np.ndarray) -> np.ndarray:
        return project_bloch_vectors(self._compute_bloch_vectors(states.array), bases)

    def differentiate_overlaps(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        if _get_program(circuit) is None:
            return StatevectorSimulator().differentiate_overlaps(circuit, rows)
        xp, states = get_namespace(), self.prepare_states(circuit, rows).array
        products = operations.compute_inner_products(states)

        def compute_cotangents(gradient: Array, block: slice) -> Array:
            return (2 * gradient[block] * xp.conj(products[block])) @ states

        pull_back = self._create_pullback(circuit, rows, states, compute_cotangents)
        return copy_to_host(_square_moduli(products, is_symmetric=True)), pull_back

    def differentiate_bloch_vectors(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        if _get_program(circuit) is None:
            return StatevectorSimulator().differentiate_bloch_vectors(circuit, rows)
        xp, states = get_namespace(), self.prepare_states(circuit, rows).array

        def compute_cotangents(gradient: Array, block: slice) -> Array:
            sums = xp.einsum("rpq,pab->qrab", gradient[block], xp.asarray(operations.PAULIS))
            return sum(operations.apply_gate(states[block], g, q) for q, g in enumerate(sums))

        pull_back = self._create_pullback(circuit, rows, states, compute_cotangents)
        return self._compute_bloch_vectors(states), pull_back

    def _create_pullback(
        self,
        circuit: KeyedCircuit,
        rows: np.ndarray,
        states: Array,
        compute_cotangents: Callable[[Array, slice], Array],
    ) -> Pullback:
        program = _get_program(circuit)
        assert program is not None

        def pull_back(gradient: np.ndarray) -> np.ndarray:
            slot_values, device_gradient = _evaluate_slots(program, rows), xp.asarray(gradient)
            parts = [
                program.run_adjoint(
                    slot_values[b], states[b], compute_cotangents(device_gradient, b)
                )
                for b in self._partition_states(states)
            ]
            slot_gradients = copy_to_host(xp.ascontiguousarray(xp.concatenate(parts)[:, :-1]))
            return backpropagate_expressions(program.expressions, rows, slot_gradients)

        xp = get_namespace()
        return pull_back

    def _compute_bloch_vectors(self, states: Array) -> np.ndarray:
        blocks = self._partition_states(states)
        reduced = [copy_to_host(operations.reduce_to_qubits(states[b], states[b])) for b in blocks]
        return np.einsum("rqab,pba->rpq", np.concatenate(reduced), operations.PAULIS).real

    def _partition_states(self, states: Array) -> list[slice]:
        """Split rows into blocks whose temporary arrays together take about two `block_bytes`."""
        return partition_rows(len(states), 16 * states.shape[1], self.block_bytes // 4)

    def _require_states(self, circuit: KeyedCircuit, row_count: int) -> None:
        if (row_count + 3) * self.get_state_bytes(circuit) > 4 * self.block_bytes:
            raise TooLargeError(
                f"The states of {row_count:,} rows of {circuit.n_qubits} qubits exceed the GPU's "
                'memory. Use fewer qubits, a smaller batch_size, or simulator="mps".'
            )


class GPUSimulator(ArraySimulator):
    """`ArraySimulator`, refused where there is no GPU. A pickled one continues on NumPy."""

    def __init__(self) -> None:
        if not has_gpu():
            raise ValueError(
                'simulator="gpu" needs an NVIDIA GPU and CuPy, and found none. Install qklab with '
                'its `gpu` extra, or use simulator="auto".'
            )

    @classmethod
    def is_suitable(cls, circuit: KeyedCircuit, row_count: int) -> bool:
        """Never: the job size from which a GPU gains has not been measured."""
        return False


def _get_program(circuit: KeyedCircuit) -> ArrayProgram | None:
    """Return `None` for a circuit without a fused program, whose states come from the CPU."""

    def translate() -> ArrayProgram | None:
        try:
            return ArrayProgram(schedule_circuit(circuit.circuit))
        except UnsupportedError:
            return None

    if get_amplitude_gate(circuit.circuit):
        return None
    return get_cached(("array program", circuit.key), translate)


def _evaluate_slots(program: ArrayProgram, rows: np.ndarray) -> Array:
    """Return each row's angles on the device, and a last column of zeros."""
    values = np.pad(evaluate_expressions(program.expressions, rows), ((0, 0), (0, 1)))
    if np.isnan(values.sum()):
        row = rows[np.isnan(values).any(axis=1).argmax()]
        raise ValueError(f"The feature map has an undefined or infinite angle at {row}.")
    return get_namespace().asarray(values)


def _square_moduli(values: Array, is_symmetric: bool = False) -> Array:
    squares = values.real**2 + values.imag**2
    # A matrix product rounds the two triangles of a diagonal block differently.
    return get_namespace().maximum(squares, squares.T) if is_symmetric else squares
