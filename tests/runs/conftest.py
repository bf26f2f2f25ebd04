from tests.support.command_fixture import command  # noqa: F401
