"""Asks the registered model for one part of a workspace or a task, and has it repair a part that fails its checks."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel

from runtime.judges.asking import ask
from runtime.judges.client import Judge
from runtime.judges.evidence import Question, cut
from runtime.sandbox.protocol import Sandbox
from runtime.synthesis.funnel import MOST_DETAIL, Dropped, Json
from runtime.synthesis.general.options import GeneralSynthesisOptions

A = TypeVar("A", bound=BaseModel)
T = TypeVar("T")
ANSWER_SECONDS = 1800
REPAIR = "If there is an `earlier_answer`, it failed a check for the reason in `fault`. Give it again whole, repaired."


@dataclass(frozen=True)
class Author:
    """The model that writes."""

    model: Judge
    options: GeneralSynthesisOptions

    async def ask(self, shape: type[A], instructions: str, given: Json, shell: Sandbox | None = None) -> A:
        """Returns the model's answer, or raises JudgeError."""
        turns = self.options.tool_turns
        return await ask(
            self.model, shape, instructions, Question(given), ANSWER_SECONDS, sandbox=shell, tool_turns=turns
        )

    async def write(
        self,
        shape: type[A],
        instructions: str,
        given: Json,
        accept: Callable[[A], Awaitable[T]],
        shell: Sandbox | None = None,
    ) -> T:
        """Returns what `accept` makes of the model's answer. If that raises Dropped, the model may try again."""
        repairs_left = self.options.repairs
        while True:
            answer = await self.ask(shape, f"{instructions}\n\n{REPAIR}", given, shell)
            try:
                return await accept(answer)
            except Dropped as fault:
                if not repairs_left or not fault.is_final:
                    raise
                repairs_left -= 1
                given = given | to_repair(answer.model_dump(mode="json"), f"{fault.reason}. {fault.detail}")


def to_repair(earlier_answer: Json, fault: str) -> Json:
    """Returns what is added to a question to have an answer repaired."""
    return {"earlier_answer": earlier_answer, "fault": cut(fault, MOST_DETAIL)}
