from django.db import models

from apps.runs.models import Attempt, Run


class MetricRow(models.Model):
    """The values of one metrics event. Rows are only ever added."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="metric_rows")
    step = models.PositiveIntegerField()
    time = models.DateTimeField()
    # By tag. JSON has no NaN or infinity, so those are strings.
    points = models.JSONField()

    def __str__(self) -> str:
        return f"step {self.step} of {self.attempt}"


class Tag(models.Model):
    """Lets a run's tags be listed without reading its rows."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="tags", db_index=False)
    name = models.CharField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "name"], name="one_tag_per_name")]

    def __str__(self) -> str:
        return self.name
