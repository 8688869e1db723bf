"""The anomaly study's sections of `params.yaml`."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from qklab.study.config.data import DataSection
from qklab.study.config.method import Detector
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
from qklab.study.entries import list_entries

_RowCount = Annotated[int, Field(ge=10, le=10_000)]


class OtherTable(DataSection):
    """A further table. It inherits the scale and test sizes that it leaves out."""

    path: OwnFile
    anomaly: str | int | bool | None = None
    scale: Positive = 0.1
    test_normal: Count = 570
    test_anomalies: Count = 30

    @model_validator(mode="after")
    def _check_detection_metric(self) -> Self:
        self.check_metric("detection")
        return self


class TableSettings(OtherTable):
    path: str
    others: dict[str, OtherTable] = Field(default_factory=dict)

    def get_other(self, name: str) -> OtherTable:
        other = self.others[name]
        names = {"scale", "test_normal", "test_anomalies"} - other.model_fields_set
        return other.model_copy(update=self.model_dump(include=names))

    def list_paths(self) -> list[str]:
        tables = self, *self.others.values()
        return [path for table in tables for path in (table.path, table.test_path) if path]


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

    methods: Annotated[dict[str, Detector], Field(min_length=1)]
    subsampling: Subsampling
    max_qubits: Annotated[int, Field(ge=1, le=60)]
    backend: str | None

    @field_validator("methods")
    @classmethod
    def _check_controls(cls, methods: dict[str, Detector]) -> dict[str, Detector]:
        list_entries(methods, ("mean", "max"))
        return methods

    def resolve_methods(self) -> dict[str, Detector]:
        """Return the methods, with `backend` in each quantum one that names none of its own."""
        return {
            name: method.replace(backend=self.backend)
            if self.backend and method.is_quantum and not method.backend
            else method
            for name, method in self.methods.items()
        }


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
