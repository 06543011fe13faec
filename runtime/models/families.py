"""The model families that Rollhouse knows, and what it refuses of a family before a launch. It imports no torch.

The engines choose their ways from this table, and docs/reference/families.md is made from it.
"""

from dataclasses import dataclass
from typing import Any

from runtime.errors import InputError
from runtime.media.marks import Kind
from runtime.models.configs import Config, expert_count, text_config
from runtime.spec import RunSpec


@dataclass(frozen=True)
class Senses:
    """What a family takes beside text."""

    kind: Kind
    # The import path of its `MediaProcessor`.
    processor: str
    # The modules of its encoder and projector, which are children of the model without its output layer.
    modules: tuple[str, ...]
    # transformers can load its language model alone, which a run with no media then does.
    has_text_form: bool = False
    # Settings of its processor that hold unless the spec gives others.
    usual_settings: tuple[tuple[str, Any], ...] = ()


QWEN_SIGHT = Senses("image", "runtime.models.media.qwen3_5:QwenImageProcessor", ("visual",), has_text_form=True)
QWEN_HEARING = Senses(
    "audio", "runtime.models.media.qwen2_audio:QwenAudioProcessor", ("audio_tower", "multi_modal_projector")
)
SMOLVLM_SIGHT = Senses(
    "image",
    "runtime.models.media.smolvlm:SmolVlmProcessor",
    ("vision_model", "connector"),
    # Its own default blows even a small image up to 17 tiles, which is 17 times the tokens and the encoder's work.
    usual_settings=(("do_image_splitting", False),),
)


@dataclass(frozen=True)
class Family:
    """An architecture whose results in both built-in engines are tested against plain `transformers`."""

    name: str
    # The `model_type` of its published models, and then that of their language model alone, if it has its own.
    model_types: tuple[str, ...]
    # Some of its layers keep one state for all that came before, in place of keys and values for each token.
    is_recurrent: bool = False
    # It is a mixture of experts, and `replay.ADAPTERS` knows how its routers weigh them.
    replays_routes: bool = False
    # A test samples from it on a real SGLang server, before and after an update.
    is_tested_on_sglang: bool = False
    senses: Senses | None = None


FAMILIES = (
    Family("Gemma 3, 270M and 1B", ("gemma3_text",), is_tested_on_sglang=True),
    Family("Gemma 3, 4B and up", ("gemma3",), is_tested_on_sglang=True),
    Family("gpt-oss", ("gpt_oss",), replays_routes=True, is_tested_on_sglang=True),
    Family("Granite", ("granite",)),
    Family("Granite MoE", ("granitemoe",), replays_routes=True),
    Family("Llama", ("llama",), is_tested_on_sglang=True),
    Family("MiMo-V2-Flash", ("mimo_v2_flash",), replays_routes=True),
    Family("Mistral", ("mistral",)),
    Family("Qwen2 and Qwen2.5", ("qwen2",), is_tested_on_sglang=True),
    Family("Qwen2-Audio", ("qwen2_audio",), senses=QWEN_HEARING),
    Family("Qwen3", ("qwen3",), is_tested_on_sglang=True),
    Family("Qwen3 MoE", ("qwen3_moe",), replays_routes=True, is_tested_on_sglang=True),
    Family("Qwen3.5", ("qwen3_5", "qwen3_5_text"), is_recurrent=True, is_tested_on_sglang=True, senses=QWEN_SIGHT),
    Family(
        "Qwen3.5 MoE",
        ("qwen3_5_moe", "qwen3_5_moe_text"),
        is_recurrent=True,
        replays_routes=True,
        is_tested_on_sglang=True,
        senses=QWEN_SIGHT,
    ),
    Family("SmolVLM", ("idefics3", "smolvlm"), senses=SMOLVLM_SIGHT),
)


def family_of(model_type: str) -> Family | None:
    """Returns the family of a `model_type`. A model that has none runs as `transformers` runs it, a row at a time."""
    return next((family for family in FAMILIES if model_type in family.model_types), None)


def senses_of(config: Config) -> Senses | None:
    """Returns what a model can take beside text. A language model that was saved without its encoder takes nothing."""
    family = family_of(config["model_type"])
    return family.senses if family and ("vision_config" in config or "audio_config" in config) else None


def check_family(spec: RunSpec, config: Config) -> None:
    """Refuses what a run asks of a model whose family cannot do it. `config` is the model's config.json."""
    model_type = config["model_type"]
    architectures = [str(name) for name in config.get("architectures") or []]
    is_masked = any(name.endswith("ForMaskedLM") for name in architectures)
    if is_masked or config.get("is_encoder_decoder") or text_config(config).get("use_bidirectional_attention") is True:
        raise InputError(
            f"'{spec.model.name}' is a {model_type} model whose tokens attend to later ones, so it cannot be trained "
            "to predict the next. Choose a causal language model, such as those of docs/reference/families.md."
        )
    if spec.trainer.routing_replay == "on":
        require_replay(model_type, has_routers=expert_count(config) > 0)


def require_replay(model_type: str, has_routers: bool) -> None:
    """Refuses `trainer.routing_replay: on` for a model whose routes cannot be replayed."""
    family = family_of(model_type)
    if not (has_routers and family and family.replays_routes):
        able = ", ".join(family.model_types[0] for family in FAMILIES if family.replays_routes)
        raise InputError(
            f"trainer.routing_replay is 'on', but this {model_type} model has no router that can be replayed. "
            f"There are adapters for {able}. Set it to 'auto' or 'off'."
        )
