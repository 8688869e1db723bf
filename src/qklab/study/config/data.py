"""The keys with which a labelled table states its protocol."""

from typing import Self

from pydantic import PrivateAttr, ValidationInfo, model_validator

from qklab.study.config.references import Reference
from qklab.study.config.section import OwnFile, Section, attribute_errors
from qklab.study.metrics import get_metric

_PREPROCESSORS = "none", "standardize", "minmax", "pca"


class DataSection(Section):
    """`preprocess` and `metric` are `None` for the study's default."""

    label: str
    test_path: OwnFile | None = None
    group: str | None = None
    preprocess: str | None = None
    metric: str | None = None
    _transformer: Reference | None = PrivateAttr(None)

    @property
    def transformer(self) -> Reference | None:
        """What `preprocess` names, unless it is built in."""
        return self._transformer

    def check_metric(self, *tasks: str) -> None:
        with attribute_errors("metric"):
            if self.metric and (task := get_metric(self.metric).task) not in tasks:
                raise ValueError(f"{self.metric} is a metric for {task}, not for {tasks[0]}")

    @model_validator(mode="after")
    def _check_preprocess(self, info: ValidationInfo) -> Self:
        if self.preprocess in (None, *_PREPROCESSORS):
            return self
        with attribute_errors("preprocess"):
            if ":" not in str(self.preprocess):
                choices = f"{', '.join(_PREPROCESSORS)} or a reference to a transformer"
                raise ValueError(f"choose from {choices}, not {self.preprocess!r}")
            files = (info.context or {}).get("files", ())
            self._transformer = Reference.parse(str(self.preprocess), files)
            if not hasattr(self._transformer.load()(), "transform"):
                raise ValueError(f"{self.preprocess} has no method transform")
        return self
