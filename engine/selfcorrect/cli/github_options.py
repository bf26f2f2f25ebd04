"""Flags for the `[jules]` table that `validate --repo` and `jules run` share."""

from selfcorrect.cli.options import flag

GITHUB = {
    "merge_method": flag("METHOD", "squash, merge or rebase. Default: the first allowed.", "squash", "merge", "rebase"),
    "merge_wait": flag("TIME", "How long to wait for GitHub's own checks and reviews."),
    "github_url": flag("URL", "The address of GitHub's API."),
    "git_url": flag("URL", "The repository's clone URL."),
}
