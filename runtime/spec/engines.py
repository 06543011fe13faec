"""The settings of the policy and its optimizer."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from runtime.errors import suggest
from runtime.spec.base import Section
from runtime.spec.devices import DEVICE_PATTERN
from runtime.spec.inference import InferenceSpec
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


class ModelSpec(Section):
    """The policy."""

    name: str = Field(min_length=1, title="Model")
    """A model on the Hugging Face Hub, a folder, `builtin:tiny-moe`, `builtin:tiny-agent` or `builtin:lab`."""
    revision: str | None = None
    """A branch, tag or commit on the Hub. With none, the current commit is taken and recorded."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a CUDA device if there is one."""
    dtype: Literal["auto", "float32", "bfloat16"] = Field("auto", title="Precision")
    """The precision of arithmetic: `auto` is bfloat16 on CUDA and float32 on a CPU. Trained weights stay float32."""
    expert_precision: Literal["full", "mxfp4"] = "full"
    """With `mxfp4`, both engines compute with an MoE's experts rounded to four bits. Checkpoints keep them whole."""
    mxfp4_scale: Literal["floor", "ceil"] = Field("floor", title="MXFP4 scale rule")
    """How a block's scale is chosen. `floor`, the OCP standard's, may clip its largest value; `ceil` never does."""


class LoraSpec(Section):
    """Trains low-rank adapters in place of all weights."""

    rank: int | None = Field(None, ge=1)
    """Set it to turn LoRA on."""
    alpha: float = Field(32, gt=0)
    """Adapters are scaled by alpha / rank."""
    targets: list[str] = []
    """Names of the linear layers to adapt, such as `q_proj`. With none, all but the output head."""


class OptimizerSpec(Section):
    """One update is made from each batch."""

    recipe: str | None = Field(None, exclude=True)
    """`mimo-v2.6` fills in what is not given with the report's Muown settings. So does `optimizer: mimo-v2.6`."""
    kind: Literal["adamw", "muown"] = "adamw"
    """The algorithm. `muown` is for the hidden matrices, and leaves embeddings, head, norms and routers to AdamW."""
    lr: LearningRate = Field(3e-6, title="Learning rate")
    """Small models and LoRA want 10 to 100 times the default."""
    beta1: float = Field(0.9, ge=0, lt=1)
    """Decay of the gradient's running mean."""
    beta2: float = Field(0.95, ge=0, lt=1)
    """Decay of the squared gradient's running mean."""
    eps: float = Field(1e-8, gt=0)
    """Added to the denominator."""
    weight_decay: float = Field(0.0, ge=0)
    """Decoupled weight decay."""
    max_grad_norm: float = Field(1.0, gt=0)
    """The gradient is scaled down to this norm."""
    momentum: float = Field(0.95, ge=0, lt=1)
    """Muown only: the decay of the directions' momentum."""
    momentum_kind: Literal["nesterov", "plain"] = "nesterov"
    """Muown only."""
    newton_schulz_steps: int = Field(5, ge=1, le=100, title="Newton-Schulz steps")
    """Muown only: iterations that orthogonalise each update."""
    update_scale: float = Field(1.0, gt=0)
    """Muown only: multiplies the step that directions take."""
    state_in: Literal["device", "host"] = Field("device", title="State rests in")
    """`host` keeps the optimizer's state in main memory between updates: up to 8 bytes a weight off the GPU."""

    @model_validator(mode="before")
    @classmethod
    def _expand_recipe(cls, values: Any) -> Any:
        """A run owns its copy of a recipe's settings, so the name is not kept."""
        match {"recipe": values} if isinstance(values, str) else values:
            case {"recipe": str(name), **changes}:
                if name not in RECIPES:
                    raise ValueError(f"there is no recipe named '{name}'. {suggest(name, RECIPES)}")
                return RECIPES[name] | changes
        return values
