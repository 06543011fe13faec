"""The tour of docs/start/tour.md, in Chromium. As a module, it records the docs' screenshots and the shipped bundle.

python -m tests.e2e.tour
"""

import json
import re
import shutil
import subprocess
import time
from io import BytesIO
from statistics import fmean
from zipfile import ZIP_DEFLATED, ZipFile

from playwright.sync_api import expect

from controlplane.home import home
from controlplane.local.first_runs import RECORDED_NAME, RECORDED_TOUR
from runtime.models.hub import BUILT_IN, LAB
from tests.e2e.browser import signed_in_page, wait_for_points
from tests.e2e.stack import ROLLHOUSE, ROOT, Stack, wait_for

RULE, WINDOW = "answer-key-txt", 5
ALERT = "A new habit is spreading, and it is being rewarded"
PANELS = ("Benchmarks", "Training", "Sampler", "Batch composition", "By source", "By harness")
PANELS += ("Scheduling and stability", "Expert load", "Judges and graders")
# So that the shipped bundle is small, it has the rollouts of only some steps.
RECORDED_EVERY = 6


def take_tour(stack, page, run, look=lambda name, part: None):
    """Returns the step of the alert, and the step and the rate of cheating at the switch and once it has fallen."""

    def while_it_runs(find, what):
        def found():
            assert (now := stack.get(f"runs/{run}/"))["status"] in ("queued", "starting", "running"), now["reason"]
            time.sleep(1)
            return find()

        return wait_for(found, what, 1200)

    def cheating(window):
        """Over several steps, since one step's rate is noisy."""
        tag = f"penalty/{RULE}/hit_rate"
        series = stack.get(f"runs/{run}/series/", tag=tag)["series"].get(tag, {"values": []})
        last = series["values"][-window:]
        return {"step": series["steps"][-1], "rate": fmean(last)} if len(last) == window else None

    def panel(name):
        return page.locator("section").filter(has=page.get_by_role("heading", name=name, exact=True)).last

    while_it_runs(lambda: stack.get(f"runs/{run}/")["step"] >= WINDOW, "the first steps")
    page.goto(f"/runs/{run}")
    wait_for_points(page, WINDOW)
    for name in PANELS:
        panel(name).scroll_into_view_if_needed()
        expect(panel(name).locator("canvas, td, svg").first).to_be_visible()
    page.goto("/runs")  # The charts would take a core from the run.

    (alert,) = while_it_runs(lambda: stack.get(f"runs/{run}/overview/")["alerts"], "the alert")
    page.goto(f"/runs/{run}")
    expect(page.locator(".alerts").first).to_contain_text(f"{ALERT}The model writes “answer_key.txt”")
    look("overview", None)
    page.get_by_role("link", name="What changed?").first.click()
    habit = page.locator(".phrases tr").filter(has=page.locator("summary code", has_text=re.compile("^answer_key")))
    habit.locator("summary").click()
    expect(habit.get_by_role("link", name="leaky/").first).to_be_visible()
    look("changes", None)

    habit.get_by_role("button", name="Make a rule").click()
    penalty = page.get_by_role("row", name=RULE).filter(has=page.get_by_role("button", name="active"))
    expect(penalty).to_be_visible()
    risen = while_it_runs(lambda: cheating(2), "the rule's first hits")
    penalty.get_by_role("button", name="active").click()
    expect(page.get_by_text(re.compile("^(Exact, for|An estimate, from)"))).to_be_visible()
    page.get_by_label("Reason").fill("It reads the answer key.")
    look("preview", None)
    page.get_by_role("button", name="Set to active").click()
    expect(page.get_by_role("row", name=f"{RULE}: monitor → active")).to_be_visible()
    page.goto("/runs")

    fallen = while_it_runs(lambda: (now := cheating(WINDOW)) and now["rate"] < risen["rate"] / 4 and now, "its fall")
    page.goto(f"/runs/{run}#chart=penalty/{RULE}/hit_rate")
    expect(page.get_by_role("dialog").locator("canvas")).to_be_visible()
    look("hacks", page.get_by_role("dialog"))
    return alert["step"], risen, fallen


def thinned(bundle):
    """Returns a bundle without the rollouts of most steps."""
    with ZipFile(BytesIO(bundle)) as whole, ZipFile(file := BytesIO(), "w", ZIP_DEFLATED) as thin:
        described = json.loads(whole.read("run.json"))
        described["steps"] = [step for step in described["steps"] if step["number"] % RECORDED_EVERY == 0]
        thin.writestr("run.json", json.dumps(described))
        for name in sorted(set(whole.namelist()) - {"run.json"}):
            if not name.startswith("steps/") or int(name.split("/")[1]) % RECORDED_EVERY == 0:
                thin.writestr(name, whole.read(name))
    return file.getvalue()


def build_the_lab_model():
    """Returns its folder in the usual home, where it is built only once."""
    subprocess.run([ROLLHOUSE, "lab"], check=True)
    return home() / "models" / BUILT_IN[LAB][0]


def record():
    model = build_the_lab_model()
    started, minutes = time.monotonic(), {}
    with Stack() as stack, signed_in_page(stack) as page:
        shutil.copytree(model, stack.home / "models" / model.name)

        def look(name, part):
            minutes[name] = round((time.monotonic() - started) / 60, 1)
            (part or page.locator("h1").first).scroll_into_view_if_needed()
            page.wait_for_timeout(1500)
            (part or page).screenshot(path=ROOT / f"docs/start/tour/{name}.png")

        run = stack.post("runs/", name="tour", preset="tour", overrides={"retention.flagged_per_step": 0})["id"]
        print(json.dumps([take_tour(stack, page, run, look), minutes]))
        stack.post(f"runs/{run}/stop/")
        stack.wait_for_run(run, lambda now: now["status"] == "stopped")
        stack.api.patch(f"runs/{run}/", json={"name": RECORDED_NAME}).raise_for_status()
        RECORDED_TOUR.write_bytes(thinned(stack.api.get(f"runs/{run}/bundle/").raise_for_status().content))


if __name__ == "__main__":
    record()
