"""The REST route that lists the users' code on this server, and takes uploads of more."""

from base64 import b64decode
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.authentication import caller
from apps.common.rest import checked
from apps.runs.services.code import list_projects
from apps.runs.services.code_uploads import may_upload_code, require_upload_right, store_code


class FolderSerializer(serializers.Serializer[Any]):
    """A folder of code to list besides the usual ones."""

    folder = serializers.CharField(default=None, help_text="One more folder to list, if it lies under a code folder.")


class CodeUploadSerializer(serializers.Serializer[Any]):
    """The files of a project."""

    name = serializers.CharField(help_text="The project's name, for the change log.")
    files = serializers.DictField(allow_empty=False, help_text="Each file's content as base64, by its path.")

    def validate_files(self, files: dict[str, Any]) -> dict[str, bytes]:
        try:
            return {path: b64decode(content, validate=True) for path, content in files.items()}
        except (TypeError, ValueError):
            raise serializers.ValidationError("Give each file's content as base64.") from None


class SnapshotSerializer(serializers.Serializer[Any]):
    """Code that the server has stored."""

    hash = serializers.CharField(source="digest", help_text="Give it as a spec's `code.hash`.")


class CodeView(APIView):
    """The users' code that this server may run."""

    @extend_schema(parameters=[FolderSerializer], responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        """Lists the folders that a spec may take code from, with what each defines, and says if you may upload."""
        projects = list_projects(checked(FolderSerializer, request.query_params)["folder"])
        results = [project.describe() for project in projects]
        return Response({"results": results, "next": None, "may_upload": may_upload_code(caller(request))})

    @extend_schema(request=CodeUploadSerializer, responses={201: SnapshotSerializer})
    def post(self, request: Request) -> Response:
        """Stores a project's files as a snapshot. It needs the right to upload code, which an admin gives."""
        require_upload_right(caller(request))  # Before the body is decoded.
        snapshot = store_code(caller(request), **checked(CodeUploadSerializer, request.data))
        return Response(SnapshotSerializer(snapshot).data, status.HTTP_201_CREATED)
