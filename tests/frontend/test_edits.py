"""Two people edit one thing. Each form saves only what was changed in it, and a real conflict keeps what was typed."""

import json

import pytest
from dash import stringify_id
from django.core.files.uploadedfile import SimpleUploadedFile

from apps.accounts.services import change_user
from apps.datasets import editing
from apps.datasets.services import create_dataset
from apps.harnesses.selectors import get_harness
from apps.harnesses.services import save_harness
from apps.infrastructure.clusters import register_cluster
from apps.infrastructure.services import edit_judge, endpoints, register_judge
from apps.penalties.services.bindings import add_bindings, bindings_of, change_binding
from apps.runs.services.presentation import edit_run
from apps.runs.services.steering import change_controls, pause_run
from apps.sharing.services import change_share, create_share
from tests.support.jobs import work
from tests.support.pages import Page

CONFLICT = "While you were editing"


@pytest.fixture
def admin(make_user):
    return make_user("admin")


def setting(path):
    return stringify_id({"setting": path})


def test_setting_a_password_does_not_enable_a_user_or_give_a_role_back(admin, operator):
    page = Page(admin, f"/users/{operator.pk}")
    change_user(admin, operator, role="viewer", is_active=False)
    page.fill("user-password", "another long phrase")
    assert "Saved." in page.click("save-user")
    operator.refresh_from_db()
    assert (operator.is_active, operator.role, operator.check_password("another long phrase")) == (
        False,
        "viewer",
        True,
    )
    assert (page.value("user-role"), page.value("user-enabled")) == ("viewer", [])

    page.fill("user-enabled", ["Enabled"])
    page.click("save-user")
    operator.refresh_from_db()
    assert operator.is_active


def test_a_real_conflict_saves_nothing_until_it_is_saved_again(admin, operator):
    page = Page(admin, f"/users/{operator.pk}")
    change_user(admin, operator, role="viewer")
    page.fill("user-role", "admin")
    assert "someone set the role to 'viewer'" in page.click("save-user")
    operator.refresh_from_db()
    assert (operator.role, page.value("user-role")) == ("viewer", "admin")
    assert "Saved." in page.click("save-user")
    operator.refresh_from_db()
    assert operator.role == "admin"


def test_a_runs_name_and_rates_are_saved_apart(run, operator):
    page = Page(operator, f"/runs/{run.pk}/settings")
    edit_run(operator, run, name="theirs", rates={"rollout": 2})
    page.fill(setting("training"), "3")
    assert "Saved." in page.click("save-settings")
    run.refresh_from_db()
    assert (run.name, run.rates["rollout"], run.rates["training"]) == ("theirs", 2, 3)
    assert page.value("new-name") == "theirs"
    page.fill(setting("training"), "")
    assert "Saved." in page.click("save-settings")
    run.refresh_from_db()
    assert (run.rates["rollout"], run.rates["training"]) == (2, 0)


def test_a_judges_form_keeps_a_colleagues_change_and_its_key(admin):
    judge = register_judge(admin, "big", "http://judge.invalid/v1", "old", "a-key", temperature=0.5)
    page = Page(admin, f"/judges/{judge.pk}")
    edit_judge(admin, judge, model="new")
    page.fill(stringify_id({"judge-field": "temperature"}), "")
    page.fill(stringify_id({"judge-field": "sees_images"}), ["on"])
    page.click("save-judge")
    judge.refresh_from_db()
    assert (judge.model, judge.temperature, judge.api_key) == ("new", None, "a-key")
    assert endpoints()["big"].media_kinds == {"image"}


def test_a_clusters_form_keeps_a_colleagues_change_and_its_token(admin):
    places = {"address": "http://cluster.invalid:8265", "server_url": "http://testserver", "shares_files": True}
    cluster = register_cluster(admin, "big", token="a-token", **places)
    page = Page(admin, f"/clusters/{cluster.pk}/edit")
    register_cluster(admin, "big", is_default=True)
    page.fill(stringify_id({"cluster-field": "server_url"}), "http://testserver:81")
    page.click("save-cluster")
    cluster.refresh_from_db()
    assert (cluster.is_default, cluster.server_url, cluster.token) == (True, "http://testserver:81", "a-token")


def test_editing_a_link_does_not_publish_again_what_a_colleague_has_hidden(run, operator):
    share = create_share(operator, [run], shows=["status", "logs"], aliases={"sums": "A"})
    page = Page(operator, f"/runs/{run.pk}/share")
    page.click({"edit-share": share.pk})
    change_share(operator, share, shows=["status"], aliases={"sums": "A", "Acme": "customer"})
    page.fill("share-panels", ["status", "cost"])
    page.fill(stringify_id({"alias": "sums"}), "")
    page.click("save-share")
    share.refresh_from_db()
    assert (share.shows, share.aliases) == (["cost", "status"], {"Acme": "customer"})


def test_steering_conflicts_only_on_the_same_setting(run, operator):
    page = Page(operator, f"/runs/{run.pk}/penalties")
    change_controls(operator, run, {"lr": 0.5, "clip": {"negative_high": 2}})
    page.fill(setting("clip.negative_high"), "3")
    page.fill(setting("clip.positive_high"), "4")
    page.fill("steer-reason", "My reason.")
    refusal = page.click("steer")
    assert ("clip.negative_high to '2.0'" in refusal, "learning rate" in refusal) == (True, False)
    assert (run.revision.number, page.value(setting("clip.negative_high"))) == (2, "3")
    page.click("steer")
    controls = run.revision.desired.controls
    assert (controls.lr, controls.clip.negative_high, controls.clip.positive_high) == (0.5, 3, 4)
    assert run.revision.reason == "My reason."


def test_a_ppo_run_is_steered_by_its_coefficients_and_is_offered_no_bounds(run, operator):
    run.spec["algorithm"]["recipe"] = "grpo"
    run.save()
    page = Page(operator, f"/runs/{run.pk}/penalties")
    page.fill(setting("kl_coef"), "0.02")
    assert "Positive low" not in page.click("steer")
    assert run.revision.desired.controls.kl_coef == 0.02


def test_an_unrelated_revision_does_not_stop_a_revert(run, operator):
    before = run.revision.controls["lr"]
    change_controls(operator, run, {"lr": 0.5})
    page = Page(operator, f"/runs/{run.pk}/penalties")
    pause_run(operator, run)
    page.click({"revert": 2})
    assert run.revision.controls["lr"] == before


@pytest.mark.parametrize("is_related", [False, True])
def test_a_preview_goes_stale_only_if_a_penalty_in_it_changes(run, operator, is_related):
    page = Page(operator, f"/runs/{run.pk}/penalties")
    page.click({"penalty": "tool_call_error", "mode": "active"})
    page.fill("mode-reason", "My reason.")
    change_controls(operator, run, {"lr": 0.5})
    add_bindings(operator, run, [{"name": "other", "rule": "garbled", "strategy": "mask", "mode": "monitor"}])
    if is_related:
        change_binding(operator, run, "other", {"mode": "active"})
        assert "Someone changed other after you saw the preview" in page.click("confirm-mode")
        assert (bindings_of(run)[0].mode, page.value("mode-reason")) == ("monitor", "My reason.")
    page.click("confirm-mode")
    assert (bindings_of(run)[0].mode, run.revision.reason) == ("active", "My reason.")


def test_a_harness_takes_both_edits(operator):
    save_harness(operator, "mine", {"max_turns": 3})
    page = Page(operator, "/harnesses/mine")
    assert "Nothing differs from version 1" in page.click("save-harness")
    save_harness(operator, "mine", {"max_turns": 9, "system_prompt": "Theirs."})
    page.fill(setting("harness.max_turns"), "5")
    refusal = page.click("save-harness")
    assert (CONFLICT in refusal, "+ max_turns: 9" in refusal) == (True, True)
    page.click("save-harness")
    assert get_harness(operator, "mine").config == {"system_prompt": "Theirs.", "max_turns": 5}


def test_rubrics_go_on_top_of_a_colleagues_edit(operator):
    def rubrics(text):
        return {key: [text] for key in editing.Rubrics.model_fields}

    rows = [{"id": name, "prompt": f"Task {name}", editing.COLUMN: rubrics("Old")} for name in "ab"]
    upload = SimpleUploadedFile("t.jsonl", "\n".join(map(json.dumps, rows)).encode())
    dataset = create_dataset(operator, "tasks", upload, {}, 0)
    work()
    dataset.refresh_from_db()
    page = Page(operator, f"/datasets/{dataset.pk}/rubrics")
    first, second = (task.id for task in editing.with_rubrics(dataset))
    editing.edit_rubrics(operator, dataset, {second: rubrics("Theirs")})
    name = next(iter(editing.Rubrics.model_fields))
    page.fill(stringify_id({"rubric": name, "place": 0}), "Mine")
    assert "still being imported" in page.click("save-rubrics")
    work()
    page.click("save-rubrics")
    work()
    newest = editing.with_rubrics(editing.newest_edit_of(dataset))
    assert {task.id: task.columns[editing.COLUMN][name][0]["text"] for task in newest} == {
        first: "Mine",
        second: "Theirs",
    }
