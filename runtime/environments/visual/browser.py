"""Takes screenshots of model-written sites.

Chromium runs in a sandbox, with no network and none of the host's files.
"""

import asyncio
import json
import os
import shlex
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from runtime.environments.shared import Shared, sandbox_for
from runtime.environments.visual.sites import INDEX, entry_of, frame_for, is_drawing
from runtime.errors import InputError
from runtime.sandbox.protocol import Sandbox, SandboxError, Service

FAULTS = ("no_site", "syntax_error", "page_error", "hang", "crash")
# Threads count as processes, and Chromium has many.
LIMITS = {"memory_mb": 4096, "processes": 2048, "disk_mb": 2048, "max_file_mb": 256}
START_SECONDS = 120
# The time allowed for opening and closing a page, beyond the page's own time.
SPARE_SECONDS = 30


class CaptureError(Exception):
    """No picture could be taken, and the page is not to blame."""


@dataclass(frozen=True)
class View:
    """The window in which a page is drawn, and the time that it gets."""

    width: int = 1280
    height: int = 720
    # Down to the page's end, or 12,000 px.
    full_page: bool = False
    # The time that a page has to load and be drawn. After that the page counts as hung.
    seconds: float = 20


@dataclass(frozen=True)
class Capture:
    """A picture, or the one of FAULTS by which the page failed the runtime gate."""

    png: bytes = b""
    fault: str | None = None
    detail: str = ""


def find_chromium() -> Path:
    """Returns the path of Chromium, or raises InputError."""
    chosen = os.environ.get("CHROMIUM")
    names = [chosen] if chosen else ["chromium", "chromium-browser", "google-chrome"]
    for name in names:
        if found := shutil.which(name):
            return Path(found).resolve()
    raise InputError("Visual tasks need Chromium. Install it, or set CHROMIUM to its path.")


class Browser:
    """Renders one page at a time, so that a hang or a crash has one suspect."""

    def __init__(self) -> None:
        self._renderer = Shared(_open_renderer)
        self._turn = asyncio.Lock()

    async def start(self) -> None:
        """Starts Chromium if it is not running. Raises CaptureError if it cannot."""
        try:
            await self._renderer.get()
        except (SandboxError, OSError) as error:
            raise CaptureError(f"Chromium did not start: {error}") from None

    async def screenshot(self, site: Path, view: View) -> Capture:
        """Renders an HTML or SVG file, or what `entry_of` finds in a folder. If Chromium dies, it tries once more."""
        async with self._turn:
            for _ in range(2):
                await self.start()
                renderer = await self._renderer.get()
                has_answered = False
                try:
                    capture = await renderer.capture(site, view)
                    if capture.fault == "hang":
                        await renderer.check(view.seconds)
                    has_answered = True
                    return capture
                except (SandboxError, OSError) as error:
                    lost = str(error)
                finally:
                    # Also when cancelled: its answer would be taken for the next page's.
                    if not has_answered:
                        await self._renderer.discard(renderer)
            # The second browser was new, and had just drawn an empty page.
            return Capture(fault="crash", detail=lost)

    async def aclose(self) -> None:
        """Ends Chromium. It starts again if it is needed again."""
        async with self._turn:
            await self._renderer.aclose()


_browsers = WeakKeyDictionary[asyncio.AbstractEventLoop, Browser]()


def shared_browser() -> Browser:
    """Returns the one Browser that all the sources of a host share."""
    return _browsers.setdefault(asyncio.get_running_loop(), Browser())


@dataclass(frozen=True)
class _Renderer:
    sandbox: Sandbox
    service: Service

    async def capture(self, site: Path, view: View) -> Capture:
        if await asyncio.to_thread(site.is_dir):
            entry = await asyncio.to_thread(entry_of, site)
            await self.sandbox.upload(site, "site")
        else:
            entry = site
            await self.sandbox.upload(site, f"site/{site.name if is_drawing(site) else INDEX}")
        if entry and is_drawing(entry):
            # A site may have a folder of that name.
            await self.sandbox.remove(f"site/{INDEX}")
            await self.sandbox.write(f"site/{INDEX}", frame_for(entry))
        return await self._render(view)

    async def check(self, seconds: float) -> None:
        """Draws an empty page. If that fails too, the machine is to blame, and it raises CaptureError."""
        await self.sandbox.write("site/index.html", b"<!doctype html>")
        if (await self._render(View(64, 64, seconds=seconds))).fault:
            raise CaptureError(f"Chromium cannot draw even an empty page within {seconds:g} s")

    async def _render(self, view: View) -> Capture:
        self.service.stdin.write(json.dumps(asdict(view)).encode() + b"\n")
        try:
            line = await asyncio.wait_for(self.service.stdout.readline(), view.seconds + SPARE_SECONDS)
        except TimeoutError:
            raise SandboxError("Chromium stopped answering") from None
        if not line:
            raise SandboxError(f"Chromium ended: {(await self.service.errors())[-600:]}")
        match json.loads(line):
            case {"failure": failure}:
                raise CaptureError(f"the screenshot failed: {failure}")
            case {"fault": _} as fault:
                return Capture(**fault)
        return Capture(await self.sandbox.read("shot.png"))


@asynccontextmanager
async def _open_renderer() -> AsyncIterator[_Renderer]:
    program = find_chromium()
    async with sandbox_for(program, ["python"], **LIMITS) as sandbox:
        await sandbox.upload(Path(__file__).parent / "inside" / "render.py", "render.py")
        renderer = _Renderer(sandbox, await sandbox.start(f"exec python3 render.py {shlex.quote(str(program))}"))
        await renderer.check(START_SECONDS)
        yield renderer
