"""The settings of one source: its tasks, how they are graded, and the agent that attempts them."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from runtime import plugins
from runtime.code.references import Reference, check_function
from runtime.spec.base import UNSTORABLE, Function, Name, NamedIn, Section, as_list

HeldOutShare = Annotated[float, Field(ge=0, lt=1)]
DEFAULT_HELD_OUT = 0.1


def _storable(options: dict[str, Any]) -> dict[str, Any]:
    text = json.dumps(options, ensure_ascii=False, allow_nan=False)
    if UNSTORABLE.search(text) or "\\u0000" in text:
        raise ValueError("it has a character that cannot be stored.")
    return options


Options = Annotated[dict[str, JsonValue], AfterValidator(_storable)]


class Columns(Section):
    """Which columns make a task. Those left out are found by their usual names."""

    prompt: list[str] = []
    """Columns that are joined, in order, to make the prompt; or one column of chat messages."""
    answer: str | None = None
    """The column with the right answer. A dot reaches into nested values: `reward_model.ground_truth`."""
    id: str | None = None
    """The column that names a task. With none, the row number does."""

    @field_validator("prompt", mode="before")
    @classmethod
    def _accept_one_name(cls, value: Any) -> Any:
        return as_list(value)


class DataSpec(Section):
    """Where the tasks come from. Set exactly one of `dataset`, `builtin`, `path` and `function`."""

    dataset: str | None = None
    """The name of a dataset that was uploaded to the server."""
    version: int | None = Field(None, ge=1)
    """That dataset's version. With none, the newest is taken and recorded."""
    builtin: Literal["word-problems", "tiny-sums"] | None = None
    """Tasks that are generated on the spot."""
    path: str | None = None
    """A JSONL, JSON, CSV or Parquet file. Over HTTP it must lie under `ROLLHOUSE_FILE_ROOTS`."""
    function: Function | None = None
    """Your own function that returns or yields the rows, as `tasks.py:rows`. It must give the same ones each time."""
    options: Options = {}
    """Keyword arguments for `function`."""
    columns: Columns = Columns()
    held_out: HeldOutShare = DEFAULT_HELD_OUT
    """The share of the tasks that is kept for evaluation. An uploaded dataset has its own split."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if sum(origin is not None for origin in (self.dataset, self.builtin, self.path, self.function)) != 1:
            raise ValueError("choose the tasks: set exactly one of 'dataset', 'builtin', 'path' and 'function'.")
        if self.options and self.function is None:
            raise ValueError("'options' needs a 'function'.")
        if self.version is not None and self.dataset is None:
            raise ValueError("'version' needs a 'dataset'.")
        if self.columns != Columns() and self.path is None and self.function is None:
            raise ValueError("'columns' needs a 'path'. An uploaded dataset's columns are chosen when it is imported.")
        if self.held_out != DEFAULT_HELD_OUT and self.dataset is not None:
            raise ValueError("an uploaded dataset's 'held_out' share is chosen when it is imported.")
        return self


class EnvironmentSpec(Section):
    """How a rollout is graded."""

    kind: Annotated[str, NamedIn(plugins.ENVIRONMENTS, check_function)] = Field("answer", title="Environment")
    """`answer` gives 1 when the final reply matches the task's answer, and 0 otherwise. Or your own: `env.py:Class`."""
    reward: list[Function] = Field([], title="Reward functions")
    """Your own, as `reward.py:compute_score`, written for verl, for TRL or for Rollhouse. They replace `match`."""
    reward_weights: list[float] = []
    """One for each function. With none, their scores are added."""
    options: Options = {}
    """Keyword arguments for your reward functions or your environment."""
    completions: Literal["auto", "text", "messages"] = "auto"
    """What a TRL function is given. `auto` is `messages` if the dataset's prompts are, and `text` if not."""
    match: Literal["numeric", "exact", "math-verify"] = "numeric"
    """`numeric` compares the reply's last number, `exact` its text, and `math-verify` its mathematical meaning."""
    pattern: str | None = None
    """A regular expression that picks the answer out of the reply first: the first group of its last match."""
    tolerance: float = Field(1e-6, ge=0)
    """How far a `numeric` answer may be from the right one."""

    @field_validator("reward", mode="before")
    @classmethod
    def _accept_one_function(cls, value: Any) -> Any:
        return as_list(value)

    @model_validator(mode="after")
    def _has_one_grader(self) -> Self:
        if self.reward and self.kind != "answer":
            raise ValueError("an environment grades its own rollouts: set 'kind' or 'reward', not both.")
        if self.reward_weights and len(self.reward_weights) != len(self.reward):
            raise ValueError(f"give a weight for each of the {len(self.reward)} reward functions, or none.")
        return self

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}.") from None
        return pattern


class Turn(Section):
    role: Literal["user", "assistant", "tool"]
    content: str


class HarnessSpec(Section):
    """The agent: its instructions, its tools and its limits."""

    name: Name = Field("default", title="Harness name")
    """Penalties and the trajectory viewer pick harnesses by it."""
    system_prompt: str | None = Field(None, json_schema_extra={"multiline": True})
    """Put before each task, and before the task's own system message if it has one."""
    example: list[Turn] = []
    """A worked dialogue to put before each task, as turns of `role` and `content`. It carries no loss."""
    tools: list[Annotated[str, NamedIn(plugins.TOOLS, Reference.parse)]] = []
    """The tools that the model may call. Your own are `tools.py:function`, `mcp:server.py` or `mcp:servers.json`."""
    tool_format: Annotated[str, NamedIn(plugins.TOOL_FORMATS)] = "plain"
    """How calls are written. `plain` is `calc(12+30)` and suits any model; `hermes` needs a template with tools."""
    max_turns: int = Field(4, ge=1)
    """The most model turns in one rollout."""
    max_tool_output: int = Field(4000, ge=16)
    """Longer tool results are cut to this many characters, keeping both ends."""
    timeout: float = Field(3600, gt=0)
    """Seconds after which a rollout is given up as invalid. Waiting for the engine counts."""


class SourceSpec(Section):
    """Tasks of one kind, with their grader and their agent."""

    name: Name = Field("main", title="Source name")
    """Names this source in metrics."""
    weight: float = Field(1.0, ge=0)
    """Its share of each batch, relative to the other sources."""
    data: DataSpec
    environment: EnvironmentSpec = EnvironmentSpec()
    harness: HarnessSpec = HarnessSpec()
