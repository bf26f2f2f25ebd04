from tests.support.dependency_fixtures import make_tree  # noqa: F401
