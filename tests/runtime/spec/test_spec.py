import json
from pathlib import Path

import pytest

from runtime import plugins
from runtime.errors import InputError
from runtime.spec import RunSpec, dump_yaml, load_preset, load_yaml, parse_spec, preset_names
from runtime.spec.fields import sections_of, settings_of
from runtime.spec.loading import load_spec, parse_assignments
from runtime.spec.penalties import STRATEGIES, Binding
from scripts.make_reference import PAGES
from tests.support.helpers import smoke_spec

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("name", [*preset_names(), *map(str, ROOT.glob("examples/*.yaml"))])
def test_every_shipped_spec_is_valid_and_survives_yaml(name):
    spec = load_spec(name, {})
    assert parse_spec(load_yaml(dump_yaml(spec.model_dump(mode="json")), name)) == spec


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"stpes": 3}, "Unknown key 'stpes'. Did you mean 'steps'?"),
        ({"warmup_steps": 3}, "It belongs in another section. Did you mean 'optimizer.warmup_steps'?"),
        ({"kl_coef": 0.1}, "Unknown key 'kl_coef'. It belongs in another section. Did you mean 'algorithm.kl_coef'?"),
        ({"optimizer.kl_coef": 0.1}, "Did you mean 'algorithm.kl_coef'?"),
        ({"optimizer.steps": 3}, "Did you mean 'steps' at the top of the spec or 'retention.steps'?"),
        ({"sampling.max_turns": 3}, "Did you mean 'sources.0.harness.max_turns'?"),
        ({"kl_coeff": 0.1}, "Unknown key 'kl_coeff'. Did you mean 'algorithm.kl_coef'?"),
        ({"optimizer.warm_up_steps": 3}, "unknown key 'warm_up_steps'. Did you mean 'warmup_steps'?"),
        ({"optimizer.cooldown_steps": 3}, "unknown key 'cooldown_steps'. Choose from: recipe, kind, lr,"),
        ({"sampling.groupsize": 3}, "sampling: unknown key 'groupsize'. Did you mean 'group_size'?"),
        ({"optimizer.learning_rate": 1}, "optimizer: unknown key 'learning_rate'. Did you mean 'lr'?"),
        ({"sources.0.harness.tool": []}, "sources.0.harness: unknown key 'tool'. Did you mean 'tools'?"),
        ({"sources.0.harness.tools": ["calk"]}, "there is no tool named 'calk'. Did you mean 'calc'?"),
        ({"sampling.group_size": 1}, "sampling.group_size: Input should be greater than or equal to 2, got 1."),
        ({"optimizer.lr": float("nan")}, "optimizer.lr: Input should be a finite number"),
        ({"steps": True}, "steps: expected a number or text, got True."),
        ({"optimizer": 3}, "optimizer: expected a block of keys and values, got 3."),
        ({"sources.0.name": "a/b"}, "sources.0.name: use letters"),
        ({"sources.0.data.path": "x.csv"}, "set exactly one of"),
        ({"sources.0.weight": 0}, "weight above 0"),
        ({"sources.0.environment.pattern": "("}, "not a regular expression"),
        ({"sources.0.harness.system_prompt": "a\0b"}, "character that cannot be stored"),
        ({"sampling.max_context": 4096, "inference.cache_tokens": 2048}, "raise inference.cache_tokens"),
        ({"sources.3.weight": 1}, "a position in a list of 1"),
        ({"steps.x": 1}, "inside a single value"),
    ],
)
def test_a_wrong_spec_gets_a_message_with_the_place_and_the_cure(overrides, message):
    with pytest.raises(InputError) as refusal:
        smoke_spec(overrides)
    assert message in str(refusal.value)


def test_a_file_is_read_as_people_write_it_and_its_paths_start_from_its_folder(tmp_path):
    (tmp_path / "my-model").mkdir()
    text = "model: my-model\r\nsources:\r\n- data: {path: tasks.csv}\r\noptimizer: {lr: 1e-6}\r\n"
    (tmp_path / "run.yaml").write_text(text, encoding="utf-8-sig")
    spec = load_spec(str(tmp_path / "run.yaml"), parse_assignments(["sources.0.harness.tools=[calc]", "seed=4"]))
    assert (spec.model.name, spec.sources[0].data.path) == (str(tmp_path / "my-model"), str(tmp_path / "tasks.csv"))
    assert (spec.optimizer.lr, spec.seed, spec.sources[0].harness.tools) == (1e-6, 4, ["calc"])


def test_a_json_file_is_a_spec_too(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(load_preset("smoke"), indent="\t"))
    assert load_spec(str(tmp_path / "run.json"), {}) == load_spec("smoke", {})


@pytest.mark.parametrize(
    ("text", "message"),
    [("steps: 1\nsteps: 2", "line 2.*duplicate"), ("a: [", "not valid YAML"), ("", "block of keys")],
)
def test_a_broken_file_is_refused(tmp_path, text, message):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_spec(str(tmp_path / "run.yaml"), {})


def test_a_mistyped_preset_points_to_the_right_one():
    with pytest.raises(InputError, match="Did you mean 'quickstart'"):
        load_spec("quikstart", {})


def test_every_setting_has_help():
    sections = [RunSpec, Binding, *STRATEGIES.values(), *map(plugins.RULES.load, plugins.RULES.built_in)]
    for section in sections:
        sections += sections_of(section).values()
        assert [setting.key for setting in settings_of(section) if not setting.help] == []


@pytest.mark.parametrize("name", PAGES)
def test_the_generated_docs_are_current(name):
    assert (ROOT / "docs" / name).read_text() == PAGES[name](), "Run `make docs`."


def test_a_spec_saved_by_notepad_keeps_its_text_and_a_date_stays_text(caplog):
    text = "prompt: |\r\n  Où est Zoë, à Noël?\r\n  £5\r\nname: 2025-01-31\r\nlr: 1e-6\r\n"
    expected = {"prompt": "Où est Zoë, à Noël?\n£5\n", "name": "2025-01-31", "lr": 1e-6}
    for encoding in ("cp1252", "utf-16", "utf-16-le", "utf-8-sig"):
        assert load_yaml(text.encode(encoding), "run.yaml") == expected
    assert [message.partition(",")[0] for message in caplog.messages] == ["run.yaml is not Unicode"]


def test_text_of_several_lines_is_written_as_a_block_unless_that_would_change_it():
    values = {"plain": "a\nb\n", "windows": "a\r\nb"}
    assert dump_yaml(values) == 'plain: |\n  a\n  b\nwindows: "a\\r\\nb"\n'


def test_an_override_does_not_change_the_value_of_an_earlier_one():
    block = {"group_size": 2}
    assert smoke_spec({"sampling": block, "sampling.group_size": 4}).sampling.group_size == 4
    assert block == {"group_size": 2}
