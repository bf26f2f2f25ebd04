from tests.support.dependency_fixtures import make_request, make_tree  # noqa: F401
