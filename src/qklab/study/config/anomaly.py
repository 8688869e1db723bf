"""The anomaly study's sections of `params.yaml`."""

from itertools import product
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from qklab.study.config.controls import list_entries
from qklab.study.config.method import Method, SettingError
from qklab.study.config.section import (
    Count,
    Counts,
    OwnFile,
    Positive,
    Section,
    Seeds,
    Shots,
    StudySection,
)

_RowCount = Annotated[int, Field(ge=10, le=10_000)]


class OtherTable(Section):
    """A further table. It inherits the scale and test sizes that it leaves out."""

    path: OwnFile
    label: str
    anomaly: str | int | bool | None = None
    scale: Positive | None = None
    test_normal: Count | None = None
    test_anomalies: Count | None = None


class TableSettings(Section):
    path: str
    label: str
    anomaly: str | int | bool | None = None
    scale: Positive
    test_normal: Count
    test_anomalies: Count
    others: dict[str, OtherTable] = Field(default_factory=dict)

    def get_other(self, name: str) -> Self:
        changes = self.others[name].model_dump(exclude_none=True)
        return self.model_copy(update={"anomaly": None, "others": {}} | changes)


class SyntheticSettings(Section):
    scale: Positive


class Subsampling(Section):
    n_estimators: Annotated[int, Field(ge=1, le=10_000)] | Literal["auto"]
    min_samples: Count
    max_samples: Count
    calibration_samples: Annotated[int, Field(ge=2)]

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min_samples > self.max_samples:
            raise ValueError(
                f"min_samples={self.min_samples} exceeds max_samples={self.max_samples}"
            )
        return self


class KernelSettings(Section):
    """The settings that determine which circuits run."""

    methods: Annotated[dict[str, Method], Field(min_length=1)]
    subsampling: Subsampling
    max_qubits: Annotated[int, Field(ge=1, le=60)]
    backend: str | None

    @field_validator("methods")
    @classmethod
    def _check_controls(cls, methods: dict[str, Method]) -> dict[str, Method]:
        entries = list_entries(methods)
        for name, rule in product(entries, ("mean", "max")):
            if entries[name].method.ensemble and f"{name}_{rule}" in methods:
                raise SettingError(f"{name}_{rule}", f"the results of {name} have this name")
        return methods


class TrainSettings(Section):
    nu: Annotated[float, Field(gt=0, le=0.5)]
    combine: Annotated[list[Literal["mean", "max"]], Field(min_length=1)]


class CurveSettings(Section):
    """Average precision against bandwidth and shots, on each data set's central split."""

    bandwidths: Annotated[int, Field(ge=2, le=20)]
    shots: list[Shots]


class WideSettings(Section):
    """The inversion test beyond `kernels.max_qubits`, on matrix product states."""

    features: Counts
    seeds: Seeds
    max_bond_dimension: Count
    doubled_seeds: Seeds = 1


class AnomalySettings(StudySection):
    """The training size varies at `n_features`; the features vary at `n_train`."""

    seeds: Seeds
    sizes: Annotated[list[_RowCount], Field(min_length=1)]
    n_features: Count
    features: Counts
    n_train: _RowCount
    curves: CurveSettings | None = None
    wide: WideSettings | None = None

    @model_validator(mode="after")
    def _check_wide_features(self) -> Self:
        if self.wide and (missing := set(self.wide.features) - set(self.features)):
            raise ValueError(f"wide.features has {sorted(missing)}, which features must have too")
        return self
