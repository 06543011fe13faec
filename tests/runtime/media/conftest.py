from functools import cache

import pytest

from tests.support.media import make_media_model


@pytest.fixture(scope="session")
def media_model(tmp_path_factory):
    """Gives the folder of a family's small model."""
    return cache(lambda family: make_media_model(family, tmp_path_factory.mktemp("media")))
