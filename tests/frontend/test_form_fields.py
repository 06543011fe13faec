"""Every setting can be shown in the new-run form and read back from it."""

from pathlib import Path

import pytest
from dash import html

from apps.harnesses.library import expanded
from apps.harnesses.services import save_harness
from frontend import forms
from frontend.run_form.composing import Composed
from frontend.run_form.draft import Draft
from frontend.run_form.origins import from_origin
from runtime.spec import load_preset, load_yaml, parse_spec, preset_names
from runtime.spec.base import Section
from tests.support.helpers import smoke_spec

pytestmark = pytest.mark.django_db
EXAMPLES = Path(__file__).parents[2] / "examples"


def draft_of(spec):
    return Draft(values=spec.model_dump(mode="json", exclude_defaults=True), cluster="local")


def spec_of(user, draft, typed=None):
    return parse_spec(expanded(Composed(user, draft.changed(typed=typed or {})).values))


def retyped(user, spec):
    """The spec after each of its settings has been drawn as a field, and written back from that."""
    form = Composed(user, draft_of(spec))
    lists = (".tasks", ".grading", ".arms", ".held_out_arms")
    paths = [path for path in form.fields if not path.endswith(lists)]
    typed = {path: form.fields[path].control(form.entry(path), form.offer).value for path in paths}
    return spec_of(user, draft_of(spec), typed)


@pytest.mark.parametrize("preset", preset_names())
def test_an_untouched_form_gives_its_preset(operator, preset):
    draft = from_origin(operator, Draft(cluster="local"), f"preset:{preset}")
    assert spec_of(operator, draft) == parse_spec(load_preset(preset))


@pytest.mark.parametrize("file", ["five-domains.yaml", "published.yaml"])
def test_an_example_survives_the_form(operator, file):
    spec = parse_spec(load_yaml((EXAMPLES / file).read_bytes(), file))
    assert retyped(operator, spec) == spec


def test_every_kind_of_setting_survives_the_form(operator):
    second = {"name": "b", "weight": 0.5, "data": {"path": "/t.csv", "columns": {"prompt": ["x", "y"]}, "held_out": 0}}
    spec = smoke_spec(
        {
            "sources": [load_preset("quickstart")["sources"][0], second],
            "sources.0.harness.system_prompt": "Two\n  lines ",
            "lora": {"rank": 4, "targets": ["q_proj", "v_proj"]},
            "penalties": ["reference", {"name": "x", "rule": {"kind": "regex", "pattern": "a"}, "strategy": "fail"}],
            "evaluation.every": None,
            "evaluation.temperature": 0,
            "evaluation.sets": [
                {"name": "inherits", "data": {"path": "/test.csv"}},
                {"name": "own", "data": {"dataset": "d"}, "environment": {}, "harness": "calculator", "temperature": 0},
            ],
        }
    )
    assert retyped(operator, spec) == spec


def test_an_emptied_input_means_the_default_or_none(operator):
    spec = spec_of(operator, draft_of(smoke_spec()), {"steps": " ", "evaluation.every": ""})
    assert (spec.steps, spec.evaluation.every) == (100, None)


def test_typed_steps_replace_epochs_and_another_model_drops_the_revision(operator):
    draft = draft_of(smoke_spec({"epochs": 2, "model.revision": "abc"}))
    spec = spec_of(operator, draft, {"steps": "7", "model.name": "lab/other"})
    assert (spec.steps, spec.epochs, spec.model.revision) == (7, None, None)


@pytest.mark.parametrize("tasks", ["builtin:word-problems", "dataset:1:sums"])
def test_a_template_is_kept_whichever_tasks_are_chosen(operator, tasks):
    draft = draft_of(smoke_spec({"sources.0.data.template": "Add:\n{{ prompt }}"}))
    assert spec_of(operator, draft, {"sources.0.tasks": tasks}).sources[0].data.template == "Add:\n{{ prompt }}"


def test_arms_survive_the_form_and_exact_copies_go_by_name(operator):
    save_harness(operator, "mine", {"tools": ["calc"]})
    changed = {"base": "mine", "name": "longer", "max_turns": 9}
    source = {"data": {"builtin": "tiny-sums"}, "arms": ["mine", changed, {"name": "inline"}]}
    spec = parse_spec(expanded(load_preset("smoke") | {"sources": [source | {"held_out_arms": ["calculator"]}]}))
    save_harness(operator, "mine", {"max_turns": 1})
    form = Composed(operator, draft_of(spec))
    typed = {path: form.entry(path) for path in ("sources.0.picked.arms", "sources.0.picked.held_out_arms")}
    assert [picked[0] for picked in typed.values()] == ['"mine@1"', '"calculator"']
    assert spec_of(operator, draft_of(spec), typed) == spec


def test_a_picked_harness_replaces_the_sources_own(operator):
    spec = spec_of(operator, draft_of(smoke_spec()), {"sources.0.picked.arms": ['"shell"']})
    assert (spec.sources[0].harness.name, spec.sources[0].arms) == ("shell", [])


class Switches(Section):
    on: bool = True
    off: bool = False


@pytest.mark.parametrize("values", [{}, {"on": False}, {"off": True}])
def test_a_switch_survives_the_form(values):
    parts = html.Div(forms.inputs(Switches, "", values))._traverse()
    assert forms.read(Switches, "", {p.id["setting"]: p.value for p in parts if hasattr(p, "id")}) == values
