"""Draws the form's title, and the choice of what it starts from."""

from typing import Any

from dash import html
from dash.development.base_component import Component

from apps.accounts.models import User
from apps.workbench.projects import project_specs
from apps.workbench.templates import may_change, visible_templates
from frontend import components as ui
from frontend.run_form.composing import Composed
from runtime.spec import preset_names


def draw(form: Composed, notice: Any) -> Component:
    """Draws the title with the notice under it. A fork or a duplicate has no other starting point to offer."""
    draft = form.draft
    lines = [html.P(line, className="muted", role="status") for line in (draft.subtitle, notice) if line]
    actions = []
    if draft.can_change_origin:
        origins = {"": "scratch"} | {f"preset:{name}": name for name in preset_names()}
        buttons = [
            html.Button(label, className="current" * (origin == draft.origin), **ui.clickable({"start-from": origin}))
            for origin, label in origins.items()
        ]
        actions = [
            html.Span("Start from", className="muted"),
            html.Nav(buttons, className="segments"),
            _menu(form.offer.user, draft.origin),
            ui.file_button("A spec file", "spec-file"),
        ]
    title = html.Div([html.H1(draft.title), *lines], className="title")
    return html.Div([title, html.Div(actions, className="actions")], className="page-header")


def _menu(user: User, current: str) -> Component:
    """Draws the list of the team's templates, and of the projects in the server's code folders."""
    labels = {}
    templates: list[Component] = []
    for template in visible_templates(user).defer("spec"):
        origin = f"template:{template.pk}"
        labels[origin] = template.name
        question = ui.data(confirm=f"Remove the template {template.name}? Runs that came from it stay.")
        remove = ui.button("Remove", {"remove-template": template.pk}, "small quiet", **question)
        choice = _choice(origin, template.name, f"by {template.owner}")
        templates.append(html.Div([choice, remove if may_change(user, template) else None]))
    projects: list[Component] = []
    for file in project_specs(user):
        origin = f"project:{file}"
        labels[origin] = file.parent.name
        projects.append(html.Div(_choice(origin, file.parent.name, str(file))))
    no_templates = html.P("None yet. Save one at the foot of this form.", className="muted")
    no_projects = html.P(ui.with_code("None has a run.yaml under `rollhouse up --code`."), className="muted")
    items = [html.H3("Templates"), *(templates or [no_templates]), html.H3("Projects"), *(projects or [no_projects])]
    summary = html.Summary(labels.get(current, "Templates and projects"), className="button")
    return html.Details([summary, html.Div(items, className="card")], className="origins")


def _choice(origin: str, name: str, about: str) -> Component:
    return html.Button([html.B(name), html.Small(about)], className="choice", **ui.clickable({"start-from": origin}))
