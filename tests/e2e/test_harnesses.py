"""The harness editor, in a browser: copy, edit, a clash between two people, export, import, try, and use in a run."""

import pytest
from playwright.sync_api import expect

from tests.e2e.browser import choose, find_setting, signed_in_page
from tests.e2e.stack import Stack

pytestmark = pytest.mark.e2e
PROMPT = "<b>Count</b> with the tool."


def test_a_harness_is_edited_tried_and_picked_for_a_run(tmp_path):
    with Stack() as stack, signed_in_page(stack) as page:
        version, save = page.locator("h1 .badge"), page.get_by_role("button", name="Save")
        page.get_by_role("link", name="Harnesses").click()
        page.get_by_role("link", name="calculator", exact=True).click()
        expect(version).to_have_text("shipped")
        expect(save).to_have_count(0)
        page.get_by_role("link", name="Copy").click()
        page.get_by_label("Name", exact=True).fill("mine")
        save.click()
        expect(version).to_have_text("version 1")

        page.get_by_label("System prompt").fill(PROMPT)
        choose(page, "Tasks", "sums, of the preset smoke")
        page.get_by_label("Max new tokens").fill("8")
        page.get_by_role("button", name="Try on one task").click()
        expect(page.locator("#harness-trial pre").first).to_contain_text(PROMPT)
        expect(page.locator("#harness-trial .turn.sampled").first).to_be_visible()

        stack.post("harnesses/", name="mine", config={"base": "mine", "max_turns": 9})
        page.get_by_label("Max turns").fill("7")
        save.click()
        expect(page.locator("#harness-problem ins")).to_have_text("+ max_turns: 9")
        assert stack.get("harnesses/mine/")["version"] == 2
        page.get_by_label("Max turns").fill("9")
        save.click()
        expect(version).to_have_text("version 3")
        expect(page.locator("details[open] ins")).to_have_text(f"+ system_prompt: {PROMPT}")

        with page.expect_download() as download:
            page.get_by_role("link", name="Export YAML").click()
        (tmp_path / "theirs.yaml").write_text(download.value.path().read_text().replace("name: mine", ""))
        page.get_by_role("link", name="Harnesses").click()
        page.locator(".drop-zone input").set_input_files(tmp_path / "theirs.yaml")
        expect(page.locator("h1")).to_contain_text("theirs")
        assert stack.get("harnesses/theirs/")["config"] == {"system_prompt": PROMPT, "tools": ["calc"], "max_turns": 9}

        sources = "".join(f"\n- {{name: {name}, data: {{builtin: tiny-sums}}, harness: mine@1}}" for name in "abcde")
        (tmp_path / "five.yaml").write_text(f"model: builtin:tiny-moe\nsources:{sources}")
        page.goto("/runs/new")
        page.locator("input[type=file]").set_input_files(tmp_path / "five.yaml")
        expect(page.get_by_text("Source 5: e")).to_be_visible()
        find_setting(page, "sources.4.picked.arms")
        choose(page, "Harnesses", "theirs@1")
        page.get_by_role("button", name="Start run").click()
        page.get_by_role("link", name="Settings").click()
        expect(page.get_by_role("row", name="e 1 tiny-sums").get_by_role("link")).to_have_text(["mine@1", "theirs@1"])
        stack.post("runs/1/stop/")
