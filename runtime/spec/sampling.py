"""The settings of how batches are gathered and scheduled."""

from typing import Annotated, Literal

from pydantic import Field

from runtime.spec.base import Section


class SamplingSpec(Section):
    """How each step's batch is gathered."""

    prompts_per_step: int = Field(8, ge=1)
    """Groups in a full batch."""
    group_size: int = Field(8, ge=2)
    """Rollouts of each prompt."""
    temperature: float = Field(1.0, gt=0)
    """Of sampling. The trainer uses the same."""
    top_k: int | None = Field(None, ge=1)
    """Samples from this many of the likeliest tokens."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Samples from the fewest of the likeliest tokens that have this much probability together."""
    max_new_tokens: int = Field(256, ge=1)
    """The most tokens in one model turn."""
    max_context: int = Field(2048, ge=8)
    """The most tokens in one dialogue."""
    budget: float = Field(4.0, ge=1)
    """A source may sample this many times its share of a batch. After that, the step trains on a short batch."""
    max_empty_budgets: int = Field(3, ge=1)
    """The run pauses after this many budgets in a row that gave nothing to train on."""
    max_invalid_rate: float = Field(0.5, ge=0, le=1)
    """The run pauses when more of a source's rollouts than this cannot be graded, in three batches in a row."""
    staleness: int = Field(0, ge=0, le=0)
    """How many updates old a group may be when it is trained on. Only 0, synchronous training, is built."""
    placement: Literal["shared", "separate"] = "shared"
    """`shared`: the two engines take turns on their devices. `separate`: sampling goes on while the trainer works."""


class ClipSpec(Section):
    """A token counts only while its ratio of training to sampling probability lies within the bounds for its sign."""

    positive_low: float = Field(0.2, ge=0, le=1)
    """Lower bound for tokens with a positive advantage."""
    positive_high: float = Field(5.0, ge=1)
    """Upper bound for tokens with a positive advantage."""
    negative_low: float = Field(0.2, ge=0, le=1)
    """Lower bound for tokens with a negative advantage."""
    negative_high: float = Field(5.0, ge=1)
    """Upper bound for tokens with a negative advantage."""


class PoolSpec(Section):
    """The Harness Pool: the processes that host the Agent Loops."""

    hosts: int = Field(1, ge=1, le=1024)
    """In all. Each harness codebase gets a pool of its own, of at least one."""
    shares: dict[str, Annotated[float, Field(gt=0)]] = {}
    """By the name of a harness, its codebase's share of the hosts. One that is not named has 1."""


class ScheduleSpec(Section):
    """How one source is scheduled."""

    staleness: int | None = Field(None, ge=0)
    """For this source, in place of `sampling.staleness`."""
