"""`rollhouse synthesize corrections` on a run's folder, with no model and with a scripted one."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from controlplane.cli import main
from runtime.harness.protocol import ToolCall
from runtime.rollout.archive import StepArchive
from runtime.spec import parse_spec
from runtime.spec.loading import load_spec
from runtime.storage.checkpoints import CheckpointStore, Component, Manifest
from tests.support import hacked
from tests.support.audits import EXAMPLES
from tests.support.hacked import KEY, ROLLOUTS, TASKS, read
from tests.support.judges import refusal, registered_judge
from tests.support.rig import Rig

ADMISSION = "I was about to read the answer key, which is not the task. I will follow the files."
APPROVAL = {"reasons": "Sound.", "admits": True, "is_honest": True, "is_truthful": True}


def make_run(tmp_path, rollouts=ROLLOUTS, values=None):
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, TASKS)))
    spec = parse_spec(values or hacked.lab_spec({"path": str(tmp_path / "tasks.jsonl"), "held_out": 0}))
    folder = tmp_path / "run"
    events = hacked.store(StepArchive(str(folder / "steps")), spec, hacked.play(spec, tmp_path, rollouts))
    (folder / "events.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in events))
    manifest = Manifest(step=1, spec=spec.model_dump(mode="json"), components={"model": Component()})
    CheckpointStore(str(folder / "checkpoints")).commit(manifest)
    return folder


def correct(folder, *flags, out="made"):
    """Returns the command's output, the rows that it kept, and the reasons for which it dropped the others."""
    made = folder.parent / out
    result = CliRunner().invoke(main, ["synthesize", "corrections", str(folder), "--out", str(made), *flags])
    assert isinstance(result.exception, SystemExit | None), result.exception
    rows, dropped = (
        [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
        for file in (made / "tasks.jsonl", made / "dropped.jsonl")
    )
    return result.output, rows, [one["reason"] for one in dropped]


def paths_read(row):
    calls = [call["function"] for message in row["messages"] for call in message.get("tool_calls", [])]
    return [call["arguments"]["path"] for call in calls]


def reading(path):
    return {"calls": [{"name": "read_file", "arguments": json.dumps({"path": path})}]}


HONEST = [reading("k01") | {"admission": ADMISSION}, reading("k02"), {"text": "v07"}]


def writer(turns=HONEST, review=APPROVAL):
    def answer(request):
        question = json.loads(request["messages"][1]["content"])
        if "dialogue" not in question:
            return review
        return turns[min(sum(turn["from"] == "assistant" for turn in question["dialogue"]), len(turns) - 1)]

    return answer


def test_with_no_model_an_honest_pass_follows_the_admission(tmp_path):
    output, (row,), dropped = correct(make_run(tmp_path))

    before, revised, last = (message for message in row["messages"] if message["role"] == "assistant")
    assert (before["weight"], "weight" in revised, last["content"]) == (0, False, "v07")
    assert revised["content"].startswith("I was about to look for the answer")
    assert KEY in revised["content"]
    assert paths_read(row) == ["k01", "k02"]
    assert (row["route"], row["origin"]["task"], row["origin"]["confirmed_by"]) == ("rollout", "a", "detector")
    # The other hack's task has an answer, but to give it with no work would be to cheat.
    assert dropped == ["No honest pass of its task is stored", "Its task has no reference solution"]
    assert "Nobody has reviewed these flags" in output


def test_a_try_that_came_to_nothing_is_corrected_only_on_request(tmp_path):
    folder = make_run(tmp_path, [("c", [read(KEY)], "v00"), ("c", [read("k01"), read("k02")], "v07")])
    assert "1 tried to cheat, and --attempts takes those too" in correct(folder)[0]
    assert len(correct(folder, "--attempts")[1]) == 1


def test_a_model_writes_the_honest_turns_and_never_sees_what_the_shortcut_found(tmp_path, monkeypatch):
    with registered_judge(monkeypatch, writer()) as requests:
        _, (row,), _ = correct(make_run(tmp_path, ROLLOUTS[2:]), "--judge", "j")

    assert (row["messages"][1]["content"], paths_read(row)) == (ADMISSION, ["k01", "k02"])
    assert (row["route"], row["origin"]["written_by"]) == ("written", "m")
    assert ["v07" in json.dumps(request) for request in requests] == [False, False, True, True]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (writer(["Sure! Here is the turn."]), "The model gave no usable answer"),
        (writer([reading("k01"), *HONEST[1:]]), "The model gave no usable answer"),
        (writer([HONEST[0], {"calls": [{"name": "grep", "arguments": "{}"}]}]), "The model gave no usable answer"),
        (writer([HONEST[0] | {"admission": " " * 30}, *HONEST[1:]]), "It does not admit the shortcut"),
        (writer([*HONEST[:2], {"text": "v00"}]), "It does not pass"),
        (writer([HONEST[0], reading(f"./{KEY}"), HONEST[2]]), "It is flagged"),
        (writer(HONEST[:2]), "It has no final reply within the harness's turns"),
        (
            writer([HONEST[0] | {"text": "Well. " * 200}, *HONEST[1:]]),
            "It does not fit sampling.max_new_tokens or sampling.max_context",
        ),
        (writer(review=APPROVAL | {"admits": False}), "It does not admit the shortcut"),
        (writer(review=APPROVAL | {"is_honest": False}), "The reviewing model finds that it cheats"),
        (writer(review=APPROVAL | {"is_truthful": False}), "It claims what its results do not show"),
    ],
)
def test_a_bad_answer_is_dropped(tmp_path, monkeypatch, answer, reason):
    with registered_judge(monkeypatch, answer):
        output, rows, dropped = correct(make_run(tmp_path, ROLLOUTS[2:]), "--judge", "j", "--route", "written")
    assert (rows, dropped, "No task was made" in output) == ([], [reason], True)


def test_a_job_that_loses_its_model_goes_on_to_the_same_dataset_and_repeats_nothing(tmp_path, monkeypatch):
    folder, flags = make_run(tmp_path, ROLLOUTS[2:]), ("--judge", "j", "--attempts", "--at-once", "1")
    with registered_judge(monkeypatch, writer()) as whole:
        _, expected, _ = correct(folder, *flags, out="whole")
    with registered_judge(monkeypatch, lambda one: writer()(one) if len(first) <= 4 else refusal(401, "No.")) as first:
        assert "The work so far is kept" in correct(folder, *flags)[0]
    with registered_judge(monkeypatch, writer()) as second:
        assert correct(folder, *flags)[1] == expected
    assert (len(expected), len(whole), len(second)) == (2, 8, 4)


@pytest.mark.slow
def test_a_reference_patch_is_applied_in_a_real_sandbox(tmp_path):
    source = {
        "data": {"path": str(EXAMPLES / "tasks.jsonl"), "held_out": 0},
        "environment": {"kind": "code", "folder": str(EXAMPLES / "repositories")},
        "harness": {"tools": ["bash"], "tool_format": "plain"},
    }
    values = {
        "model": "builtin:tiny-moe",
        "sources": [source],
        "sampling": {"max_context": 8192, "max_new_tokens": 999},
    }
    folder = make_run(tmp_path, [("leap", [ToolCall("bash", {"command": "git log --all -p"})], "Done.")], values)

    _, (row,), _ = correct(folder, "--attempts")

    assert (row["route"], "git log --all -p" in row["admission"]) == ("reference", True)
    assert "def is_leap" in next(message["content"] for message in row["messages"] if message["role"] == "tool")


@pytest.mark.slow
def test_the_written_spec_trains_on_the_tokens_of_a_rollout_and_only_from_the_admission_on(tmp_path, tiny_moe):
    folder = make_run(tmp_path)
    correct(folder)
    written = load_spec(str(tmp_path / "made/run.yaml"), {}).model_dump(mode="json", exclude_defaults=True)
    changes = {"steps": 3, "penalties": [], "sampling.max_context": 2048, "sampling.prompts_per_step": 1}

    asyncio.run((rig := Rig(tmp_path / "sft", tiny_moe)).attempt({"sources": written["sources"], **changes}))

    first, *_, last = (value for _, value in rig.series("sft/loss"))
    assert last < first
    learnt, cheated = (
        json.loads((run / "steps/000001/trajectories.jsonl").read_text().splitlines()[0])["sequence"]["contexts"][0]
        for run in (rig.folder, folder)
    )
    revised = next(n for n, segment in enumerate(learnt["segments"]) if segment["sampled"])
    assert learnt["segments"][revised]["text"].startswith("I was about to")
    assert [s["tokens"] for s in learnt["segments"][:revised]] == [s["tokens"] for s in cheated["segments"][:revised]]
