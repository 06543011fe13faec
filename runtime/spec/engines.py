"""The settings of the policy, and of the engines that sample from it and train it."""

from typing import Annotated, Literal

from pydantic import Field

from runtime import plugins
from runtime.spec.base import NamedIn, Section

LearningRate = Annotated[float, Field(gt=0, le=1)]
DEVICE_PATTERN = r"^(cpu|cuda(:(0|[1-9][0-9]{0,2}))?)$"


class ModelSpec(Section):
    """The policy."""

    name: str = Field(min_length=1, title="Model")
    """A model on the Hugging Face Hub, a folder, or `builtin:tiny-moe`."""
    revision: str | None = None
    """A branch, tag or commit on the Hub. With none, the current commit is taken and recorded."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a CUDA device if there is one."""
    dtype: Literal["auto", "float32", "bfloat16"] = Field("auto", title="Precision")
    """The precision of arithmetic: `auto` is bfloat16 on CUDA and float32 on a CPU. Trained weights stay float32."""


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

    kind: Literal["adamw"] = "adamw"
    """The algorithm."""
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


class InferenceSpec(Section):
    """The engine that samples."""

    kind: Annotated[str, NamedIn(plugins.INFERENCE_ENGINES)] = "torch"
    """The implementation."""
    device: str | None = Field(None, pattern=DEVICE_PATTERN)
    """Such as `cuda:0` or `cpu`. With none, `model.device`."""
    max_batch: int = Field(64, ge=1)
    """The most generations in progress at once."""
    cache_tokens: int = Field(32768, ge=8)
    """The size of the key-value cache."""
    prefill_tokens: int = Field(1024, ge=1)
    """The most prompt tokens read in one forward pass."""


class TrainerSpec(Section):
    """The engine that learns."""

    kind: Annotated[str, NamedIn(plugins.TRAINERS)] = "torch"
    """The implementation."""
    device: str | None = Field(None, pattern=DEVICE_PATTERN)
    """Such as `cuda:1` or `cpu`. With none, `model.device`."""
    micro_batch_tokens: int = Field(1024, ge=1)
    """Tokens in one forward and backward pass; it sets the peak of memory. A longer dialogue gets a pass of its own."""
