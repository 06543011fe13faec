"""Back-testing a rule where it is written, before any run has it."""

import pytest
from dash import stringify_id

from apps.penalties.models import Registration
from apps.penalties.services.bindings import add_bindings
from apps.penalties.services.previews import preview_change
from apps.runs.models import Job
from apps.trajectories.services import record_event
from tests.support.jobs import work
from tests.support.outcomes import CHEAT, group, rollout, store_step
from tests.support.pages import Page

PATTERN = stringify_id({"setting": "pattern"})
RULE = {"kind": "regex", "pattern": r"answers\.txt"}


@pytest.fixture(autouse=True)
def stored(run):
    for step, cheats in ((1, 1), (2, 2)):
        sequences = [rollout(1, CHEAT) if number < cheats else rollout(0) for number in range(4)]
        for turn in (sequence.segments[1] for sequence in sequences):
            turn.token_ends = [1, len(turn.text)]
        record_event(run, store_step(run.archive, step, [group("t", sequences)]))


def test_a_rule_is_back_tested_from_its_form_and_no_run_changes(operator, run):
    page = Page(operator, "/rules/new")
    page.fill(PATTERN, "(")
    assert "banner error" in page.click("try-rule")
    page.fill(PATTERN, RULE["pattern"])
    assert "Cancel" in page.click("try-rule")
    shown = Page(operator, f"/jobs/{work().pk}").text
    assert all(words in shown for words in ("37.5%", "3 of 8, kept at random at steps 1 to 2", '"answers.txt"'))
    assert (Job.objects.count(), Registration.objects.count(), run.revisions.count()) == (1, 0, 1)


def test_the_findings_are_counted_by_step_and_serve_the_preview_once_the_rule_is_added(api, operator, run):
    job = api.post(f"/api/v1/runs/{run.pk}/backtests/", {"rule": RULE}).json()["id"]
    work()
    found = api.get(f"/api/v1/jobs/{job}/findings/").json()
    assert found["steps"] == [{"step": 1, "rollouts": 4, "hits": 1}, {"step": 2, "rollouts": 4, "hits": 2}]
    assert (found["reward_when_hit"], found["reward_otherwise"]) == (1, 0)
    assert [(one["step"], one["before"], one["marked"]) for one in found["examples"]] == [
        (step, "cat /srv/keys/", "answers.txt") for step in (2, 1)
    ]
    add_bindings(operator, run, [{"name": "peek", "rule": RULE, "strategy": "fail"}])
    assert preview_change(run, "peek", {"mode": "active"}).totals["sequences_hit"] == 3


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("regexp", "Did you mean 'regex'?"),
        ([], "a block of settings"),
        ({"kind": "function", "function": "os:system"}, "A run keeps the code that it began with"),
        ({"kind": "judge", "judge": "none", "question": "Did it?"}, "needs a judge named 'none'"),
    ],
)
def test_a_rule_that_the_run_could_not_be_given_is_not_run(api, run, rule, message):
    assert message in api.post(f"/api/v1/runs/{run.pk}/backtests/", {"rule": rule}).json()["detail"]
    assert not Job.objects.exists()
