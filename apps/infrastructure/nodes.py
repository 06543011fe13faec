"""Asks a cluster's head which nodes it has now, and what uses them."""

import re
from dataclasses import dataclass
from typing import Any

from apps.infrastructure.errors import ClusterUnreachable
from apps.infrastructure.models import Cluster
from apps.infrastructure.ray_api import RayApi

MOST_LISTED = 10_000
ATTEMPT_NAME = re.compile(r"rollhouse-(?:run-(?P<run>\d+)|job-(?P<job>\d+))-attempt-\d+-\d+")


@dataclass(frozen=True)
class Gpu:
    """One GPU of a node, and how busy it is. Memory is in bytes."""

    index: int
    name: str
    percent: float | None
    memory_used: int
    memory: int


@dataclass(frozen=True)
class Worker:
    """An actor, with the id of the run or of the job that it works for."""

    run: int | None
    kind: str
    job: int | None = None


@dataclass(frozen=True)
class Node:
    """One machine of a cluster, with its resources and the workers that use them. Memory is in bytes."""

    name: str
    address: str
    is_head: bool
    is_alive: bool
    cpus: float
    cpus_reserved: float
    cpu_percent: float | None
    memory_used: int | None
    memory: int | None
    gpus: float
    gpus_reserved: float
    devices: list[Gpu]
    workers: list[Worker]
    # In Slurm's words. None on a Ray cluster.
    state: str | None = None


@dataclass(frozen=True)
class Survey:
    """The nodes of a cluster, or the reason why it could not be asked."""

    nodes: list[Node]
    ray_version: str | None
    # Why the cluster cannot be asked, or would take no job.
    problem: str | None = None


def survey_ray(cluster: Cluster) -> Survey:
    """Returns a Ray cluster's nodes, with the head first. If it cannot be reached, `problem` says why."""
    api = RayApi(cluster)
    try:
        version = api.version()
        summary = api.get("/nodes", view="summary")["data"]
        actors = _listed(api, "actors", filter_keys="state", filter_predicates="=", filter_values="ALIVE")
        # The summary forgets a node's name and address when it is lost.
        addresses = {node["node_id"]: node["node_ip"] for node in _listed(api, "nodes")}
    except ClusterUnreachable as error:
        return Survey([], None, str(error))
    nodes = [_node(report, summary["nodeLogicalResources"], actors, addresses) for report in summary["summary"]]
    # A node that was started again is listed twice.
    back = {node.address for node in nodes if node.is_alive}
    lost = {node.address: node for node in nodes if node.address not in back}
    shown = [*(node for node in nodes if node.is_alive), *lost.values()]
    return Survey(sorted(shown, key=lambda node: (not node.is_head, not node.is_alive, node.name)), version)


def _listed(api: RayApi, kind: str, **filters: str) -> list[dict[str, Any]]:
    return list(api.get(f"/api/v0/{kind}", limit=MOST_LISTED, **filters)["data"]["result"]["result"])


def _node(
    report: dict[str, Any], reservations: dict[str, str], actors: list[dict[str, Any]], addresses: dict[str, str]
) -> Node:
    raylet = report["raylet"]
    address = raylet["nodeManagerAddress"] or addresses.get(raylet["nodeId"], "")
    total = raylet.get("resourcesTotal", {})
    is_alive = raylet["state"] == "ALIVE"
    # Lines such as "2.0/8.0 GPU (2.0 used of 4.0 reserved in placement groups)".
    lines = re.findall(
        r"([\d.]+)/[\d.]+ ([CG]PU)\b(?: \(([\d.]+) used of ([\d.]+))?", reservations.get(raylet["nodeId"], "")
    )
    reserved = {kind: float(used) - float(in_groups or 0) + float(held or 0) for used, kind, in_groups, held in lines}
    readings = report if is_alive else {}
    memory, available = (readings.get("mem") or [None, None])[:2]
    return Node(
        name=raylet["nodeManagerHostname"] or address,
        address=address,
        is_head=raylet.get("isHeadNode", False),
        is_alive=is_alive,
        cpus=total.get("CPU", 0),
        cpus_reserved=reserved.get("CPU", 0),
        cpu_percent=readings.get("cpu"),
        memory_used=memory and memory - available,
        memory=memory,
        gpus=total.get("GPU", 0),
        gpus_reserved=reserved.get("GPU", 0),
        devices=[
            Gpu(gpu["index"], gpu["name"], gpu["utilizationGpu"], gpu["memoryUsed"] * 2**20, gpu["memoryTotal"] * 2**20)
            for gpu in readings.get("gpus") or []
        ],
        workers=[
            _worker(actor["name"], attempt)
            for actor in actors
            if actor["node_id"] == raylet["nodeId"] and (attempt := ATTEMPT_NAME.fullmatch(actor["ray_namespace"]))
        ],
    )


def _worker(name: str, attempt: re.Match[str]) -> Worker:
    run, job = (int(number) if number else None for number in attempt.group("run", "job"))
    return Worker(run=run, job=job, kind=name.partition(" ")[0])
