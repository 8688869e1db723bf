"""The selection of a simulator, the preparation of states in blocks, and the use of a store."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from maps import build_chain_map, build_heisenberg_map
from support import qiskit_kernel

from qklab import FidelityKernel, ProjectedKernel, compute_loss_gradient, iqp_map
from qklab.circuits.keys import KeyedCircuit
from qklab.execution.state_cache import clear_state_cache
from qklab.simulation.mps.simulator import MPSSimulator
from qklab.simulation.registry import allow_truncation
from qklab.simulation.statevector.simulator import StatevectorSimulator

pytestmark = pytest.mark.filterwarnings("ignore:.*close to the identity")


@pytest.fixture(autouse=True)
def prepared(monkeypatch):
    """The number of rows that each kind of simulator has prepared."""
    counts = Counter()
    for name, kind in (("statevector", StatevectorSimulator), ("mps", MPSSimulator)):

        def prepare_states(self, circuit, rows, *rest, name=name, prepare=kind.prepare_states):
            counts[name] += len(rows)
            return prepare(self, circuit, rows, *rest)

        monkeypatch.setattr(kind, "prepare_states", prepare_states)
    monkeypatch.setattr("qklab.simulation.gpu.simulator.has_gpu", lambda: False)
    clear_state_cache()
    return counts


def draw_rows(row_count, n_qubits, scale=0.3):
    return scale * np.random.default_rng(0).normal(size=(row_count, n_qubits))


def set_state_limit(monkeypatch, state_count, n_qubits):
    monkeypatch.setenv("QKLAB_MEMORY_GIB", str(state_count * 16 * 2**n_qubits / 2**30))


@pytest.mark.parametrize("kernel_class", [FidelityKernel, ProjectedKernel])
@pytest.mark.parametrize("circuit", [build_chain_map(17), build_heisenberg_map(17, 3)])
def test_auto_takes_mps_for_shallow_circuit_within_1e_10(kernel_class, circuit, prepared):
    X, kernel = draw_rows(6, 17), kernel_class(circuit)
    matrix = kernel(X)
    assert prepared == {"mps": 6}
    expected = kernel_class(circuit, simulator="statevector")(X)
    assert np.abs(matrix - expected).max() <= kernel.truncation_error_ <= 1e-10


@pytest.mark.parametrize(("circuit", "row_count"), [(build_chain_map(5), 500), (iqp_map(15), 6)])
def test_auto_takes_statevector_for_narrow_or_entangled_circuit(circuit, row_count, prepared):
    FidelityKernel(circuit)(draw_rows(row_count, circuit.num_qubits))
    assert prepared == {"statevector": row_count}


def test_auto_returns_to_statevector_when_mps_refuses_a_row(monkeypatch, prepared):
    monkeypatch.setattr(MPSSimulator, "estimate_seconds", lambda job, max_seconds: 0.0)
    monkeypatch.setattr("qklab.simulation.mps.simulator.DEFAULT_BOND_LIMIT", 2)
    circuit, X = iqp_map(14, 2), draw_rows(30, 14, 0.1)
    matrix = FidelityKernel(circuit)(X)
    assert prepared == {"mps": 30, "statevector": 30}
    np.testing.assert_allclose(matrix[:2, :2], qiskit_kernel(circuit, X[:2]), rtol=0, atol=1e-12)


@pytest.mark.parametrize("has_store", [False, True])
def test_refused_row_takes_statevectors_while_a_few_fit(has_store, tmp_path, monkeypatch):
    monkeypatch.setattr("qklab.simulation.mps.simulator.DEFAULT_BOND_LIMIT", 2)
    circuit, X = iqp_map(12, 2), draw_rows(7, 12, 0.1)
    expected = FidelityKernel(circuit, simulator="statevector")(X)
    set_state_limit(monkeypatch, 6, 12)
    matrix = FidelityKernel(circuit, store=tmp_path if has_store else None)(X)
    np.testing.assert_allclose(matrix, expected, rtol=0, atol=1e-12)
    set_state_limit(monkeypatch, 3, 12)
    with pytest.raises(ValueError, match="bond dimension"):
        FidelityKernel(circuit)(X)


def test_sampled_projections_do_not_depend_on_batch(prepared):
    X, kernel = draw_rows(20, 16), ProjectedKernel(build_chain_map(16), shots=50, random_state=0)
    np.testing.assert_array_equal(kernel(X[:1], X[1:2]), kernel(X)[:1, 1:2])
    assert set(prepared) == {"mps"}


@pytest.mark.parametrize(
    ("state_count", "column_count", "max_count"),
    [(64, None, 40), (30, None, 70), (30, 10, 50), (30, 90, 330), (4, None, 820)],
)
def test_states_are_prepared_as_seldom_as_memory_allows(
    state_count, column_count, max_count, monkeypatch, prepared
):
    kernel, rows = FidelityKernel(iqp_map(13, 1), simulator="statevector"), draw_rows(130, 13, 0.1)
    X, Y = rows[:40], column_count and rows[40 : 40 + column_count]
    expected = kernel(X, Y)
    set_state_limit(monkeypatch, state_count, 13)
    clear_state_cache()
    prepared.clear()
    np.testing.assert_allclose(kernel(X, Y), expected, rtol=0, atol=1e-13)
    assert prepared["statevector"] <= max_count


@pytest.mark.parametrize("kernel_class", [FidelityKernel, ProjectedKernel])
@pytest.mark.parametrize("state_count", [12, 40])
def test_gradient_and_matrix_stay_within_memory_limit(kernel_class, state_count, monkeypatch):
    kernel, X = kernel_class(iqp_map(15, 1), simulator="statevector"), draw_rows(18, 15, 0.1)
    expected = compute_loss_gradient(kernel, X, X[:, 0] > 0)[1]["scale"]
    kernel(X[:2])
    set_state_limit(monkeypatch, state_count, 15)
    tracemalloc.start()
    try:
        gradient = compute_loss_gradient(kernel, X, X[:, 0] > 0)[1]["scale"]
        kernel(X)
        assert tracemalloc.get_traced_memory()[1] <= (state_count + 5) * 16 * 2**15  # 5 of tiles
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(gradient, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("shots", [None, 100])
def test_store_skips_values_that_are_faster_to_compute(shots, tmp_path):
    FidelityKernel(iqp_map(8), shots=shots, store=tmp_path)(draw_rows(300, 8))
    assert not list(tmp_path.rglob("*.npz"))


def test_stored_values_serve_either_simulator(tmp_path, monkeypatch, prepared):
    circuit, X = build_chain_map(18), draw_rows(12, 18)
    expected = FidelityKernel(circuit, simulator="statevector", store=tmp_path)(X)
    assert list(tmp_path.rglob("*.npz"))
    monkeypatch.setattr("qklab.execution.simulator.MIN_STORED_CALL_SECONDS", 0)
    np.testing.assert_array_equal(FidelityKernel(circuit, store=tmp_path)(X), expected)
    assert prepared == {"statevector": 12}


def test_truncating_simulator_warns_instead_of_refusing(monkeypatch):
    for name, bond in (("DEFAULT_BOND_LIMIT", 8), ("_FALLBACK_BOND", 4)):
        monkeypatch.setattr(f"qklab.simulation.mps.simulator.{name}", bond)
    circuit, X = iqp_map(40, 2), np.vstack([draw_rows(2, 40, 1e-3), np.full(40, 0.4)])
    kernel = FidelityKernel(circuit, simulator=allow_truncation("auto", KeyedCircuit(circuit)))
    with pytest.warns(UserWarning, match="truncated"):
        matrix = kernel(X)
    np.testing.assert_array_equal(matrix[:2, :2], FidelityKernel(circuit)(X[:2]))
    assert kernel.truncation_error_ > 0.1 > matrix[2, 0]
