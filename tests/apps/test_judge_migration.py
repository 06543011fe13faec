"""A judge that was stored before judges had request settings still works."""

import pytest
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from apps.infrastructure.services import endpoints


@pytest.mark.django_db
def test_an_older_judge_keeps_its_key_and_gains_no_settings():
    loader = MigrationLoader(connection)
    migration = loader.get_migration("infrastructure", "0004_judge_requests")
    before = loader.project_state(("infrastructure", "0003_clusters"))
    with connection.schema_editor() as editor:
        migration.unapply(before.clone(), editor)
        older = before.apps.get_model("infrastructure", "Judge")
        older.objects.create(name="old", base_url="http://judge.invalid/v1", model="m", api_key="k")
        migration.apply(before.clone(), editor)
    judge = endpoints()["old"]
    assert (judge.api_key, judge.request_settings, judge.extra_headers, judge.context_tokens) == ("k", {}, {}, None)
    assert not judge.media_kinds
