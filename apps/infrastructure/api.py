from rest_framework import mixins, serializers, status, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.authentication import caller
from apps.accounts.models import Role
from apps.accounts.services import require
from apps.infrastructure.models import Judge
from apps.infrastructure.services import register_judge
from apps.rest import checked


class JudgeSerializer(serializers.Serializer[Judge]):
    name = serializers.CharField()
    base_url = serializers.CharField()
    model = serializers.CharField()
    api_key = serializers.CharField(write_only=True, default="", allow_blank=True)


class JudgeViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Judge]):
    queryset = Judge.objects.all()
    serializer_class = JudgeSerializer

    def create(self, request: Request) -> Response:
        """For admins. A name that exists is replaced."""
        require(caller(request), Role.ADMIN)
        judge = register_judge(caller(request), **checked(JudgeSerializer, request.data))
        return Response(JudgeSerializer(judge).data, status.HTTP_201_CREATED)
