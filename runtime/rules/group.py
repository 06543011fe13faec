"""Runs graders on a finished group, so that none can stop training."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from runtime.environments.protocol import Environment
from runtime.judges.attachments import Files, files_of_sequences
from runtime.judges.errors import failed_finding
from runtime.judges.usage import charging
from runtime.spec.penalties import Binding, EarlyStop, Fail, Grader
from runtime.trajectory import Changes, Finding, Sample, Sequence


@dataclass(frozen=True)
class FinishedGroup:
    """What a grader is given: a sample's Sequences, and the environment that they ran in."""

    sample: Sample
    sequences: list[Sequence]
    environment: Environment

    @property
    def valid(self) -> list[int]:
        """The positions of the Sequences that could be graded."""
        return [n for n, sequence in enumerate(self.sequences) if sequence.reward.value is not None]

    @property
    def passes(self) -> list[int]:
        """The positions of the Sequences that passed, less those that an active penalty has failed."""
        bindings = (b for b in self.sample.bindings if b.mode == "active" and isinstance(b.strategy, Fail | EarlyStop))
        keys = [binding.rule.key for binding in bindings if binding.rule]

        def is_failed(sequence: Sequence) -> bool:
            return any(sequence.findings.get(key, Finding()).hits for key in keys)

        return [n for n, sequence in enumerate(self.sequences) if sequence.reward.passed and not is_failed(sequence)]

    @property
    def prompt(self) -> str:
        """The task's messages as one text."""
        return "\n\n".join(message["content"] for message in self.sample.task.messages)

    @property
    def media(self) -> Files:
        """The images and audio of the Sequences that could be graded, for a judge's `Question`."""
        return files_of_sequences(self.sequences[n] for n in self.valid)

    def changes(self, n: int) -> Changes:
        """Returns the files that a Sequence changed. Raises LookupError if they were not kept."""
        changes = self.sequences[n].changes
        if changes is None:
            raise LookupError("it was sampled while no grader was on, so its files were not kept")
        return changes


def graders_of(bindings: Iterable[Binding]) -> list[Grader]:
    """Returns the graders among the bindings' rules, each once."""
    return list({b.rule.key: b.rule for b in bindings if isinstance(b.rule, Grader)}.values())


async def grade_group(group: FinishedGroup) -> None:
    """Adds to each Sequence the findings of those graders that have not seen it yet."""
    first = group.sequences[0]
    graders = [grader for grader in graders_of(group.sample.bindings) if grader.key not in first.findings]
    with charging(first.judge_usage):
        results = await asyncio.gather(*(_grade(grader, group) for grader in graders))
    for grader, findings in zip(graders, results, strict=True):
        for n, sequence in enumerate(group.sequences):
            sequence.findings[grader.key] = findings.get(n, Finding())


async def _grade(grader: Grader, group: FinishedGroup) -> dict[int, Finding]:
    try:
        async with asyncio.timeout(grader.timeout):
            return await grader.grade(group)
    except TimeoutError:
        finding = Finding(error=f"no result within {grader.timeout:g} s")
    except Exception as error:
        finding = failed_finding(error)
    # It is counted in penalty/<name>/error_rate.
    return dict.fromkeys(range(len(group.sequences)), finding)
