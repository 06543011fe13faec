"""What a kind of environment says about itself, so that shared code need not know its name."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class EnvironmentTraits:
    """Describes how an environment grades. The defaults suit one that looks at what the model did."""

    # It grades only the final reply, against the task's answer. Tasks that show the same prompt are then copies, and
    # a check can try the answer as a reply.
    grades_reply: bool = False
    # It looks for the answer in the reply by `environment.match`, which `environment.reward` may replace.
    matches_answer: bool = False
    # The reward that counts as a pass while `environment.pass_mark` has its default, if that default does not suit.
    pass_mark: float | None = None
    # A judge gives every reward. It takes `environment.judge`, `rubric` and `rubric_column`.
    is_judged: bool = False
    # Only some tasks need a judge, which this key of `environment.options` names, or else `environment.judge`.
    judge_option: str | None = None
    # A task's `patch` or `solution` column solves it from a shell. Otherwise such a column is taken for prose.
    has_shell_solutions: bool = False
    # A task's `docker_image` column names the image of its sandbox.
    opens_task_images: bool = False
    # It follows a task's `cleanup_steps` column before the model starts.
    takes_cleanup_steps: bool = False
    # Its episodes render the model's work, and have the method that the tool `screenshot` needs.
    takes_screenshots: bool = False
    # Its `tasks` method makes a source's tasks, so the source needs no data.
    makes_tasks: bool = False
    # Its episodes run an agent of their own, which writes the prompts. Of the harness, only the limits apply.
    brings_agent: bool = False
