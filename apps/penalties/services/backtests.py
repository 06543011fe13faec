"""Starts back-tests, which run a rule over stored rollouts, and reads what they found."""

from typing import Any, cast

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.common.errors import Conflict
from apps.infrastructure.models import Judge
from apps.jobs.services import start_job
from apps.penalties.services import registry
from apps.penalties.services.bindings import bindings_of, find_binding
from apps.runs.models import Job, Run
from apps.runs.services.code import check_rule
from apps.trajectories.services import sequences_of
from apps.trajectories.stored import as_stored
from runtime.errors import InputError, suggest
from runtime.jobs.backtest import BacktestOptions, SampledStep, Spans
from runtime.jobs.stored import StoredRollout
from runtime.rules.builtin import OwnFunction
from runtime.spec import parse_spec
from runtime.spec.base import validate
from runtime.spec.penalties import Grader, Rule
from runtime.spec.tasks import TaskSpec

KIND = "backtest"
NOT_FOR_GRADERS = (
    "A grader cannot be back-tested, since the files that it reads are never stored. "
    "Run it in monitor mode for a step, and then preview it."
)


def start_backtest(actor: User, run: Run, name: str, steps: int) -> Job:
    """Queues a test of a binding's rule on the random sample of each of the last stored steps."""
    require(actor, Role.OPERATOR)
    rule = find_binding(bindings_of(run), name).rule
    if rule is None:
        raise Conflict(f"There is nothing to back-test, since the penalty '{name}' has no rule.")
    return _queue(actor, run, rule, steps, penalty=name)


def try_rule(actor: User, run: Run, rule: str | dict[str, Any], steps: int) -> Job:
    """Queues a back-test of a rule that no run need have. `rule` is a registration's name, a kind, or settings.

    If the rule is later added to this run, its previews use what the test found.
    """
    require(actor, Role.OPERATOR)
    config = registry.resolve({"rule": rule})["rule"]
    if isinstance(config, str):
        config = {"kind": config}
    schema = cast(type[Rule], registry.schema_of("rule", config.get("kind")))
    checked = validate(schema, config)
    judges = list(Judge.objects.values_list("name", flat=True))
    if checked.judge_name and checked.judge_name not in judges:
        raise InputError(f"The rule needs a judge named '{checked.judge_name}'. {suggest(checked.judge_name, judges)}")
    if isinstance(checked, OwnFunction):
        if run.external:
            raise Conflict(f"{run} did not train here, so it has no code in which to find the rule's function.")
        check_rule(parse_spec(run.spec), checked)
    return _queue(actor, run, checked, steps, penalty=None)


def _queue(actor: User, run: Run, rule: Rule, steps: int, penalty: str | None) -> Job:
    if isinstance(rule, Grader):
        raise Conflict(NOT_FOR_GRADERS)
    step_ids = list(run.stored_steps.order_by("-number").values_list("pk", flat=True)[:steps])
    if not step_ids:
        raise Conflict(f"There is nothing to back-test, since {run} has no stored step yet.")
    samples: dict[int, list[StoredRollout]] = {step_id: [] for step_id in step_ids}
    for sequence in sequences_of(run).filter(step__in=step_ids, in_sample=True):
        samples[sequence.step_id].append(as_stored(sequence))
    options = BacktestOptions(
        rule=rule.model_dump(mode="json"),
        steps_url=run.steps_url,
        steps=[SampledStep(id=step_id, rollouts=rollouts) for step_id, rollouts in samples.items()],
    )
    spec = parse_spec(run.spec) if isinstance(rule, OwnFunction) else None
    return start_job(
        actor,
        options,
        run=run,
        spec=spec and TaskSpec(sources=spec.sources, code=spec.code),
        dataset_urls=run.dataset_urls,
        about={"penalty": penalty, "key": rule.key, "rule": options.rule, "step_ids": step_ids},
        parts=len(step_ids),
    )


def backtests_of(run: Run, rule: Rule) -> list[Job]:
    """Returns the run's back-tests of a rule, the oldest first."""
    return list(run.jobs.filter(kind=KIND, input__key=rule.key, binned=None).order_by("id"))


def spans_by_step(run: Run, rule: Rule) -> dict[int, Spans]:
    """Returns the hits that back-tests have found, by the id of the stored step."""
    return {int(step): found["spans"] for job in backtests_of(run, rule) for step, found in job.result.items()}
