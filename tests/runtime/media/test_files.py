"""Which files are taken as images and audio, and what the model is shown of them."""

import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
import soundfile
from PIL import Image

from runtime.media.audio import decode_audio, samples_in
from runtime.media.errors import MediaError
from runtime.media.images import decode_image, size_of_image
from runtime.media.item import Media
from runtime.media.marks import Mark, join_parts, split_at_marks
from runtime.media.store import MediaStore
from tests.support.media import picture, picture_file, recording


def saved(image, kind="PNG", **options):
    file = BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png_that_claims(width, height):
    content = picture_file(0)
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def sound(samples, rate, kind):
    file = BytesIO()
    soundfile.write(file, samples, rate, format=kind)
    return file.getvalue()


@pytest.mark.parametrize(("kind", "ending"), [("PNG", "png"), ("BMP", "png"), ("TIFF", "png")])
def test_a_lossless_image_keeps_its_pixels_in_a_format_that_browsers_show(kind, ending):
    media = picture(0, kind=kind)
    assert media.name.endswith(ending)
    assert decode_image(media.content).tobytes() == Image.open(BytesIO(picture_file(0))).tobytes()


def test_a_photo_that_was_taken_sideways_is_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    content = Media.of(saved(Image.new("RGB", (40, 20)), "JPEG", exif=exif)).content
    assert size_of_image(content) == decode_image(content).size == (20, 40)


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        (saved(Image.new("RGBA", (4, 4), (0, 0, 0, 0))), (255, 255, 255)),
        (saved(Image.new("P", (4, 4)), "GIF", transparency=0), (255, 255, 255)),
        (saved(Image.new("I;16", (4, 4), 257 * 100)), (100, 100, 100)),
        (saved(Image.new("CMYK", (4, 4), (0, 0, 0, 255)), "JPEG"), (0, 0, 0)),
        (saved(Image.new("1", (4, 4), 1)), (255, 255, 255)),
    ],
    ids=["transparent", "transparent palette", "16 bits", "CMYK", "one bit"],
)
def test_the_model_sees_what_a_browser_shows(content, shown):
    assert decode_image(Media.of(content).content).getpixel((0, 0)) == shown


FRAMES = [Image.new("RGB", (4, 4), colour) for colour in ("red", "blue")]
REFUSED = {
    "cut short": (picture_file(0)[:400], "damaged or cut short"),
    "cut JPEG": (picture_file(0, kind="JPEG")[:900], "damaged or cut short"),
    "large": (png_that_claims(10_000, 10_000), "10,000 x 10,000 pixels"),
    "bomb": (png_that_claims(100_000, 100_000), "far more pixels"),
    "strip": (saved(Image.new("L", (1000, 2))), "times as long"),
    "animation": (saved(FRAMES[0], "GIF", save_all=True, append_images=FRAMES[1:]), "video is not supported"),
    "MP4": (b"\0\0\0\x20ftypisom" + bytes(40), "is a video"),
    "PostScript": (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 4 4\n", "not an image or audio"),
    "empty": (b"", "not an image or audio"),
    "huge file": (bytes(33 * 2**20), "the limit is 32 MiB"),
    "no samples": (sound(np.zeros(0), 8000, "WAV"), "no samples"),
    "long silence": (sound(np.zeros(601 * 100), 100, "FLAC"), "over the limit of 600 s"),
    "broken WAV": (b"RIFF\0\0\0\0WAVEnothing", "not audio that can be read"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_that_cannot_be_shown_is_refused_with_the_cause(case):
    content, cause = REFUSED[case]
    with pytest.raises(MediaError, match=cause):
        Media.of(content)


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3"])
def test_stereo_at_any_rate_becomes_one_channel_of_the_same_pitch(kind):
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(44_100) / 44_100)
    media = Media.of(sound(np.stack([tone, tone], axis=1), 44_100, kind))
    samples = decode_audio(media.content, 16_000)
    assert (media.kind, len(samples)) == ("audio", samples_in(media.content, 16_000))
    assert np.abs(np.fft.rfft(samples[:16_000])).argmax() == 440


def test_only_the_mark_of_a_known_item_is_more_than_text():
    known, other = picture(0), recording(1)
    text = join_parts(["a", "b", known.mark, "c", other.mark])
    assert split_at_marks(text, {known.name}) == ["a\nb", Mark(known.name), f"c{other.mark}"]


def test_a_store_gives_nothing_but_items(tmp_path):
    (tmp_path / "secret.png").write_bytes(b"secret")
    store = MediaStore.under(str(tmp_path))
    store.put(picture(0))
    assert store.read(picture(0).name) == Media.of_base64(picture(0).data_url)
    with pytest.raises(FileNotFoundError):
        store.read("../secret.png")
