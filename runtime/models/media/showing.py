"""Makes a forward pass read media's features in place of their tokens.

It works by hooks, so the engines call a model in the same way with media and without, however they lay tokens out.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def showing(model: Any, features: torch.Tensor | None, rope_shifts: torch.Tensor | None) -> Iterator[None]:
    """Holds for one call of the model. With neither argument, it changes nothing.

    `features` has a row for each negative input id, in order. `rope_shifts` is [3, inputs], as `spans.rope_shifts`
    gives it.
    """
    is_media = []

    def hide_media_ids(_layer: Any, given: tuple[torch.Tensor]) -> torch.Tensor:
        (ids,) = given
        is_media.append(ids < 0)
        return ids.clamp(min=0)

    def put_features_in(_layer: Any, _given: Any, embedded: torch.Tensor) -> torch.Tensor:
        assert features is not None
        return embedded.masked_scatter(is_media.pop()[..., None], features.to(embedded.dtype))

    def shift_positions(_layer: Any, given: tuple[torch.Tensor, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        assert rope_shifts is not None
        hidden, positions = given
        return hidden, positions + rope_shifts.view(3, *hidden.shape[:2])

    with ExitStack() as hooks:
        if features is not None:
            embeddings = model.get_input_embeddings()
            hooks.enter_context(embeddings.register_forward_pre_hook(hide_media_ids))
            hooks.enter_context(embeddings.register_forward_hook(put_features_in))
        if rope_shifts is not None:
            hooks.enter_context(model.get_decoder().rotary_emb.register_forward_pre_hook(shift_positions))
        yield
