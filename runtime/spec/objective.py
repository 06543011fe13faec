"""The setting of what a source is learnt from: rewards, demonstrations, documents or a teacher."""

from typing import Literal, Self

from pydantic import Field, model_validator

from runtime.spec.base import Section


class ObjectiveSpec(Section):
    """What a source's tasks are learnt from. See docs/how-to/sft-and-distillation.md."""

    kind: Literal["rl", "sft", "distill", "documents"] = Field("rl", title="Objective")
    """`rl` learns from rewards, `sft` from dialogues, `documents` from plain text, and `distill` from a teacher."""
    teacher: str | None = Field(None, min_length=1)
    """For `distill`: a model on the Hugging Face Hub, or a folder. It needs the student's tokenizer."""
    teacher_revision: str | None = None
    """For `distill`: the teacher's branch, tag or commit on the Hub. With none, the newest commit is recorded."""
    prefixes: bool = False
    """For `distill`: the student writes one turn after each prefix of a task's dialogue, not a whole rollout."""
    outcome_weight: float = Field(0.0, ge=0)
    """For `distill`: how much of a rollout's own advantage is added to the teacher's signal."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.kind == "distill") != (self.teacher is not None):
            raise ValueError("'distill' needs a 'teacher', and no other kind takes one.")
        if self.kind != "distill" and (self.prefixes or self.outcome_weight):
            raise ValueError("'prefixes' and 'outcome_weight' are for 'distill'.")
        if self.prefixes and self.outcome_weight:
            raise ValueError("a single turn has no outcome: set 'prefixes' or 'outcome_weight', not both.")
        return self

    @property
    def is_supervised(self) -> bool:
        """Whether the tokens to learn come from the data, so that nothing is sampled."""
        return self.kind in ("sft", "documents")

    @property
    def runs_episodes(self) -> bool:
        """Whether the policy acts in the source's environment, and does not only read or continue its dialogues."""
        return not self.is_supervised and not self.prefixes
