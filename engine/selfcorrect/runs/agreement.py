"""Chooses among drafts that pass thin checks, by how far they agree on inputs that the checks do not have."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from selfcorrect.core.proposal import Candidate
from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.languages.python import nearby_inputs
from selfcorrect.validator.contract import Contract

_MAX_THIN_CHECKS = 4
"""A function with more tests or example calls than this is not compared with other drafts."""
_GENERATED_CALLS = 100
_MAX_BEHAVIOUR_LENGTH = 200


@dataclass(frozen=True)
class Disagreement:
    """A call on which passing drafts differ."""

    call: str
    behaviours: tuple[str, ...]
    """Such as "returns 5" or "raises ValueError". The first is that of the chosen draft."""

    def __str__(self) -> str:
        chosen, *others = (truncate(each, _MAX_BEHAVIOUR_LENGTH) for each in self.behaviours)
        return (
            f"The checks leave {self.call} open: this code {chosen}, and another draft that passes "
            f"{' or '.join(others)}. Add an example to settle it."
        )


@dataclass
class PassingDrafts:
    """The passing drafts of one Python file, with what each does on generated calls."""

    path: str
    calls: list[str]
    sandboxes: SandboxManager
    drafts: list[Candidate] = field(default_factory=list)
    _behaviours: dict[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def if_checks_are_thin(
        cls, first: Candidate, contract: Contract, sandboxes: SandboxManager
    ) -> "PassingDrafts | None":
        """Return the set with its first draft, or None if the checks suffice or no inputs can be generated."""
        policy, base = contract.policy, contract.base
        path = next(iter(policy.planned_files), "")
        is_at_top = len(policy.components) == 1 and not policy.components[0].root
        new_passes = first.verdict.passing_ids - contract.baseline.passing_ids
        # What code returns could quote a private file.
        if not (path.endswith(".py") and is_at_top) or sandboxes.host.private_text:
            return None
        names = nearby_inputs.find_changed_functions(base.text(path), first.tree.text(path))
        examples = {name: nearby_inputs.find_literal_calls(base, policy.goal, name) for name in names}
        thin = {name: calls for name, calls in examples.items() if 0 < len(calls) <= _MAX_THIN_CHECKS}
        if len(new_passes) > _MAX_THIN_CHECKS * sum(map(bool, examples.values())):
            return None  # as with a table of cases
        calls = [call for name in thin for call in nearby_inputs.generate_calls(name, thin[name], _GENERATED_CALLS)]
        return cls(path, calls, sandboxes, [first]) if calls else None

    @property
    def has_majority(self) -> bool:
        """Whether another draft confirms the chosen one, and all that do are more than half."""
        if len(self.drafts) < 2:
            return False
        chosen = self.choose()
        alike = sum(self._confirms(other.tree, chosen.tree) for other in self.drafts)
        return alike > 1 and 2 * alike > len(self.drafts)

    def choose(self) -> Candidate:
        """Return the draft that differs least from the others. Of equals, that which fails least, or else the first."""
        if len(self.drafts) == 1:
            return self.drafts[0]

        def rank(draft: Candidate) -> tuple[int, int, int]:
            differences = sum(len(self._differences(draft.tree, other.tree)) for other in self.drafts)
            failures = len(self.calls) - sum(each.startswith("returns") for each in self._run(draft.tree).values())
            return len(draft.verdict.gaps), differences, failures

        return min(self.drafts, key=rank)

    def find_disagreement(self) -> Disagreement | None:
        """Return the shortest call on which the drafts differ, if possible one on which all return a value."""
        chosen = self.choose().tree
        others = [draft.tree for draft in self.drafts if draft.tree != chosen]
        differing = {call for other in others for call in self._differences(chosen, other)}
        found = [
            Disagreement(call, tuple(dict.fromkeys(filter(None, (self._run(t).get(call) for t in (chosen, *others))))))
            for call in self.calls
            if call in differing
        ]
        found = [each for each in found if len(each.behaviours) > 1]
        return min(found, key=lambda each: not all(b.startswith("returns") for b in each.behaviours), default=None)

    def where(self, call: str, behaviour: str) -> "PassingDrafts":
        """Return the set of those drafts in which `call` has `behaviour`. It may be empty."""
        return replace(self, drafts=[each for each in self.drafts if self._run(each.tree).get(call) == behaviour])

    def _confirms(self, other: Tree, chosen: Tree) -> bool:
        """Return whether `other` never returns another value than `chosen`.

        It may raise or hang on under half of the calls, since a generated input may be invalid.
        """
        differences = [self._run(other).get(call, "") for call in self._differences(chosen, other)]
        return 2 * len(differences) < len(self.calls) and not any(each.startswith("returns") for each in differences)

    def _differences(self, first: Tree, second: Tree) -> list[str]:
        if first == second:
            return []
        ours, theirs = self._run(first), self._run(second)
        return [call for call in self.calls if ours.get(call) != theirs.get(call)]

    def _run(self, tree: Tree) -> Mapping[str, str]:
        if tree.digest not in self._behaviours:
            self._behaviours[tree.digest] = nearby_inputs.run_calls(tree, self.path, self.calls, self.sandboxes)
        return self._behaviours[tree.digest]
