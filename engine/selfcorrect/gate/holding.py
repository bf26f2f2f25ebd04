"""The merged code under the base's tests."""

from selfcorrect.core.config import project_table
from selfcorrect.core.tree import Tree, parents
from selfcorrect.validator import Policy
from selfcorrect.validator.inline_tests import with_inline_tests_of
from selfcorrect_sandboxes import File


def with_tests_of(base: Tree, merged: Tree, policy: Policy) -> Tree:
    """Everything that has a say in what passing means is as the base has it, and all else as the merge has it."""
    # Twice, because the base's configuration, once it is back, may count other files as tests than the branch's.
    return with_inline_tests_of(base, _restored(base, _restored(base, merged, policy), policy))


def _restored(base: Tree, tree: Tree, policy: Policy) -> Tree:
    before, after = policy.frozen(base), policy.frozen(tree)

    def is_put_back(path: str) -> bool:
        if path == "pyproject.toml" and project_table(base.text(path)) != project_table(tree.text(path)):
            return True
        # Otherwise a branch could declare its code a test, and have the base's code judged in its place.
        was_code = path in base and path not in before and isinstance(after.get(path), File)
        return before.get(path) != after.get(path) and not was_code

    paths = list(filter(is_put_back, tree.changes_from(base)))
    old = Tree({path: base[path] for path in paths if path in base})
    in_the_way = (path for path in tree if path in old.folders or any(folder in old for folder in parents(path)))
    return tree.without([*paths, *in_the_way]).with_files(old)
