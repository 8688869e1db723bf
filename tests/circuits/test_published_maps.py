import numpy as np
import pytest
from qiskit.circuit.library import RXGate, RYGate, RZGate
from qiskit.quantum_info import SparsePauliOp, Statevector
from scipy.linalg import expm
from support import qiskit_kernel

from qklab import (
    FidelityKernel,
    chebyshev_map,
    heisenberg_map,
    hubregtsen_map,
    separable_map,
    yz_cx_map,
)

# From sQUlearn 0.12's `FidelityKernel` with three layers, on 2, 3 and 4 qubits.
SQULEARN_ENTRIES = {
    hubregtsen_map: [0.40266207, 0.44236998, 0.23380237],
    yz_cx_map: [0.49081044, 0.32352508, 0.41138923],
    chebyshev_map: [0.32499843, 0.51911936, 0.06393265],
}
MAPS = [*SQULEARN_ENTRIES, heisenberg_map, separable_map]


def create_rows(n_features):
    return np.cos(np.arange(1, 2 * n_features + 1)).reshape(2, n_features) / 2


@pytest.mark.parametrize("build_map", SQULEARN_ENTRIES)
def test_map_matches_squlearn(build_map):
    entries = [FidelityKernel(build_map(n, reps=3))(create_rows(n))[0, 1] for n in (2, 3, 4)]
    assert entries == pytest.approx(SQULEARN_ENTRIES[build_map], abs=1e-8)


def test_separable_map_matches_matrix_product():
    layer = RYGate(-0.3).to_matrix() @ RXGate(-np.pi / 4).to_matrix()
    state = Statevector(separable_map(1, reps=2).assign_parameters([0.3]))
    np.testing.assert_allclose(state, (layer @ layer)[:, 0])


def test_heisenberg_map_evolves_under_exchange_coupling():
    angles = np.random.RandomState(0).uniform(0, 2 * np.pi, (3, 3))
    qubits = [
        (RZGate(c).to_matrix() @ RYGate(b).to_matrix() @ RZGate(a).to_matrix())[:, 0]
        for a, b, c in angles
    ]
    expected, row = np.kron(qubits[2], np.kron(qubits[1], qubits[0])), [0.4, -0.9]
    for j in (0, 1, 0, 1):
        coupling = SparsePauliOp.from_sparse_list([(2 * p, [j, j + 1], 1) for p in "XYZ"], 3)
        expected = expm(-0.5j * row[j] * 3 / 2 * coupling.to_matrix()) @ expected
    state = Statevector(heisenberg_map(2, reps=2, time=3).assign_parameters(row))
    np.testing.assert_allclose(state, expected, atol=1e-12)


@pytest.mark.parametrize("build_map", MAPS)
@pytest.mark.parametrize("n_features", [1, 3])
def test_simulation_matches_qiskit(build_map, n_features):
    rows = create_rows(n_features)
    expected = qiskit_kernel(build_map(n_features), rows)
    np.testing.assert_allclose(FidelityKernel(build_map)(rows), expected, atol=1e-12)


def test_angles_without_seed_are_weights():
    weights = {"w": np.random.RandomState(0).uniform(-np.pi, np.pi, 18)}
    kernel = FidelityKernel(yz_cx_map(3, reps=3, seed=None), weights=weights)
    assert kernel(create_rows(3))[0, 1] == pytest.approx(SQULEARN_ENTRIES[yz_cx_map][1])


@pytest.mark.parametrize("build_map", MAPS)
def test_map_rejects_invalid_size(build_map):
    with pytest.raises(ValueError, match=r"reps .* not 0"):
        build_map(2, reps=0)
