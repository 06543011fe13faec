"""The Celery tasks. Each is short and safe to repeat: long work is a job, which has a process of its own."""

from celery import shared_task

from apps.common import heartbeat
from apps.datasets.services import discard_unused_uploads
from apps.jobs.scheduling import delete_expired_jobs
from apps.metrics.services import alerts, webhooks
from apps.penalties.services import audits
from apps.workspace.leftovers import remove_leftovers
from workers import reconcile as scheduler


@shared_task(name="reconcile")
def reconcile(is_periodic: bool = False) -> None:
    """Does one round of the scheduler. What made somebody ask for a round may well need more, so those follow soon."""
    if not is_periodic:
        heartbeat.record("busy")
    scheduler.reconcile()


@shared_task(name="tidy_up")
def tidy_up() -> None:
    """Deletes what has expired, and tries again the alerts that could not be sent and the files still to go."""
    discard_unused_uploads()
    delete_expired_jobs()
    webhooks.send_alerts()
    remove_leftovers()


@shared_task(name="watch_runs")
def watch_runs() -> None:
    """Raises the alerts, and queues the hack audits, that have become due."""
    alerts.watch_runs()
    audits.start_due_audits()


@shared_task(name="send_alerts")
def send_alerts() -> None:
    """Posts new alerts to the webhooks."""
    webhooks.send_alerts()
