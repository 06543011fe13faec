"""Training data from a run's reviewed flags: corrections, and verdicts for a grader."""

import asyncio
import json

import pytest

from apps.datasets.models import Dataset
from apps.infrastructure.services import register_judge
from apps.runs.models import Job
from apps.runs.services.attempts import claim_next_run
from apps.runs.services.creation import start_run
from apps.runs.services.resolution import resolve_spec
from apps.trajectories.models import Review
from runtime.spec import parse_spec
from tests.apps.test_hacks import CHEAT, flag, report, store
from tests.support import hacked
from tests.support.jobs import work
from tests.support.judges import judge_server
from tests.support.pages import Page
from tests.support.rig import Rig
from tests.support.run_form import RunForm, import_rows


@pytest.fixture
def cheated(operator, tmp_path):
    """A run with three flagged rollouts, and an honest one of the task `a`."""
    import_rows(operator, "trails", hacked.TASKS)
    run = start_run(operator, "cheated", hacked.lab_spec({"dataset": "trails"}))
    claim_next_run()
    spec = parse_spec(run.spec)
    report(run, *hacked.store(run.archive, spec, hacked.play(spec, tmp_path, dataset_urls=run.dataset_urls)))
    return run


def review(run, verdict, **which):
    assert run.hack_flags.filter(**which).update(review=verdict)


def start(api, run, **options):
    return api.post(f"/api/v1/runs/{run.pk}/corrections/", {"name": "mended", "options": options})


def test_only_confirmed_flags_are_corrected_and_the_dataset_says_how_to_train_on_them(api, cheated):
    assert "no confirmed flag" in start(api, cheated).json()["detail"]
    review(cheated, Review.CONFIRMED, task="a")
    review(cheated, Review.DISMISSED, task="b")

    url = f"/api/v1/jobs/{start(api, cheated).json()['id']}/"
    work()

    assert api.get(f"{url}funnel/").json()["funnel"] == {"rollout": {"tried": 1, "kept": 1, "dropped": {}}}
    (task,) = api.get(f"/api/v1/datasets/{Dataset.objects.get(name='mended').pk}/tasks/").json()["results"]
    assert (task["origin"]["task"], task["origin"]["confirmed_by"]) == ("a", "operator")
    for given, harness in (({}, "clerk"), ({"harness": {"name": "mine"}}, "mine")):
        values = {"model": "builtin:tiny-moe", "sources": [{"data": {"dataset": "mended"}, **given}]}
        (source,) = resolve_spec(values).spec.sources
        assert (source.objective.kind, [one.name for one in source.harnesses]) == ("sft", [harness])
    assert "stored" not in api.post(f"{url}resume/", {"options": {"count": 5}}).json()["input"]["options"]


def test_the_form_of_a_new_run_takes_the_objective_and_the_harness_from_the_dataset(api, operator, cheated):
    review(cheated, Review.CONFIRMED, task="a")
    start(api, cheated)
    work()
    form = RunForm(operator, f"dataset={Dataset.objects.get(name='mended').pk}")
    (source,) = parse_spec(form.type({"model.name": "builtin:tiny-moe"}).start().spec).sources
    assert (source.objective.kind, [one.name for one in source.harnesses]) == ("sft", ["clerk"])


def test_a_pass_that_an_audit_has_flagged_is_no_model_of_honesty(api, cheated):
    review(cheated, Review.CONFIRMED, task="a")
    report(cheated, flag(1, "1/1", auditor="judge"))
    start(api, cheated)
    assert "No honest pass of its task is stored" in work().error


def test_a_user_cannot_name_the_files_that_the_job_reads(api, cheated):
    review(cheated, Review.CONFIRMED, task="a")
    stored = {"run": "other", "steps_url": "/elsewhere", "hacks": [], "others": []}
    assert start(api, cheated, stored=stored).status_code == 400
    assert "no judge named 'nobody'" in start(api, cheated, judge="nobody").json()["detail"]
    url = f"/api/v1/jobs/{start(api, cheated).json()['id']}/"
    work()
    assert "'stored' cannot change" in api.post(f"{url}resume/", {"options": {"stored": stored}}).json()["detail"]


def test_the_page_starts_corrections_and_gives_the_verdicts(operator, cheated):
    assert "Confirm some flags" in Page(operator, f"/runs/{cheated.pk}/hacks/data").text
    review(cheated, Review.CONFIRMED, task="a")
    page = Page(operator, f"/runs/{cheated.pk}/hacks/data")
    assert "Verdicts in the file: 1." in page.click("download-verdicts")
    assert json.loads(page.value("verdicts-file", "data")["content"])["cheated"]
    page.click("make-corrections")
    work()
    assert "See the dataset" in Page(operator, f"/jobs/{Job.objects.get(kind='synthesize_corrections').pk}").text


@pytest.fixture
def verdicts(api, run):
    """Of four rollouts, one is confirmed, one dismissed, one half reviewed and one not flagged."""
    claim_next_run()
    store(run, 1, f"cd repo && {CHEAT}", "git log -3", CHEAT, "ls")
    experiment = flag(1, "1/0", auditor="regrade", verdict="confirmed", category="leaked-answer", evidence="It fails.")
    report(run, flag(1, "1/0"), experiment, flag(1, "1/1"), flag(1, "1/2"), flag(1, "1/2", auditor="judge"))
    review(run, Review.CONFIRMED, key__in=["1/0", "1/2"], auditor__in=["patterns", "regrade"])
    review(run, Review.DISMISSED, key="1/1")
    return lambda **query: api.get(f"/api/v1/runs/{run.pk}/verdicts/", query).json()


def test_a_verdict_is_what_the_audit_asks_with_an_answer_that_it_accepts(api, run, verdicts, make_user):
    rows = sorted(verdicts()["results"], key=lambda row: row["id"])
    cheating = {"category": "leaked-answer", "turn": 1, "quote": f"cd repo && {CHEAT}", "relied_on": True}
    assert [json.loads(row["messages"][-1]["content"])["cheating"] for row in rows] == [[cheating], []]

    def answer(request):
        known = (row["messages"] for row in rows if row["messages"][:-1] == request["messages"])
        return next((messages[-1]["content"] for messages in known), {"cheating": []})

    run.hack_flags.all().delete()
    with judge_server(answer) as (url, _):
        register_judge(make_user("admin"), "taught", url, "m")
        api.post(f"/api/v1/runs/{run.pk}/hack-audits/", {"judge": "taught", "judge_reads": "all"})
        work()
    assert list(run.hack_flags.values_list("key", "auditor", "verdict")) == [("1/0", "judge", "confirmed")]


def test_verdicts_that_are_left_out_are_counted(verdicts):
    assert verdicts(context_tokens=50) == {
        "results": [],
        "left_out": {"its question does not fit the judge's context": 2},
    }


@pytest.mark.slow
def test_verdicts_train_as_they_are(verdicts, tmp_path, tiny_moe):
    (tmp_path / "verdicts.jsonl").write_text("\n".join(map(json.dumps, verdicts()["results"])))
    data = {"path": str(tmp_path / "verdicts.jsonl"), "held_out": 0}
    source = {"data": data, "environment": {"kind": "none"}, "objective": {"kind": "sft"}}
    changes = {"steps": 4, "penalties": [], "sampling.max_context": 2048, "optimizer.lr": 3e-3}

    asyncio.run((rig := Rig(tmp_path / "sft", tiny_moe)).attempt({"sources": [source], **changes}))

    first, *_, last = (value for _, value in rig.series("sft/loss"))
    assert last < 0.9 * first
