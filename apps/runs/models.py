"""The tables of runs, of their revisions, attempts, checkpoints and reports, and of jobs."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import models
from django.utils import timezone

from apps.accounts.models import User
from apps.common.removable import Removable
from apps.datasets.models import Dataset
from apps.infrastructure.models import Cluster
from runtime.jobs.request import JobFolder, JobRequest
from runtime.rollout.archive import StepArchive
from runtime.spec.recovery import RecoverySpec
from runtime.storage.checkpoints import CheckpointStore
from runtime.telemetry.desired import DesiredState

# A driver is in touch every two seconds.
LOST_AFTER = timedelta(seconds=30)


class Status(models.TextChoices):
    """The stage that a run is at in its life."""

    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    PAUSED = "paused"
    STOPPING = "stopping"
    STOPPED = "stopped"
    FINISHED = "finished"
    FAILED = "failed"
    # Only an external run. It is running again as soon as its trainer gets in touch.
    LOST = "lost"


LIVE = (Status.STARTING, Status.RUNNING, Status.STOPPING)
OVER = (Status.STOPPED, Status.FINISHED)


class Health(models.TextChoices):
    """The state of a live run's trainer: making progress, in touch but stalled, or out of touch."""

    OK = "ok"
    STALLED = "stalled"
    LOST = "lost"


def silence_allowed(external: bool) -> timedelta:
    """Returns how long a trainer may be out of touch. An outside one may call only when it has something to log."""
    return timedelta(seconds=settings.STALLED_AFTER_SECONDS) if external else LOST_AFTER


def health_after(last_contact: datetime, last_event: datetime, external: bool) -> Health:
    """Returns the health of a live run whose trainer was last in touch, and last reported something, at these times."""
    now = timezone.now()
    if now - last_contact > silence_allowed(external):
        return Health.LOST
    return Health.STALLED if (now - last_event).total_seconds() > settings.STALLED_AFTER_SECONDS else Health.OK


def health_of(status: str, last_contact: datetime, last_event: datetime, external: bool) -> Health:
    """Returns the health of a run of any status. One that is neither live nor lost is always OK."""
    if status == Status.LOST:
        return Health.LOST
    return health_after(last_contact, last_event, external) if status in LIVE else Health.OK


class Sweep(models.Model):
    """Runs that were launched together: one for each seed of each variant, which is a choice of settings."""

    name = models.CharField()
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    created = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"{self.name} (sweep {self.pk})"


class Run(Removable):
    """One training run, with its spec and its present status."""

    name = models.CharField()
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    project = models.CharField(default="", db_default="", blank=True, help_text="Empty if it is in none.")
    labels = models.JSONField(default=list, db_default=[], help_text="A list of text.")
    notes = models.TextField(default="", db_default="", blank=True)
    external = models.BooleanField(default=False, help_text="Another trainer runs it and logs here.")
    spec = models.JSONField(null=True, help_text="Resolved: every default, dataset version and model commit is in it.")
    cluster = models.ForeignKey(
        Cluster, models.PROTECT, null=True, related_name="runs", help_text="Null for the server's own machine."
    )
    removed_cluster = models.CharField(db_default="", help_text="The name of its cluster, if that has been removed.")
    parent = models.ForeignKey("self", models.PROTECT, null=True, related_name="forks")
    parent_step = models.PositiveIntegerField(null=True, help_text="It stays if the parent is deleted for good.")
    sweep = models.ForeignKey(Sweep, models.PROTECT, null=True, related_name="runs")
    variant = models.CharField(db_default="", help_text="The name of its variant, if its sweep varies any setting.")
    variant_settings = models.JSONField(default=dict, help_text="Its values of the settings that its sweep varies.")
    status = models.CharField(choices=Status, default=Status.QUEUED)
    reason = models.TextField(blank=True, help_text="Why it paused by itself, finished or failed.")
    step = models.PositiveIntegerField(default=0)
    phase = models.JSONField(null=True, help_text="What the driver last said that it was doing.")
    rollback_to = models.PositiveIntegerField(null=True, help_text="Set until an attempt has started from that step.")
    rates = models.JSONField(default=dict, help_text="What an hour of rollout, training and grading costs.")
    pins = models.JSONField(default=list, help_text="The tags of its pinned charts. With none, the usual ones.")
    created = models.DateTimeField(auto_now_add=True)
    # The queue is served in this order.
    queued = models.DateTimeField(default=timezone.now)
    restarts = models.PositiveIntegerField(default=0, help_text="In a row, with no new checkpoint between them.")
    restart_at = models.DateTimeField(null=True, help_text="After a failure, it waits in the queue until then.")
    needs_check = models.BooleanField(db_default=False, help_text="It has news that may raise or clear an alert.")
    key = models.CharField(db_default="", help_text="Chosen by an external run's client, so that it can ask twice.")

    class Meta:
        # The scheduler looks for these in every round, among all the runs that there have ever been.
        indexes = [
            models.Index(fields=["status"], name="runs_by_status"),
            models.Index(fields=["id"], condition=models.Q(needs_check=True), name="runs_to_check"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["owner", "key"], condition=~models.Q(key=""), name="one_run_per_key")
        ]

    def __str__(self) -> str:
        return f"{self.name} (run {self.pk})"

    @property
    def revision(self) -> "Revision":
        """The newest revision, which says what is wanted of the run now."""
        return self.revisions.latest("number")

    @property
    def attempt(self) -> "Attempt | None":
        """The newest attempt, or None if the run has never started."""
        return self.attempts.order_by("number").last()

    @property
    def recovery(self) -> RecoverySpec:
        return RecoverySpec.model_validate((self.spec or {}).get("recovery", {}))

    @property
    def checkpoint_store(self) -> CheckpointStore:
        return CheckpointStore(self.checkpoints_url)

    @property
    def folder_url(self) -> str:
        return f"{settings.ARTIFACTS_URL}/runs/{self.pk}"

    @property
    def checkpoints_url(self) -> str:
        return f"{self.folder_url}/checkpoints"

    @property
    def archive(self) -> StepArchive:
        return StepArchive(self.steps_url)

    @property
    def steps_url(self) -> str:
        return f"{self.folder_url}/steps"

    @property
    def dataset_urls(self) -> dict[str, str]:
        """The folder of the stored dataset version of each source that names one."""
        return {use.source: use.dataset.url for use in self.dataset_uses.all()}

    @property
    def health(self) -> Health:
        """Whether the trainer is in touch and making progress. A run that is neither live nor lost is always OK."""
        if self.status in LIVE and (attempt := self.attempt):
            return health_after(attempt.last_contact, attempt.last_event, self.external)
        return health_of(self.status, self.created, self.created, self.external)


class DatasetUse(models.Model):
    """The dataset version that one source of a run reads."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="dataset_uses")
    source = models.CharField()
    dataset = models.ForeignKey(Dataset, models.PROTECT, related_name="uses")

    def __str__(self) -> str:
        return f"{self.source}: {self.dataset}"


class Revision(models.Model):
    """One version of a run's desired state. It is whole in itself, and only `applied_step` is ever changed."""

    class State(models.TextChoices):
        """The states that a run can be asked to be in."""

        RUNNING = "running"
        PAUSED = "paused"
        STOPPED = "stopped"

    run = models.ForeignKey(Run, models.CASCADE, related_name="revisions")
    number = models.PositiveIntegerField()
    state = models.CharField(choices=State)
    controls = models.JSONField(null=True)
    author = models.ForeignKey(User, models.PROTECT, null=True, related_name="+", help_text="Null for the driver.")
    reason = models.TextField(blank=True)
    rollback_to = models.PositiveIntegerField(null=True, help_text="The step that it took the run back to, if it did.")
    applied_step = models.PositiveIntegerField(null=True, help_text="The first step trained under it or a later one.")
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "number"], name="one_revision_per_number")]

    def __str__(self) -> str:
        return f"revision {self.number} of run {self.run_id}"

    @property
    def desired(self) -> DesiredState:
        """This revision in the form that is sent to the trainer."""
        return DesiredState.model_validate({"revision": self.number, "state": self.state, "controls": self.controls})


class Attempt(models.Model):
    """One process lifetime of a run."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="attempts")
    number = models.PositiveIntegerField()
    token_digest = models.CharField(blank=True, db_index=True)
    holds_machine = models.BooleanField(default=False, help_text="True from its launch until its processes are gone.")
    acked = models.BigIntegerField(default=0, help_text="Every event up to this number is stored.")
    first_step = models.PositiveIntegerField(null=True, help_text="From this step on, it replaces earlier attempts.")
    last_step = models.PositiveIntegerField(null=True)
    packages = models.JSONField(default=dict)
    findings = models.JSONField(default=list, help_text="What the check at its start found.")
    outcome = models.CharField(blank=True)
    reason = models.TextField(blank=True)
    is_transient = models.BooleanField(default=False, help_text="It failed in a way that a restart may cure.")
    created = models.DateTimeField(auto_now_add=True)
    last_contact = models.DateTimeField(default=timezone.now)
    doubted = models.DateTimeField(null=True, help_text="Since when it has been silent though the server answers.")
    last_event = models.DateTimeField(default=timezone.now)
    # By the trainer's clock, so that events which come late are not counted as time spent.
    first_time = models.DateTimeField(null=True)
    ready_time = models.DateTimeField(null=True, help_text="When its engines were up.")
    last_time = models.DateTimeField(null=True)
    rollout_seconds = models.FloatField(default=0, help_text="Spent sampling or evaluating.")
    metric_batches = models.BigIntegerField(default=0)
    clocked_step = models.PositiveIntegerField(null=True, help_text="The last step whose time is stored.")
    rollback_to = models.PositiveIntegerField(null=True, help_text="The step that it was told to start from, if any.")
    closed = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["run", "number"], name="one_attempt_per_number"),
            models.UniqueConstraint(fields=["run"], condition=models.Q(holds_machine=True), name="one_live_attempt"),
        ]

    def __str__(self) -> str:
        return f"run-{self.run_id}-attempt-{self.number}"

    @property
    def is_the_rollback(self) -> bool:
        """Whether it is the one that the run's pending rollback waits for."""
        return self.rollback_to is not None and self.rollback_to == self.run.rollback_to and self.ready_time is None


class Checkpoint(models.Model):
    """The index entry of a checkpoint, whose files are in its run's checkpoint store."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="checkpoints")
    step = models.PositiveIntegerField()
    size = models.BigIntegerField(help_text="In bytes, with the optimizer's state.")
    pinned = models.BooleanField(default=False, help_text="Retention leaves it alone.")
    created = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "step"], name="one_checkpoint_per_step")]

    def __str__(self) -> str:
        return f"step {self.step} of run {self.run_id}"


class LogLine(models.Model):
    """One line of a run's log."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="log_lines", db_index=False)
    time = models.DateTimeField()
    level = models.CharField()
    text = models.TextField()

    class Meta:
        indexes = [models.Index(fields=["run", "id"])]

    def __str__(self) -> str:
        return self.text


class Notice(models.Model):
    """A few words that an operator or the trainer has pinned to a step of a run."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="notices")
    time = models.DateTimeField()
    step = models.PositiveIntegerField()
    text = models.TextField()

    def __str__(self) -> str:
        return self.text


class SamplerReport(models.Model):
    """A report of each source's progress in sampling a step. Only a run's newest few are kept."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="sampler_reports")
    time = models.DateTimeField()
    step = models.PositiveIntegerField()
    sources = models.JSONField()
    oldest = models.JSONField()

    def __str__(self) -> str:
        return f"step {self.step} of run {self.run_id}"


class Fault(models.Model):
    """One way in which a source's rollouts could not be graded."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="faults", db_index=False)
    source = models.CharField()
    place = models.CharField()
    cause = models.TextField()
    traceback = models.TextField(blank=True)
    count = models.BigIntegerField(default=0)
    step = models.PositiveIntegerField(help_text="The last at which it happened.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "source", "place"], name="one_fault_per_place")]

    def __str__(self) -> str:
        return self.cause


class Job(Removable):
    """A piece of long work other than training. `apps.jobs` has its life, and `runtime.jobs` has its kinds."""

    class Status(models.TextChoices):
        """The stage that a job is at in its life."""

        QUEUED = "queued"
        RUNNING = "running"
        FINISHED = "finished"
        FAILED = "failed"
        CANCELLED = "cancelled"

    UNDER_WAY = (Status.QUEUED, Status.RUNNING)
    # The name of its request in its folder. Stored jobs have it under this name.
    REQUEST_FILE = "order"

    run = models.ForeignKey(
        Run, models.CASCADE, null=True, related_name="jobs", help_text="Null if the job is of no run."
    )
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    kind = models.CharField()
    input = models.JSONField()
    status = models.CharField(choices=Status, default=Status.RUNNING)
    cluster = models.ForeignKey(
        Cluster, models.SET_NULL, null=True, related_name="jobs", help_text="Null for the server's own machine."
    )
    pool = models.CharField(default="main", help_text="It waits only for other jobs of the same pool.")
    goes_in_parts = models.BooleanField(default=False, help_text="If so, `done` and `total` count its parts.")
    holds_machine = models.BooleanField(default=False, help_text="True from its launch until its processes are gone.")
    # These four are of its newest attempt.
    attempt = models.PositiveIntegerField(default=0)
    launched = models.DateTimeField(null=True)
    token_digest = models.CharField(blank=True, db_index=True)
    acked = models.BigIntegerField(default=0, help_text="Every event up to this number is stored.")
    restarts = models.PositiveIntegerField(default=0, help_text="In a row, after its process was lost.")
    phase = models.CharField(blank=True)
    done = models.PositiveIntegerField(default=0)
    total = models.PositiveIntegerField()
    result = models.JSONField(default=dict)
    error = models.TextField(blank=True)
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [
            models.Index(fields=["status"], name="jobs_by_status"),
            models.Index(fields=["id"], condition=models.Q(holds_machine=True), name="jobs_with_processes"),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.pk}" + (f" of run {self.run_id}" if self.run_id else "")

    @property
    def folder(self) -> JobFolder:
        return JobFolder(f"{settings.ARTIFACTS_URL}/jobs/{self.pk}")

    @property
    def request(self) -> JobRequest:
        """What the job was asked to do, which is read from its folder each time."""
        return JobRequest.model_validate(self.folder.read(self.REQUEST_FILE))

    @property
    def weights_url(self) -> str:
        return f"{self.folder.url}/weights"
