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
