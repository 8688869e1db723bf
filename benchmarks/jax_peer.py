"""A hand-fused JAX simulator under `jit`, `vmap` and `value_and_grad`, in double precision.

Import it only inside a setup: JAX starts threads, which do not survive the harness's fork.
"""

from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
from feature_maps import LAYER_COUNTS

jax.config.update("jax_enable_x64", True)


def apply_layer(state, gates):
    """Apply the 2 × 2 matrix `gates[q]` to each qubit q."""
    for qubit, gate in enumerate(gates):
        halves = state.reshape(-1, 2, 2**qubit)
        state = (gate[:, :1] * halves[:, :1] + gate[:, 1:] * halves[:, 1:]).ravel()
    return state


def build_product_state(gates):
    state = gates[0, :, 0]
    for gate in gates[1:]:
        state = jnp.outer(gate[:, 0], state).ravel()
    return state


def simulate_rotations(x, weights):
    """RY and RZ are one gate, and the CX chain is one gather. `weights` is (layer, 2, qubit)."""
    indices = np.arange(2 ** len(x))
    sources = (indices ^ indices << 1) % len(indices)
    half_angles = (weights + jnp.stack([x, jnp.roll(x, 1)])) / 2
    cos, sin = jnp.cos(half_angles[:, 0]), jnp.sin(half_angles[:, 0])
    phase = jnp.exp(1j * half_angles[:, 1])
    entries = jnp.array([[cos * phase.conj(), -sin * phase.conj()], [sin * phase, cos * phase]])
    first, *others = entries.transpose(2, 3, 0, 1)
    state = build_product_state(first)[sources]
    for gates in others:
        state = apply_layer(state, gates)[sources]
    return state


def simulate_iqp(x):
    """All diagonal gates of a layer are one phase vector, which the layers share."""
    n_qubits = len(x)
    signs = 1.0 - 2 * (np.arange(2**n_qubits)[:, None] >> np.arange(n_qubits) & 1)
    j, k = np.transpose(list(combinations(range(n_qubits), 2)))
    phases = jnp.exp(-0.5j * (signs @ x + signs[:, j] * signs[:, k] @ (x[j] * x[k])))
    hadamards = [np.array([[1, 1], [1, -1]]) / np.sqrt(2)] * n_qubits
    initial = phases / 2 ** (n_qubits / 2)
    return jax.lax.fori_loop(
        1, LAYER_COUNTS["IQP"], lambda _, state: apply_layer(state, hadamards) * phases, initial
    )


def compute_gram_matrix(states):
    products = states.conj() @ states.T
    return products.real**2 + products.imag**2


def set_up_matrix(name, X):
    weights = np.zeros((LAYER_COUNTS[name], 2, X.shape[1]))
    simulate = simulate_iqp if name == "IQP" else lambda x: simulate_rotations(x, weights)
    compute_matrix = jax.jit(lambda rows: compute_gram_matrix(jax.vmap(simulate)(rows)))
    return lambda: np.asarray(compute_matrix(X))


def set_up_gradient(X, y, weights):
    """The call returns the centred alignment loss, then its gradient by weights and scales."""

    def compute_loss(weights, scale, rows, labels):
        matrix = compute_gram_matrix(jax.vmap(simulate_rotations, (0, None))(rows * scale, weights))
        means, target = matrix.mean(axis=0), labels - labels.mean()
        centered = matrix - means - means[:, None] + means.mean()
        return -target @ centered @ target / jnp.linalg.norm(centered) / (target @ target)

    differentiate = jax.jit(jax.value_and_grad(compute_loss, (0, 1)))

    def compute_gradient():
        value, gradients = differentiate(weights, np.ones(X.shape[1]), X, y)
        return np.concatenate([np.ravel(np.asarray(part)) for part in (value, *gradients)])

    return compute_gradient
