"""A projected kernel for rows of any width, on independent registers of a few qubits."""

import numpy as np

from qklab.circuits.feature_maps import get_iqp_factory
from qklab.circuits.keys import KeyedCircuit
from qklab.devices.device import Backend
from qklab.execution.base import ExecutionSettings
from qklab.execution.requests import BasisRequest, Embedding
from qklab.kernels.base import Kernel
from qklab.kernels.bases import build_pauli_bases
from qklab.kernels.bound import MeasuredKernel
from qklab.utils.compilation import njit
from qklab.utils.hashing import compute_row_ids
from qklab.utils.seeds import RandomState
from qklab.utils.validation import check_choice, check_positive

_MAX_REGISTER_QUBITS = 3


class RegisterKernel(Kernel):
    """exp(−γ d(e(x), e(y))), where e holds one-qubit expectations of registers of up to 3 features.

    Each register runs one IQP layer, so the cost is linear in the features and every ⟨Z⟩ is zero.
    e holds ⟨X⟩ − 1 and ⟨Y⟩, from two circuits a register. With `metric="sqeuclidean"` this is
    the product of the registers' `ProjectedKernel`s, and with "cityblock" d is the L1 distance.

    Examples
    --------
    >>> float(RegisterKernel(metric="cityblock")([0.0], [np.pi / 2]).round(3))  # exp(−2)
    0.135
    """

    feature_map = staticmethod(get_iqp_factory(1))
    scale, weights, simulator, store, psd = 1.0, None, "statevector", None, False

    def __init__(
        self,
        gamma: float = 1.0,
        *,
        metric: str = "sqeuclidean",
        shots: int | None = None,
        backend: Backend | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.gamma = gamma
        self.metric = metric
        self.shots = shots
        self.backend = backend
        self.random_state = random_state

    def _bind_rows(
        self, n_features: int, training_rows: np.ndarray | None, seed: int, basis_seed: int
    ) -> MeasuredKernel:
        register_count = -(-n_features // _MAX_REGISTER_QUBITS)
        return super()._bind_rows(-(-n_features // register_count), None, seed, basis_seed)

    def _bind(self, feature_map: KeyedCircuit, settings: ExecutionSettings) -> MeasuredKernel:
        check_choice("metric", self.metric, ("sqeuclidean", "cityblock"))
        request = BasisRequest(feature_map, build_pauli_bases(2, feature_map.n_qubits))
        return _BoundRegisters(request, settings, check_positive("gamma", self.gamma), self.metric)


class _BoundRegisters(MeasuredKernel[BasisRequest]):
    checks_collapse = False  # the detector chooses the bandwidth

    def __init__(
        self, request: BasisRequest, settings: ExecutionSettings, gamma: float, metric: str
    ) -> None:
        super().__init__(request, settings)
        self.gamma, self.metric = gamma, metric

    def _embed(self, rows: np.ndarray) -> Embedding:
        width = self.request.feature_map.n_qubits
        registers = np.pad(rows, ((0, 0), (0, -rows.shape[1] % width))).reshape(-1, width)
        embedding = self.executor.embed_rows(self.request, registers)
        expectations = self.executor.run_expectations(self.request, embedding)
        expectations[:, 0] -= 1  # ⟨X⟩ is near 1, which would cancel digits in the distances
        return Embedding(rows, compute_row_ids(rows), expectations.reshape(len(rows), -1))

    def _compare(self, left: Embedding, right: Embedding | None) -> np.ndarray:
        distances = compute_distances(left.vectors, (right or left).vectors, self.metric)
        return np.exp(-self.gamma * distances)


def compute_distances(left: np.ndarray, right: np.ndarray, metric: str) -> np.ndarray:
    """Return `scipy.spatial.distance.cdist(left, right, metric)`, several times faster."""
    if left.shape[1] != right.shape[1]:
        raise ValueError(f"left has {left.shape[1]} columns, but right has {right.shape[1]}.")
    if metric == "cityblock":
        return _compute_cityblock(np.ascontiguousarray(left), np.ascontiguousarray(right.T))
    left_norms, right_norms = (np.einsum("ij,ij->i", rows, rows) for rows in (left, right))
    return (
        np.column_stack([-2 * left, left_norms, np.ones(len(left))])
        @ np.column_stack([right, np.ones(len(right)), right_norms]).T
    )


@njit(cache=True, nogil=True)
def _compute_cityblock(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    distances = np.zeros((len(rows), columns.shape[1]))
    width = len(columns)
    for i in range(len(rows)):
        sums = distances[i]
        for k in range(0, width - 3, 4):  # four features for each load and store of `sums`
            a, b, c, d = rows[i, k], rows[i, k + 1], rows[i, k + 2], rows[i, k + 3]
            p, q, r, s = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
            for j in range(len(sums)):
                sums[j] += abs(a - p[j]) + abs(b - q[j]) + abs(c - r[j]) + abs(d - s[j])
        for k in range(width - width % 4, width):
            a, p = rows[i, k], columns[k]
            for j in range(len(sums)):
                sums[j] += abs(a - p[j])
    return distances
