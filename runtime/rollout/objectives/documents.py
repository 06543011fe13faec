"""Trains on plain documents: every token carries loss, and no chat template is applied."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from itertools import islice, pairwise
from math import ceil
from typing import Any

from runtime.rollout.chat.tokenising import Tokeniser
from runtime.spec import RunSpec
from runtime.tasks.spool import TaskSpool
from runtime.tasks.task import Task, TaskSet
from runtime.trajectory import Context, Reward, Segment, Sequence, StopReason

# The column in which a window of a long document has its tokens. Its text alone might be tokenised otherwise.
WINDOW = "window_tokens"
ROLE = "document"
BATCH = 100
NOTHING_TO_PREDICT = Reward.invalid("the document is a single token")


@dataclass(frozen=True)
class DocumentFormat:
    """Turns documents into one model's tokens."""

    tokenizer: Any
    max_context: int

    def tokens_of(self, task: Task) -> list[int]:
        """Returns a window's tokens, or those of a whole document between the tokenizer's start and end tokens."""
        if WINDOW in task.extra:
            return task.extra[WINDOW]
        # A document that quotes a control token must not teach the model to write one.
        text = task.messages[0]["content"]
        body = self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False)
        end = [] if self.tokenizer.eos_token_id is None else [self.tokenizer.eos_token_id]
        return [*self._start, *body, *end]

    def windows_of(self, task: Task) -> list[Task]:
        """Cuts a document into windows of even length that fit the context, and that predict each token once."""
        start = self._start
        # A token is at least a byte, but for the end token and a space that some tokenizers put first.
        if len(start) + len(task.messages[0]["content"].encode()) + 2 <= self.max_context:
            return [task]
        tokens = self.tokens_of(task)
        lead = len(start) or 1
        count = ceil((len(tokens) - lead) / (self.max_context - lead))
        if count <= 1:
            return [task]
        cuts = [lead + (len(tokens) - lead) * number // count for number in range(count + 1)]
        # A model that has a start token needs it in every window. Any other is given the token before.
        windows = [[*(start or tokens[first - 1 : first]), *tokens[first:end]] for first, end in pairwise(cuts)]
        return [
            Task(f"{task.id}@{number}", [{"role": "user", "content": self._text(own[lead:])}], extra={WINDOW: own})
            for number, own in enumerate(windows, 1)
        ]

    def sequence_of(self, task: Task) -> Sequence:
        """Returns a document as a Sequence. Its first token is only read, since nothing comes before it."""
        tokens = self.tokens_of(task)
        lead = len(self._start) or 1
        read, learnt = tokens[:lead], tokens[lead:]
        if not learnt:
            return Sequence([], StopReason.ERROR, NOTHING_TO_PREDICT, is_demonstration=True, is_document=True)
        text = self._text(learnt)
        ends = Tokeniser(self.tokenizer).token_ends(learnt, text)
        segments = [
            Segment(ROLE, self._text(read), read),
            Segment(ROLE, text, learnt, sampled=True, logprobs=[0.0] * len(learnt), token_ends=ends),
        ]
        return Sequence([Context(segments)], StopReason.ANSWERED, Reward(0.0), is_demonstration=True, is_document=True)

    @property
    def _start(self) -> list[int]:
        return Tokeniser(self.tokenizer).start_tokens

    def _text(self, tokens: list[int]) -> str:
        return self.tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False)


async def with_documents_cut(
    spec: RunSpec, sources: Mapping[str, TaskSet], cut: Callable[[list[Task]], Awaitable[list[Task]]]
) -> dict[str, TaskSet]:
    """Returns each source's tasks, with a task for each window in place of a document that is too long."""
    fitting = dict(sources)
    for source in spec.sources:
        if source.objective.kind == "documents":
            rest, windows = iter(sources[source.name].train), TaskSpool(())
            # A row's other columns may be large, and the model never sees them.
            while batch := [Task(task.id, task.messages) for task in islice(rest, BATCH)]:
                windows.extend(await cut(batch))
            fitting[source.name] = TaskSet(windows, sources[source.name].held_out)
    return fitting
