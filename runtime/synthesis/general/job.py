"""The job that makes general tasks. It takes turns to build a few workspaces and to derive their tasks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from math import ceil
from pathlib import Path
from typing import cast

from runtime.environments.general.environment import GeneralEnvironment
from runtime.jobs.auditing.agreement import AMBIGUOUS_ITEMS, Agreement, add_up, describe_agreement
from runtime.jobs.context import JobContext
from runtime.jobs.kinds import JobKind
from runtime.jobs.study import judge_named
from runtime.judges.client import Judge
from runtime.sandbox.opening import check_sandbox
from runtime.spec.sources import EnvironmentSpec
from runtime.synthesis.funnel import Candidate, Funnel, Json, open_funnel
from runtime.synthesis.general.author import Author
from runtime.synthesis.general.building import Built, build_workspace
from runtime.synthesis.general.deriving import Derivation, Made
from runtime.synthesis.general.options import GeneralSynthesisOptions
from runtime.synthesis.general.seeds import seed_of_workspace
from runtime.synthesis.output import SynthesisResult, write_output
from runtime.tasks.task import SPLIT_GROUP

# The funnel's two rows.
WORKSPACES = "workspace"
TASKS = "derived"
# The job gives up after so many workspaces in a row have led to no task.
MOST_IN_VAIN = 10
UNKNOWN_LICENCE = "unknown"


class GeneralResult(SynthesisResult):
    """With the agreement of the verdicts on the tasks that were kept."""

    agreement: Agreement


async def run(job: JobContext, options: GeneralSynthesisOptions) -> GeneralResult:
    """Makes up to `count` verified tasks."""
    judges = {name: judge_named(name) for name in options.judges()}
    drafts, files = job.scratch / "drafts", job.scratch / "files"
    environment = GeneralEnvironment(EnvironmentSpec(**_environment(options, is_judged=True), folder=str(drafts)))
    await check_sandbox(environment.spec)
    await environment.start()
    author = Author(judges[options.judge], options)
    workshop = Workshop(author, judges.get(options.second_judge or ""), environment, drafts)
    with open_funnel(job, options) as funnel:
        await workshop.fill(funnel)
    made = cast("list[Made]", funnel.kept)
    rows = [workshop.publish(each, files) for each in made]
    agreement = add_up([each["agreement"] for each in made])
    is_judged = any(item.get("method") == "llm" for each in made for item in each["rubric"]["items"])
    source = {"environment": _environment(options, is_judged), "harness": "shell"}
    notes = list(_notes(options, funnel, rows, agreement))
    return {**write_output(job.folder, funnel, rows, source, files, notes), "agreement": agreement}


@dataclass
class Workshop:
    """Offers the funnel its candidates, and knows which workspace each task came from."""

    author: Author
    second_judge: Judge | None
    environment: GeneralEnvironment
    drafts: Path
    # By the id of a task, its workspace and the idea that it grew from.
    _origins: dict[str, tuple[Built, str]] = field(default_factory=dict)

    async def fill(self, funnel: Funnel) -> None:
        """Goes on until there are enough tasks, the budget is spent, or the model's work leads nowhere."""
        options = self.author.options
        in_vain = 0
        while (lacking := options.count - len(funnel.kept)) and in_vain < MOST_IN_VAIN and not funnel.stopped_by:
            # One at first, and more as they bear fruit, so that a small budget is not all spent on workspaces.
            wanted = ceil(min(lacking, max(len(funnel.kept), 1)) / options.per_workspace)
            tried = await funnel.fill(self._workspaces(), wanted, wanted + MOST_IN_VAIN - in_vain - 1)
            built = [Built.model_validate(outcome.kept) for outcome in tried if outcome.kept]
            tasks = await funnel.fill((task for each in built for task in self._tasks(each)), lacking)
            in_vain = 0 if any(task.kept for task in tasks) else in_vain + len(tried)

    def publish(self, made: Made, files: Path) -> Json:
        """Writes a task's folder under `files`, and returns its row."""
        options, row = self.author.options, made["row"]
        built, idea = self._origins[row["id"]]
        workspace = built.workspace
        workspace.write(files / row["env_task_dir"], made["rubric"], options.timeout)
        origin = {"scenario": built.scenario, "workspace": workspace.plan.title, "idea": idea}
        return row | {
            "route": TASKS,
            "origin": origin | {"written_by": made["written_by"]},
            "licence": options.licence or UNKNOWN_LICENCE,
            SPLIT_GROUP: workspace.id,
        }

    def _workspaces(self) -> Iterator[Candidate]:
        for number in count():
            seed = seed_of_workspace(self.author.options, number)
            build = partial(build_workspace, self.author, self.environment.spec, seed)
            yield Candidate(f"{WORKSPACES}-{number + 1}", WORKSPACES, build, is_material=True)

    def _tasks(self, built: Built) -> Iterator[Candidate]:
        for number, idea in enumerate(built.ideas, 1):
            name = f"{built.workspace.id}-{number}"
            self._origins.setdefault(name, (built, idea))
            task = Derivation(self.author, self.second_judge, self.environment, built.workspace, self.drafts / name)
            yield Candidate(name, TASKS, partial(task.make, idea))


def _environment(options: GeneralSynthesisOptions, is_judged: bool) -> Json:
    """Returns the `environment` of a source, without its folder. Only work that meets every item passes."""
    judge = {"judge": options.grader or options.judge} if is_judged else {}
    own = {"binarize": True, "tool_timeout": options.timeout, **judge}
    return {"kind": "general", "options": own, "sandbox": {"mounts": ["python"]}}


def _notes(options: GeneralSynthesisOptions, funnel: Funnel, rows: list[Json], agreement: Agreement) -> Iterator[str]:
    if len(rows) < options.count and not funnel.stopped_by:
        yield f"It gave up after {MOST_IN_VAIN} workspaces in a row had led to no task. Try a more capable model."
    if not rows:
        return
    yield from describe_agreement(agreement)
    if agreement["repeated"]["of"] and not options.second_judge:
        yield "No second judge was named, so the agreement between judges is not known."
    if ambiguous := sum(len(row[AMBIGUOUS_ITEMS]) for row in rows):
        yield f"Ambiguous items, which earn no reward: {ambiguous}. The column {AMBIGUOUS_ITEMS} names them."
    if options.held_out and len({row[SPLIT_GROUP] for row in rows}) == 1:
        yield "All tasks come from one workspace, so they cannot be split into a training set and a held-out one."
    if not options.licence:
        yield f"The tasks' licence is '{UNKNOWN_LICENCE}'. See what the model's terms allow, and name one."


KIND = JobKind(
    title="General tasks for {name}", options=GeneralSynthesisOptions, run=run, needs_code=False, may_sample=False
)
