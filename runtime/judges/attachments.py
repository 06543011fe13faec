"""Chooses the images and audio that a judge is shown, and writes them as parts of a chat message."""

import asyncio
from base64 import b64encode
from collections.abc import Collection, Iterable, Mapping
from io import BytesIO
from itertools import chain, takewhile, zip_longest
from typing import TYPE_CHECKING

from rollhouse.rollout import Rollout
from runtime.distributed.payloads import LocalRef
from runtime.judges.tokens import Json, message_tokens, quote
from runtime.media.marks import Kind, Mark, kind_of, names_in
from runtime.trajectory import Ref, Sequence

if TYPE_CHECKING:
    from PIL.Image import Image

# The file of each item by its name, with those first that matter most to a judge.
Files = Mapping[str, Ref[bytes]]
# An item's label, and then the item.
Attachment = tuple[Json, Json]
# Of one question. Hosted endpoints refuse much more.
MOST_ATTACHMENTS = 16
MOST_CHARACTERS = 24 * 2**20
# Hosted models scale a larger image down themselves.
LONGEST_SIDE = 1568
LARGEST_PNG_BYTES = 2**20
AUDIO_RATE = 16_000
MARKS = "A mark such as <image:NAME> or <audio:NAME> stands for an image or a recording that the agent was given."
ATTACHED = "Those that follow, each after its mark, are evidence too."
LEFT_OUT = "You are not shown {count} of them, so do not guess what was in those."


def files_of_sequences(sequences: Iterable[Sequence]) -> Files:
    """Returns the items of some rollouts: those of their prompts, and then each one's latest in turn."""
    files: dict[str, Ref[bytes]] = {}
    of_prompts: list[str] = []
    latest_first = []
    for sequence in sequences:
        files |= sequence.media
        prompt = takewhile(lambda segment: not segment.sampled, sequence.segments)
        of_prompts += [span.name for segment in prompt for span in segment.media]
        latest_first.append([span.name for segment in sequence.segments for span in segment.media][::-1])
    return {name: files[name] for name in chain(of_prompts, *zip_longest(*latest_first)) if name in files}


def files_of_rollout(rollout: Rollout, turns: Iterable[Json] = ()) -> Files:
    """Returns the items of a rollout's prompt, and then those of these turns of it, the latest first."""
    if not rollout.media:
        return {}
    names = [*names_in(quote(rollout.prompt)), *reversed(names_in(quote(list(turns))))]
    return {name: LocalRef(rollout.media[name]) for name in names if name in rollout.media}


async def attach(files: Files, kinds: Collection[Kind]) -> list[Attachment]:
    """Returns the first of the items that are of these kinds, as many as a request can carry."""
    attachments = []
    left = MOST_CHARACTERS
    for name in [name for name in files if kind_of(name) in kinds][:MOST_ATTACHMENTS]:
        part = await asyncio.to_thread(_part_of, name, await files[name].fetch())
        size = len(part["image_url"]["url"] if "image_url" in part else part["input_audio"]["data"])
        if size <= left:
            left -= size
            attachments.append((text_part(f"{Mark(name)}:"), part))
    return attachments


def within(attachments: list[Attachment], room: int) -> list[Attachment]:
    """Returns those of the attachments that `room` tokens can hold, the earlier ones first."""
    kept = []
    for attachment in attachments:
        tokens = message_tokens({"content": list(attachment)})
        if tokens <= room:
            room -= tokens
            kept.append(attachment)
    return kept


def explain_marks(shown: int, total: int) -> str:
    """Tells a judge what the marks in its evidence are, and how many of their items it does not get."""
    sentences = [MARKS]
    if shown:
        sentences.append(ATTACHED)
    if shown < total:
        sentences.append(LEFT_OUT.format(count=total - shown if shown else "any"))
    return " ".join(sentences)


def text_part(text: str) -> Json:
    """Returns a text as a part of a chat message."""
    return {"type": "text", "text": text}


def image_part(image: "Image") -> Json:
    """Returns an image as a part of a chat message: a PNG, which keeps small print sharp, unless that is large."""
    file = BytesIO()
    image.save(file, "PNG")
    content_type = "image/png"
    if file.tell() > LARGEST_PNG_BYTES:
        file = BytesIO()
        image.convert("RGB").save(file, "JPEG", quality=90)
        content_type = "image/jpeg"
    url = f"data:{content_type};base64,{b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _part_of(name: str, content: bytes) -> Json:
    """Writes an item again, since endpoints take only a few formats."""
    # These load Pillow and NumPy, which a question about text does not need.
    from runtime.media.audio import as_wav, decode_audio
    from runtime.media.images import decode_image

    if kind_of(name) == "audio":
        wav = as_wav(decode_audio(content, AUDIO_RATE), AUDIO_RATE)
        return {"type": "input_audio", "input_audio": {"data": b64encode(wav).decode(), "format": "wav"}}
    image = decode_image(content)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return image_part(image)
