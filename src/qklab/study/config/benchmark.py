"""The detector's benchmark and the shift study in `params.yaml`."""

from typing import Annotated

from pydantic import Field

from qklab.study.config.section import Positive, Section, Seeds, Shots, StudySection

TABLE = "table"
# scikit-learn's data sets, with the classes that count as anomalies.
BUNDLED_SETS = {"breast_cancer": [0], "digits": [0], "wine": [0]}


class ShiftSettings(Section):
    seeds: Seeds
    rows: Annotated[int, Field(ge=20, le=1000)]
    components: Annotated[int, Field(ge=1, le=100)]
    mu: Positive


class BenchmarkSettings(StudySection):
    seeds: Seeds
    datasets: Annotated[list[str], Field(min_length=1)]
    n_train: Annotated[int, Field(ge=20, le=10_000)]
    n_test: Annotated[int, Field(ge=20, le=100_000)]
    shots: Shots
    shift: ShiftSettings
