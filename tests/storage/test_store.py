import errno
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from support import ROOT, LineDevice, ry_kernel, ry_map

from qklab import FidelityKernel, RandomizedKernel
from qklab.execution import simulator
from qklab.storage import lookup
from qklab.storage.encoding import decode_values, encode_values
from qklab.storage.store import StoreError

X, Y = np.random.default_rng(0).normal(size=(2, 8, 2))


@pytest.fixture(autouse=True)
def store_all_values(monkeypatch):
    for name in ("MIN_STORED_CALL_SECONDS", "MIN_STORED_VALUE_SECONDS"):
        monkeypatch.setattr(simulator, name, 0)


@pytest.fixture
def computed(monkeypatch):
    """The size of each block that is simulated, with tiles of 4 rows. A `None` in it fails."""
    sizes = []
    monkeypatch.setattr(simulator.Simulator, "max_tile_rows", 4)
    for name in ("_compute_tile", "_compute_records"):
        method = getattr(simulator.SimulatorExecutor, name)

        def compute(self, request, *rows, original=method):
            if sizes[:1] == [None] and len(sizes) == 3:
                raise KeyboardInterrupt
            sizes.append(len(rows[0]))
            return original(self, request, *rows)

        monkeypatch.setattr(simulator.SimulatorExecutor, name, compute)
    return sizes


def test_matrix_resumes_after_interrupt_and_recomputes_corrupt_block(tmp_path, computed):
    expected = FidelityKernel(shots=100, random_state=0)(X, Y)
    kernel = FidelityKernel(shots=100, random_state=0, store=tmp_path)

    def count_computed_blocks():
        computed.clear()
        np.testing.assert_array_equal(kernel(X, Y), expected)
        return len(computed)

    computed[:] = [None]
    with pytest.raises(KeyboardInterrupt):
        kernel(X, Y)
    assert [count_computed_blocks(), count_computed_blocks()] == [2, 0]
    block = next(tmp_path.rglob("*.npz"))
    content = block.read_bytes()
    block.write_bytes(content[: len(content) // 2])
    assert [count_computed_blocks(), count_computed_blocks()] == [1, 0]
    computed.clear()
    kernel.set_params(shots=200)(X, Y)
    assert len(computed) == 4


def test_block_with_flipped_byte_changes_no_result(tmp_path):
    kernel = FidelityKernel(shots=100, random_state=0, store=tmp_path)
    matrix, block = kernel(X), next(tmp_path.rglob("*.npz"))
    content = block.read_bytes()
    for offset in range(0, len(content), 7):
        block.unlink()
        block.write_bytes(
            content[:offset] + bytes([content[offset] ^ 0x11]) + content[offset + 1 :]
        )
        np.testing.assert_array_equal(kernel(X), matrix)


@pytest.mark.parametrize("kernel_class", [FidelityKernel, RandomizedKernel])
@pytest.mark.parametrize("shots", [None, 100])
def test_submatrix_is_loaded_and_reports_original_cost(kernel_class, shots, tmp_path, computed):
    first = kernel_class(shots=shots, store=tmp_path)
    matrix = first(X)
    computed.clear()
    again = kernel_class(shots=shots, store=tmp_path)
    np.testing.assert_allclose(again(X[[6, 1]], X[::-1]), matrix[[6, 1], ::-1], atol=1e-13)
    again(X)
    assert computed == []
    assert (again.cost_.circuits, again.cost_.shots) == (first.cost_.circuits, first.cost_.shots)


def test_store_shared_by_two_processes_runs_each_circuit_once(tmp_path):
    program = (
        "import sys, numpy as np, qklab, support; device = support.LineDevice(5);"
        "kernel = qklab.FidelityKernel(shots=50, backend=device, store=sys.argv[1]);"
        "print(kernel(np.arange(12.0)[:, None]).sum(), device.n_circuits)"
    )
    command, options = [sys.executable, "-c", program, tmp_path], {"stdout": subprocess.PIPE}
    runs = [subprocess.Popen(command, cwd=ROOT / "tests", **options) for _ in range(2)]
    (first, a), (second, b) = (run.communicate()[0].split() for run in runs)
    assert (first, int(a) + int(b)) == (second, 66)


def test_write_on_full_disk_raises_and_keeps_other_blocks(tmp_path, monkeypatch):
    kernel = FidelityKernel(shots=100, store=tmp_path)
    matrix = kernel(X)

    def raise_disk_full(file, **arrays):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.raises(StoreError, match="No space left"):
        kernel(Y)
    np.testing.assert_array_equal(kernel(X), matrix)
    assert not list(tmp_path.rglob(".qklab-*"))


def test_read_only_store_is_read_and_submits_no_job(tmp_path, monkeypatch):
    device = LineDevice()
    kernel = FidelityKernel(shots=100, backend=device, store=tmp_path)
    matrix = kernel(X)

    def raise_read_only(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "mkdir", raise_read_only)  # permissions would not stop the root user
    np.testing.assert_array_equal(kernel(X), matrix)
    with pytest.raises(StoreError, match="Read-only"):
        kernel(Y)
    assert device.n_circuits == 28


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_block_is_never_unpickled(tmp_path):
    kernel = FidelityKernel(store=tmp_path)
    matrix, block, payload = (
        kernel(X),
        next(tmp_path.rglob("*.npz")),
        TouchOnUnpickle(tmp_path / "unpickled"),
    )
    np.savez(block, **dict(np.load(block)) | {"values": np.array([payload])})
    np.testing.assert_array_equal(kernel(X), matrix)
    assert not payload.path.exists()
    pickle.loads(pickle.dumps(payload))
    assert payload.path.exists()


def test_store_rejects_later_format(tmp_path):
    (tmp_path / "qklab-store-v3").touch()
    with pytest.raises(StoreError, match="v3"):
        FidelityKernel(store=tmp_path)(X)


def fill_format_1(store, device):
    """The calls that made `tests/fixtures/store-v1`, which must never be made anew."""
    rows, shared = np.array([[0, 0.5], [1, 2], [3, 1]]), {"store": store, "random_state": 1}
    kernels = [
        FidelityKernel(ry_map, **shared),
        FidelityKernel(ry_map, shots=4000, **shared),
        FidelityKernel(ry_map, shots=4000, backend=device, **shared),
        RandomizedKernel(ry_map, shots=4000, **shared),
        RandomizedKernel(ry_map, shots=4000, backend=device, **shared),
    ]
    return [kernel(rows) - ry_kernel(rows, rows) for kernel in kernels]


def list_simulated_blocks(store):
    return {*store.glob("pairs/*/*.npz"), *store.glob("records/*/*.npz")}


def test_store_of_format_1_opens_whole(tmp_path):
    store, device = shutil.copytree(ROOT / "tests/fixtures/store-v1", tmp_path / "s"), LineDevice()
    blocks = list_simulated_blocks(store)
    assert np.abs(fill_format_1(store, device)).max() < 0.05
    assert (list_simulated_blocks(store), device.jobs) == (blocks, [])


def test_wrong_block_of_format_1_is_replaced(tmp_path):
    store, device = shutil.copytree(ROOT / "tests/fixtures/store-v1", tmp_path / "s"), LineDevice()
    blocks = list_simulated_blocks(store)
    for block in blocks:
        arrays = dict(np.load(block))
        np.savez(block, **arrays | {"values": arrays["values"] // 2})
    assert np.abs(fill_format_1(store, device)).max() < 0.05
    assert len(list_simulated_blocks(store) - blocks) == len(list_simulated_blocks(store)) == 3
    assert device.jobs == []


@pytest.mark.parametrize("kernel_class", [FidelityKernel, RandomizedKernel])
def test_code_change_replaces_simulated_values_and_keeps_counts(
    kernel_class, tmp_path, computed, monkeypatch
):
    device = LineDevice()
    kernels = [kernel_class(ry_map, shots=50, backend=b, store=tmp_path) for b in (None, device)]
    counted, blocks = [kernel(X[:3]) for kernel in kernels][1], list_simulated_blocks(tmp_path)
    circuit_count = device.n_circuits
    computed.clear()
    monkeypatch.setattr(lookup, "_CODE_VERSION", "0123456789ab")
    np.testing.assert_array_equal([kernel(X[:3]) for kernel in kernels][1], counted)
    assert (computed, device.n_circuits) == ([3], circuit_count)
    assert (
        len(list_simulated_blocks(tmp_path) - blocks) == len(list_simulated_blocks(tmp_path)) == 1
    )


@pytest.mark.parametrize("kernel_class", [FidelityKernel, RandomizedKernel])
@pytest.mark.parametrize("shots", [None, 1000])
def test_random_requests_equal_those_without_store(kernel_class, shots, tmp_path):
    rng = np.random.default_rng(1)
    rows, options = rng.normal(size=(30, 2)), {"shots": shots, "random_state": 0}
    stored, plain = kernel_class(store=tmp_path, **options), kernel_class(**options)
    for _ in range(25):
        sides = [rows[rng.integers(30, size=rng.integers(1, 9))] for _ in range(rng.integers(1, 3))]
        np.testing.assert_allclose(stored(*sides), plain(*sides), rtol=0, atol=1e-12)


@pytest.mark.parametrize("maximum", [0, 1, 255, 256, 65536, 2**32, 2**40])
@pytest.mark.parametrize("offset", [0, -1, 0.5])
def test_encoding_is_lossless(maximum, offset):
    values = np.random.default_rng(0).integers(maximum + 1, size=(5, 5)) + float(offset)
    values[0, 0] = maximum + offset
    symmetric = np.maximum(values, values.T)
    np.testing.assert_array_equal(decode_values(encode_values(values[None])), values[None])
    np.testing.assert_array_equal(decode_values(encode_values(symmetric, True)), symmetric)


def test_stored_counts_take_under_one_byte_each(tmp_path):
    rows = np.random.default_rng(0).normal(size=(10, 8))
    RandomizedKernel(shots=9000, bases="haar", n_bases=30, scale=0.1, store=tmp_path)(rows)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.npz")) < 10 * 30 * 2**8


def test_store_key_is_stable_for_unnamed_gates(tmp_path, computed):
    def build_wrapped_map(n_features):
        circuit = QuantumCircuit(n_features)
        circuit.append(ry_map(n_features).to_gate().inverse(), circuit.qubits)
        return circuit

    FidelityKernel(build_wrapped_map, store=tmp_path)(X)
    computed.clear()
    np.testing.assert_allclose(
        FidelityKernel(build_wrapped_map, store=tmp_path)(X), ry_kernel(X, X)
    )
    assert computed == []
