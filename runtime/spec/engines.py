"""The settings of the policy and its optimizer."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from runtime.errors import InputError, suggest
from runtime.spec.auto import AutoSection
from runtime.spec.base import Section
from runtime.spec.devices import DEVICE_PATTERN
from runtime.spec.inference import InferenceSpec
from runtime.spec.options import Options
from runtime.spec.rope import RopeScalingSpec
from runtime.spec.trainer import TrainerSpec

__all__ = ["DEVICE_PATTERN", "InferenceSpec", "LearningRate", "LoraSpec", "ModelSpec", "OptimizerSpec", "TrainerSpec"]

LearningRate = Annotated[float, Field(gt=0, le=1)]
# Sections 5.1 and 6.4 of the report.
RECIPES: dict[str, dict[str, Any]] = {
    "mimo-v2.6": {
        "kind": "muown",
        "lr": 3e-6,
        "beta1": 0.95,
        "beta2": 0.95,
        "eps": 1e-8,
        "weight_decay": 0.0,
        "max_grad_norm": 1.0,
        "momentum": 0.95,
        "momentum_kind": "nesterov",
        "newton_schulz_steps": 10,
        "update_scale": 0.5,
        "state_in": "host",
    }
}
# The arguments of transformers' `apply_chat_template`, and the names that it gives to a template itself.
RENDERING_ARGUMENTS = frozenset(
    """self conversation conversations messages tools documents chat_template add_generation_prompt
    continue_final_message tokenize sanitize_control_tokens padding truncation max_length return_tensors return_dict
    return_assistant_tokens_mask tokenizer_kwargs""".split()  # noqa: SIM905
)


class ModelSpec(Section):
    """The policy."""

    name: str = Field(min_length=1, title="Model")
    """A model on the Hugging Face Hub, a folder, or `builtin:` and `tiny-moe`, `tiny-agent`, `tiny-vision` or `lab`."""
    revision: str | None = None
    """A branch, tag or commit on the Hub. With none, the current commit is taken and recorded."""
    chat_template_kwargs: Options = Field({}, title="Chat template options")
    """Passed to every rendering of the chat template, such as `enable_thinking: false` or `reasoning_effort: low`."""
    use_chat_template: bool = True
    """Turn it off to give a base model its prompts as raw text. A model with no template always gets them so."""
    encoder: Literal["auto", "frozen", "trained", "off"] = Field("auto", title="Image or audio encoder")
    """`auto` is `frozen` if the tasks or a built-in tool have images or audio. With `off`, the model gets only text."""
    processor_kwargs: Options = Field({}, title="Processor options")
    """Settings of the model's image processor, such as `max_pixels: 262144` or `do_image_splitting: true`."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a CUDA device if there is one."""
    dtype: Literal["auto", "float32", "bfloat16"] = Field("auto", title="Precision")
    """The precision of arithmetic: `auto` is bfloat16 on CUDA and float32 on a CPU. Trained weights stay float32."""
    expert_precision: Literal["full", "mxfp4"] = "full"
    """With `mxfp4`, both engines compute with an MoE's experts rounded to four bits. Checkpoints keep them whole."""
    mxfp4_scale: Literal["floor", "ceil"] = Field("floor", title="MXFP4 scale rule")
    """How a block's scale is chosen. `floor`, the OCP standard's, may clip its largest value; `ceil` never does."""
    rope_scaling: RopeScalingSpec = RopeScalingSpec()

    @property
    def uses_encoder(self) -> bool:
        """Whether the run loads the model's image or audio encoder. A launch has decided `auto` by then."""
        return self.encoder in ("frozen", "trained")

    def check_encoder_is_as(self, earlier: str) -> None:
        """Refuses to go on from a checkpoint that used the encoder in another way. Its state would not fit."""
        before = earlier if earlier in ("frozen", "trained") else "off"
        now = self.encoder if self.uses_encoder else "off"
        if before != now:
            raise InputError(
                f"model.encoder was '{before}' when the checkpoint was made, and this run needs '{now}'. Set it back, "
                "or export the checkpoint and start a new run from the export."
            )

    @field_validator("chat_template_kwargs")
    @classmethod
    def _leave_rendering_alone(cls, options: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(options.keys() & RENDERING_ARGUMENTS):
            raise ValueError(
                f"'{taken[0]}' is an argument of apply_chat_template itself, which Rollhouse sets. Remove it, and give "
                "only the template's own variables, such as enable_thinking."
            )
        return options


class LoraSpec(Section):
    """Trains low-rank adapters in place of all weights."""

    rank: int | None = Field(None, ge=1)
    """Set it to turn LoRA on."""
    alpha: float = Field(32, gt=0)
    """Adapters are scaled by alpha / rank."""
    targets: list[str] = []
    """Names of the linear layers to adapt, such as `q_proj`. With none, all but the output head."""


class OptimizerSpec(AutoSection):
    """How a gradient changes the weights, and how the learning rate changes over the run."""

    follows_hardware = ("state_in",)

    recipe: str | None = Field(None, exclude=True)
    """`mimo-v2.6` fills in what is not given with the report's Muown settings. So does `optimizer: mimo-v2.6`."""
    kind: Literal["adamw", "muown"] = "adamw"
    """The algorithm. `muown` is for the hidden matrices, and leaves embeddings, head, norms and routers to AdamW."""
    lr: LearningRate = Field(3e-6, title="Learning rate")
    """The size of each update. Small models and LoRA want 10 to 100 times the default."""
    warmup_steps: int = Field(0, ge=0, title="Warm-up steps")
    """Steps over which the rate rises in a line from 0, which is the first step's rate, to `lr`."""
    warmup_ratio: float = Field(0.0, ge=0, lt=1, title="Warm-up share")
    """The warm-up as a share of the run's steps, rounded up. It counts only if `warmup_steps` is 0."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How the rate falls after the warm-up, until the run's last step."""
    min_lr_ratio: float = Field(0.0, ge=0, le=1, title="Final share of the rate")
    """The share of `lr` that a `linear` or `cosine` schedule falls to."""
    beta1: float = Field(0.9, ge=0, lt=1)
    """Decay of the gradient's running mean."""
    beta2: float = Field(0.95, ge=0, lt=1)
    """Decay of the squared gradient's running mean."""
    eps: float = Field(1e-8, gt=0)
    """Added to the denominator of Adam's update, to keep it from being 0."""
    weight_decay: float = Field(0.0, ge=0)
    """Decoupled weight decay."""
    max_grad_norm: float = Field(1.0, gt=0)
    """The gradient is scaled down to this norm."""
    momentum: float = Field(0.95, ge=0, lt=1)
    """Muown only: the decay of the directions' momentum."""
    momentum_kind: Literal["nesterov", "plain"] = "nesterov"
    """Muown only: whether the momentum looks one step ahead, as Nesterov's does."""
    newton_schulz_steps: int = Field(5, ge=1, le=100, title="Newton-Schulz steps")
    """Muown only: iterations that orthogonalise each update."""
    update_scale: float = Field(1.0, gt=0)
    """Muown only: multiplies the step that directions take."""
    state_in: Literal["device", "host"] = Field("device", title="State rests in")
    """`host` keeps the optimizer's state in main memory between updates: up to 8 bytes a weight off the GPU."""

    @model_validator(mode="before")
    @classmethod
    def _expand_recipe(cls, values: Any) -> Any:
        """Replaces a recipe's name by its settings, so that a run owns its copy of them."""
        match {"recipe": values} if isinstance(values, str) else values:
            case {"recipe": str(name), **changes}:
                if name not in RECIPES:
                    raise ValueError(f"there is no recipe named '{name}'. {suggest(name, RECIPES)}")
                return RECIPES[name] | changes
        return values
