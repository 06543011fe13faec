"""Makes a spec of a draft: its starting point, then what was typed, and then what is worked out."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

from apps.accounts.models import User
from apps.harnesses.library import expanded
from apps.infrastructure.clusters import LOCAL
from apps.workbench.suggesting.grading import guess_grading, guess_harness
from apps.workbench.suggesting.sizes import Suggestion, suggest_sizes
from apps.workbench.suggesting.tasks import TaskProfile, profile_tasks
from frontend.run_form import answers
from frontend.run_form.draft import CLUSTER, FIRST_TASKS, MODEL, NAME, Draft, digest_of
from frontend.run_form.fields import MISSING, Field, Offer, Values, put, run_fields, value_at
from runtime.errors import InputError
from runtime.spec import RunSpec, parse_spec
from runtime.spec.base import validate
from runtime.spec.recommended import changes_for_dataset
from runtime.spec.sources import DataSpec

# The settings of a preset that suit only its own tasks.
FOR_ITS_TASKS = (
    "penalties",
    "sampling.max_new_tokens",
    "sampling.max_context",
    "evaluation.target",
    "inference.cache_tokens",
)
# Stands in for a model that is still to be named, so that the rest can be worked out meanwhile.
NO_MODEL = "none/yet"


def starting_values(draft: Draft) -> Values:
    """Returns a copy of what a draft starts from. A preset on other tasks loses what was meant for its own."""
    values = deepcopy(draft.values)
    if draft.origin.startswith("preset:") and FIRST_TASKS in draft.typed:
        values["sources"] = [{}]
        for path in FOR_ITS_TASKS:
            put(values, path, MISSING)
    return values


class Composed:
    """A draft as a spec, with all that the form shows about it. Making one raises nothing for a user's mistake."""

    def __init__(self, user: User, draft: Draft, may_download: bool = False) -> None:
        """`may_download` allows fetching the model's config, which the user has asked for by a click."""
        self.draft = draft
        self.offer = Offer(user)
        self.cluster: str | None = draft.typed.get(CLUSTER, draft.cluster)
        self.values = starting_values(draft)
        # Every field that has a use with the present answers, by path.
        self.fields: dict[str, Field] = {field.path: field for field in run_fields()}
        # These three are by dotted path. A question that is still open counts as a mistake only after a click.
        self.mistakes: dict[str, str] = {}
        self.open_questions: dict[str, str] = {}
        self.reasons: dict[str, str] = {}
        self.tasks: list[TaskProfile | None] = []
        self.suggestions: dict[str, Suggestion] = {}
        self._inherited: dict[str, Any] = {}

        works_out = "data" not in self.values["sources"][0]
        for index in range(len(self.values["sources"])):
            self._answer_source(index)
        # What the fields of single settings show when they are left alone.
        self._before = deepcopy(self.values)
        # The model comes first, because naming another drops the revision.
        for path in sorted(self.fields.keys() & draft.typed.keys(), key=lambda path: path != MODEL):
            if path not in self._inherited:
                self._write(self.fields[path])
        self._find_open_questions()
        # The spec without what is wrong in it, or None if even that cannot be read.
        self.spec = self._parse_leniently()
        if works_out and self.spec:
            self._work_out_sizes(self.spec, may_download and MODEL not in self.open_questions)

    @property
    def is_ready(self) -> bool:
        """Whether `values` is a whole and valid spec."""
        return not (self.mistakes or self.open_questions)

    @property
    def name(self) -> str:
        """The name that the run will have."""
        return self.entry(NAME) or ""

    @property
    def shape(self) -> str:
        """A hash that changes whenever the form must be drawn anew, since other fields or entries are due."""
        return digest_of([self.entry(path) for path in self._inherited if ".data." not in path])

    def finished(self) -> Values:
        """Returns the spec's values, or raises an InputError for its mistakes and its open questions."""
        if problems := self.mistakes | self.open_questions:
            error = InputError(" ".join(problems.values()))
            error.by_setting = problems
            raise error
        return self.values

    def entry(self, path: str) -> Any:
        """Returns what a field holds."""
        return self.draft.typed[path] if path in self.draft.typed else self.inherited(path)

    def inherited(self, path: str) -> Any:
        """Returns what a field would hold if the user had left it alone."""
        if path in self._inherited:
            return self._inherited[path]
        if path in self.fields:
            return self.fields[path].entry(self._before, self.offer)
        if path == NAME:
            data = self.values["sources"][0].get("data", {})
            of_tasks = data.get("dataset") or data.get("builtin") or ""
            has_other_tasks = FIRST_TASKS in self.draft.typed and self.draft.can_change_origin
            return (of_tasks if has_other_tasks else "") or self.draft.name or of_tasks or "run"
        return self.draft.cluster if path == CLUSTER else ""

    def is_already_set(self, field: Field) -> bool:
        """Says whether the starting point, or an answer, gives this setting."""
        return field.is_set(self._before)

    def _answer_source(self, index: int) -> None:
        """Settles a source's tasks, grading and harnesses, on which its other fields depend."""
        tasks, grading, *harnesses = answers.lists_of(index)
        self.fields |= {field.path: field for field in (tasks, grading, *harnesses)}
        source = self.values["sources"][index]
        is_new = "data" not in source
        # From the draft's own values, so that choosing a preset's tasks again brings the whole preset back.
        self._settle(tasks, tasks.entry(self.draft.values, self.offer))
        for field in answers.settings_of_source(index, self.values, self.entry(tasks.path), None):
            if field.path.startswith(f"sources.{index}.data."):
                self._settle(field, field.entry(self.values, self.offer))
        profile = self._profile(index)
        self.tasks.append(profile)

        if profile and is_new:
            source |= deepcopy(profile.recommended)
        elif profile and self.entry(tasks.path) != self._inherited[tasks.path]:
            changes = changes_for_dataset(source, profile.recommended)
            source |= changes | ({"arms": [], "held_out_arms": []} if "harness" in changes else {})
            self._expand(index)
        guess = guess_grading(source.get("data", {}), profile) if is_new else None
        if guess:
            source["environment"] = guess.environment
            if grading.path not in self.draft.typed:
                self.reasons[grading.path] = guess.reason
        self._settle(grading, grading.entry(self.values, self.offer) if guess or not is_new else None)
        if is_new and self.entry(grading.path) != answers.FUNCTION:
            source["harness"] = guess_harness(source.get("environment", {}), profile)
            self._expand(index)
        for field in harnesses:
            self._settle(field, field.entry(self.values, self.offer))
            self._expand(index)
        others = answers.settings_of_source(index, self.values, self.entry(tasks.path), self.entry(grading.path))
        self.fields |= {field.path: field for field in others}

    def _settle(self, field: Field, inherited: Any) -> None:
        self._inherited[field.path] = inherited
        if field.path in self.draft.typed:
            self._write(field)

    def _write(self, field: Field) -> None:
        with self._noting(field.path):
            field.write(self.values, self.draft.typed[field.path])

    def _expand(self, index: int) -> None:
        """Writes out the harnesses that a source names."""
        source = self.values["sources"][index]
        source |= expanded({"sources": [source]})["sources"][0]

    def _profile(self, index: int) -> TaskProfile | None:
        """Reads a source's first tasks. If its template is at fault, they are read without it."""
        try:
            data = validate(DataSpec, self.values["sources"][index].get("data", {}) | {"template": None})
        except InputError:
            return None  # The whole spec's validation says why.
        prefix = f"sources.{index}."
        template = value_at(self.values, f"{prefix}data.template", None)
        if template:
            with self._noting(f"{prefix}data.template"):
                return profile_tasks(data.model_copy(update={"template": template}))
        with self._noting(f"{prefix}data.path" if data.path else f"{prefix}tasks"):
            return profile_tasks(data)
        self.mistakes.pop(f"{prefix}data.template", None)  # It was not the template's fault.
        return None

    @contextmanager
    def _noting(self, path: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.mistakes[path] = str(error)

    def _find_open_questions(self) -> None:
        if not value_at(self.values, MODEL, None):
            self.open_questions[MODEL] = "Name a model, or pick one of those offered."
        for index, source in enumerate(self.values["sources"]):
            prefix = f"sources.{index}."
            tasks, grading = self.entry(f"{prefix}tasks"), self.entry(f"{prefix}grading")
            if tasks is None:
                self.open_questions[f"{prefix}tasks"] = "Choose the tasks."
            elif tasks == answers.FILE and not (source["data"].get("path") or source["data"].get("function")):
                self.open_questions[f"{prefix}data.path"] = "Give the path of a file, or pick a function."
            elif grading is None:
                self.open_questions[f"{prefix}grading"] = "Choose how replies are graded."
            if grading == answers.FUNCTION and not value_at(source, "environment.reward", None):
                self.open_questions[f"{prefix}environment.reward"] = "Pick a reward function."
        if self.cluster is None:
            self.open_questions[CLUSTER] = "Choose where it runs."

    def _parse_leniently(self) -> RunSpec | None:
        """Notes the mistakes in the values, and returns the spec without them if that is valid."""
        values = deepcopy(self.values)
        if MODEL in self.open_questions:
            put(values, MODEL, NO_MODEL)
        for index, source in enumerate(values["sources"]):
            if self.open_questions.keys() & {f"sources.{index}.tasks", f"sources.{index}.data.path"}:
                source["data"] = {"path": "none yet"}
        try:
            return parse_spec(expanded(values))
        except InputError as error:
            wrong = error.by_setting or {"": str(error)}
        self.mistakes = dict(wrong) | self.mistakes
        for path in wrong.keys() & self.fields.keys():
            put(values, path, MISSING)
        with suppress(InputError):
            return parse_spec(expanded(values))
        return None

    def _work_out_sizes(self, spec: RunSpec, may_download: bool) -> None:
        self.suggestions = suggest_sizes(spec, self.tasks, self.cluster == LOCAL, may_download)
        for path, suggestion in self.suggestions.items():
            self.reasons[path] = suggestion.reason
            if path not in self.mistakes:
                put(self.values, path, suggestion.value)
        # A value that was worked out may not suit one that was typed.
        self.spec = self._parse_leniently()
