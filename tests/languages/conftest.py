from tests.support.dependency_fixtures import backend, index, make_request, make_tree  # noqa: F401
