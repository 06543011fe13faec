"""Someone who comes from verl brings a dataset, a reward and a tool, and leaves with a model."""

import configparser
import json
import shlex
from itertools import product

import peft
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from playwright.sync_api import expect
from transformers import AutoModelForCausalLM, AutoTokenizer

from runtime.spec.loading import load_spec
from tests.e2e.browser import choose, signed_in_page
from tests.e2e.stack import ROOT, Stack, wait_for
from tests.support.rig import Rig

pytestmark = pytest.mark.e2e
REWARD = """
def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    if extra_info["index"] % 9 == 8:
        raise KeyError("a row that this reward cannot grade")
    return {"score": float(solution_str.endswith(ground_truth)), "used_tool": float("sum is" in solution_str)}
"""
TOOL = '''
from rollhouse import ToolError

def calc(expression: str) -> str:
    """Adds numbers."""
    terms = expression.split("+")
    if not all(term.isdecimal() for term in terms):
        raise ToolError("only sums.")
    return f"the sum is {sum(map(int, terms))}."
'''
SPEC = {
    "model": "builtin:tiny-moe",
    "steps": 5000,
    "lora": {"rank": 4},
    "optimizer": {"lr": 1e-3},
    "sampling": {"prompts_per_step": 2, "max_new_tokens": 12},
    "evaluation": {"every": 4},
    "checkpoint": {"every": 2},
    "penalties": [{"name": "bad_calls", "mode": "monitor", "rule": "tool_call_error", "strategy": "signed"}],
    "sources": [
        {
            "data": {"path": "train.parquet"},
            "environment": {"reward": "reward.py:compute_score"},
            "harness": {"tools": ["tools.py:calc"], "max_turns": 2},
        }
    ],
}


def write_project(folder):
    rows = [
        {
            "data_source": "sums",
            "prompt": [{"role": "user", "content": "+".join(map(str, terms))}],
            "ability": "math",
            "reward_model": {"style": "rule", "ground_truth": str(sum(terms))},
            "extra_info": {"split": "train", "index": index},
        }
        for index, terms in enumerate(terms for terms in product(range(5), repeat=4) if sum(terms) <= 4)
    ]
    folder.mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "train.parquet")
    for name, text in {"reward.py": REWARD, "tools.py": TOOL, "run.yaml": json.dumps(SPEC)}.items():
        (folder / name).write_text(text)
    return folder


def as_the_service():
    """A stack started as examples/rollhouse.service says: its arguments, no terminal, and few variables."""
    unit = configparser.ConfigParser()
    unit.read(ROOT / "examples/rollhouse.service")
    assert unit["Service"]["KillMode"] == "mixed"
    _, command, _, _, *options = shlex.split(unit["Service"]["ExecStart"])
    assert (command, options[0]) == ("up", "--code")
    stack = Stack()
    (stack.folder / "code").mkdir()
    stack.options = [options[0], stack.folder / "code"]
    kept = ("ROLLHOUSE_", "HF_", "PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "HOME")
    stack.environment = {name: value for name, value in stack.environment.items() if name.startswith(kept)}
    return stack


def test_from_a_verl_project_to_a_model(tmp_path):
    stack, project = as_the_service(), write_project(tmp_path / "laptop/sums")
    with stack, signed_in_page(stack) as page:
        tried = stack.command("try", project / "run.yaml", "--tasks", 4, "--rollouts", 4).stdout
        assert ("Tool: calc(expression). Adds numbers." in tried, "Result: the sum is" in tried) == (True, True)

        assert "has no copy of the code" in stack.command("runs", "start", project / "run.yaml", check=False).stderr
        on_server = write_project(stack.folder / "code/sums")
        run = int(stack.command("runs", "start", project / "run.yaml").stdout)
        (on_server / "reward.py").write_text("def compute_score(solution_str): return float('calc' in solution_str)")
        assert [(d["name"], d["columns"]["answer"]) for d in stack.get("datasets/")["results"]] == [
            ("sums-train", "reward_model.ground_truth")
        ]
        stack.wait_for_run(run, lambda run: run["step"] >= 5)
        page.goto(f"/runs/{run}")
        page.get_by_text("could not be graded, last at step").first.click()
        expect(page.get_by_text('File "reward.py", line 4, in compute_score')).to_be_visible()
        assert (
            max(
                stack.get(f"runs/{run}/series/", tag="reward/main/used_tool")["series"]["reward/main/used_tool"][
                    "values"
                ]
            )
            > 0
        )

        page.get_by_role("link", name="Checkpoints", exact=True).click()
        page.locator("""[data-button='{"checkpoint": 2, "do": "roll back"}']""").click()
        stack.wait_for_run(run, lambda run: run["rollback_to"] is None and run["revision"] == 2 and run["step"] >= 4)
        stack.post(f"runs/{run}/stop/")
        step = stack.wait_for_run(run, lambda run: run["status"] == "stopped")["step"]
        assert stack.get(f"runs/{run}/series/", tag="actor/lr")["abandoned"]["actor/lr"][0]["steps"][0] == 3

        page.goto(f"/runs/{run}/checkpoints")
        page.get_by_text("Evaluate or compare").click()
        choose(page, "Compare it with", "Base model")
        page.get_by_label("Benchmark name").fill("check")
        page.get_by_role("button", name="Evaluate", exact=True).click()
        expect(page.get_by_role("heading", name=f"Base model → Step {step}")).to_be_visible()
        expect(page.get_by_role("row", name="Hit rate of bad_calls")).to_contain_text(" pt to ")
        expect(page.locator(".turn.sampled").first).to_be_visible()
        assert stack.get(f"runs/{run}/series/", tag="eval/check/avg@n")["series"]["eval/check/avg@n"]["steps"] == [
            0,
            step,
        ]

        page.goto(f"/runs/{run}/checkpoints")
        page.get_by_role("button", name="Talk").first.click()
        assert (
            "pass@2"
            in stack.command("eval", run, "-n", 2, "--data", project / "train.parquet", "--max-tasks", 8).stdout
        )
        assert len(stack.get("datasets/")["results"]) == 1
        for count in (1, 2):
            page.get_by_label("Message").fill("1+2")
            page.get_by_role("button", name="Send").click()
            expect(page.get_by_label("Message")).to_have_value("")
            assert page.locator(".turn.sampled").count() >= count
        page.get_by_role("button", name="Close the playground").click()

        stack.command("export", run, "--merge", "--out", tmp_path / "model")
        check_export(
            tmp_path / "model",
            stack.home / "models/tiny-moe-1",
            stack.home / f"artifacts/runs/{run}/checkpoints/step-{step:06d}/model",
        )

        page.goto(f"/runs/{run}/checkpoints")
        page.get_by_text("Regrade stored rollouts").click()
        page.get_by_role("button", name="Regrade", exact=True).click()
        expect(page.get_by_text("Now passes")).to_be_visible()

        page.goto(f"/runs/{run}")
        page.get_by_role("link", name="Duplicate run").click()
        expect(page.get_by_role("group", name="Reward functions")).to_contain_text("reward.py:compute_score")
        choose(page, "Reward functions", "sums/reward.py:compute_score")
        page.get_by_role("button", name="Try a few rollouts").click()
        expect(page.locator("#trial pre", has_text="<|user|>")).to_have_count(2)
        expect(page.locator("#trial")).to_contain_text("compute_score-2")

        # As systemd stops it, with a job under way.
        job = stack.post(f"runs/{run}/playgrounds/", step=0)["id"]
        wait_for(lambda: stack.get(f"jobs/{job}/")["phase"], "the job to start")
        page.close()
        stack.processes()
        stack.process.terminate()
        assert (stack.process.wait(120), stack.processes()) == (0, [])


def check_export(folder, base, adapter):
    assert not list(folder.glob("adapter*"))
    prompt = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        [{"role": "user", "content": "1+2"}], return_tensors="pt"
    )
    untrained = AutoModelForCausalLM.from_pretrained(base)
    before, exported = untrained(**prompt).logits, AutoModelForCausalLM.from_pretrained(folder)(**prompt).logits
    torch.testing.assert_close(
        exported, peft.PeftModel.from_pretrained(untrained, adapter)(**prompt).logits, atol=1e-4, rtol=0
    )
    assert (exported - before).abs().max() > 1e-2
    assert "| check |" in (folder / "README.md").read_text()


async def test_a_task_of_reasoning_gym_trains(tmp_path, tiny_moe):
    example = ROOT / "examples/reasoning-gym"
    assert sum(len(file.read_text().splitlines()) for file in (example / "gym.py", example / "run.yaml")) < 40
    spec = load_spec(str(example / "run.yaml"), {"sources.0.data.options.size": 50, "code.workers": 1})
    rig = Rig(tmp_path, tiny_moe)
    await rig.attempt(spec.model_dump(mode="json", include={"sources", "code"}) | {"steps": 2, "sampling.budget": 40})
    assert [rate for _, rate in rig.series("dynsam/infra_error/seq_rate")] == [0, 0]
    assert all(norm > 0 for _, norm in rig.series("actor/grad_norm"))
