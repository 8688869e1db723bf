"""The feature maps that papers use most. Each has one parameter for each column.

Fixed angles are drawn from `seed`. With `seed=None` they are the `ParameterVector` "w", whose
values a kernel takes as `weights`, and which `KernelTrainer` trains.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from qiskit.circuit import ParameterVector, QuantumCircuit

from qklab.utils.validation import check_count

_MAX_CHEBYSHEV_DEGREE = 4


def separable_map(n_features: int, reps: int = 1) -> QuantumCircuit:
    """`reps` layers of RX(−π/4) and RY(−xⱼ), without entanglement (Bowles et al., 2024).

    Examples
    --------
    >>> dict(sorted(separable_map(3, reps=2).count_ops().items()))
    {'rx': 6, 'ry': 6}
    """
    x, circuit = _create_circuit("separable", n_features, reps)
    for _ in range(reps):
        for qubit in range(n_features):
            circuit.rx(-np.pi / 4, qubit)
            circuit.ry(-x[qubit], qubit)
    return circuit


def heisenberg_map(
    n_features: int, reps: int = 3, time: float = 1.0, seed: int | None = 0
) -> QuantumCircuit:
    """The Heisenberg chain of Huang et al. (2021), on `n_features` + 1 qubits.

    Each qubit starts with a fixed RZ, RY and RZ. Each of `reps` Trotter steps applies RXX, RYY and
    RZZ of xⱼ·`time`/`reps` to each pair (j, j + 1) in turn.

    Examples
    --------
    >>> heisenberg_map(3).num_qubits
    4
    """
    x, circuit = _create_circuit("heisenberg", n_features, reps, ancilla_count=1)
    angles = _draw_angles(seed, [(0, 2 * np.pi)] * 3 * circuit.num_qubits)
    for qubit in circuit.qubits:
        for add_gate in (circuit.rz, circuit.ry, circuit.rz):
            add_gate(next(angles), qubit)
    for _ in range(reps):
        for qubit in range(n_features):
            for add_coupling in (circuit.rxx, circuit.ryy, circuit.rzz):
                add_coupling(x[qubit] * (time / reps), qubit, qubit + 1)
    return circuit


def hubregtsen_map(n_features: int, reps: int = 2, seed: int | None = 0) -> QuantumCircuit:
    """H, then `reps` layers of RZ(xⱼ), a fixed RY and, from three qubits, a ring of fixed CRZ.

    It is the circuit of Hubregtsen et al. (2022), as in sQUlearn's `HubregtsenEncodingCircuit`.

    Examples
    --------
    >>> hubregtsen_map(3, seed=None).num_parameters
    15
    """
    x, circuit = _create_circuit("hubregtsen", n_features, reps)
    ring = range(n_features if n_features > 2 else 0)
    bounds = [(-np.pi, np.pi)] * n_features + [(-2 * np.pi, 2 * np.pi)] * len(ring)
    angles = _draw_angles(seed, bounds * reps)
    circuit.h(circuit.qubits)
    for _ in range(reps):
        for qubit in range(n_features):
            circuit.rz(x[qubit], qubit)
            circuit.ry(next(angles), qubit)
        for qubit in ring:
            circuit.crz(next(angles), qubit, (qubit + 1) % n_features)
    return circuit


def yz_cx_map(n_features: int, reps: int = 2, seed: int | None = 0) -> QuantumCircuit:
    """`reps` layers of RY and RZ of xⱼ plus a fixed angle, and CX on alternate pairs of a ring.

    It is the circuit of Haug et al. (2023), as in sQUlearn's `YZ_CX_EncodingCircuit`.

    Examples
    --------
    >>> yz_cx_map(4).count_ops()["cx"]
    4
    """
    x, circuit = _create_circuit("yz_cx", n_features, reps)
    angles = _draw_angles(seed, [(-np.pi, np.pi)] * 2 * n_features * reps)
    for layer in range(reps):
        for qubit in range(n_features):
            circuit.ry(x[qubit] + next(angles), qubit)
            circuit.rz(x[qubit] + next(angles), qubit)
        for qubit in range(layer % 2, n_features if n_features > 1 else 0, 2):
            circuit.cx(qubit, (qubit + 1) % n_features)
    return circuit


def chebyshev_map(n_features: int, reps: int = 2, seed: int | None = 0) -> QuantumCircuit:
    """`reps` layers of RX(a·arccos xⱼ) and a ring of CRZ, between two layers of RY.

    It is sQUlearn's `ChebyshevPQC`. Scaled rows must lie in [−1, 1]. The degrees a are drawn from
    [0, 4], and all other angles are fixed too.

    Examples
    --------
    >>> chebyshev_map(3, reps=1, seed=None).num_parameters
    15
    """
    x, circuit = _create_circuit("chebyshev", n_features, reps)
    ring = range(n_features if n_features > 2 else n_features - 1)
    rotations = [(-np.pi, np.pi)] * n_features
    layer = [(0.0, _MAX_CHEBYSHEV_DEGREE)] * n_features + [(-2 * np.pi, 2 * np.pi)] * len(ring)
    angles = _draw_angles(seed, rotations + layer * reps + rotations)
    for qubit in range(n_features):
        circuit.ry(next(angles), qubit)
    for _ in range(reps):
        for qubit in range(n_features):
            circuit.rx(x[qubit].arccos() * next(angles), qubit)
        for qubit in (*ring[::2], *ring[1::2]):
            circuit.crz(next(angles), qubit, (qubit + 1) % n_features)
    for qubit in range(n_features):
        circuit.ry(next(angles), qubit)
    return circuit


def _create_circuit(
    name: str, n_features: int, reps: int, ancilla_count: int = 0
) -> tuple[ParameterVector, QuantumCircuit]:
    check_count("reps", reps)
    x = ParameterVector("x", check_count("n_features", n_features))
    return x, QuantumCircuit(n_features + ancilla_count, name=name)


def _draw_angles(seed: int | None, bounds: list) -> Iterator[Any]:
    """Yield a uniform angle within each of `bounds`, or with no `seed`, a parameter for each."""
    if seed is None:
        return iter(ParameterVector("w", len(bounds)))
    # sQUlearn draws from the same generator, so its `parameter_seed` gives the same angles.
    generator = np.random.RandomState(check_count("seed", seed, 0))
    return iter(generator.uniform(*np.transpose(bounds)).tolist())
