"""The keys under `analyses`."""

from testonce.config.base import Settings
from testonce.config.llm import LlmSettings
from testonce.config.probing import ExplanationSettings, RobustnessSettings, ShiftSettings
from testonce.config.slicing import ErrorSettings, SliceSettings, SubgroupSettings


class AnalysesSettings(Settings):
    subgroups: SubgroupSettings = SubgroupSettings()
    slices: SliceSettings = SliceSettings()
    errors: ErrorSettings = ErrorSettings()
    robustness: RobustnessSettings = RobustnessSettings()
    shift: ShiftSettings = ShiftSettings()
    explanations: ExplanationSettings = ExplanationSettings()
    llm: LlmSettings = LlmSettings()
