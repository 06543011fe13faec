"""The work of a check job, which needs the model's tokenizer."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from runtime.jobs.check import CheckResult, RenderedPrompt
from runtime.jobs.context import JobContext
from runtime.launch.checking.command import check_spec
from runtime.launch.checking.standalone import OpenSpec
from runtime.rollout.lengths import first_prompt
from runtime.storage.home import home

# An image stands in a prompt as hundreds of one token. A longer run than this is counted, and not written out.
LONGEST_RUN = 16


async def check_and_render(job: JobContext) -> CheckResult:
    """Returns the findings of `rollhouse check`, and each source's first prompt on each of its harnesses."""
    # The job has unpacked its snapshot already, so the check takes that folder as it is.
    spec = job.spec.model_copy(update={"code": job.spec.code.model_copy(update={"hash": None})})
    prompts: list[RenderedPrompt] = []
    findings = await check_spec(
        spec, home() / "models", job.request.dataset_urls, on_open=lambda opened: prompts.extend(_render(opened))
    )
    return {"findings": [finding.model_dump() for finding in findings], "prompts": prompts}


def _render(opened: OpenSpec) -> Iterator[RenderedPrompt]:
    for source in opened.spec.sources:
        for task in opened.tasks[source.name].train[:1]:
            for harness in source.harnesses:
                loop = opened.host.loops.find(source.name, harness.name)
                if source.objective.kind == "documents":
                    documents = opened.host.documents
                    tokens = documents.tokens_of(documents.windows_of(task)[0])
                else:
                    tokens = first_prompt(loop, task, source.objective.runs_episodes)
                yield {
                    "source": source.name,
                    "harness": harness.name,
                    "task": task.id,
                    "text": _as_text(tokens, opened.host.tokenizer),
                    "tokens": len(tokens),
                }


def _as_text(tokens: list[int], tokenizer: Any) -> str:
    pieces = []
    waiting: list[int] = []
    for token, repeats in groupby(tokens):
        count = len(list(repeats))
        if count <= LONGEST_RUN:
            waiting += [token] * count
        else:
            pieces += [tokenizer.decode(waiting), f"[{tokenizer.decode([token])} × {count:,}]"]
            waiting = []
    return "".join([*pieces, tokenizer.decode(waiting)])
