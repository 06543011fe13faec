"""Runs and jobs on Slurm, as the scheduler sees them. Slurm's side is a table here, and real in tests/ecosystem."""

import re
import time
from datetime import timedelta
from pathlib import Path

import pytest
from django.conf import settings
from django.utils import timezone

from apps.infrastructure import clusters
from apps.infrastructure.errors import ClusterUnreachable
from apps.infrastructure.slurm import api as slurm_api
from apps.runs.models import Attempt, Job
from apps.runs.services import steering
from apps.runs.services.creation import start_run
from apps.workbench.checks import start_check
from apps.workbench.services import start_trial
from runtime.launch import mailbox
from runtime.launch.handover import Handover
from runtime.slurm.marks import TIME_IS_UP
from runtime.spec import load_preset
from tests.support.helpers import metrics, numbered
from workers import reconcile as scheduler

STARTED = {"kind": "started", "step": 0}
SAVED = [STARTED, metrics(1, x=1), {"kind": "checkpoint_saved", "step": 1, "size": 1}]
INTERRUPTED = {"kind": "ended", "outcome": "interrupted"}
BROKEN = {"kind": "ended", "outcome": "failed", "reason": "A worker was lost.", "is_transient": True}


class Queue:
    """It knows only the newest job."""

    def __init__(self):
        self.submitted, self.name, self.state, self.is_down = [], None, None, False

    @property
    def handover(self):
        return Handover(f"{settings.ARTIFACTS_URL}/handovers/{self.name}")

    def run(self, _, script):
        if self.is_down:
            raise ClusterUnreachable("Cannot log in.")
        if "| sbatch" in script:
            self.submitted.append(script)
            self.name, self.state = re.search(r"--job-name=(\S+)", script)[1], "PENDING"
        elif script.startswith("scancel"):
            self.state = "CANCELLED"
        elif "squeue" in script and self.state:
            reason = "Priority" if self.state == "PENDING" else "None"
            return f"7|{self.state}|{reason}|{time.time():.0f}|N/A|c1|{self.name}|\n"
        return ""


@pytest.fixture
def queue(monkeypatch):
    monkeypatch.setattr(slurm_api, "run_in_login_shell", (queue := Queue()).run)
    monkeypatch.setattr(slurm_api, "FRESH_SECONDS", 0)
    monkeypatch.setattr(slurm_api, "RETRY_SECONDS", 0)
    return queue


@pytest.fixture
def admin(make_user):
    return make_user("admin")


@pytest.fixture
def cluster(admin, queue):
    return clusters.register_cluster(admin, "hpc", slurm={"setup": "export KEY=secret"}, shares_files=True)


@pytest.fixture
def run(operator, cluster):
    run = start_run(operator, "a name of the user's", load_preset("smoke"), "hpc")
    after_a_round(run)
    return run


def after_a_round(item):
    scheduler.reconcile()
    item.refresh_from_db()
    return item.status


def test_a_run_waits_for_days_with_slurms_reason_and_is_not_taken_for_hung(run, queue):
    for _ in range(2):
        Attempt.objects.update(last_contact=timezone.now() - timedelta(days=2))
        assert (after_a_round(run), run.health, len(queue.submitted)) == ("starting", "ok", 1)
    assert run.phase["detail"].startswith("job 7 is pending (Priority): other jobs are ahead of it. It may start by")
    assert (run.log_lines.count(), "of the user" in queue.submitted[0]) == (1, False)


def test_a_pause_takes_a_waiting_run_out_of_the_queue_even_if_it_is_resumed_at_once(run, queue, operator):
    steering.pause_run(operator, run)
    after_a_round(run)
    assert queue.state == "CANCELLED"
    steering.resume_run(operator, run)
    assert (after_a_round(run), run.attempt.number, run.restarts) == ("starting", 2, 0)


def test_a_run_is_seen_and_steered_through_the_store_while_the_login_node_is_down(run, queue, operator, monkeypatch):
    queue.state, queue.is_down = "RUNNING", True
    box = queue.handover.mailbox
    for events in (numbered(*SAVED)[:2], [], [], numbered(*SAVED)):
        box.post(events)
    steering.pause_run(operator, run)
    assert (after_a_round(run), run.step, run.attempt.acked) == ("running", 1, 3)
    assert (box.desired()["state"], box.batches(), "Cannot log in" in run.reason) == ("paused", [], True)
    queue.handover.clear()
    assert box.desired()["state"] == "paused"
    monkeypatch.setattr(mailbox, "REPLY_PATIENCE_SECONDS", -1)
    assert box.desired()["state"] == "exit"


@pytest.mark.parametrize(
    ("events", "state", "note", "restarts", "words"),
    [
        ([*SAVED, INTERRUPTED], "COMPLETED", TIME_IS_UP, 0, "time limit"),
        ([*SAVED, INTERRUPTED], None, TIME_IS_UP, 0, "time limit"),
        (SAVED, "TIMEOUT", None, 0, "time limit"),
        ([STARTED, INTERRUPTED], "COMPLETED", TIME_IS_UP, 1, "saved no new step"),
        ([], "PREEMPTED", None, 0, "pre-empted"),
        ([STARTED, BROKEN], "PREEMPTED", None, 0, "pre-empted"),
        ([*SAVED, INTERRUPTED], "CANCELLED", None, 0, "cancelled outside"),
        ([], "CANCELLED", None, 1, "To end a run, stop it here"),
        (SAVED, "NODE_FAIL", None, 1, "ended as NODE_FAIL"),
        ([], None, None, 1, "without a word"),
    ],
)
def test_an_allocation_that_ends_spends_a_restart_only_if_it_failed(run, queue, events, state, note, restarts, words):
    queue.handover.mailbox.post(numbered(*events))
    if note:
        queue.handover.leave_note(note)
    queue.state, handover = state, queue.handover
    assert (after_a_round(run), run.restarts) == ("queued" if restarts else "starting", restarts)
    assert words in run.attempts.get(number=1).reason
    assert not Path(handover.url).exists()


def test_a_run_that_finishes_as_its_time_is_up_is_finished(run, queue):
    queue.handover.mailbox.post(numbered(*SAVED, {"kind": "ended", "outcome": "finished"}))
    queue.state = "TIMEOUT"
    assert after_a_round(run) == "finished"


def test_a_job_outlasts_a_pre_emption_but_not_the_time_limit(operator, cluster, queue):
    job = start_trial(operator, load_preset("smoke"), {}, "hpc")
    after_a_round(job)
    after_a_round(job)
    assert ("(Priority)" in job.phase, "--signal" in queue.submitted[0]) == (True, False)
    queue.state = "PREEMPTED"
    assert (after_a_round(job), job.attempt, job.restarts) == ("running", 2, 0)
    queue.state = "TIMEOUT"
    assert (after_a_round(job), "time limit of 240 minutes" in job.error) == ("failed", True)


def test_a_job_that_goes_in_parts_outlasts_the_time_limit(operator, cluster, queue):
    job = start_trial(operator, load_preset("smoke"), {}, "hpc")
    after_a_round(job)
    Job.objects.update(goes_in_parts=True, done=2)
    queue.state = "TIMEOUT"
    assert (after_a_round(job), job.attempt, job.done, len(queue.submitted)) == ("running", 2, 2, 2)


def test_a_service_that_ends_leaves_its_runs_on_slurm(run, queue):
    scheduler.suspend_all(hurry=lambda: False, on_clusters=False)
    assert (queue.state, queue.handover.is_interrupted, run.attempt.holds_machine) == ("PENDING", False, True)


def test_the_forms_check_is_not_queued_on_slurm(operator, cluster):
    assert start_check(operator, load_preset("smoke"), "hpc").cluster is None


def test_only_an_admin_sees_the_set_up_lines_and_a_busy_cluster_keeps_its_login_node(run, cluster, api, api_as, admin):
    route, as_admin = f"/api/v1/clusters/{cluster.pk}/", api_as(admin)
    changed = as_admin.patch(route, {"slurm": {"account": "lab"}}).json()
    assert (changed["kind"], changed["slurm"]["account"], changed["slurm"]["setup"]) == (
        "slurm",
        "lab",
        "export KEY=secret",
    )
    assert ["secret" in api.get(url).content.decode() for url in (route, "/api/v1/clusters/")] == [False] * 2
    assert "Runs are live" in as_admin.patch(route, {"slurm": {"login": "other"}}).json()["detail"]
    assert "for a Ray cluster" in as_admin.patch(route, {"address": "http://localhost:1"}).json()["detail"]
