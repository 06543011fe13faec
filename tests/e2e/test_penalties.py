"""An operator steers a live run's penalties from the browser."""

import json
import re
from datetime import datetime

import pytest
from playwright.sync_api import expect

from tests.e2e.browser import choose, expect_status, find_setting, signed_in_page, wait_for_points
from tests.e2e.stack import Stack, wait_for

pytestmark = pytest.mark.e2e
DELIVERY_SECONDS = 4
SMALL = {"steps": 5000, "evaluation.every": None, "sampling.prompts_per_step": 2}


def penalty(stack, run, name):
    return next(entry for entry in stack.get(f"runs/{run}/penalties/")["results"] if entry["name"] == name)


def takes_effect(stack, run, name, mode):
    """Waits for the change, checks that the first batch begun after it obeyed it, and returns that batch's step."""
    step = wait_for(lambda: (found := penalty(stack, run, name))["mode"] == mode and found["applied_step"], mode)
    events = [
        json.loads(line) for line in (stack.home / f"runs/{run}/attempt-1/events.jsonl").read_text().splitlines()[:-1]
    ]
    made = datetime.fromisoformat(stack.get(f"runs/{run}/revisions/")["results"][0]["created"]).timestamp()
    begun = {e["detail"]: e["time"] for e in reversed(events) if e.get("name") == "Sampling"}
    # The last batch to go without it began before the news, which comes in the reply to the driver's next post.
    assert begun[f"step {step - 1}"] < made + DELIVERY_SECONDS
    return step


def click_during_a_redraw(page, button):
    """Holds the click's request back until news of the run has drawn the button again."""
    held, callbacks = [], "**/_dash-update-component*"
    page.route(
        callbacks, lambda route: held.append(route) if "click-" in route.request.post_data else route.continue_()
    )
    with page.expect_request(lambda request: "click-" in (request.post_data or "")):
        button.click()
    with page.expect_response(lambda response: "bindings" in (response.request.post_data or "")):
        page.evaluate("dash_clientside.set_props('run-news', {data: 0})")
    page.wait_for_timeout(500)
    held[0].continue_()
    page.unroute(callbacks)


def confirm(page, mode, reason):
    page.get_by_label("Reason").fill(reason)
    page.get_by_role("button", name=f"Set to {mode}").click()


def test_monitor_preview_active_revert_and_fork():
    with Stack() as stack, signed_in_page(stack) as page:
        run = stack.post("runs/", name="live", preset="smoke", overrides=SMALL | {"checkpoint.every": 3})["id"]
        page.goto(f"/runs/{run}")
        wait_for_points(page, 3)
        page.get_by_role("link", name="Penalties").click()
        expect(page.get_by_role("heading", name="Hit rate: tool_call_error")).to_be_visible()

        click_during_a_redraw(page, page.get_by_role("button", name="active"))
        expect(page.get_by_text("Exact, for the rollouts of")).to_be_visible()
        expect(page.get_by_text("Mass moved")).to_be_visible()
        assert penalty(stack, run, "tool_call_error")["mode"] == "monitor"
        stack.post(f"runs/{run}/penalties/", name="theirs", rule="garbled", strategy="monitor", mode="active")
        confirm(page, "active", "Broken calls are rewarded.")
        expect(page.get_by_text("Someone changed theirs after you saw the preview.")).to_be_visible()
        expect(page.get_by_text("Mass moved")).to_be_visible()
        stack.post(f"runs/{run}/revisions/", changes={"lr": 4e-5})
        page.get_by_role("button", name="Set to active").click()
        on = takes_effect(stack, run, "tool_call_error", "active")
        row = page.get_by_role("row", name="tool_call_error: monitor → active Broken calls are rewarded.")
        expect(row).to_contain_text(f"from step {on}")
        expect(page.get_by_role("img", name=re.compile("^Hit rate: tool_call_error, .*r4"))).to_be_visible()

        row.get_by_role("button", name="Revert").click()
        off = takes_effect(stack, run, "tool_call_error", "monitor")
        stack.wait_for_run(run, lambda state: state["step"] > off)
        scales = stack.get(f"runs/{run}/series/", tag="penalty/signed/pos_scale")["series"]["penalty/signed/pos_scale"]
        assert scales["steps"] == list(range(on, off))

        page.get_by_text("Learning rate, loss and source weights").click()
        stack.post(f"runs/{run}/revisions/", changes={"clip": {"negative_high": 4}})
        page.get_by_label("Negative high").fill("3")
        page.get_by_role("button", name="Apply from the next batch").click()
        expect(page.get_by_text("someone set clip.negative_high to '4.0'")).to_be_visible()
        page.get_by_role("button", name="Apply from the next batch").click()
        expect(page.get_by_role("cell", name="clip.negative_high: 4 → 3", exact=True)).to_be_visible()

        page.get_by_role("button", name="Stop").click()
        expect_status(page, "stopped")
        page.get_by_role("link", name="Overview").click()
        page.get_by_role("link", name="Fork").first.click()
        find_setting(page, "seed")
        page.get_by_label("Seed", exact=True).fill("9")
        page.get_by_role("button", name="Start run").click()
        expect(page.get_by_role("heading", name="live fork")).to_be_visible()
        fork = stack.get(f"runs/{page.url.rpartition('/')[2]}/")
        assert (fork["parent"], fork["seed"], fork["spec"]["penalties"][0]["name"]) == (run, 9, "tool_call_error")


def test_a_group_in_which_every_rollout_passes_still_teaches_against_a_flagged_shortcut():
    stack = Stack()
    stack.environment["ROLLHOUSE_FILE_ROOTS"] = str(stack.folder)
    (stack.folder / "tasks.jsonl").write_text(
        "\n".join(json.dumps({"prompt": f"q{n}", "answer": 2}) for n in range(50))
    )
    # Any number passes, so most groups are all-pass. With no tool to call, "calc(...)" is a shortcut that passes too.
    source = {"data": {"path": str(stack.folder / "tasks.jsonl")}, "environment": {"tolerance": 1e12}}
    sampling = {"sampling.group_size": 4, "sampling.max_empty_budgets": 1000, "optimizer.lr": 1e-6}
    with stack, signed_in_page(stack) as page:
        run = stack.post(
            "runs/", name="easy", preset="smoke", overrides=SMALL | sampling | {"sources": [source], "penalties": []}
        )["id"]
        page.goto(f"/runs/{run}")
        wait_for_points(page, 2)
        page.get_by_role("img", name="Pass rate").click()
        expect(page.get_by_label("Step", exact=True)).not_to_have_value("")
        page.goto(f"/runs/{run}/trajectories")
        page.get_by_label("Text").fill("calc")
        page.get_by_role("button", name="Filter").click()
        page.wait_for_url("**text=calc")
        expect(page.locator(".code").filter(has_not_text="calc")).to_have_count(0)
        call = re.compile(r"^calc\(")
        page.get_by_role("link", name=call).first.click()

        page.locator(".turn.sampled p", has_text=call).first.dblclick(position={"x": 8, "y": 8})
        page.get_by_role("button", name="Make a rule from the selected text").click()
        expect(page.get_by_label("Pattern")).to_have_value("calc")
        page.get_by_role("button", name="Back-test").click()
        expect(page.locator("#tried-result mark").first).to_have_text("calc")
        page.get_by_label("Name").fill("shortcut")
        page.get_by_role("button", name="Register").click()
        choose(page, "Strategy", "fail (defaults)")
        page.get_by_role("button", name="Add in monitor mode").click()
        page.get_by_role("button", name="active").click()
        expect(page.get_by_text("so they are left out")).to_be_visible()
        choose(page, "Steps to look back", "200")
        page.get_by_role("button", name="Back-test it on stored rollouts").click()
        expect(page.get_by_text("Back-tested steps count only the groups that were kept at random.")).to_be_visible()
        confirm(page, "active", "It is a shortcut.")
        on = takes_effect(stack, run, "shortcut", "active")

        def all_pass_group():
            groups = {}
            for entry in stack.get(f"runs/{run}/trajectories/")["results"]:
                if entry["step"] >= on:
                    groups.setdefault((entry["step"], entry["group"]), []).append(entry)
            passed = [g for g in groups.values() if len(g) == 4 and all(entry["reward"] == 1 for entry in g)]
            return next((group for group in passed if 0 < sum(bool(entry["hits"]) for entry in group) < 4), None)

        group = wait_for(all_pass_group, "an all-pass group with a shortcut")
        assert all((entry["advantage"] < 0) == bool(entry["hits"]) and entry["advantage"] != 0 for entry in group)
        cheat = next(entry for entry in group if entry["hits"])
        page.goto(f"/runs/{run}/steps/{cheat['step']}/groups/{cheat['group']}?focus={cheat['id']}")
        expect(page.get_by_role("heading", name="Reward 1")).to_have_count(4)
        card = page.locator(".rollouts .card").first
        expect(card.locator("mark").first).to_have_text("calc")
        expect(card.get_by_role("row", name="After fail strategies 0")).to_be_visible()
        card.get_by_role("link", name="Show each token").click()
        expect(card.get_by_role("row", name="'a'").first).to_contain_text(f"{cheat['advantage']:.4g}")
