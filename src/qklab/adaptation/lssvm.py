"""The quantum least-squares support vector machine (Rebentrost, Mohseni and Lloyd, 2014)."""

from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from qklab.adaptation.quantum.filters import Filter, build_chain_circuit, sample_post_selected
from qklab.adaptation.quantum.readout import compute_pair_probabilities, reconstruct_state
from qklab.adaptation.quantum.runner import Runner
from qklab.circuits.phase_estimation import get_qubit_count, pad_rows
from qklab.circuits.states import build_signed_overlap_test, build_state_preparation
from qklab.devices.device import BackendEstimator
from qklab.execution.estimators import check_budget_first, fit_atomically
from qklab.kernels.binding import bind_kernel
from qklab.kernels.landmarks import Landmarks
from qklab.simulation.aer_states import require_statevector
from qklab.utils.context import has_placeholders
from qklab.utils.hashing import compute_row_ids
from qklab.utils.seeds import RandomState, derive_seed, resolve_seed
from qklab.utils.validation import check_choice, check_count, check_positive, check_rows

_TOP_PHASE = 0.4
_MIN_BIN = 6  # From this bin up, the clock inverts an eigenvalue to within 1%.
_MAX_BITS = 44
_BACKEND_SHOTS = 100_000


class QuantumLSSVC(ClassifierMixin, BackendEstimator):
    """A least-squares SVM, one class against the rest, by quantum matrix inversion.

    It solves F(b, α) = (0, y), with F = [[0, 1ᵀ], [1, ΦΦᵀ + I/ξ]], for features Φ that it centers
    and scales to unit mean squared norm. F has a negative eigenvalue, so the clock is signed, and
    a row's score b + Σαᵢφᵢᵀφ comes from an overlap test that keeps the sign. F's border of ones is
    scaled to the norm of its other block, which keeps the solution and removes a small eigenvalue.

    Parameters
    ----------
    kernel : "linear", "precomputed", a quantum kernel or a callable k(X, Y)
        With "linear", Φ is X. Otherwise it is the square root of the kernel matrix.
    xi : float or "auto"
        ξ, the inverse of the regularization. "auto" is features / rows; at ξ = 1 the overlap falls
        as 1 / rows, below the shot noise.
    clock_bits : int, "auto" or None
        "auto" resolves F's smallest eigenvalue. `None` is the exact, classical LS-SVM.
    shots : int, optional
        Of the overlap test, for each row and class. `None` is exact.
    backend : None, "statevector" or a backend
        `None` is the emulator. On a backend, `shots` (by default 100,000) also measure the inverted
        state, with post-selection.

    Attributes
    ----------
    intercept_, dual_coef_ : arrays of shape (classifier,) and (classifier, row)
        b and α.
    clock_bits_, success_ : int, and array of shape (classifier,)
        The clock's size, and each inversion's post-selection probability.

    Examples
    --------
    >>> model = QuantumLSSVC(shots=1000, random_state=0).fit([[0], [1], [3], [4]], [0, 0, 1, 1])
    >>> model.predict([[0.5], [3.5]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        *,
        kernel: Any = "linear",
        xi: float | str = "auto",
        clock_bits: int | str | None = "auto",
        shots: int | None = None,
        backend: Any = None,
        random_state: RandomState = None,
    ) -> None:
        self.kernel = kernel
        self.xi = xi
        self.clock_bits = clock_bits
        self.shots = shots
        self.backend = backend
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    @fit_atomically
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._check_parameters()
        labels = validate_data(self, y=y)
        rows = check_rows(self, X, reset=True)
        check_consistent_length(rows, labels)
        check_classification_targets(labels)
        self.classes_, indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y holds only one class, {self.classes_[0]}, but needs two.")
        positives = np.arange(len(self.classes_)) if len(self.classes_) > 2 else np.array([1])
        targets = np.zeros((len(rows) + 1, len(positives)))
        targets[1:] = np.where(indices[:, None] == positives, 1, -1)
        self._seed = resolve_seed(self)
        features = self._fit_features(rows)
        self._mean = features.mean(axis=0)
        features = features - self._mean
        self._scale = np.sqrt(np.vdot(features, features) / len(rows)) or 1.0
        self._features = features / self._scale
        self.xi_ = self._choose_xi() if self.xi == "auto" else float(self.xi)
        solution = self._solve_system(targets)
        self.intercept_, self.dual_coef_ = self._border * solution[0], solution[1:].T
        self._weights = self.dual_coef_ @ self._features
        squared_norms = np.einsum("ij,ij->i", self._features, self._features)
        self._model_norms = np.sqrt(solution[0] ** 2 + self.dual_coef_**2 @ squared_norms)
        return self

    @check_budget_first
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return scores of shape (row, class); with two classes, only the second one's."""
        check_is_fitted(self, "dual_coef_")
        rows = check_rows(self, X, reset=False)
        features = rows if self._landmarks is None else self._landmarks.transform(rows)
        features = (features - self._mean) / self._scale
        scores = features @ self._weights.T + self.intercept_
        if (runner := self._create_runner()) != Runner():
            squared_norms = np.einsum("ij,ij->i", features, features)
            query_norms = np.sqrt(self._border**2 + len(self._features) * squared_norms)
            # Restoring the norms makes the classes' overlaps comparable.
            norms = np.outer(query_norms, self._model_norms)
            exact = scores / np.maximum(norms, 1e-300)
            scores = norms * self._run_tests(runner, rows, features, exact)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        scores = self.decision_function(X)
        indices = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return self.classes_[indices]

    def _check_parameters(self) -> None:
        if isinstance(self.kernel, str):
            check_choice("kernel", self.kernel, ("linear", "precomputed"))
        if self.xi != "auto":
            check_positive("xi", self.xi)
        if self.clock_bits not in ("auto", None):
            if check_count("clock_bits", self.clock_bits, minimum=2) > _MAX_BITS:
                raise ValueError(f"clock_bits must be at most {_MAX_BITS}, not {self.clock_bits}.")
        elif self.clock_bits is None and not self._create_runner().is_emulated:
            raise ValueError("clock_bits=None is the classical solver, and takes no backend.")
        self._create_runner()

    def _create_runner(self) -> Runner:
        return Runner.create(self.backend, self.shots, _BACKEND_SHOTS)

    def _fit_features(self, rows: np.ndarray) -> np.ndarray:
        self._landmarks = None
        if self.kernel == "linear":
            return rows
        seed = None if self.random_state is None else derive_seed(self._seed, "kernel")
        self._landmarks = Landmarks(bind_kernel(self.kernel, rows, seed), rows, len(rows), 0)
        # The projection is VΛ^-½, and the training rows' features are VΛ^½.
        projection = self._landmarks.projection
        return projection / np.sum(projection**2, axis=0)

    def _choose_xi(self) -> float:
        """Return features / rows; a kernel's features are counted by (tr K)² / tr K²."""
        row_count, feature_count = self._features.shape
        if self._landmarks is None:
            return feature_count / row_count
        return row_count / (float(np.sum((self._features.T @ self._features) ** 2)) or 1.0)

    def _solve_system(self, targets: np.ndarray) -> np.ndarray:
        values, vectors = self._compute_spectrum()
        ridge = 1 / self.xi_
        if self.clock_bits is None:
            self.clock_bits_, self.success_ = None, np.ones(targets.shape[1])
            return targets / ridge + (vectors * (1 / values - 1 / ridge)) @ (vectors.T @ targets)
        scale = _TOP_PHASE / max(np.abs(values).max(), ridge)
        min_phase = scale * min(np.abs(values).min(), ridge)
        bits: Any = self.clock_bits
        if bits == "auto" and (bits := int(np.ceil(np.log2(_MIN_BIN / min_phase)))) > _MAX_BITS:
            raise ValueError(f"Inverting F at xi={self.xi_:g} needs a clock of {bits} bits.")
        amplitude = partial(_compute_inverse_amplitude, cutoff=min_phase / 2)
        inversion = Filter("F", vectors, values * scale, amplitude, bits, ridge * scale)
        if (runner := self._create_runner()).is_emulated:
            states = inversion.emulate(targets)
        elif runner.device:
            states = np.column_stack([self._measure_state(runner, inversion, t) for t in targets.T])
        else:
            require_statevector(get_qubit_count(len(targets)) + bits + 1)
            states = np.hstack([inversion.simulate(target[:, None]) for target in targets.T])
        self.clock_bits_, self.success_ = bits, np.sum(states**2, axis=0) / len(self._features)
        return states * scale / (min_phase / 2)

    def _compute_spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """Return F's eigenpairs on the span of the bias, 1 and Φ. On its complement F is 1/ξ."""
        row_count = len(self._features)
        basis, triangle = np.linalg.qr(np.column_stack([np.ones(row_count), self._features]))
        size = len(triangle)
        reduced = np.zeros((size + 1, size + 1))
        reduced[1:, 1:] = triangle[:, 1:] @ triangle[:, 1:].T + np.eye(size) / self.xi_
        self._border = np.linalg.eigvalsh(reduced)[-1] / np.sqrt(row_count)
        reduced[1:, 0] = self._border * triangle[:, 0]
        values, vectors = np.linalg.eigh(reduced)
        return values, np.vstack([vectors[:1], basis @ vectors[1:]])

    def _measure_state(self, runner: Runner, inversion: Filter, target: np.ndarray) -> np.ndarray:
        """Return the inverted state from a backend's counts, with the norm that they imply."""
        circuit = build_chain_circuit(build_state_preparation(target), [inversion])
        shots = runner.shots or 1
        accepted_shots = []

        def measure_counts(mask: int, shot_fraction: float) -> np.ndarray:
            executor = runner.create_executor(derive_seed(self._seed, mask, *target))
            counts = sample_post_selected(circuit, mask, executor)[0]
            if has_placeholders():  # The dry run continues with the expected counts.
                state = inversion.emulate(target[:, None] / np.linalg.norm(target))
                counts = shots * np.sum(state**2) * compute_pair_probabilities(state, mask)
            if counts.sum() < counts.size:
                raise ValueError(
                    f"{counts.sum():.0f} of shots={shots} passed post-selection. Raise shots."
                )
            accepted_shots.append(counts.sum())
            return counts

        state = reconstruct_state(measure_counts, get_qubit_count(len(target)))[0][: len(target)]
        # Counts do not determine the global sign, but yᵀα is positive.
        norm = np.linalg.norm(target) * np.sqrt(np.mean(accepted_shots) / shots)
        return state * np.copysign(norm, state @ target)

    def _run_tests(
        self, runner: Runner, rows: np.ndarray, features: np.ndarray, exact: np.ndarray
    ) -> np.ndarray:
        """Estimate the overlaps `exact`, with shots that depend on the row and not its batch."""
        indices = np.arange(len(self.intercept_))
        if runner.is_emulated:
            ids = compute_row_ids(rows.view(float))[:, None] ^ compute_row_ids(
                1.0 * indices[:, None]
            )
            return runner.sample_expectations(exact, ids, derive_seed(self._seed, "overlap"))
        tests = list(product(features, indices))
        counts = runner.create_executor(self._seed).run_circuits(
            [self._build_test(row, index) for row, index in tests],
            [derive_seed(self._seed, index, *row) for row, index in tests],
        )
        return runner.compute_expectations(counts).reshape(exact.shape)

    def _build_test(self, row: np.ndarray, classifier: int) -> QuantumCircuit:
        bias, alphas = self.intercept_[classifier] / self._border, self.dual_coef_[classifier]
        return build_signed_overlap_test(
            _build_indexed_state(bias, alphas[:, None] * self._features),
            _build_indexed_state(self._border, np.tile(row, (len(alphas), 1))),
        )


def _compute_inverse_amplitude(phases: np.ndarray, cutoff: float) -> np.ndarray:
    """Return cutoff / phase, tapered to zero below `cutoff`."""
    return phases * cutoff / np.maximum(np.abs(phases), cutoff) ** 2


def _build_indexed_state(bias: float, rows: np.ndarray) -> np.ndarray:
    """Return the unit vector along bias|0⟩|0⟩ + Σᵢ|i⟩|rowᵢ⟩."""
    amplitudes = pad_rows(np.vstack([bias * np.eye(1, rows.shape[1]), rows]).T).T
    return amplitudes.ravel() / np.linalg.norm(amplitudes)
