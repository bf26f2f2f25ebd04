"""Whether a merge may go in: it brings no new failure, and the base's tests still hold."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from selfcorrect.core.events import Emit
from selfcorrect.core.result import Result
from selfcorrect.core.text import plural
from selfcorrect.core.verdict import Evidence, Finding, Verdict, Violation, listed, satisfies, strongest
from selfcorrect.gate import failures, scope
from selfcorrect.gate.merging import Merge
from selfcorrect.gate.runs import Runs, run_checks
from selfcorrect.gate.succession import Succession
from selfcorrect.validator import Bench, Policy
from selfcorrect.validator.dependencies import Admission, added_packages
from selfcorrect.validator.gaps import change_gaps, changes_behind, excluded_files
from selfcorrect.validator.inline_tests import altered_inline_tests
from selfcorrect.validator.toolchains.fitted import FITTED_CODE

Judge = Callable[[Merge], Result]

_LOST_TESTS = ("skipped-test", "missing-test")


def judge(
    merge: Merge, policy: Policy, bench: Bench, emit: Emit, *, allow_test_changes: bool = False, request: str = ""
) -> Result:
    """`policy` is the base's. `request` is what the user asked the branch's author for, if that is known."""
    before, after = merge.before.tree, merge.after.tree
    refusals = Admission(before, policy.settings, f"{policy.goal}\n\n{request}", trusts_locks=True).refusals(after)
    runs = Verdict(findings=tuple(refusals)) if refusals else run_checks(merge, policy, bench, emit)
    result = Result.of(runs) if isinstance(runs, Verdict) else _weigh(merge, runs, allow_test_changes)
    result = replace(result, new_packages=added_packages(before, after))
    notes = (*result.notes, *scope.blind_spots(merge))
    return replace(result, base=merge.base, head=merge.head, merged_tree=merge.tree_id, notes=notes)


def _weigh(merge: Merge, runs: Runs, allow_test_changes: bool) -> Result:
    own, succession = runs.merged.baseline, Succession(runs.base, runs.merged)
    new, old = failures.split(own.findings, runs.base.baseline, succession.former_ids)
    hiding = _hiding_changes(merge, runs, old)
    new, old = [*new, *hiding.values()], [found for found in old if found not in hiding]
    changes = dict(succession.violations(runs.held))
    # A test that goes missing while no test file changes was lost through the code, and no flag allows that.
    by_edit, by_code = (changes.values(), ()) if succession.edited else ((), changes.values())
    allowable = [*by_edit, *_lost_scripts(runs), *scope.settings_change(merge)]
    # The validator's own word on lost tests knows nothing of moves.
    evasions = (each for each in (*own.violations, *runs.held.violations) if each.kind not in _LOST_TESTS)
    firm = [*dict.fromkeys(evasions), *by_code, *scope.broken_settings(merge), *scope.external_changes(merge)]
    firm += _fitted_to_new_checks(merge, runs)
    excused, refused = (allowable, []) if allow_test_changes else ([], allowable)

    new += _unsound(merge, runs, known=new)
    evidence = strongest(case.origin for case in own.cases if case.outcome == "passed")
    verdict = Verdict(own.cases, tuple(new or _too_little(runs, old, evidence)), (*firm, *refused), evidence, own.unmet)
    verdict = _with_gaps(verdict, merge, runs)
    return replace(
        Result.of(verdict),
        message=_message(verdict, old, refused),
        preexisting_failures=tuple(dict.fromkeys(map(failures.label, old))),
        dropped_tests=tuple(test for test, change in changes.items() if change.kind != "weakened-test"),
        rewritten_tests=tuple(test for test, change in changes.items() if change.kind == "weakened-test"),
        notes=(f"--allow-test-changes let {plural(len(excused), 'change')} through.",) if excused else (),
    )


def _fitted_to_new_checks(merge: Merge, runs: Runs) -> list[Violation]:
    """The run under the base's checks cannot see code that is fitted to the branch's own."""
    policy = runs.merged.policy
    found = policy.toolchain.evasions(merge.before.tree, merge.after.tree, policy.goal)
    return [each for each in found if each.kind == FITTED_CODE]


def _hiding_changes(merge: Merge, runs: Runs, old: list[Finding]) -> dict[Finding, Finding]:
    """Old failures that are not excused, each with a hint: test files that do not load, and import changed code."""
    hiding = {}
    for found in old:
        place = found.test or found.file or ""
        if changed := changes_behind(place, merge.before.tree, merge.after.tree, runs.merged.policy):
            hint = f"It does not load on the base either, so it cannot judge the change to {listed(changed)}."
            hiding[found] = replace(found, hint=f"{hint} Repair it first, or list it in `exclude` on the base.")
    return hiding


def _with_gaps(verdict: Verdict, merge: Merge, runs: Runs) -> Verdict:
    """The merge's own run knows which tests did not run, but not what the branch changed."""
    before, after, policy = merge.before.tree, merge.after.tree, runs.merged.policy
    unjudged = (*change_gaps(before, after, policy, verdict.cases), *scope.withheld_changes(merge, policy))
    gaps = tuple(dict.fromkeys((*runs.merged.baseline.gaps, *unjudged)))
    return replace(verdict, gaps=gaps, excluded=excluded_files(before, after, policy))


def _unsound(merge: Merge, runs: Runs, known: list[Finding]) -> list[Finding]:
    """What only a run against the base can see: changed code that does not load, and scripts that broke."""
    changed = set(merge.after.tree.changes_from(merge.before.tree)).difference(runs.base.frozen, runs.merged.frozen)
    # An error in a file whose inline tests were put back is those tests'. The merge's own run compiles the rest.
    changed -= set(altered_inline_tests(merge.before.tree, merge.after.tree))
    said = {(found.file, found.message) for found in (*known, *runs.merged.baseline.findings)}
    new, _ = failures.split(runs.held.findings, runs.base.baseline, {})
    unseen = (found for found in new if (found.file, found.message) not in said)
    return [found for found in unseen if found.test in runs.scripts or (not found.test and found.file in changed)]


def _lost_scripts(runs: Runs) -> Iterator[Violation]:
    ran = {case.id for case in runs.held.cases}
    for test in runs.scripts:
        if test not in ran:
            path = test.partition("::")[0]
            yield Violation("lost-script", f"{path} runs on the base, but the merge no longer has it.", path)


def _too_little(runs: Runs, old: list[Finding], evidence: Evidence | None) -> Iterator[Finding]:
    """Why a run with no new failure still shows too little. The validator asks only where nothing fails."""
    required = runs.base.policy.settings.require_evidence
    if old and (unreached := failures.unreached(runs.merged)):
        hint = f"It fails on the base too, but it keeps {plural(len(unreached), 'test')} from running: mend it first."
        yield replace(old[0], hint=hint)
    elif evidence is None:
        yield Finding("no-tests", "no check passes, on the base or on the merge, so nothing speaks for the branch")
    elif evidence == "ran-only" and any(each.origin != "ran-only" for each in runs.base.expected.values()):
        yield Finding("no-tests", "the base has tests, and on the merge none passes")
    elif not satisfies(evidence, required):
        yield Finding("no-tests", f"the best evidence is {evidence}, and --require-evidence asks for {required}")


def _message(verdict: Verdict, old: list[Finding], allowable: list[Violation]) -> str:
    parts = [verdict.summary, *(verdict.gaps if verdict.passed else ())]
    if old:
        parts.append(f"The base has {plural(len(old), 'failure')} that the merge has too.")
    if allowable:
        parts.append("If the changes to tests or settings are meant, pass --allow-test-changes.")
    return " ".join(parts)
