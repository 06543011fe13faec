"""The table of public links."""

from django.conf import settings
from django.db import models
from django.utils import timezone

from apps.accounts.models import User
from apps.board.view import View
from apps.runs.models import Run


class Share(models.Model):
    """A public, read-only, live link. Whoever has its key may see what it shows."""

    key = models.CharField(unique=True)
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    runs = models.ManyToManyField(Run, related_name="shares")
    title = models.CharField(blank=True)
    shows = models.JSONField(help_text="The panels and the private parts that were chosen.")
    aliases = models.JSONField(default=dict, help_text="By real name.")
    expires = models.DateTimeField(null=True)
    revoked = models.DateTimeField(null=True)
    created = models.DateTimeField(auto_now_add=True)
    updated = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return f"public link {self.pk}"

    @property
    def url(self) -> str:
        """The address of the link's page."""
        return f"{settings.SHARE_URL}/public/{self.key}/"

    @property
    def api(self) -> str:
        """The address under which the link's data is served."""
        return f"{self.url}api/"

    @property
    def state(self) -> str:
        """Whether the link is "open", "expired" or "revoked"."""
        if self.revoked:
            return "revoked"
        if self.expires and self.expires <= timezone.now():
            return "expired"
        return "open"

    @property
    def shown_runs(self) -> list[Run]:
        """The link's runs that are not in the bin, the oldest first."""
        return list(self.runs.filter(binned=None).select_related("sweep").order_by("id"))

    @property
    def views(self) -> list[View]:
        """What the link shows of each run. The public knows a run by its place in this list, and not by its id."""
        return [View(run, frozenset(self.shows), self.aliases) for run in self.shown_runs]
