"""Makes, changes, revokes and opens public links."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.conf import settings
from django.db import transaction
from django.http import Http404
from django.utils import timezone

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.board.variants.grouping import sweep_of
from apps.board.view import EVERYTHING, PANELS, View
from apps.common.addresses import is_loopback
from apps.common.errors import Conflict
from apps.common.names import clean_name
from apps.runs.models import Run
from apps.runs.news import announce
from apps.sharing.models import Share
from rollhouse.events import storable
from runtime.errors import InputError, suggest

# The board has a colour for each. A sweep's runs are drawn as bands, and may be more.
MOST_RUNS = 9
LONGEST_HIDDEN_NAME = 1000
GONE = "This link has expired, was revoked, or never was one."


@transaction.atomic
def create_share(actor: User, runs: Sequence[Run], **options: Any) -> Share:
    """Makes a public link to some runs. With no options it shows every panel and nothing private, for ever."""
    require(actor, Role.OPERATOR)
    if not (0 < len(runs) <= MOST_RUNS or sweep_of(runs)):
        raise InputError(f"A link shows from 1 to {MOST_RUNS} runs, or any number that are all of one sweep.")
    share = Share.objects.create(key=secrets.token_urlsafe(24), owner=actor, shows=list(PANELS))
    share.runs.set(runs)
    _apply(share, **options)
    record_change(actor, "made", share)
    return share


@transaction.atomic
def change_share(actor: User, share: Share, **options: Any) -> Share:
    """Changes an open link, and keeps the options that are not given."""
    require(actor, Role.OPERATOR)
    share = Share.objects.select_for_update().get(pk=share.pk)
    if share.state != "open":
        raise Conflict(f"This link is {share.state}. Make a new one.")
    options.setdefault("expires", share.expires)
    _apply(share, **options)
    record_change(actor, "changed", share)
    return share


@transaction.atomic
def revoke_share(actor: User, share: Share) -> None:
    """Revokes a link, and closes the pages that are open on it."""
    require(actor, Role.OPERATOR)
    if Share.objects.filter(pk=share.pk, revoked=None).update(revoked=timezone.now()):
        record_change(actor, "revoked", share)
        _tell_viewers(share)


def open_share(key: str) -> Share:
    """Returns the link that has this key. Raises Http404 if there is none, or it shows nothing any longer."""
    share = Share.objects.filter(key=key).first() if key.isprintable() else None
    if share is None or share.state != "open" or not share.runs.filter(binned=None).exists():
        raise Http404(GONE)
    return share


def view_at(share: Share, place: int) -> View:
    """Returns what a link shows of the run at this place among its runs, or raises Http404."""
    views = share.views
    if place >= len(views):
        raise Http404(f"This link has {len(views)} runs, counted from 0.")
    return views[place]


def links_are_local() -> bool:
    """Returns whether links point at a loopback address, which only this machine can open."""
    return is_loopback(settings.SHARE_URL)


def _apply(
    share: Share,
    title: str | None = None,
    shows: Collection[str] | None = None,
    aliases: Mapping[str, str] | None = None,
    expires: datetime | None = None,
) -> None:
    if title is not None:
        share.title = clean_name(title, "link") if title.strip() else ""
    if shows is not None:
        if unknown := sorted(set(shows) - EVERYTHING):
            raise InputError(f"A link has no part named '{unknown[0]}'. {suggest(unknown[0], sorted(EVERYTHING))}")
        share.shows = sorted(set(shows))
    if aliases is not None:
        share.aliases = {_clean_hidden_name(name): clean_name(alias, "alias") for name, alias in aliases.items()}
    if share.aliases:
        _check_distinct(share)
    if expires and expires <= timezone.now():
        raise InputError("The link would already have expired. Choose a later time.")
    share.expires = expires
    share.save()
    _tell_viewers(share)


def _clean_hidden_name(name: str) -> str:
    """Returns a name that is to be hidden. It may be any text that a run can report, which names of our own may not."""
    if not 0 < len(name.strip()) <= LONGEST_HIDDEN_NAME:
        raise InputError(f"Give each name that is to be hidden, in at most {LONGEST_HIDDEN_NAME:,} characters.")
    return storable(name.strip())


def _check_distinct(share: Share) -> None:
    """Refuses aliases that give two series one name, since they would hide each other."""
    for view in share.views:
        seen: dict[str, str] = {}
        for tag in view.logged:
            other = seen.setdefault(view.tag(tag), tag)
            if other != tag:
                raise InputError(f"{other} and {tag} would both be shown as {view.tag(tag)}. Use other aliases.")


def _tell_viewers(share: Share) -> None:
    for run_id in share.runs.values_list("pk", flat=True):
        announce(run_id)
