from django.db import models

SETTINGS = ("concurrency", "retries", "input_price", "output_price", "structured")


class Judge(models.Model):
    """An OpenAI-compatible endpoint. Its key goes to drivers, and into no spec, event or reply."""

    name = models.CharField(unique=True)
    base_url = models.CharField(help_text="Up to and including /v1.")
    model = models.CharField()
    api_key = models.CharField(blank=True)
    concurrency = models.PositiveIntegerField(default=16, help_text="Calls at once, from each process that asks it.")
    retries = models.PositiveIntegerField(default=3)
    input_price = models.FloatField(default=0, help_text="For a million tokens.")
    output_price = models.FloatField(default=0, help_text="For a million tokens.")
    structured = models.BooleanField(default=False, help_text="It takes `response_format` with a JSON schema.")
    updated = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.name


class Cluster(models.Model):
    """A Ray cluster with Rollhouse on its nodes. Its token goes to that cluster, and into no reply."""

    name = models.CharField(unique=True)
    address = models.CharField(help_text="Of Ray's Jobs API, such as http://head:8265.")
    token = models.CharField(blank=True)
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
