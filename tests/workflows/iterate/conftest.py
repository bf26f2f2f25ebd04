from tests.support.world_fixture import world  # noqa: F401
