"""What the form says under each field, and beside its buttons. All of it is redrawn as the user types."""

from collections.abc import Mapping
from typing import Any

from dash import dcc, html

from apps.runs.selectors import visible_runs
from frontend import components as ui
from frontend.code_picker import NO_FOLDERS, broken_files
from frontend.run_form.composing import Composed
from frontend.run_form.draft import CLUSTER, FIRST_TASKS, GRID, MODEL, NAME, PROJECT, SEEDS, TEMPLATE_NAME, YAML
from frontend.run_form.mistakes import WHOLE_FORM, link_to, place_mistakes, with_labels
from frontend.run_form.variants import read_variants
from runtime.errors import InputError
from runtime.media.marks import kind_of
from runtime.models import hub

RECIPE = "algorithm.recipe"
USUAL_MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen3-0.6B", hub.TINY_MOE)
MODELS_BY_MEDIA = {
    "image": ("HuggingFaceTB/SmolVLM-256M-Instruct", hub.TINY_VISION),
    "audio": ("Qwen/Qwen2-Audio-7B-Instruct",),
}
RUNS_RECALLED = 20
# The fields that are no settings of the spec, each with its label and its help.
OWN_FIELDS = {
    NAME: ("Run name", ""),
    CLUSTER: ("Machine", ""),
    SEEDS: ("Seeds", "How many, such as `3`, or which, such as `7,8,9`."),
    GRID: ("Settings to vary", "One setting on each line, with its values. Every combination is run."),
    YAML: ("Spec", ""),
    PROJECT: ("Project", "The folder that the spec's relative paths start from."),
    TEMPLATE_NAME: ("Template name", "Everyone on the team can start from it. It replaces your own of that name."),
}
# For the fields that have room for only a few words. Their whole help shows on hover.
SHORT_HELP = {
    "steps": "Batches to train on",
    "sampling.prompts_per_step": "Tasks in a batch",
    "sampling.group_size": "Rollouts of each task",
    "optimizer.lr": "The size of each update",
    "sampling.max_new_tokens": "The longest turn",
    "sampling.max_context": "The longest dialogue",
    "lora.rank": "With none, all weights",
    RECIPE: "The RL algorithm",
}


class Notes:
    """The notes of one form."""

    def __init__(self, form: Composed, *refusals: Mapping[str, str]) -> None:
        """`refusals` has further mistakes by dotted path, which the server found."""
        self._form = form
        self.run_count = 1
        try:
            self.run_count = read_variants(form).count
        except InputError as error:
            refusals = (*refusals, error.by_setting)
        # By the path of the field that each belongs at.
        self.mistakes = place_mistakes(form, *refusals)

    @property
    def start_label(self) -> str:
        return "Start run" if self.run_count == 1 else f"Start {self.run_count} runs"

    def under(self, path: str) -> list[Any]:
        """Draws what stands under a field: its mistake if it has one, or else its help."""
        if path not in self.mistakes:
            return self._help(path)
        mistake = html.Span(with_labels(self._form, ui.visible(self.mistakes[path])), className="mistake", role="alert")
        is_open = path in self._form.open_questions
        return [mistake, *(self._help(path) if is_open and path.endswith((MODEL, ".reward")) else [])]

    def placeholder(self, path: str) -> str:
        """Returns the value that a number of the summary has while its field is empty."""
        form = self._form
        if path == "steps" and (epochs := form.values.get("epochs")):
            return f"{epochs} epochs"
        suggestion = form.suggestions.get(path)
        value = suggestion.value if suggestion else form.fields[path].setting.default
        return "none" if value is None else f"{value:g}".replace("e-0", "e-")

    def beside_buttons(self) -> Any:
        """Draws the mistakes that belong to no field, and a link to each field that has one."""
        links: list[Any] = []
        for path in self.mistakes:
            if path != WHOLE_FORM:
                links += [", " if links else "To put right: ", link_to(path, self.label(path))]
        general = with_labels(self._form, ui.visible(self.mistakes.get(WHOLE_FORM, "")))
        return html.Span([*general, " ", *links], className="mistake") if self.mistakes else None

    def label(self, path: str) -> str:
        """Returns a field's label."""
        return OWN_FIELDS[path][0] if path in OWN_FIELDS else self._form.fields[path].setting.title

    def _help(self, path: str) -> list[Any]:
        form = self._form
        if path in form.reasons:
            return [form.reasons[path]]
        if path in SHORT_HELP:
            return [SHORT_HELP[path]]
        if path in OWN_FIELDS:
            return ui.with_code(OWN_FIELDS[path][1])
        if path not in form.fields:
            return []  # Another answer has left it no use, and the form is about to be redrawn.
        if path == MODEL:
            return self._models()
        if path.endswith(".tasks") and path != FIRST_TASKS:
            return []
        if path.endswith(".data.path"):
            return ui.with_code("Its whole path, in a project or under `ROLLHOUSE_FILE_ROOTS`.")
        if path.endswith(".data.function"):
            return ["In place of a file: one that yields the rows."]
        if path == FIRST_TASKS:
            return [dcc.Link("Upload a dataset", href="/datasets"), ". This draft is kept meanwhile."]
        if path.endswith(".grading"):
            tasks = form.tasks[int(path.split(".")[1])]
            has_no_answers = tasks and tasks.answers == "missing" and form.entry(path) is None
            return ["These tasks have no answers. Choose a judge or a function." if has_no_answers else ""]
        if path.endswith(".environment.reward"):
            if errors := broken_files(form.offer.code):
                return [html.Span(ui.visible(errors), className="caution")]
            return ui.with_code("Written for verl, for TRL or for Rollhouse." if form.offer.code else NO_FOLDERS)
        return ui.with_code(form.fields[path].setting.help)

    def _models(self) -> list[Any]:
        """Draws a button for each model that is offered."""
        return [
            html.Button(
                name.rpartition("/")[2], className="link", title=name, **ui.data(action="fill", path=MODEL, text=name)
            )
            for name in self._models_to_offer()[: len(USUAL_MODELS)]
        ]

    def _models_to_offer(self) -> list[str]:
        """Returns the user's latest models and the usual ones. Tasks with media get only models that take them."""
        if media := next((tasks.first.media for tasks in self._form.tasks if tasks and tasks.first.media), None):
            return list(MODELS_BY_MEDIA[kind_of(media[0])])
        user = self._form.offer.user
        own = visible_runs(user).filter(owner=user, external=False).order_by("-id")[:RUNS_RECALLED]
        return list(dict.fromkeys([*filter(None, own.values_list("spec__model__name", flat=True)), *USUAL_MODELS]))
