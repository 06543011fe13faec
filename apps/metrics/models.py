"""The tables of metrics, expert loads, alerts and webhooks."""

import numpy as np
from django.db import models
from numpy.typing import NDArray

from apps.common.encryption import SecretField
from apps.runs.models import Attempt, Run

POINT = np.dtype([("step", "<i4"), ("value", "<f8")])
COUNT = np.dtype("<i8")
Points = NDArray[np.void]
# The series of the time at which each step was reached. No event can name this tag.
CLOCK = ""


class Tag(models.Model):
    """The name of one of a run's series, with the last point of its curve."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="tags", db_index=False)
    name = models.CharField()
    # Both are null while the curve has no point.
    last_step = models.IntegerField(null=True)
    last_value = models.FloatField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "name"], name="one_tag_per_name")]

    def __str__(self) -> str:
        return self.name


class Chunk(models.Model):
    """Some points of one tag, in the order that they came. Each batch of events adds a chunk; small ones are merged."""

    # These keys have no constraints, since checking them took longer than writing the rows.
    tag = models.ForeignKey(Tag, models.CASCADE, related_name="chunks", db_constraint=False)
    # A deleted run's chunks go with its tags. With no index, looking for them by attempt would read every run's.
    attempt = models.ForeignKey(Attempt, models.DO_NOTHING, related_name="chunks", db_index=False, db_constraint=False)
    points = models.BinaryField(help_text="An array of POINT.")
    sealed = models.BooleanField(db_default=False, help_text="Large enough to be left alone.")

    class Meta:
        indexes = [models.Index(fields=["attempt"], condition=models.Q(sealed=False), name="open_chunks")]

    def __str__(self) -> str:
        return f"points of {self.tag}"


class ExpertLoad(models.Model):
    """How many tokens each expert of each layer got in one step."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="expert_loads", db_index=False)
    step = models.PositiveIntegerField()
    layers = models.JSONField()
    counts = models.BinaryField(help_text="An array of COUNT, [layers, experts].")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["attempt", "step"], name="one_expert_load_per_step")]

    def __str__(self) -> str:
        return f"step {self.step} of {self.attempt}"

    @property
    def table(self) -> NDArray[np.int64]:
        """The counts, with a row for each layer and a column for each expert."""
        return np.frombuffer(self.counts, COUNT).reshape(len(self.layers), -1)


class Alert(models.Model):
    """One spell of trouble, from when it was first seen until it had been gone for a while."""

    class Kind(models.TextChoices):
        """The kinds of trouble, and of ending, that raise an alert."""

        STALL = "stall", "Stall"
        NON_FINITE = "non_finite", "Non-finite value"
        ENTROPY = "entropy_collapse", "Entropy collapse"
        EXPERTS = "expert_collapse", "Expert collapse"
        MISMATCH = "mismatch", "Rising train-inference mismatch"
        INVALID = "invalid_rate", "Rising invalid rate"
        HACKS = "hacks", "Hacks above the line"
        HABIT = "habit", "A new habit is spreading, and it is being rewarded"
        REWARD = "reward_collapse", "Reward collapse"
        FAILED = "failed", "Failure"
        PAUSED = "paused", "Automatic pause"
        FINISHED = "finished", "End of training"

    run = models.ForeignKey(Run, models.CASCADE, related_name="alerts")
    kind = models.CharField(choices=Kind)
    text = models.TextField(help_text="It names no source, so that a public page can show it.")
    reason = models.TextField(db_default="", help_text="Why the run ended, or a habit's phrase. It is private.")
    tag = models.CharField(blank=True)
    step = models.PositiveIntegerField()
    last_step = models.PositiveIntegerField(help_text="The last step at which it was seen.")
    raised = models.DateTimeField()
    cleared = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["run", "kind"], condition=models.Q(cleared=None), name="one_open_alert")
        ]

    def __str__(self) -> str:
        return f"{self.get_kind_display()} in {self.run}, at step {self.step}. {self.text}"


class Webhook(models.Model):
    """Where one run's alerts are posted. Its address goes into no reply, public link or bundle."""

    run = models.OneToOneField(Run, models.CASCADE, related_name="webhook")
    url = SecretField()
    host = models.CharField(help_text="The part of the address that operators are shown.")

    def __str__(self) -> str:
        return f"the webhook of {self.run}"


class Delivery(models.Model):
    """An alert that is still to be posted to one webhook."""

    alert = models.ForeignKey(Alert, models.CASCADE, related_name="deliveries")
    webhook = models.ForeignKey(Webhook, models.CASCADE, null=True, help_text="Null for the server's own.")
    has_failed = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"delivery of alert {self.alert_id}"
