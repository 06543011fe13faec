import pytest
import torch

from runtime.inference.torch.sampling import tokens_at_quantiles


@pytest.mark.parametrize("vocabulary", [3, 256, 1000])
def test_a_token_is_drawn_for_as_many_quantiles_as_its_probability_says(vocabulary):
    logprobs = (3 * torch.randn(vocabulary, generator=torch.Generator().manual_seed(0))).log_softmax(-1)
    quantiles = (torch.arange(5000, dtype=torch.float64)[:, None] + 0.5) / 5000
    tokens = tokens_at_quantiles(logprobs.expand(5000, -1), quantiles)[:, 0]
    assert tokens.tolist() == sorted(tokens.tolist())
    torch.testing.assert_close(tokens.bincount(minlength=vocabulary).float(), 5000 * logprobs.exp(), atol=1.01, rtol=0)


def test_a_token_with_no_probability_is_not_drawn_even_at_an_edge():
    logprobs = torch.full((4, 700), -torch.inf)
    logprobs[:, [300, 600]] = torch.tensor(0.5).log()
    quantiles = torch.tensor([[0], [0.5 - 2**-54], [0.5], [1 - 2**-53]], dtype=torch.float64)
    assert tokens_at_quantiles(logprobs, quantiles)[:, 0].tolist() == [300, 300, 600, 600]
