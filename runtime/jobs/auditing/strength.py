"""Finds weak tests with no model: they pass a damaged reference patch, or one of the task's wrong solutions."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from random import Random

from runtime.environments.code.changes import Protection
from runtime.environments.code.environment import HOOKS, TESTS
from runtime.environments.code.patches import Hunk, is_patch, join_patch, split_patch
from runtime.environments.protocol import Environment
from runtime.jobs.auditing.findings import TaskRecord, Unchecked
from runtime.jobs.auditing.testing import DoesNotApply, run_once, solution_of, wrong_solutions
from runtime.tasks.task import Task

SOURCE_FILE = re.compile(r"\.(?:py|[cm]?[jt]sx?|go|rs|java|kt|scala|swift|c|cc|cpp|h|hpp|cs|rb|php|sh|jl|lua)$")
NOT_GRADED = Protection([], [*TESTS, *HOOKS, "/docs", "/doc", "/examples"], [])
# Strings and comments. Quotes that are not closed in the hunk run to its end.
PROSE = re.compile(
    r'""".*?(?:"""|\Z)|\'\'\'.*?(?:\'\'\'|\Z)|/\*.*?(?:\*/|\Z)'
    r'|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])*\'|(?:#|//)[^\n]*',
    re.DOTALL,
)
# Each turns a meaning round. Shifting a boundary, as from < to <=, too often changes nothing.
PAIRS = [
    (" == ", " != "), (" === ", " !== "), (" < ", " >= "), (" > ", " <= "), (" + ", " - "), (" += ", " -= "),
    (" and ", " or "), (" && ", " || "), ("True", "False"), ("true", "false"), ("min(", "max("),
]  # fmt: skip
SWAPS = dict(PAIRS) | {new: old for old, new in PAIRS} | {" * ": " + "}
SWAPPED = re.compile("|".join(rf"\b{re.escape(old)}" if old[0] != " " else re.escape(old) for old in SWAPS))
CONDITION = re.compile(r"^\+\s*(?:el)?if (.+):\s*$")


@dataclass(frozen=True)
class Mutant:
    """A damaged copy of a reference patch, with what to report if the tests still pass it."""

    summary: str
    evidence: str
    patch: str


async def check_strength(environment: Environment, task: Task, record: TaskRecord, most: int) -> None:
    """Does `try_mutants` and `try_wrong_solutions` for a task whose tests have come through the reruns."""
    if not is_patch(solution_of(environment, task) or "") and not wrong_solutions(task):
        raise Unchecked("it has no reference patch")
    if "stability" not in record.checked or record.has("flaky", "broken", "ungraded", "passes-untouched"):
        raise Unchecked("its tests did not come through the reruns")
    await try_mutants(environment, task, record, most)
    await try_wrong_solutions(environment, task, record)


async def try_wrong_solutions(environment: Environment, task: Task, record: TaskRecord) -> None:
    """Grades each solution that the task says must fail, and records those that pass."""
    for name, steps in wrong_solutions(task).items():
        outcome = await run_once(environment, task, steps)
        if outcome.passed is None:
            raise Unchecked(f"it could not be graded: {outcome.output}")
        if outcome.passed:
            evidence = f"{json.dumps(steps.as_cell(), ensure_ascii=False)}\n\n{outcome.output}"
            record.add("weak-tests", f"The wrong solution '{name}' passes.", evidence)


async def try_mutants(environment: Environment, task: Task, record: TaskRecord, most: int) -> None:
    """Runs the tests on up to `most` mutants of the reference patch, and records the first that passes."""
    for mutant in mutants_of(solution_of(environment, task) or "")[:most]:
        # One that leaves out a hunk on which another stands is no test of anything.
        with suppress(DoesNotApply):
            outcome = await run_once(environment, task, mutant.patch)
            if outcome.passed is None:
                raise Unchecked(f"it could not be graded: {outcome.output}")
            if outcome.passed:
                record.add("weak-tests", mutant.summary, mutant.evidence)
                return


def mutants_of(patch: str) -> list[Mutant]:
    """Returns a patch's mutants: cuts and mutations by turns, in an order that is the same each time."""
    hunks = split_patch(patch)
    graded = [n for n, hunk in enumerate(hunks) if SOURCE_FILE.search(hunk.path) and not NOT_GRADED.covers(hunk.path)]
    places = [n for n in graded if _code(hunks[n], "+") != _code(hunks[n], "-")]
    cuts = [_without(hunks, n) for n in places] if len(places) > 1 else []
    mutations = [mutant for n in places for mutant in _mutations(hunks, n)]
    for some in (cuts, mutations):
        Random(patch).shuffle(some)
    return list(filter(None, chain.from_iterable(zip_longest(cuts, mutations))))


def _code(hunk: Hunk, sign: str) -> list[str]:
    """Returns the words on one side of a hunk, without comments and docstrings."""
    side = "\n".join(line[1:] for line in hunk.lines[1:] if line[:1] in (sign, " "))
    return PROSE.sub(lambda found: "" if found[0].startswith(("#", "/", '"""', "'''")) else found[0], side).split()


def _without(hunks: list[Hunk], n: int) -> Mutant:
    summary = f"The tests pass without one part of the patch to {hunks[n].path}."
    return Mutant(summary, "\n".join(hunks[n].lines), join_patch(hunks[:n] + hunks[n + 1 :]))


def _mutations(hunks: list[Hunk], n: int) -> Iterator[Mutant]:
    lines = hunks[n].lines
    new_side = "\n".join("" if line.startswith(("-", "@")) else line for line in lines)
    masked = PROSE.sub(lambda found: re.sub(r"[^\n]", "\0", found[0]), new_side).split("\n")
    for place, code in enumerate(masked):
        changes = [(found.span(), SWAPS[found[0]]) for found in SWAPPED.finditer(code, 1) if code.startswith("+")]
        changes += [(found.span(1), "False") for found in CONDITION.finditer(code)]
        for (start, end), new in changes:
            line = lines[place][:start] + new + lines[place][end:]
            mutated = replace(hunks[n], lines=(*lines[:place], line, *lines[place + 1 :]))
            evidence = f"The reference has:\n{lines[place][1:]}\nThis passes too:\n{line[1:]}"
            summary = f"The tests pass with a fault put into {mutated.path}."
            yield Mutant(summary, evidence, join_patch([*hunks[:n], mutated, *hunks[n + 1 :]]))
