"""A run as one zip: `run.json`, `metrics.parquet`, `experts.parquet`, and under `steps/` the rollouts that it kept."""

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
from django.core.exceptions import ValidationError
from django.core.serializers.json import DjangoJSONEncoder
from django.db import DataError, IntegrityError, transaction

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.metrics.models import CLOCK, POINT, ExpertLoad
from apps.metrics.services.recording import add_points, record_expert_load, tag_ids
from apps.metrics.services.series import read_by_attempt, tag_names
from apps.runs.models import Run
from apps.runs.news import announce
from apps.sharing.records import FORMAT, describe_run, restore_run
from runtime import artifacts
from runtime.errors import InputError
from runtime.telemetry import events

TAGS_AT_ONCE = 50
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
DAMAGE = (
    *(BadZipFile, zlib.error, EOFError, pa.ArrowException, KeyError, TypeError, ValueError, AttributeError),
    *(ValidationError, IntegrityError, DataError),
)


def write_bundle(run: Run, file: IO[bytes]) -> None:
    numbers = dict(run.attempts.values_list("pk", "number"))
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as bundle:
        with bundle.open("metrics.parquet", "w", force_zip64=True) as member, pq.ParquetWriter(member, METRICS) as out:
            tags = iter([CLOCK, *tag_names(run)])
            while some := list(islice(tags, TAGS_AT_ONCE)):
                rows = [
                    {"tag": tag, "attempt": numbers[attempt], "step": p["step"].copy(), "value": p["value"].copy()}
                    for (tag, attempt), p in read_by_attempt(run, some).items()
                    if attempt in numbers
                ]
                out.write_table(pa.Table.from_pylist(rows, METRICS))
        with bundle.open("experts.parquet", "w", force_zip64=True) as member, pq.ParquetWriter(member, EXPERTS) as out:
            for load in ExpertLoad.objects.filter(attempt__in=numbers).order_by("id").iterator(100):
                row = {"attempt": numbers[load.attempt_id], "step": load.step, "layers": load.layers}
                out.write_table(pa.Table.from_pylist([row | {"counts": load.table.tolist()}], EXPERTS))
        described = describe_run(run)
        for name, url in _step_files(run, [step["number"] for step in described["steps"]]):
            # Retention may remove a step of a live run meanwhile.
            with (
                suppress(FileNotFoundError),
                fsspec.open(url) as source,
                bundle.open(name, "w", force_zip64=True) as to,
            ):
                shutil.copyfileobj(source, to)
        bundle.writestr("run.json", json.dumps(described, cls=DjangoJSONEncoder))


def import_bundle(actor: User, file: IO[bytes]) -> Run:
    require(actor, Role.OPERATOR)
    run = None
    try:
        with ZipFile(file) as bundle, transaction.atomic():
            described = json.loads(bundle.read("run.json"))
            if described["format"] != FORMAT:
                raise InputError("This bundle was written by a newer Rollhouse. Upgrade to import it.")
            run = restore_run(actor, described)
            _restore_numbers(run, bundle)
            for name, url in _step_files(run, list(run.stored_steps.values_list("number", flat=True))):
                if name in bundle.NameToInfo:
                    with bundle.open(name) as source, fsspec.open(url, "wb") as target:
                        shutil.copyfileobj(source, target)
            record_change(actor, "imported", run)
            announce(run.pk)
    except DAMAGE as error:
        if run:
            artifacts.remove(run.steps_url)
        raise InputError(f"This is not a whole Rollhouse bundle, so nothing was imported ({error!s:.200}).") from None
    return run


def _step_files(run: Run, steps: list[int]) -> Iterator[tuple[str, str]]:
    """Names come from step numbers, and never from the zip."""
    for step in steps:
        yield f"steps/{step}/trajectories.jsonl", run.archive.trajectories_url(step)
        yield f"steps/{step}/inputs.parquet", run.archive.inputs_url(step)


def _restore_numbers(run: Run, bundle: ZipFile) -> None:
    attempts = {attempt.number: attempt for attempt in run.attempts.all()}
    with bundle.open("metrics.parquet") as member:
        for batch in pq.ParquetFile(member).iter_batches(TAGS_AT_ONCE):
            ids = tag_ids(run, set(batch["tag"].to_pylist()))
            for tag, attempt, steps, values in zip(*(batch[name] for name in METRICS.names), strict=True):
                points: Any = np.empty(len(steps), POINT)
                points["step"], points["value"] = steps.values.to_numpy(), values.values.to_numpy()
                add_points(attempts[attempt.as_py()], np.full(len(points), ids[tag.as_py()]), points)
    with bundle.open("experts.parquet") as member:
        for batch in pq.ParquetFile(member).iter_batches(TAGS_AT_ONCE):
            for row in batch.to_pylist():
                record_expert_load(attempts[row["attempt"]], events.ExpertLoad.model_validate(row))
