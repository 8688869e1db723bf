"""The providers. The first that accepts a backend handles it."""

from qiskit.providers import BackendV2

from qklab.devices.providers.base import BackendReference, Provider
from qklab.devices.providers.braket import BraketProvider
from qklab.devices.providers.generic import GenericProvider
from qklab.devices.providers.ibm import IBMProvider
from qklab.devices.providers.local import LocalProvider

PROVIDERS: list[type[Provider]] = [LocalProvider, IBMProvider, BraketProvider, GenericProvider]


def create_provider(source: BackendV2 | BackendReference | str) -> Provider:
    for provider in PROVIDERS:
        if isinstance(source, BackendReference):
            if provider.__name__ == source.provider:
                return provider(source)
        elif provider.accepts(source):
            return provider(source)
    raise ValueError(
        f"Unknown backend {source!r}: use 'aer', a fake device such as 'fake_manila', "
        "the name of an IBM Quantum device, or a provider's BackendV2."
    )
