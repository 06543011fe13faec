"""The Celery app. Import it after Django is set up."""

from datetime import datetime, timedelta

from celery import Celery
from celery.schedules import schedstate, schedule
from django.conf import settings
from django.db import connection, transaction
from pgmq.install import get_embedded_install_sql

from apps.common import heartbeat
from apps.common.background import take_turn
from apps.common.database import connection_string

RECONCILE_SECONDS = 2
USES_PGMQ = settings.BROKER_URL == "pgmq://"
IDLE_PERIOD = timedelta(seconds=10)


class SlowerWhenIdle(schedule):
    """A period that grows to `IDLE_PERIOD` while the scheduler has nothing to start, to end or to relay.

    Nobody waits longer for that, since whatever makes work for the scheduler also queues a round at once.
    """

    def is_due(self, last_run_at: datetime) -> schedstate:
        if heartbeat.busy_within(IDLE_PERIOD) or self.now() - last_run_at >= IDLE_PERIOD:
            return super().is_due(last_run_at)
        return schedstate(is_due=False, next=RECONCILE_SECONDS)


app = Celery("rollhouse", broker=settings.BROKER_URL, include=["workers.tasks"])
app.set_default()
app.conf.update(
    task_ignore_result=True,
    # Its queue names are too long for PGMQ. Nothing is cancelled through Celery anyway.
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    broker_connection_max_retries=None,
    beat_schedule={
        "reconcile": {
            "task": "reconcile",
            "schedule": SlowerWhenIdle(RECONCILE_SECONDS),
            "kwargs": {"is_periodic": True},
            "options": {"expires": 30},
        },
        "watch_runs": {"task": "watch_runs", "schedule": SlowerWhenIdle(5), "options": {"expires": 30}},
        "tidy_up": {"task": "tidy_up", "schedule": 60, "options": {"expires": 60}},
    },
)
if USES_PGMQ:
    app.conf.broker_transport_options = {
        "conn_string": connection_string(),
        "init_extension": False,
        "use_notify": True,
        "polling_interval": 2,
        "wait_time_seconds": 0,
        "notify_throttle_interval_ms": 0,
        "pool_size": 4,
    }


@transaction.atomic
def install_queue() -> None:
    """Installs PGMQ if it is the broker and is missing. As plain SQL, it needs no extension and no superuser."""
    if not USES_PGMQ:
        return
    take_turn("install queue")
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regnamespace('pgmq')")
        if cursor.fetchone() == (None,):
            cursor.execute(get_embedded_install_sql())
