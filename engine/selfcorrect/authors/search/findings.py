"""What a search found. It depends on the clock, so a run keeps it in its journal."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from selfcorrect.core.edit import Edit

FORMAT = 2


@dataclass(frozen=True)
class Findings:
    options: tuple[tuple[Edit, ...], ...]
    """Changes that pass and that behave differently, the best first."""
    doubts: tuple[str, ...]
    """Why the evidence for the best one is weak. Empty if it is strong."""
    tried: int
    seconds: float
    is_complete: bool
    """No edit was left untried."""
    advice: str = ""
    """What the user can do to settle the doubts."""
    rejection: str = ""
    """What the likeliest rejected edit would have broken."""

    def to_json(self) -> str:
        return TypeAdapter(Findings).dump_json(self).decode()

    @classmethod
    def from_json(cls, text: str) -> "Findings":
        return TypeAdapter(cls).validate_json(text)
