"""Writes and reads a bundle's `run.json`, which holds the rows that belong to a run.

The fields are listed here, so that a new column does not change the format.
"""

from typing import Any

from django.db import models
from pydantic import TypeAdapter

from apps.accounts.models import User
from apps.common.names import clean_name
from apps.metrics.models import Alert
from apps.runs.labels import clean_labels, clean_notes, clean_project
from apps.runs.models import OVER, Attempt, Fault, LogLine, Notice, Revision, Run, SamplerReport, Status
from apps.trajectories.models import HackFlag, StoredSequence, StoredStep
from rollhouse import events
from runtime.spec import parse_spec
from runtime.spec.base import validate
from runtime.spec.schema import CostSpec

FORMAT = 1
TABLES: dict[str, tuple[type[models.Model], str]] = {
    "attempts": (
        Attempt,
        "number first_step last_step packages outcome reason first_time ready_time last_time rollout_seconds "
        "rollback_to",
    ),
    "revisions": (Revision, "number state controls reason applied_step rollback_to created"),
    "notices": (Notice, "time step text"),
    "log": (LogLine, "time level text"),
    "sampler": (SamplerReport, "time step sources oldest"),
    "faults": (Fault, "source place cause traceback count step"),
    "alerts": (Alert, "kind text tag step last_step raised cleared"),
    "hack_flags": (HackFlag, "time step source harness verdict auditor task evidence"),
}
# Older bundles, from before flags were reviewed, lack these. Each flag's rollout is named by its step and row.
FLAG_DETAILS = ("category", "context", "segment", "review")
FLAG_PLACE = ("sequence__step__number", "sequence__row")


def describe_run(run: Run) -> dict[str, Any]:
    """Returns the content of `run.json` for a run."""
    described: dict[str, Any] = {"format": FORMAT, "owner": run.owner.username}
    described["run"] = {key: getattr(run, key) for key in ("name", "spec", "status", "reason", "step", "rates", "pins")}
    described["run"] |= {"project": run.project, "labels": run.labels, "notes": run.notes}
    for name, (model, fields) in TABLES.items():
        columns = fields.split()
        if model is HackFlag:
            columns += [*FLAG_DETAILS, *FLAG_PLACE]
        described[name] = list(model._default_manager.filter(run=run).order_by("id").values(*columns))
    habits = run.alerts.filter(kind=Alert.Kind.HABIT)
    described["habits"] = dict(habits.values_list("step", "reason"))
    described["authors"] = dict(run.revisions.values_list("number", "author__username"))
    described["steps"] = [
        {
            "number": step.number,
            "sequences": list(step.sequences.order_by("id").values(*events.StoredSequence.model_fields)),
        }
        for step in run.stored_steps.order_by("number")
    ]
    return described


def restore_run(actor: User, described: dict[str, Any]) -> Run:
    """Stores the content of `run.json` as an external run that is over.

    Its people have no accounts here, so their names go into the reasons of its revisions.
    """
    values = described["run"]
    run = Run.objects.create(
        name=clean_name(values["name"], "run"),
        owner=actor,
        external=True,
        spec=values["spec"] and parse_spec(values["spec"]).model_dump(mode="json"),
        status=values["status"] if values["status"] in OVER else Status.STOPPED,
        reason=f"Imported from a bundle, in which it was {values['status']}. {values['reason']}".strip(),
        step=values["step"],
        rates=validate(CostSpec, values["rates"]).model_dump(),
        pins=TypeAdapter(list[str]).validate_python(values["pins"]),
        # Older bundles lack these three.
        project=clean_project(values.get("project", "")),
        labels=clean_labels(TypeAdapter(list[str]).validate_python(values.get("labels", []))),
        notes=clean_notes(values.get("notes", "")),
    )
    for name, (model, fields) in TABLES.items():
        rows = [model(run=run, **{field: row[field] for field in fields.split()}) for row in described[name]]
        model._default_manager.bulk_create(rows, batch_size=1000)
    for step, phrase in described.get("habits", {}).items():
        run.alerts.filter(kind=Alert.Kind.HABIT, step=step).update(reason=phrase)
    for row in described["revisions"]:
        author = described["authors"][str(row["number"])]
        reason = f"{row['reason']} (made by {author}, before the import)".strip() if author else row["reason"]
        revision = run.revisions.filter(number=row["number"])
        revision.update(created=row["created"], author=actor if author else None, reason=reason)
        controls = revision.get().desired.controls  # Reading them validates them.
        revision.update(controls=controls.model_dump(mode="json") if controls else None)
    if not described["revisions"]:
        raise ValueError("it has no revision")
    for report in run.sampler_reports.all():
        checked = events.Sampler(step=report.step, sources=report.sources, oldest=report.oldest).model_dump()
        run.sampler_reports.filter(pk=report.pk).update(sources=checked["sources"], oldest=checked["oldest"])
    for row in described["steps"]:
        step = StoredStep.objects.create(run=run, number=row["number"])
        sequences = [events.StoredSequence.model_validate(entry).model_dump() for entry in row["sequences"]]
        StoredSequence.objects.bulk_create(StoredSequence(step=step, **entry) for entry in sequences)
    _restore_flag_details(run, described["hack_flags"])
    return run


def _restore_flag_details(run: Run, rows: list[dict[str, Any]]) -> None:
    stored = StoredSequence.objects.filter(step__run=run).values_list("step__number", "row", "pk")
    ids: dict[tuple[Any, ...], int] = {(step, row): pk for step, row, pk in stored}
    flags = list(run.hack_flags.order_by("id"))
    for flag, row in zip(flags, rows, strict=True):
        flag.sequence_id = ids.get(tuple(map(row.get, FLAG_PLACE)))
        for field in row.keys() & FLAG_DETAILS:
            setattr(flag, field, row[field])
    HackFlag.objects.bulk_update(flags, [*FLAG_DETAILS, "sequence"], batch_size=500)
