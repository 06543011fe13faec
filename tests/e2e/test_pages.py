"""The pages in Chromium, with a server that goes down, a second operator, images, a phone's width and no mouse."""

import time

import pytest
from playwright.sync_api import expect

from tests.e2e.browser import chromium, find_setting, wait_for_points
from tests.e2e.stack import Stack, wait_for
from tests.support.helpers import smoke_spec
from tests.support.media import make_media_model, picture
from tests.support.picture_sets import picture_zip, spec_for_pictures

pytestmark = pytest.mark.e2e
PASSWORD = "a long phrase"
PASS_RATE = "[data-tag='dynsam/avg@n']"
FLAG = {"kind": "hack_flag", "step": 1, "source": "sums", "harness": "default", "verdict": "confirmed"}


@pytest.fixture(scope="module")
def stack():
    stack = Stack()
    stack.environment["ROLLHOUSE_FILE_ROOTS"] = str(stack.folder)
    stack.environment["ROLLHOUSE_CODE_ROOTS"] = str(stack.folder / "code")
    with stack:
        yield stack


@pytest.fixture
def expected_errors():
    return []


@pytest.fixture
def open_page(stack, expected_errors):
    with chromium([stack.url], expected_errors) as open_page:
        yield lambda **options: open_page(base_url=stack.url, **options)


@pytest.fixture
def page(stack, open_page):
    page = open_page()
    page.goto(stack.link)
    return page


def external_run(stack, name, *events):
    run = stack.post("runs/", name=name, external=True)["id"]
    numbered = [{"seq": n, "time": time.time() + n / 1000, **event} for n, event in enumerate(events, 1)]
    stack.post(f"runs/{run}/events/", attempt=1, events=numbered)
    return run


def paused_run(stack):
    run = stack.post("runs/", name="paused", preset="smoke")["id"]
    stack.post(f"runs/{run}/pause/")
    return run


def curve(steps):
    """A pass rate of one per cent for each step."""
    return [{"kind": "metrics", "step": step, "values": {"dynsam/avg@n": step / 100}} for step in range(1, steps + 1)]


def add_operator(stack, name):
    return stack.post("users/", username=name, password=PASSWORD, role="operator")["id"]


def sign_in(page, name):
    """With the keyboard alone."""
    expect(page.get_by_label("User name")).to_be_focused()
    page.keyboard.type(name)
    page.keyboard.press("Tab")
    page.keyboard.type(f"{PASSWORD}\n")
    expect(page.get_by_role("link", name=name, exact=True)).to_be_visible()


def tab_to(page, control):
    control.wait_for()
    for _ in range(60):
        if control.evaluate("control => control === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {control}.")


def test_a_lost_sign_in_leads_to_the_sign_in_page_and_back_to_the_same_view(stack, open_page, expected_errors):
    expected_errors += ["401 (Unauthorized)", "403 (Forbidden)", "WebSocket connection"]
    user, run = add_operator(stack, "vera"), external_run(stack, "zoomed", *curve(60))
    view = f"{stack.url}/compare?runs={run}#from=20&to=40"
    page = open_page()
    page.goto(view)
    sign_in(page, "vera")
    wait_for_points(page, 20)
    assert page.url == view

    stack.api.patch(f"users/{user}/", json={"is_active": False}).raise_for_status()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    stack.api.patch(f"users/{user}/", json={"is_active": True}).raise_for_status()
    sign_in(page, "vera")
    assert page.url == view

    # This page has no websocket, so only its next request can tell.
    page.get_by_role("link", name="Rules").click()
    expect(page.get_by_role("heading", name="Strategies")).to_be_visible()
    page.context.clear_cookies()
    page.get_by_role("link", name="New strategy").click()
    sign_in(page, "vera")
    expect(page.get_by_role("heading", name="New strategy")).to_be_visible()


def test_two_operators_review_one_flag(stack, page, open_page, expected_errors):
    expected_errors.append("409 (Conflict)")
    add_operator(stack, "bob")
    run = external_run(stack, "flagged", FLAG, FLAG)
    newest = stack.get(f"runs/{run}/flags/")["results"][0]["id"]
    second = open_page()
    for operator in (page, second):
        operator.goto(f"/runs/{run}/hacks")
    sign_in(second, "bob")
    for operator in (page, second):
        expect(operator.get_by_role("heading", name=f"Flag {newest}")).to_be_visible()

    def review():
        flag = stack.get(f"runs/{run}/flags/{newest}/")
        return flag["review"], flag["reviewer"]

    page.keyboard.press("c")
    expect(page.get_by_text("confirmed by admin")).to_be_visible()
    second.keyboard.press("d")
    expect(second.get_by_text("has been confirmed by admin since you saw it")).to_be_visible()
    assert review() == ("confirmed", "admin")
    second.keyboard.press("d")
    wait_for(lambda: review() == ("dismissed", "bob"), "the second review")
    page.keyboard.press("u")
    expect(page.get_by_text("has been dismissed by bob since you saw it")).to_be_visible()
    expect(page.get_by_text("dismissed by bob", exact=True)).to_be_visible()
    assert review() == ("dismissed", "bob")


def test_a_chart_shows_only_what_was_logged_where_it_is_read(stack, page):
    score = {"kind": "metrics", "step": 0, "values": {"eval/sums/avg@n": 0.5}}
    short, long = external_run(stack, "twin", score, *curve(10)), external_run(stack, "twin", *curve(60))
    page.goto(f"/compare?runs={short},{long}")
    wait_for_points(page, 60)
    readout = page.locator(f"{PASS_RATE} output > span")
    expect(readout.first).to_contain_text("10.0%step 10")
    expect(page.locator(".legend")).to_have_text([f"twin (run {short})", f"twin (run {long})"])
    canvas = page.locator(f"{PASS_RATE} canvas")
    canvas.hover(position={"x": 0.85 * canvas.bounding_box()["width"], "y": 40})
    step = int(page.locator(f"{PASS_RATE} .tip b").inner_text().removeprefix("Step "))
    expect(readout).to_have_text(["–", f"{step}.0%"])

    page.mouse.move(0, 0)
    page.evaluate("location.hash = 'from=20&to=40.5'")
    expect(readout).to_have_text(["–", "40.0%step 40"])
    ticks = """async () => (await import('/assets/board/lines.js'))
        .xAxis([{curve: {steps: [0]}, tails: []}], {x: 'steps'}, 300).ticks.map(([step]) => Math.abs(step))"""
    assert page.evaluate(ticks) == [0, 1]

    page.goto(f"/runs/{long}")
    page.get_by_role("button", name="Unpin").click()
    expect(page.get_by_role("heading", name="No chart is pinned")).to_be_visible()
    page.get_by_role("link", name="Metrics").click()
    page.get_by_role("button", name="Theme").click()
    page.get_by_label("Search the tags").fill("dynsam")
    expect(page.get_by_role("button", name="Pin to the overview")).to_have_css("color", "rgb(152, 161, 157)")


def test_the_keyboard_alone_renames_a_run_and_filters_its_rollouts(stack, open_page):
    add_operator(stack, "kim")
    run = paused_run(stack)
    page = open_page()
    page.goto("/")
    sign_in(page, "kim")
    for link in (page.locator(f"a[href='/runs/{run}']"), page.get_by_role("link", name="Settings")):
        tab_to(page, link)
        page.keyboard.press("Enter")
    tab_to(page, page.get_by_label("Run name"))
    page.keyboard.type("typed\n")
    expect(page.get_by_role("heading", name="typed")).to_be_visible()
    expect(page.get_by_label("Run name")).to_be_focused()
    tab_to(page, page.get_by_role("link", name="Trajectories"))
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_label("Text", exact=True))
    page.keyboard.type("calc\n")
    page.wait_for_url("**/trajectories?text=calc")


def test_among_sixty_runs_the_best_is_found_and_labelled_and_the_others_are_deleted(stack, page, open_page):
    def reward(value):
        return [{"kind": "metrics", "step": step, "values": {"reward": step * value}} for step in (1, 2)]

    runs = [external_run(stack, f"probe <b>{number}", *reward(number * 7 % 60)) for number in range(60)]
    names = page.locator("tbody .row-link")
    watching = open_page()
    watching.goto(stack.link)
    watching.goto(f"/runs/{runs[1]}")
    page.get_by_label("Search the runs").press_sequentially("PROBE")
    expect(page.get_by_text("1 to 50 of 60 runs")).to_be_visible()
    page.locator("summary", has_text="Created").click()
    page.get_by_label("In the last week").click()
    page.get_by_role("button", name="Reward", exact=True).click()
    expect(names.first).to_have_text("probe <b>17")
    page.reload()
    expect(names.first).to_have_text("probe <b>17")
    expect(page.locator("tbody tr").first.locator("polyline")).to_have_count(1)

    page.get_by_label("Select probe <b>17").check()
    page.locator(".selection summary", has_text="Label").click()
    page.get_by_label("A label").press_sequentially("best\n")
    expect(page.locator("tbody .chip")).to_have_text(["best"])
    page.locator("summary", has_text="Metric or setting").click()
    page.get_by_role("combobox", name="Metric or setting").fill("reward")
    page.get_by_label("Comparison").select_option("<")
    page.get_by_label("Value").press_sequentially("118\n")
    # The run that the filter hides is no longer selected.
    expect(page.locator(".selection")).to_be_hidden()
    page.get_by_label("Select the runs on this page").check()
    page.get_by_role("button", name="Select all 59").click()
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("heading", name="No run matches")).to_be_visible()
    expect(watching.get_by_text(f"Run {runs[1]} is in the bin.")).to_be_visible()
    page.get_by_role("link", name="Open the bin").click()
    page.get_by_role("button", name="Empty the bin").click()
    expect(page.get_by_text("59 deleted for good.")).to_be_visible()
    left = stack.get("runs/", search="probe", archived="any")["results"]
    assert [(run["id"], run["labels"]) for run in left] == [(runs[17], ["best"])]


def test_a_draft_outlasts_leaving_the_page_and_its_mistakes_are_marked(stack, page):
    page.goto("/runs/new")
    name, steps = page.get_by_label("Run name"), page.get_by_label("Steps", exact=True)
    name.fill("half done")
    steps.fill("ten")
    find_setting(page, "warm-up steps")
    page.get_by_label("Warm-up steps").fill("-1")
    page.get_by_role("link", name="Judges").click()
    page.go_back()
    expect(page.get_by_text("Your draft is as you left it.")).to_be_visible()
    page.get_by_role("button", name="smoke").click()
    expect(page.get_by_label("Model", exact=True)).to_have_value("builtin:tiny-moe")
    expect(name).to_have_value("half done")
    page.get_by_label("Search the settings").fill("")
    page.get_by_role("button", name="Start run").click()
    expect(steps).to_be_focused()
    expect(page.locator(".field:has(.mistake) label")).to_have_text(["Steps", "Warm-up steps"])
    steps.fill("1")
    page.get_by_label("Warm-up steps").fill("")
    page.get_by_role("button", name="Start run").click()
    expect(page.get_by_role("heading", name="half done")).to_be_visible()
    stack.post(f"runs/{page.url.rpartition('/')[2]}/stop/")
    assert page.evaluate("Object.entries(localStorage).filter(([key]) => key.includes('drafts'))[0][1]") == "[]"


def test_an_image_dataset_is_uploaded_trained_on_and_seen_in_a_trajectory(stack, page):
    (stack.folder / "shapes.zip").write_bytes(picture_zip([picture(seed, (40 + seed, 24)) for seed in range(6)]))

    def widths_of(images):
        """Of the files that the browser has loaded. Each task's picture has a width of its own."""
        expect(images.first).to_be_visible()
        return images.evaluate_all(
            "all => Promise.all(all.map((image) => image.decode().then(() => image.naturalWidth)))"
        )

    page.goto("/datasets")
    page.locator("input[type=file]").set_input_files(stack.folder / "shapes.zip")
    assert widths_of(page.locator("#import-preview img")) == [40, 41, 42, 43, 44]
    page.get_by_role("button", name="Import").click()
    assert sorted(widths_of(page.locator("#dataset-body img"))) == list(range(40, 46))

    spec = spec_for_pictures(make_media_model("idefics3", stack.folder), "shapes")
    run = stack.post("runs/", name="shapes", spec=spec)["id"]
    assert stack.wait_for_run(run, lambda run: run["status"] == "finished")["step"] == 2
    page.goto(f"/runs/{run}/trajectories")
    link = page.get_by_role("link", name="shapes/").first
    task = int(link.inner_text().partition("/")[2])
    link.click()
    assert widths_of(page.locator(".turn img")) == [39 + task] * 2


def test_no_page_is_wider_than_a_phone(stack, page):
    own, other = paused_run(stack), external_run(stack, "a-rather-long-name-" * 4, FLAG, *curve(5))
    addresses = ["/", "/runs/new", "/datasets", "/harnesses", "/rules/new", "/judges/new", "/clusters", "/users"]
    addresses += ["/jobs", "/storage", "/bin"]
    addresses += [f"/runs/{own}/{tab}" for tab in ("penalties", "trajectories", "checkpoints", "share", "settings")]
    addresses += [f"/runs/{other}", f"/runs/{other}/hacks", f"/compare?runs={own},{other}"]
    page.set_viewport_size({"width": 360, "height": 740})
    widths = {}
    for address in addresses:
        page.goto(address)
        expect(page.locator("h1")).to_be_visible()
        expect(page.locator(":is(.board, .run-table > *) > .loading")).to_have_count(0)
        widths[address] = page.evaluate("document.documentElement.scrollWidth")
    assert {address: width for address, width in widths.items() if width > 360} == {}


def endless_trial(stack):
    """Its reward never answers, so only a cancellation ends it, however fast the machine is."""
    reward = stack.folder / "code/reward.py"
    reward.parent.mkdir()
    reward.write_text("import time\n\n\ndef reward(completions, **columns):\n    time.sleep(3600)\n")
    spec = smoke_spec({"sources.0.environment": {"reward": f"{reward}:reward"}, "code.timeout": 3600})
    return stack.post("trials/", spec=spec.model_dump(mode="json"))


def test_pages_say_that_the_server_is_down_and_go_on_when_it_is_back(stack, page, open_page, expected_errors):
    expected_errors += ["net::ERR_", "WebSocket connection"]
    run = external_run(stack, "first name")
    page.goto(f"/runs/{run}/settings")
    name, save = page.get_by_label("Run name"), page.get_by_role("button", name="Save")
    save.click()
    expect(page.get_by_text("Saved.", exact=True)).to_be_visible()
    watching, browsing = open_page(), open_page()
    for other in (watching, browsing):
        other.goto(stack.link)
    trial = endless_trial(stack)
    watching.goto(f"/jobs/{trial['id']}")
    cancel = watching.get_by_role("button", name="Cancel")
    expect(cancel).to_be_visible()
    expect(browsing.get_by_role("link", name="first name")).to_be_visible()

    stack.ctrl_c()
    name.fill("second name")
    save.click()
    expect(page.get_by_role("alert").filter(has_text="Not saved. The server does not answer.")).to_be_visible()
    expect(page.get_by_text("Saved.", exact=True)).to_have_count(0)
    expect(save).to_be_enabled()
    expect(watching.get_by_text("This page is behind")).to_be_visible()
    cancel.click()
    expect(watching.get_by_text("Not done. The server does not answer.")).to_be_visible()
    browsing.get_by_role("link", name="Judges").click()
    expect(browsing.get_by_text("This page is behind")).to_be_visible()

    stack.start()
    stack.post(f"jobs/{trial['id']}/cancel/")
    expect(browsing.get_by_role("heading", name="No judges")).to_be_visible()
    assert stack.get(f"runs/{run}/")["name"] == "first name"
    save.click()
    expect(page.get_by_role("heading", name="second name")).to_be_visible()
    expect(watching.get_by_text("It was cancelled.")).to_be_visible()
    for recovered in (page, browsing):
        expect(recovered.locator(".trouble")).to_have_text("")
