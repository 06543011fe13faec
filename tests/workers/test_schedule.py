"""How often the scheduler does a round."""

from datetime import timedelta

import pytest

from apps.runs.models import Run
from controlplane.celery import app
from workers import tasks


@pytest.fixture(autouse=True)
def own_home(settings, tmp_path):
    settings.HOME = tmp_path


def is_due_after(seconds):
    schedule = app.conf.beat_schedule["reconcile"]["schedule"]
    return schedule.is_due(schedule.now() - timedelta(seconds=seconds)).is_due


@pytest.mark.parametrize(("status", "is_busy"), [("finished", False), ("running", False), ("stopping", True)])
def test_rounds_are_rare_unless_a_run_is_changing_its_status(run, status, is_busy):
    Run.objects.update(status=status)
    tasks.reconcile(is_periodic=True)
    assert is_due_after(3) == is_busy
    assert is_due_after(11)


def test_more_rounds_soon_follow_one_that_was_asked_for(db):
    tasks.reconcile()
    assert is_due_after(3)
