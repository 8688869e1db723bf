"""The fidelity kernel, by the inversion test or the swap test."""

import numpy as np
from qiskit.circuit import QuantumCircuit

from qklab.circuits.feature_maps import FeatureMap
from qklab.circuits.keys import KeyedCircuit
from qklab.circuits.overlap import OVERLAP_TESTS
from qklab.devices.device import Backend
from qklab.execution.base import ExecutionSettings
from qklab.execution.requests import Embedding, PairRequest
from qklab.execution.resampling import smooth_frequencies
from qklab.execution.selection import create_executor, get_active_executor
from qklab.kernels.base import Kernel
from qklab.kernels.bound import MeasuredKernel
from qklab.kernels.encoding import Scale, Weights
from qklab.kernels.mitigation import normalize_overlaps
from qklab.simulation.base import Simulator
from qklab.utils.files import PathLike
from qklab.utils.seeds import RandomState
from qklab.utils.validation import check_choice


class FidelityKernel(Kernel):
    """k(x, y) = |⟨φ(y)|φ(x)⟩|², at one circuit for each pair of rows.

    `kernel(X, Y)` has shape (len(X), len(Y)). Choose it for exact simulation, and on a device for
    up to some tens of rows.

    Parameters
    ----------
    feature_map : QuantumCircuit or callable, optional
        A circuit whose parameters take the columns in Qiskit's order, or a function from the
        number of features to one. The default is `iqp_map`, on at most 128 columns.
    test : {"inversion", "swap"}
        The inversion test takes N qubits; the swap test 2N + 1, and has more shot noise.
    scale : float, array of shape (column,) or "auto", optional
        Multiplies the rows; smaller values give a wider kernel. "auto" standardises each column
        on the training rows and bounds it. Left out, it is 1 for a `feature_map` that you pass.
        For the default map it is "auto" inside a qklab estimator, and otherwise
        1 / (3√max(d, 8 − d)), which suits d standardised columns.
    weights : dict, optional
        Values by the name of a `Parameter` or `ParameterVector`. The circuit's other parameters
        take the columns.
    shots : int, optional
        For each circuit. `None` is exact, or 1,024 on a backend.
    simulator : {"auto", "statevector", "mps", "gpu"} or MPSSimulator
        Prepares the states if there is no backend. "auto" is exact where a statevector fits.
    backend : BackendV2, Device or str, optional
        Runs the real circuits.
    mitigate : bool
        On a noisy backend each row is also tested against itself. `True` corrects training and
        test entries alike with those self-overlaps; `False` puts them on the diagonal.
    psd : bool
        Replace `kernel(X)` by the nearest positive semidefinite matrix.
    store : path, optional
        A directory that keeps every result for later calls and runs.
    random_state : int, optional
        `None` draws new shots in each call. With a store it means 0, so a rerun finds its results.

    Examples
    --------
    >>> from qklab import amplitude_map
    >>> FidelityKernel(amplitude_map)([[1, 0], [0.6, 0.8]]).round(2).tolist()
    [[1.0, 0.36], [0.36, 1.0]]
    """

    def __init__(
        self,
        feature_map: FeatureMap = None,
        *,
        test: str = "inversion",
        scale: Scale = None,
        weights: Weights = None,
        shots: int | None = None,
        simulator: str | Simulator = "auto",
        backend: Backend | None = None,
        mitigate: bool = True,
        psd: bool = False,
        store: PathLike | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.feature_map = feature_map
        self.test = test
        self.scale = scale
        self.weights = weights
        self.shots = shots
        self.simulator = simulator
        self.backend = backend
        self.mitigate = mitigate
        self.psd = psd
        self.store = store
        self.random_state = random_state

    def _bind(self, feature_map: KeyedCircuit, settings: ExecutionSettings) -> MeasuredKernel:
        check_choice("test", self.test, OVERLAP_TESTS)
        check_choice("mitigate", self.mitigate, (True, False))
        return BoundFidelity(PairRequest(feature_map, self.test), settings, self.mitigate)


class BoundFidelity(MeasuredKernel[PairRequest]):
    """With mitigation, its embedding's `norms` are the measured self-overlaps."""

    def __init__(self, request: PairRequest, settings: ExecutionSettings, mitigate: bool) -> None:
        super().__init__(request, settings)
        self.mitigate = mitigate and self._executor.is_noisy
        self.row_bytes = self._executor.get_row_bytes(request)
        self._contrast = None if request.test == "swap" else 1.0

    def compute_standard_error(self, X: np.ndarray, Y: np.ndarray | None) -> np.ndarray:
        if self.mitigate or self.psd:
            return super().compute_standard_error(X, Y)
        shots, gain = self.settings.shots or 1, 2 if self.request.test == "swap" else 1
        frequencies = (self.compute_matrix(X, Y) + gain - 1) / gain
        probabilities = smooth_frequencies(frequencies * shots, shots)
        errors = gain * np.sqrt(probabilities * (1 - probabilities) / shots)
        if Y is None and not self._executor.is_noisy:
            np.fill_diagonal(errors, 0)
        return errors

    def compute_diagonal(self, rows: Embedding) -> np.ndarray:
        is_measured = self._executor.is_noisy and not self.mitigate
        return self._measure_self_overlaps(rows) if is_measured else np.ones(len(rows))

    def _embed(self, rows: np.ndarray) -> Embedding:
        embedding = self.executor.embed_rows(self.request, rows)
        if self.mitigate:
            embedding.norms = self._measure_self_overlaps(embedding)
        return embedding

    def _compare(self, left: Embedding, right: Embedding | None) -> np.ndarray:
        matrix = self._convert_counts(self.executor.run_pairs(self.request, left, right))
        other = right or left
        if left.norms is not None and other.norms is not None:
            self._mitigate_noise(matrix, left.norms, other.norms)
            matrix[np.equal.outer(left.ids, other.ids)] = 1
        elif right is None:
            np.fill_diagonal(matrix, self.compute_diagonal(left))
        return matrix

    def _measure_self_overlaps(self, rows: Embedding) -> np.ndarray:
        return self._convert_counts(self.executor.run_self_pairs(self.request, rows))

    def _convert_counts(self, counts: np.ndarray) -> np.ndarray:
        """Turn counts of the zero outcome into overlaps, in place."""
        if self.settings.shots is not None:
            counts /= self.settings.shots
            if self.request.test == "swap":
                counts *= 2
                counts -= 1
        return counts

    def _measure_contrast(self) -> float:
        """Return the swap test's reading for two idle registers, which takes one more circuit."""
        if self._contrast is not None:
            return self._contrast
        idle = KeyedCircuit(QuantumCircuit(self.request.feature_map.n_qubits))
        request = PairRequest(idle, "swap")
        executor = get_active_executor(create_executor(self.settings, request))
        counts = executor.run_self_pairs(request, executor.embed_rows(request, np.empty((1, 0))))
        self._contrast = float(self._convert_counts(counts)[0])
        return self._contrast

    def _mitigate_noise(self, matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
        floor = 2.0**-self.request.feature_map.n_qubits  # a maximally mixed state's overlap
        standard_error = 1 / np.sqrt(self.settings.shots or 1)
        # The swap test's own noise shrinks every entry towards zero, and the floor with it.
        contrast = max(self._measure_contrast(), standard_error)
        matrix /= contrast
        # Dividing by a self-overlap below its standard error would amplify the shot noise.
        minimum = floor + (1 - floor) * standard_error
        left, right = ((norms / contrast).clip(minimum) for norms in (left, right))
        normalize_overlaps(matrix, left, right, floor)
        matrix.clip(0, 1, out=matrix)
