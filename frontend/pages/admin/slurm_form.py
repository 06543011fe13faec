"""The form on which an admin registers or edits a Slurm cluster."""

from typing import Any

from dash import ALL, Output, State, ctx, dcc, html, no_update, stringify_id
from dash.development.base_component import Component

from apps.accounts.models import Role
from apps.accounts.services import require
from apps.infrastructure import clusters
from apps.infrastructure.models import Cluster
from apps.infrastructure.selectors import get_cluster, visible_clusters
from apps.infrastructure.slurm.settings import SlurmSettings
from frontend import components as ui
from frontend.callbacks import current_user, navigation, on_click
from frontend.edits import Edit, Values, as_text
from runtime.errors import InputError

SLURM = SlurmSettings.model_fields
# The label and the help of each field.
FIELDS = {
    "name": ("Name", "What a run calls it."),
    "server_url": ("Server address", "Where its nodes reach this server. With none, they talk through the store."),
    "is_default": ("Default", "It gets the runs that name no cluster."),
    "shares_files": ("Shares files", "Its nodes see this server's folders at the same paths."),
    **{key: (field.title or key, field.description or "") for key, field in SLURM.items()},
}
SWITCHES = ("is_default", "shares_files")
SEVERAL_LINES = ("options", "setup")
CARDS = {
    "Where it is": ("name", "login", "ssh_config", "folder", "server_url", "shares_files", "is_default"),
    "What a job asks for": (
        "partition", "account", "time_limit_minutes", "save_seconds", "gpus_per_node", "gpu_type", "cpus_per_node",
        "cpus_per_device", "memory_gb_per_device", "options",
    ),
    "How a job starts": ("setup",),
}  # fmt: skip
EXAMPLE_SETUP = "module load cuda\nsource /shared/rollhouse/venv/bin/activate"
EDIT = Edit("slurm-seen", {key: label for key, (label, _) in FIELDS.items()})


def layout(query: dict[str, str], cluster: Cluster | None = None) -> Component:
    """Draws the form that edits a Slurm cluster, or with none the form that registers one."""
    require(current_user(), Role.ADMIN)
    cluster = cluster or Cluster(slurm={})
    shown = _shown(cluster)
    cards = [ui.card(title, ui.fields(*(_field(key, shown) for key in keys))) for title, keys in CARDS.items()]
    foot = [
        html.Div(id="slurm-problem"),
        ui.link_button("Cancel", "/clusters"),
        ui.button("Save", "save-slurm", "primary"),
    ]
    return ui.stack(
        ui.page_header(cluster.name or "New Slurm cluster", "Each run or job there is a batch job of one account."),
        *cards,
        html.Div(foot, className="form-foot"),
        dcc.Store(id="edited-slurm", data=cluster.pk),
        EDIT.store(shown),
    )


@on_click(
    "save-slurm",
    navigation(),
    Output("slurm-problem", "children"),
    State("edited-slurm", "data"),
    EDIT.seen,
    State({"slurm-field": ALL}, "value"),
)
def save(cluster_id: int | None, seen: Values, _: list[Any]) -> tuple[Any, Any]:
    """Registers or changes the cluster, and goes to its page."""
    user = current_user()
    require(user, Role.ADMIN)
    given = {entry["id"]["slurm-field"]: entry.get("value") for entry in ctx.states_list[-1]}
    typed = {key: bool(given[key]) if key in SWITCHES else as_text(given[key]).strip() for key in FIELDS}
    try:
        if cluster_id is not None:
            with EDIT.saving(seen, typed, lambda: _shown(get_cluster(user, cluster_id))) as changes:
                cluster = _register(changes | {"name": get_cluster(user, cluster_id).name})
        elif visible_clusters(user).filter(name=typed["name"]).exists():
            raise InputError(f"There is already a cluster named '{typed['name']}'. Edit it, or choose another name.")
        else:
            cluster = _register(typed)
    except InputError as error:
        return no_update, ui.banner(_with_labels(str(error)), "error")
    return f"/clusters/{cluster.pk}", None


def _field(key: str, shown: Values) -> Component:
    id = {"slurm-field": key}
    label, help = FIELDS[key]
    if key in SWITCHES:
        return ui.field(label, ui.switch(id, shown[key]), help)
    control: Component
    if key in SEVERAL_LINES:
        rows = max(3, shown[key].count("\n") + 2)
        example = EXAMPLE_SETUP if key == "setup" else ""
        control = dcc.Textarea(shown[key], id=id, rows=rows, className="code", spellCheck=False, placeholder=example)
    else:
        control = dcc.Input(shown[key], id=id, type="text", disabled=key == "name" and bool(shown[key]))
    return ui.field(label, control, help, wide=key in SEVERAL_LINES, labels=stringify_id(id))


def _shown(cluster: Cluster) -> Values:
    slurm = cluster.slurm_settings
    texts = {key: as_text(value) for key, value in slurm} | {"options": "\n".join(slurm.options)}
    return texts | {key: getattr(cluster, key) for key in FIELDS if key not in SLURM}


def _register(typed: Values) -> Cluster:
    """An empty field stands for its setting's default."""
    slurm = {key: text or SLURM[key].default for key, text in typed.items() if key in SLURM}
    if "options" in slurm:
        slurm["options"] = [line.strip() for line in typed["options"].splitlines() if line.strip()]
    others = {key: value for key, value in typed.items() if key not in SLURM}
    return clusters.register_cluster(current_user(), slurm=slurm, **others)


def _with_labels(problems: str) -> str:
    """Names each setting in a list of problems as the form does."""
    parts = [line.partition(": ") for line in problems.splitlines()]
    return "\n".join(FIELDS.get(key, [key])[0] + colon + rest for key, colon, rest in parts)
