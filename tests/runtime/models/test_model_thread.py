from itertools import count

import pytest
import torch

from runtime.models import model_thread
from runtime.models.model_thread import ModelThread, Usage


@pytest.fixture
def threads_after(monkeypatch):
    """Gives the number of threads after each second, in which other programs take so many of four cores."""
    monkeypatch.setattr(model_thread, "allowed_cores", lambda: [0, 1, 2, 3])
    monkeypatch.setattr(model_thread, "MEASURING_SECONDS", -float("inf"))
    monkeypatch.setattr(model_thread, "LONGEST_REST_SECONDS", float("inf"))
    before = torch.get_num_threads()

    def run(cores_taken, **options):
        seconds, taken = count(), []
        monkeypatch.setattr(Usage, "now", lambda: Usage(next(seconds), sum(taken)))
        seen = []
        with ModelThread("test", **options) as thread:
            for cores in [*cores_taken, 0]:
                seen.append(thread.submit(lambda cores=cores: taken.append(cores) or torch.get_num_threads()).result())
        return seen[1:]

    yield run
    torch.set_num_threads(before)


def test_threads_give_way_to_other_programs_and_come_back(threads_after):
    assert threads_after([0.2, 1, 1.9, 4, 0], most_threads=3, is_fixed=False) == [3, 3, 2, 1, 3]


def test_a_deterministic_run_keeps_its_threads(threads_after):
    assert threads_after([4, 4], most_threads=3, is_fixed=True) == [3, 3]
