"""The schema of `params.yaml`, and the `Study` that a notebook opens."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from qklab.data.adbench import SETS
from qklab.study.config.adaptation import AdaptationSettings
from qklab.study.config.anomaly import (
    AnomalySettings,
    KernelSettings,
    SyntheticSettings,
    TableSettings,
    TrainSettings,
)
from qklab.study.config.benchmark import BUNDLED_SETS, TABLE, BenchmarkSettings
from qklab.study.config.files import find_root, read_yaml
from qklab.study.config.method import SweptSection
from qklab.study.config.noise import NoiseSettings
from qklab.study.config.references import read_source_files
from qklab.study.config.replay import ReplaySettings
from qklab.study.config.section import Section, SettingError, attribute_errors
from qklab.study.config.supervised import SupervisedSection, SupervisedSettings
from qklab.study.config.training import TrainingSettings
from qklab.utils.files import PathLike

SYNTHETIC = "synthetic"
_MESSAGES = {"extra_forbidden": "unknown key", "missing": "missing"}
# The top-level sections that each study reads.
_REQUIRED_SECTIONS = {
    "anomaly": ("table", "kernels", "train"),
    "noise": ("table", "kernels"),
    "benchmark": ("table", "kernels"),
    "training": ("table",),
}


class Profile(Section):
    """The sizes of each study. A study without a section is off."""

    anomaly: AnomalySettings | None = None
    adaptation: AdaptationSettings | None = None
    noise: NoiseSettings | None = None
    benchmark: BenchmarkSettings | None = None
    training: TrainingSettings | None = None
    replay: ReplaySettings | None = None
    supervised: SupervisedSettings = SupervisedSettings()  # off without the top-level section


class Params(Section):
    profile: Literal["quick", "paper"]
    scheduler: str | None = None
    shot_budget: Annotated[int, Field(ge=0)] | None = None
    table: TableSettings | None = None
    synthetic: SyntheticSettings | None = None
    kernels: KernelSettings | None = None
    train: TrainSettings | None = None
    supervised: SupervisedSection | None = None
    quick: Profile = Profile()
    paper: Profile = Profile()

    def list_method_sections(self) -> dict[str, dict[str, Any]]:
        """Return, by key, each section of methods that the selected profile uses."""
        adaptation, prefix = getattr(self, self.profile).adaptation, f"{self.profile}.adaptation"
        sections = {
            "kernels.methods": self.kernels and self.kernels.methods,
            "supervised.methods": self.supervised and self.supervised.methods,
            f"{prefix}.kernels": adaptation and adaptation.kernels,
            f"{prefix}.methods": adaptation and adaptation.methods,
        }
        return {key: methods for key, methods in sections.items() if isinstance(methods, dict)}

    def list_backends(self) -> set[str]:
        sections = self.list_method_sections().values()
        methods = [method for section in sections for method in section.values()]
        methods += self.kernels.resolve_methods().values() if self.kernels else ()
        return {name for method in methods for name in getattr(method, "backends", ())}

    @model_validator(mode="after")
    def _check_sections(self) -> Self:
        for name, keys in _REQUIRED_SECTIONS.items():
            for key in keys if getattr(getattr(self, self.profile), name) else ():
                if getattr(self, key) is None:
                    raise SettingError(key, f"missing, but {self.profile}.{name} needs it")
        return self

    @model_validator(mode="after")
    def _check_dataset_names(self) -> Self:
        if self.table is None:
            return self
        built_in = [TABLE, *BUNDLED_SETS, *SETS]
        reserved = {*built_in, SYNTHETIC, Path(self.table.path).stem}
        if duplicates := self.table.others.keys() & reserved:
            raise SettingError(f"table.others.{min(duplicates)}", "another data set has this name")
        names = [*self.table.others, *built_in]
        for profile in ("quick", "paper"):
            benchmark = getattr(self, profile).benchmark
            for index, name in enumerate(benchmark.datasets if benchmark else ()):
                if name not in names:
                    key = f"{profile}.benchmark.datasets.{index}"
                    raise SettingError(key, f"choose from {', '.join(names)}, not {name!r}")
        return self

    @model_validator(mode="after")
    def _check_methods(self) -> Self:
        anomaly = getattr(self, self.profile).anomaly
        # A table with few columns, and a rotated ensemble, give counts that no setting names.
        counts = [anomaly.n_features, *anomaly.features] if anomaly else []
        counts += range(2, min(max([10, *counts]), 64) + 1)
        for section, methods in self.list_method_sections().items():
            _check_labels(section, methods)
            for name, method in methods.items():
                # A supervised table sets the width, so its circuits are checked with its columns.
                if hasattr(method, "feature_map") and section != "supervised.methods":
                    with attribute_errors(f"{section}.{name}.feature_map"):
                        method.check_circuits(counts)
        return self


def _check_labels(section: str, methods: dict[str, SweptSection]) -> None:
    names_by_label: dict[str, str] = {}
    for name, method in methods.items():
        if method.label and names_by_label.setdefault(method.label, name) != name:
            message = f"{names_by_label[method.label]} has the label {method.label!r} too"
            raise SettingError(f"{section}.{name}.label", message)


@dataclass(frozen=True)
class Study:
    """A study's `root` directory and its validated `params`.

    `settings` is the section of the selected `profile`.
    """

    root: Path
    params: Params

    @property
    def profile(self) -> str:
        return self.params.profile

    @property
    def settings(self) -> Profile:
        return getattr(self.params, self.profile)

    def is_enabled(self, name: str) -> bool:
        """Return whether the profile has the study `name`, and has not switched it off."""
        is_defined = name != "supervised" or self.params.supervised is not None
        return is_defined and getattr(getattr(self.settings, name), "enabled", False)

    def get_results_path(self, name: str = "") -> Path:
        return self.root / "results" / self.profile / name

    def get_data_path(self, name: str) -> Path:
        return self.root / "data" / name / self.profile


def open_study(profile: str | None = None, root: PathLike | None = None) -> Study:
    """Read and validate all of `params.yaml`, and resolve its references.

    `profile` overrides the file's own. `root` is the study's directory; by default the nearest one
    with a `params.yaml`.
    """
    root = Path(root or find_root()).absolute()
    content = read_yaml(root / "params.yaml") | ({"profile": profile} if profile else {})
    context = {
        "root": root,
        "files": read_source_files(root),
        "shot_budget": content.get("shot_budget"),
    }
    try:
        return Study(root, Params.model_validate(content, context=context))
    except ValidationError as error:
        raise ValueError(f"params.yaml: {'; '.join(map(_format_error, error.errors()))}") from None


def _format_error(details: Any) -> str:
    cause = details.get("ctx", {}).get("error")
    keys = [*details["loc"], *([cause.key] if isinstance(cause, SettingError) else [])]
    message = _MESSAGES.get(details["type"]) or f"{details['msg']}, not {details['input']!r:.60}"
    return f"{'.'.join(map(str, keys)) or 'the file'}: {cause or message}"
