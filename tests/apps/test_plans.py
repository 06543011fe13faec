import json

import pytest

from apps.harnesses.services import save_harness
from apps.runs.models import Job, Run
from runtime.spec import apply_overrides, load_preset


@pytest.fixture
def post_plan(api):
    return lambda changes: api.post("/api/v1/plans/", {"spec": apply_overrides(load_preset("smoke"), changes)})


def test_a_plan_follows_the_spec_and_starts_nothing(post_plan, operator):
    save_harness(operator, "mine", {})
    same = {"sources.0.harness": "mine", "cost.rollout": 10}
    quick, slow = (post_plan(same | {"sources.0.schedule.seconds": seconds}).json() for seconds in (10, 1000))
    assert slow["step_seconds"] > 20 * quick["step_seconds"]
    assert slow["cost"] > 20 * quick["cost"] > 0
    assert any("Guessed for 'sums'" in assumption for assumption in slow["assumptions"])
    assert (Run.objects.count(), Job.objects.count()) == (0, 0)


def test_the_server_refuses_a_plan_that_is_too_much_work(post_plan):
    assert "too many to simulate" in post_plan({"sampling.prompts_per_step": 10**9}).json()["detail"]
    sources = [{"name": f"s{number}", "data": {"builtin": "tiny-sums"}} for number in range(101)]
    assert "at most 100 sources" in post_plan({"sources": sources}).json()["detail"]


def test_a_plan_warns_of_a_model_that_cannot_fit_but_reads_only_under_the_roots(post_plan, tmp_path, settings):
    sizes = {"num_hidden_layers": 80, "hidden_size": 8192, "num_attention_heads": 64, "vocab_size": 128256}
    (tmp_path / "config.json").write_text(json.dumps(sizes))
    large = {"model": {"name": str(tmp_path), "device": "cuda"}, "gpu_memory": 80}
    assert "GB" not in post_plan(large).text
    settings.FILE_ROOTS = [tmp_path]
    assert "on each GPU, which has 80" in post_plan(large).json()["warnings"][0]
