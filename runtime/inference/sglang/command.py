"""The command line and the environment of a server."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Any

import psutil

from runtime.errors import InputError
from runtime.inference.sglang.lora import adapter_options
from runtime.processes import environment_without_secrets
from runtime.spec import RunSpec
from runtime.spec.sharing import takes_turns as takes_turns

PYTHON_VARIABLE = "ROLLHOUSE_SGLANG_PYTHON"
ARGUMENTS_VARIABLE = "ROLLHOUSE_SGLANG_ARGUMENTS"
# SGLang refuses a prompt that comes within a few tokens of its limit.
SPARE_TOKENS = 8
# It returns candidate sets only under a top-k, so top-p alone gets this one.
WIDEST_TOP_K = 2048
# Main memory for the images that a server has been sent, as its processor has prepared them.
IMAGE_CACHE_MB = 8192


def sglang_python() -> str:
    """Returns the Python that has SGLang installed, as an admin has named it."""
    if not (python := shutil.which(os.environ.get(PYTHON_VARIABLE, ""))):
        raise InputError(
            f"To launch SGLang, {PYTHON_VARIABLE} must name the Python of an environment that has it, on every node "
            f"that runs a server. It is {os.environ.get(PYTHON_VARIABLE) or 'not set'}. See docs/how-to/sglang.md."
        )
    return python


def require_compiler() -> None:
    """Refuses a machine on which SGLang could not compile its CUDA kernels."""
    compiler = os.environ.get("CXX", "c++")
    if not shutil.which(compiler):
        raise InputError(
            f"SGLang compiles its CUDA kernels when it starts, and this machine has no '{compiler}'. "
            "Install g++, or name another C++ compiler in CXX."
        )


def server_arguments(spec: RunSpec, model: Path, draft: Path | None, on_cpu: bool, with_routes: bool) -> list[str]:
    """Returns the arguments of `sglang.launch_server`. The spec's override ours, and an admin's come last."""
    limits = spec.inference
    own = spec.inference.sglang
    longest = spec.sampling.max_context + SPARE_TOKENS
    lends = takes_turns(spec) and not on_cpu
    top_ks = [spec.sampling.top_k or 0, *(one.top_k or 0 for one in spec.evaluation.sets)]
    options: dict[str, Any] = {
        "model_path": model,
        "device": "cpu" if on_cpu else "cuda",
        "dtype": spec.model.dtype if spec.model.dtype != "auto" else "float32" if on_cpu else "bfloat16",
        "tp_size": own.tensor_parallel,
        "context_length": longest,
        "max_total_tokens": max(limits.cache_tokens, longest),
        "max_running_requests": limits.max_batch,
        "chunked_prefill_size": limits.prefill_tokens,
        "random_seed": spec.seed,
        "skip_tokenizer_init": True,
        # With only token ids, it need not load an image processor, nor set memory aside for images.
        "disable_multimodal": not spec.model.uses_encoder,
        "grammar_backend": "none",
        "log_level": "warning",
        "enable_return_routed_experts": with_routes,
        # Ties can make a set larger than k, and one that overflows fails its request.
        "sampling_mask_max_tokens": 2 * max(*top_ks, WIDEST_TOP_K),
        "enable_memory_saver": lends,
        # An update may bring only some of the weights.
        "enable_weights_cpu_backup": lends,
    }
    # SGLang's LoRA layers pin memory, which needs a GPU.
    if not on_cpu:
        options |= adapter_options(spec, model)
    if spec.model.uses_encoder:
        options |= {
            # With these two, a later turn names its earlier images by their hashes.
            "mm_preprocess_cache_size_mb": IMAGE_CACHE_MB,
            "trust_mm_content_hashes": True,
            "mm_process_config": json.dumps({"image": spec.model.processor_kwargs}),
        }
    if own.hierarchical_cache:
        options |= {"enable_hierarchical_cache": True, "hicache_ratio": own.host_cache_ratio}
    if draft:
        options |= {
            "speculative_algorithm": "DFLASH",
            "speculative_draft_model_path": draft,
            "speculative_dflash_block_size": own.draft_block_size,
            "enable_draft_weights_cpu_backup": lends,
        }
    words = [word for name, value in (options | own.arguments).items() for word in _flag(name, value)]
    return [*words, *shlex.split(os.environ.get(ARGUMENTS_VARIABLE, ""))]


def server_environment(python: str, devices: list[str], address: str, admin_key: str) -> dict[str, str]:
    """Returns the variables for a server that `python` runs on `devices`, and that listens at `address`."""
    # Ours holds the run's secrets, and paths to packages that SGLang must not find.
    dropped = ("RAY_", "AWS_", "DJANGO_", "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")
    environment = {name: value for name, value in environment_without_secrets().items() if not name.startswith(dropped)}
    for interface, addresses in psutil.net_if_addrs().items():
        if any(known.address == address for known in addresses):
            environment.setdefault("GLOO_SOCKET_IFNAME", interface)
    if devices[0] == "cpu":
        environment["SGLANG_USE_CPU_ENGINE"] = "1"
    else:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(map(_visible_name, devices))
    return environment | {
        # It compiles kernels with the `ninja` that pip put beside its Python.
        "PATH": os.pathsep.join([str(Path(python).parent), *os.get_exec_path()]),
        # With the memory saver on, it would otherwise keep its CUDA graphs while the trainer works.
        "SGLANG_MEMORY_SAVER_CUDA_GRAPH": "1",
        # A trainer that is loading on the same GPUs leaves them unequally free for a while.
        "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK": "0",
        # Or it would dial a public DNS server to learn its own address.
        "SGLANG_HOST_IP": address,
        "SGLANG_ADMIN_API_KEY": admin_key,
        "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN": "1",
        "SGLANG_RETURN_ORIGINAL_LOGPROB": "0",
        "HF_HUB_OFFLINE": "1",
        # It calls itself once it is up.
        "no_proxy": "*",
        "NO_PROXY": "*",
    }


def _flag(name: str, value: Any) -> list[str]:
    if value is None or value is False:
        return []
    values = [] if value is True else value if isinstance(value, list) else [value]
    return [f"--{name.replace('_', '-')}", *map(str, values)]


def _visible_name(device: str) -> str:
    """Returns a device's name in CUDA_VISIBLE_DEVICES.

    `cuda:1` is the second of the devices that this process may see.
    """
    index = int(device.partition(":")[2] or 0)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return str(index)
    names = [name for name in visible.split(",") if name]
    if index >= len(names):
        raise InputError(f"An SGLang server is to run on {device}, but CUDA_VISIBLE_DEVICES is '{visible}'.")
    return names[index]
