"""The adaptation study's section of `params.yaml`."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from qklab.study.config.method import Method, SweptSection
from qklab.study.config.section import (
    OwnFile,
    Positive,
    Section,
    Seeds,
    SettingError,
    Shots,
    StudySection,
)
from qklab.study.entries import list_entries

BUILT_IN_KERNELS = ("linear", "rbf", "rbf_reduced", "quantum")
_KERNEL_METHODS = ("kernel_pca", "tca", "jda", "linear_algebra", "variational")
BUILT_IN_METHODS = ("none", *_KERNEL_METHODS, "coral", "linear_ot", "adapter")
_REDUCED_KERNELS = {"rbf_reduced": Method(model="rbf"), "quantum": Method(model="inversion")}

Embedded = Literal["digits-mnist", "digits-background", "moons"]
_RowCount = Annotated[int, Field(ge=32, le=1796)]
_ComponentCount = Annotated[int, Field(ge=1, le=10)]


class TablePair(Section):
    """A source and a target table with the same columns."""

    source: OwnFile
    target: OwnFile
    label: str
    components: _ComponentCount = 4


class Adapter(SweptSection):
    """A transformer or classifier, by reference."""

    control: str = "none"

    def _check_references(self) -> None:
        estimator = self.create_estimator()
        if not (hasattr(estimator, "predict") or hasattr(estimator, "fit_transform")):
            raise ValueError(f"{self.model} has neither predict nor fit_transform")


class AdaptationSettings(StudySection):
    seeds: Seeds
    components: Annotated[dict[Embedded, _ComponentCount], Field(min_length=1)]
    rows: _RowCount
    mu: Positive
    qubits: Annotated[int, Field(ge=2, le=10)]
    svm_rows: Annotated[int, Field(ge=16, le=898)]
    svm_shots: Annotated[list[Shots], Field(min_length=1)]
    circuit_rows: Annotated[int, Field(ge=16, le=256)]
    clock_bits: Annotated[list[Annotated[int, Field(ge=2, le=12)]], Field(min_length=1)]
    variational_shots: Shots
    sizes: Annotated[list[Annotated[int, Field(ge=16, le=1796)]], Field(min_length=2)]
    benchmarks: list[Literal["digits", "coil", "office"]]
    pairs: dict[str, TablePair] = Field(default_factory=dict)
    kernels: dict[str, Method] = Field(default_factory=dict)
    methods: dict[str, Adapter] = Field(default_factory=dict)

    @property
    def reduced_kernels(self) -> dict[str, Method]:
        """The kernels on the leading principal components: the built-in two, then the users'."""
        return _REDUCED_KERNELS | self.kernels

    @field_validator("kernels")
    @classmethod
    def _check_kernels(cls, kernels: dict[str, Method]) -> dict[str, Method]:
        for name, kernel in kernels.items():
            if not (kernel.is_quantum or kernel.model == "rbf"):
                raise SettingError(f"{name}.model", "choose a quantum model or rbf")
            settings = kernel.model_fields_set | kernel.sweep.keys()
            if unused := settings & {"ensemble", "nu"}:
                raise SettingError(name, f"an adaptation kernel takes no {min(unused)}")
            backends = [candidate.backend or "aer" for _, candidate in kernel.list_candidates()]
            if not all(backend == "aer" or backend.startswith("fake_") for backend in backends):
                raise SettingError(
                    f"{name}.backend", f"choose aer or a fake device, not {backends}"
                )
        list_entries(_REDUCED_KERNELS | kernels)
        return kernels

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        reserved = {
            "pairs": self.components,
            "kernels": BUILT_IN_KERNELS,
            "methods": BUILT_IN_METHODS,
        }
        for key, names in reserved.items():
            if duplicates := getattr(self, key).keys() & set(names):
                raise SettingError(f"{key}.{min(duplicates)}", "this name is built in; rename it")
        counts = dict.fromkeys(BUILT_IN_METHODS, 1)
        counts |= {name: method.candidate_count for name, method in self.methods.items()}
        for name, method in self.methods.items():
            key = f"methods.{name}.control"
            if method.control not in counts.keys() - {name}:
                raise SettingError(key, f"choose from {', '.join(counts)}, not {method.control!r}")
            # No adaptation has no setting to tune.
            if method.control != "none" and counts[method.control] != counts[name]:
                raise SettingError(
                    key,
                    f"{name} has {counts[name]} candidates and {method.control} has "
                    f"{counts[method.control]}; give both a sweep of the same size",
                )
        return self
