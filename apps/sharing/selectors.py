"""Reads of public links on behalf of a user. The public reads a link by its key, with `services.open_share`."""

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.board.view import View
from apps.runs.selectors import get_run, visible_runs
from apps.sharing.models import Share


def visible_shares(user: User) -> QuerySet[Share]:
    """Returns the public links that the user may see. Viewers may see none, since whoever has a link can publish it."""
    require(user, Role.OPERATOR)
    return Share.objects.filter(pk__in=visible_runs(user).values("shares"))


def get_share(user: User, share_id: int) -> Share:
    """Returns a public link that the user may see, or raises Http404."""
    return get_object_or_404(visible_shares(user), pk=share_id)


def get_shared_views(user: User, run_id: int, share_id: int) -> tuple[str, list[View]]:
    """Returns the title of one of a run's links and what it shows, or raises Http404.

    A viewer may read these, because they do not include the link's key.
    """
    share = get_object_or_404(get_run(user, run_id).shares, pk=share_id)
    return share.title, share.views
