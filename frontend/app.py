"""The Dash app: the frame round every page, and the router that picks the page."""

import logging
import re
from typing import Any
from urllib.parse import parse_qsl, unquote

import flask
import plotly.io.json
from dash import Dash, Input, Output, callback, dcc, html, no_update, set_props
from dash.development.base_component import Component
from django.conf import settings
from django.core.exceptions import ObjectDoesNotExist, PermissionDenied
from django.http import Http404

from apps.accounts.models import Role
from apps.common.removable import InBin
from frontend import components as ui
from frontend.callbacks import CLICK_STORES, can_operate, current_user
from frontend.pages import Routes
from frontend.pages.admin.routes import ROUTES as ADMIN_ROUTES
from frontend.pages.datasets.routes import ROUTES as DATASET_ROUTES
from frontend.pages.harnesses.routes import ROUTES as HARNESS_ROUTES
from frontend.pages.jobs.routes import ROUTES as JOB_ROUTES
from frontend.pages.outcomes.routes import ROUTES as OUTCOME_ROUTES
from frontend.pages.penalties.routes import ROUTES as PENALTY_ROUTES
from frontend.pages.runs.routes import ROUTES as RUN_ROUTES
from frontend.pages.storage.routes import ROUTES as STORAGE_ROUTES
from runtime.errors import InputError

logger = logging.getLogger(__name__)
SERVER_ERROR = "Something went wrong on the server. Its log has the details."

ROUTES: Routes = (
    RUN_ROUTES | OUTCOME_ROUTES | JOB_ROUTES | HARNESS_ROUTES | PENALTY_ROUTES | DATASET_ROUTES | ADMIN_ROUTES
) | STORAGE_ROUTES
INDEX = """<!DOCTYPE html>
<html lang="en">
<head>
  {%metas%}
  <title>{%title%}</title>
  <link rel="icon" href="/assets/logo.svg">
  <script src="/assets/theme.js"></script>
  {%css%}
</head>
<body>
  {%app_entry%}
  <footer>{%config%}{%scripts%}{%renderer%}<script type="module" src="/assets/main.js"></script></footer>
</body>
</html>"""


def _show_failure(error: Exception) -> None:
    """Reports a callback's exception to the user as a toast, or as a 403 if they lack the role."""
    if isinstance(error, PermissionDenied):
        flask.abort(flask.make_response({"detail": str(error)}, 403))
    if isinstance(error, InputError | InBin):
        message = str(error)
    elif isinstance(error, ObjectDoesNotExist | Http404):
        message = "That no longer exists."
    else:
        logger.error("A callback failed.", exc_info=error)
        message = SERVER_ERROR
    set_props("toast", {"children": ui.toast(message)})


# Dash's replies are written by plotly. Its other engine looks into pandas, even while another thread is importing that.
plotly.io.json.config.default_engine = "json"
app = Dash(
    __name__,
    title="Rollhouse",
    update_title=None,
    index_string=INDEX,
    # Scripts are modules, which main.js imports.
    assets_ignore=r".*\.js$",
    suppress_callback_exceptions=True,
    csrf_token_name=settings.CSRF_COOKIE_NAME,
    on_error=_show_failure,
    add_log_handler=False,
    enable_mcp=False,
    # With asgiref installed Dash would run callbacks on an event loop, where the ORM refuses to work.
    use_async=False,
)


app.layout = html.Div(
    [
        dcc.Location(id="location", refresh="callback-nav"),
        html.Header(id="header", className="top-bar"),
        html.Div(hidden=True, className="server-warning", **ui.data(widget="scheduler-warning")),
        html.Main(ui.loading(), id="page", className="page"),
        html.Div(id="toast", role="alert"),
        *CLICK_STORES,
    ]
)


def _show_broken_page(error: Exception) -> tuple[Any, Component]:
    logger.error("A page failed.", exc_info=error)
    return no_update, ui.empty("This page did not load", SERVER_ERROR, html.A("Try again", href="", className="button"))


@callback(
    Output("header", "children"),
    Output("page", "children"),
    Input("location", "pathname"),
    Input("location", "search"),
    on_error=_show_broken_page,
)
def show_page(path: str | None, search: str | None) -> tuple[Any, Component]:
    """Draws the top bar and the page whenever the address changes."""
    path = (path or "").rstrip("/") or "/"
    query = dict(parse_qsl((search or "").lstrip("?")))
    # The key makes React build each page afresh, so no widget or input carries over from the last.
    return _header(path), html.Div(_page(path, query), key=f"{path}{search}")


def _page(path: str, query: dict[str, str]) -> Component:
    back = ui.link_button("See the runs", "/")
    for pattern, layout in ROUTES.items():
        if match := re.fullmatch(pattern, path):
            try:
                named = {key: unquote(part) for key, part in match.groupdict().items()}
                return layout(query, **named) if named else layout(query, *map(int, match.groups()))
            except InBin as error:
                return ui.empty(
                    "This has been deleted",
                    str(error),
                    ui.link_button("Open the bin", "/bin") if can_operate() else back,
                )
            except (ObjectDoesNotExist, Http404):
                break
            except (PermissionDenied, InputError) as error:
                return ui.empty("This page cannot be shown", str(error), back)
    return ui.empty("Nothing here", "Check the address.", back)


def _header(path: str) -> Component:
    user = current_user()
    sections = {
        "Jobs": "/jobs",
        "Datasets": "/datasets",
        "Harnesses": "/harnesses",
        "Rules": "/rules",
        "Judges": "/judges",
        "Clusters": "/clusters",
    }
    if can_operate():
        sections["Storage"] = "/storage"
    if user.has_role(Role.ADMIN):
        sections["Users"] = "/users"
    path = "/storage" if path == "/bin" else path
    is_in_runs = path != "/account" and not path.startswith(tuple(sections.values()))
    tabs = [("Runs", "/", is_in_runs)]
    tabs += [(name, href, path.startswith(href)) for name, href in sections.items()]
    return html.Div(
        [
            dcc.Link([html.Img(src="/assets/logo.svg", alt=""), html.Span("Rollhouse")], href="/", className="brand"),
            html.Nav([dcc.Link(name, href=href, className="current" if here else "") for name, href, here in tabs]),
            dcc.Link(user.username, href="/account", title="Your tokens and password", className="muted who"),
            html.Button("Theme", className="button quiet", title="Light or dark", **ui.data(action="theme")),
            html.Button("Sign out", className="button quiet", **ui.data(action="sign-out")),
        ],
        className="top-bar-inner",
    )
