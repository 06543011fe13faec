"""The REST routes with which signed-in users manage public links and bundles."""

from tempfile import TemporaryFile
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponseBase
from django.utils.text import slugify
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.authentication import caller
from apps.accounts.fields import VisibleRelatedField
from apps.accounts.models import Role
from apps.accounts.services import require
from apps.common.downloads import attachment, read_and_close
from apps.common.rest import checked
from apps.runs.models import Run
from apps.runs.selectors import get_run, get_sweep, visible_runs
from apps.runs.serializers import RunSerializer
from apps.sharing import bundles, services, transcripts
from apps.sharing.models import Share
from apps.sharing.selectors import visible_shares


class ShareOptionsSerializer(serializers.Serializer[Any]):
    """What a public link shows, and until when."""

    title = serializers.CharField(required=False, allow_blank=True)
    shows = serializers.ListField(child=serializers.CharField(), required=False, help_text="Panels and private parts.")
    aliases = serializers.DictField(child=serializers.CharField(), required=False, help_text="By real name.")
    expires = serializers.DateTimeField(required=False, allow_null=True)


class NewShareSerializer(ShareOptionsSerializer):
    """The options of a new public link."""

    runs = VisibleRelatedField(
        Run, visible_runs, many=True, default=list, help_text="More runs to show beside this one."
    )


class ShareSerializer(serializers.ModelSerializer[Share]):
    """A public link."""

    owner = serializers.CharField()
    url = serializers.CharField()
    api = serializers.CharField()
    state = serializers.CharField(help_text="open, expired or revoked.")
    runs = serializers.SerializerMethodField()

    class Meta:
        model = Share
        exclude = ["key"]

    def get_runs(self, share: Share) -> list[int]:
        return [run.pk for run in share.shown_runs]


class ShareViewSet(viewsets.ReadOnlyModelViewSet[Share]):
    """The public links, which only operators may read and change."""

    queryset = Share.objects.none()
    serializer_class = ShareSerializer
    lookup_value_converter = "int"

    def get_queryset(self) -> QuerySet[Share]:
        return visible_shares(caller(self.request)).select_related("owner")

    def check_permissions(self, request: Request) -> None:
        # Whoever has a link can publish it.
        require(caller(request), Role.OPERATOR)

    @extend_schema(request=ShareOptionsSerializer)
    def partial_update(self, request: Request, pk: int) -> Response:
        """Changes an open link, and keeps whatever is not given."""
        options = checked(ShareOptionsSerializer, request.data)
        return Response(ShareSerializer(services.change_share(caller(request), self.get_object(), **options)).data)

    def destroy(self, request: Request, pk: int) -> Response:
        """Revokes the link, and closes the pages that are open on it."""
        services.revoke_share(caller(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


class RunSharesView(APIView):
    """The public links of a run."""

    @extend_schema(request=NewShareSerializer, responses={201: ShareSerializer})
    def post(self, request: Request, pk: int) -> Response:
        """Makes a public link. With an empty body it shows every panel and nothing private."""
        run = get_run(caller(request), pk)
        options = checked(NewShareSerializer, request.data, request)
        share = services.create_share(caller(request), list({run, *options.pop("runs")}), **options)
        return Response(ShareSerializer(share).data, status.HTTP_201_CREATED)


class SweepSharesView(APIView):
    """The public links of a sweep."""

    @extend_schema(request=ShareOptionsSerializer, responses={201: ShareSerializer})
    def post(self, request: Request, pk: int) -> Response:
        """Makes one public link to all the sweep's runs, with the same options as a run's."""
        runs = list(get_sweep(caller(request), pk).runs.all())
        share = services.create_share(caller(request), runs, **checked(ShareOptionsSerializer, request.data))
        return Response(ShareSerializer(share).data, status.HTTP_201_CREATED)


class BundleView(APIView):
    """A run as a bundle."""

    @extend_schema(responses={(200, "application/zip"): OpenApiTypes.BINARY})
    def get(self, request: Request, pk: int) -> HttpResponseBase:
        """Downloads the whole run for another Rollhouse to import. It has the private parts, but no checkpoint."""
        run = get_run(caller(request), pk)
        file = TemporaryFile()  # noqa: SIM115 (the download closes it)
        bundles.write_bundle(run, file)
        size = file.tell()
        file.seek(0)
        return attachment(read_and_close(file), f"{slugify(run.name) or 'run'}.rollhouse.zip", "application/zip", size)


class BundleUploadSerializer(serializers.Serializer[Any]):
    """A bundle to import."""

    file = serializers.FileField()


class BundlesView(APIView):
    """The import of bundles."""

    parser_classes = [MultiPartParser]

    @extend_schema(request=BundleUploadSerializer, responses={201: RunSerializer})
    def post(self, request: Request) -> Response:
        """Imports a bundle as a run that can be read and shared, but not trained."""
        run = bundles.import_bundle(caller(request), checked(BundleUploadSerializer, request.data)["file"])
        return Response(RunSerializer(run).data, status.HTTP_201_CREATED)


class TranscriptsUploadSerializer(serializers.Serializer[Any]):
    """Transcripts to import, as `rollhouse hacks import` sends them."""

    name = serializers.CharField()
    file = serializers.FileField()


class TranscriptsView(APIView):
    """The import of other tools' transcripts."""

    parser_classes = [MultiPartParser]

    @extend_schema(request=TranscriptsUploadSerializer, responses={201: RunSerializer})
    def post(self, request: Request) -> Response:
        """Imports transcripts, with their hack flags, as a run that can be read and reviewed."""
        given = checked(TranscriptsUploadSerializer, request.data)
        run = transcripts.import_transcripts(caller(request), given["name"], given["file"])
        return Response(RunSerializer(run).data, status.HTTP_201_CREATED)
