"""The noise study's section of `params.yaml`."""

from typing import Annotated

from pydantic import Field

from qklab.study.config.section import (
    Count,
    Fraction,
    Positive,
    Section,
    Seeds,
    Shots,
    StudySection,
)

_QubitCount = Annotated[int, Field(ge=1, le=8)]
_RowCount = Annotated[int, Field(ge=10, le=5000)]


class ShotSweep(Section):
    n_rows: _RowCount
    n_qubits: Annotated[list[_QubitCount], Field(min_length=1)]
    shots_per_row: Annotated[list[Shots], Field(min_length=1)]


class NoiseSweep(Section):
    n_train: _RowCount
    n_qubits: Annotated[int, Field(ge=1, le=4)]
    reps: Count
    scale: Positive
    shots: Shots
    readout: Fraction
    depolarising: Fraction
    strengths: Annotated[list[Annotated[float, Field(ge=0, le=10)]], Field(min_length=1)]


class DeviceSweep(Section):
    """Kernel error against billed shots. Only a fake device is accepted, so nothing is paid."""

    backend: Annotated[str, Field(pattern="^fake_")] = "fake_sherbrooke"
    seeds: Seeds = 3
    n_rows: _RowCount = 50
    n_qubits: Annotated[int, Field(ge=1, le=4)] = 4
    reps: Count = 1
    scale: Positive = 0.5
    shots_per_row: list[Shots] = Field(default=[1_000, 10_000, 100_000, 1_000_000], min_length=1)


class NoiseSettings(StudySection):
    seeds: Seeds
    error: ShotSweep
    detection: NoiseSweep
    device: DeviceSweep = DeviceSweep()
    repeats: Annotated[int, Field(ge=2, le=100)]
    sizes: Annotated[list[_RowCount], Field(min_length=1)]
