"""No request gets a 5xx. Everything runs in this process, behind `sealed`. For a longer run:

FUZZ_EXAMPLES=100 pytest tests/access/test_fuzz.py --timeout 0
"""

import json
import os
import traceback

import pytest
import requests
import schemathesis
from django.test import Client
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from apps.accounts.services import create_token
from tests.access.conftest import undone
from tests.support.helpers import body_of, metrics, numbered

pytestmark = pytest.mark.slow
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
# What JSON can carry, and Postgres, Python or a float may not.
AWKWARD = ["\0", "\ud800", 10**400, None, [{}]]
MORE_AWKWARD = ["", "x" * 5000, "../..", -1, 2**31, 2**63, 1e308, True, {}, {"\0": {"\ud800": 1}}]
SPEC = {"model": "builtin:tiny-moe", "steps": 2, "sources": [{"name": "s", "data": {"builtin": "tiny-sums"}}]}
RULE = {"kind": "regex", "pattern": "a"}
# The schema says only that these hold an object, so bodies made from it seldom get far.
GOOD_BODIES = {
    "POST runs/": {"name": "n", "spec": SPEC, "overrides": {"sources.0.harness.system_prompt": "Hi"}},
    "PATCH runs/{run}/": {"rates": {"training": 1, "currency": "EUR"}, "pins": ["x"], "labels": ["a"], "notes": "n"},
    "POST runs/{run}/revisions/": {
        "changes": {"lr": 0.2, "source_weights": {"sums": 2}, "quarantined": {"sums": ["1"]}}
    },
    "POST runs/{run}/penalties/": {"name": "new", "rule": RULE, "strategy": {"action": "signed"}, "sources": ["sums"]},
    "POST runs/{run}/evaluations/": {"step": 1, "options": {"name": "e", "max_tasks": 1}},
    "POST runs/{run}/shares/": {"title": "t", "aliases": {"sums": "A"}, "runs": [], "expires": "2999-01-01T00:00Z"},
    "PUT runs/{run}/hack-audits/schedule/": {"every": 5},
    "POST runs/{external}/events/": {"attempt": 1, "events": numbered(metrics(1, x=1))},
    "POST jobs/{job}/questions/": {"messages": [{"role": "user", "content": "Hi"}]},
    "POST harnesses/": {"name": "h", "config": {"system_prompt": "Hi", "max_turns": 2, "tools": ["calc"]}},
    "POST rules/": {"name": "r", "config": RULE},
    "POST judges/": {"name": "j", "base_url": "http://judge.invalid/v1", "model": "m", "retries": 1, "input_price": 1},
}


class Server:
    def __init__(self, world):
        self.world, self.statuses, self.failures = world, [], {}
        self._tokens = {user: create_token(user, "fuzz")[1] for user in (world.admin, world.operator)}

    def send(self, method, url, body, content_type):
        # Only its creator may log to an external run.
        token = self._tokens[self.world.operator if url.endswith("/events/") else self.world.admin]
        client = Client(headers={"Authorization": f"Bearer {token}"})
        try:
            with undone():
                body_of(reply := client.generic(method, url, body or b"", content_type or ""))
            assert reply.status_code < 500
        except Exception as error:
            ours = [
                frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename
            ]
            place = f"{type(error).__name__} at {ours[-1].filename}:{ours[-1].lineno}"
            self.failures.setdefault(place, f"{error!s:.150} from {method} {url:.200} {body!r:.400}")
            return 500
        self.statuses.append(reply.status_code)
        return reply.status_code

    def check(self):
        print(f"{len(self.statuses):,} requests, of which {sum(s < 300 for s in self.statuses):,} succeeded.")
        if self.failures:
            pytest.fail("\n".join(f"{place}: {what!a}" for place, what in self.failures.items()), pytrace=False)


@pytest.fixture
def server(world, settings):
    settings.REQUESTS_PER_MINUTE = 10**9
    return Server(world)


def real_ids(path, world):
    """With ids drawn at random, nearly every answer would be 404."""
    ids, parts = world.ids | ({"runs": world.external.pk} if path.endswith("/events/") else {}), path.split("/")
    return {part[1:-1]: ids.get(parts[n - 1], 1) for n, part in enumerate(parts) if part.startswith("{")}


def test_schemathesis_finds_no_server_error(server, world, client):
    document = client.get("/api/v1/schema/").json()
    if not EXAMPLES:
        # Preparing to make whole specs takes most of a minute.
        document["components"]["schemas"]["RunSpec"] = {"type": "object"}
    operations = [result.ok() for result in schemathesis.openapi.from_dict(document).get_all_operations()]
    for operation in operations:
        ids, modes = real_ids(operation.path, world), schemathesis.GenerationMode
        cases = [operation.as_strategy(modes.POSITIVE, path_parameters=ids)]
        if operation.body or operation.query:
            cases.append(operation.as_strategy(modes.NEGATIVE, path_parameters=ids))
        if EXAMPLES:
            cases.append(operation.as_strategy(modes.POSITIVE))

        @seed(0)
        @settings(
            max_examples=EXAMPLES or 4,
            phases=[Phase.generate],
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of(cases))
        def send(case):
            parts = case.as_transport_kwargs(base_url="http://testserver")
            given = {key: parts[key] for key in ("method", "url", "params", "data", "json", "files") if key in parts}
            request = requests.Request(**given, headers=parts["headers"]).prepare()
            server.send(request.method, request.path_url, request.body, request.headers.get("Content-Type"))

        send()
    assert len(server.statuses) > len(operations) > 90
    server.check()


def variants(value, awkward):
    """With one part, or one key, replaced."""
    yield from awkward
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from (value | {key: variant} for variant in variants(inner, awkward))
        yield from (value | {key: next(iter(value.values()), 1)} for key in awkward if isinstance(key, str))
    elif isinstance(value, list) and value:
        yield from ([variant] for variant in variants(value[0], awkward))


def test_an_awkward_value_in_a_good_body_is_no_server_error(server, world):
    for route, body in GOOD_BODIES.items():
        method, path = route.format(run=world.run.pk, external=world.external.pk, job=world.ids["jobs"]).split()
        bodies = [body, *variants(body, AWKWARD + MORE_AWKWARD * bool(EXAMPLES))]
        statuses = [server.send(method, f"/api/v1/{path}", json.dumps(one), "application/json") for one in bodies]
        assert statuses[0] < 300, route
    server.check()
