"""The keys under `ratings`."""

from pydantic import Field, field_validator

from testonce.config.base import Settings, Switchable

RUBRIC = {
    "relevance": "How fully and faithfully does it give what the source or request asks for?",
    "fluency": "How grammatical and natural is its language, whatever it says?",
    "coherence": "How well do its parts fit together, without gaps or contradictions?",
    "overall_quality": "Taking everything together, how good is it?",
}
_TAKEN = (
    *("code", "stage", "source", "reference", "output", "rater", "comment"),
    *("system", "row", "unit"),
)
"""The columns of a rating sheet beside its criteria, and those that its key adds."""


class SheetSettings(Switchable):
    items: int = Field(50, ge=1)
    """The most segments in a generation run's rating sheet. Each has a line for every system."""
    practice: int = Field(3, ge=0)
    """The lines that come first in the sheet, and whose ratings do not count."""
    rubric: dict[str, str] | None = Field(None, min_length=1)
    """Each criterion with its question. Default: relevance, fluency, coherence, overall quality."""

    @field_validator("rubric")
    @classmethod
    def _own_columns(cls, rubric: dict[str, str] | None) -> dict[str, str] | None:
        names = [*_TAKEN, "", *(name.strip().casefold() for name in rubric or ())]
        if len(set(names)) < len(names):
            raise ValueError(f"criteria need distinct names, other than {', '.join(_TAKEN)}")
        return rubric


class RatingsSettings(Settings):
    system: str | None = None
    """The column that says whose output was rated."""
    criterion: str | None = None
    """The column that says what was rated, such as fluency."""
    levels: list[str] = []
    """The allowed ratings, lowest first. Default: any; in a rating sheet, 1 to 5."""
    key: str | None = None
    """The key that was written with a rating sheet. `data.path` then names the filled sheets."""
    sheet: SheetSettings = SheetSettings()

    @field_validator("levels", mode="before")
    @classmethod
    def _as_text(cls, levels: object) -> object:
        if not isinstance(levels, list):
            return levels
        names = [str(level).strip() for level in levels]
        if len(names) == 1 or len({name.casefold() for name in names}) < len(names):
            raise ValueError("list two or more different ratings")
        return names
