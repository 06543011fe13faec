"""Checks that prompts, thinking and answers fit the limits on tokens, and that the limits fit the model."""

from rollhouse.events import CheckFinding
from runtime.rollout.agent_loop import AgentLoop
from runtime.rollout.check.answer_forms import answer_text
from runtime.rollout.check.findings import SourceFindings
from runtime.rollout.lengths import prompt_tokens
from runtime.spec.sources import SourceSpec
from runtime.tasks.task import Task

# Published thinking models spend hundreds of tokens on even an easy question.
LEAST_TOKENS_TO_THINK = 1024


def check_limits(loop: AgentLoop, source: SourceSpec, tasks: list[Task], positions: int | None) -> list[CheckFinding]:
    """Measures a sample of tasks on one harness. `positions` is the model's own context length, if it states one."""
    findings = SourceFindings("limits", source.name)
    max_context = loop.limits.max_context
    max_new_tokens = loop.limits.max_new_tokens
    turn_limit = "sampling.max_new_tokens" if source.is_trained_on else "the set's max_new_tokens"
    is_episode = source.objective.runs_episodes
    longest = max(prompt_tokens(loop, task, is_episode) for task in tasks)
    room = min(max_new_tokens, max_context - longest)

    if positions and max_context > positions:
        text, cure = _too_few_positions(max_context, positions)
        # The turns of a dialogue with tools or with a game can fill any context.
        is_one_turn = is_episode and not (loop.tools or loop.harness.command or loop.environment.writes_user_turns)
        is_in_reach = not is_one_turn or longest + max_new_tokens > positions
        findings.add("error" if is_in_reach and is_episode else "warning", text, cure)
    if source.objective.kind == "sft":
        return list(findings)

    if room < max_new_tokens:
        findings.add(
            "warning",
            f"A prompt of {longest:,} tokens leaves {max(room, 0):,} for a turn, where {turn_limit} is "
            f"{max_new_tokens:,}.",
            f"Raise sampling.max_context to {longest + max_new_tokens}.",
        )
    if loop.chat_format.thinks and room < LEAST_TOKENS_TO_THINK:
        findings.add(
            "warning",
            f"This model thinks before it replies, and has {room:,} tokens for both. A thought that is cut off has no "
            "reply.",
            f"Raise {turn_limit} and sampling.max_context to a few thousand, or turn thinking off with "
            "model.chat_template_kwargs: {enable_thinking: false}.",
        )
    shortest = _shortest_answer(loop, source, tasks)
    if shortest > max_new_tokens:
        findings.add(
            "error",
            f"No right reply fits in {max_new_tokens} tokens: the shortest answer that was tried has {shortest}.",
            f"Raise {turn_limit}.",
        )
    if not findings:
        text = f"The longest prompt that was tried has {longest:,} tokens. With {max_new_tokens:,} for a turn it fits "
        text += f"sampling.max_context, {max_context:,}"
        findings.add("ok", f"{text}, and that fits the model's {positions:,} positions." if positions else f"{text}.")
    return list(findings)


def check_windows(loop: AgentLoop, source: SourceSpec, positions: int | None) -> list[CheckFinding]:
    """Checks that the windows into which documents are cut fit the model."""
    findings = SourceFindings("limits", source.name)
    max_context = loop.limits.max_context
    if positions and max_context > positions:
        findings.add("error", *_too_few_positions(max_context, positions))
    else:
        findings.add("ok", f"A document is cut into windows if it has over {max_context:,} tokens.")
    return list(findings)


def _too_few_positions(max_context: int, positions: int) -> tuple[str, str]:
    return (
        f"sampling.max_context is {max_context:,} tokens, and the model has only {positions:,} positions.",
        f"Set sampling.max_context to {positions} or less, or extend the model with model.rope_scaling.",
    )


def _shortest_answer(loop: AgentLoop, source: SourceSpec, tasks: list[Task]) -> int:
    """Returns the tokens of the shortest right reply, or 0 if that cannot be known."""
    spec = source.environment
    if not spec.traits.matches_answer or spec.reward or not source.is_graded:
        return 0
    answers = [answer_text(task).removesuffix(".0") for task in tasks]
    if spec.match != "exact" and any(len(answer.split()) > 1 for answer in answers):
        return 0  # These may be worked solutions, of which a reply needs only the end.
    return min(len(loop.chat_format.encode_turn(answer)) - 1 for answer in answers)
