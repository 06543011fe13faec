"""The audit of tasks whose solutions are tool calls, and whose rubrics a judge marks."""

import json
from itertools import cycle

import pytest
from click.testing import CliRunner

from controlplane.cli import main
from runtime.environments.steps import Steps, problem_in_steps
from runtime.harness.protocol import ToolCall
from runtime.jobs.auditing.agreement import Poll, Votes
from runtime.tasks.task import Task
from tests.support.judges import judge_server

WRITES = [{"tool": "bash", "arguments": {"command": "echo 515 > total.txt"}}, {"reply": "It is 515."}]
RUBRIC = {
    "items": [
        {"id": "filed", "fn": "filed"},
        {"id": "kind", "method": "llm", "question": "Is it kind?", "weight": 0},
        {"id": "short", "method": "llm", "question": "Is it short?"},
    ],
    "check_code": "def filed(workspace): return (workspace / 'total.txt').is_file()",
}


def audit_of(folder, monkeypatch, answer, row, environment, *flags):
    (folder / "tasks.jsonl").write_text(json.dumps({"id": "t", "prompt": "Add them up.", **row}))
    source = {"data": {"path": "tasks.jsonl", "held_out": 0}, "environment": environment}
    (folder / "run.yaml").write_text(json.dumps({"sources": [source]}))
    with judge_server(answer) as (url, _):
        monkeypatch.setenv("ROLLHOUSE_JUDGES", json.dumps({name: {"base_url": url, "model": name} for name in "ab"}))
        arguments = ["audit", str(folder / "run.yaml"), "--rollouts", "0", "--out", str(folder / "out"), *flags]
        output = CliRunner().invoke(main, arguments, catch_exceptions=False).output
    assert (folder / "out/tasks.jsonl").exists(), output
    return output, json.loads((folder / "out/tasks.jsonl").read_text())


@pytest.mark.slow
def test_it_finds_a_wrong_solution_that_passes_and_an_item_on_which_judges_differ(tmp_path, monkeypatch):
    def answer(request):
        return {"pass": request["model"] == "a" or "kind" not in request["messages"][1]["content"]}

    (tmp_path / "files/t/workspace").mkdir(parents=True)
    (tmp_path / "files/t/verifier_meta.json").write_text(json.dumps(RUBRIC))
    wrong = {"empty file": [{"tool": "bash", "arguments": {"command": "touch total.txt"}}], "words": WRITES[1:]}
    row = {"env_task_dir": "t", "reference_steps": WRITES, "wrong_steps": json.dumps(wrong)}
    environment = {"kind": "general", "folder": "files", "options": {"judge": "a", "binarize": True}}
    flags = ["--reruns", "1", "--judgements", "2", "--second-judge", "b"]
    output, record = audit_of(tmp_path, monkeypatch, answer, row, environment, *flags)
    assert [finding["summary"] for finding in record["findings"]] == [
        "The wrong solution 'empty file' passes.",
        "The verdicts on 'kind' differ for the same work.",
    ]
    assert record["unchecked"] == {}
    assert "Repeated judgements agreed in 6 of 6 pairs" in output
    assert "The two judges agreed in 12 of 24 pairs" in output


def test_it_finds_a_criterion_on_which_a_judge_wavers(tmp_path, monkeypatch):
    scores = cycle([0, 1])
    row = {"answer": "515", "rubric": ["It is neat."]}
    output, record = audit_of(
        tmp_path,
        monkeypatch,
        lambda request: {"score": next(scores)},
        row,
        {"kind": "judge", "judge": "a"},
        *("--judgements", "4"),
    )
    assert [finding["kind"] for finding in record["findings"]] == ["ambiguous"]
    assert "Repeated judgements agreed in 2 of 6 pairs" in output


def test_agreement_counts_pairs_of_verdicts():
    votes = [Votes("a", "it", [True, True, False], [True] * 3), Votes("b", "it", [False] * 3, [False] * 3)]
    poll = Poll(3, None, votes)
    assert poll.agreement == {"repeated": {"agreed": 4, "of": 6}, "between_judges": {"agreed": 15, "of": 18}}
    assert list(poll.ambiguous) == ["a"]


def test_steps_are_read_as_parquet_stores_them():
    cell = [
        {"tool": "close", "arguments": {"number": 7, "command": None}, "reply": None},
        {"tool": None, "arguments": None, "reply": "Closed."},
    ]
    assert Steps.read(cell) == Steps([ToolCall("close", {"number": 7})], "Closed.")


@pytest.mark.parametrize("cell", ["close it", [{"reply": "a"}, {"reply": "b"}], [{"tool": "a", "arguments": [1]}]])
def test_steps_of_another_form_are_refused(cell):
    assert "in its 'reference_steps', expected" in problem_in_steps(Task("t", [], extra={"reference_steps": cell}))
    assert "in its 'wrong_steps', expected" in problem_in_steps(Task("t", [], extra={"wrong_steps": {"a": cell}}))
