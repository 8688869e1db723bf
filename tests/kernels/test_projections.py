import numpy as np
import pytest
from qiskit.quantum_info import Pauli, Statevector
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import check_estimator
from support import LineDevice, ry_map

from qklab import ProjectedFeatures, ProjectedKernel, dry_run, yz_cx_map

X = np.random.default_rng(0).normal(size=(5, 3))
CIRCUIT = yz_cx_map(3)
LABELS = ["IZX", "YYI", "ZZZ", "IIX", "XIY", "IZI"]


def compute_expectations(labels):
    states = [Statevector(CIRCUIT.assign_parameters(row)) for row in X]
    return np.real([[state.expectation_value(Pauli(p)) for p in labels] for state in states])


def test_default_features_match_qiskit_and_projected_kernel():
    transformer = ProjectedFeatures(CIRCUIT).set_output(transform="pandas")
    features = transformer.fit_transform(X)
    labels = ["I" * (2 - qubit) + axis + "I" * qubit for axis in "XYZ" for qubit in range(3)]
    np.testing.assert_allclose(features, compute_expectations(labels), atol=1e-12)
    assert list(features.columns[:4]) == ["X0", "X1", "X2", "Y0"]
    np.testing.assert_allclose(rbf_kernel(features, gamma=1), ProjectedKernel(CIRCUIT)(X))


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [({}, 1e-12), ({"shots": 2500}, 0.08), ({"shots": 2500, "backend": LineDevice()}, 0.08)],
)
def test_observables_match_qiskit(settings, tolerance):
    transformer = ProjectedFeatures(CIRCUIT, observables=LABELS, random_state=0, **settings).fit(X)
    np.testing.assert_allclose(
        transformer.transform(X), compute_expectations(LABELS), atol=tolerance
    )
    assert list(transformer.get_feature_names_out()[:2]) == ["X0Z1", "Y1Y2"]
    assert dry_run(transformer.transform, X).circuits == 4 * len(X)


def test_observables_of_wide_circuit_match_qiskit():
    circuit = ry_map(30).assign_parameters(np.zeros(30)).compose(CIRCUIT, [0, 1, 29])
    labels = [Pauli(label[0] + "I" * 27 + label[1:]) for label in LABELS]
    features = ProjectedFeatures(circuit, observables=labels).fit_transform(X)
    np.testing.assert_allclose(features, compute_expectations(LABELS), atol=1e-6)


@pytest.mark.parametrize("observables", ["ZZZ", [], ["ZZ"], ["III"], ["-ZZ"], [3]])
def test_invalid_observables_are_refused(observables):
    with pytest.raises(ValueError, match="observables must be"):
        ProjectedFeatures(CIRCUIT, observables=observables).fit(X)


def test_estimator_checks():
    check_estimator(ProjectedFeatures(ry_map), on_skip=None)
