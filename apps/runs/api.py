"""The REST routes of runs, and of their revisions, attempts, logs, notices and checkpoints."""

from collections.abc import Callable
from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import Serializer

from apps.accounts.authentication import caller
from apps.common.removable import get_or_explain
from apps.common.rest import checked
from apps.runs import serializers
from apps.runs.downloads import model_archive
from apps.runs.models import Run
from apps.runs.selectors import visible_runs
from apps.runs.serializers import ReasonSerializer, RunSerializer
from apps.runs.services import checkpoints, creation, placement, presentation, steering
from apps.runs.services.queue import move_in_queue


class RunViewSet(mixins.RetrieveModelMixin, viewsets.GenericViewSet[Run]):
    """The training runs. `apps.workspace` adds the routes that list and delete them, which need the apps above."""

    queryset = Run.objects.none()
    serializer_class = RunSerializer
    lookup_value_converter = "int"

    def get_queryset(self) -> QuerySet[Run]:
        return visible_runs(caller(self.request)).select_related("owner", "cluster")

    def get_object(self) -> Run:
        return get_or_explain(self.get_queryset(), self.kwargs["pk"])

    @extend_schema(request=serializers.NewRunSerializer, responses={201: RunSerializer})
    def create(self, request: Request) -> Response:
        """Queues a run from a spec or a preset, or makes one that another trainer logs to."""
        values = checked(serializers.NewRunSerializer, request.data)
        if values["external"]:
            run = creation.create_external_run(caller(request), values["name"], values["key"])
        else:
            run = creation.start_run(caller(request), values["name"], values["spec"], values.get("cluster"))
        return Response(RunSerializer(run).data, status.HTTP_201_CREATED)

    @extend_schema(request=serializers.EditSerializer)
    def partial_update(self, request: Request, pk: int) -> Response:
        """Sets the run's name, project, labels, notes, cost rates or pinned charts."""
        changes = checked(serializers.EditSerializer, request.data)
        return Response(RunSerializer(presentation.edit_run(caller(request), self.get_object(), **changes)).data)

    @extend_schema(request=ReasonSerializer)
    @action(detail=True, methods=["post"])
    def pause(self, request: Request, pk: int) -> Response:
        """Checkpoints and frees the machine. The status becomes `paused` once that is done."""
        return self._steer(steering.pause_run)

    @extend_schema(request=ReasonSerializer)
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, pk: int) -> Response:
        """Queues a paused or failed run, to go on from its newest checkpoint."""
        return self._steer(steering.resume_run)

    @extend_schema(request=ReasonSerializer)
    @action(detail=True, methods=["post"])
    def stop(self, request: Request, pk: int) -> Response:
        """Checkpoints and ends the run. It cannot be resumed, but it can be forked or rolled back."""
        return self._steer(steering.stop_run)

    @extend_schema(request=serializers.ForkSerializer, responses={201: RunSerializer})
    @action(detail=True, methods=["post"])
    def fork(self, request: Request, pk: int) -> Response:
        """Queues a new run from one of this run's checkpoints."""
        run = creation.fork_run(caller(request), self.get_object(), **checked(serializers.ForkSerializer, request.data))
        return Response(RunSerializer(run).data, status.HTTP_201_CREATED)

    @extend_schema(request=serializers.MoveSerializer)
    @action(detail=True, methods=["post"])
    def move(self, request: Request, pk: int) -> Response:
        """Chooses where a queued, paused or failed run goes on."""
        cluster = checked(serializers.MoveSerializer, request.data)["cluster"]
        return Response(RunSerializer(placement.move_run(caller(request), self.get_object(), cluster)).data)

    @extend_schema(request=serializers.PositionSerializer, responses=serializers.QueueSerializer)
    @action(detail=True, methods=["post"])
    def queue(self, request: Request, pk: int) -> Response:
        """Gives a queued run another position in the queue."""
        position = checked(serializers.PositionSerializer, request.data)["position"]
        return Response({"queue": [run.pk for run in move_in_queue(caller(request), self.get_object(), position)]})

    @extend_schema(responses=serializers.RevisionSerializer(many=True))
    @action(detail=True)
    def revisions(self, request: Request, pk: int) -> Response:
        """Lists the run's revisions, with the newest first."""
        return self._page(self.get_object().revisions.select_related("author"), serializers.RevisionSerializer)

    @extend_schema(request=serializers.ControlsChangeSerializer, responses={201: serializers.RevisionSerializer})
    @revisions.mapping.post
    def change_controls(self, request: Request, pk: int) -> Response:
        """Changes the learning rate, clip bounds or source weights from the next batch on."""
        values = checked(serializers.ControlsChangeSerializer, request.data)
        revision = steering.change_controls(caller(request), self.get_object(), **values)
        return Response(serializers.RevisionSerializer(revision).data, status.HTTP_201_CREATED)

    @extend_schema(request=serializers.RevisingSerializer, responses={201: serializers.RevisionSerializer})
    @action(detail=True, methods=["post"], url_path="revisions/<int:number>/revert")
    def revert(self, request: Request, pk: int, number: int) -> Response:
        """Makes a revision that undoes what this one did to the controls, and leaves later changes alone."""
        values = checked(serializers.RevisingSerializer, request.data)
        revision = steering.revert_revision(caller(request), self.get_object(), number, **values)
        return Response(serializers.RevisionSerializer(revision).data, status.HTTP_201_CREATED)

    @extend_schema(responses=serializers.AttemptSerializer(many=True))
    @action(detail=True)
    def attempts(self, request: Request, pk: int) -> Response:
        """Lists the run's attempts, with the newest first."""
        return self._page(self.get_object().attempts.all(), serializers.AttemptSerializer)

    @extend_schema(parameters=[serializers.LogQuerySerializer], responses=serializers.LogLineSerializer(many=True))
    @action(detail=True)
    def log(self, request: Request, pk: int) -> Response:
        """Lists the lines of the run's log, with the newest first."""
        after = checked(serializers.LogQuerySerializer, request.query_params)["after"]
        return self._page(self.get_object().log_lines.filter(id__gt=after), serializers.LogLineSerializer)

    @extend_schema(responses=serializers.NoticeSerializer(many=True))
    @action(detail=True)
    def notices(self, request: Request, pk: int) -> Response:
        """Lists the run's notices, with the newest first."""
        return self._page(self.get_object().notices.all(), serializers.NoticeSerializer)

    @extend_schema(request=serializers.NoticeSerializer, responses={201: serializers.NoticeSerializer})
    @notices.mapping.post
    def post_notice(self, request: Request, pk: int) -> Response:
        """Pins a few words to the run's present step. Public links show them."""
        text = checked(serializers.NoticeSerializer, request.data)["text"]
        notice = presentation.post_notice(caller(request), self.get_object(), text)
        return Response(serializers.NoticeSerializer(notice).data, status.HTTP_201_CREATED)

    @action(detail=True, methods=["delete"], url_path="notices/<int:notice_id>")
    def remove_notice(self, request: Request, pk: int, notice_id: int) -> Response:
        """Removes one of the run's notices."""
        presentation.remove_notice(caller(request), get_object_or_404(self.get_object().notices, pk=notice_id))
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(responses=serializers.CheckpointSerializer(many=True))
    @action(detail=True)
    def checkpoints(self, request: Request, pk: int) -> Response:
        """Lists the run's checkpoints, with the newest first."""
        return self._page(self.get_object().checkpoints.all(), serializers.CheckpointSerializer)

    @extend_schema(request=serializers.PinSerializer, responses=serializers.CheckpointSerializer)
    @action(detail=True, methods=["patch"], url_path="checkpoints/<int:step>")
    def pin(self, request: Request, pk: int, step: int) -> Response:
        """Pins a checkpoint, so that retention leaves it alone, or unpins it."""
        pinned = checked(serializers.PinSerializer, request.data)["pinned"]
        checkpoint = checkpoints.pin_checkpoint(caller(request), self.get_object(), step, pinned)
        return Response(serializers.CheckpointSerializer(checkpoint).data)

    @extend_schema(responses={204: None})
    @pin.mapping.delete
    def delete_checkpoint(self, request: Request, pk: int, step: int) -> Response:
        """Deletes a checkpoint, unless it is pinned or the run is to go on from it."""
        checkpoints.delete_checkpoint(caller(request), self.get_object(), step)
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=serializers.RollbackSerializer)
    @action(detail=True, methods=["post"])
    def rollback(self, request: Request, pk: int) -> Response:
        """Trains again from a checkpoint, under today's rules. Later checkpoints are removed."""
        values = checked(serializers.RollbackSerializer, request.data)
        return Response(RunSerializer(checkpoints.roll_back(caller(request), self.get_object(), **values)).data)

    @extend_schema(responses={(200, "application/zip"): OpenApiTypes.BINARY})
    @action(detail=True, url_path="checkpoints/<int:step>/download")
    def download(self, request: Request, pk: int, step: int) -> StreamingHttpResponse:
        """Downloads a checkpoint's model, as a zip of one folder that `transformers` loads."""
        return model_archive(get_object_or_404(self.get_object().checkpoints, step=step))

    def _steer(self, service: Callable[..., Run]) -> Response:
        run = service(caller(self.request), self.get_object(), **checked(ReasonSerializer, self.request.data))
        return Response(RunSerializer(run).data)

    def _page(self, rows: QuerySet[Any], serializer: type[Serializer[Any]]) -> Response:
        return self.get_paginated_response(serializer(self.paginate_queryset(rows), many=True).data)
