"""The fidelity kernel from randomized measurements."""

from dataclasses import replace

import numpy as np

from qklab.circuits.feature_maps import FeatureMap
from qklab.circuits.keys import KeyedCircuit
from qklab.devices.device import Backend
from qklab.execution.base import ExecutionSettings
from qklab.execution.migrations import check_stored_counts
from qklab.execution.requests import BasisRequest, Embedding
from qklab.kernels import bases
from qklab.kernels.base import Kernel
from qklab.kernels.bound import MeasuredKernel
from qklab.kernels.encoding import Scale, Weights
from qklab.kernels.pauli_features import PauliFeatures, index_distinct_strings, index_shared_strings
from qklab.simulation.base import Simulator
from qklab.utils.files import PathLike
from qklab.utils.memory import TooLargeError, require_memory
from qklab.utils.seeds import RandomState, derive_seed
from qklab.utils.threads import multiply_arrays
from qklab.utils.validation import check_choice, check_count

_HAAR_BASIS_COUNT = 30
_MAX_QUBITS = 20
_MEMORY_ADVICE = "Use fewer rows, bases or qubits, or VariableSubsampling(rotate=True)."


class RandomizedKernel(Kernel):
    """k(x, y) = tr(ρₓρᵧ), from each row's counts in `n_bases` shared product bases.

    `kernel(X, Y)` has shape (len(X), len(Y)). The circuits grow with the rows, not the pairs, so
    choose it on a device for many rows of up to about 7 qubits. Its features and its variance grow
    exponentially with the qubits, and it refuses more than 20.

    Parameters
    ----------
    bases : {"design", "haar"}
        An orthogonal array of Pauli bases with pooled expectations, or the paper's independent
        Haar-random bases, which have about ten times the error for the same shots.
    n_bases : int, optional
        For "design": all 3ᴺ up to 7 qubits and 243 above; powers of 3 work best. For "haar": 30.
    shots : int, optional
        For each row and basis. `None` is exact in those bases. On a backend it is 1,024, but if
        `n_bases` is left out too, the design divides 27,648 shots a row among at most 243 bases.
    mitigate : bool
        Divide by the rows' unbiased purities. Otherwise those purities are the diagonal.
    feature_map, scale, weights, simulator, backend, psd, store, random_state
        As in `FidelityKernel`. Without a `random_state`, the bases of the first call are kept.

    Examples
    --------
    >>> from qklab import amplitude_map
    >>> RandomizedKernel(amplitude_map)([[1, 0], [0.6, 0.8]]).round(2).tolist()
    [[1.0, 0.36], [0.36, 1.0]]
    """

    def __init__(
        self,
        feature_map: FeatureMap = None,
        *,
        bases: str = "design",
        n_bases: int | None = None,
        scale: Scale = None,
        weights: Weights = None,
        shots: int | None = None,
        mitigate: bool = True,
        simulator: str | Simulator = "auto",
        backend: Backend | None = None,
        psd: bool = False,
        store: PathLike | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.feature_map = feature_map
        self.bases = bases
        self.n_bases = n_bases
        self.scale = scale
        self.weights = weights
        self.shots = shots
        self.mitigate = mitigate
        self.simulator = simulator
        self.backend = backend
        self.psd = psd
        self.store = store
        self.random_state = random_state

    def _bind(self, feature_map: KeyedCircuit, settings: ExecutionSettings) -> MeasuredKernel:
        check_choice("bases", self.bases, ("design", "haar"))
        check_choice("mitigate", self.mitigate, (True, False))
        if settings.shots is not None:
            check_count("shots", settings.shots, 2)  # a purity needs a pair of shots
        if (n_qubits := feature_map.n_qubits) > _MAX_QUBITS:
            raise TooLargeError(
                f"RandomizedKernel takes at most {_MAX_QUBITS} qubits, not {n_qubits}: its "
                "variance grows exponentially with them. Use FidelityKernel, ProjectedKernel "
                "or VariableSubsampling(rotate=True)."
            )
        n_bases, settings = self._resolve_basis_count(feature_map, settings)
        description = f"Measuring {n_qubits} qubits in {n_bases:,} bases"
        require_memory(64 * n_bases * 2**n_qubits, description, _MEMORY_ADVICE)
        rng = np.random.default_rng(derive_seed(settings.basis_seed, "bases"))
        if self.bases == "haar":
            strings = index_distinct_strings(n_bases, n_qubits)
            axes = bases.draw_haar_axes(n_bases, n_qubits, rng)
        else:
            paulis = bases.build_orthogonal_array(n_bases, n_qubits)
            strings, axes = index_shared_strings(paulis), bases.draw_design_axes(paulis, rng)
        # In the pair formula each of two distributions moves by at most twice the trace distance.
        request = BasisRequest(feature_map, bases.compute_angles(axes), 4.0 * 2**n_qubits)
        features = PauliFeatures(*strings, settings.shots)
        return BoundRandomized(request, settings, features, self.mitigate)

    def _resolve_basis_count(
        self, feature_map: KeyedCircuit, settings: ExecutionSettings
    ) -> tuple[int, ExecutionSettings]:
        """Return the number of bases, and the settings with the shots for each of them."""
        if self.n_bases is not None:
            return check_count("n_bases", self.n_bases), settings
        if self.bases == "haar":
            return _HAAR_BASIS_COUNT, settings
        full_size = bases.get_full_design_size(feature_map.n_qubits)
        if self.shots is not None or settings.device is None:
            return full_size, settings
        n_bases, shots = bases.choose_backend_design(feature_map.n_qubits)
        if (n_bases, shots) != (full_size, settings.shots):
            check_stored_counts(
                BasisRequest(feature_map, np.empty(0)),
                settings,
                f"n_bases={full_size}, shots={settings.shots}",
                f"n_bases={n_bases}, shots={shots}",
            )
        return n_bases, replace(settings, shots=shots)


class BoundRandomized(MeasuredKernel[BasisRequest]):
    """Its embedding's `vectors` are explicit features: the kernel is their dot product."""

    def __init__(
        self,
        request: BasisRequest,
        settings: ExecutionSettings,
        features: PauliFeatures,
        mitigate: bool,
    ) -> None:
        super().__init__(request, settings)
        self.features, self.mitigate = features, mitigate
        self.row_bytes = 8 * features.n_features

    def _embed(self, rows: np.ndarray) -> Embedding:
        description = f"The {self.features.n_features:,} features of each of {len(rows):,} rows"
        require_memory(len(rows) * self.row_bytes, description, _MEMORY_ADVICE)
        embedding = self.executor.embed_rows(self.request, rows)
        vectors, purities = np.empty((len(rows), self.features.n_features)), np.empty(len(rows))
        for block, records in self.executor.run_bases(self.request, embedding):
            purities[block] = self.features(records, vectors[block])
        if self.mitigate:
            vectors /= np.sqrt(purities.clip(self.features.min_purity))[:, None]
            purities[:] = 1
        embedding.vectors, embedding.norms = vectors, purities
        return embedding

    def _compare(self, left: Embedding, right: Embedding | None) -> np.ndarray:
        other = right or left
        assert left.norms is not None
        matrix = multiply_arrays(left.vectors, other.vectors.T)
        # Equal rows share one record, whose product with itself is biased upwards.
        rows, columns = np.nonzero(np.equal.outer(left.ids, other.ids))
        matrix[rows, columns] = left.norms[rows]
        return matrix
