"""The projected quantum kernel (Huang et al., Nature Communications 12, 2631, 2021)."""

import copy
import math
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from qklab.circuits.feature_maps import FeatureMap
from qklab.circuits.keys import KeyedCircuit
from qklab.devices.device import Backend
from qklab.execution.base import ExecutionSettings
from qklab.execution.requests import BasisRequest, Embedding
from qklab.execution.resampling import ResamplingExecutor
from qklab.execution.selection import create_executor
from qklab.kernels.base import Kernel
from qklab.kernels.bases import build_pauli_bases
from qklab.kernels.bound import MeasuredKernel
from qklab.kernels.encoding import Scale, Weights
from qklab.simulation.base import Simulator
from qklab.utils.context import has_placeholders
from qklab.utils.cost import metered
from qklab.utils.files import PathLike
from qklab.utils.seeds import RandomState, derive_seed
from qklab.utils.validation import check_choice, check_count, check_positive

_REFERENCE_ROWS, _REFERENCE_ANGLE = 4, 0.1
_PRIOR_SHOTS = 10
# Dividing by less would amplify the shot noise more than tenfold.
_MIN_CONTRAST = 0.1
_MAX_EXPONENT = 80  # LIBSVM keeps kernel values in single precision
_BOOTSTRAP_REPLICATES = 200


class ProjectedKernel(Kernel):
    """k(x, y) = exp(−γ Σ (⟨P⟩ₓ − ⟨P⟩ᵧ)²), over X, Y and Z on each qubit.

    `kernel(X, Y)` has shape (len(X), len(Y)). It takes three circuits a row at any width and is
    always positive semidefinite, so choose it when shots are scarce. It sees no correlation
    between qubits, and so is not the fidelity.

    Shot noise lengthens every distance, so with `shots` an entry is multiplied by
    exp(γvₓ)·exp(γvᵧ), where v is a row's summed shot variance. The diagonal is then above 1.

    Parameters
    ----------
    gamma : float
        Larger values give a narrower kernel.
    mitigate : bool
        On a noisy backend, divide each qubit's expectations by the factor by which noise shrinks
        them. That takes 24 more circuits, on four fixed rows whose exact states are simulated.
    feature_map, scale, weights, shots, simulator, backend, store, random_state
        As in `FidelityKernel`.

    Examples
    --------
    >>> from qklab import amplitude_map
    >>> ProjectedKernel(amplitude_map, gamma=0.25)([[1, 0]], [[0, 1]]).round(3).tolist()
    [[0.368]]
    """

    psd = False  # there is nothing to repair

    def __init__(
        self,
        feature_map: FeatureMap = None,
        *,
        gamma: float = 1.0,
        scale: Scale = None,
        weights: Weights = None,
        shots: int | None = None,
        simulator: str | Simulator = "auto",
        backend: Backend | None = None,
        mitigate: bool = False,
        store: PathLike | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.feature_map = feature_map
        self.gamma = gamma
        self.scale = scale
        self.weights = weights
        self.shots = shots
        self.simulator = simulator
        self.backend = backend
        self.mitigate = mitigate
        self.store = store
        self.random_state = random_state

    def _bind(self, feature_map: KeyedCircuit, settings: ExecutionSettings) -> MeasuredKernel:
        check_choice("mitigate", self.mitigate, (True, False))
        if settings.shots is not None:
            check_count("shots", settings.shots, 2)  # a variance needs a pair of shots
        gamma, n_qubits = check_positive("gamma", self.gamma), feature_map.n_qubits
        # A trace distance d moves each of two rows' N Bloch vectors by at most 2d, and the
        # Gaussian's slope is at most √(2γ/e).
        sensitivity = 4 * math.sqrt(2 * gamma * n_qubits / math.e)
        request = BasisRequest(feature_map, build_pauli_bases(3, n_qubits), sensitivity)
        return BoundProjected(request, settings, gamma, self.mitigate)


class BoundProjected(MeasuredKernel[BasisRequest]):
    """Its embedding's `vectors` are the expectations, by basis and then by qubit.

    With shots, `norms` holds the sum of their shot variances.
    """

    def __init__(
        self, request: BasisRequest, settings: ExecutionSettings, gamma: float, mitigate: bool
    ) -> None:
        super().__init__(request, settings)
        self.mitigate = mitigate and self._executor.is_noisy
        self._contrasts: np.ndarray | None = None
        self.gamma, self.row_bytes = gamma, 8 * 3 * request.feature_map.n_qubits

    def _embed(self, rows: np.ndarray) -> Embedding:
        embedding = self.executor.embed_rows(self.request, rows)
        expectations = self.executor.run_expectations(self.request, embedding)
        contrasts = self._measure_contrasts() if self.mitigate else 1.0
        embedding.vectors = (expectations / contrasts).reshape(len(rows), -1)
        if (shots := self.settings.shots) is not None:
            variances = (1 - expectations**2) / (max(shots - 1, 1) * contrasts**2)
            embedding.norms = variances.sum(axis=(1, 2))
        return embedding

    def compute_standard_error(self, X: np.ndarray, Y: np.ndarray | None) -> np.ndarray:
        """Return γ·k·√Var(D), for the squared distance D = ‖δ + ε‖² of two rows with shot noise ε.

        A bootstrap adds noise to a δ that already holds some, which overstates Var(D) by
        2·Var(‖ε‖²). Nor can Var(D) be below Var(‖ε‖²).
        """
        replicate = copy.copy(self)
        seed = derive_seed(self.settings.seed, "bootstrap")
        replicate._executor = ResamplingExecutor(self._executor, seed)
        draws = [
            [replicate.embed(rows) for _ in range(_BOOTSTRAP_REPLICATES)]
            for rows in ((X,) if Y is None else (X, Y))
        ]
        vectors = [np.array([embedding.vectors for embedding in side]) for side in draws]
        means = [side.mean(axis=0) for side in vectors]
        noise = [side - mean for side, mean in zip(vectors, means, strict=True)]
        total, quadratic = (_compute_distance_variance(v[0], v[-1]) for v in (vectors, noise))
        measured = [replace(side[0], vectors=v) for side, v in zip(draws, means, strict=True)]
        matrix = self._compare(measured[0], measured[-1])
        errors = self.gamma * matrix * np.sqrt(np.maximum(total - 2 * quadratic, quadratic).clip(0))
        errors[np.equal.outer(draws[0][0].ids, draws[-1][0].ids)] = 0  # equal rows share a record
        return errors

    def _measure_contrasts(self) -> np.ndarray:
        """Return each qubit's least-squares slope of measured against exact expectations.

        The reference rows run in the same circuit as the data, and so on the same qubits. Opposite
        axes cancel a readout's offset, as the kernel's differences do.
        """
        if self._contrasts is not None:
            return self._contrasts
        feature_map, bases = self.request.feature_map, self.request.bases
        opposite = np.stack([np.pi - bases[..., 0], bases[..., 1] + np.pi], axis=-1)
        request = BasisRequest(feature_map, np.concatenate([bases, opposite]))
        # Small angles keep the qubits nearly pure under most maps, and the simulation quick.
        indices = np.arange(_REFERENCE_ROWS * feature_map.circuit.num_parameters)
        rows = _REFERENCE_ANGLE * np.cos(indices).round(3).reshape(_REFERENCE_ROWS, -1)
        executor = self.executor
        measured = executor.run_expectations(request, executor.embed_rows(request, rows))
        simulator = create_executor(ExecutionSettings(), request)
        with metered(isolated=True):
            exact = simulator.run_expectations(request, simulator.embed_rows(request, rows))
        # The prior of 1 leaves a maximally mixed qubit, which has no signal, uncorrected.
        prior = _PRIOR_SHOTS / (self.settings.shots or 1)
        slopes = ((measured * exact).sum(axis=(0, 1)) + prior) / (
            (exact**2).sum(axis=(0, 1)) + prior
        )
        self._contrasts = slopes.clip(_MIN_CONTRAST, 1)
        return self._contrasts

    def _compare(self, left: Embedding, right: Embedding | None) -> np.ndarray:
        """Return exp(−γ(D − vₓ − vᵧ)), for squared distances D and summed shot variances v."""
        other = right or left
        matrix = cdist(left.vectors, other.vectors, "sqeuclidean")
        if left.norms is not None and other.norms is not None and not has_placeholders():
            exponent = self.gamma * (left.norms.max() + other.norms.max())
            if exponent > _MAX_EXPONENT:
                raise ValueError(
                    f"At gamma={self.gamma:g} shot noise alone shrinks an entry by "
                    f"exp(−{exponent:.0f}), so it cannot be estimated. Lower gamma or raise shots."
                )
            matrix -= np.add.outer(left.norms, other.norms)
        matrix *= -self.gamma
        return np.exp(matrix, out=matrix)


def _compute_distance_variance(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return each pair's variance of the squared distance, for shape (replicate, row, feature)."""
    reference = cdist(left[0], right[0], "sqeuclidean")
    sums, squares = np.zeros_like(reference), np.zeros_like(reference)
    for first, second in zip(left[1:], right[1:], strict=True):
        deviations = cdist(first, second, "sqeuclidean") - reference
        sums += deviations
        squares += deviations**2
    return (squares - sums**2 / len(left)) / (len(left) - 1)
