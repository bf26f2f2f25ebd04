"""What is read from GitHub's answers. All else in them is ignored."""

from pydantic import AliasPath, BaseModel, Field

from selfcorrect.core.jules_settings import MergeMethod


class Repository(BaseModel):
    default_branch: str
    archived: bool = False
    disabled: bool = False
    may_push: bool = Field(True, validation_alias=AliasPath("permissions", "push"))
    # Shown only to a token that may write, so their absence says nothing.
    allow_squash_merge: bool | None = None
    allow_merge_commit: bool | None = None
    allow_rebase_merge: bool | None = None

    @property
    def merge_methods(self) -> list[MergeMethod]:
        allowed: dict[MergeMethod, bool | None] = {
            "squash": self.allow_squash_merge,
            "merge": self.allow_merge_commit,
            "rebase": self.allow_rebase_merge,
        }
        return [method for method, is_allowed in allowed.items() if is_allowed is not False]


class Rule(BaseModel):
    type: str
    reviews: int = Field(0, validation_alias=AliasPath("parameters", "required_approving_review_count"))
    merge_methods: list[str] | None = Field(None, validation_alias=AliasPath("parameters", "allowed_merge_methods"))

    def allows(self, method: MergeMethod) -> bool:
        is_ruled_out = self.type == "required_linear_history" and method == "merge"
        return not is_ruled_out and (not self.merge_methods or method in self.merge_methods)


class Pull(BaseModel):
    number: int
    state: str
    node_id: str = ""
    draft: bool = False
    merged: bool = False
    mergeable: bool | None = None
    mergeable_state: str = "unknown"
    merge_commit_sha: str | None = None
    head: str = Field(validation_alias=AliasPath("head", "sha"), pattern=r"^[0-9a-f]{40,64}$")
    branch: str = Field("", validation_alias=AliasPath("head", "ref"))
    head_repo: str = Field("", validation_alias=AliasPath("head", "repo", "full_name"))
    base: str = Field(validation_alias=AliasPath("base", "ref"))

    @property
    def is_open(self) -> bool:
        return self.state == "open"

    def is_from(self, repo: str) -> bool:
        return self.head_repo.lower() == repo.lower()


class Comment(BaseModel):
    id: int
    body: str | None = None
    author: str = Field("", validation_alias=AliasPath("user", "login"))


class Pointer(BaseModel):
    """A ref, with its commit, or a commit, with its tree."""

    commit: str = Field("", validation_alias=AliasPath("object", "sha"))
    tree: str = Field("", validation_alias=AliasPath("tree", "sha"))
