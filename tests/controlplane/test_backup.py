"""Backups, in this process. tests/e2e/test_install.py takes a real run through the commands."""

import json
import zipfile
from contextlib import contextmanager
from uuid import uuid4

import pytest
from django.apps import apps
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor

from apps.accounts.models import ApiToken, User
from apps.accounts.services import create_token
from apps.infrastructure.models import Judge
from apps.infrastructure.services import endpoints, register_judge
from apps.ingest.services import ingest_events
from apps.runs.services.attempts import claim_next_run
from controlplane.backup import files, tables
from controlplane.backup.archive import restore_backup, write_backup
from controlplane.backup.manifest import Manifest
from runtime.errors import InputError
from runtime.media.item import Media
from runtime.storage import artifacts
from tests.support.helpers import metrics, numbered

pytestmark = [pytest.mark.slow, pytest.mark.django_db(transaction=True)]


def everything():
    # As text, since a metric's last value may be NaN, which does not equal itself.
    models = apps.get_models(include_auto_created=True)
    rows = {model: repr(list(model.objects.order_by("pk").values())) for model in models}
    return rows, {folder: artifacts.file_sizes(url) for folder, url in files.roots().items()}


@pytest.fixture
def new_server(settings, tmp_path):
    """An empty home, an empty store that is not a folder, and a schema with no tables."""

    @contextmanager
    def move():
        settings.HOME, settings.ARTIFACTS_URL = tmp_path / "new", f"memory://{uuid4().hex}"
        settings.HOME.mkdir()
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("CREATE SCHEMA fresh; SET LOCAL search_path = fresh")
            yield
            transaction.set_rollback(True)

    return move


def rewritten(backup, name, edit):
    changed = backup.with_name("changed.zip")
    with zipfile.ZipFile(backup) as source, zipfile.ZipFile(changed, "w") as target:
        for member in source.namelist():
            target.writestr(*(edit(source.read(member)) if member == name else (member, source.read(member))))
    return changed


def restore(file):
    restore_backup(file, Manifest.of(file))


def test_all_comes_back_or_nothing_does(run, settings, tmp_path, new_server):
    claim_next_run()
    ingest_events(run.pk, 1, numbered(metrics(1, x="NaN"), {"kind": "log", "text": "a\tb\\N\n\\.\né"}))
    deleted = create_token(run.owner, "gone")[0].pk
    ApiToken.objects.all().delete()
    for url in (f"{run.checkpoints_url}/a[1]*", f"{run.steps_url}/b", f"{settings.HOME}/runs/1/attempt-1/events.jsonl"):
        artifacts.write_atomically(url, b"the content")
    run.archive.media.put(Media(f"{'0' * 32}.png", b"a picture"))
    before, backup = everything(), tmp_path / "backup.zip"
    artifacts.write_atomically(f"{settings.HOME}/runs/1/attempt-1/pid", b"1 1")
    with pytest.raises(InputError, match="--live"):
        write_backup(backup)
    assert not list(tmp_path.glob("backup*"))
    write_backup(backup, allow_live=True)
    assert backup.stat().st_mode & 0o777 == 0o600
    with pytest.raises(InputError, match="exists"):
        write_backup(backup, allow_live=True)
    with pytest.raises(InputError, match="overwrites nothing"):
        restore(backup)

    def described(**changes):
        return rewritten(backup, "backup.json", lambda text: ("backup.json", json.dumps(json.loads(text) | changes)))

    def with_bytes(edit):
        (changed := tmp_path / "changed.zip").write_bytes(edit(backup.read_bytes()))
        return changed

    log = "runs/1/attempt-1/events.jsonl"
    refusals = [
        (lambda: described(format=2), "newer Rollhouse"),
        (lambda: described(migrations=[["runs", "9999_later"]]), "newer Rollhouse"),
        (lambda: with_bytes(lambda whole: whole[:-100]), "not a whole"),
        (lambda: with_bytes(lambda whole: b"the c0ntent".join(whole.rsplit(b"the content", 1))), "CRC"),
        (lambda: rewritten(backup, log, lambda content: ("runs/../outside", content)), "leads out"),
    ]
    with new_server():
        for make, problem in refusals:
            with pytest.raises(InputError, match=problem):
                restore(make())
            left = [name for url in (str(settings.HOME), settings.ARTIFACTS_URL) for name in artifacts.file_sizes(url)]
            assert (tables.own_tables(), left) == ([], [])
        artifacts.write_atomically(f"{settings.ARTIFACTS_URL}/theirs", b"")
        with pytest.raises(InputError, match="theirs exists"):
            restore(backup)
        artifacts.remove(f"{settings.ARTIFACTS_URL}/theirs")
        restore(backup)
        assert everything() == before
        assert (settings.HOME / "secret_key").read_text() == settings.SECRET_KEY
        assert create_token(run.owner, "next")[0].pk == deleted + 1
        with zipfile.ZipFile(tmp_path / "again.zip", "w") as again:
            files.dump_files(again)
            assert sorted(map(again.read, again.namelist())) == [b"a picture", *[b"the content"] * 3]


def test_a_backup_of_an_earlier_schema_is_restored_and_then_migrated(operator, tmp_path, new_server):
    create_token(operator, "old")
    Judge.objects.create(name="old", api_key="plain then")
    MigrationExecutor(connection).migrate([("accounts", "0001_initial"), ("infrastructure", "0003_clusters")])
    try:
        write_backup(tmp_path / "old.zip")
    finally:
        migrate_to_the_end()
    with new_server():
        restore(tmp_path / "old.zip")
        migrate_to_the_end()
        assert User.objects.get().tokens.get().used is None
        assert Judge.objects.get().api_key == "plain then"
        assert not Judge.objects.extra(where=["api_key = 'plain then'"]).exists()


def test_secrets_come_back_under_any_key_and_a_backup_counts_those_that_it_cannot_open(
    make_user, settings, tmp_path, new_server
):
    admin = make_user("admin")
    register_judge(admin, "old", "http://judge.invalid/v1", "m", "first")
    earlier, settings.SECRET_KEY = settings.SECRET_KEY, "the second key"
    register_judge(admin, "new", "http://judge.invalid/v1", "m", "second")
    assert write_backup(tmp_path / "lacking.zip").unreadable_secrets == 1
    settings.HOME.mkdir(exist_ok=True)
    (settings.HOME / "old_secret_keys").write_text(earlier)
    assert write_backup(tmp_path / "whole.zip").unreadable_secrets == 0
    settings.SECRET_KEY = "the new server's own key"
    with new_server():
        restore(tmp_path / "whole.zip")
        assert {name: judge.api_key for name, judge in endpoints().items()} == {"old": "first", "new": "second"}


def migrate_to_the_end():
    executor = MigrationExecutor(connection)
    executor.migrate(executor.loader.graph.leaf_nodes())
