"""The websocket consumers, for signed-in users and for the viewers of a public link."""

import asyncio
from functools import partial
from importlib import import_module
from typing import Any

from channels.auth import get_user
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.db import DatabaseError
from django.http import Http404
from django.http.request import split_domain_port, validate_host
from django.urls import re_path

from apps.board.pulse import pulse
from apps.board.view import View
from apps.penalties.services.audits import audits_of
from apps.runs.models import Run
from apps.runs.selectors import get_run
from apps.runs.serializers import RunSummarySerializer
from apps.sharing.services import open_share, view_at
from frontend.live.hub import FORBIDDEN, NOT_FOUND, TRY_AGAIN, watching


class _Viewer(AsyncWebsocketConsumer):
    """Accepts a socket, sends it frames from a task of its own, and closes it with a code that says why."""

    _sender: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        await self.accept()
        self._sender = asyncio.create_task(self._serve())

    async def disconnect(self, code: int) -> None:
        if self._sender:
            self._sender.cancel()

    async def relay(self, **route: Any) -> int | None:
        """Sends frames, and returns the code to close with."""
        raise NotImplementedError

    async def _serve(self) -> None:
        try:
            code = await self.relay(**self.scope["url_route"]["kwargs"])
        except Http404:
            code = NOT_FOUND
        except DatabaseError:
            code = TRY_AGAIN
        except OSError:
            return  # The viewer has left.
        await self.close(code)


class NewsConsumer(_Viewer):
    """Sends a signed-in user the news of one run, or with no id a frame whenever any run changes."""

    async def connect(self) -> None:
        if self.scope["user"].is_authenticated and _comes_from_our_page(dict(self.scope["headers"])):
            await super().connect()
        else:
            await self.close()

    async def relay(self, **route: Any) -> int | None:
        run_id = route.get("run_id")
        find_run = database_sync_to_async(get_run)
        run = None if run_id is None else await find_run(self.scope["user"], run_id)
        # All signed-in viewers share each frame, so each viewer's right to it is checked as it is sent.
        async with watching("signed in", run_id, partial(_run_news, run)) as topic:
            async for frame in topic.frames():
                user = await self._current_user()
                if not user.is_authenticated:
                    return FORBIDDEN
                if run_id is not None:
                    await find_run(user, run_id)
                await self.send(frame)
            return topic.close_code

    async def _current_user(self) -> Any:
        """Reads the session's user again. Signing out, a new password and a disabled account each make it anonymous."""
        session = import_module(settings.SESSION_ENGINE).SessionStore(self.scope["session"].session_key)
        return await get_user({"session": session})


class PublicConsumer(_Viewer):
    """Sends the pulse of one of a link's runs. The link is read for every frame, so revoking it closes its sockets."""

    async def relay(self, **route: Any) -> int | None:
        def find() -> View:
            return view_at(open_share(route["key"]), route["place"])

        run_id = (await database_sync_to_async(find)()).run.pk

        def read() -> dict[str, Any]:
            view = find()
            if view.run.pk != run_id:
                raise Http404("One of the link's runs has been deleted or restored, so another has this place.")
            return {"pulse": pulse(view)}

        async with watching(("public", route["key"]), run_id, read) as topic:
            async for frame in topic.frames():
                await self.send(frame)
            return topic.close_code


class _Refuser(AsyncWebsocketConsumer):
    async def connect(self) -> None:
        await self.close()


# Without this last route, Channels would log a traceback for each stray request.
no_such_socket = re_path("", _Refuser.as_asgi())


def _run_news(run: Run | None) -> dict[str, Any]:
    """Returns a frame with the run's present state. The list of runs gets an empty one, as a cue to redraw."""
    if run is None:
        return {}
    run.refresh_from_db()
    return {
        "run": RunSummarySerializer(run).data,
        "pulse": pulse(View(run)),
        "pending": run.revisions.filter(applied_step=None).count(),
        "checkpoints": list(run.checkpoints.order_by("step").values_list("step", "pinned")),
        "jobs": list(run.jobs.filter(archived=None, binned=None).order_by("-id").values_list("id", "status")[:10]),
        "audits": list(audits_of(run).values_list("id", "status", "done")[:5]),
    }


def _comes_from_our_page(headers: dict[bytes, bytes]) -> bool:
    """Returns whether the socket was opened by one of this server's own pages.

    Browsers send cookies with a websocket from any site, and Channels' own check would let in another local port.
    """
    origin = headers.get(b"origin", b"").decode("latin-1")
    host = headers.get(b"host", b"").decode("latin-1")
    same_origin = origin in (f"http://{host}", f"https://{host}") or origin in settings.CSRF_TRUSTED_ORIGINS
    return same_origin and validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)
