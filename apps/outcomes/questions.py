"""Starts the job in which a judge answers a question about a sample of a run's rollouts."""

from random import Random

from django.db.models import QuerySet

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.common.errors import Conflict
from apps.infrastructure.services import find_judge
from apps.jobs.services import start_job
from apps.runs.models import Job, Run
from apps.trajectories.services import sequences_of
from apps.trajectories.stored import as_stored
from runtime.jobs.question import QuestionOptions
from runtime.rules.builtin import ModelJudge
from runtime.spec.base import validate

KIND = "question"
DEFAULT_ROLLOUTS = 200
MOST_ROLLOUTS = 5000


def ask_question(actor: User, run: Run, judge: str, question: str, rollouts: int = DEFAULT_ROLLOUTS) -> Job:
    """Queues a yes-or-no question about rollouts that are drawn at random from all the kept steps.

    It takes at most one of each group, since the rollouts of a group are alike and would make the interval too narrow.
    """
    require(actor, Role.OPERATOR)
    rule = validate(ModelJudge, {"kind": "judge", "judge": find_judge(judge).name, "question": question.strip()})
    kept = list(sequences_of(run).filter(in_sample=True).values_list("step", "group", "pk"))
    Random(run.pk).shuffle(kept)
    one_of_each_group = list({(step, group): pk for step, group, pk in kept}.values())
    chosen = list(map(as_stored, sequences_of(run).filter(pk__in=one_of_each_group[:rollouts])))
    if not chosen:
        raise Conflict("There is nothing to ask about: the run has kept no sample of its rollouts.")
    options = QuestionOptions(rule=rule, steps_url=run.steps_url, rollouts=chosen)
    return start_job(actor, options, run=run, about={"question": rule.question, "judge": rule.judge})


def questions_of(run: Run) -> QuerySet[Job]:
    """Returns the questions that were asked about a run, the newest first."""
    return run.jobs.filter(kind=KIND, archived=None, binned=None).order_by("-id")
