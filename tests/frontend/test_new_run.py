"""The new-run form: what it works out, where it marks mistakes, and what it keeps."""

import json

import pytest

from apps.accounts.models import Change
from apps.datasets.services import first_tasks
from apps.runs.models import Job, Run
from apps.workbench.models import Template
from frontend.run_form.composing import Composed
from frontend.run_form.origins import from_query
from frontend.run_form.search import find_fields
from runtime.spec import load_preset, parse_spec
from tests.support.media import picture
from tests.support.pages import Page
from tests.support.run_form import RunForm, import_rows

TINY = {"model.name": "builtin:tiny-moe"}
CAPITALS = {"France": "Paris", "Peru": "Lima", "Kenya": "Nairobi", "Nepal": "Kathmandu", "Fiji": "Suva"}


@pytest.fixture
def trivia(operator):
    rows = [{"question": f"What is the capital of {land}?", "answer": city} for land, city in CAPITALS.items()]
    return import_rows(operator, "trivia", rows)


@pytest.fixture
def smoke(operator):
    return RunForm(operator, "preset=smoke")


def test_trivia_needs_only_a_model_and_gets_nothing_of_the_calculator(operator, trivia):
    form = RunForm(operator, f"dataset={trivia.pk}")
    assert (form["sources.0.grading"], form["run.name"]) == ("exact", "trivia")
    assert "What is the capital of" in form.words("form-prompt")
    assert ("calc" in form.words("form-prompt"), "MXFP4" in form.text) == (False, False)
    shown = {path: form.type(TINY).shown(path) for path in ("steps", "sampling.max_context", "optimizer.lr")}
    spec = parse_spec(form.start().spec)
    (source,) = spec.sources
    assert (source.data.dataset, source.environment.match, source.harness.tools) == ("trivia", "exact", [])
    assert (source.harness.example, "answer alone" in source.harness.system_prompt) == ([], True)
    assert [float(text) for text in shown.values()] == [spec.steps, spec.sampling.max_context, spec.optimizer.lr]


@pytest.mark.parametrize("is_preset_first", [True, False])
def test_a_preset_on_other_tasks_leaves_its_prompt_tools_and_limits_behind(operator, trivia, is_preset_first):
    form = RunForm(operator, "preset=quickstart" if is_preset_first else f"dataset={trivia.pk}")
    if is_preset_first:
        assert form["sources.0.harness.system_prompt"] == "Use the calculator."
        form.type({"sources.0.tasks": "dataset:1:trivia"})
    else:
        form.click({"start-from": "preset:quickstart"})
    assert "calc" not in form.words("form-prompt") + form["sources.0.harness.system_prompt"]
    assert (form.shown("sampling.max_new_tokens"), form["steps"]) == ("32", "30")
    spec = parse_spec(form.type(TINY).start().spec)
    assert (spec.sources[0].tools, spec.evaluation.target, spec.sources[0].environment.match) == ([], None, "exact")


def test_text_answers_get_worked_examples_from_the_training_tasks_alone(operator):
    rows = [{"question": f"Which letter has the code {n}?", "answer": chr(n)} for n in range(65, 85)]
    dataset = import_rows(operator, "letters", rows, held_out=0.5)
    form = RunForm(operator, f"dataset={dataset.pk}").type(TINY)
    example = [turn["content"] for turn in form.start().spec["sources"][0]["harness"]["example"]]
    trained = {(task.messages[0]["content"], task.answer) for task in first_tasks(dataset, "train", 20)[1:]}
    assert len(trained & set(zip(example[::2], example[1::2], strict=True))) == 2
    assert example[0] in form.words("form-prompt")


def test_tasks_with_pictures_are_offered_models_that_see(operator):
    rows = [{"question": "What is this?", "image": picture(n).data_url, "answer": "noise"} for n in range(3)]
    form = RunForm(operator, f"dataset={import_rows(operator, 'pictures', rows).pk}")
    assert ("SmolVLM" in form.text, "SmolLM2" in form.text) == (True, False)
    assert form.type({"model.name": "builtin:tiny-vision"}).start().spec["sources"][0]["harness"]["example"] == []


def test_every_setting_can_be_found_by_its_path(operator):
    form = Composed(operator, from_query(operator, {"preset": "smoke"}))
    assert len(form.fields) > 200
    assert [
        path for path, field in form.fields.items() if "." in path and field not in find_fields(form, path)[0]
    ] == []


def test_a_preset_starts_as_it_is_in_two_clicks(operator):
    form = RunForm(operator)
    form.click({"start-from": "preset:smoke"})
    run = form.start()
    assert (run.name, parse_spec(run.spec)) == ("smoke", parse_spec(load_preset("smoke")))


def test_a_blank_form_marks_its_open_questions_only_after_a_click(operator):
    form = RunForm(operator).type({"steps": "5"})
    assert form.mistakes() == {}
    form.click("start-run")
    assert form.mistakes().keys() == {"model.name", "sources.0.tasks"}


def test_mistakes_are_marked_at_their_fields_in_plain_words(smoke):
    smoke.type({"steps": "ten", "cost.rollout": "-1", "optimizer.lr": "fast", "penalties": "- [a"})
    assert smoke.search("") == ["penalties", "cost.rollout"]
    smoke.click("start-run")
    mistakes = smoke.mistakes()
    assert "line 1: not valid YAML" in mistakes.pop("penalties")
    assert mistakes == {
        "steps": "'ten' is not a whole number. Write it in digits alone, such as 10.",
        "optimizer.lr": "'fast' is not a number. Write it like 0.5 or 2e-5.",
        "cost.rollout": "It must be at least 0.",
    }
    assert "." not in smoke.words("form-problem")
    assert not Run.objects.exists()
    assert smoke.type({"steps": "3", "cost.rollout": "", "optimizer.lr": "", "penalties": ""}).mistakes() == {}
    assert smoke.start().spec["steps"] == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "field", "words"),
    [
        ({"inference.cache_tokens": "100"}, "inference.cache_tokens", "raise Cache tokens to Max context"),
        ({"model.name": "builtin:tiny"}, "model.name", "There is no model named 'builtin:tiny'"),
        ({"model.name": "/elsewhere/model"}, "model.name", "may not read /elsewhere/model"),
        ({"run.name": " "}, "run.name", "Give the run a name"),
        ({"sources.0.name": "a b"}, "sources.0.name", "Use only letters"),
        ({"sources.0.data.template": "{{ nothing }}"}, "sources.0.data.template", "no such column"),
        ({"sources.0.data.template": "{{ open"}, "sources.0.data.template", "Jinja"),
        ({"sources.0.grading": "function"}, "sources.0.environment.reward", "Pick a reward function"),
        ({"sources.0.grading": "judge"}, "sources.0.environment.judge", "needs a judge"),
        ({"penalties": "- {name: x, strategy: nothing}"}, "penalties", "At 0.strategy"),
        ({"model.chat_template_kwargs": "{1: !!binary aGk=, b: 2}"}, "model.chat_template_kwargs", "At 1"),
        ({"run.grid": "optimizer.lr=1e-5,fast"}, "run.grid", "fast"),
        ({"run.seeds": "many"}, "run.seeds", "neither a number of seeds"),
    ],
)
def test_a_refusal_is_marked_at_the_field_that_caused_it(smoke, typed, field, words):
    smoke.type(typed).click("start-run")
    assert list(smoke.mistakes()) == [field]
    assert words in smoke.note(field)


def test_answers_that_the_grader_cannot_read_are_marked_at_the_grading(operator, trivia):
    form = RunForm(operator, f"dataset={trivia.pk}").type(TINY | {"sources.0.grading": "numeric"})
    assert "would refuse" in form.check()
    assert "is not a number" in form.mistakes()["sources.0.grading"]


def test_an_error_in_pasted_yaml_stays_at_its_box(smoke):
    smoke.type({"run.yaml": "model: a\n  b: ["}).click("yaml-to-form")
    smoke.fire("new_review.review")
    assert "The spec, line 2: not valid YAML" in smoke.mistakes()["run.yaml"]
    assert smoke["run.yaml"] == "model: a\n  b: ["


def test_the_form_shows_itself_as_yaml_that_fills_it_again(operator, trivia):
    form = RunForm(operator, f"dataset={trivia.pk}").type(TINY | {"seed": "4"})
    form.click("form-to-yaml")
    other = RunForm(operator).type({"run.yaml": form["run.yaml"]})
    other.click("yaml-to-form")
    assert other.start().spec == form.start().spec


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("mxfp4", "model.mxfp4_scale"),
        ("warm up", "optimizer.warmup_steps"),
        ("kl_loss_coef", "algorithm.kl_coef"),
        ("beta", "algorithm.kl_coef"),
        ("temprature", "sampling.temperature"),
        ("Checkpoints", "checkpoint.every"),
    ],
)
def test_a_search_finds_a_setting(smoke, query, first):
    assert smoke.search(query)[0] == first


def test_a_draft_comes_back_and_can_be_discarded(operator, trivia):
    typed = TINY | {"run.name": "mine", "steps": "ten", "optimizer.warmup_steps": "3", "run.yaml": "half: writ"}
    kept = json.loads(json.dumps(RunForm(operator, f"dataset={trivia.pk}").type(typed).kept()))
    form = RunForm(operator)
    assert "as you left it" in form.restore(kept)
    assert {path: form[path] for path in typed} == typed
    assert form["sources.0.tasks"] == "dataset:1:trivia"
    form.click("discard-draft")
    assert (form["model.name"], form["sources.0.tasks"], "optimizer.warmup_steps" in form) == ("", None, False)
    assert "as you left it" not in form.restore({"draft": 5})


def test_a_preset_keeps_the_name_and_what_was_typed(operator):
    form = RunForm(operator).type({"run.name": "mine", "model.name": "lab/other", "steps": "7", "seed": "3"})
    assert "It keeps your Steps, Seed" in form.click({"start-from": "preset:smoke"})
    assert [form[path] for path in ("run.name", "model.name", "steps", "seed")] == ["mine", *TINY.values(), "7", "3"]
    form.click("drop-changes")
    assert (form["run.name"], form["steps"], form.start().spec["seed"]) == ("mine", "60", 0)


def test_what_was_typed_for_a_source_stays_with_it(smoke):
    smoke.click({"source-edit": "add"})
    smoke.type({"sources.1.tasks": "builtin:word-problems", "sources.1.weight": "3"}).click({"source-edit": 0})
    (source,) = smoke.type({"penalties": ""}).start().spec["sources"]
    assert (source["name"], source["data"]["builtin"], source["weight"]) == ("source-2", "word-problems", 3)


def test_a_template_serves_the_team_and_only_its_owner_replaces_or_removes_it(operator, make_user, smoke, trivia):
    smoke.type({"steps": "9", "run.template": "nine"}).click("save-template")
    smoke.type({"steps": "8", "run.template": "nine"}).click("save-template")
    origin = {"start-from": f"template:{Template.objects.get().pk}"}
    theirs = RunForm(make_user("operator", "colleague"))
    assert "remove-template" not in theirs.click(origin)
    assert theirs.start().spec == smoke.start().spec
    theirs.type({"run.template": "nine"}).click("save-template")
    assert "the-operator has a template of this name" in theirs.mistakes()["run.template"]
    smoke.click({"remove-template": Template.objects.get().pk})
    assert (Template.objects.count(), Change.objects.latest("id").action) == (0, "removed the template")


def test_seeds_and_a_grid_start_a_sweep(smoke):
    smoke.type({"run.seeds": "3", "run.grid": "optimizer.lr=1e-5,3e-5\n"})
    assert smoke.words("start-run") == "Start 6 runs"
    runs = smoke.start().sweep.runs.all()
    pairs = {(run.spec["optimizer"]["lr"], run.spec["seed"]) for run in runs}
    assert pairs == {(rate, seed) for rate in (1e-5, 3e-5) for seed in range(3)}


def test_the_plan_follows_the_form(smoke):
    def whole_run():
        smoke.fire("new_review.predict")
        return smoke.words("plan").partition("Whole run")[2].partition("The first")[0]

    smoke.type({"steps": "10"})
    short = whole_run()
    smoke.type({"steps": "1000"})
    assert whole_run() not in (short, "")


@pytest.mark.slow
def test_the_check_shows_its_findings_and_the_exact_prompt(operator, trivia):
    form = RunForm(operator, f"dataset={trivia.pk}").type(TINY | {"sources.0.harness.system_prompt": "Be brief."})
    assert "press-when-quiet" in form.fire("new_review.review")
    assert "The reference passes on the 5 tasks tried" in form.check()
    assert "<|system|>Be brief.<|end|><|user|>What is the capital of France?<|end|><|assistant|>" in form.words(
        "form-prompt"
    )
    form.type({"sampling.max_new_tokens": "2"})
    assert ("passes" in form.words("form-findings"), "<|user|>" in form.words("form-prompt")) == (False, True)
    assert "No right reply fits in 2 tokens" in form.check()
    assert "<|user|>" not in form.type({"sources.0.harness.system_prompt": "Other."}).words("form-prompt")


@pytest.mark.slow
def test_the_check_says_that_tasks_with_images_need_another_model(operator):
    form = RunForm(operator).type(TINY | {"sources.0.tasks": "builtin:shapes"})
    findings = form.check()
    assert ("1 error" in findings, "image" in findings) == (True, True), findings


def test_a_check_is_dropped_for_the_next_one_and_by_the_start(operator, smoke):
    logged = Change.objects.count()
    smoke.click("run-check")
    smoke.type({"steps": "2"}).click("run-check")
    assert [job.status for job in Job.objects.order_by("id")] == ["cancelled", "queued"]
    assert Change.objects.count() == logged
    assert "No jobs here" in Page(operator, "/jobs").text
    smoke.start()
    assert {job.status for job in Job.objects.all()} == {"cancelled"}
