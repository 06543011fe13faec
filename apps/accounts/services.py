import hashlib
import secrets
from datetime import timedelta

from django.contrib.auth.password_validation import validate_password
from django.core import signing
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction

from apps.accounts.models import ApiToken, Change, Role, User
from apps.names import clean_name
from runtime.errors import InputError

SIGN_IN_LINK_LIFE = timedelta(hours=24)
SIGN_IN_SALT = "sign-in link"


def require(actor: User, role: Role) -> None:
    if not actor.has_role(role):
        raise PermissionDenied(f"This needs the {role} role, and {actor.username} has the {actor.role} role.")


def record_change(actor: User | None, action: str, target: object) -> None:
    Change.objects.create(actor=actor, action=action, target=str(target))


def local_admin() -> User:
    """The account of whoever can reach the server's files. It has no password; links and tokens sign it in."""
    return User.objects.get_or_create(username="admin", defaults={"role": Role.ADMIN, "password": "!"})[0]


@transaction.atomic
def create_user(actor: User, username: str, password: str, role: str) -> User:
    require(actor, Role.ADMIN)
    user = User(username=username, role=role)
    user.set_password(password)
    try:
        user.full_clean()
        validate_password(password, user)
    except ValidationError as error:
        raise InputError(" ".join(error.messages)) from None
    user.save()
    record_change(actor, f"added the {role}", user)
    return user


def new_secret(prefix: str) -> tuple[str, str]:
    """A secret and its digest."""
    secret = f"{prefix}_{secrets.token_urlsafe(32)}"
    return secret, digest_of(secret)


def digest_of(secret: str) -> str:
    # The secrets are long and random, so a fast hash is enough.
    return hashlib.sha256(secret.encode()).hexdigest()


@transaction.atomic
def create_token(user: User, name: str) -> tuple[ApiToken, str]:
    secret, digest = new_secret("rh")
    token = ApiToken.objects.create(user=user, name=clean_name(name, "token"), digest=digest)
    record_change(user, "made the token", token.name)
    return token, secret


@transaction.atomic
def replace_token(user: User, name: str) -> str:
    user.tokens.filter(name=name).delete()
    return create_token(user, name)[1]


@transaction.atomic
def revoke_token(actor: User, token: ApiToken) -> None:
    if token.user != actor:
        require(actor, Role.ADMIN)
    record_change(actor, "revoked the token", token)
    token.delete()


def user_for_token(secret: str) -> User | None:
    return User.objects.filter(tokens__digest=digest_of(secret), is_active=True).first()


def sign_in_path(user: User) -> str:
    return f"/sign-in/?key={signing.dumps(user.pk, salt=SIGN_IN_SALT)}"


def user_for_sign_in_key(key: str) -> User | None:
    try:
        user_id = signing.loads(key, salt=SIGN_IN_SALT, max_age=SIGN_IN_LINK_LIFE)
    except signing.BadSignature:
        return None
    return User.objects.filter(pk=user_id, is_active=True).first()
