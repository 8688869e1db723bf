"""The base class of the quantum TCAs."""

from functools import partial

import numpy as np
from sklearn.metrics.pairwise import linear_kernel

from qklab.adaptation.design import Design, build_dense_design
from qklab.adaptation.tca import TCA
from qklab.devices.device import BackendEstimator
from qklab.utils.context import has_placeholders
from qklab.utils.memory import require_memory


class QuantumTCA(TCA, BackendEstimator):
    """A `TCA` whose circuits act on the whole kernel matrix, with one amplitude for each row."""

    n_landmarks = None

    def _check_parameters(self, row_count: int, column_count: int) -> None:
        size = row_count + column_count * (self.kernel == "primal")
        require_memory(
            10 * 8 * size**2,
            f"The quantum state of {row_count:,} rows",
            "Fit on a subsample and transform the rest, or use TCA.",
        )
        super()._check_parameters(row_count, column_count)

    def _build_design(self, X: np.ndarray, seed: int) -> Design:
        if self.kernel == "linear":
            return build_dense_design(partial(linear_kernel, Y=X.copy()), X @ X.T)
        design = super()._build_design(X, seed)
        if isinstance(self.kernel, str) or not has_placeholders():
            return design
        # No clock resolves the placeholder matrix's equal eigenvalues, so the dry run sizes its
        # circuits for a spectrum that decays.
        spectrum = np.geomspace(1, 0.7 ** min(len(X), 4 * self.n_components), self.n_components + 1)
        matrix = np.diag(np.pad(spectrum, (0, len(X) - len(spectrum))))
        return build_dense_design(design.compute_features, matrix)
