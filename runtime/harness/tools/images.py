"""The tools that give the model a picture. Their docstrings are shown to the model."""

import asyncio

from runtime.errors import ToolError
from runtime.harness.tools.base import Arguments, ContextTool
from runtime.media.errors import MediaError
from runtime.media.item import Content, Media


class ViewArguments(Arguments):
    path: str


class ViewImage(ContextTool):
    """Shows you an image file, such as a PNG or a JPEG."""

    name = "view_image"
    arguments = ViewArguments

    async def run(self, arguments: ViewArguments) -> Content:
        file = await self.context.sandbox.read(self.context.path(arguments.path))
        try:
            media = await asyncio.to_thread(Media.of, file)
        except MediaError as error:
            raise ToolError(f"the file {error}") from None
        if media.kind != "image":
            raise ToolError("the file is audio, and not an image.")
        return [media]


class ScreenshotArguments(Arguments):
    full_page: bool = False
    """Show the page down to its end, and not only what fits the window."""


class Screenshot(ContextTool):
    """Renders your work in dist/ as it will be graded, and shows you the picture or the page's error."""

    name = "screenshot"
    arguments = ScreenshotArguments

    async def run(self, arguments: ScreenshotArguments) -> Content:
        assert self.context.screenshot is not None, "A run is refused if its environment renders nothing."
        return await self.context.screenshot(arguments.full_page)
