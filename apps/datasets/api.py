"""The REST routes of datasets and uploads."""

import json
from itertools import islice
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse, StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.parsers import JSONParser, MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.authentication import caller
from apps.accounts.fields import VisibleRelatedField
from apps.common.downloads import attachment, read_and_close
from apps.common.media import MEDIA_REPLY, media_archive, media_response
from apps.common.removable import BIN_FIELDS
from apps.common.removable_api import ListsUnarchived
from apps.common.rest import checked
from apps.datasets import editing, services
from apps.datasets.models import Dataset, Upload
from apps.datasets.selectors import visible_datasets, visible_uploads
from runtime.rules.rubrics import COLUMN
from runtime.spec.sources import DEFAULT_HELD_OUT, Columns, Reading
from runtime.tasks.stored_files import ARCHIVE
from runtime.tasks.task import Task


class ColumnsSerializer(serializers.Serializer[Any]):
    """The columns that make a task, and how to read the file. Columns left out are found by their usual names."""

    prompt = serializers.ListField(child=serializers.CharField(), required=False)
    answer = serializers.CharField(required=False)
    id = serializers.CharField(required=False)
    media = serializers.ListField(
        child=serializers.CharField(allow_blank=True),
        required=False,
        help_text="The columns of images or audio to show. For none, send an empty list, or in a form an empty value.",
    )
    split = serializers.CharField(required=False, help_text="Of a zipped folder.")
    subset = serializers.CharField(required=False, help_text="Of a zipped folder.")
    sheet = serializers.CharField(required=False, help_text="Of an Excel workbook.")
    encoding = serializers.CharField(required=False, help_text="Of a text file, such as `cp1252`.")
    decimal = serializers.CharField(required=False, help_text="The decimal mark of the answers: `,` or `.`.")
    form = serializers.CharField(required=False, help_text="`documents` reads plain text, and not tasks.")

    def validate_media(self, names: list[str]) -> list[str]:
        return [name for name in names if name]


class NewDatasetSerializer(ColumnsSerializer):
    """A dataset to import, from a file or from an earlier upload."""

    name = serializers.CharField()
    file = serializers.FileField(required=False)
    upload = VisibleRelatedField(
        Upload, visible_uploads, required=False, help_text="In place of `file`, an earlier upload."
    )
    held_out = serializers.FloatField(default=DEFAULT_HELD_OUT)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if ("file" in attrs) == ("upload" in attrs):
            raise serializers.ValidationError("Send either a 'file' or the id of an 'upload'.")
        return attrs


class DatasetSerializer(serializers.ModelSerializer[Dataset]):
    """One version of a dataset."""

    owner = serializers.CharField()
    file_name = serializers.CharField(source="upload.file_name", allow_null=True)
    sha256 = serializers.CharField(source="upload.sha256", allow_null=True)

    class Meta:
        model = Dataset
        exclude = ["edits", "last_deleted_version", *BIN_FIELDS]


class UploadSerializer(serializers.ModelSerializer[Upload]):
    """An uploaded file, with the columns that were found in it."""

    file = serializers.FileField(write_only=True)

    class Meta:
        model = Upload
        fields = ["id", "file", "file_name", "size", "sha256", "columns"]
        read_only_fields = fields


class TaskSerializer(serializers.Serializer[Any]):
    """One task of a dataset."""

    id = serializers.CharField()
    messages = serializers.ListField(child=serializers.DictField())
    answer = serializers.JSONField(allow_null=True)
    tools = serializers.ListField()
    prefill = serializers.CharField(required=False, help_text="The start of the model's turn, which it continues.")
    media = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="The items whose marks are in its messages."
    )
    origin = serializers.JSONField(required=False, help_text="What it was made from, if its row says.")
    licence = serializers.JSONField(required=False)
    route = serializers.JSONField(required=False, help_text="The way in which it was made.")


class TaskListSerializer(serializers.Serializer[Any]):
    """A list of tasks."""

    results = TaskSerializer(many=True)
    next = serializers.CharField(allow_null=True)


class SplitQuerySerializer(serializers.Serializer[Any]):
    """The split to read."""

    split = serializers.ChoiceField(["train", "held_out"], default="train")


class TaskQuerySerializer(SplitQuerySerializer):
    """The split to read, and how many of its tasks."""

    limit = serializers.IntegerField(min_value=1, max_value=1000, default=20)


class RubricQuerySerializer(serializers.Serializer[Any]):
    """The page of rubrics to read."""

    offset = serializers.IntegerField(min_value=0, max_value=2**31, default=0)
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=100)


class RubricEditsSerializer(serializers.Serializer[Any]):
    """New rubrics for some of a dataset's tasks."""

    rubrics = serializers.DictField(help_text="By task, its `solution` and `behaviour` criteria, or null for none.")


def _part_of(values: dict[str, Any], section: type[Columns | Reading]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in section.model_fields}


def _task_list(tasks: list[Task]) -> Response:
    results = [json.loads(task.to_json(with_extra=False)) | services.provenance_of(task) for task in tasks]
    return Response({"results": results, "next": None})


class DatasetViewSet(ListsUnarchived[Dataset]):
    """The datasets. Each item is one immutable version of a named dataset."""

    queryset = Dataset.objects.none()
    serializer_class = DatasetSerializer
    parser_classes = [MultiPartParser, JSONParser]
    lookup_value_converter = "int"

    def get_queryset(self) -> QuerySet[Dataset]:
        return visible_datasets(caller(self.request)).select_related("owner", "upload")

    @extend_schema(request=NewDatasetSerializer, responses={201: DatasetSerializer})
    def create(self, request: Request) -> Response:
        """Starts an import. Read the dataset until its status is `ready` or `failed`."""
        values = checked(NewDatasetSerializer, request.data, request)
        columns, reading = _part_of(values, Columns), _part_of(values, Reading)
        origin = values.get("upload") or values["file"]
        held_out = values["held_out"]
        dataset = services.create_dataset(caller(request), values["name"], origin, columns, held_out, reading)
        return Response(DatasetSerializer(dataset).data, status.HTTP_201_CREATED)

    @extend_schema(parameters=[TaskQuerySerializer], responses=TaskListSerializer)
    @action(detail=True)
    def tasks(self, request: Request, pk: int) -> Response:
        """Lists the first tasks of a split."""
        return _task_list(services.first_tasks(self.get_object(), **checked(TaskQuerySerializer, request.query_params)))

    @extend_schema(parameters=[SplitQuerySerializer], responses={(200, "application/jsonl"): OpenApiTypes.BINARY})
    @action(detail=True)
    def download(self, request: Request, pk: int) -> StreamingHttpResponse:
        """Downloads every task of a split, with all its columns, as JSON lines."""
        split = checked(SplitQuerySerializer, request.query_params)["split"]
        file = services.open_tasks(caller(request), self.get_object(), split)
        return attachment(read_and_close(file), f"{split}.jsonl", "application/jsonl")

    @extend_schema(responses={(200, "application/x-tar"): OpenApiTypes.BINARY})
    @action(detail=True)
    def files(self, request: Request, pk: int) -> StreamingHttpResponse:
        """Downloads the files that the tasks name, as a tar file. Unpacked, they can be an `environment.folder`."""
        dataset = self.get_object()
        file = services.open_files(caller(request), dataset)
        return attachment(read_and_close(file), ARCHIVE, "application/x-tar", dataset.files_size)

    @extend_schema(operation_id="datasets_media_download", responses={(200, "application/zip"): OpenApiTypes.BINARY})
    @action(detail=True, url_path="media")
    def all_media(self, request: Request, pk: int) -> StreamingHttpResponse:
        """Downloads the images and audio of every task, as a zip."""
        return media_archive(services.all_media(caller(request), self.get_object()), "media.zip")

    @extend_schema(responses=MEDIA_REPLY)
    @action(detail=True, url_path="media/<str:name>")
    def media(self, request: Request, pk: int, name: str) -> HttpResponse:
        """Returns an image or a recording of a task, by the name in its mark."""
        return media_response(request, self.get_object().media, name)

    @extend_schema(parameters=[RubricQuerySerializer], responses=OpenApiTypes.OBJECT)
    @action(detail=True)
    def rubrics(self, request: Request, pk: int) -> Response:
        """Lists the tasks that have rubrics, each as `id` and `rubrics`."""
        query = checked(RubricQuerySerializer, request.query_params)
        limit, end = query["limit"], query["offset"] + query["limit"]
        tasks = list(islice(editing.with_rubrics(self.get_object()), query["offset"], end + 1))
        later = request.build_absolute_uri(f"?offset={end}&limit={limit}") if tasks[limit:] else None
        return Response({"results": [{"id": t.id, COLUMN: t.columns[COLUMN]} for t in tasks[:limit]], "next": later})

    @extend_schema(request=RubricEditsSerializer, responses={201: DatasetSerializer})
    @rubrics.mapping.patch
    def edit_rubrics(self, request: Request, pk: int) -> Response:
        """Starts the next version, with these tasks' rubrics replaced. Read it until it is `ready`."""
        made = editing.edit_rubrics(caller(request), self.get_object(), **checked(RubricEditsSerializer, request.data))
        return Response(DatasetSerializer(made).data, status.HTTP_201_CREATED)


class UploadViewSet(viewsets.GenericViewSet[Upload]):
    """The uploaded files, which can be previewed before they are imported."""

    queryset = Upload.objects.none()
    serializer_class = UploadSerializer
    parser_classes = [MultiPartParser]
    lookup_value_converter = "int"

    def get_queryset(self) -> QuerySet[Upload]:
        return visible_uploads(caller(self.request))

    def create(self, request: Request) -> Response:
        """Stores a file to be previewed and then imported. If no dataset uses it within a day, it is deleted."""
        upload = services.receive_file(caller(request), **checked(UploadSerializer, request.data))
        return Response(UploadSerializer(upload).data, status.HTTP_201_CREATED)

    @extend_schema(parameters=[ColumnsSerializer], responses=TaskListSerializer)
    @action(detail=True)
    def preview(self, request: Request, pk: int) -> Response:
        """Lists the file's first tasks, as these columns would make them."""
        query = checked(ColumnsSerializer, request.query_params)
        return _task_list(
            services.preview(self.get_object(), _part_of(query, Columns), reading=_part_of(query, Reading))
        )
