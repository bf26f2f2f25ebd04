"""Checks that hold for any language."""

from selfcorrect.core.settings import Settings
from selfcorrect.validator.check import Check
from selfcorrect.validator.toolchains.base import Origin, Toolchain


def command_suite(settings: Settings, toolchain: Toolchain, origin: Origin) -> Check | None:
    return None


def configured(settings: Settings, toolchain: Toolchain) -> list[Check]:
    return []


def in_prompt(goal: str, settings: Settings, toolchain: Toolchain) -> list[Check]:
    return []
