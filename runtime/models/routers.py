"""The routers of a mixture-of-experts model."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch


def find_routers(model: Any) -> dict[int, torch.nn.Module]:
    """By layer. A dense model has none. `transformers` names the class only in a private table, which a test pins."""
    recorders = [(getattr(part, "_can_record_outputs", None) or {}).get("router_logits") for part in model.modules()]
    classes: Any = tuple({found for r in recorders if isinstance(found := getattr(r, "target_class", r), type)})
    return {
        int(layer[1]): module
        for name, module in model.named_modules()
        if isinstance(module, classes) and (layer := re.search(r"\.(\d+)\.", name))
    }


def router_weights(model: Any) -> dict[str, torch.nn.Parameter]:
    """By name. A few families record their routes from the whole block, whose experts must not count as a router."""
    routers = [router for router in find_routers(model).values() if re.search("Router|Gat", type(router).__name__)]
    owned = {weight for router in routers for weight in router.parameters()}
    return {name: weight for name, weight in model.named_parameters() if weight in owned}


class ExpertCounter:
    """Counts the tokens sent to each expert, once for each of a token's top-k slots."""

    def __init__(self, model: Any) -> None:
        self._routers = find_routers(model)
        self._counts: dict[int, torch.Tensor] = {}

    @contextmanager
    def counting(self, tokens_at: torch.Tensor) -> Iterator[None]:
        """Round a forward pass. `tokens_at` says how many tokens each position stands for: 0 for padding."""
        with ExitStack() as hooks:
            for layer, router in self._routers.items():
                hooks.enter_context(router.register_forward_hook(partial(self._add, layer, tokens_at)))
            yield

    def take(self) -> dict[int, list[int]]:
        """By layer, since the last call."""
        counts, self._counts = self._counts, {}
        return {layer: counts[layer].tolist() for layer in sorted(counts)}

    def _add(self, layer: int, tokens_at: torch.Tensor, _router: Any, _inputs: Any, output: Any) -> None:
        match output:
            # A family whose router returns something else has no load to show.
            case (torch.Tensor() as logits, _, torch.Tensor(dtype=torch.int64) as chosen):
                chosen = chosen.reshape(len(tokens_at), -1)
                counts = self._counts.setdefault(layer, chosen.new_zeros(logits.shape[-1]))
                counts.index_add_(0, chosen.flatten(), tokens_at.to(chosen.device).repeat_interleave(chosen.shape[1]))
