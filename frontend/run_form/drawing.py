"""Draws the form: its heading, the four questions, the summary, the search, the folds and the buttons."""

from typing import Any
from uuid import uuid4

from dash import dcc, html, stringify_id
from dash.development.base_component import Component

from apps.infrastructure.clusters import LOCAL
from apps.infrastructure.selectors import visible_clusters
from apps.runs.services.code import project_folders
from frontend import components as ui
from frontend.run_form import heading
from frontend.run_form.answers import follow_ups, lists_of
from frontend.run_form.composing import Composed
from frontend.run_form.draft import CLUSTER, GRID, MODEL, NAME, PROJECT, SEEDS, TEMPLATE_NAME, YAML
from frontend.run_form.fields import NUMBERS, TOP_SECTION, Field
from frontend.run_form.mistakes import link_to
from frontend.run_form.notes import RECIPE, SHORT_HELP, Notes
from frontend.run_form.search import ALREADY_SET, find_fields
from runtime.launch.memory import DeviceMemory
from runtime.models.memory import GB

SYSTEM_PROMPT = "sources.0.harness.system_prompt"
MOST_NAMED = 4


class Region:
    """Draws the fields of one part of the page, and records what each would hold if it were left alone."""

    def __init__(self, name: str, form: Composed, notes: Notes) -> None:
        self.form = form
        self.notes = notes
        self._name = name
        self._inherited: dict[str, Any] = {}

    def setting(self, path: str, is_wide: bool = False) -> Component:
        """Draws the field of one of the spec's settings."""
        field = self.form.fields[path]
        control: Any = field.control(self.form.entry(path), self.form.offer)
        if path in NUMBERS:
            control.placeholder = self.notes.placeholder(path)
        if path == SYSTEM_PROMPT:
            control.placeholder = "None"
            control.rows = min(len(control.value) // 90 + control.value.count("\n") + 1, 4)
        return self._field(path, control, is_wide, about=field.setting.help if path in SHORT_HELP else path)

    def own(self, path: str, kind: type[Any], is_wide: bool = False, **options: Any) -> Component:
        """Draws a field that is no setting of the spec. `kind` is its control's class."""
        return self._field(path, kind(id={"setting": path}, value=self.form.entry(path), **options), is_wide)

    def store(self) -> Component:
        """Draws the record, once all the fields are drawn."""
        return dcc.Store(id={"inherited": self._name}, data=self._inherited)

    def _field(self, path: str, control: Component, is_wide: bool, about: str = "") -> Component:
        self._inherited[path] = self.form.inherited(path)
        drawn: Any = ui.field(self.notes.label(path), control, wide=is_wide, labels=stringify_id({"setting": path}))
        drawn.children[0].title = about
        drawn.children[-1] = html.Small(self.notes.under(path), id={"note": path})
        drawn.key = path
        return drawn


def draw_form(form: Composed, notice: Any = None, **keeping: Any) -> list[Component]:
    """Draws the whole form. `notice` stands under its title, and `keeping` has the options of assets/draft.js."""
    draft = form.draft
    notes = Notes(form)
    region = Region("main", form, notes)
    parts = [_questions(region), _summary(region), _more(region)]
    foot = _foot(region)
    keeping = {"stage": "drawn", "user": form.offer.user.pk, "address": draft.address} | keeping
    unseen = [
        region.store(),
        dcc.Store(id="draft", data=draft.changed(typed={}, search="").model_dump(mode="json")),
        dcc.Store(id="form-shape", data=form.shape),
        # A new key mounts the widgets anew.
        html.Div(
            [ui.widget("draft", **keeping), ui.widget("first-mistake") if draft.refused_settings else None],
            key=uuid4().hex,
        ),
    ]
    return [
        heading.draw(form, notice),
        # Enter after one of its many settings is more likely a habit than a wish to start training.
        html.Div(parts, className="stack questions", **ui.data(enter="off")),
        foot,
        html.Div(unseen, hidden=True),
    ]


def draw_found(form: Composed, notes: Notes) -> list[Any]:
    """Draws the settings that the search finds, and then the others that were changed or are wrong."""
    region = Region("found", form, notes)
    above = _paths_above(form)
    query = form.draft.search.strip()
    found, more = find_fields(form, query)
    shown = [field for field in found if field.path not in above]
    due = [form.fields[path] for path in form.fields if path in form.draft.typed or path in notes.mistakes]
    others = [field for field in due if field.path not in above and field not in shown]
    links = [link_to(field.path, field.setting.title) for field in found if field.path in above]
    parts: list[Any] = [html.P(["Above: ", *links], className="links muted")] if links else []
    if query and not found:
        parts.append(html.P("No setting fits that. Try another word, or look under Sections.", className="muted"))
    parts += _by_section(region, shown)
    if more:
        parts.append(html.P(f"{more} more fit. Add a word to narrow them down.", className="muted"))
    parts += _by_section(region, others, ", changed")
    return [*parts, region.store()]


def _by_section(region: Region, fields: list[Field], ending: str = "") -> list[Component]:
    """Draws fields under the titles of their sections. With several sources, a title also names the source."""
    sources = region.form.values["sources"]
    sections: dict[str, list[Component]] = {}
    for field in fields:
        title = field.section
        if field.path.startswith("sources.") and len(sources) > 1:
            title += f" of {sources[int(field.path.split('.')[1])].get('name', 'main')}"
        sections.setdefault(title, []).append(region.setting(field.path, field.is_wide))
    return [
        html.Section([html.H3(title + ending), html.Div(drawn, className="fields")], key=title + ending)
        for title, drawn in sections.items()
    ]


def _questions(region: Region) -> Component:
    form = region.form
    model = region.setting(MODEL)
    machine = region.own(CLUSTER, dcc.Dropdown, options=_machines(form), clearable=False, searchable=False)
    sources = form.values["sources"]
    if len(sources) == 1:
        tasks, grading, *rest = _source(region, 0)
        return ui.card(None, html.Div([model, tasks, grading, machine, *rest], className="fields pairs"))
    rows = []
    for index, source in enumerate(sources):
        remove = ui.button("Remove", {"source-edit": index}, "small quiet", title="Remove this source")
        title = html.H3(f"Source {index + 1}: {source.get('name', 'main')}")
        rows += [html.Div([title, remove], className="source-title"), *_source(region, index)]
    return ui.card(None, html.Div([model, machine, *rows], className="fields pairs"))


def _source(region: Region, index: int) -> list[Component]:
    return [region.setting(path) for path in _source_paths(region.form, index)]


def _source_paths(form: Composed, index: int) -> list[str]:
    tasks, grading, *_ = lists_of(index)
    return [tasks.path, grading.path, *follow_ups(index, form.entry(tasks.path), form.entry(grading.path))]


def _summary_paths(form: Composed) -> list[str]:
    has_one_prompt = len(form.values["sources"]) == 1 and SYSTEM_PROMPT in form.fields
    return [*NUMBERS, RECIPE, *([SYSTEM_PROMPT] if has_one_prompt else [])]


def _paths_above(form: Composed) -> set[str]:
    """Returns the paths of the settings that are on the form without a search."""
    of_sources = (path for index in range(len(form.values["sources"])) for path in _source_paths(form, index))
    return {MODEL, *of_sources, *_summary_paths(form)}


def _summary(region: Region) -> Component:
    form = region.form
    fields = [region.setting(path, is_wide=path == SYSTEM_PROMPT) for path in _summary_paths(form)]
    above = _paths_above(form)
    given = [field for field in form.fields.values() if field.path not in above and form.is_already_set(field)]
    if given:
        # A section's name says more than a setting's, such as "Every", does alone.
        names = (field.setting.title if field.section == TOP_SECTION else field.section for field in given)
        titles = list(dict.fromkeys(names))
        more = f" and {len(titles) - MOST_NAMED} more" if len(titles) > MOST_NAMED else ""
        note = _search_link(f"Also set: {', '.join(titles[:MOST_NAMED])}{more}", ALREADY_SET)
    else:
        note = html.Span(
            "Worked out from the four answers. Type over any." if form.suggestions else "", className="muted"
        )
    title = html.Div([html.H2("Training"), note], className="card-title")
    return ui.card(None, title, html.Div(fields, className="fields summary"))


def _more(region: Region) -> Component:
    form = region.form
    box = dcc.Input(
        form.draft.search,
        id="setting-search",
        type="search",
        debounce=0.25,
        autoComplete="off",
        placeholder=f"Search all {len(form.fields)} settings, by our names or by those of verl and TRL",
    )
    sections = dict.fromkeys(field.section for field in form.fields.values())
    browse = html.P([_search_link(section, section) for section in sections], className="links")
    search = html.Div(ui.field("Search the settings", box), className="search")
    found = html.Div(draw_found(form, region.notes), id="found-settings", className="stack")
    folds = [
        ui.fold("Sections", browse, card=False),
        None if form.draft.fork_of else _variants(region),
        _yaml(region),
        _template(region),
        ui.button("Add a source", {"source-edit": "add"}, "small quiet"),
    ]
    return ui.card(None, search, found, html.Div(folds, className="extras"))


def _variants(region: Region) -> Component:
    seeds = region.own(SEEDS, dcc.Input, type="text", placeholder="1")
    example = "optimizer.lr=1e-5,3e-5\nalgorithm.recipe=grpo,dapo"
    grid = region.own(GRID, dcc.Textarea, is_wide=True, rows=2, className="code", placeholder=example, spellCheck=False)
    return _fold(region, "Seeds and variants", (SEEDS, GRID), ui.fields(seeds, grid))


def _yaml(region: Region) -> Component:
    hint = "Paste a spec here, or copy this form out as one."
    parts = [region.own(YAML, dcc.Textarea, rows=12, className="code", spellCheck=False, placeholder=hint)]
    if projects := [{"value": str(folder), "label": str(folder)} for folder in project_folders()]:
        parts.append(region.own(PROJECT, dcc.Dropdown, options=projects, placeholder="The one that has its files"))
    buttons = [ui.button("Fill the form from this", "yaml-to-form"), ui.button("Show the form here", "form-to-yaml")]
    return _fold(region, "YAML", (YAML, PROJECT), *parts, html.Div(buttons, className="actions"))


def _template(region: Region) -> Component:
    name = region.own(TEMPLATE_NAME, dcc.Input, type="text", autoComplete="off")
    return _fold(region, "Save as a template", (TEMPLATE_NAME,), name, html.Div(ui.button("Save", "save-template")))


def _fold(region: Region, title: str, paths: tuple[str, ...], *children: Component) -> Component:
    """Draws a fold, which is open if one of these fields holds something or is wrong."""
    is_open = any(path in region.form.draft.typed or path in region.notes.mistakes for path in paths)
    return ui.fold(title, *children, is_open=is_open, card=False)


def _foot(region: Region) -> Component:
    return html.Div(
        [
            region.own(NAME, dcc.Input, type="text", autoComplete="off"),
            html.Div(region.notes.beside_buttons(), id="form-problem"),
            ui.button("Try a few rollouts", "try-run"),
            ui.button(region.notes.start_label, "start-run", "primary"),
        ],
        className="form-foot",
    )


def _machines(form: Composed) -> list[dict[str, str]]:
    memory = DeviceMemory.here()
    if memory.gpus and memory.gpu:
        here = f"{memory.gpus} GPU{'s' * (memory.gpus > 1)} of {memory.gpu / GB:.0f} GB"
    else:
        here = f"no GPU, {(memory.main or 0) / GB:.0f} GB of memory"
    labels = {LOCAL: f"This machine: {here}"} | {one.name: one.name for one in visible_clusters(form.offer.user)}
    return [{"value": name, "label": label} for name, label in labels.items()]


def _search_link(label: str, query: str) -> Component:
    return html.Button(label, className="link", **ui.data(action="search", text=query))
