from celery import shared_task

from apps.datasets import services as datasets
from workers import reconcile as scheduler


@shared_task(name="reconcile")
def reconcile() -> None:
    scheduler.reconcile()


@shared_task(name="import_dataset")
def import_dataset(dataset_id: int) -> None:
    datasets.import_dataset(dataset_id)


@shared_task(name="tidy_up")
def tidy_up() -> None:
    datasets.tidy_up()
