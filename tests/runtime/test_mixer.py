from collections import Counter
from random import Random

from runtime.mixer.mixer import SampleMixer
from runtime.tasks.task import Task
from tests.helpers import make_group, smoke_spec

MIXED = [0, 1]


def make_mixer(names=("a",), tasks=6, size=3):
    sources = [{"name": name, "data": {"builtin": "tiny-sums"}} for name in names]
    spec = smoke_spec({"sources": sources, "sampling.prompts_per_step": size, "sampling.budget": 2})
    return SampleMixer(spec, {name: [Task(str(n), []) for n in range(tasks)] for name in names})


def gather(mixer, rewards=lambda sample: MIXED, weights=None, version=0, order=None):
    mixer.begin(weights or {"a": 1}, version)
    in_flight = []
    while in_flight := in_flight + mixer.dispatch():
        sample = in_flight.pop(order.randrange(len(in_flight)) if order else 0)
        mixer.receive(make_group(sample, rewards(sample), version))
    return mixer.take(version)


def ids(batch):
    return [group.sample.task.id for group in batch.groups]


def test_an_epoch_has_every_task_once_and_the_next_has_another_order():
    mixer = make_mixer(tasks=12, size=12)
    first, second = ids(gather(mixer)), ids(gather(mixer))
    assert sorted(first) == sorted(second) == sorted(map(str, range(12)))
    assert first != second


def test_rejected_groups_are_replaced():
    batch = gather(make_mixer(), lambda sample: MIXED if sample.index % 2 else [1, 1])
    assert ([group.sample.index for group in batch.groups], len(batch.judged), batch.shortfall) == ([1, 3, 5], 6, 0)


def test_the_batch_does_not_depend_on_which_rollout_finishes_first():
    def rewards(sample):
        return MIXED if sample.index % 3 else [0, 0]

    assert len({tuple(ids(gather(make_mixer(), rewards, order=Random(seed)))) for seed in range(10)}) == 1


def test_a_spent_budget_gives_a_short_batch_that_names_the_source():
    verdicts = {"easy": [1, 1], "broken": [None, None], "fine": MIXED}
    batch = gather(make_mixer(verdicts, size=6), lambda sample: verdicts[sample.source], dict.fromkeys(verdicts, 1))
    assert (len(batch.groups), batch.shortfall) == (2, 4)
    assert batch.explain_shortfall() == (
        "Source 'easy' gave 0 of 2 groups from 4 sampled: 4 all-pass. "
        "Source 'broken' gave 0 of 2 groups from 4 sampled: 4 ungraded (most often: the grader broke)."
    )


def test_a_small_source_gets_its_share_over_time_and_a_weightless_one_gets_none():
    mixer, weights = make_mixer("abc", size=2), {"a": 9, "b": 1, "c": 0}
    counts = Counter(group.sample.source for _ in range(20) for group in gather(mixer, weights=weights).groups)
    assert counts == {"a": 36, "b": 4}


def test_a_group_from_older_weights_is_not_trained_on():
    mixer = make_mixer(size=1)
    mixer.begin({"a": 1}, version=0)
    mixer.receive(make_group(mixer.dispatch()[0], MIXED, version=0))
    batch = mixer.take(version=1)
    assert (batch.groups, batch.sources["a"].expired) == ([], 1)


def test_resuming_at_the_end_of_an_epoch_with_work_in_flight_skips_nothing():
    unbroken, broken, resumed = make_mixer(), make_mixer(), make_mixer()
    expected = [ids(gather(unbroken)) for _ in range(4)]
    gather(broken), gather(broken)
    broken.begin({"a": 1}, version=0)
    broken.dispatch()
    resumed.restore(broken.state())
    assert [ids(gather(resumed)), ids(gather(resumed))] == expected[2:]
