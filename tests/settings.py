"""The product's settings, kept away from the user's own state. conftest.py supplies the database."""

import os
import tempfile
from unittest import mock

_unused_home = {"ROLLHOUSE_HOME": f"{tempfile.gettempdir()}/rollhouse-unused", "ROLLHOUSE_SECRET_KEY": "for tests only"}
_outside = {name: value for name, value in os.environ.items() if not name.startswith(("ROLLHOUSE_", "DATABASE_URL"))}
with mock.patch.dict(os.environ, _outside | _unused_home, clear=True):
    from controlplane.settings import *  # noqa: F403

# Quick tests call tasks themselves; tests/e2e uses the real queue.
BROKER_URL = "memory://"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# Django's live test server insists on one.
STATIC_URL = "/unused/"
