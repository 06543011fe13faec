from celery import shared_task
from django.conf import settings

from apps.datasets import services as datasets
from apps.metrics.services import alerts
from apps.penalties.services import audits, backtests
from apps.runs.services import jobs
from apps.workbench.scheduling import tidy_jobs
from workers import reconcile as scheduler


@shared_task(name="reconcile")
def reconcile() -> None:
    scheduler.reconcile()
    (settings.HOME / "scheduled").touch()  # For a health check: the clock, the queue and a worker all work.


@shared_task(name="import_dataset")
def import_dataset(dataset_id: int) -> None:
    datasets.import_dataset(dataset_id)


@shared_task(name="tidy_up")
def tidy_up() -> None:
    datasets.tidy_up()
    jobs.nudge_jobs()
    tidy_jobs()
    alerts.send_alerts()


@shared_task(name="watch_runs")
def watch_runs() -> None:
    alerts.watch_runs()
    audits.start_due_audits()


@shared_task(name="send_alerts")
def send_alerts() -> None:
    alerts.send_alerts()


@shared_task(name=backtests.KIND)
def backtest(job_id: int) -> None:
    backtests.advance_backtest(job_id)


@shared_task(name=audits.KIND)
def hack_audit(job_id: int) -> None:
    audits.advance_audit(job_id)
