"""The replay's section of `params.yaml`."""

from typing import Annotated, Literal

from pydantic import Field

from qklab.study.config.section import StudySection

_Family = Literal[
    "linearly_separable",
    "hidden_manifold",
    "two_curves",
    "hidden_manifold_diff",
    "hyperplanes_diff",
    "two_curves_diff",
]
_Size = Annotated[int, Field(ge=2, le=20)]
_Sizes = Annotated[list[_Size], Field(min_length=1)]


class ReplaySettings(StudySection):
    """`sets` lists sizes by family. The projected kernel skips sets with more columns."""

    sets: Annotated[dict[_Family, _Sizes], Field(min_length=1)] = Field(
        default={"linearly_separable": [2], "hidden_manifold": [4], "two_curves": [6]}
    )
    max_projected_features: _Size = 16
    skipped_methods: list[str] = Field(default=[])
