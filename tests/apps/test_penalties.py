"""Bindings, previews, back-tests and the trajectory index, on the files and events of a real run."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

from apps.ingest.jobs import ingest_job_events
from apps.ingest.services import ingest_events
from apps.jobs.scheduling import claim_next_job, close_lost_job
from apps.penalties.services import previews
from apps.runs.services.attempts import claim_next_run
from apps.runs.services.creation import start_run
from runtime.credit.batch import token_runs
from tests.frontend.test_mount import open_page
from tests.support.engines import fetch_rows
from tests.support.helpers import numbered, smoke_spec
from tests.support.jobs import events_of, work
from tests.support.rig import Rig

PENALTIES = [
    {
        "name": "errors",
        "mode": "active",
        "rule": "tool_call_error",
        "strategy": {"action": "signed", "sums": "prompt-mean"},
    },
    {
        "name": "fours",
        "mode": "active",
        "rule": {"kind": "regex", "pattern": "4"},
        "strategy": {"action": "subtract", "level": "span"},
    },
    {
        "name": "junk",
        "mode": "active",
        "rule": {"kind": "regex", "pattern": r"\)"},
        "strategy": {"action": "mask", "level": "span"},
    },
    {"name": "length", "mode": "active", "strategy": {"action": "length", "min_pass_rate": 0}},
    {"name": "calls", "rule": {"kind": "regex", "pattern": "calc"}, "strategy": "fail"},
]
OVERRIDES = {"steps": 3, "penalties": PENALTIES, "sampling.prompts_per_step": 3, "retention.groups_per_step": 2}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, tiny_moe):
    """A run's folder, and for each step the advantage and weight of every loss token that its trainer was given."""
    rig, given = Rig(tmp_path_factory.mktemp("run"), tiny_moe), []

    def listen(workers):
        update = workers.trainer.update

        async def spy(plan, settings):
            batch = plan.credits
            given.append([[(a, c.token_weight) for n, a in c.runs for _ in range(n) if a is not None] for c in batch])
            rows = await fetch_rows(batch)
            assert [row.advantages.tolist() for row in rows] == [
                pytest.approx([a for a, _ in one]) for one in given[-1]
            ]
            return await update(plan, settings)

        workers.trainer.update = spy

    asyncio.run(rig.attempt(OVERRIDES, tamper=listen))
    return rig, given


@pytest.fixture
def run(operator, recorded):
    run = start_run(operator, "real", smoke_spec(OVERRIDES).model_dump(mode="json"))
    shutil.copytree(recorded[0].folder / "steps", run.steps_url)
    claim_next_run()
    ingest_events(run.pk, 1, recorded[0].events(None))
    return run


@pytest.fixture
def call(api, run):
    return lambda method, route, **body: getattr(api, method)(f"/api/v1/runs/{run.pk}/{route}", body)


def report(run, *events):
    return ingest_events(run.pk, 1, numbered(*events, start=run.attempt.acked + 1))[1]


def modes(call):
    return {p["name"]: (p["mode"], p["applied_step"]) for p in call("get", "penalties/").json()["results"]}


@pytest.mark.slow
def test_a_preview_equals_the_advantages_that_training_used(call, recorded, monkeypatch):
    comparisons, compare = [], previews.compare
    monkeypatch.setattr(previews, "compare", lambda *args: comparisons.append(compare(*args)) or comparisons[-1])
    call("patch", "penalties/errors/", mode="monitor")
    preview = call("post", "penalties/errors/preview/", mode="active").json()
    assert (preview["steps"], preview["exact"]) == ([3, 2, 1], True)
    assert preview["totals"]["mass_moved"] > 0
    for comparison, used in zip(reversed(comparisons), recorded[1], strict=True):
        shaped = comparison.after
        shown = [
            [(a, shaped.token_weight[row]) for n, a in token_runs(shaped, row) for _ in range(n) if a is not None]
            for row in shaped.trained_tokens.nonzero()[0]
        ]
        assert list(map(len, shown)) == list(map(len, used))
        flat = [[number for tokens in batch for pair in tokens for number in pair] for batch in (shown, used)]
        assert flat[0] == pytest.approx(flat[1], abs=1e-9, rel=0)


def test_a_preview_changes_nothing_and_gives_examples(call):
    preview = call("post", "penalties/calls/preview/", mode="active", reason="a look", steps=2).json()
    assert (preview["steps"], modes(call)["calls"], call("get", "").json()["revision"]) == ([3, 2], ("monitor", 1), 1)
    assert 0 < preview["sequence_share"] < 1
    example = call("get", f"trajectories/{preview['examples'][0]['id']}/").json()
    assert "calls" in example["hits"]
    assert example["advantage"] == preview["examples"][0]["before"]


def test_a_change_is_pending_then_marked_and_can_be_reverted(call, run):
    changed = call("patch", "penalties/calls/", mode="active", reason="It cheats.", revision=1).json()
    assert (changed["mode"], changed["applied_step"], modes(call)["errors"]) == ("active", None, ("active", 1))
    desired = report(run, {"kind": "revision_applied", "revision": 2, "step": 4})
    assert (desired.controls.penalties[-1].mode, modes(call)["calls"]) == ("active", ("active", 4))
    (mark,) = call("get", "overview/").json()["marks"]
    assert (mark["step"], mark["revision"], mark["text"]) == (
        4,
        2,
        "calls: monitor → active. By the-operator: It cheats.",
    )
    call("post", "revisions/", changes={"lr": 0.5})
    call("post", "pause/"), call("post", "resume/")
    assert modes(call)["calls"] == ("active", 4)
    reverted = call("post", "revisions/2/revert/").json()
    assert (modes(call)["calls"], reverted["controls"]["lr"], reverted["author"]) == (
        ("monitor", None),
        0.5,
        "the-operator",
    )
    assert [call("post", f"revisions/{number}/revert/").status_code for number in (2, 1, 4)] == [409, 400, 400]


def test_two_operators_get_a_conflict_and_not_a_lost_update(call):
    assert call("patch", "penalties/calls/", mode="active", revision=1).status_code == 200
    for method, route in (("patch", "penalties/calls/"), ("post", "penalties/calls/preview/")):
        assert call(method, route, mode="off", revision=1).status_code == 409
    assert modes(call)["calls"][0] == "active"


@pytest.mark.parametrize(
    ("method", "route", "body", "status"),
    [
        ("patch", "penalties/call/", {"mode": "active"}, 404),
        ("patch", "penalties/calls/", {"mode": "on"}, 400),
        ("patch", "penalties/calls/", {"sources": ["nowhere"]}, 400),
        ("patch", "penalties/calls/", {"mode": "active", "strategy": "signed"}, 400),
        ("patch", "penalties/calls/", {"mode": "monitor"}, 200),
        ("post", "penalties/", {"name": "calls", "rule": "garbled", "strategy": "mask"}, 409),
        (
            "post",
            "penalties/",
            {"name": "j", "rule": {"kind": "judge", "judge": "x", "question": "?"}, "strategy": "mask"},
            400,
        ),
    ],
)
def test_a_wrong_or_empty_change_makes_no_revision(call, method, route, body, status):
    assert (call(method, route, **body).status_code, call("get", "").json()["revision"]) == (status, 1)


def test_registrations_are_versioned_and_a_binding_keeps_its_copy(api, call):
    def register(pattern):
        return api.post("/api/v1/rules/", {"name": "mine", "config": {"kind": "regex", "pattern": pattern}})

    assert (register("one").json()["version"], register("(").status_code) == (1, 400)
    api.post("/api/v1/strategies/", {"name": "hard", "config": {"action": "subtract", "amount": 3}})
    call("post", "penalties/", name="new", rule="mine", strategy="hard", sources=["sums"])
    assert register("two").json()["version"] == 2
    added = call("get", "penalties/").json()["results"][-1]
    assert (added["mode"], added["rule"]["pattern"], added["strategy"]["amount"]) == ("monitor", "one", 3)
    assert added["origin"] == "rule mine v1, strategy hard v1"
    call("post", "revisions/2/revert/")
    assert "new" not in modes(call)


def test_a_new_rule_is_back_tested_on_the_random_sample_alone(api, call, run):
    call("post", "penalties/", name="new", mode="off", rule={"kind": "regex", "pattern": "cal[c]"}, strategy="fail")
    before = call("post", "penalties/new/preview/", mode="active").json()
    assert (before["steps"], before["unchecked_steps"]) == ([], [3, 2, 1])
    started = call("post", "penalties/new/backtest/").json()
    assert (started["status"], started["done"], started["total"]) == ("running", 0, 3)
    # The first attempt is lost after one step, and the second does only the other two.
    job, _ = claim_next_job()
    ingest_job_events(job.pk, 1, events_of(job)[:1])
    close_lost_job(job, "")
    assert [api.get(f"/api/v1/jobs/{job.pk}/").json()[key] for key in ("done", "status")] == [1, "running"]
    job, _ = claim_next_job()
    events = events_of(job)
    assert [event.get("number") for event in events] == [2, 3, None]
    ingest_job_events(job.pk, 2, events)
    assert [api.get(f"/api/v1/jobs/{job.pk}/").json()[key] for key in ("done", "status")] == [3, "finished"]
    after = call("post", "penalties/new/preview/", mode="active").json()
    drawn = [sequence for step in run.stored_steps.all() for sequence in step.sequences.filter(in_sample=True)]
    assert (after["exact"], after["totals"]["sequences"], len(drawn)) == (False, 48, 48)
    assert after["totals"]["sequences_hit"] == sum("calls" in sequence.hits for sequence in drawn) > 0


def test_a_cancelled_job_goes_no_further(api, call):
    job = call("post", "penalties/calls/backtest/").json()["id"]
    api.post(f"/api/v1/jobs/{job}/cancel/")
    assert work() is None
    assert [api.get(f"/api/v1/jobs/{job}/").json()[key] for key in ("status", "done")] == ["cancelled", 0]


def test_a_judges_key_is_in_no_reply_and_a_live_driver_cannot_be_given_a_new_one(api, api_as, make_user, call):
    body = {"name": "mine", "base_url": "http://judge.invalid/v1", "model": "m", "api_key": "sk-secret"}
    assert api.post("/api/v1/judges/", body).status_code == 403
    replies = [api_as(make_user("admin")).post("/api/v1/judges/", body), api.get("/api/v1/judges/")]
    assert all(b"judge.invalid" in reply.content and b"sk-secret" not in reply.content for reply in replies)
    rule = {"kind": "judge", "judge": "mine", "question": "Why?"}
    assert "Pause the run" in call("post", "penalties/", name="j", rule=rule, strategy="mask").json()["detail"]


def test_trajectories_are_filtered(call, api):
    def found(**filters):
        page, results = call("get", "trajectories/", **filters).json(), []
        while results.extend(page["results"]) or page["next"]:
            page = api.get(page["next"]).json()
        return results

    everything = found()
    assert len({entry["id"] for entry in everything}) == len(everything) > 50
    for filters, keep in [
        ({"step": 2, "source": "sums", "harness": "default"}, lambda entry: entry["step"] == 2),
        ({"min_reward": 0.5}, lambda entry: entry["reward"] == 1),
        (
            {"stop_reason": "answered", "max_reward": 0},
            lambda entry: (entry["stop_reason"], entry["reward"]) == ("answered", 0),
        ),
        ({"hit": "errors"}, lambda entry: "errors" in entry["hits"]),
    ]:
        assert found(**filters) == list(filter(keep, everything)) != []
    assert {entry["id"] for entry in found(text="NO CLOSING")} <= {entry["id"] for entry in found(hit="errors")}
    assert (found(text="no closing") != [], found(source="other")) == (True, [])
    assert call("get", "trajectories/", step="last").status_code == 400


def test_the_index_follows_retention_and_rollbacks(run):
    report(run, {"kind": "started", "step": 2}, {"kind": "step_stored", "step": 3, "oldest_kept": 2, "sequences": []})
    assert [(step.number, step.sequences.exists()) for step in run.stored_steps.order_by("number")] == [
        (2, True),
        (3, False),
    ]


def test_whatever_a_model_wrote_is_served_and_shown_as_text(run, call, client, operator):
    stored = run.stored_steps.get(number=3).sequences.order_by("row").first()
    path = Path(run.archive.trajectories_url(3))
    record = json.loads(path.read_bytes()[stored.offset : stored.offset + stored.size])
    record["sequence"]["contexts"][0]["segments"][-1]["text"] = text = "<b>\0\ud800\u202e"
    stored.offset, stored.size = path.stat().st_size, len(line := json.dumps(record))
    stored.excerpt = None
    stored.save()
    path.write_text(path.read_text() + line)
    assert call("get", f"trajectories/{stored.pk}/").json()["sequence"]["contexts"][0]["segments"][-1]["text"] == text
    client.force_login(operator)
    shown = json.dumps(r"\x00\ud800\u202e")[1:-1]
    assert shown in open_page(client, f"/runs/{run.pk}/steps/3/groups/{stored.group}")
    # The list hands a row's rollouts to the browser as JSON of their own.
    assert json.dumps(shown)[1:-1] in open_page(client, f"/runs/{run.pk}/trajectories")
