from django.db import models

from apps.accounts.models import User


class Registration(models.Model):
    """One version of a named rule or strategy. A binding takes a copy, so a new version changes no run."""

    class Type(models.TextChoices):
        RULE = "rule"
        STRATEGY = "strategy"

    type = models.CharField(choices=Type)
    name = models.CharField()
    version = models.PositiveIntegerField()
    config = models.JSONField(help_text="A rule's `kind` or a strategy's `action`, and its settings.")
    author = models.ForeignKey(User, models.PROTECT, related_name="+")
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["type", "name", "version"], name="one_registration_per_version")]

    def __str__(self) -> str:
        return f"{self.name} v{self.version}"
