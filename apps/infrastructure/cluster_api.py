"""The REST routes of clusters."""

from dataclasses import asdict
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.authentication import caller
from apps.accounts.models import Role
from apps.accounts.services import require
from apps.common.rest import checked
from apps.infrastructure import clusters
from apps.infrastructure.models import Cluster
from apps.infrastructure.selectors import visible_clusters
from runtime.errors import InputError


class ClusterSerializer(serializers.ModelSerializer[Cluster]):
    """A registered cluster. Its token is never sent back, and only an admin is sent Slurm's set-up lines."""

    name = serializers.CharField()
    kind = serializers.ChoiceField(["ray", "slurm"], read_only=True)
    address = serializers.CharField(required=False, allow_blank=True, help_text="Of Ray's Jobs API.")
    slurm = serializers.DictField(required=False, allow_null=True, help_text="The settings of a Slurm cluster.")
    token = serializers.CharField(write_only=True, required=False, allow_blank=True)
    is_default = serializers.BooleanField(required=False, help_text="It gets the runs that name no cluster.")

    class Meta:
        model = Cluster
        fields = ["id", "name", "kind", *clusters.SETTINGS, "slurm"]

    def to_representation(self, cluster: Cluster) -> dict[str, Any]:
        shown = super().to_representation(cluster)
        if cluster.slurm and not caller(self.context["request"]).has_role(Role.ADMIN):
            del shown["slurm"]["setup"]  # They may hold secrets.
        return shown


class GpuSerializer(serializers.Serializer[Any]):
    """One GPU of a node, and how busy it is."""

    index = serializers.IntegerField()
    name = serializers.CharField()
    percent = serializers.FloatField(allow_null=True)
    memory_used = serializers.IntegerField()
    memory = serializers.IntegerField(help_text="In bytes.")


class NodeWorkerSerializer(serializers.Serializer[Any]):
    """A worker on a node, with the id of the run or of the job that it works for."""

    run = serializers.IntegerField(allow_null=True)
    job = serializers.IntegerField(allow_null=True)
    kind = serializers.CharField()


class NodeSerializer(serializers.Serializer[Any]):
    """One machine of a cluster, with its resources and the workers that use them."""

    name = serializers.CharField()
    address = serializers.CharField()
    is_head = serializers.BooleanField()
    is_alive = serializers.BooleanField()
    state = serializers.CharField(allow_null=True, help_text="In Slurm's words. Null on a Ray cluster.")
    cpus = serializers.FloatField()
    cpus_reserved = serializers.FloatField()
    cpu_percent = serializers.FloatField(allow_null=True)
    memory_used = serializers.IntegerField(allow_null=True)
    memory = serializers.IntegerField(allow_null=True, help_text="In bytes.")
    gpus = serializers.FloatField()
    gpus_reserved = serializers.FloatField()
    devices = GpuSerializer(many=True)
    workers = NodeWorkerSerializer(many=True)


class SurveySerializer(serializers.Serializer[Any]):
    """The nodes of a cluster, or the reason why it could not be asked."""

    nodes = NodeSerializer(many=True)
    ray_version = serializers.CharField(allow_null=True)
    problem = serializers.CharField(allow_null=True, help_text="Why it could not be asked, or would take no job.")


class ClusterViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet[Cluster]):
    """The registered clusters, which only admins may change."""

    queryset = Cluster.objects.none()
    serializer_class = ClusterSerializer
    lookup_value_converter = "int"

    def get_queryset(self) -> QuerySet[Cluster]:
        return visible_clusters(caller(self.request))

    @extend_schema(responses={201: ClusterSerializer})
    def create(self, request: Request) -> Response:
        """Registers a cluster. Only an admin may. Under a name that exists, whatever is not given is kept."""
        require(caller(request), Role.ADMIN)
        cluster = clusters.register_cluster(caller(request), **checked(ClusterSerializer, request.data))
        return Response(self.get_serializer(cluster).data, status.HTTP_201_CREATED)

    def partial_update(self, request: Request, pk: int) -> Response:
        """Changes a cluster, and keeps whatever is not given, the token too. Only an admin may."""
        require(caller(request), Role.ADMIN)
        name = self.get_object().name
        changes = checked(ClusterSerializer, request.data, partial=True)
        if changes.pop("name", name) != name:
            raise InputError("A cluster keeps its name. Register another one.")
        return Response(self.get_serializer(clusters.register_cluster(caller(request), name, **changes)).data)

    def destroy(self, request: Request, pk: int) -> Response:
        """Removes a cluster that has no job under way, and whose runs are all over or moved. Only an admin may."""
        clusters.remove_cluster(caller(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(responses=SurveySerializer)
    @action(detail=True)
    def nodes(self, request: Request, pk: int) -> Response:
        """Returns the cluster's nodes, their devices and what uses them, as it reports them now."""
        return Response(asdict(clusters.survey(self.get_object())))

    @extend_schema(request=None, responses={204: None})
    @action(["POST"], detail=True, url_path="write-off")
    def write_off(self, request: Request, pk: int) -> Response:
        """Counts the attempts on a cluster that cannot be reached as dead. Only an admin may. Be sure that they are."""
        clusters.write_off_cluster(caller(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)
