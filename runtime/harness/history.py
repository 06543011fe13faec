"""Context management: what of an episode the model still sees."""

from runtime.harness.protocol import Message
from runtime.trajectory import Cause

COMPACT_REQUEST = (
    "This dialogue is about to be cleared, and you will go on from the task and your notes alone. Write those notes "
    "now, and call no tool: what you found, what you changed, and what is left to do."
)


class History:
    """The opening, which is always kept, and the exchanges since: each a model turn with the results of its calls."""

    def __init__(self, opening: list[Message], cause: Cause | None = None) -> None:
        self.messages, self.cause = list(opening), cause
        self._opening = opening
        self._exchanges: list[list[Message]] = []
        self._summary, self._dropped, self._tokens = "", 0, 0

    def add(self, exchange: list[Message], tokens: int) -> None:
        self._exchanges.append(exchange)
        self.messages += exchange
        self._tokens = tokens

    def fills(self, tokens: float) -> bool:
        # With one exchange there is little to gain, and a long task would be compacted after every turn.
        return self._tokens >= tokens and len(self._exchanges) > 1

    def truncate(self) -> bool:
        """Drops the older half, so that the new Context lasts a while. False if nothing is left to drop."""
        if not self._exchanges:
            return False
        count = (len(self._exchanges) + 1) // 2
        self._exchanges, self._dropped = self._exchanges[count:], self._dropped + count
        self._rebuild("truncation")
        return True

    def compact(self, summary: str) -> None:
        self._exchanges, self._summary, self._dropped = [], summary, 0
        self._rebuild("compaction")

    def _rebuild(self, cause: Cause) -> None:
        *before, task = self._opening
        notes = [f"Your notes on the work so far:\n{self._summary}"] if self._summary else []
        notes += [f"[{self._dropped} of your earlier turns are no longer shown.]"] if self._dropped else []
        task = task | {"content": "\n\n".join([task["content"], *notes])}
        self.messages = [*before, task, *(message for exchange in self._exchanges for message in exchange)]
        self.cause, self._tokens = cause, 0
