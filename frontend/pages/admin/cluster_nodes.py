"""The page of one cluster: its nodes, their devices, and the runs that use them."""

from collections import Counter, defaultdict
from typing import Any

from dash import Input, Output, State, callback, dcc, html
from dash.development.base_component import Component

from apps.accounts.models import Role
from apps.infrastructure.clusters import survey, write_off_cluster
from apps.infrastructure.models import Cluster
from apps.infrastructure.nodes import Node
from apps.infrastructure.selectors import get_cluster
from apps.runs.models import LIVE, Status
from apps.runs.selectors import visible_runs
from frontend import components as ui
from frontend.callbacks import current_user, on_click
from frontend.pages.admin import slurm_queue
from frontend.pages.runs.frame import status_badges

# This is longer than it takes to give up on a head that is down, since Dash drops a reply when it asks again.
POLL_MILLISECONDS = 5000
WRITE_OFF = "Count its attempts as dead? If a driver is still alive there, two may write one run's checkpoints."


def layout(query: dict[str, str], cluster_id: int) -> Component:
    """Draws the cluster's heading. The rest comes from `refresh`, because the cluster may be slow to answer."""
    cluster = get_cluster(current_user(), cluster_id)
    edit = [ui.link_button("Edit", f"/clusters/{cluster_id}/edit")] if current_user().has_role(Role.ADMIN) else []
    return ui.stack(
        ui.page_header(cluster.name, html.Code(cluster.location), edit),
        html.Div(ui.loading("Asking the cluster"), id="cluster-nodes"),
        dcc.Store(id="cluster-id", data=cluster_id),
        dcc.Interval(id="cluster-poll", interval=POLL_MILLISECONDS),
    )


@callback(
    Output("cluster-nodes", "children"),
    Input("cluster-poll", "n_intervals"),
    State("cluster-id", "data"),
    running=[(Output("cluster-poll", "disabled"), True, False)],
)
def refresh(_: Any, cluster_id: int) -> Component:
    """Asks the cluster for its nodes and draws them, or says why it cannot be reached."""
    cluster = get_cluster(current_user(), cluster_id)
    found = survey(cluster)
    if cluster.kind == "slurm" and found.nodes:
        objection = ui.banner(found.problem, "error") if found.problem else None
        return ui.stack(objection, slurm_queue.draw_nodes(found.nodes), slurm_queue.draw_jobs(cluster), _runs(cluster))
    if found.problem:
        live_runs = visible_runs(current_user()).filter(cluster=cluster, status__in=LIVE)
        can_write_off = current_user().has_role(Role.ADMIN) and live_runs.exists()
        button = ui.button("Write off its attempts", "write-off", "danger", **ui.data(confirm=WRITE_OFF))
        action = html.Div(button, className="actions") if can_write_off else None
        return ui.stack(ui.banner(found.problem, "error"), action, _runs(cluster))
    live = [node for node in found.nodes if node.is_alive]
    lost = len(found.nodes) - len(live)
    tiles = ui.tiles(
        ("Nodes", str(len(live)), f"and {lost} lost" if lost else f"Ray {found.ray_version}"),
        ("GPUs", f"{sum(n.gpus for n in live):g}", f"{sum(n.gpus_reserved for n in live):g} reserved"),
        ("CPUs", f"{sum(n.cpus for n in live):g}", f"{sum(n.cpus_reserved for n in live):g} reserved"),
    )
    header = ["Node", "", "GPUs reserved", "CPUs reserved", "CPU use", "Memory", "Processes"]
    return ui.stack(
        ui.card(None, tiles),
        ui.card("Nodes", ui.table(header, list(map(_row, found.nodes)))),
        _gpus(live),
        _runs(cluster),
    )


@on_click("write-off", Output("toast", "children", allow_duplicate=True), State("cluster-id", "data"))
def write_off(cluster_id: int) -> Component:
    """Counts the attempts on an unreachable cluster as dead, so that their runs can be moved or stopped."""
    write_off_cluster(current_user(), get_cluster(current_user(), cluster_id))
    return ui.toast("Its attempts count as dead. Its runs can now be moved or stopped.")


def _row(node: Node) -> list[Any]:
    name = [html.B(node.name), html.P(node.address, className="code muted")]
    if not node.is_alive:
        return [name, ui.badge("lost"), None, None, None, None, None]
    return [
        name,
        ui.badge("head" if node.is_head else "worker"),
        f"{node.gpus_reserved:g} of {node.gpus:g}",
        f"{node.cpus_reserved:g} of {node.cpus:g}",
        _busy(node.cpu_percent),
        _filled(node.memory_used, node.memory),
        _workers(node),
    ]


def _workers(node: Node) -> list[Component]:
    """Draws a line for each run or job that has workers on the node."""
    kinds_by_owner = defaultdict[tuple[str, int], Counter[str]](Counter)
    for worker in node.workers:
        owner = ("run", worker.run) if worker.run else ("job", worker.job or 0)
        kinds_by_owner[owner][worker.kind] += 1
    lines: list[Component] = []
    for (noun, number), kinds in sorted(kinds_by_owner.items()):
        listed = ", ".join(kind if count == 1 else f"{count} × {kind}" for kind, count in sorted(kinds.items()))
        lines.append(html.P([dcc.Link(f"{noun.title()} {number}", href=f"/{noun}s/{number}"), f": {listed}"]))
    return lines


def _gpus(nodes: list[Node]) -> Component | None:
    rows = [
        [node.name, gpu.index, gpu.name, _busy(gpu.percent), _filled(gpu.memory_used, gpu.memory)]
        for node in nodes
        for gpu in node.devices
    ]
    return ui.card("GPUs", ui.table(["Node", "Index", "Model", "Use", "Memory"], rows)) if rows else None


def _runs(cluster: Cluster) -> Component | None:
    runs = visible_runs(current_user()).filter(cluster=cluster, status__in=(*LIVE, Status.QUEUED))
    rows = [
        [dcc.Link(run.name, href=f"/runs/{run.pk}"), status_badges(run), run.step, (run.phase or {}).get("name")]
        for run in runs.order_by("id")
    ]
    return ui.card("Runs", ui.table(["Run", "Status", "Step", "Doing"], rows)) if rows else None


def _busy(percent: float | None) -> Component | None:
    return None if percent is None else _meter(percent / 100, f"{percent:.0f}%")


def _filled(used: int | None, total: int | None) -> Component | None:
    return _meter(used / total, f"{ui.size(used)} of {ui.size(total)}") if used is not None and total else None


def _meter(share: float, label: str) -> Component:
    return html.Div([html.Progress(value=f"{share:.3f}", max=1), html.Small(label, className="muted nowrap")])
