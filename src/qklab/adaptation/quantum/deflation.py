"""Variational deflation: one eigenvector of ρ after another, exactly or from shots."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from qklab.adaptation.quantum.runner import Runner, create_emulator
from qklab.circuits.keys import KeyedCircuit
from qklab.circuits.overlap import build_swap_test
from qklab.circuits.phase_estimation import build_hadamard_test, get_qubit_count
from qklab.circuits.states import build_ansatz
from qklab.utils.adam import Adam

_PENALTY = 1.5  # Above the largest value of the sine, so no component is found twice.


@dataclass(frozen=True)
class Component:
    """A trained state, and its estimated eigenvalue at each step."""

    angles: np.ndarray
    state: np.ndarray
    history: np.ndarray


def generate_exact_components(
    density: np.ndarray, layers: int, max_iter: int, rng: np.random.Generator
) -> Iterator[Component]:
    """Maximize ⟨ψ|ρ|ψ⟩ by L-BFGS, then project ψ out of ρ and renormalize it.

    Renormalizing keeps the gradient of a small eigenvalue above the optimizer's tolerance.
    """
    ansatz = KeyedCircuit(build_ansatz(get_qubit_count(len(density)), layers))
    simulator: Any = create_emulator().simulator  # on statevectors
    remaining_trace, density = 1.0, density.copy()

    def compute_loss(angles: np.ndarray) -> tuple[float, np.ndarray]:
        states, pull_back = simulator.differentiate_states(ansatz, angles[None])
        state = np.ascontiguousarray(states[0].real)
        image = density @ state
        history.append(remaining_trace * (state @ image))
        return -state @ image, -pull_back(image[None])[0]

    while True:
        history: list[float] = []
        start = rng.uniform(-np.pi, np.pi, ansatz.circuit.num_parameters)
        options = {"maxiter": max_iter, "ftol": 1e-12, "gtol": 1e-10}
        angles = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options=options).x
        state = simulator.prepare_states(ansatz, angles[None])[0].real.copy()
        yield Component(angles, state, np.array(history))
        image = density @ state
        image -= (state @ image) * state / 2
        density -= np.column_stack([state, image]) @ np.vstack([image, state])
        trace = max(np.trace(density), 1e-12)
        density /= trace
        remaining_trace *= trace


class ExpectationSampler:
    """Estimates the terms of the loss from the shots of each circuit."""

    def __init__(
        self, density: np.ndarray, layers: int, runner: Runner, rng: np.random.Generator
    ) -> None:
        self.density, self.runner, self.rng = density, runner, rng
        self.spectrum, self.vectors = np.linalg.eigh(density)
        self.ansatz = KeyedCircuit(build_ansatz(get_qubit_count(len(density)), layers))

    def prepare_states(self, angles: np.ndarray) -> np.ndarray:
        return create_emulator().simulator.prepare_states(self.ansatz, angles).real.copy()

    def estimate_terms(
        self, angles: np.ndarray, time: float, components: list[Component]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ⟨sin ρ·time⟩ and Σ|⟨ψ|φ⟩|² over `components`, at 2P + 1 points for P `angles`.

        They are each angle shifted by π/2, then each by −π/2, then the angles themselves.
        """
        unit = np.eye(len(angles) + 1, len(angles))
        if self.runner.is_emulated:
            # RY(θ ± π/2) = (RY(θ) ± RY(θ + π))/√2, so one state serves both shifts.
            rotated, center = np.split(self.prepare_states(angles + np.pi * unit), [-1])
            shifted = np.vstack([center + rotated, center - rotated]) / np.sqrt(2)
            states = np.vstack([shifted, center])
            sines = (states @ self.vectors) ** 2 @ np.sin(time * self.spectrum)
            exact = np.array([sines, *((states @ c.state) ** 2 for c in components)])
            ids = np.arange(exact.size, dtype=np.uint64)
            estimates = self.runner.sample_expectations(exact, ids, self._draw_seed())
        else:
            ansatz = self.ansatz.circuit
            circuits = [build_hadamard_test(ansatz, self.density * time / (2 * np.pi))]
            circuits += [
                build_swap_test(ansatz, ansatz.assign_parameters(c.angles)) for c in components
            ]
            points = angles + np.pi / 2 * np.vstack([unit[:-1], -unit])
            executors = [self.runner.create_executor(self._draw_seed()) for _ in circuits]
            counts = [e.run_circuit(c, points) for e, c in zip(executors, circuits, strict=True)]
            estimates = np.array(list(map(self.runner.compute_expectations, counts)))
        return estimates[0], estimates[1:].sum(axis=0)

    def _draw_seed(self) -> int:
        return int(self.rng.integers(2**31))


def generate_sampled_components(
    sampler: ExpectationSampler, step_count: int
) -> Iterator[Component]:
    """Maximize ⟨sin ρτ⟩ minus the overlap penalties, by parameter shift and Adam.

    sin ρτ has ρ's eigenvectors. τ grows as the eigenvalues fall, which keeps the signal above the
    shot noise.
    """
    size = sampler.ansatz.circuit.num_parameters
    components: list[Component] = []
    bound = float(np.linalg.norm(sampler.density))  # √tr ρ² is at least the largest eigenvalue.
    while True:
        time = 1.3 / bound
        angles = sampler.rng.uniform(-np.pi, np.pi, size)
        adam = Adam(0.1, step_count, 0.1, 0.01, 1e-8)
        history = np.empty(step_count)
        for step in range(step_count):
            sines, overlaps = sampler.estimate_terms(angles, time, components)
            values = sines - _PENALTY * overlaps
            history[step] = np.arcsin(sines[-1]) / time
            angles = angles + adam.compute_step((values[:size] - values[size:-1]) / 2)
            if step in (step_count // 4, step_count // 2):
                eigenvalue = history[step - step // 4 : step + 1].mean()
                time = max(time, 0.9 / max(eigenvalue, 0.2 / time))
        components.append(Component(angles, sampler.prepare_states(angles[None])[0], history))
        yield components[-1]
        bound = max(history[-1 - step_count // 10 :].mean(), 0.1 / time)
