"""A circuit transpiled once to a device's gates and wiring, and what running it there takes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from qiskit.circuit import Delay, Gate, Instruction, QuantumCircuit
from qiskit.circuit.library import UnitaryGate, get_standard_gate_name_mapping
from qiskit.exceptions import QiskitError
from qiskit.transpiler import Target, generate_preset_pass_manager
from qiskit.utils import apply_prefix

from qklab.circuits.keys import KeyedCircuit
from qklab.devices import packing
from qklab.devices.device import Device
from qklab.devices.packing import Register
from qklab.devices.providers.base import Provider, Pub, get_noise_option, list_instructions
from qklab.storage.ledger import Ledger
from qklab.storage.store import Store
from qklab.utils.cache import get_cached
from qklab.utils.cost import Cost
from qklab.utils.hashing import compute_digest

# IBM Quantum's figures, which also stand in for backends that state none.
JOB_OVERHEAD_SECONDS = 2.0
_DEFAULT_REPETITION_DELAY = 250e-6


@dataclass(frozen=True)
class RunPlan:
    """How one circuit is run: `repeats` times with `shots_per_run`, on all of `registers`."""

    registers: list[Register]
    shots_per_run: int
    repeats: int
    circuits_per_job: int
    depth: int
    seconds_per_shot: float

    def estimate_cost(self, circuit_count: int, job_count: int | None = None) -> Cost:
        if job_count is None:
            job_count = -(-circuit_count // self.circuits_per_job)
        shots = circuit_count * self.repeats * self.shots_per_run
        seconds = shots * self.seconds_per_shot + job_count * JOB_OVERHEAD_SECONDS
        return Cost(circuit_count, shots, job_count, self.depth if circuit_count else 0, seconds)


class TranspiledCircuit:
    """A `circuit` for a `device`. Its `key` needs no connection, and the rest is computed lazily.

    `options` go to the provider with each job. Stored counts can fix the qubits, as
    `fixed_registers`, and their own key, as `stored_key`.
    """

    def __init__(self, circuit: QuantumCircuit, device: Device) -> None:
        self.circuit, self.device = circuit, device
        self.circuit_key = KeyedCircuit(circuit).key
        self.reference = device.provider.get_reference()
        self.options = device.provider.resolve_options(device.sampler_options or {})
        self.layout = None if device.layout is None else [int(qubit) for qubit in device.layout]
        self.fixed_registers: list[Register] | None = None
        self.stored_key: str | None = None

    def replace(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(self.__getstate__() | changes)
        return changed

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached properties."""
        return {k: value for k, value in vars(self).items() if not hasattr(type(self), k)}

    @cached_property
    def key(self) -> str:
        return self.compute_key(self.device.provider)

    def compute_key(self, provider: Provider) -> str:
        """Return the digest of all that shapes the counts."""
        details = {
            "packing": self.device.packing != 1 and self.device.packing,
            "options": provider.select_keyed_options(self.options),
            "annotations": [
                (position, kind, text)
                for position, kind, text in _iterate_annotations(self.circuit)
                if (provider.reads_labels if kind == "label" else not provider.is_noiseless)
            ],
        }
        parts = [self.circuit_key, self.reference.key, self.layout]
        details = {name: value for name, value in details.items() if value}
        return compute_digest(*parts, details) if details else compute_digest(*parts)

    def open_ledger(self, shots: int, seed: int, store: Store | None) -> Ledger | None:
        """Return this circuit's jobs in the device's store, or else in the estimator's `store`."""
        if (store := self.device.resolve_store(store)) is None:
            return None
        setup = compute_digest(self.stored_key or self.key, shots, seed)
        return Ledger(store, setup, self.device.provider.name)

    @cached_property
    def registers(self) -> list[Register]:
        if self.fixed_registers is not None:
            return self.fixed_registers

        def choose_registers() -> list[Register]:
            example = self._transpile_freely()[1]
            if self.device.packing == 1:
                return [packing.get_initial_layout(example)]
            return packing.choose_registers(example, self._target, self.device.packing)

        return get_cached(("registers", self._cache_key), choose_registers)

    @property
    def template(self) -> QuantumCircuit | None:
        """The circuit that is submitted, or `None` if it has gates only once it is bound."""
        return self._template_and_example[0]

    def split_registers(self) -> list[Self]:
        """Return this circuit on each of its registers alone."""
        parts = [self.replace(fixed_registers=[register]) for register in self.registers]
        for part in parts:
            part.key = compute_digest(self.key, part.registers)
        return parts

    def build_pubs(self, values: np.ndarray) -> list[Pub]:
        """Return what a provider takes for rows of parameter values, less any further columns."""
        if self.template is None:
            rows = values[:, : self.circuit.num_parameters]
            circuits = self._transpile([self.circuit.assign_parameters(row) for row in rows])
            return [(circuit, np.empty((1, 0))) for circuit in circuits]
        indices = {parameter.name: k for k, parameter in enumerate(self.circuit.parameters)}
        return [(self.template, values[:, [indices[p.name] for p in self.template.parameters]])]

    def plan_runs(self, shots: int) -> RunPlan:
        """Return how to collect `shots` of this circuit, or raise if it exceeds a limit."""
        example, provider = self._template_and_example[1], self.device.provider
        delay = self.options.get("execution", {}).get("rep_delay")
        delay = delay or getattr(provider.backend, "default_rep_delay", None)
        depth, duration = get_cached(("size", self._placement_key), self._measure_example)
        seconds = duration + (delay or _DEFAULT_REPETITION_DELAY)
        shots_per_register = -(-shots // len(self.registers))
        limits = provider.get_limits(example, shots_per_register, seconds, self.options)
        return RunPlan(self.registers, *limits, depth, seconds)

    def estimate_cost(self, circuit_count: int, shots: int) -> Cost:
        return self.plan_runs(shots).estimate_cost(circuit_count) if circuit_count else Cost()

    def _measure_example(self) -> tuple[int, float]:
        """Return the submitted circuit's depth and duration."""
        example, duration = self._template_and_example[1], 0.0
        with suppress(QiskitError):  # a simulator's gates have no durations
            duration = example.estimate_duration(self._target)
        return example.depth(), duration

    @property
    def _placement_key(self) -> tuple:
        return self._cache_key, str(self.registers)

    @cached_property
    def _cache_key(self) -> tuple[str, str]:
        """A remote backend's `key` omits the calibration, on which the transpiler depends."""
        provider = self.device.provider
        instructions = list_instructions(provider.backend) if provider.is_remote else None
        return self.key, compute_digest(instructions)

    @cached_property
    def _template_and_example(self) -> tuple[QuantumCircuit | None, QuantumCircuit]:
        if self.device.packing == 1 and not self.device.provider.is_remote:
            return self._transpile_freely()
        cache_key = "placed", self._placement_key
        return get_cached(cache_key, lambda: self._transpile_template(self._transpile))

    def _transpile_freely(self) -> tuple[QuantumCircuit | None, QuantumCircuit]:
        """Return the template and an example on qubits that the transpiler chooses."""
        backend, width = self.device.connect(), self.circuit.num_qubits
        if width > (backend.num_qubits or width):
            raise ValueError(
                f"The circuit needs {width} qubits, and {backend.name} has {backend.num_qubits}. "
                "Use fewer features or a larger backend."
            )

        def transpile(circuits: list[QuantumCircuit]) -> list[QuantumCircuit]:
            return self._run_passes(circuits, self._target, self.layout)

        return get_cached(("free", self._cache_key), lambda: self._transpile_template(transpile))

    def _transpile_template(self, transpile: Any) -> tuple[QuantumCircuit | None, QuantumCircuit]:
        with suppress(QiskitError):  # transpiling the bound circuit reports a real fault
            (template,) = transpile([self.circuit])
            return template, template
        values = np.random.default_rng(0).uniform(-1, 1, self.circuit.num_parameters)
        return None, transpile([self.circuit.assign_parameters(values)])[0]

    def _transpile(self, circuits: list[QuantumCircuit]) -> list[QuantumCircuit]:
        """Return `circuits` on `registers`. Routing from a fixed layout ignores the calibration."""
        target, registers = self._target, self.registers
        is_coupled = target.build_coupling_map() is not None
        if self.device.packing == 1:
            is_pinned = self.device.provider.is_remote and is_coupled
            return self._run_passes(circuits, target, registers[0] if is_pinned else self.layout)
        layout = list(range(self.circuit.num_qubits))
        copies = [
            self._run_passes(circuits, packing.restrict_target(target, register), layout)
            for register in registers
        ]
        width = target.num_qubits if is_coupled else 1 + max(map(max, registers))
        return [
            packing.combine_circuits(parts, registers, width) for parts in zip(*copies, strict=True)
        ]

    def _run_passes(
        self, circuits: list[QuantumCircuit], target: Target, layout: Sequence[int] | None
    ) -> list[QuantumCircuit]:
        manager = generate_preset_pass_manager(
            self._optimization_level, target=target, initial_layout=layout, seed_transpiler=0
        )
        transpiled = manager.run(
            [_align_delays(c, self._target) for c in circuits], num_processes=1
        )
        for circuit in transpiled:
            circuit.global_phase = 0  # unobservable, and a long expression to bind
        return transpiled

    @cached_property
    def _target(self) -> Target:
        target = self.device.connect().target
        if "kraus" not in target:
            return target
        # Aer also takes composite gates whole, which bypasses its noise model and can crash it.
        names = {*get_standard_gate_name_mapping()}.intersection(target.operation_names)
        noise = get_noise_option(self.device.connect())
        labels = {gate.label or gate.name for gate in self.circuit.data if gate.name == "unitary"}
        has_own_noise = noise is not None and not labels.isdisjoint(noise.noise_instructions)
        if has_own_noise or (self.device.provider.is_noiseless and "unitary" in target):
            names.add("unitary")
        return Target.from_configuration(
            sorted(names),
            target.num_qubits,
            target.build_coupling_map(),
            custom_name_mapping={"unitary": UnitaryGate},
        )

    @cached_property
    def _optimization_level(self) -> int:
        """Aer attaches noise to gates, so a noise model without a device keeps every gate."""
        provider = self.device.provider
        has_gate_noise = getattr(provider, "is_aer", False) and not provider.is_noiseless
        return 0 if has_gate_noise and provider.backend.coupling_map is None else 2


def _align_delays(circuit: QuantumCircuit, target: Target) -> QuantumCircuit:
    """Round delays to the device's time grid, without which the transpiler demands a schedule."""
    step = math.lcm(target.pulse_alignment, target.acquire_alignment)
    if step == 1 or target.dt is None or "delay" not in circuit.count_ops():
        return circuit
    aligned = circuit.copy()
    for index, gate in enumerate(circuit.data):
        if gate.name == "delay" and isinstance(duration := gate.params[0], Real):
            if (unit := gate.operation.unit) != "dt":
                duration = apply_prefix(duration, unit) / target.dt
            aligned.data[index] = gate.replace(operation=Delay(step * round(duration / step)))
    return aligned


def _iterate_annotations(circuit: QuantumCircuit, path: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield the position, kind and text of the labels and units that a circuit's digest omits."""
    for index, gate in enumerate(circuit.data):
        if gate.name == "delay" and gate.operation.unit != "dt":
            yield f"{path}{index}", "unit", gate.operation.unit
        if gate.label and gate.name != "barrier":
            yield f"{path}{index}", "label", gate.label
        is_custom = not gate.is_standard_gate() and type(gate.operation) in (Gate, Instruction)
        if is_custom and gate.operation.definition is not None:
            yield from _iterate_annotations(gate.operation.definition, f"{path}{index}.")
