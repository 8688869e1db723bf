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


def apply_jax_layer(state, gates, group_size):
    """Apply Kronecker products of gates to the highest qubits, and leave those lowest."""
    for stop in range(len(gates), 0, -group_size):
        matrix = reduce(jnp.kron, gates[max(0, stop - group_size) : stop][::-1])
        state = (state.reshape(len(matrix), -1).T @ matrix.T).ravel()
    return state


def compute_jax_state(name, group_size, x):
    """Each block of diagonal gates is one phase vector, and each CX chain one gather."""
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


def main(peers):
    print("| Map | Size | GPU | JAX | Speed-up | CPU | Speed-up | Bare product | Ours over it |")
    print("|" + " --- |" * 9)
    for shape in SHAPES:
        X = draw_rows(*shape)
        product_seconds = time_bare_product(X)
        for name in ("IQP", "RY-RZ-CX"):
            circuit = build_plain_circuit(name, X.shape[1])
            seconds, matrix = time_call(FidelityKernel(circuit, simulator="gpu"), X)
            cupy.get_default_memory_pool().free_all_blocks()
            cpu_kernel = FidelityKernel(circuit, simulator="statevector")
            timings = {
                "jax": lambda: [time_call(build_jax_kernel(name, k), X) for k in (5, 6)],  # noqa: B023
                # A call of many seconds is not repeated; its code is loaded by then.
                "cpu": lambda: [time_call(cpu_kernel, X, int(X.shape[1] <= 16))],  # noqa: B023
            }
            cells = [name, format_shape(X), format_duration(seconds)]
            for peer, time_peer in timings.items():
                if peer not in peers or (peer == "cpu" and X.shape[1] > 20):
                    cells += "", ""
                    continue
                peer_seconds, peer_matrix = min(time_peer(), key=lambda timing: timing[0])
                np.testing.assert_allclose(matrix, peer_matrix, rtol=0, atol=1e-10)
                cells += format_duration(peer_seconds), f"{peer_seconds / seconds:.3g}×"
            cells += format_duration(product_seconds), f"{seconds / product_seconds:.3g}×"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["jax", "cpu"])
