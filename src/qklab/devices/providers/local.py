"""The provider of Aer and of fake devices, which cost nothing and hold no credential."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.providers import BackendV2

from qklab.devices.providers import base
from qklab.devices.providers.base import (
    GENERIC_FAKE,
    IBM_FAKE,
    BackendReference,
    JobLimits,
    Provider,
    Pub,
    is_instance,
)
from qklab.devices.providers.ibm import import_runtime
from qklab.simulation.base import UnsupportedError
from qklab.simulation.noise.models import OutcomeModel
from qklab.storage.counts import Histogram
from qklab.utils.cache import get_cached
from qklab.utils.hashing import compute_digest
from qklab.utils.seeds import derive_seed
from qklab.utils.threads import get_thread_count

_AER = "qiskit_aer.backends.aerbackend", "AerBackend"
_AER_SIMULATOR = "qiskit_aer", "AerSimulator"
_BASIC = "qiskit.providers.basic_provider", "BasicSimulator"
SIMULATOR_CLASSES = _AER, IBM_FAKE, GENERIC_FAKE, _BASIC
# Above this, a fake device's whole noise model takes too long to build and to hash.
_MAX_WHOLE_MODEL_QUBITS = 30
_MAX_STATEVECTOR_QUBITS = 28
_MAX_DISTRIBUTION_QUBITS = 10
# Aer's own parameter binding is correct for these. It silently skips controlled rotations.
_AER_BOUND_GATES = {"rx", "ry", "rz", "p", "u", "u1", "u2", "u3", "rxx", "ryy", "rzz"}


def _create_aer() -> BackendV2:
    from qiskit_aer import AerSimulator

    return AerSimulator()


@cache
def _load_fake_backend(name: str) -> BackendV2 | None:
    """Return one shared instance, since its target and noise model are slow to build."""
    for fake in vars(import_runtime(name).fake_provider).values():
        if getattr(fake, "backend_name", None) == name:
            return fake()
    return None


def _restrict_noise(noise: Any, qubits: set[int]) -> Any:
    """Return a noise model without the errors of other qubits, which Aer would serialise."""
    restricted = copy.copy(noise)
    restricted._local_quantum_errors = {
        name: {wires: error for wires, error in errors.items() if qubits.issuperset(wires)}
        for name, errors in noise._local_quantum_errors.items()
    }
    restricted._local_readout_errors = {
        wires: error for wires, error in noise._local_readout_errors.items() if qubits & set(wires)
    }
    return restricted


def _build_fake_noise(backend: BackendV2, instructions: set[tuple[str, tuple[int, ...]]]) -> Any:
    """Return the noise model that a fake device builds for itself, for `instructions` alone."""
    restricted, properties = copy.copy(backend), backend._props_dict
    gates = [g for g in properties["gates"] if (g["gate"], tuple(g["qubits"])) in instructions]
    restricted._props_dict = properties | {"gates": gates}
    qubits = {qubit for _, wires in instructions for qubit in wires}
    return _restrict_noise(restricted._get_noise_model_from_backend_v2(), qubits)


def _count_used_qubits(circuit: QuantumCircuit) -> int:
    return len({qubit for gate in circuit.data if gate.name != "barrier" for qubit in gate.qubits})


def _save_probabilities(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return a copy that saves the measured qubits' probabilities instead of measuring them."""
    from qiskit_aer.library import SaveProbabilities

    qubits = {gate.clbits[0]: gate.qubits[0] for gate in circuit.data if gate.name == "measure"}
    unmeasured = circuit.copy()
    # A barrier may span a whole device.
    unmeasured.data = [gate for gate in circuit.data if gate.name not in ("measure", "barrier")]
    unmeasured.append(SaveProbabilities(len(qubits)), [qubits[bit] for bit in circuit.clbits])
    return unmeasured


class LocalProvider(Provider):
    """Runs a job in this process when it is submitted. `options` holds its `seed_simulator`."""

    is_remote = False

    @classmethod
    def accepts(cls, source: BackendV2 | str) -> bool:
        if isinstance(source, str):
            return source == "aer" or (
                source.startswith("fake_") and bool(_load_fake_backend(source))
            )
        if not any(is_instance(source, *kind) for kind in SIMULATOR_CLASSES):
            return False
        # A subclass may keep a simulator's target and send its jobs to a paid service.
        is_declared_local = getattr(source, "is_remote", None) is False
        return is_declared_local or base.has_original_run_method(source, SIMULATOR_CLASSES)

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        if isinstance(source, str):
            self.name = self.backend.name

    def connect(self) -> BackendV2:
        if isinstance(self.source, BackendReference):
            return super().connect()
        return _create_aer() if self.source == "aer" else _load_fake_backend(self.source)

    def has_original_run_method(self, *kinds: tuple[str, str]) -> bool:
        """Return whether `backend.run` is the unmodified method of Aer or of a fake device."""
        return not isinstance(self.source, BackendReference) and base.has_original_run_method(
            self.backend, kinds or (_AER_SIMULATOR, IBM_FAKE, GENERIC_FAKE)
        )

    @property
    def is_separable(self) -> bool:  # type: ignore[override]
        return self.has_original_run_method()

    @property
    def is_aer(self) -> bool:
        return self.has_original_run_method(_AER_SIMULATOR)

    @property
    def has_noise_model(self) -> bool:  # type: ignore[override]
        is_known = self.has_original_run_method(_AER_SIMULATOR, IBM_FAKE)
        return self._is_large_fake or (is_known and self._get_noise_option() is not None)

    @property
    def _can_restrict_noise(self) -> bool:
        """Whether `get_noise_model` applies. A noisy `GenericBackendV2` still runs real jobs."""
        is_generic = self.has_original_run_method(GENERIC_FAKE)
        return self.has_noise_model or (is_generic and not self.is_noiseless)

    @cached_property
    def _target_noise(self) -> Any:
        from qiskit_aer.noise import NoiseModel

        return NoiseModel.from_backend(self.backend)

    def get_noise_model(self, circuits: Sequence[QuantumCircuit]) -> Any:
        instructions = {
            (gate.name, tuple(circuit.find_bit(qubit).index for qubit in gate.qubits))
            for circuit in circuits
            for gate in circuit.data
            if gate.name != "barrier"
        }
        if not self._is_large_fake:
            qubits = {qubit for _, wires in instructions for qubit in wires}
            return _restrict_noise(self._get_noise_option() or self._target_noise, qubits)
        date = str(self.backend._props_dict["last_update_date"])
        cache_key = "fake noise", self.name, date, frozenset(instructions)
        return get_cached(cache_key, lambda: _build_fake_noise(self.backend, instructions))

    @property
    def is_noiseless(self) -> bool:  # type: ignore[override]
        if isinstance(self.source, BackendReference):
            return self.source.is_noiseless
        if any(error for _, _, error, _ in base.list_instructions(self.backend)):
            return False
        return self._get_noise_option() is None

    @property
    def reads_labels(self) -> bool:  # type: ignore[override]
        return not self.is_noiseless

    def get_reference(self) -> BackendReference:
        """Return an identity that covers the gates' errors and the noise model."""
        if isinstance(self.source, BackendReference):
            return self.source
        if self._is_large_fake:
            instructions = base.list_instructions(self.backend)
            coherence = [(qubit.t1, qubit.t2) for qubit in self.backend.target.qubit_properties]
            key = compute_digest(self.name, instructions, coherence)
            return BackendReference(type(self).__name__, self.name, key, "")
        noise = self._get_noise_option()
        if isinstance(self.source, str) and noise is not None:  # a shared fake device
            format_1_key = get_cached(("backend", self.name, id(noise)), self.compute_format_1_key)
        else:
            format_1_key = self.compute_format_1_key()
        options = base.describe_options(self.backend, "noise_model")
        key = compute_digest(format_1_key, options) if options else format_1_key
        return BackendReference(
            type(self).__name__, self.name, key, format_1_key, is_noiseless=self.is_noiseless
        )

    def strip_credentials(self) -> Any:
        """A user's subclass could hold a credential, unless it is declared to be local."""
        is_qiskit_class = type(self.backend).__module__.startswith("qiskit")
        is_declared_local = getattr(self.backend, "is_remote", None) is False
        return self.source if is_qiskit_class or is_declared_local else self.get_reference()

    def resolve_options(self, sampler_options: dict) -> dict:
        return {}  # ignored, so that a fake device can stand in for a real one

    def get_limits(
        self, circuit: QuantumCircuit, shots: int, seconds_per_shot: float, options: dict
    ) -> JobLimits:
        max_circuits = self.backend.max_circuits
        return base.divide_shots(self.name, shots, base.MAX_SHOTS_PER_JOB, max_circuits)

    def prepare_job(
        self, pubs: Sequence[Pub], shots: int, tag: str, options: dict, seconds: float
    ) -> Callable[[], Any]:
        (template, values), *other_pubs = pubs
        options = options | {"shots": shots}
        backend = _create_aer() if self._is_large_fake else self.backend
        if self._can_restrict_noise:
            options["noise_model"] = self.get_noise_model([circuit for circuit, _ in pubs])
        is_aer = self.has_original_run_method(_AER_SIMULATOR, IBM_FAKE)
        is_automatic = is_aer and getattr(backend.options, "method", None) in (None, "automatic")
        if is_automatic and _count_used_qubits(template) > _MAX_STATEVECTOR_QUBITS:
            options["method"] = "matrix_product_state"  # exact, since no bond limit is set
        # Aer's binding fails at random on a circuit with a delay.
        swept_gates = {g.name for g in template.data if g.is_parameterized() or g.name == "delay"}
        if other_pubs or not (is_aer and swept_gates and swept_gates <= _AER_BOUND_GATES):
            return lambda: backend.run(base.bind_pubs(pubs), **options)
        # Binding in Python takes Aer three times as long.
        return lambda: backend.run(
            template,
            parameter_binds=[dict(zip(template.parameters, values.T.tolist(), strict=True))],
            max_parallel_experiments=0,
            max_parallel_threads=get_thread_count(),
            **options,
        )

    def run_pubs(self, pubs: Sequence[Pub], shots: int, seed: int) -> list[Histogram]:
        """Run one job. Each run's shots depend on `seed` and on its index in the job."""
        job = self.prepare_job(pubs, shots, "", {"seed_simulator": seed}, 0)()
        return self.read_counts(job, sum(len(values) for _, values in pubs))

    def sample_runs(
        self, pubs: Sequence[Pub], key: str, shots: int, seed: int, ids: np.ndarray
    ) -> list[Histogram]:
        """Return counts that depend only on `seed` and on each run's id.

        Aer seeds a run by its index, so the shots of a narrow circuit, whose digest is `key`, are
        drawn here from its exact distributions. Otherwise each run is a job of its own.
        """
        seed = derive_seed(seed, key)
        generators = [np.random.default_rng([seed, run_id]) for run_id in ids.tolist()]
        if (distributions := self._compute_distributions(pubs, key, shots)) is not None:
            weights = distributions.round(12).clip(0)  # the last digits depend on the threads
            draws = [
                g.multinomial(shots, w / w.sum()) for g, w in zip(generators, weights, strict=True)
            ]
            return [{k: int(counts[k]) for k in counts.nonzero()[0].tolist()} for counts in draws]
        runs = [(circuit, row[None]) for circuit, values in pubs for row in values]
        return [
            self.run_pubs([run], shots, int(generator.integers(2**32)))[0]
            for run, generator in zip(runs, generators, strict=True)
        ]

    def _compute_distributions(
        self, pubs: Sequence[Pub], key: str, shots: int
    ) -> np.ndarray | None:
        """Return each run's outcome probabilities, or `None` if Aer has to draw the shots."""
        (template, values), *_ = pubs
        if getattr(self.backend.options, "method", None) not in (None, "automatic"):
            return None
        if self.is_noiseless and template.num_clbits <= _MAX_DISTRIBUTION_QUBITS:
            saving_pubs = [(_save_probabilities(circuit), values) for circuit, values in pubs]
            result = self.wait_for_result(self.prepare_job(saving_pubs, shots, "", {}, 0)())
            return np.array([experiment.data.probabilities for experiment in result.results])
        # On more qubits, Aer's one trajectory for each shot is faster than a density matrix.
        is_narrow = 2 ** _count_used_qubits(template) <= max(shots, 256)
        if self._can_restrict_noise and template.num_parameters and is_narrow:
            with suppress(UnsupportedError):
                return get_cached(
                    ("outcomes", key),
                    lambda: OutcomeModel(template, self.get_noise_model([template])),
                ).compute_distributions(values)
        return None

    def wait_for_result(self, job: Any, get_result: Callable[[], Any] | None = None) -> Any:
        if not (result := job.result()).success:
            raise RuntimeError(f"{self.name} failed: {result.status}")
        return result

    def compute_format_1_key(self) -> str:
        if not self._is_large_fake:
            return super().compute_format_1_key()
        # On a new instance, since building the whole noise model changes this one's key.
        provider = LocalProvider(type(self.backend)())
        return get_cached(("format 1", self.name), provider._compute_whole_model_key)

    def _compute_whole_model_key(self) -> str:
        self._get_noise_option()
        return super().compute_format_1_key()

    @property
    def _is_large_fake(self) -> bool:
        """Whether this is a large fake device with default options and no noise model yet."""
        return (
            self.has_original_run_method(IBM_FAKE)
            and self.backend.sim is None
            and self.backend.num_qubits > _MAX_WHOLE_MODEL_QUBITS
            and not base.describe_options(self.backend)
        )

    def _get_noise_option(self) -> Any:
        if self.has_original_run_method(IBM_FAKE) and self.backend.sim is None:
            self.backend._setup_sim()  # otherwise its first job sets the option
        return base.get_noise_option(self.backend)
