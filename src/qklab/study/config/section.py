"""The base classes and field types of the sections of `params.yaml`."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo

OWN_DATA_DIRECTORY = "data/own"

# Bounds that no real study reaches, so that a mistyped number is refused before any work.
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Counts = Annotated[list[Count], Field(min_length=1)]
Seeds = Annotated[int, Field(ge=1, le=1000)]
Shots = Annotated[int, Field(ge=2, le=10**9)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class SettingError(ValueError):
    """An error in the setting `key` of the section that is being validated."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@contextmanager
def attribute_errors(key: str) -> Iterator[None]:
    """Report any exception of the block, which may run users' code, as an error in `key`."""
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        parts = *problem["loc"], problem["msg"].removeprefix("Value error, ")
        raise SettingError(key, ": ".join(map(str, parts))) from error
    except Exception as error:
        kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
        raise SettingError(key, f"{kind}{error}") from error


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
