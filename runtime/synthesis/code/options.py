"""The settings of the job that makes code tasks from a repository."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from runtime.synthesis.options import SynthesisOptions

RouteName = Literal["request", "planted", "removed", "history", "joined"]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class RepositoryOptions(SynthesisOptions):
    """A repository, how its tests are run, and the ways in which tasks are made from it."""

    ADJUSTABLE: ClassVar[frozenset[str]] = SynthesisOptions.ADJUSTABLE | {"licence", "routes", "requests"}

    kind: Literal["synthesize_repo"] = "synthesize_repo"
    path: Text = Field(title="Repository")
    """A git repository, a folder in one, or a plain folder. Of a repository, only what is committed is read."""
    test_command: Text
    """Runs the tests from that folder, such as `python -m pytest`. It runs only in a sandbox, with no network."""
    setup_command: str = ""
    """Runs before anything else in each sandbox, such as to write a file that the build would."""
    image: str | None = None
    """A container image with the project's dependencies. With none, the tests run on Rollhouse's own Python."""
    mounts: list[str] = []
    """More folders of this machine to show in the sandbox, such as a virtual environment."""
    timeout: float = Field(120, gt=0, title="Tests' timeout")
    """Seconds for one run of the tests."""
    routes: list[RouteName] = Field(["request", "planted", "removed", "history", "joined"], min_length=1)
    """The ways in which tasks are made. `joined` joins tasks of `planted` and `removed`."""
    reruns: int = Field(8, ge=1, le=100)
    """Of a task's tests, before its reference solution and again after it."""
    mutants: int = Field(8, ge=0, le=100)
    """The most damaged copies of each reference solution to try. A task whose tests pass one is dropped."""
    judge: str | None = Field(None, title="Model")
    """A registered model, which writes statements as issues, turns requests into tasks, and hunts for leaks."""
    requests: list[Text] = Field([], json_schema_extra={"multiline": True})
    """Changes that you want, or specifications, in your own words. The model writes tests and a solution for each."""

    @model_validator(mode="after")
    def _has_what_its_routes_need(self) -> Self:
        if self.requests and not self.judge:
            raise ValueError("a request needs a registered model to write its tests. Name one as the judge.")
        if self.requests and "request" not in self.routes:
            raise ValueError("requests would be left unused. Add the route 'request'.")
        if "joined" in self.routes and not {"planted", "removed"} & set(self.routes):
            raise ValueError("the route 'joined' joins tasks of 'planted' and 'removed'. Add one of those.")
        return self

    def local_paths(self) -> list[str]:
        return [self.path, *self.mounts]

    def judges(self) -> list[str]:
        return [self.judge] if self.judge else []
