"""The contract that every inference engine keeps, and what is particular to the built-in one."""

import asyncio
from collections import Counter

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from runtime import plugins
from runtime.errors import InputError
from runtime.inference.protocol import Capacity, Finish, GenerationRequest
from runtime.inference.torch.prefix_cache import PrefixCache
from runtime.inference.torch.stream import Stream, sample_next
from runtime.models.routers import find_routers
from runtime.porter.store import LocalRef
from tests.helpers import smoke_spec
from tests.runtime.engines import needs_gpu

PROMPT = list(range(10, 50))
HEAD = "lm_head.weight"


def request(prompt=PROMPT, tokens=6, temperature=1.0, stop=(), seed=0, **options):
    return GenerationRequest(prompt, tokens, temperature, frozenset(stop), seed, **options)


@pytest.fixture(params=plugins.INFERENCE_ENGINES.built_in)
def make_engine(request, tiny_moe):
    return lambda overrides=None: plugins.INFERENCE_ENGINES.load(request.param)(smoke_spec(overrides), tiny_moe)


@pytest.fixture
def engine(make_engine):
    return make_engine()


async def update(engine, weights, version):
    await engine.pause()
    await engine.load_weights(LocalRef(weights))
    await engine.resume(version)


async def test_it_ends_at_the_limit_or_with_the_stop_token(engine):
    full = await engine.generate(request())
    assert (len(full.tokens), len(full.logprobs), full.finish) == (6, 6, Finish.LENGTH)
    stopped = await engine.generate(request(stop=[full.tokens[0]]))
    assert (stopped.tokens, stopped.finish) == (full.tokens[:1], Finish.STOP)


async def test_a_seed_gives_the_same_tokens_alone_and_in_a_batch(engine):
    alone = await engine.generate(request(temperature=3, seed=3))
    together = await asyncio.gather(*(engine.generate(request(temperature=3, seed=seed)) for seed in range(8)))
    assert together[3].tokens == alone.tokens
    assert len({tuple(reply.tokens) for reply in together}) > 1


async def test_temperature_zero_is_greedy(engine, tiny_moe):
    model = AutoModelForCausalLM.from_pretrained(tiny_moe)
    expected = model.generate(torch.tensor([PROMPT]), max_new_tokens=4, do_sample=False)[0, len(PROMPT) :].tolist()
    assert (await engine.generate(request(tokens=len(expected), temperature=0))).tokens == expected


async def test_a_group_and_its_next_turn_compute_the_prompt_once(engine):
    group = await asyncio.gather(*(engine.generate(request(seed=seed)) for seed in range(8)))
    assert sum(len(PROMPT) - reply.cached_tokens for reply in group) <= len(PROMPT) + 1
    turn = await engine.generate(request([*PROMPT, *group[5].tokens, 1, 2, 3]))
    assert turn.cached_tokens == len(PROMPT) + 5


async def test_a_short_request_overtakes_a_long_one(engine):
    long = asyncio.create_task(engine.generate(request(tokens=400)))
    await asyncio.sleep(0.02)
    await engine.generate(request(tokens=2, seed=1))
    assert not long.done()
    long.cancel()


async def test_an_update_aborts_with_partial_tokens_and_leaves_no_stale_cache(engine, make_engine, tiny_moe):
    weights = AutoModelForCausalLM.from_pretrained(tiny_moe).named_parameters()
    changed = {name: (1.1 * weight).detach().numpy() for name, weight in weights}
    running = asyncio.create_task(engine.generate(request(tokens=400)))
    await engine.generate(request(tokens=3, seed=1))
    await update(engine, changed, version=7)
    partial = await running
    assert (partial.finish, partial.version) == (Finish.ABORTED, 0)
    assert 0 < len(partial.tokens) == len(partial.logprobs) < 400

    cold = make_engine()
    await update(cold, changed, version=7)
    after, expected = await engine.generate(request()), await cold.generate(request())
    assert (after.version, after.cached_tokens, after.tokens) == (7, 0, expected.tokens)
    assert after.logprobs == pytest.approx(expected.logprobs, abs=1e-5)
    assert after.logprobs != pytest.approx(partial.logprobs[:6], abs=1e-3)


async def test_requests_wait_while_it_is_paused(engine):
    await engine.pause()
    waiting = asyncio.create_task(engine.generate(request()))
    await asyncio.sleep(0.05)
    assert not waiting.done()
    await engine.resume(2)
    assert (await waiting).version == 2


async def test_it_may_be_paused_twice_while_requests_come_and_go(engine):
    running = asyncio.create_task(engine.generate(request(tokens=400)))
    await engine.generate(request(tokens=1))
    await asyncio.gather(engine.pause(), engine.pause())
    dropped, kept = (asyncio.create_task(engine.generate(request())) for _ in range(2))
    await asyncio.sleep(0)
    dropped.cancel()
    await engine.pause()
    await engine.resume(1)
    assert [(reply.finish, reply.version) for reply in (await running, await kept)] == [
        (Finish.ABORTED, 0),
        (Finish.LENGTH, 1),
    ]


async def test_it_says_how_much_it_can_hold(make_engine):
    assert await make_engine({"inference": {"cache_tokens": 600, "max_batch": 3}}).capacity() == Capacity(600, 3)


def test_a_device_that_is_not_there_is_refused(make_engine):
    with pytest.raises(InputError, match=r"inference\.device is 'cuda:99'"):
        make_engine({"inference.device": "cuda:99"})


async def test_a_cancelled_request_frees_its_place(make_engine):
    engine = make_engine({"inference.max_batch": 1})
    abandoned = [asyncio.create_task(engine.generate(request(tokens=30000))) for _ in range(2)]
    await asyncio.sleep(0.02)
    for task in abandoned:
        task.cancel()
    assert (await asyncio.wait_for(engine.generate(request()), 30)).finish is Finish.LENGTH


async def test_broken_weights_raise_and_do_not_hang(engine, tiny_moe):
    head = AutoModelForCausalLM.from_pretrained(tiny_moe).get_parameter(HEAD).detach().numpy()
    await update(engine, {HEAD: np.full_like(head, np.nan)}, version=1)
    with pytest.raises(FloatingPointError):
        await engine.generate(request())
    await update(engine, {HEAD: head}, version=2)
    assert (await engine.generate(request())).version == 2


async def test_a_request_that_could_never_fit_is_refused(engine):
    with pytest.raises(ValueError, match="cache_tokens"):
        await engine.generate(request(tokens=10**6))


def test_tokens_are_drawn_as_often_as_their_probabilities_say():
    probabilities = torch.tensor([0.1, 0.0, 0.6, 0.3])
    streams = [Stream(request(seed=seed)) for seed in range(4000)]
    sample_next(streams, probabilities.log().expand(len(streams), -1))
    counts = Counter(stream.tokens[-1] for stream in streams)
    assert [counts[token] / len(streams) for token in range(4)] == pytest.approx(probabilities.tolist(), abs=0.03)
    assert counts[1] == 0


@pytest.mark.parametrize(
    ("narrowing", "expected"),
    [
        ({"top_k": 2}, [2, 3]),
        ({"top_k": 99}, [0, 1, 2, 3]),
        ({"top_p": 0.01}, [2]),
        ({"top_p": 0.85}, [0, 2, 3]),
        ({"top_k": 2, "top_p": 0.6}, [2]),  # Of the top two's probability, the first has 0.625.
    ],
    ids=str,
)
def test_narrowed_sampling_draws_from_its_candidates_and_renormalises(narrowing, expected):
    probabilities = torch.tensor([0.15, 0.05, 0.5, 0.3])
    streams = [Stream(request(seed=seed, **narrowing)) for seed in range(100)]
    plain = Stream(request())
    sample_next([plain, *streams], probabilities.log().expand(101, -1))
    assert {stream.tokens[-1] for stream in streams} == set(expected)
    assert (streams[0].candidates[0].tolist(), plain.candidates) == (expected, [])
    shares = [float(probabilities[stream.tokens[-1]] / probabilities[expected].sum()) for stream in streams]
    assert np.exp([stream.logprobs[0] for stream in streams]) == pytest.approx(shares, abs=1e-6)


def test_a_candidate_set_is_never_cut_short():
    stream = Stream(request(top_p=0.9005))
    sample_next([stream], torch.zeros(1, 1000))
    assert len(stream.candidates[0]) == 901


async def test_routes_cover_a_cached_prefix_and_start_where_they_are_asked_to(engine, tiny_moe):
    first, again = await engine.generate(request()), await engine.generate(request())
    rest = await engine.generate(request(routes_from=30))
    assert again.cached_tokens >= len(PROMPT) - 1
    model, chosen = AutoModelForCausalLM.from_pretrained(tiny_moe), []
    for router in find_routers(model).values():
        router.register_forward_hook(lambda _router, _inputs, output: chosen.append(output[2].sort().values))
    model(torch.tensor([PROMPT + first.tokens[:-1]]))
    expected = torch.stack(chosen, dim=1).tolist()
    assert [reply.routes.tolist() for reply in (first, again, rest)] == [expected, expected, expected[30:]]


async def test_an_aborted_generation_has_its_routes_and_candidates(engine):
    running = asyncio.create_task(engine.generate(request(tokens=400, top_k=5)))
    await engine.generate(request(tokens=3, seed=1))
    await engine.pause()
    partial = await running
    assert len(partial.routes) == len(PROMPT) + len(partial.tokens) - 1
    assert all(token in ids for token, ids in zip(partial.tokens, partial.candidates, strict=True))


async def test_nothing_is_recorded_with_the_replays_off(make_engine):
    engine = make_engine({"trainer": {"routing_replay": "off", "candidate_replay": "off"}})
    reply = await engine.generate(request(top_k=5))
    assert (reply.routes, reply.candidates) == (None, None)


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_gpu)])
async def test_a_pause_frees_the_cache_on_a_shared_device(make_engine, device):
    engine = make_engine({"model.device": device})
    before = await engine.generate(request())
    held = torch.cuda.memory_allocated()
    await engine.pause()
    assert torch.cuda.memory_allocated() < held
    await engine.resume(1)
    assert (await engine.generate(request())).tokens == before.tokens


def test_eviction_takes_the_oldest_branch_and_spares_what_is_in_use():
    cache, paths = PrefixCache(7), {}
    for branch in ([1, 2, 3], [1, 4, 5], [1, 6, 7]):
        path = paths[branch[1]] = []
        for token in branch:
            path.append(cache.child(path, token) or cache.add(path, token))
        cache.touch([path])
    cache.make_room(2, in_use=[paths[2]])
    assert [cache.child(paths[2][:1], token) is not None for token in (2, 4, 6)] == [True, False, True]
