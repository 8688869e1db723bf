"""The construction of kernels and estimators from their entries in `params.yaml`."""

import json
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
from qiskit.circuit import QuantumCircuit
from sklearn.ensemble import IsolationForest

import qklab
from qklab.anomaly.subsampling import get_rotated_width
from qklab.circuits.feature_maps import get_iqp_factory, resolve_feature_map
from qklab.circuits.keys import KeyedCircuit
from qklab.execution.base import DEFAULT_BACKEND_SHOTS
from qklab.study.baselines import (
    NeighbourDistance,
    RBFKernel,
    ScaledRBF,
    ScoreThreshold,
    compute_default_gamma,
)
from qklab.study.config.anomaly import Subsampling
from qklab.study.config.method import Detector, Method, name_errors
from qklab.study.config.references import Reference
from qklab.study.entries import Entry
from qklab.study.splits import Split
from qklab.study.stores import get_store_arguments
from qklab.utils.context import is_dry_run
from qklab.utils.seeds import derive_seed

_DEFAULT_REPS = 6


@lru_cache(maxsize=64)
def _build_circuit(
    reference: Reference | None, arguments: str, is_unentangled: bool, n_features: int
) -> KeyedCircuit:
    target = reference.load() if reference else qklab.iqp_map
    is_fixed = isinstance(target, QuantumCircuit)
    circuit = target if is_fixed else target(n_features, **json.loads(arguments))
    if not isinstance(circuit, QuantumCircuit):
        raise ValueError(f"feature_map returned {circuit!r:.60}, not a QuantumCircuit.")
    circuit = qklab.remove_entanglement(circuit) if is_unentangled else circuit
    return resolve_feature_map(circuit, n_features)


def _get_feature_map(method: Method) -> Callable[[int], KeyedCircuit]:
    is_unentangled = method.derived == "unentangled"
    if method.reference is None and not is_unentangled:
        return get_iqp_factory(method.reps or _DEFAULT_REPS)
    arguments = json.dumps(method.map_arguments)
    return partial(_build_circuit, method.reference, arguments, is_unentangled)


def count_qubits(method: Method, n_features: int) -> int | None:
    """Return the width of the method's widest circuit, which is 0 for a classical method.

    It is `None` if the method's fixed circuit or list of scales does not take `n_features`.
    """
    count = get_rotated_width(n_features) if method.ensemble == "rotated" else n_features
    widths = []
    for _, candidate in (method.make_exact() if method.derived else method).list_candidates():
        if candidate.fixed_column_count not in (None, count):
            return None
        has_circuit = candidate.is_quantum and candidate.reference
        widths.append(_get_feature_map(candidate)(count).n_qubits if has_circuit else count)
    return max(widths) * method.is_quantum


def list_runnable(
    entries: Sequence[Entry], splits: Sequence[Any], max_qubits: int
) -> list[tuple[Any, Entry, int]]:
    """Return each split with each entry that fits it, and that entry's number of qubits.

    Matrix product states are exempt from `max_qubits`.
    """
    widths = sorted({split.train.shape[1] for split in splits})
    qubits = {}
    for entry, width in product(entries, widths):
        with name_errors(entry.name, entry.method):
            count = count_qubits(entry.method, width)
        if count is not None and (count <= max_qubits or entry.method.uses_mps):
            qubits[entry.name, width] = count
    return [
        (split, entry, qubits[key])
        for split, entry in product(splits, entries)
        if (key := (entry.name, split.train.shape[1])) in qubits
    ]


def build_kernel(
    method: Method,
    rows: np.ndarray,
    data_scale: float = 1.0,
    store_name: str = "shared",
    train: Callable[[Any], Any] | None = None,
    **overrides: Any,
) -> Any:
    """Return the quantum or RBF kernel of one candidate of a method, for the training `rows`.

    Parameters
    ----------
    data_scale
        The factor by which `rows` are already multiplied. The method's `scale` replaces it, and its
        `bandwidth` divides the result.
    store_name
        The directory for this split's counts and costly simulated values.
    train
        Returns the trained form of a kernel; used if the method has `trained: true`.
    **overrides
        Further arguments of the kernel, such as `random_state`.
    """
    scale: Any = method.scale
    if scale != "auto":
        scale = np.divide(scale or data_scale, data_scale * method.bandwidth).tolist()
    if method.is_quantum:
        arguments = {"scale": scale} | get_store_arguments(method, store_name) | overrides
        kernel = _build_quantum_kernel(method, arguments)
    else:
        gamma = overrides.get("gamma") or method.gamma or compute_default_gamma(rows)
        kernel = RBFKernel(gamma, overrides.get("scale", scale))
    kernel = train(kernel) if method.trained and train else kernel
    return qklab.GaussianSurrogate(kernel) if method.derived == "surrogate" else kernel


def _build_quantum_kernel(method: Method, arguments: dict[str, Any]) -> Any:
    bond = method.max_bond_dimension
    arguments = {
        "feature_map": _get_feature_map(method),
        "weights": method.weights,
        # With explicit shots the randomized kernel keeps the full design that format 1 denotes.
        "shots": method.shots or (arguments.get("backend") and DEFAULT_BACKEND_SHOTS),
        "simulator": qklab.MPSSimulator(max_bond_dimension=bond) if bond else method.simulator,
    } | arguments
    if method.model == "projected":
        gamma = method.gamma or 1.0
        return qklab.ProjectedKernel(gamma=gamma, mitigate=bool(method.mitigate), **arguments)
    arguments |= {"mitigate": method.mitigate is not False, "psd": method.psd}
    if method.model == "randomized":
        return qklab.RandomizedKernel(bases=method.bases, n_bases=method.n_bases, **arguments)
    return qklab.FidelityKernel(test=method.model, **arguments)


def find_median_scale(method: Method, rows: np.ndarray) -> float:
    """Return the first input scale at which the exact kernel's median entry is below 1/e."""
    sample = rows[:: max(1, len(rows) // 32)]
    exact = method.make_exact()  # a derived control shares its circuit's scale
    for length in np.geomspace(0.05, 5, 25):
        scale = float(length / (np.sqrt(rows.var(axis=0).sum()) or 1))
        with warnings.catch_warnings(action="ignore"):
            matrix = build_kernel(exact, rows, scale=scale, store=None)(sample)
        if np.median(matrix) < np.exp(-1):
            break
    return scale


def build_detector(
    method: Detector,
    split: Split,
    subsampling: Subsampling,
    nu: float = 0.1,
    combine: str = "mean",
    **overrides: Any,
) -> Any:
    """Return one candidate's unfitted detector. `overrides` are arguments of a quantum kernel.

    Methods of one seed share their subsamples and, where the kernel is the same, their shots.
    """
    # Each rotated member draws its own bases, from the ensemble's seed.
    seed = None if method.ensemble == "rotated" else derive_seed(split.seed, "model")
    contamination, train = min(nu, 0.5), partial(_train_for_detection, split)
    model: Any
    if method.is_quantum:
        overrides = {"random_state": seed} | overrides
        kernel = build_kernel(method, split.train, split.scale, split.name, train, **overrides)
        model = qklab.QuantumOneClassSVM(kernel, nu=nu, solver="dual")
    elif method.model == "rbf":
        kernel = build_kernel(method, split.train, split.scale, train=train)
        model = ScaledRBF(nu, kernel.scale, kernel.gamma if method.trained else method.gamma)
    elif method.model == "isolation_forest":
        model = IsolationForest(contamination=contamination, random_state=seed, **method.arguments)
    elif method.model == "neighbours":
        model = NeighbourDistance(contamination=contamination, **method.arguments)
    else:
        model = method.create_estimator(seed)
        if not hasattr(model, "decision_function"):
            model = ScoreThreshold(model, contamination)
    if method.ensemble is None:
        return model
    return qklab.VariableSubsampling(
        model,
        rotate=method.ensemble == "rotated",
        combine=combine,
        contamination=contamination,
        random_state=derive_seed(split.seed, "ensemble"),
        **dict(subsampling),
    )


@contextmanager
def measure_cost(totals: dict[str, float], prefix: str = "") -> Iterator[None]:
    """Add the block's CPU `seconds`, `circuits` and `shots` to `totals`, named with `prefix`.

    A stored kernel counts at the time that it first took.
    """
    if not is_dry_run():
        _load_compiled_code()
    with qklab.metered() as meter:
        start_time = time.process_time()
        yield
        seconds = time.process_time() - start_time + meter.cost.stored_seconds
    costs = {"seconds": seconds, "circuits": meter.cost.circuits, "shots": meter.cost.shots}
    totals.update({prefix + name: totals.get(prefix + name, 0) + costs[name] for name in costs})


@cache
def _load_compiled_code() -> None:
    """Keep the loading of Numba's functions out of the time of a process's first run."""
    with qklab.metered(isolated=True):
        for kernel in (qklab.FidelityKernel(shots=2), qklab.RandomizedKernel(shots=2)):
            qklab.QuantumOneClassSVM(kernel).fit(np.eye(3)).predict(np.eye(3))


def _train_for_detection(split: Split, kernel: Any) -> Any:
    """Train by alignment on the training rows and the validation anomalies."""
    anomalies = split.validation[split.validation_labels == 1]
    labels = np.repeat([0, 1], [len(split.train), len(anomalies)])
    trainer = qklab.KernelTrainer(qklab.QuantumOneClassSVM(kernel), random_state=split.seed)
    return trainer.fit(np.vstack([split.train, anomalies]), labels).kernel_


def describe_kernel(
    method: Method, rows: np.ndarray, data_scale: float = 1.0, **overrides: Any
) -> dict[str, float]:
    """Return statistics of the exact kernel's entries between at most 100 of the training `rows`.

    They are the `kernel_mean`, the `concentration`, the `required_shots` that resolve the entries
    of a fidelity kernel, and the correlation with each derived control. What cannot be simulated
    or derived is left out.
    """
    sample, statistics = rows[:: -(-len(rows) // 100)], {}
    below_diagonal = np.tril_indices(len(sample), -1)

    def compute_matrix(derived: str | None) -> np.ndarray:
        kernel = build_kernel(method.make_exact(derived), rows, data_scale, **overrides)
        return (kernel.fit(rows) if derived == "surrogate" else kernel)(sample)

    with suppress(ValueError, MemoryError), warnings.catch_warnings(action="ignore"):
        matrix = compute_matrix(None)
        statistics["kernel_mean"] = matrix[below_diagonal].mean()
        statistics["concentration"] = qklab.concentration(matrix)
        if method.model != "projected":
            statistics["required_shots"] = qklab.estimate_required_shots(matrix)
        for kind in ("surrogate", "unentangled") if method.derived_controls else ():
            entries = matrix[below_diagonal], compute_matrix(kind)[below_diagonal]
            statistics[f"{kind}_correlation"] = np.corrcoef(*entries)[0, 1]
    return statistics
