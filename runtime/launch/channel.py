"""The channel between a launched process and the server: numbered events go out, and the desired state comes back."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rollhouse.event_log import EventLog
from rollhouse.rest import RestClient
from rollhouse.shipper import Deliver, Shipper
from runtime.launch.inputs import TOKEN_VARIABLE
from runtime.launch.mailbox import Mailbox

OnDesired = Callable[[dict[str, Any]], None]


@contextmanager
def shipping(log: EventLog, url: str, attempt: int, on_desired: OnDesired) -> Iterator[None]:
    """Delivers the log while the block lasts. `on_desired` is called with each reply, on the shipper's thread.

    `url` is a route of the server, or a mailbox in the artifact store.
    """
    token = os.environ.pop(TOKEN_VARIABLE)
    if url.startswith(("http://", "https://")):
        deliver = _to_server(url, token, attempt, on_desired)
    else:
        deliver = _to_mailbox(Mailbox(url), on_desired)
    shipper = Shipper(log, deliver)
    shipper.start()
    try:
        yield
    finally:
        shipper.close()


def _to_server(url: str, token: str, attempt: int, on_desired: OnDesired) -> Deliver:
    server = RestClient(url, token, is_internal=True)

    def deliver(events: list[dict[str, Any]]) -> int:
        acked, desired = server.post_events(url, attempt, events)
        on_desired(desired)
        return acked

    return deliver


def _to_mailbox(mailbox: Mailbox, on_desired: OnDesired) -> Deliver:
    posted = 0

    def deliver(events: list[dict[str, Any]]) -> int:
        nonlocal posted
        mailbox.post(events)
        if desired := mailbox.desired():
            on_desired(desired)
        # A batch stays in the mailbox until the server has stored it, so it counts as delivered.
        posted = events[-1]["seq"] if events else posted
        return posted

    return deliver
