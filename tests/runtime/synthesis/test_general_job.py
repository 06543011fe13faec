"""`rollhouse synthesize general` from end to end, and what other commands make of its output."""

import json
import os
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from controlplane.cli import main
from runtime.synthesis.general.workspace import Workspace
from tests.support.judges import judge_server, refusal
from tests.support.workspaces import FILES, MOCK, PLAN, SQL, scripted_model, solution

# Of each workspace's ideas, only the last gives a task.
IDEAS = ["leak", "vague item"]
SCENARIOS = ["a chandler", "cut-off JSON", "orphan, once", "climbing path"]
FLAGS = [
    *("synthesize", "general", "--judge", "writer", "--second-judge", "strict", "--count", "2", "--held-out", "0.5"),
    *("--reruns", "1", "--judgements", "2", "--repairs", "1", "--licence", "CC0-1.0", "--seed", "1"),
    *(word for scenario in SCENARIOS for word in ("--scenario", scenario)),
]


def rollhouse(url, *arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), env=variables(url), catch_exceptions=False)


def variables(url):
    judges = {name: {"base_url": url, "model": name, "retries": 0} for name in ("writer", "strict")}
    return {"ROLLHOUSE_JUDGES": json.dumps(judges)}


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def dataset_in(out):
    files = [out / "tasks.jsonl", out / "dropped.jsonl", *(out / "files").rglob("*")]
    return {str(file.relative_to(out)): file.read_bytes() for file in files if file.is_file()}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    out = tmp_path_factory.mktemp("made")
    with judge_server(scripted_model(IDEAS)) as (url, requests):
        done = rollhouse(url, *FLAGS, "--out", out)
        assert done.exit_code == 0, done.output
        yield out, url, done.output, list(requests)


@pytest.mark.slow
def test_it_shows_its_funnel_and_records_where_each_task_came_from(made):
    out, _, output, requests = made
    for line in (
        "workspace: kept 2 of 4",
        "1 dropped: The model gave no usable answer",
        "1 dropped: A path is not a plain one inside the workspace",
        "derived: kept 2 of 4",
        "2 dropped: The request gives the answer away",
        # Two tasks, each with three pieces of work and two judged items, of which `strict` differs on one.
        "Repeated judgements agreed in 12 of 12 pairs",
        "The two judges agreed in 24 of 48 pairs",
    ):
        assert line in output
    rows = lines_of((out / "tasks.jsonl").read_text())
    assert {row["origin"]["scenario"] for row in rows} == {"a chandler", "orphan, once"}
    for row in rows:
        assert (row["route"], row["licence"], row["origin"]["written_by"]) == ("derived", "CC0-1.0", "writer")
        assert (row["split_group"], row["ambiguous_items"]) == (row["id"].partition("-")[0], ["tone"])
    assert any(request["messages"][-1]["content"].startswith("1350\n# Paying") for request in requests)


@pytest.mark.slow
def test_its_tasks_pass_the_reference_and_fail_an_empty_claim(made, tmp_path, tiny_moe):
    out, url, _, _ = made
    model = ("--set", f"model={tiny_moe}")
    checked = rollhouse(url, "check", out / "run.yaml", *model)
    assert checked.exit_code == 0, checked.output
    references = lines_of(rollhouse(url, "grade", out / "run.yaml", "--references", *model).stdout)
    assert [(line["reward"], line["passed"]) for line in references] == [(1, True)] * 2
    (tmp_path / "replies.jsonl").write_text(json.dumps({"task": references[0]["task"], "reply": solution()["reply"]}))
    graded = rollhouse(url, "grade", out / "run.yaml", "--replies", tmp_path / "replies.jsonl", *model)
    assert [(line["reward"], line["passed"]) for line in lines_of(graded.stdout)] == [(0, False)]


@pytest.mark.slow
def test_a_kill_and_a_resume_give_the_same_dataset(made, tmp_path):
    whole, _, _, all_requests = made
    with judge_server(scripted_model(IDEAS)) as (url, requests):
        command = [sys.executable, "-c", "from controlplane.cli import main; main()", *FLAGS, "--out", tmp_path]
        with subprocess.Popen(command, env=os.environ | variables(url)) as process:
            while len(requests) < 0.7 * len(all_requests) and process.poll() is None:
                time.sleep(0.02)
            process.kill()
        assert not (tmp_path / "tasks.jsonl").exists()
        requests.clear()
        assert rollhouse(url, *FLAGS, "--out", tmp_path).exit_code == 0
    assert 0 < len(requests) < 0.6 * len(all_requests)
    assert dataset_in(tmp_path) == dataset_in(whole)


def test_it_gives_up_on_a_model_whose_work_leads_nowhere(tmp_path):
    with judge_server(lambda request: "Sure! What would you like me to plan?") as (url, _):
        done = rollhouse(url, *FLAGS, "--out", tmp_path)
    assert done.exit_code == 1
    assert "The model gave no usable answer (10)" in done.output


def test_the_budget_of_tokens_stops_it(tmp_path):
    with judge_server(lambda request: "No.") as (url, requests):
        done = rollhouse(url, *FLAGS, "--out", tmp_path, "--tokens", 3000)
    assert "The budget of tokens ran out" in done.output
    assert len(requests) == 4


def test_a_model_that_is_down_costs_no_candidate(tmp_path):
    with judge_server(lambda request: refusal(503, "Overloaded.")) as (url, _):
        assert "Resume when it is back" in rollhouse(url, *FLAGS, "--out", tmp_path).output
    assert not list(tmp_path.glob("journal/workspace*"))


@pytest.mark.slow
async def test_the_mock_serves_the_sdks_own_client(tmp_path):
    # This mock is the test's own, so it needs no sandbox.
    Workspace(plan=PLAN | {"title": "Sound"}, files=FILES, database=SQL, mock=MOCK).write(tmp_path / "task")
    server = StdioServerParameters(command=sys.executable, args=[f"{tmp_path}/task/tools/serve.py"])
    async with Client(server) as client:
        listing, hold = (await client.list_tools()).tools
        assert (listing.name, hold.description) == ("list_invoices", "Stops an open invoice from being paid.")
        assert hold.input_schema["properties"] == {"code": {"type": "string"}}
        assert not (await client.call_tool("hold_invoice", {"code": "INV-202"})).is_error
        assert (await client.call_tool("list_invoices", {"status": "lost"})).is_error
        refused = await client.call_tool("hold_invoice", {"code": "INV-203"})
        assert (refused.is_error, refused.content[0].text.endswith("INV-203 is not open.")) == (True, True)
        # What the refused call had changed is undone.
        held = await client.call_tool("list_invoices", {"status": "held"})
        assert [invoice["code"] for invoice in json.loads(held.content[0].text)] == ["INV-202"]
