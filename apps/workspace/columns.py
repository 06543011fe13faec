"""The columns by which runs can be sorted and filtered: their own fields, their settings and their latest metrics."""

from dataclasses import dataclass
from typing import Any, Literal

from django.db.models import F, FloatField, Func, JSONField, OuterRef, Q, QuerySet, Subquery, TextField, Value
from django.db.models.functions import Cast, Lower, NullIf
from pydantic import BaseModel

from apps.metrics.models import Tag
from runtime.errors import InputError, suggest
from runtime.spec import RunSpec
from runtime.spec.fields import sections_of
from runtime.telemetry.catalogue import parse_tag

METRIC = "metric:"
SETTING = "setting:"


@dataclass(frozen=True)
class FieldColumn:
    """A column that is one of a run's own fields."""

    key: str
    title: str
    kind: Literal["text", "number", "time"]
    value: Any

    @property
    def order(self) -> Any:
        """The expression to sort by. It is null for a run that has no value."""
        return Lower(NullIf(self.value, Value(""), output_field=TextField())) if self.kind == "text" else self.value


@dataclass(frozen=True)
class SettingColumn:
    """A column that is a setting of a run's spec, as the run began."""

    key: str
    title: str
    path: tuple[str, ...]

    @property
    def value(self) -> Func:
        return Func(F("spec"), *map(Value, self.path), function="jsonb_extract_path", output_field=JSONField())

    @property
    def text(self) -> Func:
        return Func(F("spec"), *map(Value, self.path), function="jsonb_extract_path_text", output_field=TextField())

    @property
    def order(self) -> Func:
        """The expression to sort by. JSON's numbers sort as numbers, and its null becomes SQL's."""
        return Func(self.value, template="NULLIF(%(expressions)s, 'null')", output_field=JSONField())


@dataclass(frozen=True)
class MetricColumn:
    """A column that is the last value of a curve. Of the tags that fit, it takes the one that the run logged first."""

    key: str
    title: str
    unit: str
    fits: Q

    @property
    def tags(self) -> QuerySet[Tag]:
        return Tag.objects.filter(self.fits)

    @property
    def order(self) -> NullIf:
        """The expression to sort by. Postgres takes NaN for the greatest number, so it is made null."""
        # Sorted by the bare id, Postgres might walk its index through the tags of all runs, for each run.
        of_run = self.tags.filter(run=OuterRef("pk")).order_by(F("id") + 0)
        return NullIf(Subquery(of_run.values("last_value")[:1]), Cast(Value("NaN"), FloatField()))


Column = FieldColumn | SettingColumn | MetricColumn
_NAMED: list[Column] = [
    FieldColumn("id", "Id", "number", F("id")),
    FieldColumn("name", "Run", "text", F("name")),
    FieldColumn("status", "Status", "text", F("status")),
    FieldColumn("step", "Steps", "number", F("step")),
    FieldColumn("project", "Project", "text", F("project")),
    FieldColumn("sweep", "Sweep", "text", F("sweep__name")),
    FieldColumn("variant", "Variant", "text", F("variant")),
    FieldColumn("notes", "Notes", "text", F("notes")),
    FieldColumn("owner", "Owner", "text", F("owner__username")),
    FieldColumn("cluster", "Cluster", "text", F("cluster__name")),
    FieldColumn("created", "Created", "time", F("created")),
    FieldColumn("queued", "Queued", "time", F("queued")),
    SettingColumn("model", "Model", ("model", "name")),
    # Rollhouse's and verl's name, and TRL's.
    MetricColumn("reward", "Reward", "number", Q(name__in=["critic/rewards/mean", "reward"])),
    MetricColumn("held_out", "Held-out", "share", Q(name__startswith="eval/", name__endswith="/avg@n")),
]
NAMED_COLUMNS = {column.key: column for column in _NAMED}


def find_column(key: str) -> Column:
    """Returns the column with this key: a name such as `owner`, or `metric:TAG`, or `setting:PATH`."""
    if key in NAMED_COLUMNS:
        return NAMED_COLUMNS[key]
    if key.startswith(METRIC) and (tag := key.removeprefix(METRIC)):
        definition, _ = parse_tag(tag)
        return MetricColumn(key, tag, definition.unit if definition else "number", Q(name=tag))
    if key.startswith(SETTING):
        path = key.removeprefix(SETTING)
        _check_setting(path)
        return SettingColumn(key, path, tuple(path.split(".")))
    raise InputError(
        f"There is no column '{key:.100}'. Write a metric as {METRIC}TAG, and a setting as {SETTING}optimizer.lr. "
        f"{suggest(key, NAMED_COLUMNS)}"
    )


def _check_setting(path: str) -> None:
    """Raises InputError if no spec can have this setting. What lies inside a list or a block of options may be any."""
    section: type[BaseModel] | None = RunSpec
    for part in path.split("."):
        if section is None or part.isdecimal():
            continue
        if part not in section.model_fields:
            raise InputError(f"A spec has no setting '{path:.100}'. {suggest(part, section.model_fields)}")
        section = sections_of(section).get(part)
