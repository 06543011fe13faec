"""Each query sees its own path and nothing else, however tokens are laid out in rows."""

from random import Random

import numpy as np
import pytest
import torch

from runtime.inference.torch.layout import lay_out
from runtime.inference.torch.prefix_cache import ROOT
from runtime.models.attention import AttentionInputs
from runtime.training.torch.tree_attention import BLOCK, TreeAttention
from tests.support.engines import needs_gpu
from tests.support.paged import attend_densely


@pytest.mark.parametrize("streams", [1, 5, 31, 32])
def test_streams_abreast_see_their_own_paths_and_read_a_shared_prompt_once(streams):
    random, prompt = Random(streams), list(range(1, 101))
    paths = [
        prompt + [1000 * stream + token for token in range(101, random.randint(102, 105))] for stream in range(streams)
    ]
    queries = np.array([[[7, len(path) - 1, path[-1]]] for path in paths]).transpose(2, 0, 1)
    layout = lay_out(queries, np.array([path + [ROOT] * (104 - len(path)) for path in paths]))
    rows = range(len(layout.visible))
    seen = [sorted(layout.keys[:, row, visible].T.tolist()) for row in rows for visible in layout.visible[row]]
    assert seen[:streams] == [[list(key) for key in enumerate(path)] for path in paths]
    assert not any(seen[streams:])  # Blanks that fill up the last row.
    assert layout.keys[1].size <= 120 * -(-streams // 4)


def long_tree(seed, size, window, device="cpu", branching=0.005):
    """The attention of a tree whose branches span several blocks, and which nodes each node should see."""
    random, paths = Random(seed), [[0]]
    for node in range(1, size):
        kept = len(paths[-1]) if seed == 0 or random.random() < 1 - branching else random.randint(0, len(paths[-1]))
        paths.append([*paths[-1][:kept], node])
    visible, last_descendants = torch.zeros(size, size, dtype=torch.bool), torch.arange(size)
    for path in paths:
        visible[path[-1], path[-(window or size) :]] = True
        last_descendants[path] = path[-1]
    depths = torch.tensor([len(path) - 1 for path in paths])
    return TreeAttention(depths.to(device), last_descendants.to(device), is_one_path=seed == 0), visible.to(device)


@pytest.mark.parametrize("window", [None, 5, 300])
@pytest.mark.parametrize("seed", range(4))
def test_flex_attention_is_given_every_pair_that_a_node_sees_and_skips_other_blocks(seed, window):
    attention, visible = long_tree(seed, 1000, window)
    mask, nodes = attention.block_mask(window), torch.arange(1024)

    def pairs(counts, columns):
        listed = torch.zeros(8, 8, dtype=torch.bool).scatter_(
            1, columns[0, 0].long(), nodes[:8] < counts[0, 0, :, None]
        )
        return listed.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)

    masked, whole = pairs(mask.kv_num_blocks, mask.kv_indices), pairs(mask.full_kv_num_blocks, mask.full_kv_indices)
    seen = whole | (masked & mask.mask_mod(0, 0, nodes[:, None], nodes))
    assert torch.equal(seen[:1000], torch.nn.functional.pad(visible, (0, 24)))
    assert not (masked & whole).any()
    if seed == 0:
        assert int(mask.kv_num_blocks.sum() + mask.full_kv_num_blocks.sum()) == {None: 36, 5: 15, 300: 26}[window]


@pytest.mark.parametrize(
    ("window", "has_sinks", "sizes"), [(None, False, (128, 128)), (128, True, (192, 128)), (700, False, (256, 256))]
)
@pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_gpu)])
def test_a_trees_attention_and_its_gradients_are_those_under_a_dense_mask(device, window, has_sinks, sizes):
    for seed, size in enumerate([1500, 1000, 2177, 3]):
        attention, visible = long_tree(seed, size, window, device)
        shapes = [(1, 8, size, sizes[0]), (1, 2, size, sizes[0]), (1, 2, size, sizes[1]), (8,)]
        given = [torch.randn(shape, device=device).bfloat16().requires_grad_() for shape in shapes]
        inputs = AttentionInputs(*given[:3], 0, 0.2, window, given[3] if has_sinks else None)
        outputs = attention(inputs), attend_densely(inputs, visible)
        upstream = torch.randn_like(outputs[0])
        results = [[out, *torch.autograd.grad(out, given[: 3 + has_sinks], upstream)] for out in outputs]
        for found, expected in zip(*results, strict=True):
            assert (found - expected).float().norm() < 0.03 * expected.float().norm()


@pytest.mark.parametrize("window", [None, 5])
@pytest.mark.parametrize(("size", "branching"), [(3, 0.5), (120, 0.3), (300, 0.03), (700, 0.005)])
@pytest.mark.parametrize("seed", range(3))
def test_stretches_of_a_tree_give_the_attention_and_gradients_of_a_dense_mask(seed, size, branching, window):
    attention, visible = long_tree(seed, size, window, branching=branching)
    torch.manual_seed(seed)
    given = [torch.randn(1, heads, size, width, requires_grad=True) for heads, width in [(4, 8), (2, 8), (2, 6)]]
    inputs = AttentionInputs(*given, 0, 0.2, window, None)
    upstream = torch.randn(1, size, 4, 6)
    found, expected = (
        [output, *torch.autograd.grad(output, given, upstream)]
        for output in (attention(inputs), attend_densely(inputs, visible))
    )
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
