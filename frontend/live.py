"""The websocket. It carries news of a run, with cursors; the browser fetches the rest from the REST API."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import psycopg
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.conf import settings
from django.db import DatabaseError
from django.http.request import split_domain_port, validate_host

from apps.accounts.models import User
from apps.database import connection_string
from apps.metrics.services import newest_row_id
from apps.runs.models import Run
from apps.runs.news import CHANNEL
from apps.runs.serializers import RunSummarySerializer

logger = logging.getLogger(__name__)
LEAST_SECONDS_BETWEEN_FRAMES = 0.25
# Health changes with time alone, and a sign-out must close the socket.
MOST_SECONDS_BETWEEN_FRAMES = 5
FORBIDDEN, NOT_FOUND, TRY_AGAIN = 4403, 4404, 4503


class Listener:
    """One LISTEN connection for the process. A subscriber has a flag and no queue, so a slow one costs nothing."""

    def __init__(self) -> None:
        self._flags: dict[asyncio.Event, int | None] = {}
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def subscribe(self, run_id: int | None) -> Iterator[asyncio.Event]:
        flag = asyncio.Event()
        self._flags[flag] = run_id
        self._task = self._task or asyncio.create_task(self._listen())
        try:
            yield flag
        finally:
            del self._flags[flag]
            if not self._flags:
                self._task.cancel()
                self._task = None

    async def _listen(self) -> None:
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(connection_string(), autocommit=True) as connection:
                    await connection.execute(f"LISTEN {CHANNEL}")
                    self._raise_flags(None)  # News may have been missed.
                    async for notice in connection.notifies():
                        self._raise_flags(int(notice.payload))
            except psycopg.OperationalError as error:
                logger.warning("Lost the live feed's connection; trying again. %s", error)
                await asyncio.sleep(1)

    def _raise_flags(self, run_id: int | None) -> None:
        for flag, wanted in self._flags.items():
            if run_id is None or wanted in (None, run_id):
                flag.set()


listener = Listener()


class NewsConsumer(AsyncJsonWebsocketConsumer):
    """For one run, or with no id for the list of runs."""

    _sender: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        if not self.scope["user"].is_authenticated or not _comes_from_our_page(dict(self.scope["headers"])):
            await self.close()
            return
        await self.accept()
        self._sender = asyncio.create_task(self._send_news(self.scope["url_route"]["kwargs"].get("run_id")))

    async def disconnect(self, code: int) -> None:
        if self._sender:
            self._sender.cancel()

    async def receive(self, *args: Any, **kwargs: Any) -> None:
        """The browser has nothing to say."""

    async def _send_news(self, run_id: int | None) -> None:
        with listener.subscribe(run_id) as changed:
            try:
                while (frame := await self._read(run_id)) is not None:
                    await self.send_json(frame)
                    await asyncio.sleep(LEAST_SECONDS_BETWEEN_FRAMES)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(changed.wait(), MOST_SECONDS_BETWEEN_FRAMES)
                    changed.clear()
                await self.close(FORBIDDEN)
            except Run.DoesNotExist:
                await self.close(NOT_FOUND)
            except DatabaseError as error:
                logger.warning("Closing a websocket, which will reconnect. %s", error)
                await self.close(TRY_AGAIN)

    @database_sync_to_async
    def _read(self, run_id: int | None) -> dict[str, Any] | None:
        """None once the viewer has signed out."""
        session = import_module(settings.SESSION_ENGINE).SessionStore(self.scope["session"].session_key)
        if not session.load() or not User.objects.filter(pk=self.scope["user"].pk, is_active=True).exists():
            return None
        return {} if run_id is None else run_news(Run.objects.select_related("owner").get(pk=run_id))


def run_news(run: Run) -> dict[str, Any]:
    newest_line = run.log_lines.order_by("-id").values_list("id", flat=True).first()
    return {
        "run": RunSummarySerializer(run).data,
        "cursors": {"metrics": newest_row_id(run), "log": newest_line or 0},
        "pending": run.revisions.filter(applied_step=None).count(),
        "checkpoints": list(run.checkpoints.order_by("step").values_list("step", flat=True)),
    }


def _comes_from_our_page(headers: dict[bytes, bytes]) -> bool:
    """Browsers send cookies with a websocket from any site. Channels' own check would let in another local port."""
    origin, host = (headers.get(name, b"").decode("latin-1") for name in (b"origin", b"host"))
    same_origin = origin in (f"http://{host}", f"https://{host}") or origin in settings.CSRF_TRUSTED_ORIGINS
    return same_origin and validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)
