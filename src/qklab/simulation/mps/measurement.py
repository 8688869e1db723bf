"""One-qubit expectations of a matrix product state, exact and from shots."""

import math

import numpy as np

from qklab.simulation.binomial import draw_binomial
from qklab.utils.compilation import njit
from qklab.utils.hashing import GOLDEN_GAMMA, mix_bits


def compute_basis_rotations(bases: np.ndarray) -> np.ndarray:
    """Return ⟨outcome|bit⟩ for polar and azimuthal angles, as (basis, qubit, outcome, bit)."""
    cosine, sine = np.cos(bases[..., 0] / 2), np.sin(bases[..., 0] / 2)
    phase = np.exp(-1j * bases[..., 1])
    entries = np.stack([cosine, sine * phase, -sine, cosine * phase], axis=-1)
    return entries.reshape(*cosine.shape, 2, 2)


@njit(cache=True, nogil=True)
def compute_density_matrices(bonds: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Return each qubit's reduced density matrix, of shape (qubit, 2, 2)."""
    matrices, offset = np.zeros((len(bonds) - 1, 2, 2), np.complex128), 0
    environment = np.ones((1, 1), np.complex128)
    for qubit in range(len(matrices)):
        height, width = bonds[qubit], bonds[qubit + 1]
        tensor = data[offset : offset + 2 * height * width]
        conjugate = np.conj(tensor).reshape(2 * height, width)
        product = np.dot(environment, tensor.reshape(height, 2 * width)).reshape(2 * height, width)
        for row in range(2 * height):
            for bit in range(2):
                for b in range(width):
                    matrices[qubit, row & 1, bit] += product[row, b] * conjugate[row & -2 | bit, b]
        environment, offset = np.dot(conjugate.T, product), offset + len(tensor)
    return matrices


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def count_zero_outcomes(
    bonds: np.ndarray,
    data: np.ndarray,
    rotations: np.ndarray,
    shots: int,
    row_id: np.uint64,
    seed: np.uint64,
) -> np.ndarray:
    """Return how many of `shots` joint shots gave each qubit a zero, of shape (basis, qubit).

    The shots that agree on the qubits so far share a branch, which a binomial draw splits at the
    next qubit. So the counts have the correlations of real shots.
    """
    n_qubits, max_bond = len(bonds) - 1, bonds.max()
    counts, stream = np.zeros((len(rotations), n_qubits)), mix_bits(seed + row_id)
    # A stack of branches: next qubit, offset of its tensor, shot count, and normalized vector.
    branches = np.empty((n_qubits + 1, 3), np.int64)
    vectors = np.empty((n_qubits + 1, max_bond), np.complex128)
    children, weights = np.empty((2, max_bond), np.complex128), np.empty(2)
    for basis in range(len(rotations)):
        branches[0, 0], branches[0, 1], branches[0, 2], vectors[0, 0], depth = 0, 0, shots, 1, 1
        while depth:
            depth -= 1
            qubit, offset, shot_count = branches[depth, 0], branches[depth, 1], branches[depth, 2]
            height, width = bonds[qubit], bonds[qubit + 1]
            weights[0] = weights[1] = 0.0
            for b in range(width):
                zero = one = 0j
                for a in range(height):
                    zero += vectors[depth, a] * data[offset + 2 * a * width + b]
                    one += vectors[depth, a] * data[offset + (2 * a + 1) * width + b]
                for outcome in range(2):
                    value = zero * rotations[basis, qubit, outcome, 0]
                    value += one * rotations[basis, qubit, outcome, 1]
                    children[outcome, b] = value
                    weights[outcome] += value.real * value.real + value.imag * value.imag
            stream += GOLDEN_GAMMA
            probability = weights[0] / (weights[0] + weights[1])
            zero_count = draw_binomial(float(shot_count), probability, mix_bits(stream))
            counts[basis, qubit] += zero_count
            for outcome in range(2):
                child_count = shot_count - zero_count if outcome else zero_count
                if child_count and qubit + 1 < n_qubits:
                    branches[depth, 0], branches[depth, 2] = qubit + 1, child_count
                    branches[depth, 1] = offset + 2 * height * width
                    scale = 1 / math.sqrt(weights[outcome])
                    for b in range(width):
                        vectors[depth, b] = scale * children[outcome, b]
                    depth += 1
    return counts
