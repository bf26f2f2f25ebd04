"""Replies that cannot be used."""

from selfcorrect_prompts import render


class Refusal(Exception):
    """Its text goes both to the user and to the model, for the next try."""

    def __init__(self, reason: str, **facts: object) -> None:
        super().__init__(render("refusals", reason=reason, **facts))
        self.reason = reason
