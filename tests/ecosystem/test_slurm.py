"""Runs and jobs on Debian's Slurm, through a real `rollhouse up`, on this machine and over a real sshd."""

import os
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect

from tests.e2e.browser import choose, expect_status, signed_in_page, wait_for_points
from tests.e2e.compose import require
from tests.e2e.stack import Stack, wait_for
from tests.support.slurm import WEED, Slurm, why_not

pytestmark = [pytest.mark.ecosystem, pytest.mark.timeout(1800)]
TAG = "dynsam/avg@n"
HOSTILE = "$(touch pwned) `touch pwned`'; touch pwned #"
# As slow as the test says, so that a run lasts for as long as it is needed, and costs little meanwhile.
# It cannot be learnt, because a run that has learnt its task samples ever longer for groups that teach something.
REWARD = """
import asyncio, pathlib, random
async def compute_score(data_source, solution_str, ground_truth, extra_info):
    await asyncio.sleep(float(pathlib.Path({pace!r}).read_text() or 1))
    return float(random.random() < 0.5)
"""
# Asking often would take a core from the run.
PATIENTLY = {"seconds": 600, "every": 1}


@pytest.fixture(scope="module")
def slurm():
    if reason := why_not():
        (pytest.fail if os.environ.get("LEAVE_OUT_NOTHING") else pytest.skip)(reason)
    with Slurm() as started:
        yield started


def login_node(slurm, user=None):
    """Returns a server that is not started yet, on a machine that has Slurm's commands."""
    stack = Stack(user)
    (stack.folder / "code").mkdir()
    (stack.folder / "code/reward.py").write_text(REWARD.format(pace=str(stack.folder / "pace")))
    set_pace(stack, 1)
    stack.environment |= {
        "SLURM_CONF": str(slurm.configuration),
        "HOME": str(stack.folder if user else slurm.folder / "home"),
        "ROLLHOUSE_CODE_ROOTS": str(stack.folder / "code"),
        "A_SECRET_OF_THE_SERVER": "1",
    }
    return stack


@pytest.fixture(scope="module")
def server(slurm):
    with login_node(slurm) as started:
        yield started


@pytest.fixture
def stack(server):
    yield server
    for run in server.get("runs/")["results"]:
        server.api.post(f"runs/{run['id']}/stop/")
    set_pace(server, 1)


@pytest.fixture(autouse=True)
def tidy(slurm):
    yield
    slurm.cancel_all()
    for log in sorted((slurm.folder / "home").glob("*/logs/*")):
        print(f"--- {log}\n{log.read_text()[-1500:]}")


def register(stack, slurm, name, server_url="", **changes):
    values = {"setup": slurm.setup, "time_limit_minutes": 60, "cpus_per_device": 1} | changes
    return stack.post("clusters/", name=name, shares_files=True, server_url=server_url, slurm=values)


def set_pace(stack, seconds):
    (stack.folder / "pace").write_text(str(seconds))


def slow_settings(stack):
    """No step is faster than the pace, and nothing is saved unless the driver is asked to."""
    reward = f"{stack.folder}/code/reward.py:compute_score"
    rarely = {"checkpoint.every": 1000, "evaluation.every": 1000}
    small = {"sampling.staleness": 0, "sampling.prompts_per_step": 1}
    return rarely | small | {"sources.0.environment.reward": reward}


def start(stack, cluster, **overrides):
    return stack.post("runs/", name=HOSTILE, preset="smoke", cluster=cluster, overrides=overrides)["id"]


def attempts(stack, run):
    return stack.get(f"runs/{run}/attempts/")["results"][::-1]


def wait_for_a_step(stack, run, attempt):
    def has_trained(_):
        found = attempts(stack, run)[attempt - 1 :]
        assert len(found) <= 1, found
        return found and found[0]["first_step"] and found[0]["last_step"] >= found[0]["first_step"]

    stack.wait_for_run(run, has_trained, **PATIENTLY)


def wait_for_status(stack, run, status):
    return stack.wait_for_run(run, lambda run: run["status"] == status, **PATIENTLY)


def check_each_step_was_made_once(stack, run):
    made = [step for one in attempts(stack, run) for step in range(one["first_step"], one["last_step"] + 1)]
    assert made == list(range(1, stack.get(f"runs/{run}/")["step"] + 1))
    assert stack.get(f"runs/{run}/series/", tag=TAG)["series"][TAG]["steps"] == made


def check_nothing_is_left(stack, slurm):
    assert slurm.jobs() == []
    wait_for(lambda: not slurm.processes_of_jobs(), "the jobs' processes to end", 60)
    assert list(stack.folder.glob("*/artifacts/handovers/*")) == []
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
            "runs/", name="slow", preset="smoke", cluster="hpc", overrides=slow_settings(stack) | {"steps": 30}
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
            set_pace(stack, 25)  # So that two allocations hold fewer than the run's 30 steps, on any machine.
            wait_for(lambda attempt=attempt: attempts(stack, run)[attempt - 1]["closed"], "the time limit", **PATIENTLY)
            set_pace(stack, 1)
        wait_for_a_step(stack, run, 3)
        stack.post("clusters/", name="hpc", slurm={"time_limit_minutes": 60})
        slurm.run("scancel", *slurm.jobs())
        set_pace(stack, 0)
        assert wait_for_status(stack, run, "finished")["step"] == 30
        page.goto(f"/runs/{run}")
        expect_status(page, "finished")
        page.get_by_text("each is one lifetime").click()
        wait_for_points(page, 30)
        look(page, "finished")

    found = attempts(stack, run)
    print(*([one[key] for key in ("first_step", "last_step", "outcome", "reason")] for one in found), sep="\n")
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
    stack.wait_for_run(run, lambda run: (run["phase"] or {}).get("name") == "Waiting for Slurm", **PATIENTLY)
    assert attempts(stack, run)[0]["outcome"] == "interrupted"
    assert "pre-empted" in attempts(stack, run)[0]["reason"]
    slurm.run("scancel", urgent_job)
    register(stack, slurm, "here", cpus_per_node=None)
    wait_for_a_step(stack, run, 2)
    stack.post(f"runs/{run}/pause/")
    step = wait_for_status(stack, run, "paused")["step"]
    check_each_step_was_made_once(stack, run)

    set_pace(stack, 0)
    job = stack.post(f"runs/{run}/evaluations/", step=step, options={"rollouts": 2, "name": "there"})["id"]
    wait_for(lambda: stack.get(f"jobs/{job}/")["status"] not in ("queued", "running"), "the evaluation", **PATIENTLY)
    assert [stack.get(f"jobs/{job}/")[key] for key in ("status", "error", "cluster")] == ["finished", "", "here"]
    stack.post(f"runs/{run}/stop/")
    wait_for_status(stack, run, "stopped")
    wait_for(lambda: not list(stack.home.glob("artifacts/handovers/*")), "the job to be closed")
    check_nothing_is_left(stack, slurm)


def test_an_ordinary_account_follows_the_manual_and_its_run_outlasts_faults(slurm):
    stack = login_node(slurm, "nobody")
    shared = stack.folder / "shared"
    stack.environment["ROLLHOUSE_ARTIFACTS_URL"] = str(shared / "artifacts")
    settings = {"folder": str(shared / "slurm"), "account": "my-lab", "cpus_per_device": 2, "memory_gb_per_device": 4}

    def add_cluster(**values):
        (stack.folder / "hpc.yaml").write_text(yaml.safe_dump(values))
        return stack.command("clusters", "add-slurm", "hpc", "hpc.yaml", "--shares-files").stdout

    with stack:
        assert "invalid partition" in add_cluster(**settings, setup=slurm.setup, partition="nowhere")
        assert "It has 2 live node(s)" in add_cluster(partition="cpu", time_limit_minutes=60)
        overrides = {"steps": 10_000, "checkpoint.every": 2, "sampling.prompts_per_step": 1}
        options = [f"--set={key}={value}" for key, value in overrides.items()]
        run = int(stack.command("runs", "start", "smoke", "--cluster", "hpc", *options).stdout)
        wait_for_a_step(stack, run, 1)
        (job,) = slurm.jobs("%i %u %N")
        assert job.split()[1] == "nobody"

        slurm.stop("slurmctld")
        try:
            step = stack.wait_for_run(run, lambda run: "controller does not answer" in run["reason"])["step"]
            stack.wait_for_run(run, lambda run: run["step"] > step + 2)
        finally:
            slurm.start("slurmctld")
        stack.wait_for_run(run, lambda run: not run["reason"])
        assert slurm.jobs("%i %u %N") == [job]

        slurm.lose_node(job.split()[2])
        wait_for_a_step(stack, run, 2)
        first, second = attempts(stack, run)
        assert (first["outcome"], "ended as NODE_FAIL" in first["reason"]) == ("failed", True)
        assert 3 <= second["first_step"] <= first["last_step"] + 1

        other_job = slurm.occupy()  # It takes the nodes next, so that the run must wait after the restart.
        assert stack.ctrl_c() == 0
        assert slurm.jobs() == [other_job]
        stack.start()
        step = stack.wait_for_run(run, lambda run: (run["phase"] or {}).get("name") == "Waiting for Slurm")["step"]
        assert attempts(stack, run)[1]["outcome"] == "interrupted"
        assert step in [one["step"] for one in stack.get(f"runs/{run}/checkpoints/")["results"]]
        assert stack.get(f"runs/{run}/series/", tag=TAG)["series"][TAG]["steps"] == list(range(1, step + 1))
        stack.post(f"runs/{run}/stop/")
        wait_for_status(stack, run, "stopped")
        slurm.run("scancel", other_job)
        wait_for(lambda: not slurm.jobs(), "the other job to end")
        check_nothing_is_left(stack, slurm)


def test_a_server_that_shares_only_a_bucket_sees_and_stops_a_run(slurm):
    require(WEED, "SeaweedFS, which `scripts/install-programs.sh seaweedfs` installs with micromamba")
    variables = slurm.start_bucket()
    stack = Stack()
    stack.environment |= variables | {"ROLLHOUSE_ARTIFACTS_URL": "s3://runs"}
    setup = "\n".join([slurm.setup, *(f"export {name}={value}" for name, value in variables.items())])
    with stack:
        values = slurm.over_ssh | {"setup": setup, "time_limit_minutes": 60, "cpus_per_device": 1}
        stack.post("clusters/", name="far", slurm=values)
        run = start(stack, "far", steps=10_000)
        wait_for_a_step(stack, run, 1)
        stack.post(f"runs/{run}/stop/")
        step = wait_for_status(stack, run, "stopped")["step"]
        assert [one["outcome"] for one in attempts(stack, run)] == ["stopped"]
        assert step in [one["step"] for one in stack.get(f"runs/{run}/checkpoints/")["results"]]
        check_each_step_was_made_once(stack, run)
        check_nothing_is_left(stack, slurm)
        assert not (stack.home / "artifacts").exists()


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
