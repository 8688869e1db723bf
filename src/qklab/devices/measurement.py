"""One circuit's rows of parameter values, and the counts that the store holds for them."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from qiskit import qasm3, transpile
from qiskit.circuit import QuantumCircuit
from qiskit.exceptions import QiskitError

from qklab.devices.transpilation import RunPlan, TranspiledCircuit
from qklab.storage.counts import Counts
from qklab.storage.ledger import JobResult, Ledger
from qklab.storage.store import Arrays, Store
from qklab.utils.context import get_context
from qklab.utils.hashing import compute_digest, compute_row_ids, match_ids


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
        self.ledger: Ledger | None = None
        if (store := self.device.resolve_store(store)) is not None:
            self.transpiled, self.ledger = self._select_setup(store)
        self.read_results()

    def _select_setup(self, store: Store) -> tuple[TranspiledCircuit, Ledger]:
        """Return the settings that the stored counts have, so that none is measured again."""
        default, device, plan = self.transpiled, self.device, get_context().plan
        session, provider = device.session, device.provider

        def open_ledger(key: str) -> Ledger:
            return Ledger(store, compute_digest(key, self.shots, self.seed), provider.name)

        if (ledger := open_ledger(default.key)).has_jobs():
            return default, ledger
        options = provider.list_options(device.sampler_options or {})[-1]
        plain = default if options == default.options else default.replace(options=options)
        choices = [(open_ledger(plain.key), False)]
        if device.packing == 1 and not provider.select_keyed_options(options):
            choices.append((open_ledger(plain.compute_format_1_key(store)), True))
        for other, format_1 in choices:
            if other.setup != ledger.setup and other.has_jobs(format_1=format_1):
                session.untwirled_plan = plan
                return plain, other
        # Every call is first a dry run, so one stored circuit decides for the rest of its model.
        if plan is not None and plan is session.untwirled_plan:
            session.untwirled_setups.add(ledger.setup)
        if ledger.setup in session.untwirled_setups:
            return plain, choices[0][0]
        return default, ledger

    def read_results(self) -> None:
        """Read the stored counts, and adopt the qubits on which they were measured."""
        self.description = self.ledger and self.ledger.read_description()
        if self.ledger is not None:
            self.results = self.ledger.read_results(self.ids, self.clbit_count)
        if self.description:
            self.transpiled = self.transpiled.replace(
                registers=self.description["plan"]["registers"]
            )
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
        return counts.resample(self.shots, self.requested_ids)
