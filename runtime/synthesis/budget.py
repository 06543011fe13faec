"""What a job has spent over all of its attempts, and whether it may spend more."""

import time
from typing import Literal

from runtime.judges.usage import Usage
from runtime.synthesis.options import SynthesisOptions

Limit = Literal["minutes", "tokens"]


def tokens_in(usage: Usage) -> float:
    """Returns how many tokens all of the models in a ledger have read and written."""
    return sum(used.get("input_tokens", 0) + used.get("output_tokens", 0) for used in usage.values())


class Budget:
    """Counts time and tokens. `usage` is the ledger to which the job's calls of models are charged."""

    def __init__(self, options: SynthesisOptions, earlier_seconds: float, usage: Usage) -> None:
        self._options = options
        self._began = time.monotonic() - earlier_seconds
        self.usage = usage

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def tokens(self) -> float:
        return tokens_in(self.usage)

    def limit_reached(self) -> Limit | None:
        """Names the limit that has been reached, if one has."""
        if self._options.minutes and self.seconds >= 60 * self._options.minutes:
            return "minutes"
        if self._options.tokens and self.tokens >= self._options.tokens:
            return "tokens"
        return None
