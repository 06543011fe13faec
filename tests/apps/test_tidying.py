"""The archive, the bin, deleting for good, the disk and the order of the queue."""

import json
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.utils import timezone

from apps.accounts.services import create_token
from apps.datasets.editing import exclude_tasks
from apps.datasets.models import Dataset
from apps.datasets.services import create_dataset
from apps.jobs.scheduling import claim_next_job, close_job, delete_expired_jobs
from apps.metrics.models import Chunk
from apps.metrics.services.webhooks import set_webhook
from apps.penalties.services.audits import schedule_audits, start_audit
from apps.runs.models import Job, Run, Sweep
from apps.runs.services.attempts import claim_next_run, start_of
from apps.runs.services.checkpoints import pin_checkpoint
from apps.runs.services.creation import create_external_run, fork_run, start_run
from apps.runs.services.presentation import edit_run, post_notice
from apps.runs.services.steering import change_controls, pause_run
from apps.runs.services.sweeps import start_sweep
from apps.sharing.services import create_share
from apps.workbench.services import open_playground, start_export, start_trial
from apps.workbench.templates import save_template
from apps.workspace.models import Leftover
from controlplane.cli import main
from controlplane.store_comparison import Comparison
from runtime.spec import apply_overrides, load_preset
from runtime.storage import artifacts
from tests.apps.test_hacks import flag, store
from tests.apps.test_runs import STARTED, end, report, save_checkpoint
from tests.support.helpers import metrics, numbered
from tests.support.jobs import work
from tests.support.pages import Page
from workers import tasks

SECRET = "zanzibar"


class Crash(BaseException):
    """Ends what is being done at once, as a kill would."""


@pytest.fixture
def tidy(api):
    def tidy(route, status=200, **ids):
        reply = api.post(f"/api/v1/{route}/", {kind: [item.pk for item in items] for kind, items in ids.items()})
        assert reply.status_code == status, reply.json()
        return reply.json()

    return tidy


@pytest.fixture
def ids(api):
    return lambda route, **query: [row["id"] for row in api.get(f"/api/v1/{route}/", query).json()["results"]]


def smoke(**overrides):
    return apply_overrides(load_preset("smoke"), {key.replace("__", "."): value for key, value in overrides.items()})


def trained(operator, name, spec):
    """A run that has saved step 1, and has then been paused."""
    run = start_run(operator, name, spec)
    attempt, _ = claim_next_run()
    report(attempt, STARTED)
    save_checkpoint(attempt, 1)
    pause_run(operator, run)
    end(attempt, "paused")
    return Run.objects.get(pk=run.pk)


def imported(operator, name, prompt="1 + 1?"):
    rows = "\n".join(json.dumps({"id": id, "prompt": prompt, "answer": "2"}) for id in "abc")
    dataset = create_dataset(operator, name, SimpleUploadedFile(f"{name}.jsonl", rows.encode()), {}, 0)
    work()
    return Dataset.objects.get(pk=dataset.pk)


def reading(dataset):
    return smoke(sources__0__data={"dataset": dataset.name})


@pytest.fixture
def world(operator, settings):
    """A run with the secret wherever a run can hold text, and a fork of it that has none."""
    run = start_run(operator, f"first {SECRET}", smoke())
    edit_run(operator, run, f"{SECRET} run", labels=[SECRET], notes=SECRET)
    attempt, _ = claim_next_run()
    report(attempt, STARTED)
    save_checkpoint(attempt, 1)
    fork = fork_run(operator, Run.objects.get(pk=run.pk), "the fork")
    pause_run(operator, fork)
    store(run, 1, f"git log --all -p {SECRET}")
    report(attempt, flag(1, "1/0") | {"evidence": SECRET}, {"kind": SECRET}, metrics(2, **{SECRET: "NaN"}))
    attempt.held_events.create(seq=1000, body=json.dumps(SECRET))
    rule = {"name": SECRET, "mode": "monitor", "rule": {"kind": "regex", "pattern": SECRET}}
    change_controls(operator, run, {"penalties": [rule | {"strategy": {"action": "signed"}}]}, reason=SECRET)
    edit_run(operator, run, project=SECRET)
    post_notice(operator, run, SECRET)
    set_webhook(operator, run, f"http://{SECRET}.invalid/")
    schedule_audits(operator, run, every=5)
    end(attempt, "failed", SECRET)
    run.refresh_from_db()
    audit = start_audit(operator, run)
    work()
    export = start_export(operator, run, 1)
    own_link = create_share(operator, [run], title=SECRET)
    shared_link = create_share(operator, [run, fork], title=f"The {SECRET} run and its fork")
    create_share(operator, [run, fork], aliases={SECRET: "A"})
    logs = [f"runs/{run.pk}/attempt-1/events.jsonl", f"jobs/{audit.pk}/attempt-1/job.log", "jobs/0/attempt-1/job.log"]
    for path in [*logs, f"artifacts/handovers/rollhouse-run-{run.pk}-attempt-1-2026/log/events.jsonl"]:
        artifacts.write_atomically(f"{settings.HOME}/{path}", SECRET.encode())
    return SimpleNamespace(run=run, fork=fork, audit=audit, export=export, own_link=own_link, shared_link=shared_link)


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def holders_of(text, home):
    """The tables and the files in which the text is."""
    with connection.cursor() as cursor:
        query = "SELECT 1 FROM {} row WHERE row::text ILIKE %s LIMIT 1"
        names = connection.introspection.table_names()
        tables = [name for name in names if cursor.execute(query.format(name), [f"%{text}%"]).fetchone()]
    return tables + [str(path) for path, content in files_in(home).items() if text.encode() in content + bytes(path)]


def check_the_fork_can_resume(api, fork):
    assert api.post(f"/api/v1/runs/{fork.pk}/resume/").json()["parent"] is None
    attempt, _ = claim_next_run()
    assert (attempt.run, start_of(attempt).must_find) == (fork, 1)
    assert fork.checkpoint_store.check(1, reads_files=True).components.keys() == {"model", "optimizer"}


def test_deleting_a_run_for_good_leaves_none_of_its_text_and_its_fork_whole(world, tidy, api, settings, client):
    assert len(holders_of(SECRET, settings.HOME)) >= 20
    assert api.delete(f"/api/v1/runs/{world.run.pk}/").status_code == 204
    tidy("bin/purge", runs=[world.run])
    assert holders_of(SECRET, settings.HOME) == []
    assert (Chunk.objects.count(), Job.objects.count(), Leftover.objects.count()) == (0, 0, 0)
    assert all(path.is_relative_to(world.fork.folder_url) for path in files_in(settings.HOME))
    links = [client.get(f"/public/{link.key}/api/overview/") for link in (world.own_link, world.shared_link)]
    assert [reply.status_code for reply in links] == [404, 200]
    assert "a deleted run" in Page(world.fork.owner, f"/runs/{world.fork.pk}/settings").text
    check_the_fork_can_resume(api, world.fork)


@pytest.mark.parametrize("moment", ["among the rows", "before the files", "among the files"])
def test_a_crash_half_way_loses_nothing_else_and_the_deletion_is_finished_later(
    world, tidy, api, settings, monkeypatch, moment
):
    def crash(*arguments):
        raise Crash

    def remove_one_file(url):
        if Path(url).is_dir():
            next(iter(files_in(url))).unlink()
            raise Crash

    tidy("bin", runs=[world.run])
    before = holders_of(SECRET, settings.HOME)
    with monkeypatch.context() as patch:
        if moment == "among the rows":
            patch.setattr(Leftover.objects, "bulk_create", crash)
        else:
            patch.setattr(artifacts, "remove", crash if moment == "before the files" else remove_one_file)
        with pytest.raises(Crash):
            tidy("bin/purge", runs=[world.run])
    if moment == "among the rows":
        assert holders_of(SECRET, settings.HOME) == before
        tidy("bin/purge", runs=[world.run])
    else:
        assert holders_of(SECRET, settings.HOME)
        tasks.tidy_up()
    assert holders_of(SECRET, settings.HOME) == []
    (comparison := Comparison(bytes_to_read=1e9)).compare()
    assert (comparison.problems, comparison.checkpoints_read) == ([], 1)
    check_the_fork_can_resume(api, world.fork)


def test_files_that_cannot_be_removed_are_reported_and_tried_again(world, tidy, api, settings, monkeypatch):
    def refuse(url):
        raise PermissionError("The disk is read-only.")

    tidy("bin", runs=[world.run])
    with monkeypatch.context() as patch:
        patch.setattr(artifacts, "remove", refuse)
        tidy("bin/purge", runs=[world.run])
    assert "The disk is read-only." in Page(world.run.owner, "/storage").text
    tasks.tidy_up()
    assert (holders_of(SECRET, settings.HOME), api.get("/api/v1/storage/").json()["stuck"]) == ([], [])


def test_a_run_in_the_bin_is_nowhere_and_comes_back_whole(world, tidy, api, ids, client, operator, settings):
    def everything():
        own = ["", "revisions/", "checkpoints/", "log/", "flags/", "trajectories/", "notices/", "series/?tag=x"]
        routes = [f"/api/v1/runs/{world.run.pk}/{route}" for route in own]
        routes += [f"/api/v1/jobs/{world.audit.pk}/result/", f"/api/v1/shares/{world.own_link.pk}/"]
        routes += [f"/public/{world.own_link.key}/api/tags/", f"/public/{world.shared_link.key}/api/tags/?run=1"]
        replies = [api.get(route) for route in routes]
        return [(reply.status_code, reply.json() | {"updated": None}) for reply in replies]

    api.post(f"/api/v1/jobs/{world.export.pk}/cancel/")
    before = everything(), files_in(settings.HOME)
    assert {status for status, _ in before[0]} == {200}
    api.delete(f"/api/v1/runs/{world.run.pk}/")
    assert {status for status, _ in everything()} == {404}
    assert (ids("runs", archived="any"), ids("jobs"), ids("bin")) == ([world.fork.pk], [], [world.run.pk])
    assert [link["runs"] for link in api.get("/api/v1/shares/").json()["results"]] == [[world.fork.pk]] * 2
    assert SECRET not in api.get("/api/v1/runs/choices/").text
    own_pages = [f"/runs/{world.fork.pk}/{tab}" for tab in ("checkpoints", "changes")]
    for address in ["/compare", "/jobs", "/storage", f"/compare?runs={world.run.pk}", *own_pages]:
        assert SECRET not in Page(operator, address).text, address
    assert f"Run {world.run.pk} is in the bin" in Page(operator, f"/runs/{world.run.pk}").text
    Page(operator, "/bin").click({"from-bin": "restore", "kind": "run", "item": world.run.pk})
    assert (everything(), files_in(settings.HOME)) == before


def test_a_run_that_is_training_is_paused_and_cannot_go_for_good_until_it_has_ended(run, tidy, operator):
    attempt, _ = claim_next_run()
    report(attempt, STARTED)
    playground = open_playground(operator, run, 0)
    claim_next_job()
    waiting = start_run(operator, "waiting", smoke())
    tidy("bin", runs=[run, waiting])
    assert (report(attempt).state, Job.objects.get().status) == ("paused", "cancelled")
    assert "still ending" in tidy("bin/purge", 409, runs=[run])["detail"]
    close_job(playground)
    assert "still saving" in tidy("bin/purge", 409, runs=[run])["detail"]
    save_checkpoint(attempt, 1)
    end(attempt, "paused")
    assert claim_next_run() is None
    tidy("bin/restore", runs=[run])
    assert (Run.objects.get(pk=run.pk).status, run.checkpoints.count()) == ("paused", 1)


def test_a_trainer_is_told_that_its_run_is_in_the_bin_and_can_deliver_once_it_is_back(api, tidy, operator):
    run = create_external_run(operator, "theirs", key="k")
    batch = {"attempt": 1, "events": numbered(metrics(1, x=1))}
    tidy("bin", runs=[run])
    assert "is in the bin" in api.post(f"/api/v1/runs/{run.pk}/events/", batch).json()["detail"]
    assert "is in the bin" in api.post("/api/v1/runs/", {"name": "n", "external": True, "key": "k"}).json()["detail"]
    tidy("bin/restore", runs=[run])
    assert api.post(f"/api/v1/runs/{run.pk}/events/", batch).json()["acked"] == 1


def test_what_a_pin_or_another_run_needs_stays_in_the_bin(operator, tidy, settings, tmp_path, make_user, api_as):
    pinned, read, free = (trained(operator, name, smoke()) for name in ("pinned", "read", "free"))
    pin_checkpoint(operator, pinned, 1, True)
    (tmp_path / "link").symlink_to(read.checkpoint_store.url(1))
    reader = Run.objects.create(name="reader", owner=operator, spec={"model": {"name": f"{tmp_path}/link/model"}})
    assert "not in the bin" in tidy("bin/purge", 409, runs=[free])["detail"]
    tidy("bin", runs=[pinned, read, free])
    by_another = api_as(make_user("operator", "other")).post("/api/v1/bin/purge/", {"runs": [free.pk]})
    assert "Only its owner" in by_another.json()["detail"]
    runs_folder = Path(free.folder_url).parent
    runs_folder.rename(tmp_path / "unmounted")
    assert "Mount or restore it" in tidy("bin/purge", 409, runs=[free])["detail"]
    (tmp_path / "unmounted").rename(runs_folder)

    after = Page(operator, "/bin").click("empty-bin")
    assert ("step 1 is pinned" in after, f"The spec of {reader} names a file" in after) == (True, True)
    assert {path.name for path in runs_folder.iterdir()} == {str(pinned.pk), str(read.pk)}


def test_a_snapshot_of_code_goes_with_the_last_run_or_template_that_names_it(operator, tidy, settings, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "reward.py").write_text("def score(rollout):\n    return 1\n")
    settings.CODE_ROOTS = [code]
    spec = smoke(sources__0__environment={"reward": f"{code}/reward.py:score"})
    first, second = (start_run(operator, name, spec) for name in "ab")
    snapshot = Path(settings.ARTIFACTS_URL, "code", f"{first.spec['code']['hash']}.zip")
    tidy("bin", runs=[first, second])
    for run, stays in [(first, True), (second, False)]:
        tidy("bin/purge", runs=[run])
        Leftover.objects.update(due=timezone.now())
        tasks.tidy_up()
        assert snapshot.exists() == stays

    third = start_run(operator, "c", spec)
    save_template(operator, "kept", third.spec)
    tidy("bin", runs=[third])
    tidy("bin/purge", runs=[third])
    Leftover.objects.update(due=timezone.now())
    tasks.tidy_up()
    assert snapshot.exists()


def test_a_store_that_is_no_local_folder_is_measured_and_emptied_too(operator, tidy, api, settings, tmp_path):
    settings.ARTIFACTS_URL = f"memory://{tmp_path}"
    parent = trained(operator, "parent", smoke())
    fork = fork_run(operator, parent)
    found = api.get("/api/v1/storage/").json()
    assert (found["free"], [entry["size"] == entry["freed"] > 0 for entry in found["largest"]]) == (None, [True] * 2)
    tidy("bin", runs=[parent])
    tidy("bin/purge", runs=[parent])
    assert (artifacts.file_sizes(parent.folder_url), fork.checkpoint_store.check(1, reads_files=True).step) == ({}, 1)


def test_a_sweep_goes_with_its_last_run(operator, tidy, ids, settings):
    first, second = start_sweep(operator, SECRET, smoke(), seeds=[0, 1]).runs.all()
    tidy("bin", runs=[first, second])
    assert ids("sweeps") == []
    tidy("bin/purge", runs=[first])
    assert Sweep.objects.exists()
    tidy("bin/purge", runs=[second])
    assert holders_of(SECRET, settings.HOME) == []


def test_a_confidential_dataset_goes_for_good_with_its_upload_once_no_run_needs_it(operator, tidy, api, ids, settings):
    dataset = imported(operator, SECRET, prompt=SECRET)
    run = start_run(operator, "reader", reading(dataset))
    assert f"is used by {run}" in api.delete(f"/api/v1/datasets/{dataset.pk}/").json()["detail"]
    tidy("bin", runs=[run], datasets=[dataset])
    assert (ids("datasets", archived="any"), ids("jobs")) == ([], [])
    assert api.get(f"/api/v1/uploads/{dataset.upload_id}/preview/").status_code == 404
    assert "No dataset named" in api.post("/api/v1/runs/", {"name": "n", "spec": reading(dataset)}).json()["detail"]
    assert f"is used by {run}" in tidy("bin/purge", 409, datasets=[dataset])["detail"]
    tidy("bin/restore", runs=[run])
    assert ids("datasets") == [dataset.pk]

    trial = start_trial(operator, reading(dataset), {})
    tidy("bin", runs=[run], datasets=[dataset])
    assert f"being read by {trial}" in tidy("bin/purge", runs=[run], datasets=[dataset])["refused"][0]["detail"]
    tidy("bin", jobs=[trial])
    tidy("bin/purge", jobs=[trial], datasets=[dataset])
    assert (holders_of(SECRET, settings.HOME), files_in(settings.HOME)) == ([], {})


def test_other_versions_outlive_a_deleted_one_whose_number_is_not_given_again(operator, tidy, api):
    def edited(dataset, task):
        made = exclude_tasks(operator, dataset, [task], "to see")
        work()
        return Dataset.objects.get(pk=made.pk)

    first = imported(operator, "sums")
    second = edited(first, "a")
    third = edited(second, "b")
    tidy("bin", datasets=[first, third])
    fourth = edited(second, "c")
    assert [task["id"] for task in api.get(f"/api/v1/datasets/{fourth.pk}/tasks/").json()["results"]] == ["b"]
    tidy("bin", datasets=[fourth])
    tidy("bin/purge", datasets=[first, third, fourth])
    assert len(api.get(f"/api/v1/datasets/{second.pk}/tasks/").json()["results"]) == 2
    assert (Path(second.upload.url).exists(), imported(operator, "sums").version) == (True, 5)


def test_what_is_archived_leaves_the_lists_and_goes_on_working(operator, tidy, api, ids, client):
    dataset = imported(operator, SECRET)
    job = Job.objects.get()
    run = trained(operator, "old", reading(dataset))
    link = create_share(operator, [run])
    items = {"runs": [run], "jobs": [job], "datasets": [dataset]}
    tidy("archive", **items)
    for kind, (item,) in items.items():
        assert (ids(kind), ids(kind, archived="true")) == ([], [item.pk])
        assert api.get(f"/api/v1/{kind}/{item.pk}/").json()["archived"]
    for address in ("/jobs", "/datasets"):
        assert [SECRET in Page(operator, address + query).text for query in ("", "?archived=true")] == [False, True]
    assert SECRET not in Page(operator, "/runs/new").text
    assert client.get(f"/public/{link.key}/api/tags/").status_code == 200
    fork = fork_run(operator, run)
    assert "Pause or stop it first" in tidy("archive", 409, runs=[fork])["detail"]
    Job.objects.update(created=timezone.now() - timedelta(days=2))
    delete_expired_jobs()
    Page(operator, f"/jobs/{job.pk}").click({"tidy": "unarchive", "kind": "job", "item": job.pk})
    assert ids("jobs") == [job.pk]


def test_a_job_goes_to_the_bin_and_for_good_without_its_run(world, tidy, api, ids):
    assert api.delete(f"/api/v1/jobs/{world.audit.pk}/").status_code == 204
    assert (ids("jobs"), ids(f"runs/{world.run.pk}/hack-audits")) == ([world.export.pk], [])
    tidy("bin", runs=[world.run])
    assert "Restore that first" in tidy("bin/restore", 409, jobs=[world.audit])["detail"]
    tidy("bin/restore", runs=[world.run])
    assert ids("bin") == [world.audit.pk]
    tidy("bin/purge", jobs=[world.audit])
    assert (artifacts.exists(world.audit.folder.url), world.run.checkpoint_store.steps()) == (False, [1])


def test_the_disk_is_counted_by_part_and_by_item_with_shared_files_once(world, tidy, api, settings):
    def size(*folders):
        return sum(len(content) for folder in folders for content in files_in(folder).values())

    found = api.get("/api/v1/storage/").json()
    inodes = {path.stat().st_ino: path.stat().st_size for path in files_in(settings.HOME)}
    assert sum(found["parts"].values()) - found["parts"]["Database"] == sum(inodes.values())
    fork = next(entry for entry in found["largest"] if (entry["kind"], entry["id"]) == ("run", world.fork.pk))
    assert (fork["size"], fork["size"] - fork["freed"]) == (size(world.fork.folder_url), len("model 1optimizer 1"))
    assert found["largest"][0]["name"] == str(world.run)

    Page(world.run.owner, "/storage").click({"bin-kind": "run", "item": world.run.pk})
    (entry,) = api.get("/api/v1/bin/").json()["results"]
    before = size(settings.HOME)
    tidy("bin/purge", runs=[world.run])
    # The handover and the expired job's log are counted under no run.
    assert before - size(settings.HOME) == entry["size"] + 2 * len(SECRET)


def test_queued_runs_start_in_the_order_that_they_are_given(operator, api, settings):
    def move(run, position):
        return api.post(f"/api/v1/runs/{run.pk}/queue/", {"position": position}).json()

    first, second, third = (start_run(operator, name, smoke()) for name in "abc")
    assert move(third, 1)["queue"] == [third.pk, first.pk, second.pk]
    assert move(first, 99)["queue"] == [third.pk, second.pk, first.pk]
    late = start_run(operator, "late", smoke())
    settings.MAX_LIVE_RUNS = 4
    assert [attempt.run for attempt, _ in iter(claim_next_run, None)] == [third, second, first, late]
    assert "is not queued" in move(first, 1)["detail"]


def test_many_runs_are_labelled_and_stopped_at_once_and_each_refusal_is_named(operator, api):
    first, second = (create_external_run(operator, name) for name in "ab")
    edit_run(operator, first, project="p", labels=["old", "own"])
    Run.objects.filter(pk=second.pk).update(status="finished")
    both = {"runs": [first.pk, second.pk, 0]}
    reply = api.post("/api/v1/runs/relabel/", both | {"add": ["new"], "remove": ["old"]}).json()
    assert [entry["detail"] for entry in reply["refused"]] == ["There is no run 0."]
    assert list(Run.objects.order_by("id").values_list("project", "labels")) == [("p", ["own", "new"]), ("", ["new"])]
    reply = api.post("/api/v1/runs/stop/", both).json()
    assert ([entry["id"] for entry in reply["done"]], len(reply["refused"])) == ([first.pk], 2)


def test_the_settings_tab_saves_the_project_labels_and_notes(operator):
    run = edit_run(operator, create_external_run(operator, "theirs"), labels=["a, b", 'c"'])
    page = Page(operator, f"/runs/{run.pk}/settings")
    page.fill("run-labels", f"{page.value('run-labels')}, new,")
    page.fill("run-notes", "Two\nlines")
    edit_run(operator, run, project="a colleague's")
    page.click("save-settings")
    run.refresh_from_db()
    assert (run.project, run.labels, run.notes) == ("a colleague's", ["a, b", 'c"', "new"], "Two\nlines")


@pytest.mark.slow
def test_the_commands_tidy_a_server(live_server, operator, monkeypatch):
    def rollhouse(*arguments, exit_code=0, typed=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=typed, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    monkeypatch.setenv("ROLLHOUSE_URL", live_server.url)
    monkeypatch.setenv("ROLLHOUSE_TOKEN", create_token(operator, "terminal")[1])
    dataset = imported(operator, "sums")
    first, second = (start_run(operator, name, smoke()).pk for name in ("first", "second"))
    assert [line.split()[2] for line in rollhouse("runs", "queue", second).splitlines()] == ["name", "second", "first"]
    rollhouse("runs", "label", first, "--add", "best", "--project", "p")
    rollhouse("runs", "notes", first, "Went well.")
    assert Run.objects.get(labels=["best"], project="p", notes="Went well.").pk == first
    rollhouse("jobs", "archive", Job.objects.get().pk)
    assert ["import" in rollhouse("jobs", "list", *flags) for flags in ([], ["--archived"])] == [False, True]
    assert "sums v1" in rollhouse("storage")
    assert "There is no run 0." in rollhouse("runs", "delete", first, second, 0, exit_code=1)
    rollhouse("runs", "restore", first)
    assert "second" in rollhouse("bin", "list")
    rollhouse("datasets", "delete", dataset.pk, "--for-good", typed="n", exit_code=1)
    assert Dataset.objects.get().binned is None
    rollhouse("datasets", "delete", dataset.pk)
    rollhouse("bin", "empty", typed="y")
    assert (Run.objects.get().pk, Dataset.objects.count()) == (first, 0)
