from tests.support.operator_fixture import operator  # noqa: F401
