"""The new-run form with the projects in the server's code folders."""

import pytest
from click.testing import CliRunner

from controlplane.cli import main
from tests.support.pages import Page
from tests.support.run_form import RunForm

BROKEN = "import re\n\ndef compute_score(reply)\n    return 1\n"


@pytest.fixture
def init(settings, tmp_path):
    settings.CODE_ROOTS = [tmp_path / "code"]

    def write(name):
        folder = tmp_path / "code" / name
        assert CliRunner().invoke(main, ["init", str(folder), "--preset", "smoke"]).exit_code == 0
        return folder

    return write


def paste(form, project):
    form.type({"run.yaml": (project / "run.yaml").read_text()}).click("yaml-to-form")
    return form


@pytest.mark.parametrize("name", ["mine", "vera/mine"])
def test_what_init_writes_starts_when_it_is_pasted_or_picked(operator, init, name):
    project = init(name)
    picked = RunForm(operator)
    picked.click({"start-from": f"project:{project}/run.yaml"})
    for form in (picked, paste(RunForm(operator), project)):
        run = form.start()
        (source,) = run.spec["sources"]
        assert (run.name, run.spec["code"]["folder"]) == ("mine", str(project))
        assert source["data"]["path"] == str(project / "data.jsonl")
        assert source["environment"]["reward"] == ["reward.py:compute_score"]


def test_a_spec_that_fits_two_projects_asks_which(operator, init):
    init("first")
    second = init("second")
    form = paste(RunForm(operator), second)
    assert "Several projects have the files that the spec names: first, second" in form.mistakes()["run.project"]
    form.type({"run.project": str(second)}).click("yaml-to-form")
    assert form.start().spec["code"]["folder"] == str(second)


def test_a_spec_whose_files_are_not_here_fills_the_form_and_says_so(operator, init, settings, tmp_path):
    project = init("mine")
    settings.CODE_ROOTS = []
    form = RunForm(operator).type({"run.yaml": (project / "run.yaml").read_text()})
    assert "No project on this server has data.jsonl, reward.py" in form.click("yaml-to-form")
    assert "may not read data.jsonl" in form.mistakes()["sources.0.data.path"]


@pytest.mark.parametrize("name", [".private/rows.jsonl", "link.jsonl", "../../outside.jsonl", "."])
def test_only_plain_files_of_a_project_are_read_as_its_data(api, init, tmp_path, name):
    project = init("mine")
    (project / ".private").mkdir()
    for path in (project / ".private/rows.jsonl", tmp_path / "outside.jsonl"):
        path.write_text((project / "data.jsonl").read_text())
    (project / "link.jsonl").symlink_to(tmp_path / "outside.jsonl")
    overrides = {"sources.0.data": {"path": f"{project}/{name}"}}
    reply = api.post("/api/v1/runs/", {"name": "a", "preset": "smoke", "overrides": overrides})
    assert (reply.status_code, "may not read" in reply.text) == (400, True)


def test_a_reward_file_with_a_syntax_error_shows_it(operator, api, run, init):
    project = init("mine")
    (project / "reward.py").write_text(BROKEN)
    error = "reward.py, line 3, is not valid Python: expected ':'."
    reward = "sources.0.environment.reward"
    form = RunForm(operator, "preset=smoke").type({"sources.0.grading": "function"})
    assert form.note(reward) == f"mine/{error}"
    assert [(option["label"], option["disabled"]) for option in form.options(reward)] == [(f"mine/{error}", True)]
    pasted = paste(RunForm(operator), project)
    pasted.click("start-run")
    assert pasted.mistakes() == {reward: error}
    assert api.get("/api/v1/code/").json()["results"][0]["errors"] == {"reward.py": error}
    for address in (f"/runs/{run.pk}/checkpoints", "/harnesses/_new"):
        assert error in Page(operator, address).text


@pytest.mark.slow
def test_a_reward_file_that_fails_on_import_shows_why_in_the_check(operator, init):
    project = init("mine")
    form = paste(RunForm(operator), project)
    assert "The reference passes" in form.check()
    (project / "reward.py").write_text("import no_such_package\n\ndef compute_score(reply):\n    return 1\n")
    assert "No module named 'no_such_package'" in form.check()
