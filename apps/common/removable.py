"""The columns of whatever can be archived or put in the bin, and the ways to leave such rows out."""

from typing import TypeVar

from django.conf import settings
from django.db import models
from django.http import Http404
from django.shortcuts import get_object_or_404

# Each choice of a list's `archived` parameter, with the rows that it keeps.
ARCHIVED = {"false": models.Q(archived=None), "true": ~models.Q(archived=None), "any": models.Q()}


class Removable(models.Model):
    """A run, a job or a dataset. An archived one is left out of lists, and one in the bin out of everything."""

    archived = models.DateTimeField(null=True, help_text="When it was archived, if it is.")
    binned = models.DateTimeField(null=True, help_text="When it was put in the bin, if it is there.")
    binned_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+", db_index=False)

    class Meta:
        abstract = True


R = TypeVar("R", bound=Removable)
# A reply is never about something in the bin, so it leaves these out.
BIN_FIELDS = ["binned", "binned_by"]


class InBin(Http404):
    """What was asked for is in the bin."""

    def __init__(self, item: Removable) -> None:
        super().__init__(f"{type(item).__name__} {item.pk} is in the bin. Restore it to use it again.")


def get_or_explain(visible: models.QuerySet[R], pk: int) -> R:
    """Returns the visible row with this id. Raises InBin if it is in the bin, and Http404 if there is none."""
    try:
        return get_object_or_404(visible, pk=pk)
    except Http404:
        if binned := visible.model._default_manager.filter(pk=pk).exclude(binned=None).first():
            raise InBin(binned) from None
        raise
