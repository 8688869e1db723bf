"""The `Simulator` that keeps statevectors on a GPU."""

from collections.abc import Callable
from functools import partial

import numpy as np

from qklab.circuits.feature_maps import get_amplitude_gate
from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.base import Pullback, Simulator, UnsupportedError, project_bloch_vectors
from qklab.simulation.gpu import device, operations
from qklab.simulation.gpu.device import Array, DeviceStates, copy_to_host, get_namespace, has_gpu
from qklab.simulation.gpu.program import PAIR_PAULIS, ArrayProgram, list_layer_gates
from qklab.simulation.program.expressions import backpropagate_expressions, evaluate_expressions
from qklab.simulation.program.scheduling import get_schedule
from qklab.simulation.statevector.simulator import StatevectorSimulator
from qklab.utils.cache import get_cached
from qklab.utils.memory import TooLargeError, get_block_bytes, get_memory_limit, partition_rows


class ArraySimulator(Simulator):
    """Runs the fused program as array operations: on CuPy if there is a GPU, else on NumPy."""

    has_adjoint = True
    fills_upper_triangle = True
    max_tile_rows = 4096

    @property
    def block_bytes(self) -> int:
        """Two blocks, their conjugates and a workspace fit in this worker's memory together."""
        if not has_gpu():
            return get_block_bytes()
        return int(device.probe_device().free_bytes * device.get_device_fraction() / 6)

    def get_state_bytes(self, circuit: KeyedCircuit) -> int:
        return 16 * 2**circuit.n_qubits

    def prepare_states(
        self, circuit: KeyedCircuit, rows: np.ndarray, sensitivity: float = 2.0
    ) -> DeviceStates:
        self._require_states(circuit, len(rows))
        device.trim_memory_pool(4 * self.block_bytes)
        if (program := _get_program(circuit)) is None:
            return DeviceStates(StatevectorSimulator().prepare_states(circuit, rows))
        states = get_namespace().empty((len(rows), 2**program.n_qubits), complex)
        slot_values = _evaluate_slots(program, rows)
        for block in partition_rows(len(rows), program.row_bytes, self.block_bytes // 2):
            program.run_forward(slot_values[block], states[block])
        return DeviceStates(states)

    def concatenate_states(self, batches: list[DeviceStates]) -> DeviceStates:
        return DeviceStates(get_namespace().concatenate([batch.array for batch in batches]))

    def compute_overlaps(self, left: DeviceStates, right: DeviceStates | None = None) -> np.ndarray:
        products = operations.compute_inner_products(left.array, right and right.array)
        return copy_to_host(_square_moduli(products, is_symmetric=right is None))

    def compute_probabilities(self, states: DeviceStates, bases: np.ndarray) -> np.ndarray:
        """On the host: the result is larger than the states, so it would take longer to copy."""
        return StatevectorSimulator().compute_probabilities(copy_to_host(states.array), bases)

    def compute_expectations(self, states: DeviceStates, bases: np.ndarray) -> np.ndarray:
        if bases.shape[1] == 1:
            return super().compute_expectations(states, bases)
        return project_bloch_vectors(_compute_bloch_vectors(states.array), bases)

    def differentiate_overlaps(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        if (program := _get_program(circuit)) is None:
            return StatevectorSimulator().differentiate_overlaps(circuit, rows)
        xp, states = get_namespace(), self.prepare_states(circuit, rows).array
        products = operations.compute_inner_products(states)

        def compute_cotangents(gradient: Array, block: slice) -> Array:
            return (2 * gradient[block] * xp.conj(products[block])) @ states

        pull_back = partial(self._pull_back, program, rows, states, compute_cotangents)
        return copy_to_host(_square_moduli(products, is_symmetric=True)), pull_back

    def differentiate_bloch_vectors(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        if (program := _get_program(circuit)) is None:
            return StatevectorSimulator().differentiate_bloch_vectors(circuit, rows)
        xp, states = get_namespace(), self.prepare_states(circuit, rows).array

        def compute_cotangents(gradient: Array, block: slice) -> Array:
            padded = xp.pad(gradient[block], ((0, 0), (0, 0), (0, circuit.n_qubits % 2)))
            weights = padded.reshape(len(padded), 3, -1, 2)
            observables = xp.einsum("rpkb,bpij->krij", weights, xp.asarray(PAIR_PAULIS))
            return sum(
                operations.apply_matrix(states[block], observables[index], qubits)
                for qubits, index in list_layer_gates(circuit.n_qubits)
            )

        pull_back = partial(self._pull_back, program, rows, states, compute_cotangents)
        return _compute_bloch_vectors(states), pull_back

    def _pull_back(
        self,
        program: ArrayProgram,
        rows: np.ndarray,
        states: Array,
        compute_cotangents: Callable[[Array, slice], Array],
        gradient: np.ndarray,
    ) -> np.ndarray:
        slot_values, gradient = _evaluate_slots(program, rows), get_namespace().asarray(gradient)
        parts = [
            program.run_adjoint(slot_values[b], states[b], compute_cotangents(gradient, b))
            for b in partition_rows(len(rows), program.row_bytes, self.block_bytes // 4)
        ]
        slot_gradients = copy_to_host(get_namespace().concatenate(parts)[:, :-1].copy())
        return backpropagate_expressions(program.expressions, rows, slot_gradients)

    def _require_states(self, circuit: KeyedCircuit, row_count: int) -> None:
        limit = 2 * device.probe_device().free_bytes // 3 if has_gpu() else get_memory_limit()
        if (required := (row_count + 3) * self.get_state_bytes(circuit)) > limit:
            raise TooLargeError(
                f"The states of {row_count:,} rows of {circuit.n_qubits} qubits need "
                f"{required / 1e9:.3g} GB of the GPU's memory, and the limit is {limit / 1e9:.3g} "
                'GB. Use fewer qubits, a smaller batch_size, or simulator="mps".'
            )


class GPUSimulator(ArraySimulator):
    """`ArraySimulator`, refused where there is no GPU. A pickled one continues on NumPy."""

    def __init__(self) -> None:
        if error := device.probe_device().error:
            raise ValueError(f'simulator="gpu" found no usable NVIDIA GPU. {error}')


def _compute_bloch_vectors(states: Array) -> np.ndarray:
    gates = list_layer_gates(n_qubits := states.shape[1].bit_length() - 1)
    reduced = [operations.reduce_to_pair(states, states, gate.qubits) for gate in gates]
    densities = copy_to_host(get_namespace().stack(reduced))
    vectors = np.tensordot(densities, PAIR_PAULIS, ([2, 3], [3, 2])).real  # (pair, row, bit, axis)
    return vectors.transpose(1, 3, 0, 2).reshape(len(states), 3, -1)[..., :n_qubits]


def _get_program(circuit: KeyedCircuit) -> ArrayProgram | None:
    """Return `None` for one qubit, or without a fused program: those states come from the CPU."""

    def translate() -> ArrayProgram | None:
        try:
            return ArrayProgram(get_schedule(circuit))
        except UnsupportedError:
            return None

    if circuit.n_qubits == 1 or get_amplitude_gate(circuit.circuit):
        return None
    return get_cached(("array program", has_gpu(), circuit.key), translate)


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
