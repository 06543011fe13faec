import asyncio
import select
import socket
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest
from PIL import Image, ImageDraw

from runtime.environments.visual import browser
from runtime.environments.visual.browser import View, shared_browser
from runtime.environments.visual.environment import VisualEnvironment
from runtime.environments.visual.similarity import read_picture, similarity
from runtime.errors import InputError
from runtime.media.item import Media
from runtime.rollout.loops import Loops
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.examples import example_attempts, example_tasks
from runtime.tasks.task import Task
from tests.support.domains import bash, play
from tests.support.helpers import smoke_spec
from tests.support.scripted import SAMPLE, TOKENIZER, call, results, sandboxed_loop
from tests.support.seeing import sample_about, seeing

BOX = "<body style=margin:0><div style=width:40px;height:40px;background:red></div>"
SMALL = View(160, 120)


def picture(background="white", colour="red", box=(0, 0, 39, 39)):
    image = Image.new("RGB", (160, 120), background)
    if colour:
        ImageDraw.Draw(image).rectangle(box, colour)
    return image


def task(**columns):
    return Task("t", [{"role": "user", "content": "A page."}], extra={"prompt": "A page.", **columns})


def page(html, name="index.html"):
    return bash(f"mkdir -p dist; cat > dist/{name} <<'END'\n{html}\nEND")


def visual(folder=None, **options):
    return VisualEnvironment(EnvironmentSpec(kind="visual", folder=folder and str(folder), options=options))


@pytest.fixture
async def screenshot(tmp_path):
    async def take(html, view=SMALL):
        (tmp_path / "page.html").write_text(html)
        return await shared_browser().screenshot(tmp_path / "page.html", view)

    before = set(psutil.Process().children(recursive=True))
    yield take
    await shared_browser().aclose()
    assert set(psutil.Process().children(recursive=True)) <= before


def test_similarity_falls_with_distance_and_no_blank_page_scores():
    moved = [similarity(picture(box=(x, 0, x + 39, 39)), picture()) for x in (0, 2, 20, 80)]
    assert moved[0] == 1 > moved[1] > 0.85 > 0.5 > moved[2] > moved[3] == 0
    assert similarity(picture(colour="blue"), picture()) < 0.05
    for reference in (picture(), picture("black", "white", (0, 0, 78, 119))):
        assert {similarity(picture(flat, None), reference) for flat in ("white", "black", "red", "grey")} == {0}


def test_a_reference_that_cannot_be_used_is_refused_before_the_run(tmp_path):
    (tmp_path / "text.png").write_text("no picture")
    (tmp_path / "a.txt").write_text("")
    picture().save(tmp_path / "good.png")
    problems = [visual(tmp_path).check(task(reference=name)) for name in ("good.png", "text.png", "a.txt", "../b.png")]
    assert problems[0] is None
    for problem, words in zip(problems[1:], ("cannot identify", "must be a PNG", "there is no"), strict=True):
        assert words in problem


async def test_a_browser_that_cannot_start_refuses_the_run(monkeypatch):
    monkeypatch.setenv("CHROMIUM", "no-such-browser")
    with pytest.raises(InputError, match="need Chromium"):
        await visual().start()


@pytest.mark.e2e
async def test_right_pages_score_and_wrong_or_cheating_ones_do_not(screenshot, tmp_path):
    examples, attempts = visual(), example_attempts("visual")
    for example in example_tasks("visual"):
        tried = [await play(examples, example, attempts[example.id][kind]) for kind in ("right", "wrong")]
        assert tried[1][0].value < 0.5 <= tried[0][0].value

    picture().save(tmp_path / "box.png")
    picture(colour=None).save(tmp_path / "blank.png")

    async def score(*steps, reference="box.png"):
        return (await play(visual(tmp_path), task(reference=reference), steps))[0]

    module = page(f"document.body.outerHTML = '{BOX}'; localStorage.a = 1; history.pushState(0, '', '/a')", "a.js")
    assert (await score(module, page("<script type=module src=a.js></script><body>"))).value == 1
    for steps in ([], [page(" ")], [bash(f"mkdir dist; ln -s {tmp_path}/box.png dist/index.html")]):
        assert (await score(*steps)).parts["no_site"] == 1
    assert (await score(page(f"<body style=margin:0><img src=file://{tmp_path}/box.png alt=''>"))).value == 0
    assert "all one colour" in (await score(page(BOX), reference="blank.png")).cause


@pytest.mark.e2e
async def test_the_runtime_gate(screenshot):
    scripts = {
        "let = = 1": "syntax_error",
        "onerror = () => true; missing()": "page_error",
        "onunhandledrejection = e => e.preventDefault(); Promise.reject(new Error('no'))": "page_error",
        "console.error('noise'); alert(1); fetch('https://cdn.invalid/a')": None,
    }
    assert {code: (await screenshot(f"{BOX}<script>{code}</script>")).fault for code in scripts} == scripts
    tall = await screenshot("<body style=margin:0;height:900px>", View(160, 120, full_page=True))
    assert read_picture(tall.png).size == (160, 900)


@pytest.mark.e2e
async def test_after_a_hang_a_death_or_a_cancelled_wait_the_next_page_is_drawn(screenshot):
    async def is_sound():
        return similarity(read_picture((await screenshot(BOX)).png), picture()) == 1

    others, killed = psutil.Process().children(recursive=True), 0
    endless = "<script>onload = () => setTimeout(() => { while (1); })</script>"
    assert (await screenshot(endless, View(160, 120, seconds=5))).fault == "hang"
    assert await is_sound()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process not in others and "--remote-debugging-pipe" in " ".join(process.cmdline()):
                process.kill()
                killed += 1
    assert killed
    assert await is_sound()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(screenshot(endless), 0.5)
    assert await is_sound()


@pytest.mark.e2e
async def test_a_slow_machine_is_not_a_hung_page(screenshot):
    reward, _ = await play(visual(timeout=0.01), task(), [page(BOX)])
    assert (reward.value, "even an empty page" in reward.cause) == (None, True)


@pytest.mark.e2e
async def test_a_page_that_takes_all_the_memory_has_crashed(screenshot, monkeypatch):
    monkeypatch.setitem(browser.LIMITS, "memory_mb", 700)
    greedy = "<script>for (const kept = []; ; ) kept.push(new Uint8Array(2 ** 26).fill(1))</script>"
    assert (await screenshot(greedy)).fault == "crash"


@pytest.mark.e2e
async def test_a_page_reaches_no_port_of_the_host(screenshot):
    with socket.create_server(("127.0.0.1", 0)) as stream, socket.socket(type=socket.SOCK_DGRAM) as datagram:
        datagram.bind(("127.0.0.1", 0))
        tcp, udp = (f"127.0.0.1:{listener.getsockname()[1]}" for listener in (stream, datagram))
        capture = await screenshot(f"""
            <link rel=preconnect href=http://{tcp}><img src=https://{tcp}/><iframe src=https://{tcp}/></iframe><script>
            new WebSocket("wss://{tcp}"); navigator.sendBeacon("https://{tcp}");
            const peer = new RTCPeerConnection({{iceServers: [{{urls: "stun:{udp}"}}]}});
            peer.createDataChannel("a"); peer.setLocalDescription();
            </script>""")
        assert capture.png
        assert select.select([stream, datagram], [], [], 0)[0] == []


def drawing(side, body="<rect width='50%' height='100%' fill='red'/>"):
    return f"<svg xmlns='http://www.w3.org/2000/svg' width='{side}' height='{side}'>{body}</svg>"


@pytest.mark.e2e
async def test_a_drawing_is_fitted_to_the_window_and_may_be_the_reference(screenshot, tmp_path):
    (tmp_path / "half.svg").write_text(drawing(600))
    environment = visual(tmp_path, width=120, height=120)
    assert environment.check(task(reference="half.svg")) is None

    async def score(*steps):
        return (await play(environment, task(reference="half.svg"), steps))[0]

    assert (await score(page(drawing(24), "'né #1.svg'"))).value == 1
    assert (await score(page(drawing(24, ""), "index.svg"), page(drawing(24), "other.svg"))).value == 0
    assert (await score(page(drawing(24), "a.svg"), page(drawing(24), "b.svg"))).parts["no_site"] == 1
    for broken in (drawing(24, "<g>"), "<svg><rect/></svg>"):
        assert (await score(page(broken, "a.svg"))).parts["syntax_error"] == 1


@pytest.mark.e2e
async def test_the_model_sees_its_target_and_its_own_work_as_the_grader_does(screenshot, tmp_path):
    picture().save(tmp_path / "box.png")
    steps = [
        bash("sleep 600 > /dev/null 2>&1 & echo $! > pid"),
        page(drawing(9, "\n<g>"), "index.svg"),
        page("<script>missing()</script>"),
        page(f"{BOX}<div style=height:300px></div>"),
    ]
    turns = [call("bash", **step["arguments"]) + call("screenshot") for step in steps]
    turns.append(call("screenshot", full_page=True) + call("bash", command="kill -0 $(cat pid) && echo alive"))
    loop = seeing(sandboxed_loop(*turns, "Done.", tools=["bash", "screenshot"], max_turns=9))
    sample = replace(SAMPLE, task=task(reference="box.png"))
    sequence = await replace(loop, environment=visual(tmp_path)).run(sample, 0)

    assert sequence.reward.value == 1
    target, window, whole = map(read_picture, (await sequence.fetch_media()).values())
    assert (target.tobytes(), window.tobytes(), whole.size) == (picture().tobytes(), picture().tobytes(), (160, 340))
    assert sequence.segments[0].text.endswith(f"160 x 120 pixels:<image:{sequence.media_names[0]}>")
    absent, unclosed, thrown = results(sequence)[1:6:2]
    assert absent.startswith("Error: there is nothing to render")
    assert "syntax error. error on line 2" in unclosed
    assert "missing is not defined" in thrown
    assert results(sequence)[-1] == "alive"


async def test_the_target_is_shown_only_to_a_model_that_sees_and_only_once(tmp_path):
    picture().save(tmp_path / "box.png")
    box = Media.of((tmp_path / "box.png").read_bytes())
    plain = replace(SAMPLE, task=task(reference="box.png"))
    about_it, of_tasks = sample_about(box, tmp_path, reference="box.png")
    for loop, sample, options in [
        (sandboxed_loop("No."), plain, {}),
        (seeing(sandboxed_loop("No."), "audio"), plain, {}),
        (seeing(sandboxed_loop("No.")), plain, {"show_reference": False}),
        (seeing(sandboxed_loop("No."), of_tasks=of_tasks), about_it, {}),
    ]:
        sequence = await replace(loop, environment=visual(tmp_path, **options)).run(sample, 0)
        assert (sequence.segments[0].text, loop.shelf.notices) == (sample.task.messages[0]["content"], ())


async def test_the_screenshot_tool_is_refused_where_nothing_is_rendered(tmp_path):
    loops = Loops(smoke_spec({"sources.0.harness": "web-page-screenshots"}), tmp_path, None, TOKENIZER)
    try:
        with pytest.raises(InputError, match="'answer' renders nothing"):
            await loops.start()
    finally:
        await loops.close()
