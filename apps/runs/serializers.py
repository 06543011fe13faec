"""The bodies of the requests and replies of the runs' REST routes."""

from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.common.removable import BIN_FIELDS
from apps.runs.models import Attempt, Checkpoint, DatasetUse, Health, LogLine, Notice, Revision, Run
from runtime.errors import InputError, suggest
from runtime.spec import apply_overrides, load_preset


@extend_schema_field({"$ref": "#/components/schemas/RunSpec"})
class SpecField(serializers.JSONField):
    """A run's spec. It is checked by its own schema, which `controlplane.openapi` adds to the document."""


class RevisionSerializer(serializers.ModelSerializer[Revision]):
    """One version of what is wanted of a run: its state and its controls."""

    author = serializers.CharField(allow_null=True)

    class Meta:
        model = Revision
        exclude = ["id", "run"]


class RunSummarySerializer(serializers.ModelSerializer[Run]):
    """A run, without its spec."""

    owner = serializers.CharField()
    cluster = serializers.CharField(allow_null=True, help_text="Its name. Null for the server's own machine.")
    labels = serializers.ListField(child=serializers.CharField())
    health = serializers.ChoiceField(Health.choices)
    steps = serializers.IntegerField(source="spec.steps", allow_null=True, help_text="How many are planned.")
    revision = serializers.IntegerField(source="revision.number")
    desired = serializers.ChoiceField(Revision.State.choices, source="revision.state")

    class Meta:
        model = Run
        exclude = ["spec", "queued", "needs_check", "key", *BIN_FIELDS]


class DatasetUseSerializer(serializers.ModelSerializer[DatasetUse]):
    """The dataset version that one source of a run reads."""

    name = serializers.CharField(source="dataset.name")
    version = serializers.IntegerField(source="dataset.version")

    class Meta:
        model = DatasetUse
        fields = ["source", "dataset", "name", "version"]


class RunSerializer(RunSummarySerializer):
    """A run, with its spec, its datasets and the packages of its newest attempt."""

    spec = SpecField(allow_null=True)
    seed = serializers.IntegerField(source="spec.seed", allow_null=True)
    datasets = DatasetUseSerializer(source="dataset_uses", many=True)
    packages = serializers.DictField(source="attempt.packages", allow_null=True, help_text="Of the newest attempt.")

    class Meta:
        model = Run
        exclude = ["queued", "needs_check", "key", *BIN_FIELDS]


class OverridesField(serializers.DictField):
    """Settings that replace those of a spec, by dotted path."""

    def __init__(self, **options: Any) -> None:
        super().__init__(default=dict, help_text='Settings by dotted path: {"optimizer.lr": 1e-5}.', **options)


class ClearableText(serializers.CharField):
    """Text that may be left out, to keep it as it is, or be empty or null, to clear it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, allow_blank=True, allow_null=True, **options)

    def run_validation(self, *data: Any) -> Any:
        return super().run_validation(*data) or ""


class NewRunSerializer(serializers.Serializer[Any]):
    """A run to start from a spec or a preset, or an external one that another trainer logs to."""

    name = serializers.CharField()
    spec = SpecField(required=False)
    preset = serializers.CharField(required=False)
    overrides = OverridesField()
    external = serializers.BooleanField(default=False)
    key = serializers.CharField(
        default="", max_length=100, help_text="For an external run. Asking again with the same key gives the same run."
    )
    cluster = serializers.CharField(
        required=False, help_text="A name, or `local`. With none, the default cluster if there is one."
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if ("spec" in attrs) + ("preset" in attrs) + attrs["external"] != 1:
            raise serializers.ValidationError("Send exactly one of 'spec', 'preset' and 'external': true.")
        if not attrs["external"]:
            spec = attrs["spec"] if "spec" in attrs else load_preset(attrs["preset"])
            attrs["spec"] = apply_overrides(spec, attrs["overrides"])
        return attrs


class ReasonSerializer(serializers.Serializer[Any]):
    """The reason for a change, which is kept in the run's history."""

    reason = serializers.CharField(default="", allow_blank=True, max_length=2000)


class RevisingSerializer(ReasonSerializer):
    """The reason for a change, and the revision that it was based on."""

    revision = serializers.IntegerField(required=False, help_text="The one last seen; 409 if there is a newer one.")


class ControlsChangeSerializer(RevisingSerializer):
    """Changes to the controls of a run."""

    changes = serializers.DictField(
        allow_empty=False,
        help_text="Any of `lr`, `kl_coef`, `entropy_coef`, `clip`, `source_weights` and `quarantined`.",
    )


class EditSerializer(serializers.Serializer[Any]):
    """Changes to a run's name, project, labels, notes, cost rates or pinned charts."""

    name = serializers.CharField(required=False)
    project = ClearableText(help_text="Empty or null for none.")
    labels = serializers.ListField(child=serializers.CharField(), required=False, help_text="All that it is to have.")
    notes = ClearableText(trim_whitespace=False)
    rates = serializers.DictField(required=False, help_text="Any of `rollout`, `training`, `grading` and `currency`.")
    pins = serializers.ListField(child=serializers.CharField(trim_whitespace=False), required=False, max_length=200)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        """Refuses a field that no run has. A program may send back a whole run that it has read."""
        unknown = sorted(self.initial_data.keys() - self.fields.keys() - RunSerializer().fields.keys())
        # Programs of the first release, which knew only these three, have always had their other fields ignored.
        is_as_released = attrs and attrs.keys() <= {"name", "rates", "pins"}
        if unknown and not is_as_released:
            raise InputError(f"A run has no field '{unknown[0]:.60}'. {suggest(unknown[0], self.fields)}")
        return attrs


class ForkSerializer(serializers.Serializer[Any]):
    """The checkpoint that a fork starts from, and how the fork differs from its parent."""

    name = serializers.CharField(required=False)
    step = serializers.IntegerField(required=False, help_text="Of a checkpoint. With none, the newest.")
    overrides = OverridesField()
    cluster = serializers.CharField(required=False, help_text="A name, or `local`. With none, where its parent runs.")


class MoveSerializer(serializers.Serializer[Any]):
    """The cluster to move a run to."""

    cluster = serializers.CharField(help_text="A name, or `local`.")


class PositionSerializer(serializers.Serializer[Any]):
    """A position in the queue."""

    position = serializers.IntegerField(min_value=1, help_text="1 starts next. Beyond the queue's end, it is the last.")


class QueueSerializer(serializers.Serializer[Any]):
    """The ids of the queued runs, with the next to start first."""

    queue = serializers.ListField(child=serializers.IntegerField())


class RollbackSerializer(ReasonSerializer):
    """The step to take a run back to, and why."""

    step = serializers.IntegerField(min_value=0, max_value=2**31 - 1, help_text="Of a checkpoint. 0 is the base model.")


class PinSerializer(serializers.Serializer[Any]):
    """The choice of whether a checkpoint is pinned, which keeps retention from removing it."""

    pinned = serializers.BooleanField()


class AttemptSerializer(serializers.ModelSerializer[Attempt]):
    """One process lifetime of a run."""

    class Meta:
        model = Attempt
        exclude = ["id", "run", "token_digest", "doubted", "metric_batches", "clocked_step"]


class CheckpointSerializer(serializers.ModelSerializer[Checkpoint]):
    """One of a run's checkpoints."""

    class Meta:
        model = Checkpoint
        exclude = ["id", "run"]


class LogLineSerializer(serializers.ModelSerializer[LogLine]):
    """One line of a run's log."""

    class Meta:
        model = LogLine
        exclude = ["run"]


class LogQuerySerializer(serializers.Serializer[Any]):
    """The id of the last line that the caller already has."""

    after = serializers.IntegerField(default=0, help_text="Only lines with a higher id.")


class NoticeSerializer(serializers.ModelSerializer[Notice]):
    """A few words that are pinned to a step of a run."""

    class Meta:
        model = Notice
        exclude = ["run"]
        read_only_fields = ["time", "step"]
