"""Runs rules so that none can stop training, and finds the loss tokens that their hits stand for."""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial
from itertools import accumulate

from runtime.distributed.threads import start_daemon
from runtime.errors import ToolError
from runtime.rules.builtin import OwnFunction
from runtime.spec.penalties import Auditor, Grader, Rule
from runtime.tasks.task import Task
from runtime.trajectory import Context, Finding, Hit, Sequence
from runtime.usercode.pool import CodeError, CodePool

# A thread cannot be killed, so a rule with this many still running past their deadline is not called again yet.
MAX_OVERDUE_CALLS = 8
NO_TASK = Task("", [{"role": "user", "content": ""}])


class Detector:
    """Runs the rules that look at one rollout. A rule that fails or is late gives a Finding with an error."""

    def __init__(self, pool: CodePool | None = None) -> None:
        self._pool = pool
        self._overdue: defaultdict[str, list[Future[Finding]]] = defaultdict(list)

    async def examine(
        self, rules: Iterable[Rule], sequence: Sequence, task: Task = NO_TASK, source: str = ""
    ) -> dict[str, Finding]:
        """Returns each rule's finding, by its key. Graders are left out, since they need the whole group."""
        distinct = {rule.key: rule for rule in rules if not isinstance(rule, Grader)}
        if sequence.is_document:
            # Rules are about an agent's conduct, and would take a file of tests for its work.
            return {key: Finding() for key in distinct}
        calls = (
            self._run_own(rule, sequence, task, source) if isinstance(rule, OwnFunction) else self._run(rule, sequence)
            for rule in distinct.values()
        )
        return dict(zip(distinct, await asyncio.gather(*calls), strict=True))

    async def _run_own(self, rule: OwnFunction, sequence: Sequence, task: Task, source: str) -> Finding:
        assert self._pool is not None, "Whoever runs the user's rules gives the detector a pool."
        try:
            found = await self._pool.call("rule", rule.function, await sequence.as_rollout_with_media(task, source))
            hits = rule.locate(sequence, found)
        except (CodeError, ToolError, FileNotFoundError) as error:
            return Finding(error=str(error)[:300])  # Counted in penalty/<name>/error_rate.
        return Finding(hits, loss_spans(sequence, hits))

    async def _run(self, rule: Rule, sequence: Sequence) -> Finding:
        overdue = [call for call in self._overdue[rule.key] if not call.done()]
        self._overdue[rule.key] = overdue
        if len(overdue) >= MAX_OVERDUE_CALLS:
            return Finding(error=f"not run, because {len(overdue)} earlier calls have yet to return")
        call = start_daemon(partial(_find, rule, sequence))
        try:
            return await asyncio.wait_for(asyncio.wrap_future(call), rule.timeout)
        except Exception as error:
            # Counted in penalty/<name>/error_rate.
            if not call.done():
                self._overdue[rule.key].append(call)
                return Finding(error=f"no result within {rule.timeout:g} s")
            return Finding(error=f"{type(error).__name__}: {error}"[:300])


def _find(rule: Rule, sequence: Sequence) -> Finding:
    if isinstance(rule, Auditor):
        flags = rule.audit(sequence)
        hits = [Hit(f.context, f.segment, note=f"{f.category}: {f.evidence}") for f in flags if rule.counts(f)]
    else:
        flags = []
        hits = list(rule.find(sequence))
    return Finding(hits, loss_spans(sequence, hits), flags=flags)


def loss_spans(sequence: Sequence, hits: list[Hit]) -> list[tuple[int, int]]:
    """Returns each hit's place among the Sequence's sampled tokens, counted from 0 over all its Contexts."""
    # For each Context: the number of sampled tokens before each of its turns, and then after the last.
    starts: list[list[int]] = []
    total = 0
    for context in sequence.contexts:
        starts.append(list(accumulate((len(s.tokens) * s.sampled for s in context.segments), initial=total)))
        total = starts[-1][-1]
    return [
        (0, total) if hit.context is None else _span_in(sequence.contexts[hit.context], starts[hit.context], hit)
        for hit in hits
    ]


def _span_in(context: Context, starts: list[int], hit: Hit) -> tuple[int, int]:
    # The model answers for the turn itself, for the one that led to it, or else for its whole reply to the prompt.
    end = starts[0 if hit.segment is None else hit.segment + 1]
    blamed = bisect_left(starts, end) - 1
    if blamed < 0:
        return starts[0], starts[-1]
    if hit.characters is None or blamed != hit.segment:
        return starts[blamed], end
    first, after = context.segments[blamed].tokens_of(*hit.characters)
    return starts[blamed] + first, starts[blamed] + after
