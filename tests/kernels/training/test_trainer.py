import numpy as np
import pytest
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit_machine_learning.algorithms import QSVC
from sklearn import config_context
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC, SVR, NuSVC
from sklearn.utils.estimator_checks import check_estimator
from support import LineDevice, ry_kernel, ry_map

from qklab import (
    TCA,
    Device,
    FidelityKernel,
    KernelTrainer,
    ProjectedKernel,
    QuantumLSSVC,
    QuantumOneClassSVM,
    RandomizedKernel,
    VariableSubsampling,
    dry_run,
    iqp_map,
    target_alignment,
)
from qklab.storage.ledger import BudgetError

# Only column 0 carries the label.
X, X_TEST = np.random.default_rng(0).normal(size=(2, 80, 3))
y, y_test = X[:, 0] > 0, X_TEST[:, 0] > 0


def build_trainer(kernel, **settings):
    return KernelTrainer(SVC(kernel=kernel), **{"max_iter": 40, "random_state": 0} | settings)


@pytest.mark.parametrize("loss", ["alignment", "svc"])
@pytest.mark.parametrize(
    "kernel",
    [
        FidelityKernel(ry_map, scale=1.0),
        ProjectedKernel(ry_map, scale=1.0),
        FidelityKernel(ry_map, scale=1.0, shots=1000),
        RandomizedKernel(ry_map, scale=1.0),
    ],
)
def test_fit_selects_informative_column(kernel, loss):
    trainer = build_trainer(kernel, loss=loss, max_iter=60).fit(X, y)
    scale = trainer.kernel_.scale
    assert scale[0] > 1.5 * scale[1:].max()
    assert trainer.score(X_TEST, y_test) > 0.9
    assert target_alignment(trainer.kernel_(X_TEST), y_test) > 1.3 * target_alignment(
        kernel(X_TEST), y_test
    )
    assert kernel.scale == 1.0


def test_fit_reaches_closed_form_optimum_of_weight():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("w") * Parameter("x"), 0)
    rows, labels = np.arange(6.0)[:, None] / 2, np.arange(6) % 2
    trainer = build_trainer(FidelityKernel(circuit, weights={"w": 5.5}), max_iter=100)
    trainer.fit(rows, labels)
    assert trainer.kernel_.weights["w"] == pytest.approx([2 * np.pi], rel=0.01)  # a quartic minimum
    assert trainer.kernel_.scale is None
    initial = -target_alignment(ry_kernel(5.5 * rows, 5.5 * rows), labels)
    assert trainer.loss_curve_[0] == pytest.approx(initial)
    assert trainer.loss_curve_[-1] == pytest.approx(-1, abs=1e-5)


def test_fit_automatic_scale_is_independent_of_units():
    units = np.array([1e4, 1, 1e-3])
    plain = build_trainer(FidelityKernel(), max_iter=5).fit(X, y)
    scaled = build_trainer(FidelityKernel(), max_iter=5).fit(X * units + 7, y)
    np.testing.assert_allclose(scaled.kernel_(X_TEST * units + 7), plain.kernel_(X_TEST), atol=1e-6)


@pytest.mark.parametrize(
    "labels", [(0, 1), (1, 0), (1, -1), (-1, 1), (False, True), ("ok", "fraud")]
)
def test_fit_outlier_detector_uses_normal_rows_only(labels):
    rng, is_anomaly = np.random.default_rng(0), np.arange(150) < 8
    rows, test_rows = rng.normal(size=(2, 150, 5)) + 2.5 * np.outer(is_anomaly, np.eye(5)[0])
    trainer = KernelTrainer(QuantumOneClassSVM(), max_iter=40)
    trainer.fit(rows, np.where(is_anomaly, labels[1], labels[0]))
    assert trainer.estimator_.kernel_matrix_.shape == (142, 142)
    untrained = QuantumOneClassSVM().fit(rows[~is_anomaly])
    scores = [roc_auc_score(is_anomaly, -m.score_samples(test_rows)) for m in (trainer, untrained)]
    assert scores[0] > scores[1]


def test_fit_mmd_loss_shrinks_shifted_column():
    domains = np.repeat([1, -1], 40)
    rows = X + np.outer(domains, [0, 1, 0])
    trainer = KernelTrainer(TCA(kernel=FidelityKernel(ry_map, scale=0.5)), loss="mmd", max_iter=40)
    embedding = trainer.fit_transform(rows, sample_domain=domains)
    scale = trainer.kernel_.scale
    assert scale[1] < scale[[0, 2]].min() / 3
    expected = TCA(kernel=trainer.kernel_).fit(rows, sample_domain=domains).transform(rows)
    np.testing.assert_allclose(embedding, expected, atol=1e-8)


def test_fit_never_reads_target_labels():
    domains = np.repeat([1, -1], 40)
    trainer = KernelTrainer(TCA(kernel=FidelityKernel(ry_map)), max_iter=3)
    first, second = (
        trainer.fit(X, labels, domains).kernel_.scale
        for labels in (y, np.where(domains > 0, y, np.nan))
    )
    np.testing.assert_array_equal(first, second)


def test_fit_quantum_svm_uses_trained_kernel():
    estimator = QuantumLSSVC(kernel=FidelityKernel(ry_map, scale=[0.1, 1, 1]))
    trainer = KernelTrainer(estimator, max_iter=40).fit(X, y)
    assert trainer.score(X_TEST, y_test) > 0.9 > estimator.fit(X, y).score(X_TEST, y_test)


def test_fit_accepts_qiskit_classifier():
    trainer = KernelTrainer(QSVC(quantum_kernel=FidelityKernel(ry_map)), max_iter=5).fit(X, y)
    expected = SVC(kernel=trainer.kernel_).fit(X, y).decision_function(X_TEST)
    np.testing.assert_allclose(trainer.decision_function(X_TEST), expected)


def test_batches_hold_every_class():
    batches = []

    def record_batch(matrix, labels):
        batches.append(np.bincount(labels).tolist())
        return 0.0, np.zeros_like(matrix)

    trainer = build_trainer(FidelityKernel(ry_map), loss=record_batch, batch_size=20, max_iter=5)
    trainer.fit(X, (np.arange(80) < 4).astype(int))
    assert batches == [[19, 2]] * 5


def test_early_stopping_keeps_best_iterate():
    def compute_loss(matrix, labels):
        """Training lowers the mean entry, which the 16 held-out rows reward only down to 0.3."""
        if len(matrix) == 16:
            means.append(matrix.mean())
            return abs(matrix.mean() - 0.3), np.zeros_like(matrix)
        return matrix.mean(), np.ones_like(matrix)

    means = []
    trainer = build_trainer(FidelityKernel(ry_map), loss=compute_loss, early_stopping=True)
    trainer.set_params(n_iter_no_change=3).fit(X, np.arange(80) % 2)
    best_step = np.argmin(trainer.validation_curve_)
    assert 0 < best_step == trainer.n_iter_ - 3
    # Adam moves each logarithm by about the learning rate while the gradient keeps its sign.
    np.testing.assert_allclose(np.log(trainer.kernel_.scale), 0.1 * best_step, atol=0.05)


def test_fit_on_matrix_product_states_lowers_loss():
    trainer = build_trainer(FidelityKernel(ry_map, simulator="mps"), max_iter=20).fit(X, y)
    assert target_alignment(trainer.kernel_(X), y) > 1.2 * target_alignment(ry_kernel(X, X), y)


def test_verbose_shows_progress(capsys):
    build_trainer(FidelityKernel(ry_map), max_iter=3, verbose=True).fit(X, y)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize("early_stopping", [False, True])
def test_fit_on_device_matches_dry_run_and_resumes_from_store(tmp_path, early_stopping):
    backend = LineDevice()
    kernel = FidelityKernel(ry_map, shots=50, backend=Device(backend), store=tmp_path)
    trainer = build_trainer(kernel, max_iter=2, batch_size=4, random_state=None)
    trainer.set_params(early_stopping=early_stopping)
    rows, labels = X[:8], np.arange(8) % 2
    estimate = dry_run(trainer.fit, rows, labels)
    assert not backend.jobs
    scale = trainer.fit(rows, labels).kernel_.scale
    expected = 2 * 2 * 6 + 3 * 6 * early_stopping + 28
    assert backend.n_circuits <= estimate.circuits <= expected
    assert early_stopping or backend.n_circuits == expected
    job_count = len(backend.jobs)
    np.testing.assert_array_equal(trainer.fit(rows, labels).kernel_.scale, scale)
    assert len(backend.jobs) == job_count


def test_fit_over_budget_submits_nothing(tmp_path):
    backend = LineDevice()
    device = Device(backend, shot_budget=2000, store=tmp_path)
    trainer = build_trainer(FidelityKernel(ry_map, shots=50, backend=device), batch_size=4)
    with pytest.raises(BudgetError):
        trainer.fit(X[:8], np.arange(8) % 2)
    assert not backend.jobs
    assert not hasattr(trainer, "n_features_in_")


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        (KernelTrainer(SVC()), "qklab kernel"),
        (build_trainer(FidelityKernel(), loss="mmd"), "sample_domain"),
        (build_trainer(FidelityKernel(), batch_size=1), "batch_size"),
        (build_trainer(FidelityKernel(), max_iter=0), "max_iter"),
        (build_trainer(FidelityKernel(), loss=lambda K, y: (np.nan, K)), "not finite"),
    ],
)
def test_fit_rejects_invalid_settings(trainer, message):
    with pytest.raises(ValueError, match=message):
        trainer.fit(X, y)


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(kernel=FidelityKernel(ry_map, scale="auto")),
        QuantumOneClassSVM(FidelityKernel(ry_map, scale="auto")),
        TCA(1, kernel=FidelityKernel(ry_map, scale="auto")),
    ],
)
def test_trainer_passes_estimator_checks(estimator):
    check_estimator(KernelTrainer(estimator, max_iter=2), on_skip=None)


def test_pipeline_trains_on_the_output_of_its_earlier_steps():
    scaler, svc = StandardScaler(), SVC(kernel=FidelityKernel(ry_map))
    rows = X * [1, 10, 100]
    trainer = KernelTrainer(make_pipeline(scaler, svc), max_iter=5).fit(rows, y)
    scaled = scaler.fit_transform(rows)
    expected = KernelTrainer(svc, max_iter=5).fit(scaled, y)
    np.testing.assert_allclose(trainer.kernel_.scale, expected.kernel_.scale)
    np.testing.assert_allclose(trainer.decision_function(rows), expected.decision_function(scaled))


def test_ensemble_shares_one_trained_kernel():
    svm, labels = QuantumOneClassSVM(FidelityKernel(ry_map)), (X[:, 0] > 1).astype(int)
    trainer = KernelTrainer(VariableSubsampling(svm), max_iter=5).fit(X, labels)
    expected = KernelTrainer(svm, max_iter=5).fit(X, labels)
    np.testing.assert_allclose(trainer.estimator_.estimator.kernel.scale, expected.kernel_.scale)
    with pytest.raises(ValueError, match="inside it"):
        KernelTrainer(VariableSubsampling(svm, rotate=True)).fit(X, labels)


@pytest.mark.parametrize("class_weight", [{0: 1, 1: 10}, "balanced"])
def test_svc_loss_is_dual_objective_with_class_weights(class_weight):
    labels, matrix = (X[:, 0] > 0.8).astype(int), ry_kernel(X, X)
    svm = SVC(kernel="precomputed", C=0.5, class_weight=class_weight, tol=1e-8).fit(matrix, labels)
    alphas, support = svm.dual_coef_[0], svm.support_
    expected = np.abs(alphas).sum() - alphas @ matrix[np.ix_(support, support)] @ alphas / 2
    trainer = KernelTrainer(svm.set_params(kernel=FidelityKernel(ry_map)), loss="svc", max_iter=1)
    assert trainer.fit(X, labels).loss_curve_[0] == pytest.approx(expected)


def test_svc_loss_refuses_nu_svc():
    with pytest.raises(ValueError, match="NuSVC"):
        KernelTrainer(NuSVC(kernel=FidelityKernel()), loss="svc").fit(X, y)


@pytest.mark.parametrize("loss", ["alignment", "svc"])
@pytest.mark.parametrize("is_integer", [False, True])
@pytest.mark.parametrize("shots", [None, 10_000])
def test_fit_regressor_selects_informative_column(loss, is_integer, shots):
    targets, test_targets = (10 * np.sin(rows[:, 0]) for rows in (X, X_TEST))
    targets = targets.round().astype(int) if is_integer else targets
    svr = SVR(kernel=FidelityKernel(ry_map, shots=shots, random_state=0), C=10)
    trainer = KernelTrainer(svr, loss=loss, max_iter=40, random_state=0).fit(X, targets)
    assert np.argmax(trainer.kernel_.scale) == 0
    assert trainer.score(X_TEST, test_targets) > 0.95


@pytest.mark.parametrize(
    ("ensemble_class", "svm_class", "targets", "test_targets"),
    [
        (BaggingClassifier, SVC, y, y_test),
        (BaggingRegressor, SVR, np.sin(X[:, 0]), np.sin(X_TEST[:, 0])),
    ],
)
@pytest.mark.parametrize("is_routed", [False, True])
def test_fit_bagged_svm_matches_single_svm(
    ensemble_class, svm_class, targets, test_targets, is_routed
):
    ensemble = ensemble_class(svm_class(kernel=FidelityKernel(ry_map)), 5, random_state=0)
    with config_context(enable_metadata_routing=is_routed):
        trainer = KernelTrainer(ensemble, max_iter=30, random_state=0).fit(X, targets)
        assert trainer.score(X_TEST, test_targets) > 0.93


def test_fit_semi_supervised_estimator_ignores_unlabeled_rows():
    kernel, labels = FidelityKernel(ry_map), np.where(np.arange(80) < 30, y, -1)
    trainer = KernelTrainer(LabelSpreading(kernel=kernel), max_iter=3).fit(X, labels)
    expected = KernelTrainer(SVC(kernel=kernel), max_iter=3).fit(X[:30], y[:30])
    np.testing.assert_allclose(trainer.kernel_.scale, expected.kernel_.scale)


@pytest.mark.parametrize("kernel_class", [FidelityKernel, ProjectedKernel])
@pytest.mark.parametrize("n_qubits", range(13, 19))
def test_fit_runs_on_both_sides_of_the_statevector_limit(kernel_class, n_qubits, monkeypatch):
    monkeypatch.setenv("QKLAB_MEMORY_GIB", str(2**-8))  # 16 states of 14 qubits
    rows = np.random.default_rng(0).normal(size=(8, n_qubits)) / 30
    trainer = build_trainer(kernel_class(iqp_map(n_qubits, 3)), max_iter=1)
    assert -1 < trainer.fit(rows, np.arange(8) % 2).loss_curve_[0] < 0


def test_fit_wide_product_circuit_takes_exact_gradient():
    rows = np.random.default_rng(0).normal(size=(30, 40))
    labels = rows[:, 0] > 0
    trainer = build_trainer(FidelityKernel(ry_map, scale=0.2), max_iter=10).fit(rows, labels)
    initial = -target_alignment(ry_kernel(0.2 * rows, 0.2 * rows), labels)
    assert trainer.loss_curve_[0] == pytest.approx(initial)  # SPSA reports a mean of two points
    assert np.argmax(trainer.kernel_.scale) == 0
