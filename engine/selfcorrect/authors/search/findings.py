"""What a search found. It depends on the clock, so a run keeps it in its journal."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from selfcorrect.core.edit import Edit

FORMAT = 1


@dataclass(frozen=True)
class Findings:
    options: tuple[tuple[Edit, ...], ...]
    """Changes that pass and that behave differently, the best first."""
    doubts: tuple[str, ...]
    tried: int
    seconds: float
    is_complete: bool
    """No edit was left untried."""

    def to_json(self) -> str:
        return TypeAdapter(Findings).dump_json(self).decode()

    @classmethod
    def from_json(cls, text: str) -> "Findings":
        return TypeAdapter(cls).validate_json(text)
