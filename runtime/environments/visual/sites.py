"""Finds what a browser is to open in a site: its index.html, or else its drawing in SVG."""

from pathlib import Path
from urllib.parse import quote

INDEX = "index.html"
# As an image, a drawing runs no script and loads nothing, and it is scaled to fit the window whatever its own size.
# A browser says only that an image is broken, so the file is read again for the reason, before the page's load ends.
FRAME = """\
<!doctype html>
<script>
function explain(image) {
  const request = new XMLHttpRequest();
  request.open("GET", image.src, false);
  request.send();
  const parsed = new DOMParser().parseFromString(request.responseText, "image/svg+xml");
  const reason = parsed.querySelector("parsererror div");
  throw new SyntaxError(reason ? reason.textContent : 'the root must be <svg xmlns="http://www.w3.org/2000/svg">');
}
</script>
<body style="margin: 0">
<img src="./DRAWING" onerror="explain(this)" style="display: block; width: 100vw; height: 100vh; object-fit: contain">
"""


def is_drawing(path: Path) -> bool:
    """Says whether a file is named as SVG."""
    return path.suffix.lower() == ".svg"


def entry_of(folder: Path) -> Path | None:
    """Returns a folder's index.html, or else its index.svg, or else its only SVG file, if it has any of them."""
    for name in (INDEX, "index.svg"):
        if (folder / name).is_file():
            return folder / name
    drawings = [path for path in folder.glob("*") if is_drawing(path) and path.is_file()]
    return drawings[0] if len(drawings) == 1 else None


def frame_for(drawing: Path) -> bytes:
    """Returns a page that shows the drawing beside it, and that has a syntax error if the drawing does."""
    return FRAME.replace("DRAWING", quote(drawing.name, errors="surrogateescape")).encode()
