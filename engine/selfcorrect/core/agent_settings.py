"""Settings of the coding CLI that the operator drives."""

from selfcorrect.core.setting_types import Strict


class AgentSettings(Strict):
    pass
