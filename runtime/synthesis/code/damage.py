"""The three routes that damage working code: `planted` bugs, `removed` bodies, and several of those `joined`."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations, zip_longest
from random import Random
from typing import TypeVar

from runtime.judges.fitting import cut
from runtime.synthesis.code.drafts import Draft, Measured
from runtime.synthesis.code.language import Edit, Function, apply_edits
from runtime.synthesis.code.snapshots import Snapshot, patch_between
from runtime.synthesis.code.statements import list_tests, write_issue
from runtime.synthesis.code.suite import files_of
from runtime.synthesis.code.workshop import Workshop
from runtime.synthesis.funnel import Candidate, Funnel

T = TypeVar("T")
# More would be near copies of each other.
MOST_BUGS_IN_A_FUNCTION = 6
# Tasks that are joined must stay on one side of the split, so each function is joined only with the same few others.
JOINED_FUNCTIONS = 3
LONGEST_HEADING = 1500


@dataclass(frozen=True)
class Damage:
    """One edit of one function."""

    function: Function
    edit: Edit

    @property
    def identity(self) -> tuple[str, int, int, bytes]:
        return self.function.path, self.edit.start, self.edit.end, self.edit.text


class DamageRoutes:
    """Lists the candidates of each route, in an order that depends only on the seed."""

    def __init__(self, workshop: Workshop, funnel: Funnel) -> None:
        self._workshop = workshop
        self._project = workshop.project
        self._funnel = funnel
        # That of each candidate which has been listed, by its id.
        self._damage: dict[str, Damage] = {}

    def planted(self) -> Iterator[Candidate]:
        """Yields a bug in each function, then a second one in each, and so on."""
        by_function = [
            [Damage(function, bug) for bug in self._shuffled(function.bugs, function.key)[:MOST_BUGS_IN_A_FUNCTION]]
            for function in self._shuffled(self._tested, "planted")
        ]
        for damages in zip_longest(*by_function):
            for damage in filter(None, damages):
                yield self._single("planted", damage, self._describe_bug)

    def removed(self) -> Iterator[Candidate]:
        """Yields the removal of each function's body. Those with documentation come first."""
        for function in sorted(self._shuffled(self._tested, "removed"), key=lambda each: not each.is_documented):
            if function.removal:
                yield self._single("removed", Damage(function, function.removal), self._describe_removal)

    def joined(self) -> Iterator[Candidate]:
        """Yields joins of the tasks that the other two routes have kept so far, the longest first."""
        by_function: dict[str, str] = {}
        for outcome in self._funnel.outcomes.values():
            if outcome.kept and outcome.id in self._damage:
                by_function.setdefault(self._damage[outcome.id].function.full_name, outcome.id)
        ids = list(by_function.values())
        clusters = [ids[start : start + JOINED_FUNCTIONS] for start in range(0, len(ids), JOINED_FUNCTIONS)]
        for size in range(JOINED_FUNCTIONS, 1, -1):
            for parts in (parts for cluster in clusters for parts in combinations(cluster, size)):
                yield self._workshop.candidate("joined", parts, partial(self._join, parts))

    @cached_property
    def _tested(self) -> list[Function]:
        return list(filter(self._workshop.suite.is_run, self._project.functions))

    def _shuffled(self, items: Sequence[T], purpose: str) -> list[T]:
        return Random(f"{self._project.options.seed} {purpose}").sample(items, len(items))

    def _single(self, route: str, damage: Damage, describe: Callable[[Damage, Measured], Awaitable[str]]) -> Candidate:
        async def propose() -> Draft:
            return self._draft([damage], partial(describe, damage))

        candidate = self._workshop.candidate(route, damage.identity, propose)
        self._damage[candidate.id] = damage
        return candidate

    async def _join(self, parts: Sequence[str]) -> Draft:
        async def describe(measured: Measured) -> str:
            kept = (self._funnel.outcomes[part].kept or {} for part in parts)
            sections = (f"## Part {number}\n\n{made['description']}" for number, made in enumerate(kept, 1))
            return "\n\n".join([f"This task has {len(parts)} parts, and all of them must be done.", *sections])

        draft = self._draft([self._damage[part] for part in parts], describe)
        return replace(draft, origin=draft.origin | {"tasks": list(parts)})

    def _draft(self, damages: list[Damage], describe: Callable[[Measured], Awaitable[str]]) -> Draft:
        sound, damaged = self._project.files, self._damaged(damages)
        functions = [damage.function for damage in damages]
        names = [function.full_name for function in functions]
        return Draft(
            files=sound,
            setup_patch=patch_between(sound, damaged),
            patch=patch_between(damaged, sound),
            test_files=self._workshop.suite.files_running(functions),
            describe=describe,
            origin={"functions": names, "edits": [damage.edit.name for damage in damages]},
            subjects=names,
        )

    def _damaged(self, damages: list[Damage]) -> Snapshot:
        files = dict(self._project.files)
        for path in {damage.function.path for damage in damages}:
            edits = (damage.edit for damage in damages if damage.function.path == path)
            files[path] = replace(files[path], content=apply_edits(files[path].content, edits))
        return files

    async def _describe_bug(self, damage: Damage, measured: Measured) -> str:
        if not (judge := self._workshop.judge):
            return f"The code has a bug. Find it and fix it.\n\n{list_tests(measured.fail_to_pass)}"
        files = self._project.files
        paths = sorted(files_of(measured.fail_to_pass) & files.keys())
        return await write_issue(
            judge,
            patch_between(self._damaged([damage]), files),
            measured.fail_to_pass,
            fixed_function=damage.function.text.decode(),
            tests="\n".join(files[path].content.decode(errors="replace") for path in paths),
        )

    async def _describe_removal(self, damage: Damage, measured: Measured) -> str:
        function = damage.function
        return (
            f"Write the body of `{function.name}` in `{function.path}`, which is now a stub. "
            f"Its {'documentation' if function.is_documented else 'signature'} and its callers say what it must do.\n\n"
            f"````{self._project.language.name}\n{cut(function.heading, LONGEST_HEADING)}\n````\n\n"
            f"{list_tests(measured.fail_to_pass)}"
        )
