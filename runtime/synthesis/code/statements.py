"""Writes what a task asks of the model: from its failing tests, or as an issue by a registered model."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from runtime.environments.code.patches import split_patch
from runtime.judges.asking import ask
from runtime.judges.client import Judge
from runtime.judges.evidence import Question
from runtime.judges.fitting import cut
from runtime.synthesis.funnel import Dropped

MOST_TESTS_NAMED = 5
LONGEST_TEST_NAME = 200
MODEL_SECONDS = 900
# A shorter line of a fix, such as `return None`, may turn up in an honest statement.
SHORTEST_QUOTE = 16
WRITE_ISSUE = """\
You write the issue that a user of this project would have filed before the change `fix` was made. Say what they did, \
what happened, and what they expected, with a short example if that helps. A programmer must be able to make the \
tests in `failing_tests` pass from your text and the repository alone, so give every new public name, message and \
value on which those tests depend. Say nothing of the cause or the cure: quote no line of the fix, do not point to \
the lines that it changes, and do not mention the tests."""
REVIEW = """\
An agent will be given `statement` and the repository, and will be graded by the tests in `failing_tests`. `fix` is \
one right solution, which the agent must not learn from the statement. Decide two things. `gives_away`: does the \
statement tell where in the code the fault lies, or how to write the fix, beyond the behaviour and the public names \
that are wanted? `is_enough`: would any solution that does just what the statement asks pass those tests, so that \
they demand no name, message or behaviour which it leaves out? Give your reasons first."""


class Issue(BaseModel):
    title: str = Field(min_length=1, max_length=200)
    body: str = Field(min_length=1, max_length=6000)


class Review(BaseModel):
    reasons: str
    gives_away: bool
    is_enough: bool


def list_tests(names: Sequence[str]) -> str:
    """Returns a sentence and a list that name the first few failing tests."""
    shown = [f"- {cut(name, LONGEST_TEST_NAME)}" for name in names[:MOST_TESTS_NAMED]]
    if len(names) > len(shown):
        return "\n".join([f"{len(names)} tests fail, and must pass. Among them are:", *shown])
    return "\n".join(
        ["This test fails, and must pass:" if len(names) == 1 else "These tests fail, and must pass:", *shown]
    )


async def write_issue(judge: Judge, patch: str, failing: Sequence[str], **context: str) -> str:
    """Has a model write an issue that a patch would close. Raises Dropped if it fails the checks.

    `context` is whatever else helps, such as the tests' code or the commit's message.
    """
    evidence: dict[str, object] = {"fix": patch, "failing_tests": list(failing), **context}

    def check(issue: Issue) -> str | None:
        line = quoted_line(f"{issue.title}\n{issue.body}", patch)
        return line and f"it quotes a line of the fix: {line}"

    issue = await ask(judge, Issue, WRITE_ISSUE, Question(evidence), MODEL_SECONDS, check=check)
    statement = f"{issue.title.strip()}\n\n{issue.body.strip()}"
    review = await review_statement(judge, statement, evidence)
    if review.gives_away:
        raise Dropped("The statement gives the fix away", f"{review.reasons}\n\n{statement}")
    return statement


async def review_statement(judge: Judge, statement: str, evidence: dict[str, object]) -> Review:
    """Has a model compare a statement with the fix and the tests. Raises Dropped if those demand more than it asks."""
    review = await ask(judge, Review, REVIEW, Question({"statement": statement, **evidence}), MODEL_SECONDS)
    if not review.is_enough:
        raise Dropped("The tests demand more than the statement asks", f"{review.reasons}\n\n{statement}")
    return review


def quoted_line(text: str, patch: str) -> str | None:
    """Returns a line that a patch adds and the text quotes, however it is spaced. A signature is no secret."""
    hunks = split_patch(patch)
    moved = {line for hunk in hunks for line in hunk.marked("-")}
    added = (line for hunk in hunks for line in hunk.marked("+") if line not in moved)
    telling = (line for line in added if not line.startswith(("def ", "async def ", "class ", "import ", "from ")))
    squeezed = "".join(text.split())
    return next((line for line in telling if len(line) >= SHORTEST_QUOTE and "".join(line.split()) in squeezed), None)
