"""Checks roles, keeps the change log, and manages users, API tokens and sign-in links."""

import hashlib
import secrets
from datetime import timedelta

from django.core import signing
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import ProtectedError
from django.utils import timezone

from apps.accounts.models import ApiToken, Change, Role, User
from apps.accounts.passwords import guessing, set_password
from apps.common.background import take_turn
from apps.common.errors import Conflict
from apps.common.names import clean_name
from runtime.errors import InputError

LOCAL_ADMIN = "admin"
SIGN_IN_LINK_LIFE = timedelta(hours=24)
SIGN_IN_SALT = "sign-in link"


def require(actor: User, role: Role) -> None:
    """Raises PermissionDenied unless the actor has this role or a higher one."""
    if not actor.has_role(role):
        raise PermissionDenied(f"This needs the {role} role, and {actor.username} has the {actor.role} role.")


def record_change(actor: User | None, action: str, target: object) -> None:
    """Adds an entry to the change log. With no actor, the server itself made the change."""
    Change.objects.create(actor=actor, action=action, target=str(target))


def local_admin() -> User:
    """Returns the account of whoever can reach the server's files, and makes it on first use.

    It has no password: links and tokens sign it in.
    """
    return User.objects.get_or_create(username=LOCAL_ADMIN, defaults={"role": Role.ADMIN, "password": "!"})[0]


@transaction.atomic
def create_user(actor: User, username: str, password: str, role: str) -> User:
    """Adds a user. Only an admin may."""
    require(actor, Role.ADMIN)
    take_turn("change users")
    if twin := User.objects.filter(username__iexact=User.normalize_username(username)).first():
        raise InputError(f"A user named {twin} already exists. Choose a name that differs by more than its capitals.")
    user = User(username=username, role=role)
    set_password(user, password)
    try:
        user.full_clean()
    except ValidationError as error:
        raise InputError(" ".join(error.messages)) from None
    user.save()
    record_change(actor, f"added the {role}", user)
    return user


@transaction.atomic
def change_user(
    actor: User,
    user: User,
    role: str | None = None,
    is_active: bool | None = None,
    password: str | None = None,
    may_upload_code: bool | None = None,
) -> User:
    """Changes a user, and keeps whatever is not given.

    A new password ends the user's sessions, and leaves their tokens.
    """
    user = _lock(actor, user)
    if role not in (None, *Role.values):
        raise InputError(f"A role is one of {', '.join(Role.values)}.")
    if role not in (None, Role.ADMIN) or is_active is False:
        _check_dispensable(user)
    if role and role != user.role:
        user.role = role
        record_change(actor, f"gave the {role} role to", user)
    if is_active is not None and is_active != user.is_active:
        user.is_active = is_active
        record_change(actor, "enabled" if is_active else "disabled", user)
    if may_upload_code is not None and may_upload_code != user.may_upload_code:
        user.may_upload_code = may_upload_code
        action = "gave the right to upload code to" if may_upload_code else "took the right to upload code from"
        record_change(actor, action, user)
    if password is not None:
        set_password(user, password)
        record_change(actor, "reset the password of", user)
    user.save()
    return user


@transaction.atomic
def remove_user(actor: User, user: User) -> None:
    """Removes a user. Raises Conflict if the history names them, or if the server needs them as an admin."""
    user = _lock(actor, user)
    _check_dispensable(user)
    record_change(actor, "removed the user", user)
    try:
        user.delete()
    except ProtectedError:
        raise Conflict(f"The history names {user}, so the account must stay. Disable it instead.") from None


def change_own_password(user: User, old: str, new: str) -> None:
    """Changes the user's password if `old` is right, or if they have none."""
    with guessing(user.username):
        if user.has_usable_password() and not user.check_password(old):
            raise InputError("That is not your present password.")
    set_password(user, new)
    user.save(update_fields=["password"])
    record_change(user, "changed the password of", user)


def _lock(actor: User, user: User) -> User:
    require(actor, Role.ADMIN)
    take_turn("change users")  # Otherwise two admins could demote each other at once.
    return User.objects.get(pk=user.pk)


def _check_dispensable(user: User) -> None:
    if user.username == LOCAL_ADMIN and user.has_role(Role.ADMIN):
        raise Conflict(f"`rollhouse up`, `link` and `token` act as {user}, so it must stay an enabled admin.")
    if user.has_role(Role.ADMIN) and User.objects.filter(role=Role.ADMIN, is_active=True).count() == 1:
        raise Conflict(f"{user} is the last admin. Make another one first.")


def new_secret(prefix: str) -> tuple[str, str]:
    """Returns a new random secret that starts with `prefix`, and its digest."""
    secret = f"{prefix}_{secrets.token_urlsafe(32)}"
    return secret, digest_of(secret)


def digest_of(secret: str) -> str:
    """Returns the hash that is stored in place of a secret."""
    # The secrets are long and random, so a fast hash is enough.
    return hashlib.sha256(secret.encode()).hexdigest()


@transaction.atomic
def create_token(user: User, name: str) -> tuple[ApiToken, str]:
    """Makes an API token, and returns it with its secret."""
    secret, digest = new_secret("rh")
    token = ApiToken.objects.create(user=user, name=clean_name(name, "token"), digest=digest)
    record_change(user, "made the token", token.name)
    return token, secret


@transaction.atomic
def replace_token(user: User, name: str) -> str:
    """Makes an API token in place of the user's others of that name, and returns its secret."""
    user.tokens.filter(name=name).delete()
    return create_token(user, name)[1]


@transaction.atomic
def revoke_token(actor: User, token: ApiToken) -> None:
    """Deletes an API token. Only an admin may revoke another user's."""
    if token.user != actor:
        require(actor, Role.ADMIN)
    record_change(actor, "revoked the token", token)
    token.delete()


def user_for_token(secret: str) -> User | None:
    """Returns the enabled user whose token this is, if there is one, and notes that the token was used."""
    token = ApiToken.objects.filter(digest=digest_of(secret), user__is_active=True).select_related("user").first()
    if token is None:
        return None
    if token.used is None or timezone.now() - token.used > timedelta(minutes=1):
        ApiToken.objects.filter(pk=token.pk).update(used=timezone.now())
    return token.user


def sign_in_path(user: User) -> str:
    """Returns the path of a link that signs the user in, for the next 24 hours."""
    return f"/sign-in/?key={signing.dumps(user.pk, salt=SIGN_IN_SALT)}"


def stored_spelling(username: str) -> str:
    """Returns the name of the account that `username` means, whatever its capitals.

    Older accounts may differ by their capitals alone. Each of those must be spelt exactly.
    """
    alike = User.objects.filter(username__iexact=username).values_list("username", flat=True)
    return alike[0] if len(alike) == 1 else username


def user_for_sign_in_key(key: str) -> User | None:
    """Returns the enabled user whom a link's key signs in, or None if it is forged or has expired."""
    try:
        user_id = signing.loads(key, salt=SIGN_IN_SALT, max_age=SIGN_IN_LINK_LIFE)
    except signing.BadSignature:
        return None
    return User.objects.filter(pk=user_id, is_active=True).first()
