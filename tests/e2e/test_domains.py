"""One run, started from the browser, over all five domains and four arms."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.e2e.browser import expect_status, signed_in_page
from tests.e2e.stack import ROOT, Stack

pytestmark = pytest.mark.e2e
SOURCES = ["code", "general", "visual", "cyber", "music"]
ARMS = ["shell", "shell-patch", "file-tools", "file-tools-todo"]


def test_five_domains_and_four_arms_train_together(tmp_path, tiny_agent):
    spec = (ROOT / "examples/five-domains.yaml").read_text()
    # With this seed, and no sampling ahead, two steps meet all four arms.
    spec = spec.replace("steps: 12", "steps: 2\nseed: 1").replace("budget: 2", "budget: 3\n  staleness: 0")
    (tmp_path / "five.yaml").write_text(spec)
    with Stack() as stack, signed_in_page(stack) as page:
        shutil.copytree(tiny_agent, stack.home / "models" / tiny_agent.name)
        page.goto("/runs/new")
        page.locator("input[type=file]").set_input_files(tmp_path / "five.yaml")
        expect(page.get_by_text("Source 5: music")).to_be_visible()
        page.get_by_role("button", name="Start run").click()
        page.wait_for_url("**/runs/1")
        stack.wait_for_run(1, lambda run: run["status"] == "finished", seconds=480)
        expect_status(page, "finished")

        tags = [f"dynsam/{source}/avg@n" for source in SOURCES] + [f"harness/{arm}/avg@n" for arm in ARMS]
        series = stack.get("runs/1/series/", tag=[*tags, "dynsam/infra_error/seq_rate"])["series"]
        assert all(series[tag]["values"] for tag in tags), series
        assert all(max(series[f"dynsam/{source}/avg@n"]["values"]) > 0 for source in SOURCES), series
        assert max(series["dynsam/infra_error/seq_rate"]["values"]) == 0
        for name in (*SOURCES, *ARMS):
            expect(page.get_by_role("cell", name=name, exact=True).first).to_be_visible()
