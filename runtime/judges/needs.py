"""Finds the judges that a run needs, and checks before launch that they answer."""

import asyncio
from collections.abc import Collection

from pydantic import BaseModel

from runtime.errors import InputError, suggest
from runtime.judges.asking import ask
from runtime.judges.client import JUDGES_VARIABLE, Judge, load_sdk
from runtime.spec import RunSpec
from runtime.spec.penalties import Binding
from runtime.spec.sources import EnvironmentSpec, SourceSpec

HOW_TO_REGISTER = (
    f"Register one on the Judges page or with `rollhouse judges add`. With no server, set {JUDGES_VARIABLE}."
)


class ProbeAnswer(BaseModel):
    """The answer to the question that tests a judge."""

    correct: bool
    reason: str


def judges_needed(spec: RunSpec, registered: Collection[str]) -> dict[str, str]:
    """Returns the name of each judge that a run asks, with what asks it, such as "the penalty 'hacks'".

    Raises InputError if one of them is not registered.
    """
    users: dict[str, list[str]] = {}
    for binding in spec.penalties:
        if name := _judge_of(binding):
            user = f"the penalty '{binding.name}'"
            users.setdefault(choose_judge(name, registered, user), []).append(user)
    for source in spec.all_sources:
        user = f"the {source.label}"
        if name := environment_judge(source.environment, registered, user):
            users.setdefault(name, []).append(user)
    return {name: " and ".join(own) for name, own in users.items()}


def judges_of_source(spec: RunSpec, source: SourceSpec, registered: Collection[str]) -> set[str]:
    """Returns the names of the judges that read a source's rollouts, for its environment or for a penalty."""
    names = {environment_judge(source.environment, registered, f"the {source.label}")}
    for binding in spec.penalties:
        if binding.mode != "off" and any(binding.covers(source.name, one.name) for one in source.harnesses):
            names.add(_judge_of(binding))
    return {name for name in names if name}


def _judge_of(binding: Binding) -> str | None:
    # Read from the settings, so that a plugin's rule with a `judge` counts too.
    name = binding.rule.model_dump().get("judge") if binding.rule else None
    return str(name) if name else None


def environment_judge(environment: EnvironmentSpec, registered: Collection[str], user: str) -> str | None:
    """Returns the name of the judge that an environment asks, or None if it asks none."""
    traits = environment.traits
    if traits.is_judged:
        return choose_judge(environment.judge, registered, user)
    if traits.judge_option and (name := environment.options.get(traits.judge_option) or environment.judge):
        return choose_judge(str(name), registered, user)
    return None


def choose_judge(name: str | None, registered: Collection[str], user: str) -> str:
    """Returns `name` if it is registered. With no name, returns the only judge that is."""
    subject = user[0].upper() + user[1:]
    if name in registered:
        return str(name)
    if name:
        cure = suggest(name, registered) if registered else f"There are none yet. {HOW_TO_REGISTER}"
        raise InputError(f"{subject} needs a judge named '{name}'. {cure}")
    if not registered:
        raise InputError(f"{subject} needs a judge, and none is registered. {HOW_TO_REGISTER}")
    if len(registered) > 1:
        names = ", ".join(sorted(registered))
        raise InputError(
            f"{subject} needs a judge, and several are registered. Set environment.judge to one of: {names}."
        )
    return next(iter(registered))


async def probe_judge(judge: Judge, seconds: float) -> None:
    """Asks a judge one small question in the way that graders do, and raises JudgeError if that fails.

    The call is not retried, so that a fault shows at once. The error is a JudgeUnreachable if the endpoint is down
    or refuses us.
    """
    await asyncio.to_thread(load_sdk)
    impatient = judge.model_copy(update={"retries": 0})
    await ask(impatient, ProbeAnswer, "Say whether the claim is correct.", '"2 + 2 = 4"', seconds)
