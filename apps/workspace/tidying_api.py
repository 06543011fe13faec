"""The REST routes of the archive, the bin and the disk."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.authentication import caller
from apps.common.rest import ByOffset, checked
from apps.datasets.api import DatasetViewSet
from apps.jobs.api import JobViewSet
from apps.workspace import selectors
from apps.workspace.batches import tidy
from apps.workspace.items import KINDS, kind_of
from apps.workspace.shelving import put_in_bin

MOST_IN_A_BATCH = 10_000


class IdsField(serializers.ListField):
    """The ids of some rows."""

    def __init__(self, **options: Any) -> None:
        super().__init__(child=serializers.IntegerField(), max_length=MOST_IN_A_BATCH, **options)


class SelectionSerializer(serializers.Serializer[Any]):
    """The ids of some runs, jobs and dataset versions."""

    runs = IdsField(default=list)
    jobs = IdsField(default=list)
    datasets = IdsField(default=list)


class DoneSerializer(serializers.Serializer[Any]):
    """A run, a job or a dataset version."""

    kind = serializers.CharField(help_text="run, job or dataset.")
    id = serializers.IntegerField()


class RefusalSerializer(DoneSerializer):
    """An item that was left as it is, and why."""

    detail = serializers.CharField()


class ReportSerializer(serializers.Serializer[Any]):
    """What came of a batch. If every item is refused, the status is 409 and the reply is an error."""

    done = DoneSerializer(many=True)
    refused = RefusalSerializer(many=True)


class MeasuredItemSerializer(serializers.Serializer[Any]):
    """A run, a job or a dataset version, with the bytes of its files and of its jobs' files."""

    kind = serializers.SerializerMethodField(help_text="run, job or dataset.")
    id = serializers.IntegerField(source="item.pk")
    name = serializers.CharField(source="item")
    owner = serializers.CharField(source="item.owner")
    size = serializers.IntegerField(source="size.total")
    freed = serializers.IntegerField(source="size.freed", help_text="Without the files that something else shares.")

    def get_kind(self, entry: selectors.Measured) -> str:
        return kind_of(entry.item)


class BinEntrySerializer(MeasuredItemSerializer):
    """An item in the bin."""

    binned = serializers.DateTimeField(source="item.binned")
    binned_by = serializers.CharField(source="item.binned_by")
    objection = serializers.CharField(allow_null=True, help_text="Why the caller cannot delete it for good now.")


class LeftoverSerializer(serializers.Serializer[Any]):
    """A folder of something that was deleted for good, which could not be removed. It is tried again each minute."""

    url = serializers.CharField()
    problem = serializers.CharField()


class StorageSerializer(serializers.Serializer[Any]):
    """What takes the disk, in bytes."""

    measured = serializers.DateTimeField()
    parts = serializers.DictField(child=serializers.IntegerField(), help_text="By what the files are.")
    in_bin = serializers.IntegerField(help_text="What emptying the bin would free.")
    free = serializers.IntegerField(allow_null=True, help_text="On the store's disk. Null for a bucket.")
    largest = MeasuredItemSerializer(many=True)
    stuck = LeftoverSerializer(many=True)


class DeletesToBin:
    """Gives a view set of runs, jobs or datasets its DELETE."""

    get_object: Any

    def destroy(self, request: Request, pk: int) -> Response:
        """Puts it in the bin, from which it can be restored. A run that is training is paused first."""
        put_in_bin(caller(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


class RemovableJobViewSet(DeletesToBin, JobViewSet):
    """The jobs of every kind."""


class RemovableDatasetViewSet(DeletesToBin, DatasetViewSet):
    """The datasets. Each item is one immutable version of a named dataset."""


class TidyingView(APIView):
    """A route that does its `verb` to many items."""

    verb = ""

    @extend_schema(request=SelectionSerializer, responses=ReportSerializer)
    def post(self, request: Request) -> Response:
        """Archives, unarchives, bins, restores or deletes for good each of these, as the route's name says."""
        ids = checked(SelectionSerializer, request.data)
        report = tidy(caller(request), self.verb, {kind: ids[f"{kind}s"] for kind in KINDS})
        return Response(ReportSerializer(report).data)


class BinView(TidyingView, GenericAPIView[Any]):
    """The bin."""

    verb = "bin"
    pagination_class = ByOffset

    @extend_schema(responses=BinEntrySerializer(many=True))
    def get(self, request: Request) -> Response:
        """Lists what is in the bin, with the last deleted first."""
        items: Any = selectors.items_in_bin(caller(request))
        entries = selectors.bin_entries(caller(request), self.paginate_queryset(items) or [])
        return self.get_paginated_response(BinEntrySerializer(entries, many=True).data)


class StorageView(APIView):
    """The disk."""

    @extend_schema(responses=StorageSerializer)
    def get(self, request: Request) -> Response:
        """Returns what takes the disk, by what it is, and the largest runs, jobs and datasets."""
        return Response(StorageSerializer(selectors.storage(caller(request))).data)
