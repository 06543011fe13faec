"""The REST routes of users, API tokens and the change log."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, permissions, serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts import selectors, services
from apps.accounts.authentication import caller
from apps.accounts.models import ApiToken, Change, Role, User
from apps.common.rest import checked


class UserSerializer(serializers.Serializer[User]):
    """An account."""

    id = serializers.IntegerField(read_only=True)
    username = serializers.CharField()
    role = serializers.ChoiceField(Role.choices)
    password = serializers.CharField(write_only=True, trim_whitespace=False)
    is_active = serializers.BooleanField(read_only=True)
    may_upload_code = serializers.BooleanField(read_only=True)
    last_login = serializers.DateTimeField(read_only=True, allow_null=True)


class UserChangeSerializer(serializers.Serializer[Any]):
    """Changes to an account."""

    role = serializers.ChoiceField(Role.choices, required=False)
    is_active = serializers.BooleanField(required=False, help_text="False stops the user's sessions and tokens.")
    password = serializers.CharField(required=False, trim_whitespace=False)
    may_upload_code = serializers.BooleanField(
        required=False, help_text="True lets an operator run any Python under the server's own account."
    )


class TokenSerializer(serializers.ModelSerializer[ApiToken]):
    """An API token, without its secret."""

    class Meta:
        model = ApiToken
        fields = ["id", "name", "created", "used"]


class IssuedTokenSerializer(TokenSerializer):
    """A new API token, with its secret."""

    token = serializers.CharField(read_only=True, help_text="Shown this once.")

    class Meta(TokenSerializer.Meta):
        fields = [*TokenSerializer.Meta.fields, "token"]


class ChangeSerializer(serializers.ModelSerializer[Change]):
    """An entry of the change log."""

    actor = serializers.CharField(allow_null=True)

    class Meta:
        model = Change
        fields = ["id", "actor", "action", "target", "created"]


class AdminList(mixins.ListModelMixin, viewsets.GenericViewSet[Any]):
    """A list that only admins may use."""

    def check_permissions(self, request: Request) -> None:
        services.require(caller(request), Role.ADMIN)


class UserViewSet(AdminList):
    """The accounts, which only admins may read and change."""

    queryset = User.objects.none()
    serializer_class = UserSerializer
    lookup_value_converter = "int"

    def get_queryset(self) -> QuerySet[User]:
        return selectors.visible_users(caller(self.request))

    def create(self, request: Request) -> Response:
        """Adds a user."""
        user = services.create_user(caller(request), **checked(UserSerializer, request.data))
        return Response(UserSerializer(user).data, status.HTTP_201_CREATED)

    @extend_schema(request=UserChangeSerializer)
    def partial_update(self, request: Request, pk: int) -> Response:
        """Changes a user, and keeps whatever is not given. The last admin cannot be demoted or disabled."""
        user = services.change_user(caller(request), self.get_object(), **checked(UserChangeSerializer, request.data))
        return Response(UserSerializer(user).data)

    def destroy(self, request: Request, pk: int) -> Response:
        """Removes a user. A user whom the history names can only be disabled."""
        services.remove_user(caller(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(responses=TokenSerializer(many=True))
    @action(detail=True)
    def tokens(self, request: Request, pk: int) -> Response:
        """Lists a user's API tokens."""
        page = self.paginate_queryset(self.get_object().tokens.all())
        return self.get_paginated_response(TokenSerializer(page, many=True).data)


class ChangeViewSet(AdminList):
    """The change log, for admins."""

    queryset = Change.objects.none()
    serializer_class = ChangeSerializer

    def get_queryset(self) -> QuerySet[Change]:
        return selectors.visible_changes(caller(self.request))


class TokenViewSet(mixins.ListModelMixin, mixins.DestroyModelMixin, viewsets.GenericViewSet[ApiToken]):
    """The caller's own API tokens. An admin may revoke anyone's."""

    queryset = ApiToken.objects.none()
    serializer_class = TokenSerializer
    permission_classes = [permissions.IsAuthenticated]
    lookup_value_converter = "int"

    def get_queryset(self) -> QuerySet[ApiToken]:
        user = caller(self.request)
        tokens = selectors.visible_tokens(user)
        return tokens if self.action == "destroy" else tokens.filter(user=user)

    @extend_schema(responses={201: IssuedTokenSerializer})
    def create(self, request: Request) -> Response:
        """Makes an API token for the caller. Its secret is in this reply, and is never shown again."""
        token, secret = services.create_token(caller(request), **checked(TokenSerializer, request.data))
        return Response({**TokenSerializer(token).data, "token": secret}, status.HTTP_201_CREATED)

    def perform_destroy(self, instance: ApiToken) -> None:
        services.revoke_token(caller(self.request), instance)
