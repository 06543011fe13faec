"""The Trajectories tab, which has one row for each group."""

import json

import pytest

from apps.trajectories import groups
from apps.trajectories.models import StoredSequence
from apps.trajectories.services import Filters, record_event
from tests.support.outcomes import group, rollout, store_step
from tests.support.pages import Page


def asked(prompt, rewards):
    sequences = [rollout(reward, f"reply {number}") for number, reward in enumerate(rewards)]
    for sequence in sequences:
        sequence.contexts[0].segments[0].text = prompt
    return sequences


@pytest.fixture(autouse=True)
def stored(run):
    long_prompt = "Answer with care. " * 50 + "What is the capital of Peru?"
    for step in (1, 2):
        kept = [group("a", asked("What is 2 + 2?", [1, 0] * 4)), group("b", asked(long_prompt, [None, 1] * 4), index=1)]
        record_event(run, store_step(run.archive, step, kept))


def rows_in(page):
    """The text of each row as it is closed, and the rollouts that it opens to."""
    rows = []

    def collect(node):
        if node.get("type") == "Details" and "data-rollouts" in (inside := node["props"]["children"][1]["props"]):
            rows.append((json.dumps(node["props"]["children"][0]), json.loads(inside["data-rollouts"])))
        return node

    json.loads(page, object_hook=collect)
    return rows


@pytest.mark.parametrize("is_indexed", [True, False], ids=["indexed", "first release"])
def test_each_group_is_one_row_with_its_prompt_and_opens_to_its_rollouts(operator, run, is_indexed):
    if not is_indexed:
        StoredSequence.objects.update(prompt=None, excerpt=None)
    rows = rows_in(Page(operator, f"/runs/{run.pk}/trajectories").text)
    assert [len(rollouts) for _, rollouts in rows] == [8] * 4
    (sums, rollouts), (peru, _) = rows[:2]
    assert all(words in sums for words in ("What is 2 + 2?", "0.5 ", "0 to 1"))
    assert all(words in peru for words in ("Answer with care.", "capital of Peru?", "(all equal, 4 invalid)"))
    assert [(one["text"], one["reward"]) for one in rollouts[:2]] == [("reply 0", 1), ("reply 1", 0)]


def test_a_filter_keeps_the_rollouts_that_match_and_the_whole_groups_mean(operator, run):
    ((row, rollouts),) = rows_in(Page(operator, f"/runs/{run.pk}/trajectories?step=1&max_reward=0").text)
    assert ("4 of 8" in row, "0.5 " in row, len(rollouts)) == (True, True, 4)


@pytest.mark.parametrize(("limit", "most"), [("MOST_GROUPS", 3), ("MOST_ROLLOUTS", 12)])
def test_pages_split_no_group_and_lose_none(run, monkeypatch, limit, most):
    monkeypatch.setattr(groups, limit, most)
    found, before = groups.search_groups(run, Filters())
    assert before
    while before:
        more, before = groups.search_groups(run, Filters(before=before))
        found += more
    seen = [(one.matches[0].step.number, one.matches[0].task, len(one.matches)) for one in found]
    assert seen == [(2, "a", 8), (2, "b", 8), (1, "a", 8), (1, "b", 8)]
