"""Uploads SVAMP.json through the page, starts examples/svamp.yaml from the form, and prints the scores as JSON."""

import json
import time
from pathlib import Path

import click
from playwright.sync_api import expect

from tests.e2e.browser import expect_status, signed_in_page
from tests.e2e.stack import ROOT, Stack

TAGS = [f"eval/svamp/{name}" for name in ("avg@n", "low", "high", "tasks", "well_formed_rate")]
TAGS += ["reward/svamp/mean"]


def start_from_the_browser(stack: Stack, file: Path) -> int:
    with signed_in_page(stack) as page:
        page.get_by_role("link", name="Datasets").click()
        # The list of runs has a file input too, for bundles.
        expect(page.get_by_role("heading", name="Datasets", exact=True)).to_be_visible()
        page.locator("input[type=file]").set_input_files(file)
        expect(page.get_by_role("group", name="Prompt")).to_contain_text("BodyQuestion")
        page.get_by_label("Held out, in percent").fill("20")
        page.get_by_role("button", name="Import").click()
        page.get_by_role("link", name="Train on it").click()
        page.get_by_text("YAML", exact=True).click()
        page.get_by_label("Spec", exact=True).fill((ROOT / "examples/svamp.yaml").read_text())
        page.get_by_role("button", name="Fill the form from this").click()
        expect(page.get_by_label("System prompt")).to_have_value("Use the calculator.")
        page.get_by_role("button", name="Start run").click()
        expect_status(page, "running")
        return int(page.url.rpartition("/")[2])


@click.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
def main(file: Path) -> None:
    started = time.monotonic()
    with Stack() as stack:
        run_id = start_from_the_browser(stack, file)
        while (run := stack.get(f"runs/{run_id}/"))["status"] == "running":
            time.sleep(5)
        series = stack.get(f"runs/{run_id}/series/", tag=TAGS)["series"]
    scores = {tag: dict(zip(points["steps"], points["values"], strict=True)) for tag, points in series.items()}
    minutes = round((time.monotonic() - started) / 60, 1)
    click.echo(json.dumps({"status": run["status"], "steps": run["step"], "minutes": minutes, **scores}))


if __name__ == "__main__":
    main()
