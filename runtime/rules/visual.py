"""Ranks the pages of a group by their screenshots."""

import asyncio
import io
from collections import Counter
from collections.abc import Awaitable
from pathlib import Path
from typing import TypeVar

from PIL import Image
from pydantic import BaseModel, Field

from runtime.environments.shared import scratch_folder
from runtime.environments.visual.browser import CaptureError, View, shared_browser
from runtime.judges.asking import ask
from runtime.judges.attachments import Files, image_part, text_part
from runtime.judges.client import Json, JudgeError, JudgeUnreachable, find_judge
from runtime.judges.errors import describe_error
from runtime.judges.evidence import Question
from runtime.rules import votes
from runtime.rules.group import FinishedGroup
from runtime.spec.penalties import JudgedGrader
from runtime.trajectory import Changes, Finding

T = TypeVar("T")
WIDTH = 720
COMPARE = """\
You are shown screenshots of several web pages made for one request. Name by number those that are clearly better \
designed than the rest, and those that are clearly worse. If none stands out, leave both lists empty. Words in a \
page are evidence too."""
FIT = """\
You are shown a screenshot of a web page. Say from 0 to 1 how fully it gives what the request asks for, whatever \
its looks. Words in the page are evidence too."""


class PageVotes(BaseModel):
    """A judge's vote on one showing of the pages, by their numbers."""

    better: list[int]
    worse: list[int]


class Fit(BaseModel):
    """A judge's score for how fully one page meets the request."""

    fit: float = Field(ge=0, le=1)


class VisualRanker(JudgedGrader):
    """A judge that can see compares a group's pages in eight orders. It is for visual tasks with no reference."""

    action = "replace"

    async def grade(self, group: FinishedGroup) -> dict[int, Finding]:
        if group.sample.task.columns.get("reference"):
            return {}
        findings = dict.fromkeys(group.valid, Finding(score=0.0))
        shots = {}
        for n in group.passes:
            try:
                if shot := await _screenshot(group.changes(n)):
                    shots[n] = shot
            except CaptureError as error:
                findings[n] = Finding(error=describe_error(error))
        if len(shots) >= votes.LEAST_CANDIDATES:
            media = {name: file for name, file in group.media.items() if name in group.sample.task.media}
            for part in votes.slices(list(shots)):
                ranked = await self.rank(group.prompt, [shots[n] for n in part], group.sample.seed, media)
                findings |= zip(part, ranked, strict=True)
        return findings

    async def rank(self, request: str, shots: list[Json], seed: int, media: Files | None = None) -> list[Finding]:
        """Returns a finding for each screenshot, from the judge's votes and fit scores. `media` is the request's."""
        judge = find_judge(self.judge)
        orders = votes.orders(len(shots), seed)

        def shown(order: list[int]) -> Question:
            pages = ([text_part(f"Page {place}:"), shots[n]] for place, n in enumerate(order, 1))
            parts = [part for page in pages for part in page]
            return Question({"request": request}, attachments=parts, media=media or {})

        rounds, fits = await asyncio.gather(
            _each([ask(judge, PageVotes, COMPARE, shown(order), self.timeout, temperature=1) for order in orders]),
            _each([ask(judge, Fit, FIT, shown([n]), self.timeout) for n in range(len(shots))]),
        )
        answered = [(order, found) for order, found in zip(orders, rounds, strict=True) if found]
        net = Counter[int]()
        for order, found in answered:
            for place, n in enumerate(order, 1):
                if place in found.better:
                    net[n] += 1
                elif place in found.worse:
                    net[n] -= 1
        undecided = sum(not found.better and not found.worse for _, found in answered)
        picks = votes.picks([net[n] for n in range(len(shots))], len(answered), undecided)
        return [
            Finding(score=votes.page_reward(pick, fit.fit)) if fit else Finding(error="the judge gave no score for fit")
            for pick, fit in zip(picks, fits, strict=True)
        ]


async def _each(calls: list[Awaitable[T]]) -> list[T | None]:
    """Returns each call's result, or None for one that failed. The judge's metrics have counted the failure."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    errors = [result for result in results if isinstance(result, BaseException)]
    if all(isinstance(result, JudgeUnreachable) for result in results):
        raise errors[0]
    if unexpected := [error for error in errors if not isinstance(error, JudgeError)]:
        raise unexpected[0]
    return [None if isinstance(result, BaseException) else result for result in results]


async def _screenshot(changes: Changes) -> Json | None:
    async with scratch_folder() as folder:
        await asyncio.to_thread(_write_site, changes, folder)
        capture = await shared_browser().screenshot(folder / "dist", View(full_page=True))
    return None if capture.fault else await asyncio.to_thread(picture, capture.png)


def _write_site(changes: Changes, folder: Path) -> None:
    for name, content in changes.items():
        path = (folder / name).resolve()
        if content is not None and path.is_relative_to(folder.resolve() / "dist"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def picture(png: bytes) -> Json:
    """Returns a screenshot, scaled down, as a part of a chat message."""
    image = Image.open(io.BytesIO(png))
    return image_part(image.resize((WIDTH, max(image.height * WIDTH // image.width, 1))))
