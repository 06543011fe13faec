"""The contract between an inference engine and those who sample from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Protocol

from numpy.typing import NDArray

from runtime.media.spans import MediaSpan
from runtime.trajectory import Ref
from runtime.weight_sync.protocol import Intake
from runtime.weight_sync.protocol import Weights as Weights


class EngineError(Exception):
    """The engine itself failed. That ends the run; it is never held against a rollout."""


class UnreadablePrompt(Exception):
    """The engine is sound, but cannot take one prompt. That makes the rollout invalid."""


class Finish(StrEnum):
    """Why a generation ended."""

    STOP = "stop"
    LENGTH = "length"
    ABORTED = "aborted"  # The weights are changing. Ask again, with the tokens so far added to the prompt.


@dataclass(frozen=True, slots=True)
class GenerationRequest:
    """A prompt, as tokens, and the settings with which to continue it."""

    prompt: list[int]
    max_new_tokens: int
    temperature: float
    stop_tokens: frozenset[int]
    seed: int
    top_k: int | None = None
    top_p: float = 1.0
    # The caller has the routes of the positions before this one already.
    routes_from: int = 0
    # Those routes, in runs. An engine that computes their positions again, as after a weight update, uses the same
    # experts if it can, because the trainer will.
    routes: tuple[NDArray[Any], ...] = ()
    # The same for all requests of one Context. An engine with several servers sends them to the one that has its cache.
    affinity: int | None = None
    # The images and audio in the prompt, in order.
    media: Sequence[MediaSpan] = ()
    # Their files, by name. An engine fetches only those that it does not have, so each crosses to it once.
    files: Mapping[str, Ref[bytes]] = field(default_factory=dict)

    @property
    def is_narrowed(self) -> bool:
        """Whether top-k or top-p limits the tokens that can be drawn."""
        return self.temperature > 0 and (self.top_k is not None or self.top_p < 1)


@dataclass(frozen=True, slots=True)
class Generation:
    """The tokens sampled for one request, with any stop token. All come from one version of the policy."""

    tokens: list[int]
    logprobs: list[float]
    version: int
    finish: Finish
    # Prompt tokens that did not have to be computed.
    cached_tokens: int = 0
    # [position, layer, slot]: the experts chosen, from `routes_from` up to but not including the last token.
    routes: NDArray[Any] | None = None
    # For each token, the ids that it was drawn from, if top-k or top-p narrowed them.
    candidates: Sequence[NDArray[Any]] | None = None


@dataclass(frozen=True, slots=True)
class Capacity:
    """How much work an engine can hold, and how much it holds now."""

    # Tokens whose keys and values it can hold at once.
    kv_tokens: int
    max_running: int
    # What it has taken on just now, if it can tell: the requests that are queued or running, and their tokens.
    used_tokens: int = 0
    requests: int = 0
    # Since the engine was made.
    servers_replaced: int = 0


class InferenceEngine(Protocol):
    """Samples tokens from the policy. It is made as `Engine(spec, model_folder)`.

    A weight update is `pause`, any number of `load_weights`, then `resume`. Subclass this protocol to inherit the
    defaults of `capacity`, `weight_intake` and `close`.
    """

    async def generate(self, request: GenerationRequest) -> Generation:
        """Continues a prompt until a stop token, the token limit or a pause."""

    async def capacity(self) -> Capacity | None:
        """Returns how much the engine can hold. With the default of None, the mixer does not limit its load."""
        return None

    async def weight_intake(self) -> Intake:
        """Says how the engine wants to be given weights. The default is through `load_weights`."""
        return Intake()

    async def pause(self) -> None:
        """Aborts what is running and returns once the engine is idle. Requests wait until `resume`. Repeatable."""

    async def load_weights(self, weights: Ref[Weights]) -> None:
        """Replaces some of the weights, which have their names in the `transformers` model. The engine is paused."""

    async def resume(self, version: int) -> None:
        """Forgets every cached prefix and serves again. What it samples from now on carries `version`."""

    async def close(self) -> None:
        """Stops the engine, and any servers that it started. It is the last call, and by default only pauses."""
        await self.pause()
