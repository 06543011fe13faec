"""Reads from a test runner's output how each test ended, and how many ran."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from runtime.patterns import Pattern

Status = Literal["passed", "failed", "skipped"]
PYTEST: dict[str, Status] = {
    "PASSED": "passed", "XFAIL": "passed", "FAILED": "failed", "ERROR": "failed", "SKIPPED": "skipped",
}  # fmt: skip
# As unittest and cargo put it, after three dots.
AFTER_DOTS: dict[str, Status] = {
    "ok": "passed", "OK": "passed", "FAIL": "failed", "FAILED": "failed", "ERROR": "failed", "skipped": "skipped",
    "ignored": "skipped",
}  # fmt: skip
GO: dict[str, Status] = {"PASS:": "passed", "FAIL:": "failed", "SKIP:": "skipped"}
SYMPY: dict[str, Status] = {"ok": "passed", "F": "failed", "E": "failed"}
# The start of a test's name, whose path may have spaces. A line of a captured log has a colon before any such name.
PYTEST_FILE = r"(?:\S+|[^:]+\.py)::"
LISTED_PYTEST = Pattern(rf"\w+ +{PYTEST_FILE}")
VERBOSE_PYTEST = Pattern(rf"({PYTEST_FILE}.+?) +(PASSED|XFAIL|FAILED|ERROR|SKIPPED)\b")
TAP = Pattern(r"(ok|not ok) \d+ (?:- )?([^#]*[^#\s])")

PYTEST_SUMMARY = Pattern(r"(?m)^=* ?((?:\d+ \w+, )*\d+ \w+) in \d")
UNITTEST_SUMMARY = Pattern(r"(?m)^Ran (\d{1,9}) tests? in \S+\s+(?:OK|FAILED)(?: \((.*)\))?")
# Of jest, vitest, cargo, mocha and go.
OTHER_SUMMARY = Pattern(r"(?m)^ *Tests:? +\d+ \w|^test result: |^ +\d+ (?:passing|failing)|^(?:ok|FAIL) *\t\S+")
COUNT = Pattern(r"(\d{1,9}) (\w+)")
UNITTEST_SKIPS = Pattern(r"skipped=(\d{1,9})")


def read_statuses(output: str) -> dict[str, Status]:
    """Returns how each test ended, by its name. It is empty if the runner does not list its tests.

    A failure stands, whatever is printed later: a teardown may fail, and the model's code can print too.
    """
    statuses: dict[str, Status] = {}
    for spaced_name, status in _verdicts(_without_colours(output)):
        name = " ".join(spaced_name.split())
        if statuses.get(name) != "failed":
            statuses[name] = status
    return statuses


def read_results(output: str) -> dict[str, bool]:
    """Returns whether each test that was not skipped passed, by its name."""
    return {name: status == "passed" for name, status in read_statuses(output).items() if status != "skipped"}


@dataclass(frozen=True)
class Summary:
    """The line with which a runner ends. Only pytest's and unittest's numbers are read."""

    # Those that passed or failed.
    decided: int = 0
    skipped: int = 0


def read_summary(output: str) -> Summary | None:
    """Returns the last summary of a well-known runner, or None if no runner got as far as one."""
    plain = _without_colours(output)
    if found := PYTEST_SUMMARY.last(plain):
        counts = {count[2]: int(count[1]) for count in COUNT.finditer(found[1][-500:])}
        decided = sum(counts.get(word, 0) for word in ("passed", "failed"))
        return Summary(decided, sum(counts.get(word, 0) for word in ("skipped", "xfailed")))
    if found := UNITTEST_SUMMARY.last(plain):
        skipped = int(skips[1]) if (skips := UNITTEST_SKIPS.search(found[2])) else 0
        return Summary(int(found[1]) - skipped, skipped)
    return Summary() if OTHER_SUMMARY.search(plain) else None


def _verdicts(output: str) -> Iterator[tuple[str, Status]]:
    # A test of unittest's that has printed something has its verdict on a later line.
    unfinished = None
    for line in map(str.strip, output.split("\n")):
        name, dots, ending = line.rpartition(" ... ")
        status = AFTER_DOTS.get(ending.lstrip().partition(" ")[0].rstrip(","))
        if dots and status:
            unfinished = None
            yield name.removeprefix("test ") if name.count(" ") == 1 else name, status
        elif dots:
            unfinished = line.partition(" ... ")[0]
        elif unfinished and line in AFTER_DOTS:
            yield unfinished, AFTER_DOTS[line]
            unfinished = None
        elif verdict := _verdict_on(line):
            yield verdict


def _verdict_on(line: str) -> tuple[str, Status] | None:
    """Reads a line of pytest, go, SymPy or TAP."""
    match line.split(maxsplit=3):
        case [word, _, *_] if word in PYTEST and LISTED_PYTEST.match(line.partition(" - ")[0]):
            rest = line.removeprefix(word)
            return rest if word == "PASSED" else rest.partition(" - ")[0], PYTEST[word]
        case [_, _, *_] if "::" in line and (found := VERBOSE_PYTEST.match(line)):
            return found[1], PYTEST[found[2]]
        case ["---", word, test, *_] if word in GO:
            return test, GO[word]
        case [test, *_] if test.startswith("test_") and (word := line.rpartition(" ")[2]) in SYMPY:
            return test, SYMPY[word]
        case ["ok" | "not", *_] if found := TAP.match(line):
            return found[2], "passed" if found[1] == "ok" else "failed"
    return None


def _without_colours(output: str) -> str:
    first, *coloured = output.split("\x1b[")
    return first + "".join(piece.lstrip("0123456789;").removeprefix("m") for piece in coloured)
