"""The pages of the registered clusters, where an admin adds, edits and removes them."""

from typing import Any

from dash import ALL, Output, State, ctx, dcc, html, no_update, stringify_id
from dash.development.base_component import Component

from apps.accounts.models import Role
from apps.accounts.services import require
from apps.infrastructure import clusters
from apps.infrastructure.models import Cluster
from apps.infrastructure.selectors import get_cluster, visible_clusters
from apps.runs.models import LIVE
from apps.runs.selectors import visible_runs
from frontend import components as ui
from frontend.callbacks import clicked, current_user, navigation, on_click
from frontend.edits import Edit, Values
from frontend.pages.admin import slurm_form
from runtime.errors import InputError

TEXTS = {
    "name": ("Name", "What a run calls it."),
    "address": ("Address", "Of Ray's Jobs API, such as `http://head:8265`."),
    "token": ("Token", "The nodes' `RAY_AUTH_TOKEN`. It is never shown, and an empty field keeps it."),
    "server_url": ("Server address", "Where its nodes reach this server, if not as browsers do."),
}
SWITCHES = {
    "is_default": ("Default", "It gets the runs that name no cluster."),
    "shares_files": ("Shares files", "Its nodes see this server's folders at the same paths."),
}
EDIT = Edit("cluster-seen", {key: label for key, (label, _) in (TEXTS | SWITCHES).items()})


def layout(query: dict[str, str]) -> Component:
    """Draws the list of clusters."""
    buttons = [
        ui.link_button("New Ray cluster", "/clusters/new"),
        ui.link_button("New Slurm cluster", "/clusters/slurm"),
    ]
    new = buttons if current_user().has_role(Role.ADMIN) else []
    subtitle = "Ray and Slurm clusters that runs may train on. An admin registers them."
    return ui.stack(ui.page_header("Clusters", subtitle, new), html.Div(_listing(), id="clusters"))


def form_layout(query: dict[str, str], cluster_id: int | None = None) -> Component:
    """Draws the form that edits a cluster, or with no id the form that registers a Ray cluster."""
    require(current_user(), Role.ADMIN)
    cluster = Cluster() if cluster_id is None else get_cluster(current_user(), cluster_id)
    if cluster.kind == "slurm":
        return slurm_form.layout(query, cluster)

    def text(key: str) -> Component:
        id = {"cluster-field": key}
        label, help = TEXTS[key]
        if key == "token":
            control = dcc.Input("", id=id, type="password", autoComplete="new-password")
        else:
            control = dcc.Input(getattr(cluster, key), id=id, type="text", disabled=key == "name" and bool(cluster_id))
        return ui.field(label, control, help, labels=stringify_id(id))

    switches = [
        ui.field(label, ui.switch({"cluster-field": key}, getattr(cluster, key)), help)
        for key, (label, help) in SWITCHES.items()
    ]
    foot = [
        html.Div(id="cluster-problem"),
        ui.link_button("Cancel", "/clusters"),
        ui.button("Save", "save-cluster", "primary"),
    ]
    return ui.stack(
        ui.page_header(cluster.name or "New Ray cluster", ui.with_code("Start its nodes with `rollhouse node`.")),
        ui.card(None, ui.fields(*map(text, TEXTS), *switches)),
        html.Div(foot, className="form-foot"),
        dcc.Store(id="edited-cluster", data=cluster_id),
        EDIT.store(_shown(cluster)),
    )


@on_click(
    "save-cluster",
    navigation(),
    Output("cluster-problem", "children"),
    State("edited-cluster", "data"),
    EDIT.seen,
    State({"cluster-field": ALL}, "value"),
)
def save(cluster_id: int | None, seen: Values, _: list[Any]) -> tuple[Any, Any]:
    """Registers or changes the cluster and goes to its page. An empty token keeps the stored one."""
    given = {entry["id"]["cluster-field"]: entry.get("value") for entry in ctx.states_list[-1]}
    values: dict[str, Any] = {key: (given[key] or "").strip() for key in TEXTS}
    values |= {key: bool(given[key]) for key in SWITCHES}
    user = current_user()
    try:
        if cluster_id is not None:
            with EDIT.saving(seen, values, lambda: _shown(get_cluster(user, cluster_id))) as changes:
                cluster = clusters.register_cluster(user, **changes | {"name": get_cluster(user, cluster_id).name})
        elif visible_clusters(user).filter(name=values["name"]).exists():
            raise InputError(f"There is already a cluster named '{values['name']}'. Edit it, or choose another name.")
        else:
            cluster = clusters.register_cluster(user, **values)
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    return f"/clusters/{cluster.pk}", None


@on_click({"remove-cluster": ALL}, Output("clusters", "children"))
def remove() -> Component:
    """Removes the clicked cluster, and redraws the list."""
    clusters.remove_cluster(current_user(), get_cluster(current_user(), clicked()["remove-cluster"]))
    return _listing()


def _shown(cluster: Cluster) -> Values:
    return {key: getattr(cluster, key) for key in TEXTS | SWITCHES} | {"token": ""}


def _listing() -> Component:
    rows = [
        [
            [
                dcc.Link(html.B(cluster.name), href=f"/clusters/{cluster.pk}"),
                " ",
                ui.badge("default") if cluster.is_default else None,
            ],
            cluster.kind.title(),
            html.Code(cluster.location),
            visible_runs(current_user()).filter(cluster=cluster, status__in=LIVE).count(),
            _actions(cluster) if current_user().has_role(Role.ADMIN) else None,
        ]
        for cluster in visible_clusters(current_user())
    ]
    if not rows:
        return ui.card(None, ui.empty("No clusters", "Runs train on this server's own machine."))
    return ui.card(None, ui.table(["Name", "Kind", "Where", "Live runs", ""], rows))


def _actions(cluster: Cluster) -> Component:
    question = ui.data(confirm=f"Remove {cluster}? Its nodes are left running.")
    buttons = [
        ui.link_button("Edit", f"/clusters/{cluster.pk}/edit", "small"),
        ui.button("Remove", {"remove-cluster": cluster.pk}, "small danger", **question),
    ]
    return html.Div(buttons, className="actions")
