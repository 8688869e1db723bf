"""The schema of `params.yaml`, and the `Study` that a notebook opens."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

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
from qklab.study.config.method import SettingError, attribute_errors
from qklab.study.config.noise import NoiseSettings
from qklab.study.config.references import read_source_files
from qklab.study.config.section import Section
from qklab.study.config.training import TrainingSettings
from qklab.utils.files import PathLike

SYNTHETIC = "synthetic"
_MESSAGES = {"extra_forbidden": "unknown key", "missing": "missing"}


class Profile(Section):
    anomaly: AnomalySettings
    adaptation: AdaptationSettings
    noise: NoiseSettings
    benchmark: BenchmarkSettings
    training: TrainingSettings | None = None


class Params(Section):
    profile: Literal["quick", "paper"]
    scheduler: str | None
    shot_budget: Annotated[int, Field(ge=0)] | None
    table: TableSettings
    synthetic: SyntheticSettings | None
    kernels: KernelSettings
    train: TrainSettings
    quick: Profile
    paper: Profile

    @model_validator(mode="after")
    def _check_dataset_names(self) -> Self:
        built_in = [TABLE, *BUNDLED_SETS, *SETS]
        reserved = {*built_in, SYNTHETIC, Path(self.table.path).stem}
        if duplicates := self.table.others.keys() & reserved:
            raise SettingError(f"table.others.{min(duplicates)}", "another data set has this name")
        names = [*self.table.others, *built_in]
        for profile in ("quick", "paper"):
            for index, name in enumerate(getattr(self, profile).benchmark.datasets):
                if name not in names:
                    key = f"{profile}.benchmark.datasets.{index}"
                    raise SettingError(key, f"choose from {', '.join(names)}, not {name!r}")
        return self

    @model_validator(mode="after")
    def _check_circuits(self) -> Self:
        profile = getattr(self, self.profile)
        # A table with few columns, and a rotated ensemble, give counts that no setting names.
        counts = [profile.anomaly.n_features, *profile.anomaly.features]
        counts += range(2, min(max(10, *counts), 64) + 1)
        sections = {
            "kernels.methods": self.kernels.methods,
            f"{self.profile}.adaptation.kernels": profile.adaptation.kernels,
        }
        for section, methods in sections.items():
            for name, method in methods.items():
                with attribute_errors(f"{section}.{name}.feature_map"):
                    method.check_circuits(counts)
        return self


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
        return getattr(getattr(self.settings, name), "enabled", False)

    def get_results_path(self, name: str = "") -> Path:
        return self.root / "results" / self.profile / name

    def get_data_path(self, name: str) -> Path:
        return self.root / "data" / name / self.profile


def find_root() -> Path:
    """Return the nearest directory with a `params.yaml`; JupyterLab starts in `notebooks/`."""
    for directory in (Path.cwd(), *Path.cwd().parents):
        if (directory / "params.yaml").is_file():
            return directory
    raise ValueError("No params.yaml here or above. `qklab init DIR` creates a study.")


def open_study(profile: str | None = None, root: PathLike | None = None) -> Study:
    """Read and validate all of `params.yaml`, and resolve its references.

    `profile` overrides the file's own. `root` is the study's directory; by default the nearest one
    with a `params.yaml`.
    """
    root = Path(root or find_root()).absolute()
    try:
        # DVC's parser, so that `1e-3` and `no` mean the same to both.
        content = YAML(typ="safe").load(root / "params.yaml")
    except YAMLError as error:
        raise ValueError(f"params.yaml is not valid YAML: {' '.join(str(error).split())}") from None
    if profile is not None and isinstance(content, dict):
        content["profile"] = profile
    context = {"root": root, "files": read_source_files(root)}
    try:
        return Study(root, Params.model_validate(content, context=context))
    except ValidationError as error:
        raise ValueError(f"params.yaml: {'; '.join(map(_format_error, error.errors()))}") from None


def _format_error(details: Any) -> str:
    cause = details.get("ctx", {}).get("error")
    keys = [*details["loc"], *([cause.key] if isinstance(cause, SettingError) else [])]
    message = _MESSAGES.get(details["type"]) or f"{details['msg']}, not {details['input']!r:.60}"
    return f"{'.'.join(map(str, keys)) or 'the file'}: {cause or message}"
