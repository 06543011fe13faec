"""An external run, and short ways to log to it and read it."""

import json

import pytest


@pytest.fixture
def url(api):
    return f"/api/v1/runs/{api.post('/api/v1/runs/', {'name': 'theirs', 'external': True}).json()['id']}/"


@pytest.fixture
def post(api, url):
    def send(events, attempt=1):
        response = api.post(
            f"{url}events/", json.dumps({"attempt": attempt, "events": events}), content_type="application/json"
        )
        assert response.status_code == 200, response.content
        return response.json()

    return send


@pytest.fixture
def series(api, url):
    return lambda tag="x", **query: api.get(f"{url}series/", {"tag": tag, **query}).json()["series"][tag]
