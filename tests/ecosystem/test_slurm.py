"""Runs and jobs on Debian's Slurm, through a real `rollhouse up`, on this machine and over a real sshd."""

import os
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from tests.e2e.browser import choose, expect_status, signed_in_page
from tests.e2e.stack import Stack, wait_for
from tests.support.slurm import Slurm, why_not

pytestmark = [pytest.mark.ecosystem, pytest.mark.timeout(1800)]
TAG = "dynsam/avg@n"
HOSTILE = "$(touch pwned) `touch pwned`'; touch pwned #"
# Slow until the test says so, so that a run lasts for as long as it is needed, and costs little meanwhile.
REWARD = """
import asyncio, pathlib
async def compute_score(data_source, solution_str, ground_truth, extra_info):
    await asyncio.sleep(0 if pathlib.Path({hurry!r}).exists() else 2)
    return float(len(solution_str) % 2)
"""
PATIENCE = 600


@pytest.fixture(scope="module")
def slurm():
    if reason := why_not():
        (pytest.fail if os.environ.get("LEAVE_OUT_NOTHING") else pytest.skip)(reason)
    with Slurm() as started:
        yield started


@pytest.fixture(scope="module")
def stack(slurm):
    stack = Stack()
    (stack.folder / "code").mkdir()
    (stack.folder / "code/reward.py").write_text(REWARD.format(hurry=str(stack.folder / "hurry")))
    stack.environment |= {
        "SLURM_CONF": str(slurm.configuration),
        "HOME": str(slurm.folder / "home"),
        "ROLLHOUSE_CODE_ROOTS": str(stack.folder / "code"),
        "A_SECRET_OF_THE_SERVER": "1",
    }
    with stack:
        yield stack


@pytest.fixture(autouse=True)
def tidy(stack, slurm):
    yield
    for run in stack.get("runs/")["results"]:
        stack.api.post(f"runs/{run['id']}/stop/")
    slurm.cancel_all()
    (stack.folder / "hurry").unlink(missing_ok=True)
    for log in sorted((slurm.folder / "home").glob("*/logs/*")):
        print(f"--- {log}\n{log.read_text()[-1500:]}")


def register(stack, slurm, name, server_url="", **changes):
    values = {"setup": slurm.setup, "time_limit_minutes": 60, "cpus_per_device": 1} | changes
    return stack.post("clusters/", name=name, shares_files=True, server_url=server_url, slurm=values)


def slow_settings(stack):
    """Nothing is saved unless the driver is asked to."""
    reward = f"{stack.folder}/code/reward.py:compute_score"
    return {"checkpoint.every": 1000, "evaluation.every": 1000, "sources.0.environment.reward": reward}


def start(stack, cluster, **overrides):
    return stack.post("runs/", name=HOSTILE, preset="smoke", cluster=cluster, overrides=overrides)["id"]


def attempts(stack, run):
    return stack.get(f"runs/{run}/attempts/")["results"][::-1]


def wait_for_a_step(stack, run, attempt):
    def has_trained(_):
        found = attempts(stack, run)[attempt - 1 :]
        assert len(found) <= 1, found
        return found and found[0]["first_step"] and found[0]["last_step"] >= found[0]["first_step"]

    stack.wait_for_run(run, has_trained, PATIENCE)


def wait_for_status(stack, run, status):
    return stack.wait_for_run(run, lambda run: run["status"] == status, PATIENCE)


def check_each_step_was_made_once(stack, run):
    made = [step for one in attempts(stack, run) for step in range(one["first_step"], one["last_step"] + 1)]
    assert made == list(range(1, stack.get(f"runs/{run}/")["step"] + 1))
    assert stack.get(f"runs/{run}/series/", tag=TAG)["series"][TAG]["steps"] == made


def check_nothing_is_left(stack, slurm):
    def processes_of_jobs():
        found = psutil.process_iter(["environ", "cmdline"])
        ours = [one.info for one in found if (one.info["environ"] or {}).get("SLURM_CONF") == str(slurm.configuration)]
        return [one["cmdline"] for one in ours if "SLURM_JOB_ID" in one["environ"]]

    assert slurm.jobs() == []
    wait_for(lambda: not processes_of_jobs(), "the jobs' processes to end", 60)
    assert list(stack.home.glob("artifacts/handovers/*")) == []
    assert [*slurm.folder.rglob("pwned"), *stack.folder.rglob("pwned")] == []


def look(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def test_a_run_from_the_browser_outlasts_two_time_limits_and_an_scancel(stack, slurm):
    with signed_in_page(stack) as page:
        page.get_by_role("link", name="Clusters").click()
        page.get_by_role("link", name="New Slurm cluster").click()
        typed = {"Name": "hpc", "Login node": "login", "SSH configuration": slurm.over_ssh["ssh_config"]}
        typed |= {"Partition": "cpu", "Account": "lab", "Time limit": "5", "CPUs for a device": "1"}
        for label, text in (typed | {"Set-up lines": slurm.setup}).items():
            page.get_by_label(label, exact=True).fill(text)
        page.get_by_role("group", name="Shares files").get_by_text("On").click()
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_text("leaves no time to work")).to_be_visible()
        look(page, "form")
        page.get_by_label("Time to save").fill("90")
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("row").filter(has_text="idle")).to_contain_text("c1, c2")
        cluster_page = page.url

        other_job = slurm.occupy()
        draft = stack.post(
            "runs/", name="slow", preset="smoke", cluster="hpc", overrides=slow_settings(stack) | {"steps": 150}
        )
        stack.post(f"runs/{draft['id']}/stop/")
        wait_for_status(stack, draft["id"], "stopped")
        page.goto(f"/runs/new?duplicate={draft['id']}")
        choose(page, "Machine", "hpc")
        page.get_by_role("button", name="Start run").click()
        run = draft["id"] + 1
        page.wait_for_url(f"**/runs/{run}")
        expect(page.locator(".phase-line")).to_contain_text("(Resources): the nodes that it needs are in use")
        look(page, "waiting")
        page.goto(cluster_page)
        expect(page.get_by_role("row").filter(has_text=f"Run {run}")).to_contain_text("is pending")
        look(page, "cluster")
        page.goto("about:blank")  # An open page takes a core from the run.
        slurm.run("scancel", other_job)

        for attempt in (1, 2):
            wait_for_a_step(stack, run, attempt)
            wait_for(lambda attempt=attempt: attempts(stack, run)[attempt - 1]["closed"], "the time limit", PATIENCE)
        wait_for_a_step(stack, run, 3)
        slurm.run("scancel", *slurm.jobs())
        stack.post("clusters/", name="hpc", slurm={"time_limit_minutes": 60})
        (stack.folder / "hurry").touch()
        assert wait_for_status(stack, run, "finished")["step"] == 150
        page.goto(f"/runs/{run}")
        expect_status(page, "finished")
        look(page, "finished")

    found = attempts(stack, run)
    print(*found, sep="\n")
    assert [one["outcome"] for one in found] == ["interrupted"] * 3 + ["finished"]
    for one, words in zip(found, ["time limit", "time limit", "cancelled outside", "Trained all"], strict=True):
        assert words in one["reason"]
    check_each_step_was_made_once(stack, run)
    check_nothing_is_left(stack, slurm)


def test_a_run_on_two_nodes_is_pre_empted_paused_and_stopped_and_its_job_evaluates(stack, slurm):
    setup = f'{slurm.setup}\ntest -z "$A_SECRET_OF_THE_SERVER"'
    register(stack, slurm, "here", server_url=stack.url, cpus_per_node=1, folder="it's a folder", setup=setup)
    run = start(stack, "here", steps=10_000, **slow_settings(stack))
    wait_for_a_step(stack, run, 1)
    assert slurm.jobs("%N") == ["c[1-2]"]
    assert not list(stack.home.glob("artifacts/handovers/*/mailbox"))

    urgent_job = slurm.occupy("urgent")
    stack.wait_for_run(run, lambda run: (run["phase"] or {}).get("name") == "Waiting for Slurm", PATIENCE)
    assert attempts(stack, run)[0]["outcome"] == "interrupted"
    assert "pre-empted" in attempts(stack, run)[0]["reason"]
    slurm.run("scancel", urgent_job)
    register(stack, slurm, "here", cpus_per_node=None)
    wait_for_a_step(stack, run, 2)
    stack.post(f"runs/{run}/pause/")
    step = wait_for_status(stack, run, "paused")["step"]
    check_each_step_was_made_once(stack, run)

    (stack.folder / "hurry").touch()
    job = stack.post(f"runs/{run}/evaluations/", step=step, options={"rollouts": 2, "name": "there"})["id"]
    wait_for(lambda: stack.get(f"jobs/{job}/")["status"] not in ("queued", "running"), "the evaluation", PATIENCE)
    assert [stack.get(f"jobs/{job}/")[key] for key in ("status", "error", "cluster")] == ["finished", "", "here"]
    stack.post(f"runs/{run}/stop/")
    wait_for_status(stack, run, "stopped")
    wait_for(lambda: not list(stack.home.glob("artifacts/handovers/*")), "the job to be closed")
    check_nothing_is_left(stack, slurm)


def test_a_run_asks_for_the_gpus_of_its_spec_and_leaves_the_queue_when_it_is_paused(stack, slurm):
    cluster = register(stack, slurm, "gpus", partition="gpu", gpus_per_node=2, gpu_type="h100", **slurm.over_ssh)
    other_job = slurm.occupy("gpu")
    run = start(stack, "gpus", **{"sampling.placement": "separate", "trainer.data_parallel": 2})
    stack.wait_for_run(run, lambda run: "(Resources)" in (run["phase"] or {}).get("detail", ""))
    assert slurm.jobs("%D %b", "PENDING") == ["2 gres:gpu:h100:2"]
    nodes = stack.get(f"clusters/{cluster['id']}/nodes/")["nodes"]
    assert [(node["name"], node["gpus"]) for node in nodes] == [("g1", 2), ("g2", 2)]

    slurm.stop("sshd")
    try:
        stack.wait_for_run(run, lambda run: "Cannot log in to login" in run["reason"])
    finally:
        slurm.start("sshd")
    stack.wait_for_run(run, lambda run: not run["reason"])
    stack.post(f"runs/{run}/pause/")
    wait_for_status(stack, run, "paused")
    assert [one["outcome"] for one in attempts(stack, run)] == ["interrupted"]
    assert slurm.jobs() == [other_job]


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"partition": "nowhere"}, "invalid partition specified: nowhere"),
        ({"setup": "source /no/such/venv"}, "/no/such/venv: No such file"),
        ({"options": [f"--constraint={HOSTILE}"]}, "Invalid feature specification"),
    ],
)
def test_wrong_settings_fail_a_run_at_once_and_say_why(stack, slurm, changes, complaint):
    name = f"wrong {next(iter(changes))}"
    register(stack, slurm, name, **slurm.over_ssh, **changes)
    run = start(stack, name)
    assert complaint in wait_for_status(stack, run, "failed")["reason"]
    assert len(attempts(stack, run)) == 1
    check_nothing_is_left(stack, slurm)
