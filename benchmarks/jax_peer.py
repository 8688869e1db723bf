"""A hand-fused JAX simulator under `jit`, `vmap` and `value_and_grad`, in double precision.

Import it only inside a setup: JAX starts threads, which do not survive the harness's fork.
"""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from feature_maps import iterate_gates

jax.config.update("jax_enable_x64", True)
PAULIS = {
    "x": np.array([[0, 1], [1, 0]]),
    "y": np.array([[0, -1j], [1j, 0]]),
    "z": np.diag([1, -1]),
}
HADAMARD = np.array([[1, 1], [1, -1]]) / np.sqrt(2)


def build_matrix(name, angle):
    if name == "h":
        return HADAMARD
    pauli = reduce(np.kron, [PAULIS[axis] for axis in name[1:]])
    return jnp.cos(angle / 2) * np.eye(len(pauli)) - 1j * jnp.sin(angle / 2) * pauli


def group_gates(gates):
    """Return (kind, gates) for runs of one-qubit gates, of CX, of diagonal gates and on a pair."""
    groups = []
    for name, qubits, angle in gates:
        kind = (
            "layer" if len(qubits) == 1 else {"cx": "cx", "cz": "zz", "rzz": "zz"}.get(name, qubits)
        )
        if groups and (groups[-1][0] == kind or (name == "rzz" and groups[-1][0] == qubits)):
            groups[-1][1].append((name, qubits, angle))
        else:
            groups.append((kind, [(name, qubits, angle)]))
    return groups


def simulate(n_qubits, gates):
    """Each group is one gate for each qubit, one gather, one phase vector or one 4 × 4 matrix."""
    indices, state = np.arange(2**n_qubits), None
    for kind, members in group_gates(gates):
        if kind == "layer":
            layer = {}
            for name, (qubit,), angle in members:
                layer[qubit] = build_matrix(name, angle) @ layer.get(qubit, np.eye(2))
            if state is None:
                factors = [layer.pop(qubit, np.eye(2))[:, 0] for qubit in range(n_qubits)]
                state = reduce(lambda low, factor: jnp.outer(factor, low).ravel(), factors)
            for qubit, gate in layer.items():
                halves = state.reshape(-1, 2, 2**qubit)
                state = (gate[:, :1] * halves[:, :1] + gate[:, 1:] * halves[:, 1:]).ravel()
        elif kind == "cx":
            sources = indices
            for _, (control, target), _ in reversed(members):
                sources = sources ^ (sources >> control & 1) << target
            state = state[sources]
        elif kind == "zz":
            angles, signs = [], []
            for name, (j, k), angle in members:
                a, b = indices >> j & 1, indices >> k & 1
                angles.append(np.pi if name == "cz" else angle)
                signs.append(a & b if name == "cz" else (a ^ b) - 0.5)
            state = state * jnp.exp(1j * (jnp.array(angles) @ np.array(signs)))
        else:
            matrix = reduce(jnp.matmul, [build_matrix(name, a) for name, _, a in members[::-1]])
            low, high = sorted(kind)
            parts = state.reshape(-1, 2, 2 ** (high - low - 1), 2, 2**low)
            state = jnp.einsum("ijkl,akblc->aibjc", matrix.reshape(2, 2, 2, 2), parts).ravel()
    return state


def compute_gram_matrix(states):
    products = states.conj() @ states.T
    return products.real**2 + products.imag**2


def set_up_matrix(n_qubits, gates, angles):
    def simulate_row(row):
        return simulate(n_qubits, [(*gate, row[index]) for index, gate in enumerate(gates)])

    compute_matrix = jax.jit(lambda rows: compute_gram_matrix(jax.vmap(simulate_row)(rows)))
    return lambda: np.asarray(compute_matrix(angles))


def set_up_gradient(name, X, y):
    """The call returns the centred alignment loss, then its gradient by the columns' scales."""

    def compute_loss(scale, rows, labels):
        states = jax.vmap(lambda x: simulate(len(x), iterate_gates(name, x)))(rows * scale)
        matrix = compute_gram_matrix(states)
        means, target = matrix.mean(axis=0), labels - labels.mean()
        centered = matrix - means - means[:, None] + means.mean()
        return -target @ centered @ target / jnp.linalg.norm(centered) / (target @ target)

    differentiate = jax.jit(jax.value_and_grad(compute_loss))
    return lambda: np.append(*differentiate(np.ones(X.shape[1]), X, y))
