"""The settings of one source: its tasks, how they are graded, and the agent that attempts them."""

import codecs
import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from runtime import plugins
from runtime.errors import InputError, suggest
from runtime.spec.base import Function, Name, NamedIn, Section, as_list
from runtime.spec.environment_traits import EnvironmentTraits
from runtime.spec.harness import HarnessSpec, Turn
from runtime.spec.objective import ObjectiveSpec
from runtime.spec.options import Options
from runtime.spec.references import check_function, is_reference
from runtime.spec.sampling import ScheduleSpec
from runtime.spec.sandbox import SandboxSpec
from runtime.spec.seeds import step_hash
from runtime.spec.template_syntax import check_template_syntax

__all__ = ["HarnessSpec", "Options", "Turn"]

HeldOutShare = Annotated[float, Field(ge=0, lt=1)]
BuiltIn = Literal[
    "word-problems", "tiny-sums", "shapes", "code", "terminal", "general", "visual", "cyber", "music", "leaky",
    "lab-lookup", "lab-chain", "lab-leaky", "lab-sealed", "lab-demonstrations",
]  # fmt: skip
DEFAULT_HELD_OUT = 0.1
DEFAULT_PASS_MARK = 0.5
DEFAULT_TOLERANCE = 1e-6
HUB_DATASETS = "hf://datasets/"
ORIGINS = ("dataset", "builtin", "path", "function")


class Columns(Section):
    """Which columns make a task. Those left out are found by their usual names."""

    prompt: list[str] = []
    """Columns that are joined, in order, to make the prompt; or one column of chat messages."""
    answer: str | None = None
    """The column with the right answer. A dot reaches into nested values: `reward_model.ground_truth`."""
    id: str | None = None
    """The column that names a task. With none, the row number does."""
    media: list[str] | None = None
    """The columns of images or audio to show the model. With none, they are found by name. `[]` shows only text."""

    @field_validator("prompt", "media", mode="before")
    @classmethod
    def _accept_one_name(cls, value: Any) -> Any:
        return as_list(value)


class Reading(Section):
    """What a file or a folder leaves open. Most need none of these."""

    split: str | None = None
    """The split to read from a folder or a dataset on the Hub. With none, `train`, or the only one."""
    subset: str | None = None
    """The configuration to read from a folder or a dataset on the Hub, if it has several."""
    sheet: str | None = None
    """The sheet to read from an Excel workbook. With none, the first that has a dataset's usual columns."""
    encoding: str | None = None
    """The encoding of a text file, such as `cp1252`. With none, it is told from the bytes."""
    decimal: Literal[",", "."] | None = None
    """The decimal mark of answers that are text. `,` turns `1.234,5` into `1234.5`, and `.` keeps all as written."""
    form: Literal["documents"] | None = None
    """`documents` reads plain text, and not tasks: each text file is a document, and so is each row's `text`."""

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
            return codecs.lookup(encoding).name if encoding else None
        except LookupError:
            raise ValueError(f"'{encoding}' is not an encoding. Some are utf-8, utf-16, cp1252 and gbk.") from None


class DataSpec(Section):
    """Where the tasks come from. Set one of `dataset`, `builtin`, `path`, `function` and `from_environment`."""

    dataset: str | None = None
    """The name of a dataset that was uploaded to the server."""
    version: int | None = Field(None, ge=1)
    """That dataset's version. With none, the newest is taken and recorded."""
    builtin: BuiltIn | None = None
    """Tasks that are generated on the spot, or the examples of a domain."""
    path: str | None = None
    """A data file, a folder, or `OWNER/NAME` on the Hub. Over HTTP it must lie under `ROLLHOUSE_FILE_ROOTS`, or be a
    file in one of the server's code folders."""
    function: Function | None = None
    """Your own function that returns or yields the rows, as `tasks.py:rows`. It must give the same ones each time."""
    options: Options = {}
    """Keyword arguments for `function`."""
    from_environment: bool = False
    """Take the tasks that the environment makes. For `openenv` and `verifiers`, that is the default."""
    template: str | None = Field(None, json_schema_extra={"multiline": True})
    """A Jinja template over the row's columns that makes the prompt, such as `{{ question }} Show your steps.`"""
    columns: Columns = Columns()
    reading: Reading = Reading()
    held_out: HeldOutShare = DEFAULT_HELD_OUT
    """The share of the tasks that is kept for evaluation. An uploaded dataset has its own split."""

    @property
    def is_made_at_launch(self) -> bool:
        """Whether code makes the tasks. That never runs in the web process, so they are unknown before launch."""
        return self.function is not None or self.from_environment

    @field_validator("template")
    @classmethod
    def _is_jinja(cls, template: str | None) -> str | None:
        if template is not None:
            try:
                check_template_syntax(template)
            except InputError as error:
                raise ValueError(str(error)) from None
        return template

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if sum(getattr(self, origin) is not None for origin in ORIGINS) + self.from_environment != 1:
            raise ValueError(
                "choose the tasks: set exactly one of 'dataset', 'builtin', 'path' and 'function', "
                "or else 'from_environment'."
            )
        if self.options and self.function is None:
            raise ValueError("'options' needs a 'function'.")
        if self.version is not None and self.dataset is None:
            raise ValueError("'version' needs a 'dataset'.")
        if self.columns != Columns() and self.path is None and self.function is None:
            raise ValueError("'columns' needs a 'path'. An uploaded dataset's columns are chosen when it is imported.")
        if self.reading != Reading() and self.path is None:
            raise ValueError("'reading' needs a 'path'.")
        if self.held_out != DEFAULT_HELD_OUT and self.dataset is not None:
            raise ValueError("an uploaded dataset's 'held_out' share is chosen when it is imported.")
        return self


class EnvironmentSpec(Section):
    """How a rollout is graded."""

    kind: Annotated[str, NamedIn(plugins.ENVIRONMENTS, check_function)] = Field("answer", title="Environment")
    """`answer` checks the reply, `judge` asks a model, `env.py:Class` is your own. See docs/reference/domains.md."""
    folder: str | None = Field(None, title="Task folder")
    """Holds the files that the tasks name. Over HTTP it must lie under `ROLLHOUSE_FILE_ROOTS`. A dataset that has
    files of its own needs none."""
    reward: list[Function] = Field([], title="Reward functions")
    """Your own, as `reward.py:compute_score`, written for verl, for TRL or for Rollhouse. They replace `match`."""
    reward_weights: list[float] = []
    """One weight for each function. With none, their scores are added."""
    options: Options = {}
    """Keyword arguments for your reward functions or your environment, or the options of a domain."""
    completions: Literal["auto", "text", "messages"] = "auto"
    """What a TRL function is given. `auto` is `messages` if the dataset's prompts are, and `text` if not."""
    match: Literal["numeric", "exact", "math-verify"] = "numeric"
    """`numeric` compares the boxed or last number, `exact` the text, and `math-verify` the mathematical meaning."""
    pattern: str | None = None
    """A regular expression that picks the answer out of the reply first: the first group of its last match."""
    tolerance: float = Field(DEFAULT_TOLERANCE, ge=0)
    """How far a `numeric` answer may be from the right one."""
    pass_mark: float = DEFAULT_PASS_MARK
    """The reward that counts as a pass, in pass rates and held-out accuracy. Several rewards must each reach it."""
    pass_by: str | None = None
    """The one score that decides a pass: a reward function's name, or a number that it returns beside its score."""
    judge: str | None = None
    """For `kind: judge`: the registered judge that scores the replies. With none, the only one that is registered."""
    rubric: str | None = Field(None, json_schema_extra={"multiline": True})
    """For `kind: judge`: what a good reply is like. It holds for every task."""
    rubric_column: str | None = None
    """For `kind: judge`: the column with each task's own rubric. With none, `rubric` or `rubrics` if there is one."""
    sandbox: SandboxSpec = SandboxSpec()

    @property
    def traits(self) -> EnvironmentTraits:
        """What the environment's class says about itself. Reading it imports that class."""
        if is_reference(self.kind):
            return EnvironmentTraits()
        # A plugin need not subclass Environment, where the default is declared.
        return getattr(plugins.ENVIRONMENTS.load(self.kind), "traits", EnvironmentTraits())

    @property
    def gives_reward(self) -> bool:
        """Whether there is an environment at all. `kind: none` says that there is not."""
        return self.kind != "none"

    @field_validator("reward", mode="before")
    @classmethod
    def _accept_one_function(cls, value: Any) -> Any:
        return as_list(value)

    @model_validator(mode="after")
    def _has_one_grader(self) -> Self:
        if self.reward and not self.traits.matches_answer:
            raise ValueError("an environment grades its own rollouts: set 'kind' or 'reward', not both.")
        if self.reward_weights and len(self.reward_weights) != len(self.reward):
            raise ValueError(f"give a weight for each of the {len(self.reward)} reward functions, or none.")
        return self

    @model_validator(mode="after")
    def _has_a_use_for_a_judge(self) -> Self:
        given = {"judge": self.judge, "rubric": self.rubric, "rubric_column": self.rubric_column}
        for key, value in given.items():
            if value is None or self.traits.is_judged or (key == "judge" and self.traits.judge_option):
                continue
            raise ValueError(
                f"'{key}' is only for 'kind: judge'. Set that kind, or remove the key. "
                "A domain's own settings go under 'options'."
            )
        return self

    @classmethod
    def _advice(cls, key: str, value: Any) -> str:
        return f"{super()._advice(key, value)} A setting of a domain, or of your own code, goes under 'options'."

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}.") from None
        return pattern


class SourceSpec(Section):
    """Tasks of one kind, with their grader and their agent."""

    is_trained_on: ClassVar[bool] = True

    name: Name = Field("main", title="Source name")
    """Names this source in metrics."""
    weight: float = Field(1.0, ge=0)
    """Its share of each batch, relative to the other sources."""
    data: DataSpec
    environment: EnvironmentSpec = EnvironmentSpec()
    harness: HarnessSpec = HarnessSpec()
    arms: list[HarnessSpec] = []
    """Several harnesses, in place of `harness`. A hash of the step and the task puts each group on one."""
    held_out_arms: list[HarnessSpec] = []
    """Harnesses that are never trained on. Each evaluation also scores the held-out tasks on these."""
    schedule: ScheduleSpec = ScheduleSpec()
    objective: ObjectiveSpec = ObjectiveSpec()

    @model_validator(mode="before")
    @classmethod
    def _default_to_the_environments_tasks(cls, values: Any) -> Any:
        match values:
            case {"environment": {"kind": str(kind)}} if kind in plugins.ENVIRONMENTS.paths:
                data = values.get("data") or {}
                has_no_origin = isinstance(data, dict) and all(data.get(origin) is None for origin in ORIGINS)
                if has_no_origin and EnvironmentSpec(kind=kind).traits.makes_tasks:
                    return values | {"data": data | {"from_environment": True}}
        return values

    @model_validator(mode="before")
    @classmethod
    def _read_documents_as_such(cls, values: Any) -> Any:
        """Documents are not graded, so they need no environment, and none is held out unless the spec says so."""
        match values:
            case {"objective": {"kind": "documents"}, "data": dict(data)}:
                reading = data.get("reading") or {}
                if data.get("path") and isinstance(reading, dict):
                    data = {"held_out": 0} | data | {"reading": reading | {"form": "documents"}}
                return {"environment": {"kind": "none"}} | values | {"data": data}
        return values

    @model_validator(mode="after")
    def _grades_no_document(self) -> Self:
        if self.objective.kind == "documents" and self.environment.gives_reward:
            raise ValueError("documents are not graded. Set environment.kind to 'none'.")
        return self

    @model_validator(mode="after")
    def _has_tasks(self) -> Self:
        if self.data.from_environment and not self.environment.traits.makes_tasks:
            raise ValueError(f"the environment '{self.environment.kind}' makes no tasks. Give 'data' a 'path'.")
        return self

    @model_validator(mode="after")
    def _has_something_to_learn_from(self) -> Self:
        if not self.environment.gives_reward and (self.objective.kind == "rl" or self.objective.outcome_weight):
            raise ValueError("the environment 'none' gives no reward. Choose another, or an objective that needs none.")
        return self

    @model_validator(mode="after")
    def _has_distinct_harnesses(self) -> Self:
        # Stored specs spell out every default, and the default tool format was once `plain`.
        if self.arms and self.harness not in (HarnessSpec(), HarnessSpec(tool_format="plain")):
            raise ValueError("set 'harness' or 'arms', not both.")
        names = [harness.name for harness in self.all_harnesses]
        if len(set(names)) < len(names):
            raise ValueError(f"each of a source's harnesses needs a name of its own, got {', '.join(names)}.")
        return self

    @property
    def label(self) -> str:
        """How a message names it, such as `source 'main'`."""
        return f"{'source' if self.is_trained_on else 'evaluation set'} '{self.name}'"

    @property
    def harnesses(self) -> list[HarnessSpec]:
        """The harnesses that are trained on."""
        return self.arms or [self.harness]

    @property
    def all_harnesses(self) -> list[HarnessSpec]:
        """The harnesses that are trained on, and then those that are held out."""
        return [*self.harnesses, *self.held_out_arms]

    @property
    def tools(self) -> list[str]:
        """The names of the tools of all its harnesses, each once."""
        return list(dict.fromkeys(tool for harness in self.all_harnesses for tool in harness.tools))

    @property
    def is_graded(self) -> bool:
        """Whether its rollouts are graded in training. An evaluation grades whatever has an environment."""
        return self.objective.runs_episodes and self.environment.gives_reward

    def harness_named(self, name: str) -> HarnessSpec:
        """Returns the harness of that name, or raises InputError."""
        known = {harness.name: harness for harness in self.all_harnesses}
        if name not in known:
            raise InputError(f"The {self.label} has no harness named '{name}'. {suggest(name, known)}")
        return known[name]

    def arm_for(self, seed: int, step: int, task_id: str) -> str:
        """Returns the name of the harness on which a task is rolled out at this step."""
        return self.harnesses[step_hash(seed, step, task_id, len(self.harnesses))].name
