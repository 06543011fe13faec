"""The tables that index a run's stored rollouts, and its hack flags."""

from django.db import models

from apps.accounts.models import User
from apps.runs.models import Run


class StoredStep(models.Model):
    """A step of which some rollouts are kept."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="stored_steps", db_index=False)
    number = models.PositiveIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "number"], name="one_stored_step_per_number")]

    def __str__(self) -> str:
        return f"step {self.number} of run {self.run_id}"


class StoredSequence(models.Model):
    """The index entry of one stored rollout: what it can be searched by, and where it lies in its step's file."""

    step = models.ForeignKey(StoredStep, models.CASCADE, related_name="sequences")
    row = models.PositiveIntegerField(help_text="Its row in the step's inputs.")
    group = models.PositiveIntegerField()
    task = models.CharField()
    source = models.CharField()
    harness = models.CharField()
    reward = models.FloatField(null=True)
    advantage = models.FloatField(null=True, help_text="The mean over its trained tokens; null if it has none.")
    stop_reason = models.CharField()
    hits = models.JSONField(help_text="The names of the penalties that hit it.")
    in_sample = models.BooleanField(help_text="Its whole group was drawn at random, not kept for being flagged.")
    key = models.CharField(blank=True, default="", help_text="What hack flags call it, within its attempt.")
    excerpt = models.TextField(  # noqa: DJ001
        null=True, help_text="The start of what the model wrote; null if the index was made without it."
    )
    prompt = models.TextField(  # noqa: DJ001
        null=True, help_text="Its prompt, cut short; null if the index was made without it."
    )
    # Where it lies in the step's file.
    offset = models.BigIntegerField()
    size = models.BigIntegerField()

    def __str__(self) -> str:
        return f"row {self.row} of {self.step}"


class Review(models.TextChoices):
    """What an operator made of a hack flag."""

    OPEN = "open"
    CONFIRMED = "confirmed"
    DISMISSED = "dismissed"


class HackFlag(models.Model):
    """A detector's report that a rollout tried to cheat, or did."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="hack_flags", db_index=False)
    time = models.DateTimeField()
    step = models.PositiveIntegerField()
    source = models.CharField()
    harness = models.CharField()
    verdict = models.CharField(help_text="attempt or confirmed.")
    auditor = models.CharField(blank=True)
    task = models.CharField(blank=True)
    evidence = models.TextField(blank=True)
    category = models.CharField(blank=True, default="")
    attempt = models.PositiveIntegerField(null=True, help_text="Null if an audit of stored rollouts raised it.")
    key = models.CharField(blank=True, default="")
    sequence = models.ForeignKey(
        StoredSequence, models.SET_NULL, null=True, related_name="flags", help_text="Its rollout, while that is kept."
    )
    context = models.PositiveIntegerField(null=True)
    segment = models.PositiveIntegerField(null=True)
    review = models.CharField(choices=Review, default=Review.OPEN, help_text="What an operator made of it.")
    reviewer = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    reviewed = models.DateTimeField(null=True, help_text="When its review last changed.")

    class Meta:
        indexes = [models.Index(fields=["run", key]) for key in ("id", "step", "reviewed")]

    def __str__(self) -> str:
        return f"{self.verdict} at step {self.step} of run {self.run_id}"
