"""Stores what is kept of each step: `inputs.parquet` for previews, and some of its rollouts in `trajectories.jsonl`.

Beside those, `search.json` has only the rollouts' text, and `phrases.parquet` what the model wrote in them. Either can
be missing. Retention removes a step's whole folder, but never its file in `outcomes/`.

The rollouts' images and audio are in `media/`, once each. A step that has any lists them in its `media.json`, and they
go with the last step that lists them.
"""

import asyncio
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, takewhile
from posixpath import dirname
from typing import Any, Literal, NamedTuple

import numpy as np
from fsspec.core import url_to_fs
from pydantic import TypeAdapter

from rollhouse.events import StoredSequence
from runtime.credit.batch import Assignment, TokenRun, token_runs
from runtime.credit.shaping import sequences_hit
from runtime.errors import InputError
from runtime.media.item import Media
from runtime.media.marks import with_short_marks
from runtime.media.store import MediaStore, StoredMedia
from runtime.rollout.payloads import has_payload, keep_rank
from runtime.rollout.skimming import TokenLists, skim, skim_turns
from runtime.spec.schema import RetentionSpec
from runtime.storage import artifacts
from runtime.trajectory import Ref, Sequence

EXCERPT_CHARACTERS = 110
PROMPT_CHARACTERS = 200
ADVANTAGE_STAGES = {
    "centred": "Less the group's mean",
    "leave-one-out": "Less the mean of the others",
    "group-std": "Less the group's mean, over its spread",
    "batch-std": "Less the group's mean, over the batch's spread",
}
SEARCH_FILE = "search.json"
MEDIA_LIST = "media.json"
# Each turn's text, and whether the model wrote it.
Turns = Iterable[tuple[str, bool]]


@dataclass(frozen=True)
class Account:
    """How a Sequence's reward became its advantage."""

    verdict: str
    # Each stage's name and result. The last two are means over the trained tokens.
    terms: list[tuple[str, float | None]]
    runs: list[TokenRun]
    # The name of each binding that was on, and its rule's key.
    rule_keys: dict[str, str]


@dataclass(frozen=True)
class Record:
    """One line of `trajectories.jsonl`."""

    account: Account
    sequence: Sequence
    format: Literal[1] = 1


RECORD = TypeAdapter(Record)


class Outline(NamedTuple):
    """A stored rollout whose turns have no tokens, and the unparsed lists of each turn of each of its Contexts."""

    record: Record
    token_lists: list[list[TokenLists]]


class Place(NamedTuple):
    """Where a rollout lies in its step's file, how the model's words start, and its prompt cut short."""

    offset: int
    size: int
    excerpt: str
    prompt: str


class StepArchive:
    """The folder of a run's stored steps."""

    def __init__(self, root: str) -> None:
        self._root = root

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StepArchive) and other._root == self._root

    def __hash__(self) -> int:
        return hash(self._root)

    @property
    def replay_url(self) -> str:
        """The folder of the groups that are stored to be trained on after a restart."""
        return f"{self._root}/replay"

    @property
    def media(self) -> MediaStore:
        """The images and audio of the kept rollouts."""
        return MediaStore.under(self._root)

    def media_list_url(self, step: int) -> str:
        """Returns where a step lists its images and audio, if it has any."""
        return f"{self._root}/{step:06d}/{MEDIA_LIST}"

    def media_of(self, step: int) -> list[str]:
        """Returns the names of the images and audio in a step's kept rollouts."""
        try:
            return json.loads(artifacts.read(self.media_list_url(step)))
        except FileNotFoundError:
            return []

    def inputs_url(self, step: int) -> str:
        """Returns where a step's shaping inputs are stored."""
        return f"{self._root}/{step:06d}/inputs.parquet"

    def trajectories_url(self, step: int) -> str:
        """Returns where a step's kept rollouts are stored."""
        return f"{self._root}/{step:06d}/trajectories.jsonl"

    def phrases_url(self, step: int) -> str:
        """Returns where the phrases of a step's sampled rollouts are stored."""
        return f"{self._root}/{step:06d}/phrases.parquet"

    def outcomes_url(self, step: int) -> str:
        """Returns where the outcomes of all of a step's rollouts are stored."""
        return f"{self._root}/outcomes/{step:06d}.parquet"

    def kept_steps(self) -> list[int]:
        """Returns the steps whose folders retention has not removed, in order."""
        return _numbers_among(artifacts.list_folder(self._root))

    def outcome_steps(self) -> list[int]:
        """Returns the steps that have outcomes, in order."""
        return _numbers_among(name.removesuffix(".parquet") for name in artifacts.list_folder(f"{self._root}/outcomes"))

    def keep_only(self, first: int, last: int) -> None:
        """Removes every step before `first` or after `last`, and the media that no other step has."""
        steps = self.kept_steps()
        dropped = [step for step in steps if not first <= step <= last]
        if unused := {name for step in dropped for name in self.media_of(step)}:
            unused -= {name for step in steps if first <= step <= last for name in self.media_of(step)}
            # Before the lists go, so that a crash leaves nothing that no list names.
            self.media.remove(unused)
        for step in dropped:
            artifacts.remove(f"{self._root}/{step:06d}")

    def drop_outcomes_after(self, last: int) -> None:
        """Removes the outcomes of the steps that a restart or a rollback has abandoned."""
        for step in self.outcome_steps():
            if step > last:
                artifacts.remove(self.outcomes_url(step))

    def read(self, step: int, offset: int, size: int) -> Record:
        """Reads one rollout of a step, at the place that its index gives."""
        record = _as_record(json.loads(self._line(step, offset, size)), step)
        record.sequence.media = {name: StoredMedia(self.media, name) for name in record.sequence.media_names}
        return record

    def outline(self, step: int, offset: int, size: int) -> Outline:
        """Reads one rollout without parsing its tokens."""
        values, token_lists = skim(self._line(step, offset, size))
        return Outline(_as_record(values, step), token_lists)

    def turns(self, step: int, offset: int, size: int) -> Turns:
        """Reads only the text of one rollout."""
        return skim_turns(self._line(step, offset, size))

    def search_texts(self, step: int) -> dict[int, list[str]]:
        """Returns the `searchable_texts` of a step's rollouts by their offsets, or nothing if it has no such file."""
        filesystem, path = url_to_fs(f"{dirname(self.trajectories_url(step))}/{SEARCH_FILE}")
        try:
            return dict(json.loads(filesystem.cat_file(path)))
        except (FileNotFoundError, ValueError):
            return {}

    def _line(self, step: int, offset: int, size: int) -> bytes:
        filesystem, path = url_to_fs(self.trajectories_url(step))
        return filesystem.cat_file(path, start=offset, end=offset + size)


def _numbers_among(names: Iterable[str]) -> list[int]:
    return sorted(int(name) for name in names if name.isdecimal())


def _as_record(values: Any, step: int) -> Record:
    if isinstance(values, dict) and values.get("format", Record.format) != Record.format:
        raise InputError(f"The rollouts of step {step} were written by a newer Rollhouse. Upgrade to read them.")
    return RECORD.validate_python(values)


def searchable_texts(turns: Turns) -> list[str]:
    """Returns each turn's text as a search reads it."""
    return [text.casefold() for text, _ in turns]


def prompt_of(sequence: Sequence) -> str:
    """Returns the user's last message before the model first wrote."""
    opening = takewhile(lambda turn: not turn.sampled, sequence.segments)
    return next((turn.text for turn in reversed(list(opening)) if turn.role == "user"), "")


def short_prompt_of(sequence: Sequence) -> str:
    """Returns the prompt on one line. A long one keeps both ends, since a template's own words may fill either."""
    text = " ".join(with_short_marks(prompt_of(sequence)).split())
    half = PROMPT_CHARACTERS // 2
    return text if len(text) <= PROMPT_CHARACTERS else f"{text[:half]} … {text[-half:]}"


def excerpt_of(turns: Turns) -> str:
    """Returns the start of what the model wrote."""
    texts = []
    for text in (text for text, is_sampled in turns if is_sampled):
        texts.append(text[:EXCERPT_CHARACTERS])
        if len(" → ".join(texts)) >= EXCERPT_CHARACTERS:
            break
    return " → ".join(texts)[:EXCERPT_CHARACTERS]


async def write_trajectories(url: str, entries: list[tuple[Ref[Sequence], Account]]) -> list[Place]:
    """Fetches the payloads of some rollouts, stores their media, and writes them as `write_records` does."""
    records = [Record(account, await payload.fetch()) for payload, account in entries]
    if files := {name: file for record in records for name, file in record.sequence.media.items()}:
        step_url = dirname(url)
        artifacts.write_atomically(f"{step_url}/{MEDIA_LIST}", json.dumps(list(files)).encode())
        store = StepArchive(dirname(step_url)).media
        for name, file in files.items():
            await asyncio.to_thread(store.put, Media(name, await file.fetch()))
    return write_records(url, records)


def write_records(url: str, records: list[Record]) -> list[Place]:
    """Writes rollouts as JSON lines, and their text for searches."""
    # Through the json module, whose escapes can carry any text.
    lines = [json.dumps(RECORD.dump_python(record)).encode() + b"\n" for record in records]
    artifacts.write_atomically(url, b"".join(lines))
    offsets = accumulate(map(len, lines), initial=0)
    all_turns = ([(turn.text, turn.sampled) for turn in record.sequence.segments] for record in records)
    placed = list(zip(offsets, lines, all_turns, strict=False))
    texts = [(offset, searchable_texts(turns)) for offset, _, turns in placed]
    artifacts.write_atomically(f"{dirname(url)}/{SEARCH_FILE}", json.dumps(texts).encode())
    return [
        Place(offset, len(line), excerpt_of(turns), short_prompt_of(record.sequence))
        for (offset, line, turns), record in zip(placed, records, strict=True)
    ]


def choose_for_keeping(assignment: Assignment, retention: RetentionSpec) -> Iterator[tuple[dict[str, Any], Account]]:
    """Chooses a step's rollouts to keep, and yields each one's account and its index entry, less its offset.

    Whole groups are drawn with no regard to rewards or hits, so that back-tests are unbiased. Flagged sequences are
    added to those.
    """
    inputs = assignment.inputs
    shaped = assignment.shaped
    groups = assignment.groups
    bindings = [binding for binding in assignment.bindings if binding.mode != "off"]
    hits = {binding.name: sequences_hit(inputs, binding, shaped) for binding in bindings}
    whole = [index for index, group in enumerate(groups) if all(map(has_payload, group.sequences))]
    by_rank = sorted(whole, key=lambda index: keep_rank(groups[index]))
    drawn = np.isin(inputs.group, by_rank[: retention.groups_per_step])
    others = ~drawn & np.array(list(map(has_payload, assignment.sequences)))
    suspect = np.array([bool(sequence.flags) for sequence in assignment.sequences])
    flagged = np.flatnonzero(others & (sum(hits.values(), suspect | ~inputs.valid) > 0))
    # Hack flags first, since each links to its turn.
    flagged = flagged[np.argsort(~suspect[flagged], kind="stable")][: retention.flagged_per_step]
    edited_means = shaped.mean_advantage(shaped.edited)
    final_means = shaped.mean_advantage(shaped.final)
    keys = {binding.name: binding.rule.key for binding in bindings if binding.rule}
    actions = {binding.strategy.action for binding in bindings if binding.mode == "active"}
    is_overlong_penalised = inputs.settings.overlong == "penalise"
    length_stage = "After the length and overlong penalties" if is_overlong_penalised else "After the length penalty"
    for row in sorted([*np.flatnonzero(drawn).tolist(), *flagged.tolist()]):
        summary = assignment.sequences[row]
        group = int(inputs.group[row])
        graded = not np.isnan(shaped.after_fail[row])
        trained = bool(shaped.trained_tokens[row])
        terms = [
            ("Reward", summary.reward.value),
            ("After fail strategies", float(shaped.after_fail[row]) if graded else None),
        ]
        if "multiply" in actions:
            terms.append(("After the rubrics", float(shaped.after_scores[row]) if graded else None))
        terms.append((length_stage, float(shaped.after_length[row]) if graded else None))
        terms.append((ADVANTAGE_STAGES[inputs.settings.advantage], float(shaped.centred[row]) if graded else None))
        if "redistribute" in actions:
            terms.append(("After ranking", float(shaped.advantage[row]) if graded else None))
        terms.append(("After segment strategies", float(edited_means[row]) if trained else None))
        terms.append(("After signed rebalancing", float(final_means[row]) if trained else None))
        sample = groups[group].sample
        entry = {
            "row": row,
            "group": group,
            "key": sample.key(row - int(np.searchsorted(inputs.group, group))),
            "task": sample.task.id,
            "source": sample.source,
            "harness": sample.harness,
            "reward": summary.reward.value,
            "advantage": terms[-1][1],
            "stop_reason": summary.stop_reason,
            "hits": [name for name, hit in hits.items() if hit[row]],
            "in_sample": bool(drawn[row]),
        }
        yield entry, Account(str(shaped.verdicts[group]), terms, token_runs(shaped, row), keys)


def index_of(entries: list[dict[str, Any]], places: list[Place]) -> list[StoredSequence]:
    """Joins each index entry to its place in the file."""
    return [StoredSequence(**entry, **place._asdict()) for entry, place in zip(entries, places, strict=True)]
