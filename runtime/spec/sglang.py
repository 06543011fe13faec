"""The settings of `inference.kind: sglang`. None can name a program, an address or a key: see docs/how-to/sglang.md."""

import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from runtime.errors import suggest
from runtime.spec.auto import AutoSection
from runtime.spec.base import Name

# Listed by name, since SGLang has over 500 arguments, takes any abbreviation of each, and adds more in every release.
# Those left out run code, touch files or the network, change what a reply means, or are the engine's to set.
_TUNING = """
    attention_backend decode_attention_backend prefill_attention_backend sampling_backend triton_attention_num_kv_splits
    fp8_gemm_backend fp4_gemm_backend bf16_gemm_backend disable_flashinfer_autotune
    enable_fused_qk_norm_rope mamba_backend mamba_ssm_dtype linear_attn_backend mm_attention_backend
    quantization kv_cache_dtype enable_fp32_lm_head enable_tf32_matmul enable_deterministic_inference
    rl_on_policy_target
    mem_fraction_static page_size swa_full_tokens_ratio disable_hybrid_swa_memory max_mamba_cache_size
    mamba_full_memory_ratio cpu_offload_gb disable_radix_cache radix_eviction_policy
    hicache_size hicache_write_policy hicache_io_backend hicache_mem_layout
    max_prefill_tokens prefill_max_requests schedule_policy schedule_conservativeness retraction_policy
    disable_overlap_schedule num_continuous_decode_steps scheduler_recv_interval enable_mixed_chunk
    disable_chunked_prefix_cache stream_interval
    cuda_graph_backend_decode cuda_graph_backend_prefill cuda_graph_max_bs_decode cuda_graph_max_bs_prefill
    cuda_graph_bs_decode cuda_graph_bs_prefill disable_prefill_cuda_graph disable_decode_cuda_graph
    disable_cuda_graph_padding enable_torch_compile torch_compile_max_bs
    ep_size attn_dp_size moe_dense_tp_size enable_dp_lm_head load_balance_method moe_a2a_backend moe_runner_backend
    deepep_mode disable_shared_experts_fusion enable_two_batch_overlap enable_single_batch_overlap
    enable_nccl_nvls enable_symm_mem disable_custom_all_reduce enable_p2p_check pre_warm_nccl dist_timeout
    speculative_draft_window_size speculative_draft_attention_backend speculative_draft_kv_cache_dtype
    speculative_draft_model_quantization
    watchdog_timeout sleep_on_idle skip_server_warmup log_level decode_log_interval enable_metrics
"""
TUNING_ARGUMENTS = frozenset(_TUNING.split())
PLAIN_VALUE = re.compile(r"\w[\w-]*|-?\d+(\.\d+)?(e-?\d+)?", re.ASCII)


class SglangSpec(AutoSection):
    """The settings of the servers, which apply with `kind: sglang`."""

    follows_hardware = ("servers", "tensor_parallel")

    servers: int = Field(1, ge=1, le=4096)
    """How many servers to launch. Each holds the whole model. `auto` fills the GPUs that the spec names."""
    tensor_parallel: int = Field(1, ge=1, le=64)
    """How many devices each server has, all on one node. With `servers: auto`, `auto` is the fewest that serve well."""
    attach: list[Name] = []
    """Names of running servers that an admin has registered, to use in place of launching any."""
    weight_update: Literal["broadcast", "nccl", "disk"] = "broadcast"
    """How new weights reach the servers. `broadcast` sends them from the trainer's ranks, by the fastest way that is
    sure to work, and `nccl` insists on NCCL. `disk` needs a folder that the servers and the run both see."""
    hierarchical_cache: bool = False
    """Prefixes that leave the device's cache are kept in main memory."""
    host_cache_ratio: float = Field(2.0, gt=1)
    """The size of that second cache, as a multiple of the first."""
    draft_model: str | None = Field(None, min_length=1, title="DFlash draft model")
    """A model on the Hub, or a folder. Set it to turn DFlash speculative decoding on. It is not trained."""
    draft_block_size: int | None = Field(None, ge=2, title="DFlash block size")
    """Tokens drafted at once. With none, the draft model's own."""
    arguments: dict[str, Any] = {}
    """Other arguments of the server, such as `mem_fraction_static: 0.6`. See docs/how-to/sglang.md."""
    startup_seconds: float = Field(1200, gt=0)
    """How long a server may take to start, or to take in new weights."""
    max_restarts: int = Field(3, ge=0)
    """How often one server is replaced between two updates. The run fails once no server is left."""

    @field_validator("arguments")
    @classmethod
    def _only_tune(cls, given: dict[str, Any]) -> dict[str, Any]:
        arguments = {name.removeprefix("--").replace("-", "_"): value for name, value in given.items()}
        for name, value in arguments.items():
            if name not in TUNING_ARGUMENTS:
                raise ValueError(
                    f"a spec may not pass {name!r:.80} to SGLang, but an admin can, in ROLLHOUSE_SGLANG_ARGUMENTS. "
                    f"{suggest(name, sorted(TUNING_ARGUMENTS))}"
                )
            parts = value if isinstance(value, list) and value else [value]
            if not all(isinstance(part, str | int | float) and PLAIN_VALUE.fullmatch(str(part)) for part in parts):
                raise ValueError(f"'{name}' takes a number, a word, true or false, got {value!r:.80}.")
        return arguments

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if len(set(self.attach)) < len(self.attach):
            raise ValueError("'attach' names a server twice.")
        launching = ("servers", "tensor_parallel", "hierarchical_cache", "draft_model", "arguments")
        for name in launching:
            if self.attach and getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"'{name}' is for servers that the run launches. Remove it, or 'attach'.")
        if self.draft_model and self.weight_update == "disk":
            raise ValueError("an update from disk would overwrite the draft model. Set 'weight_update' to 'broadcast'.")
        return self
