"""Starts the processes of `rollhouse up`, keeps them up, and ends them in order."""

import os
import signal
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import click
import httpx
from filelock import FileLock, Timeout

from controlplane.home import ensure_home, home, server_file
from controlplane.local.addresses import Listener, export_addresses
from controlplane.local.database import close_database, database_lock, open_database, private_postgres, start_database
from controlplane.local.errands import run_errand
from controlplane.local.postgres import PrivatePostgres
from controlplane.local.supervisor import RESTART_SECONDS, Service, stop_services
from runtime.errors import InputError

START_SECONDS = 120


@dataclass
class Signals:
    """A count of the signals that have asked this process to end."""

    received: int = 0

    def listen(self) -> None:
        """Starts counting SIGINT, SIGTERM and SIGHUP, so that they no longer end the process."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup a hang-up is ignored, and should stay so.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._count)

    def _count(self, *_: object) -> None:
        self.received += 1


def serve(
    main: Listener,
    share: Listener | None,
    public_url: str | None,
    share_url: str | None,
    quickstart: bool,
    tour: bool = False,
) -> None:
    """Runs the database, the web servers and Celery until a signal comes, then checkpoints live runs and stops."""
    postgres = private_postgres()
    os.environ["ROLLHOUSE_HOME"] = str(home())
    export_addresses(main, share, public_url, share_url)
    signals = Signals()
    signals.listen()
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(ensure_home() / "up.lock", blocking=False))
        except Timeout:
            raise InputError(
                f"Rollhouse is already up with {ensure_home()}. Use that one, end it first (its runs will go on "
                "here), or set another ROLLHOUSE_HOME."
            ) from None
        stack.callback(_close_database, postgres)
        with database_lock():
            start_database(postgres)
            link = run_errand("prepare", main.url).strip()

        logs = ensure_home() / "logs"
        webs = {Service(logs, "web", main.host, str(main.port)): f"{main.url}/healthz?exclude=scheduler"}
        if share:
            webs[Service(logs, "share", share.host, str(share.port))] = f"{share.url}/public/assets/logo.svg"
        worker = Service(logs, "worker")
        # These run last to first: nothing new is launched, then drivers report their checkpoints, then the web goes.
        stack.callback(stop_services, *webs)
        stack.callback(_suspend_runs, signals)
        stack.callback(stop_services, worker)
        stack.callback(server_file().unlink, missing_ok=True)
        for service in (*webs, worker):
            service.start()
        if all(_wait_until_serving(web, url, signals) for web, url in webs.items()):
            click.echo(f"\nRollhouse is up. Sign in here:\n\n    {link}\n\nCtrl-C ends it; live runs go on next time.")
            if flags := [flag for flag, is_given in (("--quickstart", quickstart), ("--tour", tour)) if is_given]:
                click.echo(run_errand("first-runs", *flags), nl=False)
        while not signals.received:
            if postgres and not postgres.is_running():
                _restart(postgres)
            for service in (*webs, worker):
                service.keep_up()
            time.sleep(0.5)


def _restart(postgres: PrivatePostgres) -> None:
    """Tries to start PostgreSQL again, and only prints a failure.

    It refuses while a process of the old server lingers, or the disk is full. Neither should end the runs.
    """
    click.echo("PostgreSQL ended; starting it again.", err=True)
    try:
        postgres.start()
    except InputError as error:
        click.echo(error, err=True)
        time.sleep(RESTART_SECONDS)


def _wait_until_serving(web: Service, url: str, signals: Signals) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while not signals.received:
        with suppress(httpx.TransportError):
            if httpx.get(url, trust_env=False).is_success:
                return True
        if not web.is_running or time.monotonic() > deadline:
            raise InputError(f"The {web.name} server did not start. Its log is {web.log}.")
        time.sleep(0.2)
    return False


def _suspend_runs(signals: Signals) -> None:
    open_database(None, migrate=False)
    from apps.runs.models import Attempt
    from workers.reconcile import suspend_all

    if Attempt.objects.filter(holds_machine=True).exists():
        with suppress(OSError):  # After a hang-up there is no terminal to write to.
            click.echo("\nCheckpointing live runs. Ctrl-C again skips that and loses the steps since the last one.")
    # Counted from now, because a wrapper such as make may pass the first signal on a second time.
    before = signals.received
    suspend_all(hurry=lambda: signals.received > before)


def _close_database(postgres: PrivatePostgres | None) -> None:
    with database_lock():
        close_database(postgres)
