"""Turning configs of verl and TRL into specs. The configs here were written for these tests."""

import dataclasses
import re

import pytest

from runtime.conversion.convert import convert_file
from runtime.errors import InputError
from runtime.spec.counterparts import COUNTERPARTS
from runtime.spec.loading import apply_overrides, load_preset, parse_spec
from runtime.spec.yaml_text import dump_yaml, load_yaml

SCRIPT = """#!/bin/bash
batch=${BATCH:-64}
ARGS=(
    algorithm.adv_estimator=grpo
    data.train_files="['$HOME/gsm8k/train.parquet', '$HOME/math/train.parquet']"
    data.val_files=$HOME/math/test.parquet
    data.train_batch_size=$batch
)
python3 -m verl.trainer.main_ppo "${ARGS[@]}" \\
    actor_rollout_ref.model.path=org/model \\
    actor_rollout_ref.actor.ppo_mini_batch_size=$((batch / 4)) \\
    actor_rollout_ref.rollout.n=4 \\
    trainer.experiment_name=run_$(date +%s) \\
    trainer.test_freq=3 %s
"""
TRL = {
    "model_name_or_path": "org/model",
    "dataset_name": "org/data",
    "reward_funcs": ["mine.score"],
    "num_processes": 2,
}
ACTOR = "actor_rollout_ref.actor"
OVERLONG = "+reward_model.reward_kwargs.overlong_buffer_cfg={enable:True,len:64,penalty_factor:1.0}"


@pytest.fixture
def convert(tmp_path):
    def convert(content, name="old.sh", **given):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return convert_file(tmp_path / name, given)

    return convert


@pytest.fixture
def verl(convert):
    return lambda extra="", **given: convert(SCRIPT.replace("3 %s", f"3 {extra}"), **given)


@pytest.fixture
def trl(convert):
    return lambda **changes: convert(dump_yaml(TRL | changes), "old.yaml")


def spec_of(conversion):
    return parse_spec(load_yaml(conversion.as_yaml(), "run.yaml"))


def value_at(conversion, path):
    value = spec_of(conversion).model_dump()
    for part in path.split("."):
        value = value[int(part) if part.isdecimal() else part]
    return value


def test_what_a_verl_script_leaves_out_has_verls_default(verl):
    conversion = verl()
    spec = spec_of(conversion)
    assert conversion.report.learning == {}
    assert list(conversion.report.harmless) == ["trainer.experiment_name"]
    assert dataclasses.astuple(spec.algorithm.parts) == (
        *("group-std", "off", "ppo", "mini-batch-token", "keep"),
        {"clip_low": 0.2, "clip_high": 0.2, "dual_clip": 3.0},
    )
    algorithm, sampling, optimizer = spec.algorithm, spec.sampling, spec.optimizer
    assert (algorithm.mini_batches, algorithm.kl_coef, algorithm.std_epsilon) == (4, 0, 1e-6)
    assert (algorithm.correction, sampling.staleness, sampling.mix_by, spec.epochs) == ("none", 0, "size", 30)
    assert (sampling.prompts_per_step, sampling.group_size, sampling.max_context) == (64, 4, 1024)
    assert (optimizer.lr, optimizer.beta2, optimizer.weight_decay) == (1e-6, 0.999, 0.01)
    assert [(s.name, s.data.path, s.data.held_out, s.environment.match) for s in spec.sources] == [
        ("gsm8k", "~/gsm8k/train.parquet", 0, "numeric"),
        ("math", "~/math/train.parquet", 0, "math-verify"),
    ]
    [test] = spec.evaluation.sets
    assert (test.name, test.environment) == ("math-test", spec.sources[1].environment)
    assert (spec.evaluation.every, spec.evaluation.temperature) == (3, 0)


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        (f"{ACTOR}.use_kl_loss=True", {"algorithm.kl_coef": 0.001, "algorithm.kl_estimator": "k3"}),
        (f"{ACTOR}.kl_loss_coef=0.5", {"algorithm.kl_coef": 0}),
        (f"{ACTOR}.use_kl_loss=true {ACTOR}.kl_loss_type=k3+", {"algorithm.kl_estimator": "k2"}),
        ("algorithm.norm_adv_by_std_in_grpo=False", {"algorithm.advantage": "centred"}),
        ("algorithm.adv_estimator=rloo", {"algorithm.advantage": "leave-one-out"}),
        (f"{ACTOR}.clip_ratio=0.1 {ACTOR}.clip_ratio_high=null", {"algorithm.loss_options.clip_low": 0.2}),
        (f"{ACTOR}.clip_ratio=0.1 {ACTOR}.clip_ratio_high=null", {"algorithm.loss_options.clip_high": 0.1}),
        (
            f"{ACTOR}.policy_loss.loss_mode=gspo",
            {"algorithm.aggregation": "sequence", "algorithm.loss_options": {"clip_low": 0.2, "clip_high": 0.2}},
        ),
        (
            f"{ACTOR}.policy_loss.loss_mode=cispo {ACTOR}.clip_ratio_low=10",
            {"algorithm.loss_options": {"min_ratio": 0, "max_ratio": 1.2}},
        ),
        (
            "algorithm.filter_groups.enable=True algorithm.filter_groups.max_num_gen_batches=5 data.gen_batch_size=128",
            {"algorithm.group_filter": "on", "sampling.budget": 10},
        ),
        (OVERLONG, {"algorithm.overlong": None}),
        (f"{OVERLONG} reward_model.reward_manager=dapo", {"algorithm.overlong_buffer": 64}),
        (
            f"{OVERLONG} reward_model.reward_manager=dapo data.train_files=/dapo-math.parquet",
            {"algorithm.overlong_penalty": 0.5},
        ),
        ("algorithm.rollout_correction.rollout_is=sequence", {"algorithm.mismatch_correction": "sequence-truncate"}),
        (f"{ACTOR}.optim.lr_warmup_steps_ratio=0.1", {"optimizer.warmup_ratio": 0.1}),
        ("data.filter_overlong_prompts=True data.max_prompt_length=77", {"sampling.max_prompt_tokens": 77}),
        (
            f"trainer.total_training_steps=50 {ACTOR}.optim.lr_warmup_steps_ratio=0.25 {ACTOR}.optim.betas=[0.8,0.9]",
            {"steps": 50, "epochs": None, "optimizer.warmup_steps": 12, "optimizer.beta1": 0.8},
        ),
        (
            "custom_reward_function.path=/code/r.py +custom_reward_function.reward_kwargs.strict=True",
            {
                "code.folder": "/code",
                "sources.1.environment.reward": ["r.py:compute_score"],
                "sources.1.environment.options": {"strict": True},
                "evaluation.sets.0.environment": None,
            },
        ),
        (
            "actor_rollout_ref.rollout.val_kwargs={temperature:0.6,top_p:0.7,n:32}",
            {"evaluation.rollouts": 32, "evaluation.sets.0.top_p": 0.7, "evaluation.temperature": 0.6},
        ),
        ("actor_rollout_ref.model.lora_rank=8", {"lora": {"rank": 8, "alpha": 16, "targets": []}}),
        ("data.max_response_length=40_000", {"inference.cache_tokens": "auto", "sampling.max_context": 40_512}),
    ],
)
def test_verl_settings_are_carried_over(verl, extra, expected):
    conversion = verl(extra)
    assert {path: value_at(conversion, path) for path in expected} == expected
    assert conversion.report.learning == {}


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ("algorithm.adv_estimator=gae", "needs a critic"),
        ("algorithm.use_kl_in_reward=True", "algorithm.use_kl_in_reward=true"),
        ("data.image_key=images", "set model.encoder to 'trained'"),
        ("+algorithm.my_own_trick=2", "algorithm.my_own_trick=2"),
        (f"{ACTOR}.loss_agg_mode=token-sum", "loss_agg_mode=token-sum"),
        (f"{ACTOR}.optim.lr=$LR", "depends on $LR"),
        (f"{ACTOR}.optim.lr=fast", "not a number"),
        (f"{ACTOR}.ppo_mini_batch_size=48", "do not divide"),
        ("actor_rollout_ref.rollout.n=1", "sampling.group_size"),
        ("data.train_files=/chess/train.parquet", "the reward for /chess/train.parquet"),
        ("$MORE", "the arguments from $MORE"),
        ("--config-name mine", "the config mine"),
        ("\nsource vars.sh", "source vars.sh"),
        ("\\\n  # a comment \\\n  data.seed=3", "data.seed"),
        ("\npython3 -m verl.trainer.main_ppo data.seed=1", "verl is started again"),
    ],
)
def test_what_affects_learning_and_is_left_over_is_named(verl, extra, named):
    learning = verl(extra).report.learning
    assert named in " ".join(f"{subject}: {remark}" for subject, remark in learning.items())


def test_secrets_in_a_script_stay_out_of_the_spec(verl):
    text = verl(
        "+ray_kwargs.ray_init.runtime_env.env_vars.WANDB=hunter2 +my.api_key=hunter2 +my.url=http://me:hunter2@host "
        "custom_reward_function.path=/r.py +custom_reward_function.reward_kwargs.api_key=hunter2"
    ).as_yaml()
    assert "hunter2" not in text
    assert "reward_kwargs.api_key" in text


def test_given_values_are_variables_or_settings(verl):
    spec = spec_of(verl(BATCH="128", **{"actor_rollout_ref.rollout.n": "6"}))
    assert (spec.sampling.prompts_per_step, spec.sampling.group_size) == (128, 6)
    with pytest.raises(InputError, match="no variable named 'BACH'"):
        verl(BACH="128")


def test_relative_paths_start_from_the_working_folder(verl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = spec_of(verl("data.train_files=[gsm8k.parquet,$PWD/x/gsm8k.parquet]"))
    assert [(source.name, source.data.path) for source in spec.sources] == [
        ("gsm8k", str(tmp_path / "gsm8k.parquet")),
        ("gsm8k-2", str(tmp_path / "x/gsm8k.parquet")),
    ]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_a_script_may_be_saved_in_other_ways(convert, verl, encoding, newline):
    content = SCRIPT.replace("3 %s", "3").replace("\n", newline).encode(encoding)
    assert convert(content).as_yaml() == verl().as_yaml()


def test_a_verl_yaml_has_its_references_filled_in(convert, monkeypatch):
    monkeypatch.setenv("RATE", "0.5")
    text = """
        defaults: [ppo_trainer, _self_]
        algorithm: {adv_estimator: grpo}
        data: {train_files: "${oc.env:HOME}/gsm8k.parquet", train_batch_size: 8}
        actor_rollout_ref:
          model:
            path: ???
          rollout: {n: 2, top_k: "${.n}"}
          actor: {ppo_mini_batch_size: "${data.train_batch_size}", optim: {lr: "${oc.env:RATE,2e-6}"}}
    """
    assert list(convert(text, "old.yaml").report.learning) == ["actor_rollout_ref.model.path"]
    spec = spec_of(convert(text, "old.yaml", **{"actor_rollout_ref.model.path": "org/model"}))
    assert (spec.optimizer.lr, spec.sampling.top_k, spec.algorithm.mini_batches) == (2e-6, 2, 1)
    assert spec.sources[0].data.path == "~/gsm8k.parquet"


def test_what_a_trl_config_leaves_out_has_the_installed_trls_default(trl):
    theirs = {field.name: field.default for field in dataclasses.fields(pytest.importorskip("trl").GRPOConfig)}
    direct = """learning_rate adam_beta1 adam_beta2 adam_epsilon weight_decay max_grad_norm num_train_epochs seed beta
        lr_scheduler_type num_generations max_completion_length temperature top_p epsilon num_iterations""".split()  # noqa: SIM905
    ours = {key: row.ours for row in COUNTERPARTS for key in row.trl.split()}
    conversion = trl()
    assert {key: value_at(conversion, ours[key]) for key in direct} == {key: theirs[key] for key in direct}
    plain = {key: value for key, value in theirs.items() if isinstance(value, int | float | str | None)}
    spelled_out = trl(**plain | {"optim": "adamw_torch"})
    assert spelled_out.report.learning == conversion.report.learning == {}
    assert spec_of(spelled_out) == spec_of(conversion)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {"algorithm.aggregation": "token", "algorithm.mismatch_correction": "none", "sampling.staleness": 0}),
        ({"gradient_accumulation_steps": 4}, {"sampling.prompts_per_step": 8, "algorithm.mini_batches": 1}),
        ({"gradient_accumulation_steps": 4, "steps_per_generation": 2}, {"sampling.prompts_per_step": 8}),
        (
            {"generation_batch_size": 64, "num_iterations": 2, "max_steps": 80, "warmup_steps": 0.2, "save_steps": 24},
            {"algorithm.mini_batches": 4, "steps": 10, "optimizer.warmup_steps": 2, "checkpoint.every": 3},
        ),
        ({"warmup_ratio": 0.1}, {"optimizer.warmup_ratio": 0.1}),
        ({"lr_scheduler_type": "constant", "warmup_steps": 5}, {"optimizer.warmup_steps": 0}),
        (
            {"lr_scheduler_type": "cosine_with_min_lr", "lr_scheduler_kwargs": {"min_lr_rate": 0.1}},
            {"optimizer.schedule": "cosine", "optimizer.min_lr_ratio": 0.1},
        ),
        ({"beta": 0.04}, {"algorithm.kl_coef": 0.04, "algorithm.kl_estimator": "k3-weighted"}),
        (
            {"loss_type": "dr_grpo", "scale_rewards": False},
            {"algorithm.aggregation": "constant", "algorithm.advantage": "centred"},
        ),
        ({"loss_type": "cispo"}, {"algorithm.loss": "cispo", "algorithm.loss_options": {"max_ratio": 5}}),
        (
            {"importance_sampling_level": "sequence", "epsilon": 3e-4, "delta": 2},
            {"algorithm.loss": "gspo", "algorithm.loss_options": {"clip_low": 3e-4, "clip_high": 3e-4, "dual_clip": 2}},
        ),
        ({"learning_rate": "2e-5", "max_steps": "7"}, {"optimizer.lr": 2e-5, "steps": 7}),
        ({"use_vllm": "yes"}, {"algorithm.mismatch_correction": "sequence-mask", "algorithm.mismatch_cap": 3}),
        ({"mask_truncated_completions": True}, {"algorithm.overlong": "mask"}),
        (
            {"reward_funcs": ["a.b.c", "think_format_reward"], "reward_weights": [2, 1]},
            {"sources.0.environment.reward": ["a.b:c", "trl.rewards:think_format_reward"]},
        ),
        ({"reward_funcs": ["accuracy_reward"]}, {"sources.0.environment.match": "math-verify"}),
        (
            {"eval_strategy": "steps", "eval_steps": 7, "dataset_config": "main"},
            {
                "evaluation.every": 7,
                "evaluation.rollouts": 8,
                "evaluation.sets.0.data.reading.split": "test",
                "evaluation.sets.0.data.reading.subset": "main",
            },
        ),
    ],
)
def test_trl_settings_are_carried_over(trl, changes, expected):
    conversion = trl(**changes)
    assert {path: value_at(conversion, path) for path in expected} == expected
    assert conversion.report.learning == {}


@pytest.mark.parametrize(
    ("changes", "subject"),
    [
        ({"num_processes": None}, "num_processes"),
        ({"loss_type": "sapo"}, "loss_type=sapo"),
        ({"use_peft": True}, "lora_dropout"),
        ({"repetition_penalty": 1.1}, "repetition_penalty=1.1"),
        ({"reward_funcs": ["mine.score", "format"]}, "reward_funcs: format"),
    ],
)
def test_trl_settings_that_are_left_over_are_named(trl, changes, subject):
    assert list(trl(**changes).report.learning) == [subject]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.sh", "echo data.train_files=x", "no command that starts verl"),
        ("a.sh", "torchrun -m verl.trainer.sft_trainer data.train_files=x", "no RL run"),
        ("a.yaml", "", "not a block of keys"),
        ("a.yaml", "colour: red", "neither verl's"),
        ("a.yaml", "learning_rate: 1e-5\npacking: true", "SFT or DPO"),
        ("a", "model: m\nsources: []", "a Rollhouse spec already"),
    ],
)
def test_other_files_are_refused_by_name(convert, name, content, message):
    with pytest.raises(InputError, match=message):
        convert(content, name)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("learning_rate", "TRL's learning_rate is our optimizer.lr."),
        ("sampling.num_generations", "TRL's num_generations is our sampling.group_size."),
        ("algorithm.beta", "TRL's beta is our algorithm.kl_coef."),
        (f"+{ACTOR}.optim.lr", f"verl's {ACTOR}.optim.lr is our optimizer.lr."),
        ("algorithm.adv_estimator", "verl's algorithm.adv_estimator is our algorithm.advantage"),
        ("algorithm.filter_groups.enable", "is our algorithm.group_filter."),
        ("trainer.nnodes", "is our trainer.data_parallel."),
        ("data.train_batch_size", "is our sampling.prompts_per_step"),
        (f"{ACTOR}.tau_pos", "rollhouse init DIR --from FILE"),
        ("optimizer.beta", "Did you mean 'beta2'? TRL's beta is our algorithm.kl_coef."),
    ],
)
def test_their_key_in_a_spec_is_answered_with_ours(key, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_spec(apply_overrides(load_preset("smoke"), {key: 1}))


def test_a_long_context_in_verl_keeps_its_rope_and_names_our_parallelism(verl):
    rope = "+actor_rollout_ref.model.override_config.rope_scaling"
    splits = [f"{ACTOR}.megatron.context_parallel_size", f"{ACTOR}.ulysses_sequence_parallel_size"]
    conversion = verl(f"{rope}.type=yarn {rope}.factor=4.0 {splits[0]}=2 {splits[1]}=2")
    assert spec_of(conversion).model.rope_scaling.given == {"rope_type": "yarn", "factor": 4}
    assert conversion.report.learning == {}
    assert all("trainer.context_parallel" in conversion.report.harmless[key] for key in splits)


def test_every_counterpart_is_a_setting(verl):
    conversion = verl()
    for row in COUNTERPARTS:
        value_at(conversion, row.ours)
