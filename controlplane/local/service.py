"""The processes of the control plane.

python -m controlplane.local.service web HOST PORT | share HOST PORT | worker
"""

import gc
import os
import signal
import sys
import threading
from pkgutil import resolve_name

import django

from apps.common import heartbeat


def run_web(application: str, host: str, port: str) -> None:
    """Serves the ASGI application named as `module:name` with uvicorn, until the process is told to end."""
    import uvicorn
    from django.conf import settings
    from django.urls import get_resolver

    from runtime.storage import artifacts

    artifacts.give_up_early(settings.ARTIFACTS_URL)  # A user is waiting, and can ask again.
    loaded = resolve_name(application)
    get_resolver().check()  # Imports every page now, and not in the first visitor's time.
    gc.freeze()  # Or each full collection would walk all that has been imported, in some request's time.
    heartbeat.record("web-started")
    uvicorn.run(
        loaded,
        host=host,
        port=int(port),
        log_config=None,
        lifespan="off",
        timeout_graceful_shutdown=2,
        # A frame is small and is made once. Compressing it for each viewer would cost more than it saves.
        ws_per_message_deflate=False,
        ws_max_size=1024,  # Browsers send nothing.
    )


def run_worker() -> None:
    """Runs the Celery worker, which does the background tasks. A thread runs beat, which queues the periodic ones."""
    from controlplane.celery import app

    heartbeat.record("worker-started")
    # Django's checks would load every page, which only the web server needs.
    os.environ["CELERY_SKIP_CHECKS"] = "1"
    threading.Thread(target=_run_beat, name="beat", daemon=True).start()
    # Threads are enough: tasks are short, since training and jobs have processes of their own.
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.start(["--quiet", "worker", "--pool=threads", "--concurrency=4", "--prefetch-multiplier=1", *quiet])


def _run_beat() -> None:
    from celery.beat import Service

    from controlplane.celery import app

    try:
        # The schedule has no state worth keeping on disk.
        Service(app, scheduler_cls="celery.beat:Scheduler").start()
    finally:
        # Without beat, nothing would be scheduled again. Whatever started the worker starts it anew.
        os.kill(os.getpid(), signal.SIGTERM)


def run_worker_and_beat() -> None:
    """Runs the worker in a container, where no supervisor ends the runs.

    Runs and jobs on a cluster go on when it ends; those inside it go back in the queue.
    """
    from workers.reconcile import suspend_all

    try:
        run_worker()
    finally:
        suspend_all(hurry=lambda: False, on_clusters=False)


if __name__ == "__main__":
    django.setup()
    match sys.argv[1:]:
        case ["web", host, port]:
            run_web("controlplane.asgi:application", host, port)
        case ["share", host, port]:
            run_web("controlplane.public_asgi:application", host, port)
        case ["worker"]:
            run_worker()
