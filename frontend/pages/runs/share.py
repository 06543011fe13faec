"""The page that shows runs to others, through public links and through files."""

from collections import Counter
from datetime import timedelta
from string import ascii_uppercase
from typing import Any

from dash import ALL, Output, State, ctx, dcc, html, no_update, stringify_id
from dash.development.base_component import Component
from django.conf import settings
from django.utils import timezone

from apps.board.variants.grouping import sweep_of
from apps.board.view import EVERYTHING, PANELS, PRIVATE_PARTS
from apps.runs.models import Run
from apps.runs.selectors import get_run, visible_runs
from apps.sharing import services
from apps.sharing.models import Share
from apps.sharing.names import custom_tags, names_to_alias
from apps.sharing.selectors import get_share, visible_shares
from frontend import components as ui
from frontend.callbacks import can_operate, clicked, current_user, on_click
from frontend.edits import Edit, Values
from frontend.pages.runs.frame import frame
from runtime.errors import InputError

EXPIRIES = {"Never": None, "In an hour": 1, "In a day": 24, "In a week": 24 * 7, "In 30 days": 24 * 30}
MOST_TAGS_LISTED = 300
UNCHANGED = "As it is"
RUN = State("run-id", "data")
ALIASES = State({"alias": ALL}, "value")
PAGE = Output("sharing", "children", allow_duplicate=True)
EDIT = Edit("share-seen", {"title": "the title"})
# Starts the key of an alias among the form's values.
ALIAS_OF = "the alias of "


def layout(query: dict[str, str], run_id: int) -> Component:
    """Draws the run's links and downloads. The query's `with` names more runs for a new link to show."""
    run = get_run(current_user(), run_id)
    others = [int(other) for other in query.get("with", "").split(",") if other.isdecimal()]
    return frame(
        run, "Share", html.Div(_sharing(run, others=others), id="sharing") if can_operate() else None, _files(run)
    )


def _sharing(run: Run, editing: Share | None = None, others: list[int] | None = None) -> Component:
    local = (
        f"Links start with {settings.SHARE_URL}, which only this machine can open. For others to use them, start "
        "Rollhouse with --public-url, or with --share-port and --share-url."
    )
    warning = ui.banner(local, "warning") if services.links_are_local() else None
    return ui.stack(warning, _links(run), _form(run, editing, others or []))


def _links(run: Run) -> Component | None:
    rows = [
        [
            [
                html.A(share.url, href=share.url, target="_blank", className="code wrap")
                if share.state == "open"
                else "",
                html.Small(html.P(_summary(share))),
            ],
            ui.badge(share.state),
            html.Div(_actions(run, share), className="actions") if share.state == "open" else "",
        ]
        for share in visible_shares(current_user()).filter(runs=run).select_related("owner").order_by("-id")
    ]
    note = "A link ignores your sign-in, so opening it shows you just what the public sees."
    return ui.card("Public links", ui.table(["Link", "", ""], rows), note=note) if rows else None


def _summary(share: Share) -> str:
    private = [part for part in PRIVATE_PARTS if part in share.shows]
    parts = [
        share.title or _named(share.shown_runs),
        f"{len(set(share.shows) & PANELS.keys())} of {len(PANELS)} panels",
        f"also {', '.join(private)}" if private else "nothing private",
        f"{len(share.aliases)} aliased" if share.aliases else "real names",
        f"until {share.expires:%Y-%m-%d %H:%M} UTC" if share.expires else "no expiry",
        f"by {share.owner.username}",
    ]
    return " · ".join(parts)


def _named(runs: list[Run]) -> str:
    sweep = sweep_of(runs)
    return f"{len(runs)} runs of the sweep {sweep.name}" if sweep else ", ".join(run.name for run in runs)


def _actions(run: Run, share: Share) -> list[Component]:
    question = "Revoke this link? Pages that are open on it will close."
    return [
        html.Button("Copy", className="button small", **ui.data(action="copy", text=share.url)),
        html.A("View as the public", href=share.url, target="_blank", className="button small"),
        ui.download_button("HTML", f"/api/v1/runs/{run.pk}/html/?share={share.pk}", "small"),
        ui.button("Edit", {"edit-share": share.pk}, "small"),
        ui.button("Revoke", {"revoke": share.pk}, "small danger", **ui.data(confirm=question)),
    ]


def _form(run: Run, share: Share | None, others: list[int]) -> Component:
    """Draws the form that changes `share`, or with none the form that makes a link to `run` and the `others`."""
    if share:
        shows = share.shows
        aliases = share.aliases
        runs = share.shown_runs
        expiries = [UNCHANGED, *EXPIRIES]
    else:
        shows = list(PANELS)
        aliases = {}
        runs = [run, *visible_runs(current_user()).filter(pk__in=others).exclude(pk=run.pk)]
        expiries = list(EXPIRIES)

    def checklist(id: str, labels: dict[str, str]) -> Component:
        options: Any = [{"value": part, "label": label} for part, label in labels.items()]
        return dcc.Checklist(options, [part for part in labels if part in shows], id=id, inline=True)

    def alias_field(name: str, role: str) -> Component:
        id = {"alias": name}
        control = dcc.Input(aliases.get(name, ""), id=id, type="text", placeholder="Its own name")
        return ui.field(f"{role.capitalize()} {name}", control, labels=stringify_id(id))

    roles = {name: role for role, names in names_to_alias(runs).items() for name in names}
    # A sweep's name starts the name of each of its runs, so one alias serves them all.
    own_names = {sweep.name: "sweep"} if (sweep := sweep_of(runs)) else {one.name: "run" for one in runs}
    roles = own_names | dict.fromkeys(aliases, "name") | roles
    choices = ui.fold(
        "What it shows",
        ui.fields(
            ui.field("Title", dcc.Input(share.title if share else "", id="share-title", type="text"), wide=True),
            ui.field(
                "Expires", dcc.Dropdown(expiries, expiries[0], id="share-expiry", clearable=False, searchable=False)
            ),
        ),
        ui.field("Panels", checklist("share-panels", PANELS)),
        ui.field("Private unless ticked", checklist("share-private", PRIVATE_PARTS)),
        ui.fields(*(alias_field(name, role) for name, role in roles.items())),
        html.Div(ui.button("Alias every source and harness", "alias-all", "small")),
        *_more_aliases(runs),
        dcc.Store(id="alias-roles", data=list(roles.values())),
        note="" if share else "Every panel and nothing private, under real names, with no expiry",
        is_open=bool(share),
        card=False,
    )
    label = "Save the link" if share else "Make a public link"
    note = f"A live, read-only page of {_named(runs)}, for anyone who has its address."
    return ui.card(
        "Change this link" if share else "New link",
        html.Div([ui.button(label, "save-share", "primary"), html.Div(id="share-problem")], className="actions"),
        choices,
        dcc.Store(id="share-of", data={"share": share and share.pk, "runs": [one.pk for one in runs]}),
        EDIT.store(_shown(share) if share else {}),
        note=note if len(runs) > 1 or share else f"{note} To show several runs, share from the Compare page.",
    )


def _more_aliases(runs: list[Run]) -> list[Component]:
    """Draws the box in which any other name can be hidden, and the tags in which such names may be."""
    box = dcc.Textarea("", id="share-more-aliases", placeholder="AcmeBank = customer", rows=2)
    help = "One on each line, as `NAME = ALIAS`. A name is replaced wherever it stands as a word."
    parts = [ui.fields(ui.field("Other names to hide", box, help, wide=True))]
    if tags := custom_tags(runs):
        listing = html.P(", ".join(tags[:MOST_TAGS_LISTED]), className="code wrap")
        note = f"The first {MOST_TAGS_LISTED} of {len(tags):,}" if len(tags) > MOST_TAGS_LISTED else ""
        parts.append(ui.fold("Tags that hold names of your own", listing, note=note, card=False))
    return parts


def _read_aliases(text: str) -> dict[str, str]:
    aliases = {}
    for line in filter(str.strip, text.splitlines()):
        name, equals, alias = line.rpartition("=")
        if not equals:
            raise InputError(f"Write each other name to hide as NAME = ALIAS. This line has no '=': {line:.100}")
        aliases[name.strip()] = alias
    return aliases


def _shown(share: Share) -> Values:
    return _as_values(share.title, share.shows, share.aliases)


def _as_values(title: str, shows: list[str], aliases: dict[str, str]) -> Values:
    """Returns a link's options with a value for each tick and each alias, so that each can be changed alone."""
    ticks = {part: part in shows for part in EVERYTHING}
    return {"title": title} | ticks | {ALIAS_OF + name: alias for name, alias in aliases.items()}


def _as_options(values: Values) -> dict[str, Any]:
    aliases = {key.removeprefix(ALIAS_OF): text for key, text in values.items() if key.startswith(ALIAS_OF) and text}
    return {"title": values["title"], "shows": [part for part in EVERYTHING if values[part]], "aliases": aliases}


def _files(run: Run) -> Component:
    files = {
        "HTML": ("html", "The public page as one file, which opens with no server. Long series are thinned."),
        "CSV": ("csv", "Every point of every metric."),
        "Bundle": ("bundle", "For another Rollhouse to import. It has the private parts too, but no checkpoint."),
    }
    rows = [
        [ui.download_button(name, f"/api/v1/runs/{run.pk}/{route}/", "small"), text]
        for name, (route, text) in files.items()
    ]
    return ui.card("Files", ui.table(["Download", ""], rows))


@on_click(
    "save-share",
    PAGE,
    Output("share-problem", "children"),
    *(State(f"share-{part}", "value") for part in ("title", "expiry", "panels", "private", "more-aliases")),
    State("share-of", "data"),
    EDIT.seen,
    RUN,
    ALIASES,
)
def save(
    title: str,
    expiry: str,
    panels: list[str],
    private: list[str],
    more_aliases: str | None,
    of: dict[str, Any],
    seen: Values,
    run_id: int,
    _: list[str],
) -> tuple[Any, Any]:
    """Changes the link that is being edited, or makes a new one."""
    user = current_user()
    aliases = {entry["id"]["alias"]: entry["value"] for entry in ctx.states_list[-1] if entry.get("value", "").strip()}
    options: dict[str, Any] = {}
    if expiry in EXPIRIES:
        hours = EXPIRIES[expiry]
        options["expires"] = timezone.now() + timedelta(hours=hours) if hours else None
    try:
        aliases.update(_read_aliases(more_aliases or ""))
        # An alias that was emptied is among what was seen, and not among `aliases`.
        typed = dict.fromkeys(seen) | _as_values(title, [*panels, *private], aliases)
        if of["share"]:
            with EDIT.saving(seen, typed, lambda: _shown(get_share(user, of["share"]))) as changes:
                share = get_share(user, of["share"])
                services.change_share(user, share, **options, **_as_options(_shown(share) | changes))
        else:
            runs = list(visible_runs(user).filter(pk__in=of["runs"]))
            services.create_share(user, runs, **options, **_as_options(typed))
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    return _sharing(get_run(user, run_id)), no_update


@on_click("alias-all", Output({"alias": ALL}, "value"), State("alias-roles", "data"), ALIASES)
def alias_all(roles: list[str], given: list[str]) -> list[str]:
    """Gives each source and harness that has no alias one such as `source-A`."""
    aliases = []
    seen = Counter[str]()
    for role, alias in zip(roles, given, strict=True):
        rounds, letter = divmod(seen[role], len(ascii_uppercase))
        seen[role] += 1
        invented = f"{role}-{ascii_uppercase[letter]}{rounds or ''}" if role in ("source", "harness") else ""
        aliases.append(alias or invented)
    return aliases


@on_click({"edit-share": ALL}, PAGE, RUN)
def edit(run_id: int) -> Any:
    """Fills the form with the clicked link's settings."""
    user = current_user()
    return _sharing(get_run(user, run_id), get_share(user, clicked()["edit-share"]))


@on_click({"revoke": ALL}, PAGE, RUN)
def revoke(run_id: int) -> Component:
    """Revokes the clicked link."""
    services.revoke_share(current_user(), get_share(current_user(), clicked()["revoke"]))
    return _sharing(get_run(current_user(), run_id))
