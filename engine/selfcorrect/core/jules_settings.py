"""The `[jules]` table of the user's settings."""

from selfcorrect.core.setting_types import Strict


class JulesSettings(Strict):
    pass
