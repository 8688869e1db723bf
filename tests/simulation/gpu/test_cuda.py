"""The CUDA kernels' own source, run by Python with one thread a block, against Qiskit."""

import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import partial_trace
from random_circuits import build_random_circuit
from support import qiskit_kernel

from qklab.circuits.keys import KeyedCircuit
from qklab.simulation import gpu
from qklab.simulation.gpu import device, operations, passes
from qklab.simulation.gpu.simulator import ArraySimulator
from qklab.utils.cache import get_cached

pytestmark = pytest.mark.skipif(device.has_gpu(), reason="the other tests run the real kernels")


class SerialKernel:
    def __init__(self, function, block_index):
        self.function, self.block_index = function, block_index

    def __call__(self, *arguments):
        return self.function(*arguments)

    def __getitem__(self, dimensions):
        def launch(*arguments):
            for index in range(dimensions[0]):
                self.block_index.x = index
                self.function(*arguments)

        return launch


@pytest.fixture(params=[3, 6])
def emulate_cuda(request, monkeypatch):
    """Send passes to the kernels' source, with tiles of `request.param` qubits."""
    jit = SimpleNamespace(
        threadIdx=SimpleNamespace(x=0),
        blockIdx=SimpleNamespace(x=0),
        shared_memory=lambda dtype, size: np.full(size, np.nan, dtype),
        syncthreads=lambda: None,
        range=lambda *arguments, unroll: range(*arguments),
        rawkernel=lambda device=False: lambda function: SerialKernel(function, jit.blockIdx),
    )
    monkeypatch.setitem(sys.modules, "cupy", np)
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace(jit=jit))
    variables = runpy.run_path(f"{gpu.__path__[0]}/cuda.py")["run_tiles"].function.__globals__
    assert variables["_TILE_SIZE"] == 2**passes.TILE_BITS
    variables.update(THREAD_COUNT=1, _TILE_SIZE=2**request.param)
    monkeypatch.setitem(sys.modules, f"{gpu.__name__}.cuda", SimpleNamespace(**variables))
    monkeypatch.setattr(passes, "TILE_BITS", request.param)
    monkeypatch.setattr(passes, "_LOW_BITS", request.param // 3)
    monkeypatch.setattr(operations, "_PARTIAL_SUM_COUNT", request.param)
    for module in (passes, operations):
        monkeypatch.setattr(module, "has_gpu", lambda: True)
    get_cached.cache_clear()
    yield
    get_cached.cache_clear()


@pytest.mark.parametrize(("n_qubits", "seed"), [(1, 1), (2, 3), (5, 0), (5, 1), (7, 2), (8, 5)])
def test_passes_match_qiskit(emulate_cuda, n_qubits, seed):
    circuit = build_random_circuit(n_qubits, 25, ParameterVector("x", 3), seed)
    rows, simulator = np.random.default_rng(seed).normal(size=(3, 3)) / 3, ArraySimulator()
    overlaps = simulator.compute_overlaps(simulator.prepare_states(KeyedCircuit(circuit), rows))
    np.testing.assert_allclose(overlaps, qiskit_kernel(circuit, rows), rtol=0, atol=1e-12)


@pytest.mark.parametrize("qubits", [(0, 1), (4, 1), (2, 3)])
def test_reduction_matches_qiskit(emulate_cuda, qubits):
    kets, bras = np.random.default_rng(0).normal(size=(2, 2, 64)).view(complex)
    reduced = operations.reduce_to_pair(kets, bras, qubits)
    for ket, bra, matrix in zip(kets, bras, reduced, strict=True):
        expected = partial_trace(np.outer(ket, bra.conj()), sorted({*range(5)} - {*qubits}))
        expected = expected.reverse_qargs() if qubits[0] > qubits[1] else expected
        np.testing.assert_allclose(matrix, expected.data, rtol=0, atol=1e-12)
