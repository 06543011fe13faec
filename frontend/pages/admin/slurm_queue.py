"""What the page of a Slurm cluster shows: its nodes by state, and the jobs that Rollhouse has there."""

from collections import defaultdict
from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from apps.infrastructure.errors import ClusterUnreachable
from apps.infrastructure.models import Cluster
from apps.infrastructure.nodes import ATTEMPT_NAME, Node
from apps.infrastructure.slurm.api import SlurmApi
from apps.infrastructure.slurm.jobs import SlurmJob
from frontend import components as ui

# A partition may have thousands of nodes.
NAMES_SHOWN = 8


def draw_nodes(nodes: list[Node]) -> Component:
    """Draws the totals of the nodes that are in use, and a row for each state that a node is in."""
    live = [node for node in nodes if node.is_alive]
    out = len(nodes) - len(live)
    tiles = ui.tiles(
        ("Nodes", str(len(live)), f"and {out} out of use" if out else "all up"),
        ("GPUs", f"{sum(n.gpus for n in live):g}", f"{sum(n.gpus_reserved for n in live):g} allocated"),
        ("CPUs", f"{sum(n.cpus for n in live):g}", f"{sum(n.cpus_reserved for n in live):g} allocated"),
    )
    by_state = defaultdict[str, list[str]](list)
    for node in nodes:
        by_state[node.state or ""].append(node.name)
    rows = [
        [state, len(names), ", ".join(names[:NAMES_SHOWN]) + (", …" if len(names) > NAMES_SHOWN else "")]
        for state, names in sorted(by_state.items())
    ]
    return ui.stack(ui.card(None, tiles), ui.card("Nodes", ui.table(["State", "Count", "Names"], rows)))


def draw_jobs(cluster: Cluster) -> Component | None:
    """Draws Rollhouse's jobs that are in Slurm's queue, if there are any."""
    api = SlurmApi(cluster.slurm_settings)
    try:
        jobs = [job for job in api.jobs().values() if not job.has_ended]
    except ClusterUnreachable as error:
        return ui.banner(str(error), "error")
    rows = [[_owner(job), job.describe(), html.Code(api.log_of(job.name))] for job in jobs]
    return ui.card("In Slurm's queue", ui.table(["For", "State", "Log"], rows)) if rows else None


def _owner(job: SlurmJob) -> Any:
    if not (attempt := ATTEMPT_NAME.fullmatch(job.name)):
        return job.name
    noun = "run" if attempt["run"] else "job"
    return dcc.Link(f"{noun.title()} {attempt[noun]}", href=f"/{noun}s/{attempt[noun]}", className="nowrap")
