"""The table of files that are still to be removed, after what they belonged to was deleted for good."""

from django.conf import settings
from django.db import models
from django.utils import timezone


class Leftover(models.Model):
    """A file or a folder whose owner is gone. It is stored in the transaction that deletes the owner's rows."""

    class Place(models.TextChoices):
        """The two places that hold files."""

        STORE = "store"
        HOME = "home"

    place = models.CharField(choices=Place)
    # From the top of its place, since a backup may be restored elsewhere.
    path = models.CharField()
    due = models.DateTimeField(default=timezone.now, help_text="It is not removed before then.")
    problem = models.TextField(blank=True, help_text="Why the last try failed.")

    def __str__(self) -> str:
        return self.url

    @property
    def root(self) -> str:
        return settings.ARTIFACTS_URL if self.place == self.Place.STORE else str(settings.HOME)

    @property
    def url(self) -> str:
        return f"{self.root}/{self.path}"
