"""The bands of a sweep's variants, their differences at the end, and the one link that shares them."""

import json
from math import nan
from statistics import stdev

import pytest
from django.utils import timezone

from apps.runs.models import Run
from apps.runs.services.creation import create_external_run, start_run
from apps.runs.services.steering import change_controls
from runtime.outcomes.welch import welch_interval
from runtime.spec import load_preset
from tests.support.helpers import body_of
from tests.support.sweeps import TAG, sweep_with

SLOW = [[1, 2, 3], [1, 3, 4], [1, 4, 8]]
FAST = [[1, 5, 9], [1, 6, 10], [1, 7, 14]]


@pytest.fixture
def ends(api, operator):
    def of(*variants, **query):
        query |= {"sweep": sweep_with(operator, *variants).pk, "tag": TAG}
        return api.get("/api/v1/variants/differences/", query).json()["results"]

    return of


def test_a_band_is_of_the_runs_that_have_a_finite_value_at_each_step(api, operator):
    sweep = sweep_with(operator, [[1, 2, 3, nan], [3, nan, 5], ([5, 8], "failed")], [[7]])
    first, second = api.get("/api/v1/variants/bands/", {"sweep": sweep.pk, "tag": [TAG, "none"]}).json()["variants"]
    assert (first["name"], first["runs"], first["series"]["none"]["steps"]) == ("lr=0.1", 3, [])
    assert first["series"][TAG] == {
        "steps": [1, 2, 3, 4],
        "means": [3, 5, 4, "NaN"],
        "stds": [2, pytest.approx(stdev([2, 8])), pytest.approx(stdev([3, 5])), None],
        "counts": [3, 2, 2, 0],
    }
    assert second["series"][TAG] == {"steps": [1], "means": [7], "stds": [None], "counts": [1]}


def test_the_difference_takes_one_number_from_each_run(ends):
    baseline, other = ends(SLOW, FAST)
    assert (baseline["mean"], baseline["difference"], baseline["notes"]) == (5, None, [])
    assert (other["step"], other["runs"], other["difference"], other["is_final"]) == (3, 3, 6, True)
    assert (other["low"], other["high"]) == welch_interval([9, 10, 14], [3, 4, 8])

    other, _ = ends(SLOW, FAST, baseline="lr=0.2", last=2)
    assert (other["first_step"], other["low"], other["high"]) == (2, *welch_interval([2.5, 3.5, 6], [7, 8, 10.5]))


@pytest.mark.parametrize(
    ("third", "reason", "is_final"),
    [
        (([1], "failed"), "having failed before then", True),
        (([1], "stopped"), "having ended before then", True),
        (([1], "running"), "not that far yet", False),
        (([1, 2, nan], "finished"), "with no finite value there", True),
    ],
)
def test_a_run_that_lacks_the_last_step_is_left_out_by_name(ends, third, reason, is_final):
    _, other = ends(SLOW, [*FAST[:2], third])
    assert (other["step"], other["runs"], other["mean"], other["is_final"]) == (3, 2, 9.5, is_final)
    assert other["notes"] == [f"Left out, {reason}: rates lr=0.2 seed=2."]


def test_variants_of_unequal_length_are_read_at_the_same_step(ends):
    baseline, shorter, longer = ends(SLOW, [curve[:2] for curve in FAST], [[*curve, 99] for curve in FAST])
    assert (shorter["step"], shorter["baseline_mean"], shorter["difference"]) == (2, 3, 3)
    assert "The baseline is read at step 2 too" in shorter["notes"][0]
    assert (baseline["step"], longer["step"], longer["difference"]) == (3, 3, 6)
    assert "It went on to 4." in longer["notes"][0]


def test_one_seed_or_no_spread_gives_no_interval_and_says_why(ends):
    _, single = ends([[1]], [[3]])
    assert (single["difference"], single["low"], single["std"]) == (2, None, None)
    assert "it takes two runs on each side" in single["notes"][0]
    _, flat, waiting = ends([[1], [1]], [[3], [3]], [])
    assert (flat["low"], flat["notes"]) == (None, ["No interval: on each side, every run has the same value."])
    assert (waiting["mean"], waiting["is_final"]) == (None, False)


def test_a_run_that_was_steered_is_named(api, operator):
    sweep = sweep_with(operator, [([1], "running"), [2]])
    change_controls(operator, sweep.runs.earliest("id"), {"lr": 0.5})
    (row,) = api.get("/api/v1/variants/differences/", {"sweep": sweep.pk, "tag": TAG}).json()["results"]
    assert row["notes"] == ["Steered since the launch: rates lr=0.1 seed=0."]


def test_runs_of_separate_launches_are_one_variant_if_only_their_seeds_differ(api, operator):
    changes = [{"seed": 1}, {"seed": 2}, {"seed": 2}, {"seed": 3, "steps": 5}]
    runs = [start_run(operator, f"r{number}", load_preset("smoke") | one) for number, one in enumerate(changes)]
    runs += [create_external_run(operator, "theirs") for _ in range(2)]
    variants = api.get("/api/v1/variants/overview/", {"runs": [run.pk for run in runs]}).json()["variants"]
    sizes = {variant["name"]: len(variant["runs"]) for variant in variants}
    assert sizes == {"r0 and 1 more": 2, "r2": 1, "r3": 1, "theirs": 2}
    assert api.get("/api/v1/variants/overview/", {"runs": [runs[0].pk, 10**9]}).status_code == 404


@pytest.fixture
def sweep(operator):
    """Twelve runs, which is more than a link may otherwise have."""
    return sweep_with(operator, SLOW * 2, FAST * 2, **{"hack/confirmed_rate": 0.625, "private/score": 0.375})


def public_text(client, api, link):
    """All that the link gives of its variants: its page, each route, and its HTML file."""
    base = link["url"].partition("/public/")[2]
    replies = [client.get(f"/public/{base}").text]
    for route in ("overview", "tags", "bands", "differences"):
        for tag in (TAG, "reward/source-A/mean", "hack/confirmed_rate", "private/score"):
            reply = client.get(f"/public/{base}api/variants/{route}/", {"tag": tag})
            replies.append(reply.text.replace(json.dumps(tag), ""))
    page = body_of(api.get(f"/api/v1/runs/{link['runs'][0]}/html/", {"share": link["id"]})).decode()
    return "".join([*replies, page.partition('id="source"')[2]])


def test_one_link_gives_the_public_the_numbers_that_its_owner_sees(client, api, sweep):
    link = api.post(f"/api/v1/sweeps/{sweep.pk}/shares/").json()
    for route in ("bands", "differences"):
        own = api.get(f"/api/v1/variants/{route}/", {"sweep": sweep.pk, "tag": TAG}).json()
        assert client.get(f"{link['api']}variants/{route}/", {"tag": TAG}).json() == own
    assert '"hasVariants": true' in client.get(link["url"]).text
    assert '"keys": ["11"], "hasVariants": false' in client.get(link["url"], {"run": 11}).text
    assert all(word in public_text(client, api, link) for word in ("lr=0.2", "rates", "sums", "0.625", "0.375"))
    api.delete(f"/api/v1/shares/{link['id']}/")
    assert client.get(f"{link['api']}variants/overview/").status_code == 404


def test_a_sweeps_link_withholds_what_a_runs_would(client, api, sweep):
    aliases = {"sums": "source-A"} | {run.name: f"run {run.pk}" for run in sweep.runs.all()}
    link = api.post(f"/api/v1/sweeps/{sweep.pk}/shares/", {"shows": ["charts"], "aliases": aliases}).json()
    text = public_text(client, api, link)
    assert [word for word in ("lr=", "optimizer", "rates", "sums", "0.625", "0.375", "operator") if word in text] == []
    rows = client.get(f"{link['api']}variants/differences/", {"tag": "reward/source-A/mean"}).json()["results"]
    assert [(row["variant"], row["difference"]) for row in rows] == [("variant 1", None), ("variant 2", 6)]


def test_a_run_in_the_bin_is_in_no_sweep_band_or_link(client, api, operator):
    sweep = sweep_with(operator, [[1], [2], [90]])
    link = api.post(f"/api/v1/sweeps/{sweep.pk}/shares/").json()
    Run.objects.filter(pk=sweep.runs.latest("id").pk).update(binned=timezone.now())
    assert len(api.get(f"/api/v1/sweeps/{sweep.pk}/").json()["runs"]) == 2
    own = api.get("/api/v1/variants/bands/", {"sweep": sweep.pk, "tag": TAG}).json()
    assert own["variants"][0]["series"][TAG]["means"] == [1.5]
    assert client.get(f"{link['api']}variants/bands/", {"tag": TAG}).json() == own
    sweep.runs.update(binned=timezone.now())
    assert api.get("/api/v1/sweeps/").json()["results"] == []
    assert client.get(f"{link['api']}variants/overview/").status_code == 404
