from django.db import models


class Judge(models.Model):
    """An OpenAI-compatible endpoint. Its key goes to drivers, and into no spec, event or reply."""

    name = models.CharField(unique=True)
    base_url = models.CharField(help_text="Up to and including /v1.")
    model = models.CharField()
    api_key = models.CharField(blank=True)
    updated = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.name
