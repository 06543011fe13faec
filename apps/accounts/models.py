"""The tables of users, API tokens and the change log."""

from django.contrib.auth.models import AbstractUser
from django.db import models


class Role(models.TextChoices):
    """What a user may do. Each role may do all that the one before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"


class User(AbstractUser):
    """An account, with its role."""

    role = models.CharField(choices=Role, default=Role.VIEWER)
    may_upload_code = models.BooleanField(
        default=False, db_default=False, help_text="As an operator, they may send Python for the server to run."
    )

    def has_role(self, role: Role) -> bool:
        """Returns whether the account is enabled and has this role or a higher one."""
        return self.is_active and Role.values.index(self.role) >= Role.values.index(role)


class ApiToken(models.Model):
    """A secret with which a program acts as a user."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField()
    # The token itself is shown once and never stored.
    digest = models.CharField(unique=True)
    created = models.DateTimeField(auto_now_add=True)
    used = models.DateTimeField(null=True, editable=False, help_text="When it was last used, to within a minute.")

    def __str__(self) -> str:
        return f"{self.user}: {self.name}"


class Change(models.Model):
    """An entry of the change log, which records who did what, and when."""

    actor = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    action = models.CharField()
    target = models.CharField()
    created = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"{self.actor} {self.action} {self.target}"
