"""Chromium, watched for errors and for requests that leave the server."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=120_000)
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def find_chromium():
    found = os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    assert found, "Install Chromium, or set CHROMIUM to its path."
    return found


@contextmanager
def chromium(origins, expected_errors=()):
    """Gives a function that opens a page with no cookies. Only `origins` may be asked for anything."""
    problems = []

    def note(error):
        # At once, so that a test can add to `expected_errors` as it goes.
        if not any(text in error for text in expected_errors):
            problems.append(error)

    def open_page(**options):
        # With no animations: drawn in software, they take a core from the run.
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 900}, "reduced_motion": "reduce"} | options)
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: note(str(error)))
        page.on("console", lambda message: message.type == "error" and note(message.text))
        page.on("request", lambda request: is_ours(request.url) or problems.append(f"Asked for {request.url}"))
        page.on(
            "websocket", lambda socket: is_ours(f"http{socket.url[2:]}") or problems.append(f"Dialled {socket.url}")
        )
        page.on("dialog", lambda dialog: dialog.accept())
        return page

    def is_ours(url):
        return url.removeprefix("blob:").startswith((*origins, "data:"))

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=OFFLINE)
        yield open_page
        browser.close()
    assert not problems, problems


@contextmanager
def signed_in_page(stack, expected_errors=()):
    with chromium([stack.url], expected_errors) as open_page:
        page = open_page(base_url=stack.url)
        page.goto(stack.link)
        yield page


def choose(page, label, *options):
    page.get_by_role("group", name=label, exact=True).get_by_role("button").first.click()
    for option in options:
        page.get_by_role("option", name=option).click()
    page.keyboard.press("Escape")


def find_setting(page, query):
    page.get_by_label("Search the settings").fill(query)
    expect(page.locator("#found-settings section").first).to_be_visible()


def expect_status(page, status):
    expect(page.locator("h1 .badge").first).to_have_text(status)


def points_drawn(page, tag="dynsam/avg@n"):
    script = "tag => document.querySelector(`[data-tag='${tag}'] .plot`)?.lines?.at(-1)?.curve.steps.length ?? 0"
    return page.evaluate(script, tag)


def wait_for_points(page, count):
    while points_drawn(page) < count:
        # Only charts near the screen are drawn.
        page.evaluate("document.querySelector(`[data-tag='dynsam/avg@n']`)?.scrollIntoView({block: 'nearest'})")
        assert not page.locator("h1 .badge.failed").count(), page.get_by_role("alert").all_inner_texts()
        page.wait_for_timeout(200)
