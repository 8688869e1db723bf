"""Qiskit backends: a noisy simulator, and whether a backend is remote."""

from qiskit.providers import BackendV2

from qklab.devices.providers.registry import create_provider


def noisy_simulator(readout: float = 0.0, depolarising: float = 0.0) -> BackendV2:
    """Return Aer with a readout error on every qubit and a depolarising error on every CX.

    Each measured bit flips with probability `readout`. After a CX its two qubits' state becomes
    (1 − p)ρ + pI/4, where p is `depolarising`.

    Examples
    --------
    >>> from qklab import FidelityKernel
    >>> kernel = FidelityKernel(shots=10**6, backend=noisy_simulator(0.1), mitigate=False)
    >>> kernel([[0.5]]).round(2).tolist()
    [[0.9]]
    """
    from qiskit_aer import AerSimulator
    from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error

    if not (0 <= readout <= 1 and 0 <= depolarising <= 1):
        raise ValueError(
            f"readout and depolarising must be between 0 and 1, not {readout} and {depolarising}."
        )
    noise = NoiseModel()
    if readout:
        flips = [[1 - readout, readout], [readout, 1 - readout]]
        noise.add_all_qubit_readout_error(ReadoutError(flips))
    if depolarising:
        noise.add_all_qubit_quantum_error(depolarizing_error(depolarising, 2), "cx")
    return AerSimulator(noise_model=noise)


def is_remote(backend: BackendV2 | str | None) -> bool:
    """Return whether jobs leave this machine: all backends but Aer and fake devices."""
    if isinstance(backend, str):
        return backend.startswith("ibm_")
    return backend is not None and create_provider(backend).is_remote
