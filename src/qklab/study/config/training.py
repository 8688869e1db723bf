"""The training study's section of `params.yaml`."""

from typing import Annotated

from pydantic import Field

from qklab.study.config.adaptation import Embedded
from qklab.study.config.section import Count, Positive, Section, Seeds, StudySection

_Qubits = Annotated[int, Field(ge=2, le=14)]


class CovariantSettings(Section):
    """Cosets of a line graph's stabiliser group; `noise` is the angles' standard deviation."""

    qubits: _Qubits = 7
    rows: Annotated[int, Field(ge=8, le=5000)] = 60
    noise: Annotated[float, Field(ge=0, le=1)] = 0.1
    initial_angle: Positive = 0.1


class DetectionSettings(Section):
    """A split of the study's `table`."""

    n_train: Annotated[int, Field(ge=16, le=5000)] = 300
    n_features: _Qubits = 6


class DomainSettings(Section):
    """Embedded pairs of domains, with TCA's number of components for each."""

    components: dict[Embedded, Annotated[int, Field(ge=1, le=10)]] = Field(
        default={"digits-mnist": 10, "digits-background": 10, "moons": 4}
    )
    rows: Annotated[int, Field(ge=32, le=1796)] = 256
    qubits: _Qubits = 6
    mu: Positive = 1.0


class TrainingSettings(StudySection):
    """All kernels are trained for `max_iter` batches of `batch_size` rows."""

    seeds: Seeds = 5
    max_iter: Count = 60
    batch_size: Annotated[int, Field(ge=8, le=5000)] = 128
    covariant: CovariantSettings = CovariantSettings()
    detection: DetectionSettings = DetectionSettings()
    adaptation: DomainSettings = DomainSettings()
