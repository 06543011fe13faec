import pytest
from dash import html

from frontend import spec_form
from runtime.errors import InputError
from runtime.spec import load_preset, parse_spec, preset_names
from tests.helpers import smoke_spec

pytestmark = pytest.mark.django_db


def entries_of(values):
    parts = html.Div(spec_form.render(values))._traverse()
    return {part.id["setting"]: part.value for part in parts if "setting" in getattr(part, "id", "")}


@pytest.mark.parametrize("preset", preset_names())
def test_an_untouched_form_gives_its_preset(preset):
    assert parse_spec(spec_form.read(entries_of(load_preset(preset)))) == parse_spec(load_preset(preset))


def test_every_kind_of_setting_survives_the_form():
    second = {"name": "b", "weight": 0.5, "data": {"path": "/t.csv", "columns": {"prompt": ["x", "y"]}, "held_out": 0}}
    spec = smoke_spec(
        {
            "sources": [load_preset("quickstart")["sources"][0], second],
            "sources.0.harness.system_prompt": "Two\n  lines ",
            "lora": {"rank": 4, "targets": ["q_proj", "v_proj"]},
            "penalties": ["reference", {"name": "x", "rule": {"kind": "regex", "pattern": "a"}, "strategy": "fail"}],
            "evaluation.every": None,
            "evaluation.temperature": 0,
        }
    )
    assert parse_spec(spec_form.read(entries_of(spec.model_dump(mode="json", exclude_defaults=True)))) == spec


def test_an_emptied_input_means_the_default_or_none():
    entries = entries_of(load_preset("smoke")) | {"steps": " ", "evaluation.every": ""}
    spec = parse_spec(spec_form.read(entries))
    assert (spec.steps, spec.evaluation.every) == (100, None)


def test_text_in_a_number_is_refused_by_name():
    with pytest.raises(InputError, match=r"optimizer\.lr: .*valid number.*'fast'"):
        parse_spec(spec_form.read(entries_of(load_preset("smoke")) | {"optimizer.lr": "fast"}))
