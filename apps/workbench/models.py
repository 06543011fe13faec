"""The table of templates."""

from django.db import models

from apps.accounts.models import User


class Template(models.Model):
    """A spec that was saved under a name, for anyone on the team to start new runs from."""

    name = models.CharField(unique=True)
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    spec = models.JSONField(help_text="Only the settings that differ from their defaults.")
    updated = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.name
