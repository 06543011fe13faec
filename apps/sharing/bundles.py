"""Writes a run as one zip, and imports such a bundle.

A bundle holds `run.json`, `metrics.parquet`, `experts.parquet`, under `steps/` the rollouts that were kept, under
`media/` their images and audio, and under `outcomes/` the outcomes of all rollouts.
"""

import json
import shutil
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.serializers.json import DjangoJSONEncoder
from django.db import DataError, IntegrityError, transaction

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.bodies import MOST_TAGS, check_json
from apps.common.errors import TooLarge
from apps.metrics.models import CLOCK, POINT, ExpertLoad
from apps.metrics.services.latest import recompute_latest
from apps.metrics.services.recording import add_points, record_expert_load, tag_ids
from apps.metrics.services.series import read_by_attempt, tag_names
from apps.runs.models import Run
from apps.runs.news import announce
from apps.sharing.records import FORMAT, describe_run, restore_run
from rollhouse import events
from runtime.errors import InputError
from runtime.media.item import Media
from runtime.media.marks import NAME
from runtime.storage import artifacts

TAGS_AT_ONCE = 50
LARGEST_DESCRIPTION_BYTES = 256 * 2**20
MOST_DESCRIBED_VALUES = 10_000_000
# Both are read whole. An item may have grown past the limit on files when it was converted to PNG.
LARGEST_LIST_BYTES = 16 * 2**20
LARGEST_ITEM_BYTES = 256 * 2**20
# A row group is read whole.
LARGEST_ROW_GROUP_BYTES = 2**30
MOST_ROW_GROUP_VALUES = 100_000_000
# The empty tag holds the Unix time at which each step was reached.
METRICS = pa.schema(
    {"tag": pa.string(), "attempt": pa.int32(), "step": pa.list_(pa.int32()), "value": pa.list_(pa.float64())}
)
EXPERTS = pa.schema(
    {
        "attempt": pa.int32(),
        "step": pa.int32(),
        "layers": pa.list_(pa.int32()),
        "counts": pa.list_(pa.list_(pa.int64())),
    }
)
# What reading a damaged bundle can raise. An encrypted member, or an unknown way of packing, is a RuntimeError.
FILE_ERRORS = (BadZipFile, zlib.error, EOFError, RuntimeError, pa.ArrowException)
CONTENT_ERRORS = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
ROW_ERRORS = (ValidationError, IntegrityError, DataError)
DAMAGE = FILE_ERRORS + CONTENT_ERRORS + ROW_ERRORS


def write_bundle(run: Run, file: IO[bytes]) -> None:
    """Writes the run's bundle to `file`. The run may be live."""
    numbers = dict(run.attempts.values_list("pk", "number"))
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as bundle:
        with bundle.open("metrics.parquet", "w", force_zip64=True) as member, pq.ParquetWriter(member, METRICS) as out:
            tags = iter([CLOCK, *tag_names(run)])
            while some := list(islice(tags, TAGS_AT_ONCE)):
                rows = [
                    {
                        "tag": tag,
                        "attempt": numbers[attempt],
                        "step": points["step"].copy(),
                        "value": points["value"].copy(),
                    }
                    for (tag, attempt), points in read_by_attempt(run, some).items()
                    if attempt in numbers
                ]
                out.write_table(pa.Table.from_pylist(rows, METRICS))
        with bundle.open("experts.parquet", "w", force_zip64=True) as member, pq.ParquetWriter(member, EXPERTS) as out:
            for load in ExpertLoad.objects.filter(attempt__in=numbers).order_by("id").iterator(100):
                row = {"attempt": numbers[load.attempt_id], "step": load.step, "layers": load.layers}
                out.write_table(pa.Table.from_pylist([row | {"counts": load.table.tolist()}], EXPERTS))
        described = describe_run(run)
        described["outcomes"] = run.archive.outcome_steps()
        kept = [step["number"] for step in described["steps"]]
        media = [(f"media/{name}", run.archive.media.url_of(name)) for name in _media_of(run, kept)]
        for name, url in [*_step_files(run, kept, described["outcomes"]), *media]:
            # Retention may remove a step of a live run meanwhile.
            with (
                suppress(FileNotFoundError),
                fsspec.open(url) as source,
                bundle.open(name, "w", force_zip64=True) as to,
            ):
                shutil.copyfileobj(source, to)
        bundle.writestr("run.json", json.dumps(described, cls=DjangoJSONEncoder))


def import_bundle(actor: User, file: IO[bytes]) -> Run:
    """Stores a bundle as a new run. If any part of it is damaged, nothing is stored."""
    require(actor, Role.OPERATOR)
    run = None
    try:
        with ZipFile(file) as bundle, transaction.atomic():
            described = _read_description(bundle)
            run = restore_run(actor, described)
            _restore_numbers(run, bundle)
            kept = list(run.stored_steps.values_list("number", flat=True))
            for name, url in _step_files(run, kept, list(map(int, described.get("outcomes", [])))):
                if name in bundle.NameToInfo:
                    with bundle.open(name) as source, fsspec.open(url, "wb") as target:
                        shutil.copyfileobj(source, target)
            _restore_media(run, bundle, kept)
            record_change(actor, "imported", run)
            announce(run.pk)
    except DAMAGE as error:
        if run:
            artifacts.remove(run.steps_url)
        raise InputError(f"This is not a whole Rollhouse bundle, so nothing was imported ({error!s:.200}).") from None
    return run


def _read_description(bundle: ZipFile) -> dict[str, Any]:
    """Reads `run.json`. A zip gives no more of a member than it declares, so sizes are checked before unpacking."""
    most = settings.LARGEST_UPLOAD_BYTES
    if sum(member.file_size for member in bundle.infolist()) > most:
        raise TooLarge(f"This bundle unpacks to over {most // 2**20:,} MB. An admin can raise ROLLHOUSE_MAX_UPLOAD_MB.")
    if bundle.getinfo("run.json").file_size > LARGEST_DESCRIPTION_BYTES:
        raise TooLarge(f"This bundle's run.json is over {LARGEST_DESCRIPTION_BYTES // 2**20} MB. Shorten its log.")
    with bundle.open("run.json") as member:
        text = member.read(LARGEST_DESCRIPTION_BYTES)
    check_json(text, "This bundle's run.json", MOST_DESCRIBED_VALUES)
    described = json.loads(text.decode("utf-8-sig"))
    if described["format"] != FORMAT:
        raise InputError("This bundle was written by a newer Rollhouse. Upgrade to import it.")
    return described


def _read_rows(bundle: ZipFile, name: str) -> Iterator[pa.RecordBatch]:
    with bundle.open(name) as member:
        table = pq.ParquetFile(member)
        for group in map(table.metadata.row_group, range(table.num_row_groups)):
            values = max(group.column(index).num_values for index in range(group.num_columns))
            if values > MOST_ROW_GROUP_VALUES or group.total_byte_size > LARGEST_ROW_GROUP_BYTES:
                limits = f"{MOST_ROW_GROUP_VALUES:,} values or {LARGEST_ROW_GROUP_BYTES // 2**20:,} MB"
                raise TooLarge(f"A row group of this bundle's {name} holds over {limits}. Write smaller ones.")
        yield from table.iter_batches(TAGS_AT_ONCE)


def _step_files(run: Run, kept: list[int], with_outcomes: list[int]) -> Iterator[tuple[str, str]]:
    """Yields the name in the zip and the URL of each file of these steps. No name is ever taken from the zip."""
    for step in kept:
        yield f"steps/{step}/trajectories.jsonl", run.archive.trajectories_url(step)
        yield f"steps/{step}/inputs.parquet", run.archive.inputs_url(step)
        yield f"steps/{step}/phrases.parquet", run.archive.phrases_url(step)
        yield f"steps/{step}/media.json", run.archive.media_list_url(step)
    for step in with_outcomes:
        yield f"outcomes/{step}.parquet", run.archive.outcomes_url(step)


def _media_of(run: Run, steps: list[int]) -> list[str]:
    return sorted({name for step in steps for name in run.archive.media_of(step)})


def _restore_media(run: Run, bundle: ZipFile, steps: list[int]) -> None:
    """Stores the items that the imported steps list. Raises ValueError if one is not what its name says."""
    for step in steps:
        if (listed := bundle.NameToInfo.get(f"steps/{step}/media.json")) and listed.file_size > LARGEST_LIST_BYTES:
            raise ValueError(f"{listed.filename} is too large")
    for name in _media_of(run, steps):
        if not NAME.fullmatch(name):
            raise ValueError(f"{name!r:.80} is not the name of an image or of audio")
        # Retention may have removed it while the bundle was written.
        if member := bundle.NameToInfo.get(f"media/{name}"):
            with bundle.open(member) as source:
                media = Media(name, source.read(LARGEST_ITEM_BYTES))
            if not media.is_intact:
                raise ValueError(f"{member.filename} does not match its hash")
            run.archive.media.put(media)


def _restore_numbers(run: Run, bundle: ZipFile) -> None:
    attempts = {attempt.number: attempt for attempt in run.attempts.all()}
    for batch in _read_rows(bundle, "metrics.parquet"):
        ids = tag_ids(run, set(batch["tag"].to_pylist()))
        if len(ids.keys() - {CLOCK}) > MOST_TAGS:
            raise TooLarge(f"This bundle has over {MOST_TAGS:,} tags, which is the most that a run may have.")
        for tag, attempt, steps, values in zip(*(batch[name] for name in METRICS.names), strict=True):
            points: Any = np.empty(len(steps), POINT)
            points["step"] = steps.values.to_numpy()
            points["value"] = values.values.to_numpy()
            add_points(attempts[attempt.as_py()], np.full(len(points), ids[tag.as_py()]), points)
    if len(attempts) > 1:
        recompute_latest(run, run.tags.all())
    for batch in _read_rows(bundle, "experts.parquet"):
        for row in batch.to_pylist():
            record_expert_load(attempts[row["attempt"]], events.ExpertLoad.model_validate(row))
