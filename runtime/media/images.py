"""Checks image files, and decodes them as a browser would show them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from runtime.media.errors import MediaError

# By Pillow's name for the format. MPO is the JPEG of many phones, with a preview or a depth map after the picture.
ENDINGS = {"PNG": "png", "JPEG": "jpg", "MPO": "jpg", "WEBP": "webp", "GIF": "gif"}
# Any other is refused unread, since some of Pillow's decoders start programs. Those with no ending are stored as PNG.
READABLE = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
# A file of a few kilobytes can claim billions. This many take 200 MB when they are decoded.
MOST_PIXELS = 64_000_000
# Qwen's processor refuses a longer strip.
MOST_ELONGATION = 200
# The EXIF orientations that turn a picture by a quarter.
TURNED = (5, 6, 7, 8)


def is_image(content: bytes) -> bool:
    """Says whether a file begins as an image of a format that can be read."""
    try:
        with _opened(content):
            return True
    except MediaError as error:
        return not isinstance(error.__cause__, UnidentifiedImageError)


def checked_image(content: bytes) -> tuple[bytes, str]:
    """Returns an image as it is to be stored, and its ending. It decodes every pixel, and raises MediaError."""
    with _opened(content) as image:
        width, height = image.size
        if width * height > MOST_PIXELS:
            raise MediaError(f"has {width:,} x {height:,} pixels, and the limit is {MOST_PIXELS:,}. Scale it down.")
        if max(width, height) > MOST_ELONGATION * min(width, height):
            raise MediaError(f"is over {MOST_ELONGATION} times as long as it is wide. Crop it, or pad it.")
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise MediaError("has several frames or pages, and video is not supported. Save each as an image.")
        image.load()
        ending = ENDINGS.get(image.format or "")
        return (content, ending) if ending else (as_png(_as_shown(image)), "png")


def decode_image(content: bytes) -> Image.Image:
    """Returns a checked image in RGB, upright, and on white where it is transparent."""
    with _opened(content) as image:
        return _as_shown(image)


def size_of_image(content: bytes) -> tuple[int, int]:
    """Returns the width and the height that `decode_image` would give."""
    with _opened(content) as image:
        width, height = image.size
        return (height, width) if image.getexif().get(ExifTags.Base.Orientation) in TURNED else (width, height)


def as_png(image: Image.Image) -> bytes:
    """Returns a PNG file of an image."""
    file = BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def _as_shown(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255, which would make nearly all of a scan white.
        image = image.convert("I").point(lambda value: value / 257)
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


@contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    """Opens an image, and turns Pillow's errors inside the block into MediaError."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(BytesIO(content), formats=READABLE) as image,
        ):
            yield image
    except Image.DecompressionBombError:
        raise MediaError(f"has far more pixels than the limit of {MOST_PIXELS:,}. Scale it down.") from None
    except UnidentifiedImageError as error:
        raise MediaError("is not an image that can be read. Save it as PNG or JPEG.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise MediaError(f"is damaged or cut short ({error!s:.100}). Export it again.") from None
