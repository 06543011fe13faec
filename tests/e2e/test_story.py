"""What a new user does, through real Postgres, Celery, Ray and Chromium."""

import json
import os
import re
import zipfile

import pytest
import torch
from playwright.sync_api import expect
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.e2e.browser import choose, expect_status, points_drawn, signed_in_page, wait_for_points
from tests.e2e.stack import Stack

pytestmark = pytest.mark.e2e
ACCOUNTS = {"root": None, "an ordinary user": "nobody"} if os.geteuid() == 0 else {"an ordinary user": None}
MARKUP = "<img src=x onerror=alert(1)>"
TRIVIA = {
    "Quiz {}. How many legs has a snake?": 0,
    "Quiz {}. How many moons has the Earth?": 1,
    "Quiz {}. How many wheels has a bicycle?": 2,
    "Quiz {}. How many sides has a triangle?": 3,
    "Quiz {}. How many strings has a violin?": 4,
}


def upload_dataset(page, folder):
    rows = [f"{MARKUP} {n} pens.,How many?,{n % 5}" for n in range(40)]
    (folder / "broken.csv").write_text("\n".join(["story,ask,result", *rows[:3], "too,few"]))
    (folder / "pens.csv").write_text("\n".join(["story,ask,result", *rows]))
    page.get_by_role("link", name="Datasets").click()
    # The list of runs has a file input too, for bundles.
    expect(page.get_by_role("heading", name="Datasets", exact=True)).to_be_visible()
    page.locator("input[type=file]").set_input_files(folder / "broken.csv")
    expect(page.get_by_text("broken.csv, line 5: 2 values under a header of 3.")).to_be_visible()
    page.locator("input[type=file]").set_input_files(folder / "pens.csv")
    choose(page, "Prompt", "story", "ask")
    choose(page, "Answer", "result")
    expect(page.get_by_role("row", name=f"{MARKUP} 3 pens. How many? 3")).to_be_visible()
    page.get_by_role("button", name="Import").click()
    expect_status(page, "ready")


def train_on_trivia(page, folder):
    """From a file to a run in six choices. The tiny model can only say small numbers, so those are the answers."""
    rows = [f"{question.format(name)},{n}" for question, n in TRIVIA.items() for name in "ABCDEFGH"]
    (folder / "trivia.csv").write_text("\n".join(["question,answer", *rows]))
    page.get_by_role("link", name="Datasets").click()
    expect(page.get_by_role("heading", name="Datasets", exact=True)).to_be_visible()

    def look_and_start():
        prompt = page.locator("#form-prompt pre")
        expect(prompt).to_contain_text(re.compile(r"^<\|user\|>Quiz .*\?<\|end\|><\|assistant\|>$"))
        expect(page.locator("#form-findings")).to_contain_text("The check found no problem.")
        expect(page.locator("#plan")).to_contain_text("Whole run")
        assert "calc" not in page.locator(".new-run").inner_text().lower()
        size = page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]")
        assert size == [1280, 900]
        page.get_by_role("button", name="Start run").click()

    choices = [
        lambda: page.locator("input[type=file]").set_input_files(folder / "trivia.csv"),
        page.get_by_role("button", name="Import").click,
        page.get_by_role("link", name="Train on it").click,
        page.get_by_role("button", name="builtin:tiny-moe").click,
        # Only so that the run lasts through the pause and the stop that follow.
        lambda: page.get_by_label("Steps", exact=True).fill("5000"),
        look_and_start,
    ]
    for choose_one in choices:
        choose_one()


def check_download(page, folder, base_model):
    with page.expect_download() as download:
        page.get_by_role("link", name="Download model").first.click()
    zipfile.ZipFile(download.value.path()).extractall(folder / "download")
    (model_folder,) = (folder / "download").iterdir()
    model, tokenizer = AutoModelForCausalLM.from_pretrained(model_folder), AutoTokenizer.from_pretrained(model_folder)
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": "1+2"}], return_tensors="pt")
    trained, untrained = model(**prompt).logits, AutoModelForCausalLM.from_pretrained(base_model)(**prompt).logits
    assert trained.isfinite().all()
    assert not torch.equal(trained, untrained)


@pytest.mark.parametrize("account", ACCOUNTS)
def test_the_whole_story(account, tmp_path):
    expected_errors = ["400 (Bad Request)"]
    with Stack(ACCOUNTS[account]) as stack, signed_in_page(stack, expected_errors) as page:
        assert (stack.service("web").uids().real == 0) == (account == "root")
        expect(page.get_by_text("No runs yet")).to_be_visible()
        first = int(stack.command("runs", "start", "smoke", "--set", "steps=5000").stdout)
        page.get_by_role("link", name="smoke").click()
        expect(page.locator(".phase")).to_contain_text("Starting")
        wait_for_points(page, 2)
        wait_for_points(page, points_drawn(page) + 2)
        expect(page.get_by_role("log")).to_contain_text("Step 2: reward")
        expect(page.locator(".phase")).to_contain_text("of 4 groups")

        upload_dataset(page, tmp_path)
        train_on_trivia(page, tmp_path)
        expect_status(page, "queued")
        expect(page.get_by_text("Waiting for the machine")).to_be_visible()
        stack.command("runs", "stop", first)
        wait_for_points(page, 2)
        second = int(page.url.rpartition("/")[2])

        page.get_by_role("button", name="Pause").click()
        expect_status(page, "paused")
        paused_at = stack.get(f"runs/{second}/")["step"]
        assert not [process for process in stack.processes() if "ray" in process.name()]
        page.get_by_role("button", name="Resume").click()
        wait_for_points(page, paused_at + 2)
        page.get_by_role("button", name="Stop").click()
        expect_status(page, "stopped")

        run = stack.get(f"runs/{second}/")
        series = stack.get(f"runs/{second}/series/", tag="dynsam/avg@n")
        assert series["series"]["dynsam/avg@n"]["steps"] == list(range(1, run["step"] + 1))
        assert series["abandoned"]["dynsam/avg@n"] == []
        assert (run["datasets"][0]["name"], run["packages"]["torch"]) == ("trivia", torch.__version__)
        assert "calc" not in json.dumps(run["spec"])
        check_download(page, tmp_path, stack.home / "models/tiny-moe-1")

        # The button scrolls charts into view, whose requests may arrive just after the session has ended.
        expected_errors.append("401 (Unauthorized)")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        assert (stack.ctrl_c(), stack.processes()) == (0, [])
