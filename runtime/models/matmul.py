"""Matrix products, for the cases in which torch's default way is slow. On a CPU, that way is MKL."""

from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from runtime.models.torch_compat import onednn_linear

# For smaller weights, oneDNN's cost for each call is more than it saves.
FEWEST_WEIGHTS = 2**16
# As in decoding. For so few, MKL is faster with the weight on the left.
FEW_ROWS = range(4, 49)
PRODUCT_PARTS = 16


@cache
def prefers_onednn() -> bool:
    """Says whether oneDNN is faster than MKL here, as on AMD's CPUs, where MKL leaves AVX-512 unused.

    It is not decided by a timing, so that a machine always rounds alike.
    """
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512":
        with suppress(OSError):
            return "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    return False


def linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """Computes `torch.nn.functional.linear` by the fastest way for this CPU and these shapes."""
    is_plain = weight.is_cpu and inputs.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    rows = inputs.shape[:-1].numel() if is_plain and weight.numel() >= FEWEST_WEIGHTS else 0
    if rows and prefers_onednn():
        output = _OneDnnLinear.apply(inputs, weight) if torch.is_grad_enabled() else onednn_linear(inputs, weight)
    elif rows in FEW_ROWS and torch.backends.mkl.is_available():
        output = (weight @ inputs.reshape(rows, -1).T).T.contiguous().view(*inputs.shape[:-1], -1)
    else:
        return torch.nn.functional.linear(inputs, weight, bias)
    return output if bias is None else output + bias


def add_product(total: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> None:
    """Adds `left @ right` to a float32 `total`, with no temporary of that size. The factors may be in bfloat16."""
    if left.dtype == total.dtype and not (total.is_cpu and prefers_onednn()):
        total.addmm_(left, right)
    elif total.is_cuda:
        torch.addmm(total, left, right, out_dtype=total.dtype, out=total)
    else:
        # No product here adds in place, so the temporary is kept small by taking the rows in parts.
        for part, rows in zip(total.chunk(PRODUCT_PARTS), left.chunk(PRODUCT_PARTS), strict=True):
            part += linear(rows, right.T)


def speed_up_linear_layers(model: torch.nn.Module) -> None:
    """Makes a model's large linear layers compute with `linear`."""
    for layer in large_linear_layers(model):
        layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def large_linear_layers(model: torch.nn.Module) -> list[torch.nn.Linear]:
    """Returns the plain linear layers that are large enough to gain from another way of computing."""
    linear_layers = [layer for layer in model.modules() if type(layer) is torch.nn.Linear]
    return [layer for layer in linear_layers if layer.weight.numel() >= FEWEST_WEIGHTS]


def _forward(layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    return linear(inputs, layer.weight, layer.bias)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(inputs if context.needs_input_grad[1] else None, weight)
        return onednn_linear(inputs, weight)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        inputs, weight = context.saved_tensors
        of_inputs = onednn_linear(gradient, weight.T) if context.needs_input_grad[0] else None
        if inputs is None:
            return of_inputs, None
        return of_inputs, onednn_linear(
            gradient.reshape(-1, len(weight)).T, inputs.reshape(-1, weight.shape[1]).contiguous().T
        )
