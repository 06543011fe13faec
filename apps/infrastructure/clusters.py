"""Registers, removes and chooses clusters, and checks that they can work with this server."""

from typing import Any

import httpx
from django.conf import settings
from django.db import transaction
from django.db.models import ProtectedError, Q
from django.http.request import validate_host
from django.utils import timezone

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.addresses import is_loopback, is_web_address
from apps.common.background import enqueue, take_turn
from apps.common.errors import Conflict
from apps.common.names import clean_name
from apps.infrastructure.errors import ClusterUnreachable
from apps.infrastructure.models import Cluster
from apps.infrastructure.nodes import Survey, survey_ray
from apps.infrastructure.ray_api import RayApi
from apps.infrastructure.slurm.api import SlurmApi
from apps.infrastructure.slurm.nodes import survey_slurm
from apps.infrastructure.slurm.settings import SlurmSettings
from runtime.errors import InputError, suggest
from runtime.spec.base import validate
from runtime.storage import artifacts

# What a run names to stay on the server's own machine.
LOCAL = "local"
SETTINGS = ("address", "token", "server_url", "shares_files", "is_default")


@transaction.atomic
def register_cluster(actor: User, name: str, **changes: Any) -> Cluster:
    """Adds a cluster or, under a name that exists, changes it. Whatever is not given is kept, the token too.

    `slurm` holds some or all of the `SlurmSettings`, and makes a new cluster a Slurm cluster.
    """
    require(actor, Role.ADMIN)
    take_turn("run queue")  # No attempt starts on it meanwhile.
    if (name := clean_name(name, "cluster")) == LOCAL:
        raise InputError(f"'{LOCAL}' stands for the server's own machine. Choose another name.")
    cluster = Cluster.objects.filter(name=name).first() or Cluster(name=name)
    if cluster.kind == "slurm" or changes.get("slurm") is not None:
        _change_slurm(cluster, changes)
    else:
        _change_address(cluster, changes)
    for setting in (changes.keys() & SETTINGS) - {"address"}:
        setattr(cluster, setting, changes[setting])
    cluster.server_url = cluster.server_url and _origin(cluster.server_url, "server_url", "http://server:8000")
    if not (cluster.token.isascii() and cluster.token.isprintable() and cluster.token == cluster.token.strip()):
        raise InputError("The token must be one line of ASCII with no space round it, since it travels in a header.")
    check_usable(cluster)
    if cluster.is_default:
        Cluster.objects.update(is_default=False)
    cluster.save()
    record_change(actor, "registered the cluster", cluster)
    return cluster


@transaction.atomic
def remove_cluster(actor: User, cluster: Cluster) -> None:
    """Removes a cluster, or raises Conflict if a job or a run still needs it.

    Runs that are over keep only its name. Any other run would go on elsewhere, though no one had asked for that.
    """
    require(actor, Role.ADMIN)
    if job := cluster.jobs.filter(Q(holds_machine=True) | Q(status__in=("queued", "running"))).first():
        raise Conflict(f"'{cluster}' is used by {job}. Cancel that job first, or let it end.")
    cluster.runs.filter(status__in=("stopped", "finished")).update(cluster=None, removed_cluster=cluster.name)
    try:
        cluster.delete()
    except ProtectedError as error:
        run: Any = next(iter(error.protected_objects))
        cure = "Delete it from the bin for good first." if run.binned else "Stop that run first, or move it."
        raise Conflict(f"'{cluster}' is used by {run}. {cure}") from None
    record_change(actor, "removed the cluster", cluster)


def write_off_cluster(actor: User, cluster: Cluster) -> None:
    """Records an admin's word that no driver is left on a cluster. Raises Conflict if the cluster still answers."""
    require(actor, Role.ADMIN)
    try:
        check_reachable(cluster)
    except ClusterUnreachable:
        Cluster.objects.filter(pk=cluster.pk).update(written_off=timezone.now())
        record_change(actor, "wrote off the attempts on the cluster", cluster)
        enqueue("reconcile")
    else:
        raise Conflict(f"'{cluster}' answers, so its runs can be paused or stopped as usual.")


def choose_cluster(name: str | None) -> Cluster | None:
    """Returns the cluster of this name, or with no name the default one. None stands for the server's own machine."""
    known: dict[str, Cluster | None] = {LOCAL: None} | {cluster.name: cluster for cluster in Cluster.objects.all()}
    if name is None:
        return next((cluster for cluster in known.values() if cluster and cluster.is_default), None)
    if name not in known:
        raise InputError(f"There is no cluster named '{name}'. {suggest(name, known)}")
    return known[name]


def check_reachable(cluster: Cluster) -> None:
    """Raises ClusterUnreachable if the cluster does not answer."""
    if cluster.kind == "slurm":
        SlurmApi(cluster.slurm_settings).jobs()
    else:
        RayApi(cluster).version()


def survey(cluster: Cluster) -> Survey:
    """Returns a cluster's nodes. If it cannot be asked, the survey's `problem` says why."""
    return survey_slurm(cluster.slurm_settings) if cluster.kind == "slurm" else survey_ray(cluster)


def server_url(cluster: Cluster) -> str | None:
    """Returns the URL at which a cluster's nodes reach this server, or None if they talk through the store."""
    if cluster.kind == "slurm":
        return cluster.server_url or None
    own = settings.PUBLIC_URL if is_loopback(settings.SERVER_URL) else settings.SERVER_URL
    return cluster.server_url or own


def check_usable(cluster: Cluster) -> None:
    """Raises InputError if the settings would keep a cluster's nodes from this server or its artifact store."""
    if artifacts.local_path(settings.ARTIFACTS_URL) and not cluster.shares_files:
        raise InputError(
            f"The nodes of '{cluster}' cannot read this server's artifact store, which is a folder. Set "
            "ROLLHOUSE_ARTIFACTS_URL to a bucket, such as s3://rollhouse; or, if they see that folder at the same "
            "path, register the cluster as sharing files."
        )
    url = server_url(cluster)
    if url is None:
        return
    if cluster.kind == "ray" and is_loopback(url) and not is_loopback(cluster.address):
        raise InputError(
            f"The nodes of '{cluster}' cannot reach this server at {url}. Give the cluster a server_url that they can."
        )
    if not validate_host(host := httpx.URL(url).host, settings.ALLOWED_HOSTS):
        raise InputError(f"This server does not answer to the name {host}. Add it to ROLLHOUSE_ALLOWED_HOSTS.")


def _change_address(cluster: Cluster, changes: dict[str, Any]) -> None:
    address = _origin(changes.get("address", cluster.address), "address", "http://head:8265")
    if cluster.pk and address != cluster.address:
        if cluster.token and "token" not in changes:
            raise InputError("The stored token is not sent to a new address. Give the token again.")
        _check_idle(cluster)
    cluster.address = address


def _change_slurm(cluster: Cluster, changes: dict[str, Any]) -> None:
    if cluster.pk and cluster.kind == "ray":
        raise InputError(f"'{cluster}' is a Ray cluster. Register the Slurm cluster under another name.")
    if changes.get("address") or changes.get("token"):
        raise InputError("An address and a token are for a Ray cluster. A Slurm cluster has a login node instead.")
    new = validate(SlurmSettings, (cluster.slurm or {}) | (changes.get("slurm") or {}))
    if cluster.pk and any(getattr(new, key) != cluster.slurm[key] for key in ("login", "ssh_config")):
        _check_idle(cluster)
    cluster.slurm = new.model_dump()


def _check_idle(cluster: Cluster) -> None:
    """Refuses to point a busy cluster elsewhere, where its jobs would be unknown, and be started a second time."""
    if cluster.runs.filter(attempts__holds_machine=True).exists():
        raise Conflict(f"Runs are live on '{cluster}'. Pause them first, or write it off if it is gone for good.")
    if cluster.jobs.filter(holds_machine=True).exists():
        raise Conflict(f"Jobs are live on '{cluster}'. Cancel them first, or write it off if it is gone for good.")


def _origin(url: str, setting: str, example: str) -> str:
    parts = httpx.URL(url) if is_web_address(url) else None
    if parts is None or parts.userinfo or parts.fragment or parts.raw_path != b"/":
        raise InputError(f"{setting} must look like {example}, with no path, user name or password.")
    return f"{parts.scheme}://{parts.netloc.decode()}"
