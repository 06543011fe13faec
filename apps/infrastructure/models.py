"""The tables of judges and clusters."""

from typing import Literal

from django.db import models

from apps.common.encryption import SecretField, SecretValuesField, Unreadable, explain_unreadable
from apps.infrastructure.slurm.settings import SlurmSettings

# Those of a judge's settings that anyone may see.
SETTINGS = (
    "concurrency", "retries", "input_price", "output_price", "structured", "temperature", "context_tokens",
    "extra_body", "sees_images", "hears_audio",
)  # fmt: skip


class Judge(models.Model):
    """An OpenAI-compatible endpoint. Its key and its headers go to drivers, and into no spec, event or reply."""

    name = models.CharField(unique=True)
    base_url = models.CharField(help_text="Up to and including /v1.")
    model = models.CharField()
    api_key = SecretField(blank=True)
    concurrency = models.PositiveIntegerField(default=16, help_text="Calls at once, from each process that asks it.")
    retries = models.PositiveIntegerField(default=3)
    input_price = models.FloatField(default=0, help_text="For a million tokens.")
    output_price = models.FloatField(default=0, help_text="For a million tokens.")
    structured = models.BooleanField(default=False, help_text="It takes `response_format` with a JSON schema.")
    sees_images = models.BooleanField(default=False, db_default=False, help_text="It is shown a rollout's images.")
    hears_audio = models.BooleanField(default=False, db_default=False, help_text="It is played a rollout's audio.")
    temperature = models.FloatField(null=True, blank=True, help_text="With none, none is sent.")
    context_tokens = models.PositiveIntegerField(null=True, blank=True, help_text="The size of its context.")
    extra_body = models.JSONField(default=dict, blank=True, help_text="More fields for every request.")
    extra_headers = SecretValuesField(default=dict, blank=True, help_text="Their values are secret, like the key.")
    updated = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.name

    @property
    def header_names(self) -> list[str]:
        """The names of its extra headers, which are not secret."""
        return sorted(self.extra_headers)

    @property
    def problem(self) -> str:
        """Why its key or its headers cannot be read, or an empty string if they can."""
        if isinstance(self.api_key, Unreadable):
            return explain_unreadable(f"The key of the judge '{self}'")
        unreadable = [name for name in self.header_names if isinstance(self.extra_headers[name], Unreadable)]
        return explain_unreadable(f"The header {unreadable[0]} of the judge '{self}'") if unreadable else ""


class Cluster(models.Model):
    """A Ray or Slurm cluster with Rollhouse on its nodes. Ray's token goes to that cluster, and into no reply."""

    name = models.CharField(unique=True)
    address = models.CharField(help_text="Of Ray's Jobs API, such as http://head:8265.")
    token = SecretField(blank=True)
    slurm = models.JSONField(null=True, help_text="A dump of its `SlurmSettings`. Null for a Ray cluster.")
    server_url = models.CharField(blank=True, help_text="Where its nodes reach this server, if not as browsers do.")
    shares_files = models.BooleanField(
        default=False, help_text="Its nodes see this server's folders at the same paths."
    )
    is_default = models.BooleanField(default=False, help_text="It gets the runs that name no cluster.")
    written_off = models.DateTimeField(
        null=True, help_text="Attempts from before this count as dead, by an admin's word."
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["is_default"], condition=models.Q(is_default=True), name="one_default_cluster"
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def kind(self) -> Literal["ray", "slurm"]:
        return "ray" if self.slurm is None else "slurm"

    @property
    def slurm_settings(self) -> SlurmSettings:
        """The settings of a Slurm cluster."""
        return SlurmSettings.model_validate(self.slurm)

    @property
    def location(self) -> str:
        """Where it is, in a few words."""
        if self.kind == "ray":
            return self.address
        slurm = self.slurm_settings
        return f"{slurm.partition or 'the default partition'} on {slurm.login or 'this machine'}"
