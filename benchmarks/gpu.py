"""Time the GPU simulator beside JAX, the CPU simulator and the bare matrix product.

Run `python benchmarks/gpu.py` on a machine with a GPU, CuPy and JAX. Each time is from rows on the
host to the matrix on the host, in double precision.
"""

import os
import sys
import time
from functools import partial, reduce

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import cupy
import jax
import jax.numpy as jnp
import numpy as np
from feature_maps import LAYER_COUNTS, build_plain_circuit
from harness import draw_rows, format_duration, format_shape

from qklab import FidelityKernel
from qklab.execution.state_cache import clear_state_cache

jax.config.update("jax_enable_x64", True)
SHAPES = (2000, 10), (2000, 16), (500, 20), (32, 24)


def compute_jax_heisenberg_state(group_size, x):
    """A pair's three gates are cos(x)·I − i·sin(x)·SWAP, and neighbouring pairs are one matrix."""
    halves, groups = (x + 0.3 * np.arange(len(x))) / 2, {}
    state = reduce(jnp.kron, jnp.stack([jnp.cos(halves), jnp.sin(halves)], axis=1)[::-1])
    for first in range(0, len(x) - 1, group_size - 1):
        width = min(group_size, len(x) - first)
        indices, matrix = np.arange(2**width), jnp.eye(2**width)
        for bit, angle in enumerate(x[first : first + width - 1]):
            swapped = indices ^ ((indices >> bit ^ indices >> bit + 1) & 1) * 3 << bit
            matrix = jnp.cos(angle) * matrix - 1j * jnp.sin(angle) * matrix[swapped]
        groups[first] = matrix
    for first, matrix in [*groups.items()] * LAYER_COUNTS["Heisenberg"]:
        state = jnp.einsum("ij,hjl->hil", matrix, state.reshape(-1, len(matrix), 2**first)).ravel()
    return state


def apply_jax_layer(state, gates, group_size):
    """Apply Kronecker products of gates to the highest qubits, and leave those lowest."""
    for stop in range(len(gates), 0, -group_size):
        matrix = reduce(jnp.kron, gates[max(0, stop - group_size) : stop][::-1])
        state = (state.reshape(len(matrix), -1).T @ matrix.T).ravel()
    return state


def compute_jax_state(name, group_size, x):
    """Each block of diagonal gates is one phase vector, and each CX chain one gather."""
    if name == "Heisenberg":
        return compute_jax_heisenberg_state(group_size, x)
    n_qubits, indices = len(x), jnp.arange(2 ** len(x))
    if name == "IQP":
        gates = [np.array([[1, 1], [1, -1]], complex) / np.sqrt(2)] * n_qubits
        field = sum(x[q] * (1 - 2 * (indices >> q & 1)) for q in range(n_qubits))
        phases = jnp.exp(-0.5j * (field + (field**2 - x @ x) / 2))
    else:
        cosines, sines, phases = jnp.cos(x / 2), jnp.sin(x / 2), jnp.exp(-0.5j * jnp.roll(x, 1))
        entries = phases * cosines, -phases * sines, phases.conj() * sines, phases.conj() * cosines
        gates = list(jnp.stack(entries, axis=1).reshape(-1, 2, 2))
    state = reduce(jnp.kron, [gate[:, 0] for gate in gates[::-1]])
    for layer in range(LAYER_COUNTS[name]):
        state = apply_jax_layer(state, gates, group_size) if layer else state
        state = state * phases if name == "IQP" else state[(indices ^ indices << 1) % len(state)]
    return state


def build_jax_kernel(name, group_size):
    @jax.jit
    def compute_matrix(X):
        states = jax.vmap(partial(compute_jax_state, name, group_size))(X)
        return jnp.abs(states.conj() @ states.T) ** 2

    return lambda X: np.asarray(compute_matrix(X))


def time_call(call, X, repeat_count=5):
    """Return the median time after a first call, and the result."""
    times = []
    for _ in range(1 + repeat_count):
        clear_state_cache()
        start_time = time.perf_counter()
        result = call(X)
        times.append(time.perf_counter() - start_time)
    clear_state_cache()
    return np.median(times[1:] or times), result


def time_bare_product(X):
    states = cupy.random.random((len(X), 2 ** (X.shape[1] + 1))).view(complex)
    conjugates = states.conj()
    return time_call(lambda _: (conjugates @ states.T)[0, 0].item(), X)[0]


def time_peer(peer, name, circuit, X):
    if peer == "jax":
        timings = [time_call(build_jax_kernel(name, group_size), X) for group_size in (5, 6)]
        return min(timings, key=lambda timing: timing[0])
    kernel = FidelityKernel(circuit, simulator="statevector")
    kernel(X[:2])  # compiles, so that a call of many seconds need not be repeated
    return time_call(kernel, X, 5 if X.shape[1] <= 10 else 0)


def main(peers):
    header = ["Map", "Rows × qubits", "GPU", *(f"{peer}, and over ours" for peer in peers)]
    print(f"| {' | '.join(header)} | Bare product |\n|" + "---|" * (len(header) + 1))
    for shape in SHAPES:
        X = draw_rows(*shape)
        product_seconds = time_bare_product(X)
        for name in ("IQP", "RY-RZ-CX", "Heisenberg"):
            circuit = build_plain_circuit(name, X.shape[1])
            seconds, matrix = time_call(FidelityKernel(circuit, simulator="gpu"), X)
            cupy.get_default_memory_pool().free_all_blocks()
            cells = [name, format_shape(X), format_duration(seconds)]
            for peer in peers:
                peer_seconds, peer_matrix = time_peer(peer, name, circuit, X)
                np.testing.assert_allclose(matrix, peer_matrix, rtol=0, atol=1e-10)
                cells.append(f"{format_duration(peer_seconds)}, {peer_seconds / seconds:.3g}×")
            print(f"| {' | '.join(cells)} | {format_duration(product_seconds)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["jax", "cpu"])
