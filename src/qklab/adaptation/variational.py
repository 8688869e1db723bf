"""The variational quantum TCA."""

from itertools import islice
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from qklab.adaptation.problem import Problem
from qklab.adaptation.quantum.base import QuantumTCA
from qklab.adaptation.quantum.chain import prepare_chain
from qklab.adaptation.quantum.deflation import (
    ExpectationSampler,
    generate_exact_components,
    generate_sampled_components,
)
from qklab.adaptation.quantum.runner import Runner
from qklab.circuits.phase_estimation import get_qubit_count, pad_rows
from qklab.execution.base import DEFAULT_BACKEND_SHOTS
from qklab.utils.seeds import RandomState, derive_seed
from qklab.utils.threads import limit_blas_threads
from qklab.utils.validation import check_count, warn_caller

_CHAIN_CLOCK_BITS = 8


class VariationalQTCA(QuantumTCA):
    """TCA by training a circuit for each eigenvector of ρ_M ∝ A^-½ B A^-½.

    Its circuits need no clock, so they are the ones to try on a device. ρ_M comes from the
    emulated chain; its evolution, and the trained circuits' amplitudes, are computed classically.

    Parameters (beyond `TCA`'s)
    ----------
    layers : int or "auto"
        Of the ansatz. "auto" gives 1.5 angles for each amplitude.
    max_iter : int or "auto"
        The steps for each component. "auto" is 2,000 of L-BFGS, or 300 of Adam with shots.
    shots : int, optional
        Of each circuit. `None` is exact, with adjoint gradients.
    backend : optional
        A backend that runs the circuits, by default with 1,024 shots.

    Attributes
    ----------
    angles_ : array of shape (component, angle)
    history_ : list of arrays
        For each component, the estimate of ρ_M's eigenvalue at each step.
    converged_ : bool
        Whether every component lies in ρ_M's leading eigenspace, to 99.9%, or with shots to 98%.
        The check is classical. If it fails, `fit` warns.

    Examples
    --------
    >>> X = [[0, 0], [1, 0], [0, 2], [3, 1], [4, 3]]
    >>> model = VariationalQTCA(mu=0.1, random_state=0).fit(X, sample_domain=[1, 1, 1, -1, -1])
    >>> model.eigenvalues_.round(2).tolist(), model.converged_
    ([155.38, 1.31], True)
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        kernel: Any = "linear",
        mu: float = 1.0,
        whiten: bool = False,
        gamma: float | None = None,
        align_classes: bool = False,
        layers: int | str = "auto",
        max_iter: int | str = "auto",
        shots: int | None = None,
        backend: Any = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.mu = mu
        self.whiten = whiten
        self.gamma = gamma
        self.align_classes = align_classes
        self.layers = layers
        self.max_iter = max_iter
        self.shots = shots
        self.backend = backend
        self.random_state = random_state

    def _check_parameters(self, row_count: int, column_count: int) -> None:
        super()._check_parameters(row_count, column_count)
        for name in ("layers", "max_iter"):
            if getattr(self, name) != "auto":
                check_count(name, getattr(self, name))
        runner = Runner.create(self.backend, self.shots)
        if not (runner.is_emulated or runner.device):
            raise ValueError('VariationalQTCA samples its circuits: use backend="aer" or None.')

    def _compute_eigenpairs(
        self, problem: Problem, seed: int, round_index: int
    ) -> tuple[np.ndarray, np.ndarray]:
        chain = prepare_chain(problem, _CHAIN_CLOCK_BITS)
        factor = pad_rows(chain.factor[chain.rows])
        density = factor @ factor.T
        layers: Any = self.layers
        if layers == "auto":
            layers = int(np.ceil(1.5 * len(density) / get_qubit_count(len(density))))
        runner = Runner.create(self.backend, self.shots, DEFAULT_BACKEND_SHOTS)
        max_iter: Any = None if self.max_iter == "auto" else self.max_iter
        rng = np.random.default_rng(derive_seed(seed, "round", round_index))
        if runner.shots is None:
            search, tolerance = (
                generate_exact_components(density, layers, max_iter or 2000, rng),
                1e-3,
            )
        else:
            sampler = ExpectationSampler(density, layers, runner, rng)
            search, tolerance = generate_sampled_components(sampler, max_iter or 300), 0.02
        # NumPy and SciPy each bring a BLAS, whose idle threads would spin against the other's.
        with limit_blas_threads():
            components = list(islice(search, self.n_components))
        self.angles_ = np.array([component.angles for component in components])
        self.history_ = [component.history for component in components]
        self.n_iter_ = max(map(len, self.history_))
        size = problem.design.factor.shape[1]
        states = np.column_stack([component.state[:size] for component in components])
        leakages = _compute_leakages(problem, density[:size, :size], states)
        failed = (np.flatnonzero(leakages > tolerance) + 1).tolist()
        self.converged_ = not failed
        if failed:
            warn_caller(
                f"Components {failed} did not converge. Raise layers, max_iter or shots, or "
                "lower n_components.",
                ConvergenceWarning,
            )
        return problem.compute_ritz_pairs(states)


def _compute_leakages(problem: Problem, density: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Return each component's weight outside the leading eigenspace, computed classically.

    No measurement on a state distinguishes it from a lower eigenvector, which is stationary too.
    """
    values, vectors = np.linalg.eigh(density)
    leading = vectors[:, values >= (1 - 1e-6) * values[-states.shape[1]] - 1e-15]
    expected, estimated = (
        np.linalg.qr(problem.apply_inverse_root(basis))[0] for basis in (leading, states)
    )
    return 1 - np.sum((expected.T @ estimated) ** 2, axis=0)
