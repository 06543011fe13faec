"""The REST routes that start and list sweeps."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers, status, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.authentication import caller
from apps.common.rest import checked
from apps.runs.models import Run, Sweep
from apps.runs.selectors import get_sweep, visible_sweeps
from apps.runs.serializers import OverridesField, SpecField
from apps.runs.services import sweeps
from runtime.spec import apply_overrides, load_preset
from runtime.spec.grid import MOST_RUNS


class SweepRunSerializer(serializers.ModelSerializer[Run]):
    """One of a sweep's runs."""

    seed = serializers.IntegerField(source="spec.seed")

    class Meta:
        model = Run
        fields = ["id", "name", "status", "step", "variant", "variant_settings", "seed"]


class SweepSerializer(serializers.ModelSerializer[Sweep]):
    """Runs that were launched together, over seeds and a grid of settings."""

    owner = serializers.CharField()
    runs = SweepRunSerializer(many=True)

    class Meta:
        model = Sweep
        fields = ["id", "name", "owner", "created", "runs"]


@extend_schema_field({"oneOf": [{"type": "integer"}, {"type": "array", "items": {"type": "integer"}}]})
class SeedsField(serializers.JSONField):
    """A list of seeds, or a number of them."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, list):
            return serializers.ListField(child=serializers.IntegerField()).run_validation(data)
        return serializers.IntegerField().run_validation(data)


class VariantSerializer(serializers.Serializer[Any]):
    """One variant, with its whole spec."""

    settings = serializers.DictField(help_text="What sets it apart, by dotted path. It is named after these.")
    spec = SpecField()


class NewSweepSerializer(serializers.Serializer[Any]):
    """A sweep to start: a spec or a preset with a grid of settings, or else a list of variants."""

    name = serializers.CharField()
    spec = SpecField(required=False)
    preset = serializers.CharField(required=False)
    overrides = OverridesField()
    grid = serializers.DictField(default=dict, help_text='Lists of values by dotted path: {"optimizer.lr": [1e-5]}.')
    variants = serializers.ListField(child=VariantSerializer(), required=False, max_length=MOST_RUNS)
    seeds = SeedsField(default=1, help_text="A list, or how many, counting up from the spec's own.")
    cluster = serializers.CharField(
        required=False, help_text="A name, or `local`. With none, the default cluster if there is one."
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if sum(key in attrs for key in ("spec", "preset", "variants")) != 1:
            raise serializers.ValidationError("Send exactly one of 'spec', 'preset' and 'variants'.")
        if "variants" in attrs and (attrs["grid"] or attrs["overrides"]):
            raise serializers.ValidationError("Each of 'variants' has its whole spec. Send no 'grid' or 'overrides'.")
        return attrs


class SweepViewSet(viewsets.ReadOnlyModelViewSet[Sweep]):
    """The sweeps, each with its runs."""

    queryset = Sweep.objects.none()
    serializer_class = SweepSerializer
    lookup_value_converter = "int"

    def get_queryset(self) -> QuerySet[Sweep]:
        return visible_sweeps(caller(self.request)).select_related("owner")

    @extend_schema(request=NewSweepSerializer, responses={201: SweepSerializer})
    def create(self, request: Request) -> Response:
        """Queues a run for each seed of each variant. If any of them cannot start, none is made."""
        user = caller(request)
        values = checked(NewSweepSerializer, request.data)
        options = {"seeds": values["seeds"], "cluster": values.get("cluster")}
        if "variants" in values:
            variants = [sweeps.Variant(**variant) for variant in values["variants"]]
            sweep = sweeps.start_variants(user, values["name"], variants, **options)
        else:
            spec = values["spec"] if "spec" in values else load_preset(values["preset"])
            spec = apply_overrides(spec, values["overrides"])
            sweep = sweeps.start_sweep(user, values["name"], spec, values["grid"], **options)
        return Response(SweepSerializer(get_sweep(user, sweep.pk)).data, status.HTTP_201_CREATED)
