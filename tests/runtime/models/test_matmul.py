import pytest
import torch

from runtime.models import matmul, packed_weights


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("shape", [(300,), (0, 300), (7, 300), (2, 5, 300)])
@pytest.mark.parametrize("is_trained", [True, False])
@pytest.mark.parametrize("is_amd", [True, False])
def test_each_product_gives_the_values_and_gradients_of_torchs_own_layer(monkeypatch, shape, is_trained, is_amd):
    monkeypatch.setattr(matmul, "prefers_onednn", lambda: is_amd)
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(300, 256).requires_grad_(is_trained), torch.randn(shape, requires_grad=True)

    def computed():
        output = layer(inputs)
        return output, *torch.autograd.grad(
            output.square().sum(), [inputs, *(layer.parameters() if is_trained else ())]
        )

    expected = computed()
    matmul.speed_up_linear_layers(layer)
    assert "forward" in vars(layer)
    torch.testing.assert_close(computed(), expected, atol=1e-4, rtol=1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(inputs).dtype == torch.bfloat16


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("shape", [(1, 1, 300), (2, 50, 300)])
@torch.inference_mode()
def test_packed_weights_give_the_layers_values_and_follow_a_change_once_cleared(monkeypatch, shape):
    monkeypatch.setattr(packed_weights, "prefers_onednn", lambda: True)
    layer, inputs = torch.nn.Linear(300, 256), torch.randn(shape)
    packed = packed_weights.PackedWeights(layer)
    for _ in range(2):
        expected = torch.nn.functional.linear(inputs, layer.weight, layer.bias)
        torch.testing.assert_close(layer(inputs), expected, atol=1e-4, rtol=1e-4)
        layer.weight.mul_(2)
        packed.clear()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("is_amd", [True, False])
def test_a_product_is_added_to_a_total(monkeypatch, is_amd):
    monkeypatch.setattr(matmul, "prefers_onednn", lambda: is_amd)
    total, left, right = torch.randn(70, 300), torch.randn(256, 70).T, torch.randn(256, 300)
    expected = total + left @ right
    matmul.add_product(total, left, right)
    torch.testing.assert_close(total, expected, atol=1e-3, rtol=1e-4)
