from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, permissions, serializers, status, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts import services
from apps.accounts.authentication import caller
from apps.accounts.models import ApiToken, Change, Role, User
from apps.rest import checked


class UserSerializer(serializers.Serializer[User]):
    id = serializers.IntegerField(read_only=True)
    username = serializers.CharField()
    role = serializers.ChoiceField(Role.choices)
    password = serializers.CharField(write_only=True, trim_whitespace=False)


class TokenSerializer(serializers.ModelSerializer[ApiToken]):
    class Meta:
        model = ApiToken
        fields = ["id", "name", "created"]


class IssuedTokenSerializer(TokenSerializer):
    token = serializers.CharField(read_only=True, help_text="Shown this once.")

    class Meta(TokenSerializer.Meta):
        fields = [*TokenSerializer.Meta.fields, "token"]


class ChangeSerializer(serializers.ModelSerializer[Change]):
    actor = serializers.CharField(allow_null=True)

    class Meta:
        model = Change
        fields = ["id", "actor", "action", "target", "created"]


class AdminList(mixins.ListModelMixin, viewsets.GenericViewSet[Any]):
    def check_permissions(self, request: Request) -> None:
        services.require(caller(request), Role.ADMIN)


class UserViewSet(AdminList):
    """For admins."""

    queryset = User.objects.all()
    serializer_class = UserSerializer

    def create(self, request: Request) -> Response:
        user = services.create_user(caller(request), **checked(UserSerializer, request.data))
        return Response(UserSerializer(user).data, status.HTTP_201_CREATED)


class ChangeViewSet(AdminList):
    """The change log, for admins."""

    queryset = Change.objects.select_related("actor")
    serializer_class = ChangeSerializer


class TokenViewSet(mixins.ListModelMixin, mixins.DestroyModelMixin, viewsets.GenericViewSet[ApiToken]):
    """The caller's own API tokens."""

    queryset = ApiToken.objects.none()
    serializer_class = TokenSerializer
    permission_classes = [permissions.IsAuthenticated]
    lookup_value_converter = "int"

    def get_queryset(self) -> QuerySet[ApiToken]:
        return caller(self.request).tokens.all()

    @extend_schema(responses={201: IssuedTokenSerializer})
    def create(self, request: Request) -> Response:
        token, secret = services.create_token(caller(request), **checked(TokenSerializer, request.data))
        return Response({**TokenSerializer(token).data, "token": secret}, status.HTTP_201_CREATED)

    def perform_destroy(self, instance: ApiToken) -> None:
        services.revoke_token(caller(self.request), instance)
