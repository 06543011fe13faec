"""Does what `rollhouse check` does, and renders the first prompts. The new-run form shows both."""

from pkgutil import resolve_name
from typing import Any, Literal, TypedDict

from runtime.jobs.context import JobContext
from runtime.jobs.kinds import JobKind
from runtime.jobs.request import JobOptions


class CheckOptions(JobOptions):
    """The settings of a check. It has none of its own."""

    kind: Literal["check"] = "check"


class RenderedPrompt(TypedDict):
    """A source's first task, as the model is given it on one harness."""

    source: str
    harness: str
    task: str
    text: str
    tokens: int


class CheckResult(TypedDict):
    """The findings, each a dump of a `CheckFinding`, and the prompts if the check got as far as the tokenizer."""

    findings: list[dict[str, Any]]
    prompts: list[RenderedPrompt]


async def run(job: JobContext, options: CheckOptions) -> CheckResult:
    """Checks the job's spec without loading any weights."""
    job.report("Reading the tokenizer and trying the grader", 0, 0)
    # By path, because it loads transformers, and the server imports every kind of job for its types.
    return await resolve_name("runtime.jobs.checking:check_and_render")(job)


KIND = JobKind(title="Check", options=CheckOptions, run=run, pool="check", is_short_lived=True, may_sample=False)
