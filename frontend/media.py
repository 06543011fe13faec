"""Draws images and players where a text has their marks. Any mark of an item that is not known stays text."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from io import BytesIO
from typing import Any

from dash import html
from dash.development.base_component import Component

from runtime.media.images import decode_image
from runtime.media.item import Media
from runtime.media.marks import MARK, kind_of

# Where the browser gets each known item, by name. An empty address stands for an item that cannot be sent yet.
Addresses = Mapping[str, str]
NO_MEDIA: Addresses = {}
PREVIEW_SIDE = 560
LARGEST_INLINE_AUDIO_BYTES = 2 * 2**20


def addresses_under(route: str, names: Iterable[str]) -> dict[str, str]:
    """Returns the addresses of the items of a dataset, a run or a job, whose route is such as `jobs/7`."""
    return {name: f"/api/v1/{route}/media/{name}/" for name in names}


def inline_address(media: Media) -> str:
    """Returns a data URL of an item that is not stored anywhere. An image is scaled down for it."""
    if media.kind == "audio":
        return media.data_url if len(media.content) <= LARGEST_INLINE_AUDIO_BYTES else ""
    image = decode_image(media.content)
    image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    file = BytesIO()
    image.save(file, "WEBP", quality=90)
    return f"data:image/webp;base64,{b64encode(file.getvalue()).decode()}"


def item(name: str, address: str) -> Component:
    """Draws an image, which opens at its full size, or the player of a recording."""
    if not address:
        return html.Span("A long recording, which plays once it is imported.", className="media muted")
    if kind_of(name) == "audio":
        label: dict[str, Any] = {"aria-label": "A recording"}
        return html.Audio(src=address, controls=True, preload="metadata", className="media", **label)
    image = html.Img(src=address, alt="An image")
    if address.startswith("data:"):  # A browser opens none of those in a tab.
        return html.Span(image, className="media")
    return html.A(image, href=address, target="_blank", title="Open at its full size", className="media")


class MarkedText:
    """A text with the marks of some known items in it, which is drawn a stretch at a time."""

    def __init__(self, text: str, addresses: Addresses) -> None:
        self._text = text
        self._addresses = addresses
        self._marks = [mark for mark in MARK.finditer(text) if mark[1] in addresses] if addresses else []

    def count(self, start: int, end: int) -> int:
        """Returns the number of items that `draw` would draw."""
        return sum(start <= mark.start() < end for mark in self._marks)

    def draw(self, start: int, end: int, as_shown: Callable[[str], str]) -> list[Any]:
        """Returns the texts and items of a stretch. An item belongs to the stretch in which its mark starts."""
        parts: list[Any] = []
        position = start
        for mark in (mark for mark in self._marks if start < mark.end() and mark.start() < end):
            if mark.start() > position:
                parts.append(as_shown(self._text[position : mark.start()]))
            if mark.start() >= start:
                parts.append(item(mark[1], self._addresses[mark[1]]))
            position = mark.end()
        return [*parts, as_shown(self._text[position:end])] if position < end else parts


def with_items(text: str, addresses: Addresses, as_shown: Callable[[str], str] = str) -> list[Any]:
    """Returns the texts and items of a whole text. `as_shown` is applied to each piece of text."""
    return MarkedText(text, addresses).draw(0, len(text), as_shown)
