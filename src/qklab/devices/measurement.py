"""One circuit's rows of parameter values, and the counts that the store holds for them."""

import copy
import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from qiskit import qasm3, transpile
from qiskit.circuit import QuantumCircuit
from qiskit.exceptions import QiskitError

from qklab.devices.transpilation import RunPlan, TranspiledCircuit
from qklab.storage.counts import Counts, Histogram
from qklab.storage.ledger import JobResult
from qklab.storage.store import Arrays, Store
from qklab.utils.hashing import compute_row_ids, match_ids

# IonQ's client rounds frequencies to counts, so a total can be slightly below the shots that ran.
_MIN_SHOT_FRACTION = 0.98


@dataclass(frozen=True)
class Purpose:
    """What a circuit measures: "inversion", "swap" or "basis" of a `feature_map`, or "circuit"."""

    kind: str = "circuit"
    feature_map: QuantumCircuit | None = None

    def describe_rows(self, values: np.ndarray) -> Arrays:
        """Return the values, with the ids of the data rows and the bases that they consist of."""
        if self.feature_map is None:
            return {"values": values}
        width, is_basis = self.feature_map.num_parameters, self.kind == "basis"
        rows = [values[:, :width]] if is_basis else [values[:, :width], values[:, width:]]
        row_ids = [compute_row_ids(np.ascontiguousarray(part)) for part in rows]
        arrays = {"values": np.hstack(rows), "row_ids": np.column_stack(row_ids)}
        return arrays | ({"bases": values[:, width:]} if is_basis else {})

    def export_qasm(self) -> str | None:
        """Return the feature map as OpenQASM 3, unless it has gates only once it is bound."""
        if (circuit := self.feature_map) is not None:
            with suppress(QiskitError, TypeError):
                return qasm3.dumps(circuit)
            with suppress(QiskitError, TypeError):
                return qasm3.dumps(transpile(circuit, basis_gates=["u", "cx"]))
        return None


class Measurement:
    """The distinct rows of `values` for one circuit, in order of their ids."""

    def __init__(
        self,
        transpiled: TranspiledCircuit,
        values: np.ndarray,
        shots: int,
        seed: int,
        store: Store | None,
        purpose: Purpose,
    ) -> None:
        self.requested_ids = compute_row_ids(np.ascontiguousarray(values))
        self.ids, first_indices = np.unique(self.requested_ids, return_index=True)
        self.values, self.shots, self.seed = values[first_indices], shots, seed
        self.purpose, self.clbit_count = purpose, transpiled.circuit.num_clbits
        self.transpiled, self.device = transpiled, transpiled.device
        self.results: dict[str, JobResult] = {}
        # The counts of circuits that have fewer shots than requested.
        self.partial_results: dict[str, JobResult] = {}
        self.ledger = transpiled.open_ledger(shots, seed, store)
        self.read_results()

    def read_results(self) -> None:
        """Read the stored counts, and adopt the qubits on which they were measured."""
        self.description = self.ledger and self.ledger.read_description()
        if (ledger := self.ledger) is not None:
            for tag, (ids, counts, seconds) in ledger.read_results(
                self.ids, self.clbit_count
            ).items():
                # A block of format 1 or 2 may hold probabilities that were cast to integers.
                valid = np.flatnonzero(counts.count_shots() >= min(2, self.shots))
                self.results[tag] = JobResult(ids[valid], counts.select(valid), seconds)
            collection = ledger.partial_collection
            self.partial_results |= ledger.read_results(self.ids, self.clbit_count, collection)
        if self.description:
            registers = self.description["plan"]["registers"]
            self.transpiled = self.transpiled.replace(fixed_registers=registers or None)
        vars(self).pop("plan", None)

    def read_pending_jobs(self) -> dict[str, Arrays]:
        missing_ids = self.ids[self.find_missing()]
        if self.ledger is None or not self.device.provider.is_remote or not len(missing_ids):
            return {}
        return self.ledger.read_pending_jobs(missing_ids, set(self.results))

    def find_missing(self, *pending_ids: np.ndarray) -> np.ndarray:
        """Return the indices of the circuits that have neither counts nor one of `pending_ids`."""
        known = [self.ids[:0], *pending_ids, *(result.ids for result in self.results.values())]
        return np.flatnonzero(~np.isin(self.ids, np.concatenate(known)))

    def select_missing(self, *pending_ids: np.ndarray) -> "Selection":
        """Return `find_missing`, where circuits with partial counts get only the other shots."""
        indices, partial = self.find_missing(*pending_ids), self._sum_partial_counts()
        is_partial = np.isin(self.ids[indices], np.fromiter(partial, np.uint64))
        if not is_partial.any():
            return [(self, indices)]
        shots = min(partial[i].total() for i in self.ids[indices[is_partial]].tolist())
        remainder = copy.copy(self)
        remainder.plan = self.transpiled.plan_runs(max(1, self.shots - shots))
        return [(self, indices[~is_partial]), (remainder, indices[is_partial])]

    def _sum_partial_counts(self, excluded_tag: str = "") -> dict[int, Counter[int]]:
        totals = defaultdict[int, Counter[int]](Counter)
        for tag, (ids, counts, _) in self.partial_results.items():
            if tag != excluded_tag:
                for circuit_id, histogram in zip(ids.tolist(), counts.to_histograms(), strict=True):
                    totals[circuit_id].update(histogram)
        return {circuit_id: total for circuit_id, total in totals.items() if total}

    def add_counts(self, tag: str, record: dict, runs: list[Histogram], seconds: float) -> bool:
        """Store the counts of a job's circuits. Return whether all of them now have their shots."""
        ids, partial = record["ids"], self._sum_partial_counts(tag)
        totals = [
            Counter(run) + partial[circuit_id] if circuit_id in partial else run
            for circuit_id, run in zip(ids.tolist(), runs, strict=True)
        ]
        shots = np.array([sum(total.values()) for total in totals])
        is_complete = shots >= _MIN_SHOT_FRACTION * self.shots
        for is_partial, histograms in ((True, runs), (False, totals)):
            if not len(indices := np.flatnonzero(is_complete != is_partial)):
                continue
            counts = Counts.from_histograms([histograms[i] for i in indices], self.clbit_count)
            result = JobResult(ids[indices], counts, seconds * len(indices) / len(ids))
            if self.ledger is not None:
                details = {k: record[k] for k in ("format", "time", "job_id") if k in record}
                details |= {
                    k: record[k][indices] for k in ("values", "row_ids", "bases") if k in record
                }
                collection = self.ledger.partial_collection if is_partial else None
                self.ledger.write_result(tag, result, details, collection)
            (self.partial_results if is_partial else self.results)[tag] = result
        return bool(is_complete.all())

    @cached_property
    def plan(self) -> RunPlan:
        """How the circuits are run. Where all have counts, this needs no connection."""
        if len(self.find_missing()) or (not self.description and self.device.provider.is_connected):
            return self.transpiled.plan_runs(self.shots)
        if self.description:
            return RunPlan(**self.description["plan"])
        results = self.results.values()  # of format 1, which kept only their durations
        circuit_counts = [len(result.ids) for result in results]
        seconds = sum(result.seconds for result in results) / sum(circuit_counts) / self.shots
        return RunPlan([], self.shots, 1, max(circuit_counts), 0, seconds)

    def write_description(self) -> None:
        """Store the setup before its first job, which fixes its qubits for all later ones."""
        if self.ledger is None or self.description:
            return
        transpiled = self.transpiled
        description: dict[str, Any] = {
            "backend": asdict(replace(transpiled.reference, instance=None)),
            "kind": self.purpose.kind,
            "feature_map": self.purpose.export_qasm(),
            "shots": self.shots,
            "seed": self.seed,
            "twirling": transpiled.options.get("twirling"),
            "plan": asdict(self.plan),
        }
        self.ledger.write_description(description)
        self.description = description

    def get_counts(self) -> Counts:
        """Return the counts of the requested rows, with exactly `shots` for each."""
        if not (results := [self.results[tag] for tag in sorted(self.results)]):
            return Counts.from_histograms([], self.clbit_count)
        # Two jobs hold one circuit only if a store was merged; the choice must still be stable.
        known_ids, indices = np.unique(np.concatenate([r.ids for r in results]), return_index=True)
        indices = indices[match_ids(self.requested_ids, known_ids)[1]]
        counts = Counts.concatenate([result.counts for result in results]).select(indices)
        if (
            shots := counts.count_shots().min(initial=self.shots)
        ) < _MIN_SHOT_FRACTION * self.shots:
            warnings.warn(
                f"A stored circuit has only {shots:,} of shots={self.shots:,}, so its standard "
                "errors are too small. Change random_state to measure again.",
                stacklevel=2,
            )
        return counts.resample(self.shots, self.requested_ids)


# The indices of the circuits that are taken from each measurement.
type Selection = list[tuple[Measurement, np.ndarray]]
