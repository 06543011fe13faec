"""The `visual` domain: the model builds a web page or a drawing, which is rendered and compared with a reference."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from PIL import Image
from pydantic import Field

from rollhouse.rollout import Rollout
from runtime.environments.domain_options import options_of
from runtime.environments.protocol import Environment, Episode
from runtime.environments.shared import scratch_folder
from runtime.environments.visual.browser import FAULTS, Capture, CaptureError, View, shared_browser
from runtime.environments.visual.similarity import is_blank, read_picture, similarity
from runtime.environments.visual.sites import entry_of, is_drawing
from runtime.errors import InputError, ToolError
from runtime.media.errors import MediaError
from runtime.media.images import as_png
from runtime.media.item import Content, Media
from runtime.sandbox.opening import open_sandbox
from runtime.sandbox.protocol import Sandbox, SandboxError
from runtime.spec.base import Section
from runtime.spec.environment_traits import EnvironmentTraits
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.files import task_file
from runtime.tasks.task import Task
from runtime.trajectory import Reward

LARGEST_SIDE = 4096
REFERENCES_KEPT = 64
TARGET_CAPTION = "Your work should look like this, in a window of {width} x {height} pixels:"
# What the model is told of each of FAULTS.
FAULT_WORDS = {
    "no_site": "there is nothing to render. Write dist/index.html, or dist/index.svg for a drawing.",
    "syntax_error": "the page has a syntax error.",
    "page_error": "a script on the page threw an error.",
    "hang": "the page did not finish loading in time.",
    "crash": "the page crashed the browser.",
}


class VisualOptions(Section):
    """The `environment.options` of `kind: visual`."""

    width: int = Field(View.width, ge=16, le=LARGEST_SIDE)
    """The window's width, in pixels. A PNG reference sets its own size."""
    height: int = Field(View.height, ge=16, le=LARGEST_SIDE)
    timeout: float = Field(View.seconds, gt=0)
    """Seconds for a page to load and be drawn. After that it counts as hung."""
    show_reference: bool = True
    """Show a task's reference after its prompt, if the model sees images."""


class VisualEnvironment(Environment):
    """Rewards the site that the model leaves in `dist/` for rendering, and for its likeness to a reference."""

    traits = EnvironmentTraits(opens_task_images=True, takes_screenshots=True)
    needs_sandbox = True

    def __init__(self, spec: EnvironmentSpec) -> None:
        options = options_of(spec, VisualOptions)
        self._spec = spec
        self._view = View(options.width, options.height, seconds=options.timeout)
        self._shows_reference = options.show_reference
        self._rendered: dict[Path, bytes] = {}

    def check(self, task: Task) -> str | None:
        try:
            path = self._reference_of(task)
            if path and _is_png(path):
                with Image.open(path) as picture:
                    if max(picture.size) > LARGEST_SIDE:
                        return f"its reference is over {LARGEST_SIDE} pixels on a side"
            elif path and not (path.suffix.lower() in (".html", ".htm") or is_drawing(path) or entry_of(path)):
                return "its reference must be a PNG, an HTML or SVG file, or a folder with an index.html"
        except (ValueError, OSError, Image.DecompressionBombError) as error:
            return f"its reference cannot be used: {error}"
        return None

    async def start(self) -> None:
        try:
            await shared_browser().start()
        except CaptureError as error:
            raise InputError(f"{error}\nSet CHROMIUM to a build that runs under bubblewrap; a snap does not.") from None

    @asynccontextmanager
    async def episode(self, task: Task) -> AsyncIterator["VisualEpisode"]:
        cwd = task.columns.get("cwd") or "/workspace"
        image = task.columns.get("docker_image") or None
        async with open_sandbox(self._spec, cwd=cwd, image=image) as sandbox:
            episode = VisualEpisode(self, task, sandbox)
            episode.screenshot = partial(self._screenshot, task, sandbox)
            if self._shows_reference:
                episode.show_target = partial(self._show_reference, task)
            yield episode

    async def aclose(self) -> None:
        await shared_browser().aclose()

    async def grade(self, task: Task, sandbox: Sandbox) -> Reward:
        """Returns the site's likeness to the reference. With no reference, a site that renders scores 1."""
        try:
            path = self._reference_of(task)
            reference = await self._picture_of(path) if path else None
            view = replace(self._view, width=reference.width, height=reference.height) if reference else self._view
            capture = await capture_site(sandbox, view)
        except (CaptureError, SandboxError) as error:
            return Reward.invalid(str(error))
        # Every fault is reported each time, so that the mean of one is its rate.
        parts = {fault: float(fault == capture.fault) for fault in FAULTS}
        if capture.fault or reference is None:
            return Reward(float(not capture.fault), parts=parts)
        return Reward(await asyncio.to_thread(lambda: similarity(read_picture(capture.png), reference)), parts=parts)

    async def _screenshot(self, task: Task, sandbox: Sandbox, full_page: bool) -> Content:
        """Returns a picture of the site in the grader's window. The agent's processes go on running."""
        view = replace(self._view, full_page=full_page)
        path = self._reference_of(task)
        if path and _is_png(path):
            width, height = await asyncio.to_thread(_size_of, path)
            view = replace(view, width=width, height=height)
        capture = await _capture_dist(sandbox, view)
        if capture.fault:
            raise ToolError(f"{FAULT_WORDS[capture.fault]} {capture.detail}".strip())
        return [await asyncio.to_thread(Media.of, capture.png)]

    async def _show_reference(self, task: Task) -> Content:
        """Returns the picture that the site is compared with, unless the task has none or shows it already."""
        path = self._reference_of(task)
        if path is None:
            return ""
        picture = await self._picture_of(path)
        try:
            target = await asyncio.to_thread(lambda: Media.of(path.read_bytes() if _is_png(path) else as_png(picture)))
        except MediaError as error:
            raise CaptureError(f"the reference {path.name} {error}") from None
        if target.name in task.media:
            return ""
        return [TARGET_CAPTION.format(width=picture.width, height=picture.height), target]

    def _reference_of(self, task: Task) -> Path | None:
        name = task.columns.get("reference")
        return task_file(self._spec, str(name)) if name else None

    async def _picture_of(self, path: Path) -> Image.Image:
        png = await asyncio.to_thread(path.read_bytes) if _is_png(path) else self._rendered.get(path)
        if png is None:
            capture = await shared_browser().screenshot(path, self._view)
            if capture.fault:
                raise CaptureError(f"the reference {path.name} does not render: {capture.fault} {capture.detail}")
            png = capture.png
            self._rendered[path] = png
            if len(self._rendered) > REFERENCES_KEPT:
                del self._rendered[next(iter(self._rendered))]
        picture = await asyncio.to_thread(read_picture, png)
        if is_blank(picture):
            raise CaptureError(f"the reference {path.name} is all one colour")
        return picture


@dataclass
class VisualEpisode(Episode):
    """One attempt at a visual task."""

    environment: VisualEnvironment
    task: Task
    sandbox: Sandbox = field()

    async def grade(self, rollout: Rollout) -> Reward:
        return await self.environment.grade(self.task, self.sandbox)


async def capture_site(sandbox: Sandbox, view: View) -> Capture:
    """Renders what an agent left in `dist/`, and returns its picture or its fault."""
    await sandbox.end_processes()
    return await _capture_dist(sandbox, view)


async def _capture_dist(sandbox: Sandbox, view: View) -> Capture:
    async with scratch_folder() as site:
        try:
            await sandbox.download(f"{sandbox.cwd}/dist", site)
            entry = await asyncio.to_thread(entry_of, site)
            page = await asyncio.to_thread(entry.read_bytes) if entry else b""
        except OSError as error:
            return Capture(fault="no_site", detail=str(error))
        return await shared_browser().screenshot(site, view) if page.strip() else Capture(fault="no_site")


def _size_of(path: Path) -> tuple[int, int]:
    with Image.open(path) as picture:
        return picture.size


def _is_png(path: Path) -> bool:
    return path.suffix.lower() == ".png"
