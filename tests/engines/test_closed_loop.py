"""SGLang samples, Megatron trains on two ranks with both replays, and the weights go back."""

from statistics import fmean

import pytest

from tests.e2e.stack import is_alive, wait_for
from tests.engines.closed_loop import LARGEST_MISMATCH, REWARD, closed_loop, series, sglang_processes

pytestmark = [pytest.mark.engines, pytest.mark.timeout(1200)]
STEPS = 20


def test_a_run_learns_with_agreeing_engines_and_outlives_its_server():
    with closed_loop(STEPS) as (stack, run):
        stack.wait_for_run(run, lambda now: now["step"] >= 2, 600)
        first = sglang_processes(stack)
        first[0].kill()
        second = wait_for(lambda: (found := sglang_processes(stack)) and found[0] != first[0] and found, "a new server")
        assert not any(map(is_alive, first))

        stack.wait_for_run(run, lambda now: now["status"] == "finished", 600)
        wait_for(lambda: not any(map(is_alive, second)), "the server to end with its run")
        assert [path.name for path in stack.home.glob(f"runs/{run}/attempt-*")] == ["attempt-1"]
        assert series(stack, run, "inference/servers_replaced")[-1] == 1

        # A server that had missed an update would be far from the trainer, as would a trainer without the candidates.
        mismatches = series(stack, run, LARGEST_MISMATCH)
        assert len(mismatches) == len(series(stack, run, "partial/0/train_infer_diff/kl")) == STEPS
        assert max(mismatches) < 1e-4
        assert set(series(stack, run, "moe/replayed_share")) == {1}
        assert all(1 < count <= 8 for count in series(stack, run, "actor/candidate_count"))
        rewards = series(stack, run, REWARD)
        assert fmean(rewards[-5:]) > fmean(rewards[:5]) + 0.1
