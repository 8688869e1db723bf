"""The base class of the quantum kernels."""

import copy
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qklab.circuits.feature_maps import (
    FeatureMap,
    build_amplitude_map,
    get_amplitude_gate,
    resolve_feature_map,
)
from qklab.circuits.keys import KeyedCircuit
from qklab.devices.device import BackendEstimator, as_device
from qklab.execution.base import DEFAULT_BACKEND_SHOTS, ExecutionSettings
from qklab.execution.estimators import check_budget_first
from qklab.execution.migrations import check_stored_counts, find_stored_feature_map
from qklab.kernels.bound import BoundKernel, MeasuredKernel, require_matrix
from qklab.kernels.encoding import Encoding, Scale, Weights, get_standard_scale, resolve_scale
from qklab.simulation.base import Simulator
from qklab.storage.store import Store
from qklab.utils.cost import metered
from qklab.utils.files import PathLike
from qklab.utils.hashing import compute_digest, compute_row_ids
from qklab.utils.seeds import RandomState, resolve_seed
from qklab.utils.validation import check_choice, check_count, check_matrix
from qklab.utils.workers import compute_matrix_in_tasks, is_cluster_active


class Kernel(BackendEstimator, ABC):
    """A quantum kernel: `kernel(X)` and `kernel(X, Y)` return its matrix.

    A call sets `cost_`, and `truncation_error_`, which bounds the simulator's error in any entry.
    """

    feature_map: FeatureMap
    scale: Scale
    weights: Weights
    shots: int | None
    simulator: str | Simulator
    store: PathLike | None
    psd: bool
    random_state: RandomState
    _training_digests: frozenset[int] = frozenset()

    @abstractmethod
    def _bind(self, feature_map: KeyedCircuit, settings: ExecutionSettings) -> MeasuredKernel:
        """Check the subclass's own parameters, and return its bound kernel."""

    def bind(
        self, n_features: int, seed: int | None = None, training_rows: np.ndarray | None = None
    ) -> BoundKernel:
        """Check the parameters and fix all that is random or depends on the training rows.

        `seed` applies if the kernel has no `random_state`. An estimator passes its
        `training_rows`, which makes "auto" the default scale of the default feature map.
        """
        if self.random_state is not None or seed is None:
            seed = resolve_seed(self)
        if training_rows is None or self.scale is not None or self.feature_map is not None:
            return self._bind_rows(n_features, training_rows, seed, seed)
        automatic = copy.copy(self)
        automatic.backend, automatic.scale = self.backend, "auto"
        bound = automatic._bind_rows(n_features, training_rows, seed, seed)
        check_stored_counts(bound.request, bound.settings, "scale=1.0", 'scale="auto"')
        return bound

    def accepts_complex_rows(self, n_features: int) -> bool:
        circuit = resolve_feature_map(self.feature_map, n_features).circuit
        return get_amplitude_gate(circuit) is not None

    @check_budget_first
    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> np.ndarray:
        """Return the matrix of shape (len(X), len(Y)). Two single rows give one number.

        `scale="auto"` is fitted on the training rows, which are those of a call `kernel(X)` or
        `kernel(X, X)`. In any other call, exactly one of X and Y must be such rows.
        """
        is_pair = Y is not None and np.ndim(X) == np.ndim(Y) == 1
        if is_pair:
            if self.backend is not None and as_device(self.backend).provider.is_remote:
                raise ValueError(
                    "The kernel is called for one pair of rows at a time, and on a remote backend "
                    "each call is a job. Call kernel(X, Y) on matrices. In a pipeline, put "
                    "KernelTransformer(kernel) in place of Nystroem, or before KernelPCA or "
                    'KernelRidge with kernel="precomputed".'
                )
            _check_column_names(X, Y)
            X, Y = np.asarray(X)[None], np.asarray(Y)[None]
        bound, left, right = self._bind_call(X, Y)
        with metered() as meter:
            if is_cluster_active() and self.backend is None and self.store is None and not self.psd:
                matrix = compute_matrix_in_tasks(bound.compute_matrix, left, right)
            else:
                matrix = bound.compute_matrix(left, right)
        self.cost_, self.truncation_error_ = meter.cost, meter.cost.truncation_error
        return matrix[0, 0] if is_pair else matrix

    def evaluate(self, x_vec: ArrayLike, y_vec: ArrayLike | None = None) -> np.ndarray:
        """Return the same matrix under qiskit-machine-learning's name, which its `QSVC` calls."""
        _check_column_names(x_vec, y_vec)
        left, right = np.atleast_2d(x_vec, x_vec if y_vec is None else y_vec)
        if not (len(left) and len(right)):  # `PegasosQSVC` starts with no support vector
            return np.zeros((len(left), len(right)))
        return self(left, None if y_vec is None else right)

    @check_budget_first
    def compute_standard_error(self, X: ArrayLike, Y: ArrayLike | None = None) -> np.ndarray:
        """Return the shot noise of each entry of `kernel(X, Y)`, as a standard error.

        It is estimated from the counts, so it runs the same circuits as the matrix, and none that
        a store holds. It excludes device bias and the choice of random bases.

        Examples
        --------
        >>> from qklab import FidelityKernel, amplitude_map
        >>> kernel = FidelityKernel(amplitude_map, shots=10_000, random_state=0)
        >>> kernel.compute_standard_error([[1, 0], [1, 1]]).round(3).tolist()
        [[0.0, 0.005], [0.005, 0.0]]
        """
        bound, left, right = self._bind_call(X, Y)
        if bound.settings.shots is None:
            return np.zeros((len(left), len(left if right is None else right)))
        return bound.compute_standard_error(left, right)

    def _bind_call(
        self, X: ArrayLike, Y: ArrayLike | None
    ) -> tuple[MeasuredKernel, np.ndarray, np.ndarray | None]:
        """Return the bound kernel and the checked rows; Y becomes `None` if it equals X."""
        _check_column_names(X, Y)
        left = check_matrix(X, self)
        right = left if Y is None else check_matrix(Y, self, "Y")
        if left.shape[1] != right.shape[1]:
            raise ValueError(f"X has {left.shape[1]} features, but Y has {right.shape[1]}.")
        require_matrix(len(left), len(right))
        seed = resolve_seed(self)
        is_symmetric = right is left or np.array_equal(left, right)
        training_rows = right.astype(complex) if left.dtype.kind == "c" else right
        if isinstance(self.scale, str) and self.scale == "auto" and training_rows.dtype == float:
            training_rows = self._find_training_rows(left, right, is_symmetric)
        bound = self._bind_rows(left.shape[1], training_rows, seed, self._get_basis_seed(seed))
        if self.scale is None and self.feature_map is None:
            setting, rows = f"scale={bound.encoding.scale.factors}", np.vstack([left, right])
            check_stored_counts(bound.request, bound.settings, "scale=1.0", setting, rows)
            bound = bound if is_symmetric else bound.allow_truncation()  # new rows may be outliers
        return bound, left, None if is_symmetric else right

    def _find_training_rows(self, X: np.ndarray, Y: np.ndarray, is_symmetric: bool) -> np.ndarray:
        """Return X or Y. Estimators pass the training rows on either side, or on neither."""
        digests = [int(compute_row_ids(rows).sum()) for rows in (X, Y)]  # in any order of the rows
        if is_symmetric and len(X) > 1:
            self._training_digests = self._training_digests | {digests[0]}
            return X
        is_training = [digest in self._training_digests for digest in digests]
        if sum(is_training) != 1:
            raise ValueError(
                f'scale="auto" is fitted on the training rows, but of X ({len(X)} sample(s)) and Y '
                f"({len(Y)}), {'both were' if any(is_training) else 'neither was'} the argument of "
                "an earlier call kernel(X) on two or more rows. Standardise the columns and give "
                f"a number, such as scale={get_standard_scale(X.shape[1]):.2g}."
            )
        return X if is_training[0] else Y

    def _get_basis_seed(self, seed: int) -> int:
        """Training and test calls must share their bases, so the first random seed is kept."""
        if isinstance(self.random_state, int | np.integer) or (
            self.random_state is None and self._get_store_directory() is not None
        ):
            return seed
        if getattr(self, "_seed_source", self) is not self.random_state:
            self._basis_seed, self._seed_source = seed, self.random_state
        return self._basis_seed

    def _get_store_directory(self) -> PathLike | None:
        return getattr(self.backend, "store", None) if self.store is None else self.store

    def _bind_rows(
        self, n_features: int, training_rows: np.ndarray | None, seed: int, basis_seed: int
    ) -> MeasuredKernel:
        check_choice("psd", self.psd, (False, True))
        is_default = self.scale is None and self.feature_map is None
        setting = get_standard_scale(n_features) if is_default else self.scale
        scale = resolve_scale(setting, n_features, training_rows)
        feature_map = resolve_feature_map(self.feature_map, n_features)
        encoding = Encoding.create(feature_map.circuit, n_features, scale, self.weights)
        if training_rows is not None and np.iscomplexobj(training_rows):
            feature_map = KeyedCircuit(build_amplitude_map(n_features, is_complex=True))
            encoding = Encoding(scale, is_complex=True)
        device = None if self.backend is None else as_device(self.backend)
        shots = DEFAULT_BACKEND_SHOTS if self.shots is None and device is not None else self.shots
        directory = self._get_store_directory()
        settings = ExecutionSettings(
            shots=None if shots is None else check_count("shots", shots),
            device=device,
            store=None if directory is None else Store(directory),
            seed=seed,
            basis_seed=basis_seed,
            simulator=self.simulator,
            expected_row_count=0 if training_rows is None else len(training_rows),
        )
        bound = self._bind(feature_map, settings)
        if device is not None and (stored := find_stored_feature_map(bound.request, settings)):
            bound = self._bind(stored, settings)
        bound.encoding, bound.psd = encoding, self.psd
        if device is not None:
            resolved = {
                "feature_map": feature_map.key,
                "backend": [device.provider.get_reference().key, device],
                "scale": [np.asarray(part).tolist() for part in (scale.factors, scale.center)],
                "weights": {name: v.tolist() for name, (_, v) in encoding.weights.items()},
            }
            bound.key = compute_digest(type(self), self.get_params(deep=False) | resolved)
        # Under the default map at a fitted scale, only outliers are too entangled.
        is_bounded = self.feature_map is None and scale.center is not None
        return bound.allow_truncation() if is_bounded else bound


def _check_column_names(X: Any, Y: Any) -> None:
    # A single row of a data frame is a series, whose index holds the columns' names.
    names = [getattr(rows, "columns", getattr(rows, "axes", [None])[0]) for rows in (X, Y)]
    if all(found is not None for found in names) and list(names[0]) != list(names[1]):
        raise ValueError(
            f"The feature names of Y must match those of X, in the same order: X has the columns "
            f"{list(names[0])}, and Y has {list(names[1])}."
        )
