"""The funnel through which every job that makes tasks puts its candidates."""

import asyncio
from functools import partial
from types import SimpleNamespace

import pytest

from runtime.errors import InputError
from runtime.jobs.request import JobFolder
from runtime.judges.errors import JudgeError, JudgeUnreachable
from runtime.judges.usage import charge
from runtime.sandbox.protocol import SandboxError
from runtime.synthesis.funnel import Candidate, Dropped, open_funnel
from runtime.synthesis.options import SynthesisOptions
from runtime.synthesis.output import write_output


class Numbers:
    """Of the candidates 0 to 29, it keeps the multiples of 3. The later ones are decided sooner."""

    def __init__(self, folder, failures=None):
        self.job = SimpleNamespace(folder=JobFolder(str(folder)), report=lambda *progress: None)
        self.failures = failures or {}
        self.tried = []

    async def make(self, number):
        self.tried.append(number)
        charge("j", input_tokens=9, output_tokens=1)
        await asyncio.sleep((30 - number) / 10_000)
        if number in self.failures:
            raise self.failures[number]
        if number % 3:
            raise Dropped(f"Leaves {number % 3}", f"It is {number}.")
        return {"id": number}

    async def fill(self, count, inputs=None, **given):
        with open_funnel(self.job, SynthesisOptions(kind="numbers", count=count, **given), inputs) as funnel:
            await funnel.fill((Candidate(str(n), "counting", partial(self.make, n)) for n in range(30)), count)
        return funnel


def kept(funnel):
    return [row["id"] for row in funnel.kept]


@pytest.mark.parametrize("at_once", [1, 2, 16])
async def test_the_same_candidates_are_tried_however_many_go_at_once(tmp_path, at_once):
    numbers = Numbers(tmp_path)
    funnel = await numbers.fill(4, at_once=at_once)
    assert kept(funnel) == [0, 3, 6, 9]
    assert sorted(numbers.tried) == list(range(10))
    assert funnel.progress()["funnel"] == {
        "counting": {"tried": 10, "kept": 4, "dropped": {"Leaves 1": 3, "Leaves 2": 3}}
    }


async def test_a_job_that_crashed_repeats_nothing_that_it_had_decided(tmp_path):
    with pytest.raises(MemoryError):
        await Numbers(tmp_path, {5: MemoryError()}).fill(4, at_once=1)
    again = Numbers(tmp_path)
    assert kept(await again.fill(4)) == [0, 3, 6, 9]
    assert sorted(again.tried) == [5, 6, 7, 8, 9]


async def test_the_budget_counts_over_all_attempts_and_may_be_raised(tmp_path):
    first = await Numbers(tmp_path).fill(4, at_once=1, tokens=50)
    assert (kept(first), first.stopped_by) == ([0, 3], "tokens")
    spent = Numbers(tmp_path)
    assert (kept(await spent.fill(4, tokens=50)), spent.tried) == ([0, 3], [])
    raised = await Numbers(tmp_path).fill(4, tokens=500)
    assert (kept(raised), raised.stopped_by) == ([0, 3, 6, 9], None)
    assert raised.progress()["judge_usage"]["j"]["input_tokens"] == 90


async def test_a_budget_of_time_that_ends_before_any_task_says_so(tmp_path):
    numbers = Numbers(tmp_path)
    funnel = await numbers.fill(4, minutes=1e-12)
    with pytest.raises(InputError, match="budget of minutes ran out"):
        write_output(numbers.job.folder, funnel, funnel.kept, {}, None)


async def test_only_a_candidate_whose_sandbox_failed_is_tried_again(tmp_path):
    first = await Numbers(tmp_path, {0: SandboxError("no space"), 3: JudgeError("not JSON")}).fill(2)
    assert kept(first) == [6, 9]
    assert kept(await Numbers(tmp_path).fill(2)) == [0, 6]


async def test_a_model_that_is_down_stops_the_job_and_drops_nothing(tmp_path):
    with pytest.raises(InputError, match=r"cannot be reached.*Resume"):
        await Numbers(tmp_path, {3: JudgeUnreachable("refused")}).fill(2)
    assert kept(await Numbers(tmp_path).fill(2)) == [0, 3]


@pytest.mark.parametrize(("change", "name"), [({"seed": 1}, "seed"), ({"inputs": {"file": "b"}}, "file")])
async def test_work_is_not_mixed_with_that_from_other_inputs(tmp_path, change, name):
    await Numbers(tmp_path).fill(1, inputs={"file": "a"})
    with pytest.raises(InputError, match=f"began with another {name}"):
        await Numbers(tmp_path).fill(1, **{"inputs": {"file": "a"}} | change)


async def test_a_job_that_failed_at_once_takes_a_corrected_setting(tmp_path):
    with pytest.raises(InputError):
        await Numbers(tmp_path, {0: InputError("wrong")}).fill(1, seed=1)
    assert kept(await Numbers(tmp_path).fill(1, seed=2)) == [0]


async def test_a_job_with_no_task_fails_with_its_commonest_reasons(tmp_path):
    numbers = Numbers(tmp_path, dict.fromkeys(range(0, 30, 3), Dropped("Leaves 1")))
    funnel = await numbers.fill(1)
    with pytest.raises(InputError, match=r"Leaves 1 \(20\); Leaves 2 \(10\)"):
        write_output(numbers.job.folder, funnel, funnel.kept, {}, None)
    assert len((tmp_path / "dropped.jsonl").read_text().splitlines()) == 30
    assert not (tmp_path / "tasks.jsonl").exists()
