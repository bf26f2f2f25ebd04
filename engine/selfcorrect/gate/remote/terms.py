"""What the user lets the gate do to a pull request."""

from collections.abc import Sequence
from dataclasses import dataclass

from selfcorrect.core.errors import UsageError
from selfcorrect.core.jules_settings import JulesSettings, MergeMethod
from selfcorrect.core.tree import Tree
from selfcorrect.gate.remote.errors import NeedsPerson
from selfcorrect.gate.remote.github import GitHub

# They say how the project is checked or who must review it, or they run with the repository's secrets.
PROTECTED = (
    "/.github/", "/.ci/", "/.circleci/", "/.buildkite/", "/.gitlab-ci.yml", "/.travis.yml", "/azure-pipelines.yml",
    "Jenkinsfile", "CODEOWNERS", "/.gitmodules", ".gitattributes", "/selfcorrect.toml",
)  # fmt: skip


@dataclass(frozen=True)
class Terms:
    method: MergeMethod | None
    """None leaves a pull request that passes unmerged."""
    comment: bool
    wait: float
    """Seconds for GitHub's own checks and reviews."""
    table: JulesSettings

    @property
    def publishes(self) -> bool:
        return self.comment or self.method is not None

    def protected_among(self, paths: Sequence[str]) -> list[str]:
        return list(Tree.of_empty(paths).matching((*PROTECTED, *self.table.protected)))


def merge_method(github: GitHub, branch: str, wanted: MergeMethod | None) -> MergeMethod:
    """The wanted one, or else the first that the repository and its rules allow."""
    repository, rules = github.repository(), github.rules(branch)
    if repository.archived or repository.disabled:
        raise NeedsPerson("repository", f"{github.repo} is archived or disabled, so nothing can be merged. Restore it.")
    if not repository.may_push and github.login:  # of an app, GitHub always says that it may not
        raise NeedsPerson("credentials", f"GITHUB_TOKEN may not write to {github.repo}. Use a token that may.")
    allowed = [method for method in repository.merge_methods if all(rule.allows(method) for rule in rules)]
    if not allowed or (wanted and wanted not in allowed):
        advice = f"Give --merge-method {' or '.join(allowed)}" if allowed else "Allow one in its settings"
        raise UsageError(f"{github.repo} does not allow {f'the method {wanted}' if wanted else 'any merge'}. {advice}.")
    return wanted or allowed[0]
