"""The replay's section of `params.yaml`."""

from qklab.study.config.section import StudySection


class ReplaySettings(StudySection):
    pass
