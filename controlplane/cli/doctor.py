"""The `rollhouse doctor` command, which checks what a run needs of this machine."""

import asyncio
import os
import shutil
from collections.abc import Callable
from functools import partial
from math import inf

import click
import psutil

from controlplane.cli.client import Api, running_server
from controlplane.home import home
from runtime.errors import InputError

GB = 10**9
# What the quickstart needs: its peak of memory, and its model with two checkpoints.
WANTED_MEMORY = 8 * GB
WANTED_DISK = 5 * GB
# Of checkpoints, unless all are asked for.
BYTES_READ = 2 * GB


def _state_folder() -> str:
    existing = next(folder for folder in (home(), *home().parents) if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{home()} cannot be written. Set ROLLHOUSE_HOME to another folder.")
    free = shutil.disk_usage(existing).free
    return f"{home()}, {free / GB:.0f} GB free" + (", which is little for checkpoints" if free < WANTED_DISK else "")


def _database() -> str:
    import psycopg

    from controlplane.local.database import private_postgres
    from controlplane.local.sessions import session_faults

    if postgres := private_postgres():
        return f"private, from {postgres.binaries()}"
    try:
        with psycopg.connect(os.environ["DATABASE_URL"], connect_timeout=5) as connection:
            version = connection.info.server_version // 10000
        faults = session_faults(os.environ["DATABASE_URL"])
    except psycopg.Error as error:
        raise InputError(f"cannot connect: {str(error).splitlines()[0]}. Check DATABASE_URL.") from None
    if faults:
        raise InputError(f"{'; '.join(faults)}. Connect directly, or through a pooler in session mode.")
    return f"PostgreSQL {version} at DATABASE_URL, which can LISTEN and lock"


def _store(reads_all: bool) -> str:
    from django.conf import settings
    from django.db import connection

    from controlplane.local.database import borrowed_database

    if not os.environ.get("DATABASE_URL") and not (home() / "postgres").exists():
        return "nothing is stored yet"
    with borrowed_database(migrate=False):
        from controlplane.store_comparison import Comparison

        if "runs_checkpoint" not in connection.introspection.table_names():
            return "nothing is stored yet"
        found = Comparison(bytes_to_read=inf if reads_all else BYTES_READ)
        found.compare()
    if found.problems:
        lines = "".join(f"\n      {problem}" for problem in found.problems)
        raise InputError(f"{settings.ARTIFACTS_URL} differs from the database. Mount it, or restore a backup.{lines}")
    read = f"the checksums of {found.checkpoints_read} of {found.checkpoints} checkpoints were compared"
    return f"{settings.ARTIFACTS_URL} holds what the database lists; {read}"


def _machine() -> str:
    memory = psutil.virtual_memory().total
    note = ", too little for the quickstart; use the smoke preset" if memory < WANTED_MEMORY else ""
    return f"{psutil.cpu_count()} CPUs, {memory / GB:.0f} GB of memory{note}"


def _accelerator() -> str:
    import torch

    if not torch.cuda.is_available():
        return f"none; torch {torch.__version__} will train on the CPU"
    device = torch.cuda.get_device_properties(0)
    return f"{device.name}, {device.total_memory / GB:.0f} GB"


def _sandbox() -> str:
    from runtime.sandbox.opening import check_sandbox
    from runtime.spec.sources import EnvironmentSpec

    try:
        asyncio.run(check_sandbox(EnvironmentSpec()))
    except InputError as error:
        # Not a failure: a run that gives the model no shell needs none.
        return f"none, so runs with shell or file tools will be refused. {error}"
    return "bubblewrap works"


def _containers() -> str:
    found = [name for name in ("podman", "docker") if shutil.which(name)]
    return f"{' and '.join(found)} installed" if found else "none; tasks that name an image need Podman or Docker"


def _kubernetes() -> str:
    from runtime.sandbox.kubernetes.backend import Kubernetes
    from runtime.sandbox.kubernetes.settings import VARIABLE, read_settings
    from runtime.sandbox.kubernetes.status import NoRoom
    from runtime.sandbox.protocol import SandboxError
    from runtime.spec.sandbox import SandboxSpec
    from runtime.spec.sources import EnvironmentSpec

    if not os.environ.get(VARIABLE):
        return f"none; `sandbox.kind: kubernetes` needs {VARIABLE}"
    try:
        settings = read_settings()
        asyncio.run(Kubernetes(EnvironmentSpec(sandbox=SandboxSpec(kind="kubernetes"))).try_pod())
    except NoRoom as full:
        return f"it answers, but no pod could be tried: {full}"
    except SandboxError as error:
        raise InputError(str(error)) from None
    network = "was not checked, as an admin chose" if settings.accept_unenforced_network_policy else "is enforced"
    return f"a pod ran in {settings.namespace}, and the network policy {network}"


def _packages() -> str:
    from runtime.loop.provenance import package_versions

    return ", ".join(f"{name} {version}" for name, version in package_versions().items())


def _server() -> str:
    if not running_server() and "ROLLHOUSE_URL" not in os.environ:
        return "not running; `rollhouse up` starts it"
    api = Api()
    api.get("runs/", page_size=1)
    return f"answers at {api.url}"


@click.command()
@click.option("--all-checksums", is_flag=True, help="Read every checkpoint, and not only the newest 2 GB of them.")
def doctor(all_checksums: bool) -> None:
    """Check that this machine can run Rollhouse, and that the store holds what the database lists."""
    checks: dict[str, Callable[[], str]] = {
        "State": _state_folder,
        "Database": _database,
        "Store": partial(_store, all_checksums),
        "Machine": _machine,
        "Accelerator": _accelerator,
        "Sandbox": _sandbox,
        "Containers": _containers,
        "Kubernetes": _kubernetes,
        "Packages": _packages,
        "Server": _server,
    }
    failed = False
    for name, check in checks.items():
        try:
            click.echo(f"ok    {name}: {check()}")
        except InputError as error:
            failed = True
            click.echo(f"FAIL  {name}: {error}")
    raise SystemExit(1 if failed else 0)
