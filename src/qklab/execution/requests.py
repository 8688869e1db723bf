"""What an `Executor` is asked for: a measurement of a feature map, and the rows to run it on."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from qiskit.circuit import QuantumCircuit

from qklab.circuits.keys import KeyedCircuit
from qklab.circuits.overlap import build_basis_measurement, build_overlap_test


@dataclass
class Embedding:
    """Rows as a kernel keeps them. Indexing selects rows.

    `rows` are the feature map's parameter values and `ids` their digests. `vectors` are states or
    features, and `norms` the measured self-overlaps or purities.
    """

    rows: np.ndarray
    ids: np.ndarray
    vectors: Any = None
    norms: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        vectors, norms = (None if a is None else a[index] for a in (self.vectors, self.norms))
        return type(self)(self.rows[index], self.ids[index], vectors, norms)


@dataclass(frozen=True, eq=False)
class PairRequest:
    """The inversion or swap test of two rows. The row with the smaller id is prepared first.

    `sensitivity` bounds a kernel entry's error for each unit of a state's trace distance.
    """

    feature_map: KeyedCircuit
    test: str = "inversion"
    sensitivity: float = 2.0

    def build_circuit(self) -> QuantumCircuit:
        return build_overlap_test(self.feature_map.circuit, self.test)

    def list_values(self, left: Embedding, right: Embedding | None) -> np.ndarray:
        """Return the circuit's parameter values for each pair of `list_pairs`."""
        i, j = list_pairs(left, right)
        other = left if right is None else right
        first, second = left.rows[i], other.rows[j]
        is_ordered = np.less_equal(left.ids[i], other.ids[j])[:, None]
        return np.where(is_ordered, np.hstack([first, second]), np.hstack([second, first]))


@dataclass(frozen=True, eq=False)
class BasisRequest:
    """A row's state measured in product bases, as `Simulator.compute_probabilities` takes them."""

    feature_map: KeyedCircuit
    bases: np.ndarray
    sensitivity: float = 2.0

    @property
    def record_shape(self) -> tuple[int, int]:
        return len(self.bases), 2**self.feature_map.n_qubits

    def build_circuit(self) -> QuantumCircuit:
        return build_basis_measurement(self.feature_map.circuit)

    def list_values(self, rows: Embedding) -> np.ndarray:
        """Return the circuit's parameter values for each row and basis.

        A last column holds the basis's index, so that a repeated basis is measured again.
        """
        n_bases = len(self.bases)
        bases = np.column_stack([self.bases.reshape(n_bases, -1), np.arange(n_bases)])
        return np.hstack([rows.rows.repeat(n_bases, axis=0), np.tile(bases, (len(rows), 1))])


type Request = PairRequest | BasisRequest


def count_pairs(left: Embedding, right: Embedding | None) -> int:
    return len(left) * (len(left) - 1) // 2 if right is None else len(left) * len(right)


def list_pairs(left: Embedding, right: Embedding | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of all pairs; with no `right`, of the strict lower triangle."""
    if right is None:
        i, j = np.tril_indices(len(left), -1)
        return i, j
    return np.divmod(np.arange(len(left) * len(right)), len(right))
