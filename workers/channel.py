"""The scheduler's end of the channel: its secrets, its mailboxes, and the events that did not get through."""

from collections.abc import Callable
from typing import Any

from django.db import Error as DatabaseError

from apps.infrastructure.errors import ClusterUnreachable
from apps.infrastructure.services import endpoints
from rollhouse.event_log import LogReader
from runtime.judges.client import JUDGES_VARIABLE, encode_judges
from runtime.launch.inputs import TOKEN_VARIABLE
from workers.launchers.protocol import Launcher

# Of one attempt in one round. After an outage of the server, a backlog must not hold up the other runs.
MOST_BATCHES = 200
# Stores events, and returns the new `acked` and the desired state.
Ingest = Callable[[list[dict[str, Any]]], tuple[int, dict[str, Any]]]


def secrets_with(token: str) -> dict[str, str]:
    """Returns the variables that a launched process needs: its own token, and the registered judges."""
    return {TOKEN_VARIABLE: token, JUDGES_VARIABLE: encode_judges(endpoints())}


def relay(launcher: Launcher, ingest: Ingest) -> bool:
    """Stores the oldest events in a process's mailbox, and replies. Returns whether more are waiting."""
    if (mailbox := launcher.mailbox) is None:
        return False
    try:
        if names := mailbox.batches():
            with mailbox.taking(names[:MOST_BATCHES]) as events:
                mailbox.reply(ingest(events)[1])
    except DatabaseError:
        raise
    except Exception as error:  # Each kind of store has errors of its own.
        raise ClusterUnreachable(f"The mailbox at {mailbox.url} cannot be used: {error}.") from error
    return len(names) > MOST_BATCHES


def collect_unsent_events(launcher: Launcher, acked: int, ingest: Ingest) -> None:
    """Reads the rest of the mailbox and of the log of a process that is gone."""
    while relay(launcher, ingest):
        pass
    with launcher.events() as log:
        if log is None:
            return
        reader = LogReader(log)
        while events := reader.after(acked):
            now_acked, _ = ingest(events)
            if now_acked == acked:
                return
            acked = now_acked
