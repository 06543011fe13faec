"""The messages between Rollhouse and a judge about one question, kept within the judge's context."""

from dataclasses import dataclass, field

from runtime.judges.client import Judge
from runtime.judges.errors import ContextOverflow
from runtime.judges.evidence import Question
from runtime.judges.fitting import fair_share, fit, size_of
from runtime.judges.tokens import Json, message_tokens, request_tokens

# This is assumed if a judge's context size is not set. Hosted models have more, and an overflow corrects it.
ASSUMED_CONTEXT_TOKENS = 64_000
MOST_ANSWER_TOKENS = 32_000
# With less room than this for each result, the oldest tool turns are left out instead.
READABLE_RESULT_TOKENS = 150
LEFT_OUT = "[Your earlier tool turns are left out.]\n"


def prompt_room(judge: Judge, context_tokens: int | None = None) -> int:
    """Returns how many tokens a request may have. The rest of the context is kept for the judge to think and answer."""
    context = context_tokens or judge.context_tokens or ASSUMED_CONTEXT_TOKENS
    limit = judge.extra_body.get("max_completion_tokens") or judge.extra_body.get("max_tokens")
    # Servers count a limit on the answer against the context, but an assumed context may be smaller than the limit.
    if isinstance(limit, int) and (context_tokens or judge.context_tokens):
        return min(room_in(context), context - limit)
    return room_in(context)


def room_in(context_tokens: int) -> int:
    """Returns `prompt_room` for a judge with this context and no limit on its answer."""
    return context_tokens - min(context_tokens // 4, MOST_ANSWER_TOKENS)


@dataclass(frozen=True)
class Exchange:
    """One of the judge's messages, which is never shortened, and those that answer it, which may be."""

    said: Json
    responses: list[Json]

    @property
    def frame_tokens(self) -> int:
        """Its tokens without the responses' text."""
        return message_tokens(self.said) + sum(message_tokens(one | {"content": LEFT_OUT}) for one in self.responses)

    @property
    def least_tokens(self) -> int:
        """Its tokens with the responses cut as far as they stay readable."""
        return self.frame_tokens + sum(min(size_of(one["content"]), READABLE_RESULT_TOKENS) for one in self.responses)


@dataclass
class Conversation:
    """A question to a judge, and what has been said since."""

    instructions: str
    question: Question
    exchanges: list[Exchange] = field(default_factory=list)

    def request(self, fields: Json, room: int) -> Json:
        """Returns a chat request with these other fields, of at most `room` tokens, or raises ContextOverflow."""
        system = {"role": "system", "content": self.instructions}
        left = room - request_tokens({"messages": [system], **fields})
        if "tools" in fields:
            # The question is the same in every turn, so that the endpoint can cache it.
            question = self.question.as_message(left // 2)
            history = self._history(left - message_tokens(question))
        else:
            history = self._history(left // 2)
            question = self.question.as_message(left - sum(map(message_tokens, history)))
        request = {"messages": [system, question, *history], **fields}
        needed = request_tokens(request)
        if needed > room:
            raise ContextOverflow(f"the question needs about {needed:,} tokens, and the judge has room for {room:,}")
        return request

    def _history(self, room: int) -> list[Json]:
        kept = list(self.exchanges)
        while len(kept) > 1 and sum(exchange.least_tokens for exchange in kept) > room:
            del kept[0]
        sizes = [size_of(response["content"]) for exchange in kept for response in exchange.responses]
        share = fair_share(sizes, room - sum(exchange.frame_tokens for exchange in kept))
        messages = []
        for exchange in kept:
            messages.append(exchange.said)
            messages += [response | {"content": fit(response["content"], share)} for response in exchange.responses]
        if len(kept) < len(self.exchanges):
            messages[1]["content"] = LEFT_OUT + messages[1]["content"]
        return messages
