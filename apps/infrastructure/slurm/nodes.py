"""Asks Slurm which nodes a partition has, and whether it would take a job."""

import re

from apps.infrastructure.errors import ClusterUnreachable
from apps.infrastructure.nodes import Node, Survey
from apps.infrastructure.slurm.api import SlurmApi
from apps.infrastructure.slurm.request import Size, sbatch_options
from apps.infrastructure.slurm.settings import SlurmSettings

FIELDS = ("NodeList", "NodeAddr", "StateLong", "CPUsState", "Memory", "Gres", "GresUsed")
# A `*` after any state says that the node does not answer.
OUT_OF_USE = re.compile(r"down|drained|fail|inval|unknown|future|.*\*")


def survey_slurm(settings: SlurmSettings) -> Survey:
    """Returns the partition's nodes. If Slurm cannot be asked, or would refuse the smallest job, `problem` says why."""
    api = SlurmApi(settings)
    smallest = Size(gpus=min(settings.gpus_per_node, 1))
    try:
        rows = api.nodes(FIELDS)
        objection = api.objection(sbatch_options(settings, "rollhouse-trial", smallest, saves=True))
    except ClusterUnreachable as error:
        return Survey([], None, str(error))
    # A node is listed once for each of its partitions.
    nodes = {row[0]: parse_node(row) for row in rows}
    return Survey(list(nodes.values()), None, f"Slurm would refuse a job: {objection}" if objection else None)


def parse_node(row: list[str]) -> Node:
    """Returns the node that a row of FIELDS describes."""
    name, address, state, cpus, megabytes, gres, gres_used = row
    allocated, _, _, total = map(int, cpus.split("/"))
    return Node(
        name=name,
        address=address,
        is_head=False,
        is_alive=not OUT_OF_USE.match(state),
        state=state,
        cpus=total,
        cpus_reserved=allocated,
        cpu_percent=None,
        memory_used=None,
        memory=int(megabytes) * 2**20,
        gpus=_count_gpus(gres),
        gpus_reserved=_count_gpus(gres_used),
        devices=[],
        workers=[],
    )


def _count_gpus(gres: str) -> int:
    """Counts the GPUs in a text such as `gpu:h100:8(S:0-1),shard:16` or `gpu:(null):2(IDX:0,3)`."""
    items = [item.split(":") for item in re.sub(r"\(.*?\)", "", gres).split(",")]
    return sum(int(item[-1]) for item in items if item[0] == "gpu" and item[-1].isdecimal())
