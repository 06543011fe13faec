"""What is worked out for a new run from its tasks, its model and its machine."""

import json

import pytest

from apps.workbench.suggesting.grading import guess_grading
from apps.workbench.suggesting.sizes import suggest_sizes
from apps.workbench.suggesting.tasks import profile_tasks
from runtime.launch.memory import DeviceMemory
from runtime.models.memory import GB
from runtime.spec import parse_spec
from runtime.spec.sources import DataSpec

SMALL = {"num_hidden_layers": 30, "hidden_size": 576, "num_attention_heads": 9, "intermediate_size": 1536}
LARGE = {"num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32, "intermediate_size": 11008}


@pytest.fixture
def profile(settings, tmp_path):
    settings.FILE_ROOTS = [tmp_path]

    def of(answers, question="Which?"):
        rows = [{"question": f"{n}. {question}", "answer": answer} for n, answer in enumerate(answers)]
        rows = [{key: value for key, value in row.items() if value is not None} for row in rows]
        (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return profile_tasks(DataSpec(path=str(tmp_path / "t.jsonl"), held_out=0))

    return of


@pytest.fixture
def suggest(profile, tmp_path, monkeypatch):
    def values(sizes, gpu=None, question="Which?", **given):
        config = {"model_type": "llama", "vocab_size": 49152, "max_position_embeddings": 8192} | sizes
        (tmp_path / "config.json").write_text(json.dumps(config))
        memory = DeviceMemory(gpu and gpu * GB, 256 * GB, gpu and 1)
        monkeypatch.setattr(DeviceMemory, "here", lambda: memory)
        spec = parse_spec({"model": str(tmp_path), "sources": [{"data": {"builtin": "tiny-sums"}}], **given})
        suggestions = suggest_sizes(spec, [profile(range(160), question)], is_here=True, may_download=False)
        return {path.rpartition(".")[2]: suggestion.value for path, suggestion in suggestions.items()}

    return values


@pytest.mark.parametrize(
    ("answers", "environment"),
    [
        ([3, "1,200", "She has 2 + 2 = 4.\n#### 4", "$5.50"], {"match": "numeric"}),
        (["\\frac{1}{2}", "x^2 + 1", "7"], {"match": "math-verify"}),
        (["Paris", "1969", "Marie Curie", ["USA", "United States"]], {"match": "exact"}),
        (["A", "C", "B"], {"match": "exact"}),
        (["Wash the wound, press a clean cloth on it, and see a doctor if it keeps bleeding."] * 2, {"kind": "judge"}),
        ([None, None], None),
    ],
)
def test_the_grading_follows_the_answers(profile, answers, environment):
    guess = guess_grading({}, profile(answers))
    assert (guess and guess.environment) == environment


def test_a_small_model_on_a_cpu_gets_small_batches_and_all_its_weights_trained(suggest):
    sizes = {"prompts_per_step": 4, "steps": 40, "max_new_tokens": 256, "max_context": 512}
    assert suggest(SMALL) == sizes | {"rank": None, "lr": 2e-5}


def test_a_large_model_gets_lora_only_on_a_gpu_that_is_too_small(suggest):
    small_gpu, large_gpu = suggest(LARGE, gpu=40), suggest(LARGE, gpu=400)
    assert (small_gpu["rank"], small_gpu["lr"], large_gpu["rank"], large_gpu["lr"]) == (16, 1e-5, None, 1e-6)
    assert (large_gpu["prompts_per_step"], large_gpu["max_new_tokens"]) == (16, 1024)


def test_the_limits_follow_the_prompts_and_the_model(suggest):
    assert suggest(SMALL, question="word " * 1500)["max_context"] == 4096
    assert suggest(SMALL, question="word " * 9000)["max_context"] == 8192
    assert suggest(SMALL | {"model_type": "qwen3"})["max_new_tokens"] == 4096
    agent = {"data": {"builtin": "code"}, "environment": {"kind": "code"}, "harness": "shell"}
    assert suggest(SMALL | {"max_position_embeddings": 131072}, sources=[agent])["max_context"] == 8192


def test_what_is_given_stays_even_if_it_is_the_default_and_the_rest_follows_it(suggest):
    values = suggest(SMALL, epochs=1, sampling={"max_new_tokens": 2000, "prompts_per_step": 8}, optimizer="mimo-v2.6")
    assert values == {"max_context": 4096, "rank": None}
