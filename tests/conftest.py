import os
import shutil
from pathlib import Path
from tempfile import mkdtemp

import pytest

# Before any library reads it. Tests talk only to servers that they started.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["WANDB_ERROR_REPORTING"] = "false"
# Tiny models gain nothing from more, and would fight the browser for the cores.
os.environ["ROLLHOUSE_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def django_db_modify_db_settings():
    import dj_database_url
    from django.conf import settings

    import controlplane.celery  # noqa: F401
    from controlplane.local.postgres import PrivatePostgres

    folder = Path(mkdtemp(prefix="rollhouse-test-"))
    postgres = PrivatePostgres(folder)
    postgres.start()
    settings.DATABASES["default"]["HOST"] = dj_database_url.parse(postgres.url)["HOST"]
    yield
    postgres.stop()
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def private_home(request, tmp_path, monkeypatch):
    home = tmp_path / "home"
    # The tests of the engines also run on GPU machines that have no Django.
    if request.config.pluginmanager.has_plugin("django"):
        settings = request.getfixturevalue("settings")
        settings.HOME = home
        settings.ARTIFACTS_URL = str(home / "artifacts")
        from django.core.cache import caches

        # Or one test's wrong passwords would lock out the next.
        caches["rates"].clear()
        caches["default"].clear()
    monkeypatch.setenv("ROLLHOUSE_HOME", str(home))
    for name in ("DATABASE_URL", "ROLLHOUSE_URL", "ROLLHOUSE_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def tiny_moe(tmp_path_factory):
    from runtime.demo.tiny_moe import make_tiny_moe

    folder = tmp_path_factory.mktemp("models") / "tiny-moe"
    make_tiny_moe(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_agent(tmp_path_factory):
    """Under the name that it has in a home's `models` folder."""
    from runtime.demo.tiny_agent import make_tiny_agent
    from runtime.models.hub import BUILT_IN

    folder = tmp_path_factory.mktemp("models") / BUILT_IN["builtin:tiny-agent"][0]
    make_tiny_agent(folder)
    return folder


@pytest.fixture
def make_user(db):
    from apps.accounts.models import User

    return lambda role, name=None: User.objects.create_user(name or f"the-{role}", password="a long phrase", role=role)


@pytest.fixture
def operator(make_user):
    return make_user("operator")


@pytest.fixture
def api_as():
    """A REST client with a user's token, or with the token given."""
    from rest_framework.test import APIClient

    from apps.accounts.services import create_token

    def connect(who):
        token = who if isinstance(who, str) else create_token(who, "test")[1]
        client = APIClient(headers={"Authorization": f"Bearer {token}"})
        client.default_format = "json"
        return client

    return connect


@pytest.fixture
def api(api_as, operator):
    return api_as(operator)


@pytest.fixture
def run(operator):
    from apps.runs.services.creation import start_run
    from runtime.spec import load_preset

    return start_run(operator, "a run", load_preset("smoke"))
