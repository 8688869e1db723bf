"""Gradients on matrix product states, against those on statevectors, which Qiskit confirms."""

import numpy as np
import pytest
from maps import build_chain_map, build_heisenberg_map
from qiskit.circuit.library import efficient_su2, zz_feature_map

from qklab.circuits.keys import KeyedCircuit
from qklab.simulation.base import Job
from qklab.simulation.mps.adjoint import AdjointMPSSimulator
from qklab.simulation.registry import select_adjoint_simulator
from qklab.simulation.statevector.simulator import StatevectorSimulator

CIRCUITS = {
    "one qubit": build_chain_map(1),
    "product": build_chain_map(4, is_entangled=False),
    "chain": build_chain_map(5),
    "heisenberg": build_heisenberg_map(4, 2),
    "ring": efficient_su2(4, reps=2, entanglement="circular"),
    "zz": zz_feature_map(4, reps=1),
}


@pytest.mark.parametrize("method", ["differentiate_overlaps", "differentiate_bloch_vectors"])
@pytest.mark.parametrize("name", CIRCUITS)
def test_gradient_matches_statevector(name, method):
    circuit, rng = KeyedCircuit(CIRCUITS[name]), np.random.default_rng(0)
    rows = rng.normal(size=(5, circuit.circuit.num_parameters))
    expected, pull_back_expected = getattr(StatevectorSimulator(), method)(circuit, rows)
    values, pull_back = getattr(AdjointMPSSimulator(), method)(circuit, rows)
    gradient = rng.normal(size=values.shape)
    gradient = gradient + gradient.T if gradient.ndim == 2 else gradient
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-11)
    np.testing.assert_allclose(pull_back(gradient), pull_back_expected(gradient), rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("circuit", "expected"),
    [
        (build_chain_map(4), StatevectorSimulator),
        (build_chain_map(22), AdjointMPSSimulator),
        (build_chain_map(60), AdjointMPSSimulator),
        (build_chain_map(22, 12), StatevectorSimulator),
        (build_chain_map(60, 12), type(None)),
    ],
)
def test_auto_selects_gradient_by_structure(circuit, expected, monkeypatch):
    monkeypatch.setenv("QKLAB_MEMORY_GIB", "8")
    monkeypatch.setattr("qklab.simulation.gpu.simulator.has_gpu", lambda: False)
    job = Job(KeyedCircuit(circuit), np.empty((0, circuit.num_parameters)), 50, 50 * 49 // 2)
    assert type(select_adjoint_simulator("auto", job)) is expected
