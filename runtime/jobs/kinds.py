"""What a kind of job consists of, and the list of all kinds."""

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from runtime.jobs.context import JobContext
from runtime.jobs.request import JobOptions
from runtime.plugins import Registry

Options = TypeVar("Options", bound=JobOptions)
Result = TypeVar("Result", bound=Mapping[str, Any])
# Each pool has places of its own, so that a job never waits for one of another pool.
Pool = Literal["main", "review", "import", "check"]

JOBS = Registry(
    "rollhouse.jobs",
    "kind of job",
    {
        "audit": "runtime.jobs.audit:KIND",
        "backtest": "runtime.jobs.backtest:KIND",
        "check": "runtime.jobs.check:KIND",
        "evaluation": "runtime.jobs.evaluation:KIND",
        "export": "runtime.jobs.export:KIND",
        "hack_audit": "runtime.jobs.hack_audit:KIND",
        "import": "runtime.jobs.dataset_import:KIND",
        "playground": "runtime.jobs.playground:KIND",
        "question": "runtime.jobs.question:KIND",
        "regrade": "runtime.jobs.regrade:KIND",
        "rubrics": "runtime.jobs.rubrics:KIND",
        "synthesize_clean": "runtime.synthesis.cleaning.job:KIND",
        "synthesize_general": "runtime.synthesis.general.job:KIND",
        "synthesize_corrections": "runtime.synthesis.corrections.job:KIND",
        "synthesize_repo": "runtime.synthesis.code.job:KIND",
        "trial": "runtime.jobs.trial:KIND",
    },
)


@dataclass(frozen=True, kw_only=True)
class JobKind(Generic[Options, Result]):
    """One kind of job. The server imports its module, so that module must load no engine when it is imported."""

    # Names a job on the pages. It may use `{weights}`, `{source}` and `{name}`.
    title: str
    options: type[Options]
    # Does the work. Its result is stored as JSON. After a restart of the server, it may be called again.
    run: Callable[[JobContext, Options], Coroutine[Any, Any, Result]]
    pool: Pool = "main"
    # Its progress is the count of `JobContext.finish_part` calls, and a restart goes on after the last of them.
    goes_in_parts: bool = False
    # If not, the snapshot of the spec's code is not unpacked, and need not be there any more.
    needs_code: bool = True
    # If not, it never calls `JobContext.policy`, and Slurm is asked for no GPU for it.
    may_sample: bool = True
    # It is deleted, with its files, a day after it was started.
    is_short_lived: bool = False
    # Any operator may start it on a run through `runs/{id}/jobs/`, so its options must be safe in anyone's hands.
    starts_by_name: bool = False


def load_kind(name: str) -> JobKind[Any, Any]:
    """Returns the kind of job that has this name."""
    return JOBS.load(name)
