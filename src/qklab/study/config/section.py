"""The base classes and field types of the sections of `params.yaml`."""

import posixpath
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

OWN_DATA_DIRECTORY = "data/own"

# Bounds that no real study reaches, so that a mistyped number is refused before any work.
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Counts = Annotated[list[Count], Field(min_length=1)]
Seeds = Annotated[int, Field(ge=1, le=1000)]
Shots = Annotated[int, Field(ge=2, le=10**9)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Section(BaseModel):
    """Refuses unknown keys and values of the wrong type."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class StudySection(Section):
    """The section of one study, which `enabled: false` switches off."""

    enabled: bool = True


def check_tracked_path(path: str, directory: str) -> str:
    """Return `path` in normal form, or refuse it if it lies outside `directory`."""
    normalized = posixpath.normpath(path.replace("\\", "/"))
    if not normalized.startswith(f"{directory}/"):
        raise ValueError(
            f"{path} must be in {directory}/: DVC tracks that directory, and would not rerun a "
            "stage after a file elsewhere changes"
        )
    return normalized


def _check_own_file(path: str, info: ValidationInfo) -> str:
    normalized = check_tracked_path(path, OWN_DATA_DIRECTORY)
    if info.context and not (info.context["root"] / normalized).is_file():
        raise ValueError(f"{path} does not exist")
    return normalized


OwnFile = Annotated[str, AfterValidator(_check_own_file)]
