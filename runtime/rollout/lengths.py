"""Counts the tokens of a task's first request, once the harness and the chat template have added theirs."""

import json

from runtime.harness.agent import opening
from runtime.rollout.agent_loop import AgentLoop
from runtime.rollout.loops import Loops
from runtime.rollout.objectives.dialogues import tools_of
from runtime.spec.sources import SourceSpec
from runtime.tasks.task import Task

# More than any template puts round one message.
TOKENS_PER_TURN = 64


def overlong_prompts(loops: Loops, source: SourceSpec, tasks: list[Task], is_held_out: bool) -> dict[int, int]:
    """Finds the prompts that are too long on some harness. Returns their tokens, by position."""
    found: dict[int, int] = {}
    if source.objective.kind == "documents":
        return found  # A long one is cut into windows.
    # An evaluation runs episodes, whatever the objective.
    is_episode = is_held_out or source.objective.runs_episodes
    for harness in source.all_harnesses if is_held_out else source.harnesses:
        loop = loops.find(source.name, harness.name)
        limit = loop.limits.longest_prompt + 1
        bare = Task("", [{"role": "user", "content": "?"}])
        room = limit - prompt_tokens(loop, bare, is_episode)
        for position, task in enumerate(tasks):
            if _most_tokens(task) < room:
                continue
            tokens = prompt_tokens(loop, task, is_episode)
            if tokens >= limit:
                found[position] = max(tokens, found.get(position, 0))
    return dict(sorted(found.items()))


def _most_tokens(task: Task) -> float:
    """Returns a bound on a task's tokens. A token is at least a byte, so most tasks need not be tokenised."""
    if task.tools or task.media:
        return float("inf")
    return len(json.dumps([task.messages, task.prefill], default=str)) + TOKENS_PER_TURN * len(task.messages)


def prompt_tokens(loop: AgentLoop, task: Task, is_episode: bool) -> int:
    """Counts the tokens of a task's first request."""
    return len(first_prompt(loop, task, is_episode))


def first_prompt(loop: AgentLoop, task: Task, is_episode: bool) -> list[int]:
    """Returns the tokens of a task's first request. Outside an episode, a row's tools replace the harness's."""
    tools = loop.tools_shown(task) if is_episode else tools_of(task) or [tool.schema for tool in loop.tools]
    media = loop.shelf.expansions_of(task)
    prompt = loop.format_for(task).first_prompt(opening(loop.harness, task.messages), tools, task.prefill, media)
    return [token for segment in prompt.segments for token in segment.tokens]
