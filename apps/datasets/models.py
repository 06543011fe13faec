"""The tables of uploaded files and dataset versions."""

from django.conf import settings
from django.db import models

from apps.accounts.models import User
from apps.common.removable import Removable
from runtime.media.store import MediaStore
from runtime.tasks.stored_files import StoredFiles


class Upload(models.Model):
    """A file exactly as it was sent. Several versions can be made from one, with other columns or another split."""

    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    file_name = models.CharField()
    size = models.BigIntegerField()
    sha256 = models.CharField()
    columns = models.JSONField(default=list)
    created = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.file_name

    @property
    def folder_url(self) -> str:
        return f"{settings.ARTIFACTS_URL}/uploads/{self.pk}"

    @property
    def url(self) -> str:
        return f"{self.folder_url}/original"


class Dataset(Removable):
    """One version of a named dataset. Once ready, it never changes."""

    class Status(models.TextChoices):
        """The state of a version's import."""

        IMPORTING = "importing"
        READY = "ready"
        FAILED = "failed"

    name = models.CharField()
    # Given when it is ready, so that a failed import leaves no gap.
    version = models.PositiveIntegerField(null=True)
    # The highest version of this name that was deleted for good. A spec that names it must not get other tasks.
    last_deleted_version = models.PositiveIntegerField(db_default=0)
    status = models.CharField(choices=Status, default=Status.IMPORTING)
    error = models.TextField(blank=True)
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    upload = models.ForeignKey(
        Upload, models.PROTECT, null=True, related_name="datasets", help_text="Null if a job made its tasks."
    )
    # No foreign key, since jobs belong to an app above this one, and the version outlasts its job.
    job = models.PositiveBigIntegerField(null=True, help_text="The id of the job that made or cleaned its tasks.")
    recommended = models.JSONField(
        db_default={}, default=dict, help_text="The settings that a source of it gets where it gives none."
    )
    files_size = models.BigIntegerField(null=True, help_text="The bytes of its tasks' files. Null if it carries none.")
    columns = models.JSONField()
    reading = models.JSONField(default=dict, help_text="The sheet, encoding and so on, where they were chosen.")
    remarks = models.JSONField(default=list, help_text="What the import guessed, or passed over.")
    held_out = models.FloatField()
    train_tasks = models.PositiveIntegerField(default=0)
    held_out_tasks = models.PositiveIntegerField(default=0)
    parent = models.ForeignKey(
        "self", models.PROTECT, null=True, related_name="children", help_text="The version that it is an edit of."
    )
    note = models.TextField(blank=True, help_text="What that edit was.")
    # Until they are made. JSON as text, since jsonb refuses some characters that a task may hold.
    edits = models.TextField(blank=True)
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["name", "version"], name="one_dataset_per_version")]

    def __str__(self) -> str:
        return f"{self.name} v{self.version}" if self.version else self.name

    @property
    def url(self) -> str:
        return f"{settings.ARTIFACTS_URL}/datasets/{self.pk}"

    @property
    def media(self) -> MediaStore:
        """The images and audio of its tasks."""
        return MediaStore.under(self.url)

    @property
    def files(self) -> StoredFiles:
        """The files that its tasks name, if `files_size` says that it carries any."""
        return StoredFiles(self.url)
