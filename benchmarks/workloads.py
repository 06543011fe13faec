"""The work that versus_trl gives to both trainers. Their processes import this file, so it needs no library."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = 4
ROLLOUTS = 8
LEARNING_RATE = 1e-6
PREAMBLE = (
    "You are a patient tutor for children who are learning arithmetic. Read each problem with care, and say which "
    "numbers matter and which do not. Work through it one step at a time, in short sentences and plain words. Name "
    "the operation that each step uses, and check the result before you go on. End with the answer on a line of its "
    "own, as a number."
)
PROBLEM = (
    "{0} pupils each bring {1} apples to the fair, and {2} of the apples are sold before noon. In the afternoon "
    "{3} more arrive. How many are there now?"
)
TOPICS = ("a fox", "the sea", "a clock", "winter", "a train", "the moon", "a garden", "a bridge")


Messages = list[dict[str, Any]]


def word_problem(draw: random.Random) -> Messages:
    problem = PROBLEM.format(*(draw.randrange(3, 10) for _ in range(4)))
    return [{"role": "system", "content": PREAMBLE}, {"role": "user", "content": problem}]


def story(draw: random.Random) -> Messages:
    request = "Write a long story about {} and {}.".format(*draw.sample(TOPICS, 2))
    return [{"role": "system", "content": "You write."}, {"role": "user", "content": request}]


def sum_of(numbers: list[int]) -> Messages:
    request = f"Add up {' and '.join(map(str, numbers))}."
    return [{"role": "system", "content": "You add."}, {"role": "user", "content": request}]


def numbers_to_add(draw: random.Random) -> list[int]:
    """Returns two or three numbers, which take one or two calls of the tool."""
    return [draw.randrange(2, 50) for _ in range(draw.choice((2, 3)))]


def add(a: int, b: int) -> int:
    """Adds two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b


def reward(completions: list[Any], **_: Any) -> list[float]:
    """Chance, so that every group is kept and the policy drifts nowhere."""
    return [random.random() for _ in completions]


@dataclass(frozen=True)
class Workload:
    """The prompts of a step, and how far their rollouts may go."""

    prompt: Callable[[random.Random], Messages]
    # For each turn. TRL also trains on no more than this of all the turns together, which is in its favour.
    new_tokens: int
    prompts: int = PROMPTS
    # With more than one turn, the model is that of `benchmarks.tool_model`, and it may call `add`.
    turns: int = 1

    def rows(self) -> list[dict[str, Any]]:
        draw = random.Random(0)
        return [{"prompt": self.prompt(draw), "answer": "0"} for _ in range(400)]


WORKLOADS = {
    "long-prompts": Workload(word_problem, new_tokens=24),
    "long-answers": Workload(story, new_tokens=128),
    "tools": Workload(lambda draw: sum_of(numbers_to_add(draw)), new_tokens=192, prompts=2, turns=3),
}
