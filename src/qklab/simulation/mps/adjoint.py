"""Gradients of shallow circuits at any width, on matrix product states that are never compressed.

Qubit q's tensor is then the product of the operators' sites on q, and depends on a few angles. One
sweep each way gives a loss's gradient by every tensor, and central differences that by the angles.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.base import Job, Pullback
from qklab.simulation.mps.evolution import build_site, rotate_qubit
from qklab.simulation.mps.program import COUPLINGS, ROTATIONS, Program
from qklab.simulation.mps.simulator import EXACT_TOLERANCE, MPSSimulator, get_program
from qklab.simulation.program.expressions import backpropagate_expressions, evaluate_expressions
from qklab.utils.compilation import njit
from qklab.utils.memory import partition_rows
from qklab.utils.threads import limit_blas_threads

_MAX_BOND_BITS = 4
_DIFFERENCE_STEP = 1e-5  # its truncation and rounding errors are both about 1e-11
_PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_PAULI_ANGLES = np.array([[np.pi / 2, 0], [np.pi / 2, np.pi / 2], [0, 0]])
_contract = partial(np.einsum, optimize=True)


class AdjointMPSSimulator(MPSSimulator):
    """For a circuit whose operators' bond dimensions multiply to at most 16."""

    has_adjoint = True

    @classmethod
    def estimate_seconds(cls, job: Job, max_seconds: float) -> float:
        """Return the time of the matrix and its gradient."""
        seconds = job.circuit.n_qubits * (6e-4 + 5e-5 * job.row_count)
        program = get_program(job.circuit) if seconds < max_seconds else None
        if program is None or program.bond_bits.max() > _MAX_BOND_BITS:
            return math.inf
        bonds = 2**program.bond_bits
        return (
            seconds + (job.pair_count + job.row_count) * (8e-8 * bonds**2 + 5e-9 * bonds**3).sum()
        )

    def differentiate_overlaps(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        chain = _Chain(circuit, rows)
        bras = [tensor.conj()[None] for tensor in chain.tensors]
        blocks = chain.partition(len(rows))
        products = np.concatenate([chain.sweep_right(bras, b)[-1][..., 0, 0] for b in blocks])

        def pull_back(gradient: np.ndarray) -> np.ndarray:
            weights = 2 * gradient * products.conj()
            return np.concatenate([chain.pull_back(bras, weights[b], b) for b in blocks])

        matrix = abs(products) ** 2
        return (matrix + matrix.T) / 2, pull_back

    def differentiate_bloch_vectors(
        self, circuit: KeyedCircuit, rows: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        chain, n_qubits = _Chain(circuit, rows), circuit.n_qubits

        def generate_bras(gradient: np.ndarray, block: slice) -> Iterator[np.ndarray]:
            """Yield the conjugate of Σ cₚPψ; that sum is an operator of bond dimension 2."""
            for qubit, tensor in enumerate(tensors[block] for tensors in chain.tensors):
                site = np.zeros((len(tensor), 2, 2, 2, 2), complex)
                site[:, 0, 0] = site[:, 1, 1] = np.eye(2)
                site[:, 0, 1] = np.tensordot(gradient[block, :, qubit], _PAULIS, 1)
                site = site[:, : 1 + (qubit > 0), int(qubit == n_qubits - 1) :]
                bra = _contract("imnyz,iazb->imaynb", site, tensor).conj()
                yield bra.reshape(len(bra), 1, site.shape[1] * tensor.shape[1], 2, -1)

        def pull_back(gradient: np.ndarray) -> np.ndarray:
            ones, blocks = np.ones((len(rows), 1)), chain.partition(4)
            parts = [chain.pull_back([*generate_bras(gradient, b)], ones[b], b) for b in blocks]
            return np.concatenate(parts)

        states = MPSSimulator(tolerance=EXACT_TOLERANCE / 100).prepare_states(circuit, rows)
        bases = _PAULI_ANGLES[:, None].repeat(n_qubits, axis=1)
        return self.compute_expectations(states, bases), pull_back


class _Chain:
    """`tensors[q]` has shape (row, left bond, bit, right bond). A bra has an axis j after `row`."""

    def __init__(self, circuit: KeyedCircuit, rows: np.ndarray) -> None:
        program = get_program(circuit)
        assert program is not None
        self.program, self.rows = program, rows
        self.angles = evaluate_expressions(program.expressions, rows)
        if not (is_finite := np.isfinite(self.angles).all(axis=1)).all():
            row = rows[is_finite.argmin()]
            raise ValueError(f"The feature map has an undefined or infinite angle at {row}.")
        self.tensors = [_build_tensors(program, self.angles, q) for q in range(circuit.n_qubits)]

    def partition(self, bra_count: int) -> list[slice]:
        entry_count = sum(tensor[0].size for tensor in self.tensors)
        return partition_rows(len(self.rows), 32 * bra_count * entry_count)

    def sweep_right(self, bras: list[np.ndarray], block: slice) -> list[np.ndarray]:
        """Return the contraction up to each bond, of shape (row, j, bra bond, ket bond)."""
        lefts = [np.ones((block.stop - block.start, bras[0].shape[1], 1, 1), complex)]
        with limit_blas_threads():
            for bra, tensor in zip(bras, self.tensors, strict=True):
                product = _contract("ijac,icsd->ijasd", lefts[-1], tensor[block])
                lefts.append(_contract("ijasb,ijasd->ijbd", bra, product))
        return lefts

    def pull_back(self, bras: list[np.ndarray], weights: np.ndarray, block: slice) -> np.ndarray:
        """Return the gradient of 2 Re Σⱼ weights[i, j]·⟨braⱼ|ψᵢ⟩ by the parameters of row i."""
        lefts, right = self.sweep_right(bras, block), weights[..., None, None]
        angles, gradients = self.angles[block], np.zeros_like(self.angles[block])
        with limit_blas_threads():
            for qubit in reversed(range(len(bras))):
                product = _contract("ijasb,ijbd->ijasd", bras[qubit], right)
                environment = _contract("ijac,ijasd->icsd", lefts[qubit], product)
                right = _contract("ijasd,icsd->ijac", product, self.tensors[qubit][block])
                for slot in self.program.slots[qubit]:
                    shifted = np.stack([angles, angles])
                    shifted[..., slot] += [[_DIFFERENCE_STEP], [-_DIFFERENCE_STEP]]
                    upper, lower = (_build_tensors(self.program, a, qubit) for a in shifted)
                    gradients[:, slot] += (environment * (upper - lower)).real.sum(axis=(1, 2, 3))
        gradients /= _DIFFERENCE_STEP
        return backpropagate_expressions(self.program.expressions, self.rows[block], gradients)


def _build_tensors(program: Program, angles: np.ndarray, qubit: int) -> np.ndarray:
    left_bond, right_bond = (2 ** program.bond_bits[qubit : qubit + 2]).round().astype(int)
    out = np.zeros((len(angles), 2, left_bond, right_bond), complex)
    _fill_tensors(program.steps, program.integers, program.numbers, angles, qubit, out)
    return out.transpose(0, 2, 1, 3)


@njit(cache=True, nogil=True)
def _fill_tensors(
    steps: np.ndarray,
    integers: np.ndarray,
    numbers: np.ndarray,
    angles: np.ndarray,
    qubit: int,
    out: np.ndarray,
) -> None:
    """Multiply the qubit's sites onto |0⟩. A site's bond is the higher part of the new index."""
    for row in range(len(out)):
        tensor, height, width = out[row], 1, 1
        tensor[0, 0, 0] = 1
        for step in steps:
            for item in range(step[1], step[2] if step[0] == ROTATIONS else 0):
                if integers[item, 0] == qubit:
                    rotate_qubit(tensor, integers[item, 1], numbers[item], angles[row])
            if step[0] == COUPLINGS or not step[3] <= qubit < step[4]:
                continue
            site = build_site(step, qubit, integers, numbers, angles[row])
            right, left = site.shape[0] // 2, site.shape[1] // 2
            for a in range(height):
                for b in range(width):
                    zero, one = tensor[0, a, b], tensor[1, a, b]
                    for index in range(2 * right):
                        for m in range(left):
                            value = site[index, m] * zero + site[index, left + m] * one
                            tensor[index // right, m * height + a, index % right * width + b] = (
                                value
                            )
            height, width = height * left, width * right
