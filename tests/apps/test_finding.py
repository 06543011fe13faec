"""Projects, labels and notes, and the search, filters and order of the list of runs."""

import io
import math
import random
from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apps.ingest.services import ingest_events
from apps.metrics.models import Tag
from apps.metrics.services.recording import record_late_metrics
from apps.metrics.services.series import read_series
from apps.runs.models import Run
from apps.runs.services.creation import create_external_run
from apps.runs.services.sweeps import start_sweep
from apps.sharing.bundles import import_bundle, write_bundle
from runtime.spec import load_preset
from tests.support.helpers import metrics, numbered


@pytest.fixture
def add(operator):
    def add(name, reward=None, owner=operator, **fields):
        run = create_external_run(owner, name)
        if reward is not None:
            ingest_events(run.pk, 1, numbered(metrics(1, reward=99), metrics(2, reward=reward)))
        Run.objects.filter(pk=run.pk).update(**fields)
        return run

    return add


@pytest.fixture
def names(api):
    def names(**query):
        reply = api.get("/api/v1/runs/", query)
        assert reply.status_code == 200, reply.json()
        assert "ignored" not in reply.json()
        return [run["name"] for run in reply.json()["results"]]

    return names


def test_a_run_keeps_its_project_labels_and_notes_also_in_a_bundle(api, url, operator):
    given = {"project": " Maths ", "labels": ["best", " paper ", "best"], "notes": "  Two\nlines <b>"}
    kept = {"project": "Maths", "labels": ["best", "paper"], "notes": "  Two\nlines <b>"}
    assert api.patch(url, given).json().items() >= kept.items()
    assert api.patch(url, {"name": "other"}).json().items() >= kept.items()
    write_bundle(Run.objects.get(), bundle := io.BytesIO())
    assert vars(import_bundle(operator, bundle)).items() >= kept.items()
    cleared = api.patch(url, {"project": None, "labels": [], "notes": ""}).json()
    assert [cleared[key] for key in kept] == ["", [], ""]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"lables": ["a"]}, "A run has no field 'lables'. Did you mean 'labels'?"),
        ({"notes": "n", "colour": "red"}, "A run has no field 'colour'"),
        ({"labels": "one"}, "Expected a list"),
        ({"labels": ["two\nlines"]}, "on one line"),
        ({"labels": list(map(str, range(51)))}, "at most 50 labels"),
        ({"notes": "n" * 20_001}, "at most 20,000 characters"),
    ],
)
def test_a_bad_edit_is_refused_and_changes_nothing(api, url, body, message):
    before = api.get(url).json()
    reply = api.patch(url, body)
    assert (reply.status_code, api.get(url).json()) == (400, before)
    assert message in reply.json()["detail"]


def test_a_run_that_was_read_can_be_sent_back_whole(api, url):
    assert api.patch(url, api.get(url).json() | {"labels": ["a"]}).json()["labels"] == ["a"]


def test_each_filter_keeps_only_its_runs(add, names, make_user):
    add("Über 100%", project="maths", labels=["best", "größe"], status="finished")
    add("second", project="code", labels=["best"], notes="Diverged at_once", owner=make_user("operator", "Vera"))
    last = add("third (a+b)", spec={"model": {"name": "Qwen/Qwen3"}}, status="failed")
    first, second, third = reversed(names(search="", status="", owner="", label="", project=""))
    for query, expected in [
        ({"search": "üBER"}, [first]),
        ({"search": "%"}, [first]),
        ({"search": "_"}, [second]),
        ({"search": "(a+b"}, [third]),
        ({"search": "GRÖßE"}, [first]),
        ({"search": "best diverged"}, [second]),
        ({"search": "qwen3"}, [third]),
        ({"search": '["\\'}, []),
        ({"status": "finished,failed"}, [third, first]),
        ({"owner": "vera"}, [second]),
        ({"label": "best"}, [second, first]),
        ({"label": "bes"}, []),
        ({"label": ["best", "größe"]}, [first]),
        ({"project": ["maths", "code"], "status": "running"}, [second]),
        ({"where": "project="}, [third]),
        ({"where": "project!=maths"}, [third, second]),
    ]:
        assert names(**query) == expected, query
    assert third in names(search=last.pk)


def test_a_sweeps_runs_are_listed_by_its_id(add, names, operator):
    add("other")
    sweep = start_sweep(operator, "seeds", load_preset("smoke"), seeds=[0, 1])
    assert len(names(sweep=sweep.pk)) == len(names(where="sweep=seeds")) == 2


def test_runs_are_filtered_and_sorted_by_settings_metrics_and_time(add, names, api):
    add("low", 0.25, spec={"optimizer": {"lr": 1e-5}, "algorithm": {"recipe": "grpo"}})
    add("high", 10, spec={"optimizer": {"lr": 2e-4}}, created=timezone.now() - timedelta(days=10))
    add("broken", "NaN", spec={"optimizer": {"lr": None}})
    add("silent")
    for query, expected in [
        ({"sort": "-metric:reward"}, "high low silent broken"),
        ({"sort": "reward"}, "low high silent broken"),
        ({"sort": "-setting:optimizer.lr"}, "high low silent broken"),
        ({"sort": "name"}, "broken high low silent"),
        ({"where": "metric:reward > 25%"}, "high"),
        ({"where": "metric:reward!=10"}, "silent broken low"),
        ({"where": "setting:optimizer.lr=0.00001"}, "low"),
        ({"where": "setting:optimizer.lr<1"}, "high low"),
        ({"where": "setting:algorithm.recipe~GRP"}, "low"),
        ({"where": ["created<7d", "created>2020-01-01"]}, "high"),
    ]:
        assert names(**query) == expected.split(), query
    query = {"sort": "name", "page_size": 3, "column": ["metric:reward", "setting:optimizer.lr"]}
    page = api.get("/api/v1/runs/", query).json()
    rows = page["results"] + api.get(page["next"]).json()["results"]
    assert [list(row["values"].values()) for row in rows] == [["NaN", None], [10, 2e-4], [0.25, 1e-5], [None, None]]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("serach=a", "no filter 'serach'. Did you mean 'search'?"),
        ("label=a&colour=red", "no filter 'colour'"),
        ("status=done", "no status 'done'"),
        ("sort=rewrd", "Did you mean 'reward'?"),
        ("sort=setting:optimizer.lrr", "Did you mean 'lr'?"),
        ("where=metric:reward", "needs one of"),
        ("where=metric:reward>high", "with a number"),
        ("where=created>yesterday", "such as 7d"),
        ("where=owner>a", "is text"),
    ],
)
def test_a_filter_that_cannot_be_used_is_refused(api, query, message):
    reply = api.get(f"/api/v1/runs/?{query}")
    assert (reply.status_code, message in reply.json()["detail"]) == (400, True), reply.json()


def test_a_program_that_sends_no_filter_may_send_parameters_of_its_own(api):
    assert [entry["name"] for entry in api.get("/api/v1/runs/?limit=5").json()["ignored"]] == ["limit"]


@pytest.mark.parametrize("sort", ["", "-metric:reward"])
def test_a_list_takes_as_many_queries_for_many_runs_as_for_one(add, names, sort):
    def count():
        with CaptureQueriesContext(connection) as queries:
            names(search="run", sort=sort, column=["reward", "model"])
        return len(queries)

    add("run", 0)
    count()  # The token's first use is noted.
    for_one = count()
    for number in range(8):
        add("run", number)
    assert count() == for_one


@pytest.mark.parametrize("seed", range(3))
def test_the_latest_value_is_the_end_of_the_curve_through_restarts_and_late_events(add, seed, operator):
    def check(run):
        series = read_series(run, "ab")
        ends = {tag: found.curve[-1].item() for tag, found in series.items() if len(found.curve)}
        kept = run.tags.filter(name__in=series).exclude(last_step=None)
        assert repr({tag.name: (tag.last_step, tag.last_value) for tag in kept.order_by("name")}) == repr(ends)

    rng = random.Random(seed)
    run = add("restarted")
    sent = {1: 0}
    for _ in range(20):
        attempt = rng.choice([*sent, max(sent), max(sent), max(sent) + 1])
        values = [{rng.choice("ab"): rng.choice([rng.random(), rng.random(), math.nan, -math.inf])} for _ in range(3)]
        events = [metrics(rng.randint(1, 12), **one) for one in values]
        if attempt not in sent and rng.random() < 0.5:
            events = [{"kind": "started", "step": rng.randint(0, 8)}]
        sent[attempt], _ = ingest_events(run.pk, attempt, numbered(*events, start=sent.get(attempt, 0) + 1))
        check(run)
    record_late_metrics(run, 12, {"a": 7.0}, as_of=run.attempts.get(number=min(sent)).created)
    check(run)
    write_bundle(run, bundle := io.BytesIO())
    check(import_bundle(operator, bundle))
    Tag.objects.update(last_step=None, last_value=None)
    with connection.schema_editor() as editor:
        import_module("apps.metrics.migrations.0004_latest_points").fill_in(apps, editor)
    check(run)


def test_the_table_has_a_page_of_rows_with_small_curves_and_its_menus_have_their_choices(add, api):
    for number in range(3):
        run = add(f"run {number}", labels=["a", f"{number % 2}"], spec={"optimizer": {"lr": number}, "steps": 9})
        ingest_events(run.pk, 1, numbered(*(metrics(step, reward=number * step) for step in range(1, 81))))
    table = api.get("/api/v1/runs/table/", {"sort": "reward", "column": "reward", "page": 9, "page_size": 2}).json()
    assert (len(table["ids"]), table["start"], table["results"][0]["values"]) == (3, 2, {"reward": 160})
    assert table["columns"][0]["curves"] == {str(run.pk): [3 + 4 * n for n in range(40)]}
    choices = api.get("/api/v1/runs/choices/").json()
    assert {label["value"]: label["count"] for label in choices["filters"]["label"]} == {"0": 2, "1": 1, "a": 3}
    groups = {column["key"]: column["group"] for column in choices["columns"] if column["group"] != "Run"}
    assert list(groups.items()) == [
        ("setting:optimizer.lr", "Settings that differ"),
        ("metric:reward", "Metrics"),
        ("setting:steps", "Other settings"),
    ]
