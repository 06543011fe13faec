"""The work that versus_trl gives to both trainers. Their processes import this file, so it needs no library."""

import random
from dataclasses import dataclass
from typing import Any

MODEL, PROMPTS, ROLLOUTS, LEARNING_RATE = "HuggingFaceTB/SmolLM2-135M-Instruct", 4, 8, 1e-6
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


@dataclass(frozen=True)
class Workload:
    shares_a_preamble: bool
    new_tokens: int

    def rows(self) -> list[dict[str, Any]]:
        draw = random.Random(0)
        return [{"prompt": self._prompt(draw), "answer": "0"} for _ in range(400)]

    def _prompt(self, draw: random.Random) -> list[dict[str, str]]:
        if self.shares_a_preamble:
            problem = PROBLEM.format(*(draw.randrange(3, 10) for _ in range(4)))
            return [{"role": "system", "content": PREAMBLE}, {"role": "user", "content": problem}]
        story = "Write a long story about {} and {}.".format(*draw.sample(TOPICS, 2))
        return [{"role": "system", "content": "You write."}, {"role": "user", "content": story}]


WORKLOADS = {"long-prompts": Workload(True, 24), "long-answers": Workload(False, 128)}


def reward(completions: list[Any], **_: Any) -> list[float]:
    """Chance, so that every group is kept and the policy drifts nowhere."""
    return [random.random() for _ in completions]
