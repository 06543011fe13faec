"""The columns of a code task, whether they are Rollhouse's own or those of SWE-bench, SWE-Gym or SWE-smith."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from runtime.environments.cleanup import CleanupSteps
from runtime.environments.code import swe
from runtime.environments.code.named_tests import NamedVerdicts, judge_named_tests
from runtime.environments.sandboxed import AbsolutePath, TaskColumns
from runtime.sandbox.protocol import Completed
from runtime.sandbox.troubles import Trouble, find_trouble, lacks_runner
from runtime.tasks.chats import as_texts
from runtime.tasks.published.layouts import SWE_SMITH, by_plain_name, layout_of
from runtime.tasks.released import is_released

EVAL_SCRIPT = "/tmp/eval.sh"
TestNames = Annotated[list[str], BeforeValidator(as_texts)]


class CodeTask(TaskColumns):
    """The columns of a code task."""

    FOLDER = "repository"

    repository: str | None = None
    cwd: AbsolutePath = "/testbed"
    # A diff that makes the task's starting point of the repository, and leaves it with no history.
    setup_patch: str = ""
    # Runs next, in the model's sandbox and in the one that tests its work.
    setup_command: str = ""
    cleanup_steps: CleanupSteps = []
    test_patch: str = ""
    test_command: str
    # Text that a passing run prints.
    test_output: str = ""
    fail_to_pass: TestNames = []
    pass_to_pass: TestNames = []
    instance_id: str = ""
    # SWE-bench 5's script, which applies the test patch itself and then runs the tests.
    eval_script: str = ""
    # SWE-smith's `patch`, which puts the bug into sound code.
    bug_patch: str = ""

    @model_validator(mode="before")
    @classmethod
    def _from_published_columns(cls, columns: dict[str, Any]) -> dict[str, Any]:
        if is_released(columns):
            # Xiaomi's own grader goes by the exit status alone.
            return {name: value for name, value in columns.items() if name not in ("fail_to_pass", "pass_to_pass")}
        row = by_plain_name(columns)
        is_smith = layout_of(columns) is SWE_SMITH
        implied = {name: as_texts(row.get(name)) for name in ("fail_to_pass", "pass_to_pass")}
        tests = [*implied["fail_to_pass"], *implied["pass_to_pass"]]
        more = {"instance_id": str(row.get("instance_id") or ""), "bug_patch": row["patch"] if is_smith else ""}
        if tests and not row.get("test_command"):
            more["test_command"] = _command_of(row, tests, is_smith)
        else:
            more["eval_script"] = ""
        return columns | implied | more

    @model_validator(mode="after")
    def _has_a_repository(self) -> Self:
        if not self.repository and not self.docker_image:
            raise ValueError("it needs a 'repository' folder, or a 'docker_image' that holds one")
        return self

    @property
    def names_tests(self) -> bool:
        """Whether it lists the tests that decide."""
        return bool(self.fail_to_pass or self.pass_to_pass)

    def named_verdicts(self, done: Completed) -> NamedVerdicts | None:
        """Returns how the named tests fared, if there are any."""
        if not self.names_tests:
            return None
        return judge_named_tests(f"{done.stdout}\n{done.stderr}", self.fail_to_pass, self.pass_to_pass)

    def is_passed_by(self, done: Completed) -> bool:
        """Says whether a run of the test command looks like a pass: by the named tests, or else by its exit status."""
        if done.exit_code is None or self.test_output not in done.stdout + done.stderr or lacks_runner(done):
            return False
        verdicts = self.named_verdicts(done)
        if verdicts and (verdicts.are_listed or self._has_our_command):
            # A run that fails with no test failing is not the run that its output describes.
            return not verdicts.unmet and (done.exit_code == 0 or verdicts.has_failures)
        return done.exit_code == 0

    def misses_named_tests(self, done: Completed) -> bool:
        """Says whether a run has failed without a verdict on any of the named tests."""
        verdicts = self.named_verdicts(done)
        return verdicts is not None and not verdicts.are_listed and not self.is_passed_by(done)

    def trouble_in(self, done: Completed) -> Trouble | None:
        """Returns what may have kept a run of the test command from giving a verdict."""
        return None if self.is_passed_by(done) else find_trouble(done)

    @property
    def _has_our_command(self) -> bool:
        """Whether the command is sure to list the tests. A task's own may use a runner that does not."""
        return bool(self.eval_script) or swe.PYTHON in self.test_command


def _command_of(row: Mapping[str, Any], tests: list[str], is_smith: bool) -> str:
    if not row.get("eval_script"):
        return swe.command_for(str(row.get("repo")), tests, row.get("test_patch") or "", is_verbose=is_smith)
    parser = row.get("log_parser") or "parse_log_pytest"
    if parser not in swe.KNOWN_PARSERS or row.get("eval_type") == "fail_only":
        raise ValueError(
            f"its log needs {parser!r:.60}, and only those of pytest, unittest, SymPy, go and cargo can be read. Leave "
            "the row out, or give it a 'test_command' whose exit status decides"
        )
    return f"bash {EVAL_SCRIPT} 2>&1"
