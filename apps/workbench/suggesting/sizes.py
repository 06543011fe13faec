"""Works out a run's length, batch, limits on tokens and learning rate. These are rules of thumb for a first run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, log2

from apps.runs.services.resolution import may_read_model
from apps.workbench.suggesting.tasks import TaskProfile
from runtime.errors import InputError
from runtime.launch.choosing import replaced
from runtime.launch.defaults import fit_to_hardware
from runtime.launch.memory import DeviceMemory, needs_by_place, roles_on_gpus
from runtime.models import hub
from runtime.models.configs import Config, position_limit
from runtime.models.shape import Shape
from runtime.spec import RunSpec
from runtime.spec.sources import SourceSpec

FEWEST_STEPS = 30
MOST_STEPS = 200
LORA_RANK = 16
LORA_RATE_FACTOR = 10
# By the most weights that a model may have for it. The first is the quickstart's.
LEARNING_RATES = ((5e8, 2e-5), (3e9, 3e-6), (float("inf"), 1e-6))
BUILT_IN_RATE = 5e-5
# The families whose chat templates open a thought by default. The check tells for certain, from the template.
THINKING_FAMILIES = ("qwen3", "smollm3", "gpt_oss", "deepseek_v3", "glm4_moe", "mimo", "minimax")
THINKING_TOKENS = 4096
# Fewer than most tokenizers put in a token, so that a prompt is not underestimated.
BYTES_PER_TOKEN = 2.5
# For the chat template and the descriptions of tools.
TEMPLATE_TOKENS = 128
TOKENS_PER_TOOL = 128
TOKENS_PER_TOOL_RESULT = 256
TOKENS_PER_MEDIA_ITEM = 1024
UNKNOWN_PROMPT_TOKENS = 1024
SMALLEST_CONTEXT = 512
LARGEST_CONTEXT = 32768
# A built-in model has no config until it is made.
BUILT_IN_CONTEXT = 2048
LAB_CONTEXT = 1024
# An agent may be allowed many more turns, but room for them all would seldom be used, and would take the memory.
MOST_TURNS_COUNTED = 8


@dataclass(frozen=True)
class Suggestion:
    """A value for a setting, and a few words on why."""

    value: int | float | None
    reason: str


@dataclass(frozen=True)
class Facts:
    """What is known of a run's tasks, model and machine."""

    tasks: Sequence[TaskProfile | None]
    memory: DeviceMemory
    # Both are None for a built-in model, and until a model's config has been fetched.
    config: Config | None
    shape: Shape | None


def suggest_sizes(
    spec: RunSpec, tasks: Sequence[TaskProfile | None], is_here: bool, may_download: bool
) -> dict[str, Suggestion]:
    """Returns a suggestion, by dotted path, for each of the settings in `RULES` that the spec leaves out.

    `tasks` has each source's profile. `is_here` says that the run trains on the server's own machine.
    """
    config = shape = None
    if spec.model.name not in hub.BUILT_IN and may_read_model(spec.model):
        with suppress(InputError):  # The reasons then say that the size is not known, and the check says why.
            config = hub.read_config(spec.model, may_download)
            shape = Shape.of(config)
    facts = Facts(tasks, DeviceMemory.of(spec, is_here), config, shape)
    suggestions = {}
    for path, rule in RULES.items():
        if not _is_given(spec, path):
            suggestions[path] = rule(spec, facts)
            spec = replaced(spec, path, suggestions[path].value)
    return suggestions


def _is_given(spec: RunSpec, path: str) -> bool:
    section, _, key = path.rpartition(".")
    block = getattr(spec, section) if section else spec
    return key in block.model_fields_set or (path == "steps" and spec.epochs is not None)


def _prompts_per_step(spec: RunSpec, facts: Facts) -> Suggestion:
    usual, reason = (16, "A batch for a GPU") if _is_on_gpus(spec, facts) else (4, "A small batch, for a CPU")
    if (count := _task_count(facts)) and count < usual:
        usual, reason = count, "There are no more tasks"
    return Suggestion(max(usual, len(spec.sources), spec.algorithm.mini_batches), reason)


def _steps(spec: RunSpec, facts: Facts) -> Suggestion:
    if (count := _task_count(facts)) is None:
        return Suggestion(spec.steps, "The default")
    one_pass = ceil(count / spec.sampling.prompts_per_step)
    steps = min(max(one_pass, FEWEST_STEPS), MOST_STEPS)
    if steps == one_pass:
        return Suggestion(steps, "One pass over the tasks")
    return Suggestion(steps, "A first look at the tasks" if steps < one_pass else f"The {count} tasks repeat")


def _reply_tokens(spec: RunSpec, facts: Facts) -> Suggestion:
    if spec.model.name in hub.BUILT_IN:
        return Suggestion(16, "Built-in models say little")
    if _thinks(spec, facts):
        tokens, reason = THINKING_TOKENS, "This family thinks first"
    else:
        room = 1024 if _is_on_gpus(spec, facts) else 256
        needs = [_reply_for(source, tasks, room) for source, tasks in zip(spec.sources, facts.tasks, strict=True)]
        tokens, reason = max(needs)
    return Suggestion(min(tokens, _positions(spec, facts) // 2), reason)


def _reply_for(source: SourceSpec, tasks: TaskProfile | None, room: int) -> tuple[int, str]:
    environment = source.environment
    is_matched = environment.traits.matches_answer and not environment.reward
    if is_matched and environment.match == "exact" and tasks and not (source.tools or environment.pattern):
        return _power_of_two(max(32, tasks.longest_answer_bytes / BYTES_PER_TOKEN + 8)), "Room for the answer"
    if environment.traits.matches_answer:
        return room, "Room to work it out"
    return 2 * room, "Room for a long reply"


def _context_tokens(spec: RunSpec, facts: Facts) -> Suggestion:
    needs = [_dialogue_tokens(spec, source, tasks) for source, tasks in zip(spec.sources, facts.tasks, strict=True)]
    wanted = max(_power_of_two(max(needs)), SMALLEST_CONTEXT)
    if wanted > (most := _positions(spec, facts)):
        return Suggestion(most, "The most for this model" if most < LARGEST_CONTEXT else "A long dialogue")
    return Suggestion(wanted, "Fits prompt and reply")


def _dialogue_tokens(spec: RunSpec, source: SourceSpec, tasks: TaskProfile | None) -> float:
    """Estimates a source's longest dialogue."""
    # A built-in model's tokens may be single bytes.
    bytes_per_token = 1 if spec.model.name in hub.BUILT_IN else BYTES_PER_TOKEN
    prompt: float = UNKNOWN_PROMPT_TOKENS
    if tasks:
        prompt = tasks.longest_prompt_bytes / bytes_per_token + tasks.most_media * TOKENS_PER_MEDIA_ITEM
    totals = []
    for harness in source.all_harnesses:
        opening = (harness.system_prompt or "") + "".join(turn.content for turn in harness.example)
        is_one_turn = source.environment.traits.grades_reply and not (harness.tools or harness.command)
        turns = 1 if is_one_turn else min(harness.max_turns, MOST_TURNS_COUNTED)
        tools = TOKENS_PER_TOOL * len(harness.tools) + TOKENS_PER_TOOL_RESULT * (turns - 1)
        totals.append(len(opening.encode()) / bytes_per_token + tools + turns * spec.sampling.max_new_tokens)
    return prompt + TEMPLATE_TOKENS + max(totals)


def _lora_rank(spec: RunSpec, facts: Facts) -> Suggestion:
    if facts.shape is None:
        return Suggestion(None, "All weights are trained")
    fitted = fit_to_hardware(spec, facts.memory, may_download=False).spec
    places = needs_by_place(fitted, facts.shape, facts.memory).values()
    if any(size and need > size for need, size in places):
        return Suggestion(LORA_RANK, "All weights would not fit")
    return Suggestion(
        None, "All weights fit in memory" if all(size for _, size in places) else "All weights are trained"
    )


def _learning_rate(spec: RunSpec, facts: Facts) -> Suggestion:
    if spec.model.name in hub.BUILT_IN:
        rate, reason = BUILT_IN_RATE, "For a tiny model"
    elif facts.shape is None:
        rate, reason = spec.optimizer.lr, "Model size not known"
    else:
        weights = facts.shape.weights
        rate = next(rate for most, rate in LEARNING_RATES if weights <= most)
        reason = f"For {weights / 1e9:.1f}B weights" if weights >= 1e9 else f"For {weights / 1e6:.0f}M weights"
    if spec.lora.rank:
        return Suggestion(float(f"{rate * LORA_RATE_FACTOR:.1g}"), f"{reason}, with LoRA")
    return Suggestion(rate, reason)


def _is_on_gpus(spec: RunSpec, facts: Facts) -> bool:
    return roles_on_gpus(spec, facts.memory)["trainer"]


def _task_count(facts: Facts) -> int | None:
    counts = [tasks.count if tasks else None for tasks in facts.tasks]
    return None if None in counts else sum(filter(None, counts))


def _thinks(spec: RunSpec, facts: Facts) -> bool:
    family = str((facts.config or {}).get("model_type"))
    is_turned_off = spec.model.chat_template_kwargs.get("enable_thinking") is False or not spec.model.use_chat_template
    return family.startswith(THINKING_FAMILIES) and not is_turned_off


def _positions(spec: RunSpec, facts: Facts) -> int:
    if spec.model.name in hub.BUILT_IN:
        return LAB_CONTEXT if spec.model.name == hub.LAB else BUILT_IN_CONTEXT
    return min((facts.config and position_limit(facts.config)) or LARGEST_CONTEXT, LARGEST_CONTEXT)


def _power_of_two(least: float) -> int:
    return 2 ** ceil(log2(least))


# In the order in which they are applied. Each sees the values that those before it chose.
RULES = {
    "sampling.prompts_per_step": _prompts_per_step,
    "steps": _steps,
    "sampling.max_new_tokens": _reply_tokens,
    "sampling.max_context": _context_tokens,
    "lora.rank": _lora_rank,
    "optimizer.lr": _learning_rate,
}
