"""Opens and closes the database for a command, whether it is the private PostgreSQL or that of DATABASE_URL."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock

from controlplane.home import ensure_home, home
from controlplane.local.postgres import PrivatePostgres
from runtime.errors import InputError


def private_postgres() -> PrivatePostgres | None:
    """Returns the home's private PostgreSQL, or None if DATABASE_URL names another.

    It creates nothing, and raises InputError if PostgreSQL's programs are missing.
    """
    if os.environ.get("DATABASE_URL"):
        return None
    postgres = PrivatePostgres(home())
    postgres.binaries()
    return postgres


def database_lock() -> FileLock:
    """Returns the lock to hold while the private server is started, migrated or stopped."""
    return FileLock(ensure_home() / "database.lock")


def start_database(postgres: PrivatePostgres | None) -> None:
    """Starts the server if it is ours, and sets the variables by which this process and its children find it."""
    if postgres:
        postgres.start()
        os.environ["DATABASE_URL"] = postgres.url
    os.environ["DJANGO_SETTINGS_MODULE"] = "controlplane.settings"


def open_database(postgres: PrivatePostgres | None, migrate: bool = True) -> None:
    """Starts the server if it is ours, sets Django up, and brings the schema up to date."""
    start_database(postgres)
    import django
    import psycopg
    from django.core.management import call_command

    django.setup()
    from apps.common.database import connection_string
    from controlplane.celery import install_queue

    try:
        psycopg.connect(connection_string(), connect_timeout=10).close()
    except psycopg.Error as error:
        raise InputError(f"Cannot connect to the database: {str(error).splitlines()[0]}. Check DATABASE_URL.") from None
    if migrate:
        call_command("migrate", verbosity=0, skip_checks=True)
        install_queue()


def prepare_store() -> None:
    """Makes the artifact store if it is missing, and checks that it can be written to. Django must be set up."""
    from django.conf import settings

    from runtime.storage import artifacts

    artifacts.prepare_store(settings.ARTIFACTS_URL)


def close_database(postgres: PrivatePostgres | None) -> None:
    """Closes Django's connections, and stops the private server if one is given."""
    from django.apps import apps
    from django.db import connection

    if apps.ready:
        connection.close()
        connection.close_pool()  # type: ignore[attr-defined]
    if postgres:
        postgres.stop()


@contextmanager
def borrowed_database(migrate: bool = True) -> Iterator[None]:
    """Opens the database for a short command. If the private server is not running, it runs just for that long."""
    postgres = private_postgres()
    with database_lock():
        started_here = postgres if postgres and not postgres.is_running() else None
        try:
            open_database(postgres, migrate)
            yield
        finally:
            close_database(started_here)
