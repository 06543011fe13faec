"""A GenerationRequest as the body of /generate, and its reply as a Generation."""

from base64 import b64decode
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime.inference.candidates import CandidateSets
from runtime.inference.protocol import EngineError, Finish, Generation, GenerationRequest
from runtime.inference.sglang.command import WIDEST_TOP_K

FINISHES = {"stop": Finish.STOP, "length": Finish.LENGTH, "abort": Finish.ABORTED}


@dataclass(frozen=True)
class RouteLayout:
    """The shape of a model's routes. SGLang sends them flat, and with a row for dense layers too."""

    layers: int
    routed_layers: list[int]
    slots: int
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Wire:
    """Translates between Rollhouse's requests and SGLang's, for one model."""

    vocabulary: int
    routes: RouteLayout | None
    sends_candidates: bool

    def body(self, request: GenerationRequest, rid: str) -> dict[str, Any]:
        """Returns the body of /generate. `rid` is the id by which the request can be aborted."""
        sampling = {
            "max_new_tokens": request.max_new_tokens,
            "temperature": request.temperature,
            "stop_token_ids": sorted(request.stop_tokens),
            "ignore_eos": not request.stop_tokens,
            "sampling_seed": request.seed % 2**63,
        }
        body: dict[str, Any] = {"rid": rid, "input_ids": request.prompt, "sampling_params": sampling}
        if request.is_narrowed:
            sampling |= {"top_k": min(request.top_k or WIDEST_TOP_K, self.vocabulary), "top_p": request.top_p}
            # Its ordinary log-probabilities are from before top-k and top-p. These are renormalised.
            asked = ["return_sampling_mask", "return_flat_raw_sampling_mask", "return_flat_raw_sampling_mask_b64"]
            body |= dict.fromkeys(asked, True)
        else:
            body["return_logprob"] = True
        if self.routes:
            body |= {"return_routed_experts": True, "routed_experts_start_len": request.routes_from}
        return body

    def read(self, request: GenerationRequest, reply: dict[str, Any], version: int) -> Generation:
        """Reads a reply. SGLang ignores a field that it does not know, so all that was asked for is checked."""
        meta = reply["meta_info"]
        tokens = reply["output_ids"]
        finish = FINISHES[meta["finish_reason"]["type"]]
        candidates = None
        if not tokens:
            return Generation([], [], version, finish)
        if request.media and meta["prompt_tokens"] != len(request.prompt):
            raise EngineError(
                f"SGLang made {meta['prompt_tokens']} tokens of a prompt with images, and the trainer would make "
                f"{len(request.prompt)}. Give the server the run's model.processor_kwargs in --mm-process-config."
            )
        if finish is Finish.STOP and tokens[-1] not in request.stop_tokens:
            # SGLang also stops at any end token in the model's config.json. The gateway goes on with an aborted turn.
            finish = Finish.ABORTED if len(tokens) < request.max_new_tokens else Finish.LENGTH
        if request.is_narrowed:
            logprobs = _array(meta, "output_token_sampling_logprobs_flat_b64", np.float32, len(tokens))
            candidates = _candidates(meta, len(tokens)) if self.sends_candidates else None
        else:
            rows = meta.get("output_token_logprobs") or []
            _check_count("output_token_logprobs", len(rows), len(tokens))
            logprobs = np.array([row[0] for row in rows], dtype=float)
        if not np.isfinite(logprobs).all():
            raise FloatingPointError("The model produced logits that are not finite.")
        positions = len(request.prompt) + len(tokens) - 1 - request.routes_from
        routes = _routes(meta, self.routes, positions) if self.routes else None
        return Generation(tokens, logprobs.tolist(), version, finish, meta.get("cached_tokens", 0), routes, candidates)


def _candidates(meta: dict[str, Any], tokens: int) -> CandidateSets:
    ends = _array(meta, "output_token_sampling_mask_row_lengths_b64", np.int32, tokens).cumsum()
    ids = _array(meta, "output_token_sampling_mask_flat_b64", np.int32, ends[-1])
    return CandidateSets(ids, ends)


def _routes(meta: dict[str, Any], layout: RouteLayout, positions: int) -> NDArray[Any]:
    flat = _array(meta, "routed_experts", np.int32, positions * layout.layers * layout.slots)
    routes = flat.reshape(positions, layout.layers, layout.slots)[:, layout.routed_layers]
    # The order of slots means nothing, and must not tell routes apart.
    routes.sort(axis=-1)
    # A kernel that routes and computes in one step leaves the server's buffer as it was.
    if (routes < 0).any() or (routes[..., 1:] == routes[..., :-1]).any():
        raise EngineError(
            "SGLang did not record the routes. Choose another moe_runner_backend, or turn trainer.routing_replay off."
        )
    return routes.astype(layout.dtype)


def _array(meta: dict[str, Any], name: str, dtype: Any, count: int) -> NDArray[Any]:
    values = np.frombuffer(b64decode(meta.get(name) or ""), dtype)
    _check_count(name, len(values), count)
    return values


def _check_count(name: str, found: int, expected: int) -> None:
    if found != expected:
        raise EngineError(
            f"SGLang's reply has {found} values in '{name}' where {expected} were asked for. It needs version 1.0.1 "
            "or later, and the model that this run trains."
        )
